// The tiles: each is a rate now, and its last minute.

import { byId, element, setText } from "./dom.js";
import { NONE, bytes, count, decimal, duration, percent } from "./format.js";

/**
 * @typedef {import("./api.js").Model} Model
 * @typedef {import("./api.js").Totals} Totals
 * @typedef {{clock: number, totals: Totals, rates: number[]}} Point
 * @typedef {object} Metric
 * @property {string} name
 * @property {string} unit
 * @property {(change: Totals, seconds: number) => number} rate NaN where there is none
 * @property {(totals: Totals) => string} note
 * @property {number} [top] of the scale; otherwise the peak
 * @property {boolean} [cached] it needs an expert cache
 * @property {boolean} [cost] less is better
 */

const SPAN_MS = 60_000;
// Tokens come whole, so a shorter window would show only rounding.
const WINDOW_MS = 1500;
const HEIGHT = 100;

/** @type {(t: Totals) => number} */
const hitRate = (t) => t.hits / (t.hits + t.misses);

/** @type {Metric[]} */
const METRICS = [
  { name: "Decode", unit: "tok/s", rate: (c, s) => c.generated / s, note: (t) => `${count(t.generated)} generated` },
  { name: "Prefill", unit: "tok/s", rate: (c, s) => c.computed / s, note: (t) => `${count(t.computed)} computed` },
  { name: "Hit rate", unit: "%", top: 100, cached: true, rate: (c) => 100 * hitRate(c),
    note: (t) => (t.hits + t.misses ? `${percent(hitRate(t))} overall` : "no lookups yet") },
  { name: "Stall", unit: "% of time", top: 100, cached: true, cost: true, rate: (c, s) => Math.min(100, c.stall_ms / s / 10),
    note: (t) => `${duration(t.stall_ms)} in all` },
  { name: "SSD", unit: "MiB/s", cached: true, cost: true, rate: (c, s) => c.ssd_bytes / s / 2 ** 20,
    note: (t) => `${bytes(t.ssd_bytes)} read` },
];

/** @type {Point[]} */
let points = [];

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const tiles = METRICS.map((metric) => {
  const [value, note] = [element("b", ""), element("p", "")];
  const [area, line, scale] = [shape("path", { class: "area" }), shape("path", { class: "line" }), shape("title", {})];
  const chart = shape("svg", { viewBox: `0 -4 ${SPAN_MS / 100} ${HEIGHT + 6}`, preserveAspectRatio: "none", role: "img" });
  chart.append(scale, area, line);
  const root = element("div", metric.cost ? "rate cost" : "rate", element("h2", "", metric.name), element("p", "", value, metric.unit), note, chart);
  byId("rates").append(root);
  return { root, value, note, area, line, scale };
});

/** @type {(after: Totals, before: Totals) => Totals} */
function subtract(after, before) {
  const change = { ...after };
  for (const key of /** @type {(keyof Totals)[]} */ (Object.keys(after))) change[key] -= before[key];
  return change;
}

/** @param {Model} model */
function record({ clock_ms: clock, totals, running }) {
  const last = points.at(-1);
  if (last) {
    const change = subtract(totals, last.totals);
    // A batch is counted when it ends. Skipping the samples within it spreads its work over its whole time.
    if (clock === last.clock || (running > 0 && change.generated + change.computed === 0)) return;
    if (Object.values(change).some((n) => n < 0)) points = []; // the model was loaded anew
  }
  const base = points.findLast((p) => clock - p.clock >= WINDOW_MS) ?? points[0];
  const rates = METRICS.map((m) => (base ? m.rate(subtract(totals, base.totals), (clock - base.clock) / 1000) : NaN));
  points = [...points.filter((p) => clock - p.clock <= SPAN_MS + WINDOW_MS), { clock, totals, rates }];
}

/**
 * Returns the runs of a metric's known values, in the chart's coordinates.
 * @type {(metric: number, now: number, top: number) => number[][][]}
 */
function runs(metric, now, top) {
  /** @type {number[][][]} */
  const found = [[]];
  for (const { clock, rates } of points) {
    if (Number.isNaN(rates[metric])) found.push([]);
    else found[found.length - 1].push([(SPAN_MS + clock - now) / 100, HEIGHT * (1 - rates[metric] / top)].map(Math.round));
  }
  return found.filter((run) => run.length > 0);
}

export function resetRates() {
  points = [];
}

/** @param {Model} model */
export function showRates(model) {
  record(model);
  METRICS.forEach((metric, i) => {
    const tile = tiles[i];
    tile.root.hidden = Boolean(metric.cached) && !model.experts;
    const latest = points[points.length - 1].rates[i];
    const peak = Math.max(0, ...points.map((p) => p.rates[i] || 0));
    const lines = runs(i, model.clock_ms, metric.top ?? (peak || 1));
    setText(tile.value, Number.isNaN(latest) ? NONE : decimal(latest));
    setText(tile.note, metric.note(model.totals));
    setText(tile.scale, `The last minute; peak ${decimal(peak)} ${metric.unit}`);
    tile.line.setAttribute("d", lines.map((run) => `M${run.join(" ")}`).join(""));
    tile.area.setAttribute("d", lines.map((run) => `M${run[0][0]},${HEIGHT + 2} ${run.join(" ")}V${HEIGHT + 2}z`).join(""));
  });
}
