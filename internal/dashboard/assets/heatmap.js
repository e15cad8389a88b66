// The layer × expert map. It is drawn once per sample and never animated: the browser often shares
// its cores with the model.

import { byId, setText } from "./dom.js";
import { count, facts, percent, plural } from "./format.js";

/** @typedef {import("./api.js").Experts} Experts */

// The bits of a state, as in watch.go.
const [RESIDENT, HIT, MISSED, PREFETCHED] = [1, 2, 4, 8];
// An event's strength in its own sample and the next: a hit pales, and a dot shrinks.
const FADE = [1, 0.55];
// Room for the axes, and the height that the rows aim for, in CSS pixels.
const [LEFT, BOTTOM, TALLEST] = [42, 18, 320];
const HINT = "Point at an expert, or focus the map and use the arrow keys.";

const canvas = /** @type {HTMLCanvasElement} */ (byId("heatmap"));
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/** @type {?Experts} */
let experts = null;
/** The states of the last few samples, the latest first. @type {number[][]} */
let history = [];
let drawn = "";
let chosen = -1;
/** In device pixels. */
let grid = { left: 0, width: 1, height: 1, gap: 0 };

export const chosenExpert = () => chosen;

/** @type {(name: string) => string} */
const colour = (name) => getComputedStyle(byId("legend").getElementsByClassName(name)[0]).color;

/** @param {Experts} x */
function fit(x) {
  const scale = devicePixelRatio;
  const across = Math.round(canvas.clientWidth * scale);
  const width = (across - LEFT * scale) / x.per_layer;
  const height = Math.round(Math.max(4 * scale, Math.min(width, 28 * scale, (TALLEST * scale) / x.layers)));
  const least = Math.min(width, height);
  grid = { left: LEFT * scale, width, height, gap: least < 4 ? 0 : Math.round(least < 11 * scale ? 1 : 2 * scale) };
  // Setting the size also clears the canvas.
  canvas.width = across;
  canvas.height = height * x.layers + BOTTOM * scale;
}

/**
 * Returns a cell's rectangle, on whole pixels so that it is sharp.
 * @type {(x: Experts, index: number, inset?: number) => [number, number, number, number]}
 */
function box(x, index, inset = 0) {
  const column = index % x.per_layer;
  const [left, right] = [column, column + 1].map((c) => Math.round(grid.left + c * grid.width));
  const less = grid.gap + 2 * inset;
  return [left + inset, Math.floor(index / x.per_layer) * grid.height + inset, right - left - less, grid.height - less];
}

/**
 * Shows each expert's latest event. Within a sample a miss comes first, since it is what costs time.
 * @type {(index: number) => {kind: "missed" | "prefetched" | "hit", age: number} | undefined}
 */
function latestEvent(index) {
  const age = history.findIndex((states) => states[index] > RESIDENT);
  if (age < 0) return undefined;
  const state = history[age][index];
  return { kind: state & MISSED ? "missed" : state & PREFETCHED ? "prefetched" : "hit", age };
}

/** @type {(cell: [number, number, number, number], fill: string, opacity?: number) => void} */
function drawCell(cell, fill, opacity = 1) {
  pen.fillStyle = fill;
  pen.globalAlpha = opacity;
  // Round corners are slower, and small cells are many.
  if (grid.gap > devicePixelRatio) {
    pen.beginPath();
    pen.roundRect(...cell, grid.gap);
    pen.fill();
  } else pen.fillRect(...cell);
  pen.globalAlpha = 1;
}

/** @type {(cell: [number, number, number, number], ink: string, size: number, hollow: boolean) => void} */
function drawDot([left, top, width, height], ink, size, hollow) {
  const room = Math.min(width, height) / 2;
  const radius = size * Math.max(0.8 * room, Math.min(room, 3 * devicePixelRatio));
  pen.fillStyle = ink;
  pen.beginPath();
  pen.arc(left + width / 2, top + height / 2, radius, 0, 2 * Math.PI);
  if (hollow) pen.arc(left + width / 2, top + height / 2, 0.6 * radius, 0, 2 * Math.PI);
  pen.fill("evenodd");
}

/** @param {Experts} x */
function drawCells(x) {
  const colours = Object.fromEntries(["absent", "resident", "hit", "missed", "prefetched"].map((name) => [name, colour(name)]));
  history[0].forEach((state, index) => {
    const [cell, event] = [box(x, index), latestEvent(index)];
    drawCell(cell, state & RESIDENT ? colours.resident : colours.absent);
    if (event?.kind === "hit") drawCell(cell, colours.hit, FADE[event.age]);
    else if (event) drawDot(cell, colours[event.kind], FADE[event.age], event.kind === "prefetched");
  });
}

/** @type {(cellPixels: number, labelPixels: number) => number} */
const tickStep = (cellPixels, labelPixels) => 2 ** Math.max(0, Math.ceil(Math.log2((labelPixels * devicePixelRatio) / cellPixels)));

