// The server's routes, and the API key. The types mirror sample.go and work.go.

import { byId } from "./dom.js";

/**
 * @typedef {{generated: number, computed: number, hits: number, misses: number, stall_ms: number, ssd_bytes: number}} Totals
 * @typedef {{ceiling: number, experts: number, weights: number, context: number, runtime: number, disk: number,
 *   tokens: number, token_capacity: number}} Memory
 * @typedef {{index: number, hits: number, misses: number, prefetches: number}} Expert
 * @typedef {{layers: number, per_layer: number, per_token: number, resident: number, states: string, chosen: ?Expert}} Experts
 * @typedef {{name: string, architecture: string, quantization: string, parameters: number, file_bytes: number, dense: boolean,
 *   clock_ms: number, running: number, waiting: number, totals: Totals, memory: Memory, experts: ?Experts}} Model
 * @typedef {{loaded: string[], model: ?Model}} Sample
 * @typedef {{ttft_ms: number, decode_tps: number, kv: {cached_tokens: number},
 *   experts: {hits: number, misses: number, hit_rate: number, stall_ms: number, ssd_bytes: number}}} Stats
 * @typedef {{time: string, route: string, model: string, status: number, finish_reason: string, prompt_tokens: number,
 *   cached_tokens: number, completion_tokens: number, stats: Stats}} Finished
 * @typedef {{depth: number, start: number, length: number, text: string, sequences: number, held: boolean}} Branch
 * @typedef {{requests: Finished[], prefixes: Branch[], omitted: number}} Work
 * @typedef {{role: string, content: string, reasoning_content?: string}} Message
 * @typedef {{choices?: {delta: Partial<Message>, finish_reason: ?string}[], stats?: Stats, usage?: ?{completion_tokens: number},
 *   prompt_progress?: {total: number, processed: number}, error?: {message: string}}} Chunk
 */

const KEY_ITEM = "sluice-key";
const PATIENCE_MS = 10_000;
const dialog = /** @type {HTMLDialogElement} */ (byId("key-dialog"));
const field = /** @type {HTMLInputElement} */ (byId("key"));

/** An error that the server gave, as opposed to a failure to reach it. */
export class Refusal extends Error {}

/** @type {(wasWrong: boolean) => Promise<void>} */
function askForKey(wasWrong) {
  byId("key-error").hidden = !wasWrong;
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(), { once: true }));
}

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY_ITEM, field.value.trim());
  field.value = "";
  dialog.close();
});

/**
 * Asks for a key until one is accepted. Paths are relative, so the page also works under a proxy's prefix.
 * @type {(path: string, init?: RequestInit) => Promise<Response>}
 */
async function call(path, init) {
  const key = sessionStorage.getItem(KEY_ITEM);
  const headers = key ? { Authorization: `Bearer ${key}` } : undefined;
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE_MS), ...init });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  if (response.status !== 401) throw new Refusal(body?.error?.message ?? `the server answered ${response.status}`);
  await askForKey(Boolean(key));
  return call(path, init);
}

/** @type {(path: string, query?: Record<string, string>) => Promise<any>} */
const get = async (path, query) => (await call(`${path}?${new URLSearchParams(query)}`)).json();

/** @type {(model: string, since: number, expert: number) => Promise<Sample>} */
export const fetchSample = (model, since, expert) => get("dashboard/api/sample", { model, since: `${since}`, expert: `${expert}` });

/** @type {(model: string) => Promise<Work>} */
export const fetchWork = (model) => get("dashboard/api/work", { model });

/** @type {() => Promise<string[]>} */
export const fetchModels = async () => ((await get("v1/models")).data ?? []).map((/** @type {{id: string}} */ m) => m.id);

/** @type {(model: string, messages: Message[], signal: AbortSignal, onChunk: (chunk: Chunk) => void) => Promise<void>} */
export async function streamChat(model, messages, signal, onChunk) {
  const body = JSON.stringify({ model, messages, stream: true, return_progress: true, stream_options: { include_usage: true } });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (partial + read.value).split("\n");
    partial = lines.pop() ?? "";
    for (const line of lines.filter((l) => l.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Refusal(chunk.error.message);
      onChunk(chunk);
    }
  }
  throw new Error("the stream ended early");
}
