// What belongs to the viewer's API key: the prefix tree and the recent requests.

import { byId, element, whenChanged } from "./dom.js";
import { NONE, bytes, count, decimal, duration, facts, percent, plural } from "./format.js";

/**
 * @typedef {import("./api.js").Branch} Branch
 * @typedef {import("./api.js").Finished} Finished
 */

const DEEPEST_INDENT = 10;
const HUNG_UP = 499;

/**
 * Dims what looks like a template's markers, so that the words stand out.
 * @type {(text: string) => (HTMLElement | string)[]}
 */
const spell = (text) => text.replaceAll("\n", "↵").split(/(<\|\w+\|>|↵)/).map((part, i) => (i % 2 ? element("span", "control", part) : part));

/** @type {(branch: Branch, longest: number) => HTMLElement} */
function branchRow(branch, longest) {
  const bar = element("i", "");
  bar.style.marginLeft = `${(100 * branch.start) / longest}%`;
  bar.style.width = `${(100 * branch.length) / longest}%`;
  const row = element("li", "branch",
    element("span", "text", ...spell(branch.text)), element("span", "track", bar), element("span", "count", count(branch.length)));
  row.classList.toggle("child", branch.depth > 0);
  row.classList.toggle("held", branch.held);
  row.style.setProperty("--indent", `${Math.max(0, Math.min(branch.depth - 1, DEEPEST_INDENT))}`);
  row.ariaLevel = `${branch.depth + 1}`;
  row.title = facts(`Tokens ${count(branch.start)} to ${count(branch.start + branch.length - 1)}`,
    `in ${plural(branch.sequences, "sequence")}`, branch.held && "in use or pinned");
  return row;
}

const showTree = whenChanged((/** @type {{prefixes: Branch[], omitted: number}} */ { prefixes, omitted }) => {
  const longest = Math.max(...prefixes.map((b) => b.start + b.length));
  const rows = prefixes.map((branch) => branchRow(branch, longest));
  if (omitted) rows.push(element("li", "muted", `and ${plural(omitted, "more branch", "more branches")}`));
  if (!rows.length) rows.push(element("li", "muted", "Nothing is cached yet. Prompts that start alike will share a branch."));
  byId("tree").replaceChildren(...rows);
});

/** @type {(r: Finished) => boolean} */
const failed = (r) => r.status >= 400 && r.status !== HUNG_UP;

/** @type {(r: Finished) => string} */
const outcome = (r) => (failed(r) ? `error ${r.status}` : r.status === HUNG_UP ? "cancelled" : r.finish_reason || "done");

/** @type {(r: Finished) => boolean} */
const usedExperts = (r) => r.stats.experts.hits + r.stats.experts.misses > 0;

/** A cell is false where it does not apply. @type {[string, (r: Finished) => string | false][]} */
const COLUMNS = [
  ["Time", (r) => new Date(r.time).toLocaleTimeString([], { hourCycle: "h23" })],
  ["Route", (r) => r.route],
  ["Model", (r) => r.model],
  ["Result", outcome],
  ["Prompt", (r) => count(r.prompt_tokens)],
  ["Cached", (r) => count(r.cached_tokens)],
  ["Output", (r) => count(r.completion_tokens)],
  ["TTFT", (r) => r.stats.ttft_ms > 0 && duration(r.stats.ttft_ms)],
  ["Tok/s", (r) => r.stats.decode_tps > 0 && decimal(r.stats.decode_tps)],
  ["Hit rate", (r) => usedExperts(r) && percent(r.stats.experts.hit_rate)],
  ["Stall", (r) => usedExperts(r) && duration(r.stats.experts.stall_ms)],
  ["SSD", (r) => usedExperts(r) && bytes(r.stats.experts.ssd_bytes)],
];

const table = /** @type {HTMLTableElement} */ (byId("requests").firstElementChild);
table.tHead?.append(element("tr", "", ...COLUMNS.map(([name]) => element("th", "", name))));

const showRequests = whenChanged((/** @type {Finished[]} */ requests) => {
  byId("requests").hidden = requests.length === 0;
  byId("no-requests").hidden = requests.length > 0;
  table.tBodies[0].replaceChildren(...requests.map((r) =>
    element("tr", failed(r) ? "failed" : "", ...COLUMNS.map(([, cell]) => element("td", "", cell(r) || NONE)))));
});

/** @param {import("./api.js").Work} work */
export function showWork({ prefixes, omitted, requests }) {
  showTree({ prefixes, omitted });
  showRequests(requests);
  byId("recent").hidden = false;
}