/** @param {Experts} x */
function drawAxes(x) {
  const style = getComputedStyle(canvas);
  pen.font = `${10 * devicePixelRatio}px ${style.fontFamily}`;
  pen.fillStyle = style.color;
  pen.textBaseline = "middle";
  const baseline = canvas.height - 7 * devicePixelRatio;
  for (let expert = 0; expert < x.per_layer; expert += tickStep(grid.width, 60)) {
    pen.fillText(expert ? `${expert}` : "expert 0", grid.left + expert * grid.width, baseline);
  }
  pen.textAlign = "right";
  for (let layer = 0; layer < x.layers; layer += tickStep(grid.height, 28)) {
    const middle = Math.max((layer + 0.5) * grid.height, 6 * devicePixelRatio);
    pen.fillText(layer ? `${layer}` : "layer 0", grid.left - 6 * devicePixelRatio, middle);
  }
}

export function drawHeatmap() {
  if (!experts || canvas.clientWidth <= LEFT) return;
  fit(experts);
  drawCells(experts);
  drawAxes(experts);
  if (chosen >= 0) {
    pen.strokeStyle = getComputedStyle(document.body).color;
    pen.lineWidth = 2 * devicePixelRatio;
    pen.strokeRect(...box(experts, chosen, -devicePixelRatio));
  }
}

/** @type {(x: Experts) => string} */
function describeChosen(x) {
  const [state, counts] = [history[0][chosen], x.chosen?.index === chosen && x.chosen];
  return facts(
    `Layer ${Math.floor(chosen / x.per_layer)}, expert ${chosen % x.per_layer}`,
    state & RESIDENT ? "resident" : "on SSD",
    counts && facts(plural(counts.hits, "hit"), plural(counts.misses, "miss", "misses"), plural(counts.prefetches, "prefetch", "prefetches")),
    Boolean(state & (HIT | MISSED | PREFETCHED)) && `just ${latestEvent(chosen)?.kind}`,
  );
}

/** @param {Experts} x */
function showReadout(x) {
  byId("readout").classList.toggle("chosen", chosen >= 0);
  setText(byId("readout"), chosen < 0 ? HINT : describeChosen(x));
}

/** @param {number} index or -1 for none */
function choose(index) {
  if (!experts || index === chosen) return;
  chosen = index;
  showReadout(experts);
  drawHeatmap();
}

export function resetHeatmap() {
  [experts, history, drawn, chosen] = [null, [], "", -1];
}

/** @param {Experts} x */
export function showHeatmap(x) {
  if (x.states.length !== experts?.states.length) resetHeatmap();
  const answered = x.chosen?.index === chosen && experts?.chosen?.index !== chosen;
  experts = x;
  history = [Array.from(x.states, (digit) => parseInt(digit, 16)), ...history].slice(0, FADE.length);
  setText(byId("experts-facts"), facts(
    `${count(x.resident)} of ${count(x.states.length)} in memory (${percent(x.resident / x.states.length)})`,
    `${x.per_token} of ${x.per_layer} per layer for each token`,
  ));
  showReadout(x);
  // A screen reader hears an expert once, not at every change of its counts.
  if (answered && document.activeElement === canvas) setText(byId("spoken"), describeChosen(x));
  // An idle model's picture stays the same, and costs no drawing.
  const picture = (x.states + drawn).slice(0, FADE.length * x.states.length);
  if (picture !== drawn) drawHeatmap();
  drawn = picture;
}

/** @type {(row: number, column: number) => void} */
function chooseNearest(row, column) {
  /** @type {(n: number, size: number) => number} */
  const within = (n, size) => Math.max(0, Math.min(Math.floor(n), size - 1));
  if (experts) choose(within(row, experts.layers) * experts.per_layer + within(column, experts.per_layer));
}

/** @param {PointerEvent} event */
function point(event) {
  chooseNearest((event.offsetY * devicePixelRatio) / grid.height, (event.offsetX * devicePixelRatio - grid.left) / grid.width);
}

canvas.addEventListener("pointermove", point);
canvas.addEventListener("pointerdown", point);
canvas.addEventListener("pointerleave", () => document.activeElement === canvas || choose(-1));
canvas.addEventListener("focus", () => choose(Math.max(chosen, 0)));
canvas.addEventListener("blur", () => choose(-1));
canvas.addEventListener("keydown", (event) => {
  const far = Infinity;
  const move = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [-far, 0], PageDown: [far, 0], Home: [0, -far], End: [0, far],
  }[event.key];
  if (!move || !experts || event.altKey || event.metaKey || event.ctrlKey) return;
  event.preventDefault();
  chooseNearest(Math.floor(chosen / experts.per_layer) + move[0], (chosen % experts.per_layer) + move[1]);
});
addEventListener("resize", drawHeatmap);
