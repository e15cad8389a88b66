// Polls the server while the page is visible, and hands each panel its part.

import { Refusal, fetchSample, fetchWork } from "./api.js";
import { refreshModels, startChat } from "./chat.js";
import { byId, setOptions, setText } from "./dom.js";
import { bytes, count, facts, plural, short } from "./format.js";
import { chosenExpert, drawHeatmap, resetHeatmap, showHeatmap } from "./heatmap.js";
import { showMemory } from "./memory.js";
import { resetRates, showRates } from "./rates.js";
import { showWork } from "./work.js";

/** @typedef {import("./api.js").Model} Model */

const SAMPLE_MS = matchMedia("(prefers-reduced-motion: reduce)").matches ? 1000 : 250;
const RETRY_MS = 1000;
const SAMPLES_PER_WORK = 4;
const THEME_ITEM = "sluice-theme";

const watched = /** @type {HTMLSelectElement} */ (byId("watched"));

/** The model to show once it is loaded. */
let wanted = "";
/** The latest sample's. @type {?Model} */
let shown = null;
/** Samples since polling last began. */
let samples = 0;
/** The user has been elsewhere, and may have pulled a model. */
let refocused = false;

/** @type {(state: string, text: string, notice?: string) => void} */
function showStatus(state, text, notice = "") {
  byId("status").dataset.state = state;
  setText(byId("status"), text);
  setText(byId("notice"), notice);
  byId("notice").hidden = !notice;
  document.body.classList.toggle("offline", Boolean(notice));
}

/** @param {import("./api.js").Sample} sample */
function showHeader({ loaded, model }) {
  const busy = model ? facts(model.running > 0 && `${model.running} running`, model.waiting > 0 && `${model.waiting} waiting`) : "";
  showStatus(busy ? "busy" : "idle", busy || "Idle");
  setOptions(watched, loaded);
  if (model && watched.value !== model.name) watched.value = model.name;
  watched.hidden = loaded.length < 2;
  byId("model-name").hidden = loaded.length >= 2;
  setText(byId("model-name"), model?.name ?? "");
  setText(byId("model-facts"),
    model ? facts(model.architecture, `${short(model.parameters)} parameters`, model.quantization, bytes(model.file_bytes)) : "");
}

/** @param {?Model} model */
function showPanels(model) {
  byId("no-model").hidden = Boolean(model);
  for (const id of ["rates", "memory", "prefixes"]) byId(id).hidden = !model;
  byId("experts").hidden = !model?.experts;
  byId("no-experts").hidden = !model || Boolean(model.experts);
  if (!model) return;
  showRates(model);
  showMemory(model);
  if (model.experts) showHeatmap(model.experts);
  setText(byId("no-experts"), model.dense
    ? "This model is dense: it has no experts, and all of its weights stay in memory."
    : "The expert cache is off, so the operating system decides which experts are in memory.");
  const { tokens, token_capacity: capacity, disk } = model.memory;
  setText(byId("prefixes-facts"), facts(`${count(tokens)} of ${plural(capacity, "token")}`, disk > 0 && `${bytes(disk)} on disk`));
}

async function poll() {
  const sample = await fetchSample(wanted, samples ? (shown?.clock_ms ?? 0) : 0, chosenExpert());
  const changed = sample.model?.name !== shown?.name;
  if (changed) resetHeatmap();
  if (changed || samples === 0) resetRates();
  if (changed || samples === 0 || refocused) await refreshModels(sample.model?.name);
  refocused = false;
  shown = sample.model;
  showHeader(sample);
  showPanels(shown);
  if (samples++ % SAMPLES_PER_WORK === 0 || changed) showWork(await fetchWork(shown?.name ?? ""));
}

/** @type {(ms: number) => Promise<void>} */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function run() {
  for (;;) {
    while (document.hidden) {
      samples = 0;
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    try {
      await poll();
      await sleep(SAMPLE_MS);
    } catch (error) {
      samples = 0;
      const cause = error instanceof Refusal ? `The server refused: ${error.message}.` : "The server is not answering.";
      showStatus("offline", "Offline", `${cause} This page will reconnect by itself.`);
      await sleep(RETRY_MS);
    }
  }
}

function startTheme() {
  const [root, system] = [document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  root.dataset.theme = localStorage.getItem(THEME_ITEM) ?? "";
  system.addEventListener("change", drawHeatmap);
  byId("theme").addEventListener("click", () => {
    const [usual, other] = system.matches ? ["dark", "light"] : ["light", "dark"];
    // Switching back means following the system again.
    root.dataset.theme = (root.dataset.theme || usual) === usual ? other : "";
    localStorage.setItem(THEME_ITEM, root.dataset.theme);
    drawHeatmap();
  });
}

watched.addEventListener("change", () => (wanted = watched.value));
addEventListener("focus", () => (refocused = true));
startTheme();
startChat((model) => (wanted = model));
run();
