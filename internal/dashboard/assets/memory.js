import { byId, element, setText, whenChanged } from "./dom.js";
import { bytes } from "./format.js";

/** @typedef {import("./api.js").Model} Model */

/** @type {["experts" | "weights" | "context" | "runtime", string][]} */
const PARTS = [["experts", "Experts"], ["weights", "Dense weights"], ["context", "Context"], ["runtime", "Runtime"]];

const draw = whenChanged((/** @type {{key: string, name: string, size: number}[]} */ parts) => {
  byId("memory-bar").replaceChildren(...parts.map(({ key, size }) => {
    const segment = element("i", `part-${key}`);
    segment.style.flex = `${size}`;
    return segment;
  }));
  byId("memory-parts").replaceChildren(...parts.map(({ key, name, size }) =>
    element("div", `part-${key}`, element("dt", "", name), element("dd", "", bytes(size)))));
});

/** @param {Model} model */
export function showMemory({ memory, dense, experts }) {
  const parts = PARTS.filter(([key]) => !dense || key !== "experts").map(([key, name]) => ({ key, name, size: memory[key] }));
  const used = bytes(parts.reduce((sum, part) => sum + part.size, 0));
  setText(byId("memory-facts"), dense || experts ? `${used} of ${bytes(memory.ceiling)}` : `up to ${used}, mapped`);
  draw(parts);
}
