import { Refusal, fetchModels, streamChat } from "./api.js";
import { byId, element, setOptions, setText } from "./dom.js";
import { count, decimal, duration, facts, percent, plural } from "./format.js";

/**
 * @typedef {import("./api.js").Chunk} Chunk
 * @typedef {import("./api.js").Message} Message
 */

// How far from the end the reader may be for the log to keep following, in pixels.
const FOLLOW_WITHIN = 48;
// Drawing lays out the whole reply, so once a token would freeze the page under a fast model.
const DRAW_EVERY_MS = 50;

const log = byId("log");
const prompt = /** @type {HTMLTextAreaElement} */ (byId("prompt"));
const models = /** @type {HTMLSelectElement} */ (byId("chat-model"));
const composer = /** @type {HTMLFormElement} */ (byId("composer"));

/** @type {Message[]} */
let conversation = [];
/** Set while a reply streams. @type {?AbortController} */
let running = null;
let picked = false;

/** One of the model's messages, as it streams in. */
class Reply {
  message = { role: "assistant", content: "", reasoning_content: "" };
  reasoning = element("p", "reasoning");
  answer = element("p", "answer");
  stats = element("p", "stats", "Waiting for the model");
  root = element("div", "message assistant", this.reasoning, this.answer, this.stats);
  truncated = false;
  note = "";
  drawPending = false;

  /** @param {Chunk} chunk */
  take({ choices, prompt_progress: progress, stats, usage }) {
    const { delta, finish_reason: finish } = choices?.[0] ?? {};
    if (progress) this.say(`Reading the prompt: ${count(progress.processed)} of ${plural(progress.total, "token")}`);
    if (delta?.content || delta?.reasoning_content) {
      this.message.reasoning_content += delta.reasoning_content ?? "";
      this.message.content += delta.content ?? "";
      this.say("");
    }
    this.truncated ||= finish === "length";
    if (stats && usage) this.say(facts(summary(usage.completion_tokens, stats), this.truncated && "the context is full"));
  }

  /** @param {unknown} error */
  fail(error) {
    this.stats.classList.add("error");
    this.say(error instanceof Refusal ? `Failed: ${error.message}` : "The connection to the server was lost.");
  }

  /** @param {string} note goes under the reply, at the next drawing */
  say(note) {
    this.note = note;
    if (!this.drawPending) setTimeout(() => this.draw(), DRAW_EVERY_MS);
    this.drawPending = true;
  }

  draw() {
    this.drawPending = false;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < FOLLOW_WITHIN;
    setText(this.reasoning, this.message.reasoning_content.trim());
    setText(this.answer, this.message.content.trim());
    setText(this.stats, this.note);
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
}

/** @type {(tokens: number, stats: import("./api.js").Stats) => string} */
function summary(tokens, { decode_tps, ttft_ms, kv, experts }) {
  return facts(
    plural(tokens, "token"),
    `${decimal(decode_tps)} tok/s`,
    `TTFT ${duration(ttft_ms)}`,
    experts.hits + experts.misses > 0 && `${percent(experts.hit_rate)} hits`,
    kv.cached_tokens > 0 && `${count(kv.cached_tokens)} cached`,
  );
}

/** @param {?AbortController} controller */
function setRunning(controller) {
  running = controller;
  log.ariaBusy = `${Boolean(controller)}`;
  setText(byId("send"), controller ? "Stop" : "Send");
}

/** @param {string} text */
async function send(text) {
  // "New chat" may replace the conversation before this reply ends.
  const [own, question, reply, controller] = [conversation, { role: "user", content: text }, new Reply(), new AbortController()];
  log.append(element("div", "message user", text), reply.root);
  log.scrollTop = log.scrollHeight;
  setRunning(controller);
  try {
    await streamChat(models.value, [...own, question], controller.signal, (chunk) => reply.take(chunk));
  } catch (error) {
    if (controller.signal.aborted) reply.say("Stopped");
    else reply.fail(error);
  }
  reply.draw();
  setRunning(null);
  // Templates want the roles to alternate, so an unanswered message goes back to be sent again.
  if (reply.message.content || reply.message.reasoning_content) own.push(question, reply.message);
  else if (own === conversation) prompt.value ||= text;
}

/** @param {string} [loaded] is the choice until the user makes one, since another might unload it */
export async function refreshModels(loaded) {
  setOptions(models, await fetchModels());
  if (!picked && [...models.options].some((option) => option.value === loaded)) models.value = loaded ?? "";
  models.hidden = models.length === 0;
}

/** @param {(model: string) => void} onSend is told which model each message goes to */
export function startChat(onSend) {
  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    const text = prompt.value.trim();
    if (running) running.abort();
    else if (text) {
      prompt.value = "";
      picked = true;
      onSend(models.value);
      send(text);
    }
  });
  models.addEventListener("change", () => (picked = true));
  composer.addEventListener("keydown", (event) => event.key === "Escape" && running?.abort());
  prompt.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running) composer.requestSubmit();
  });
  byId("new-chat").addEventListener("click", () => {
    running?.abort();
    conversation = [];
    log.replaceChildren();
    prompt.focus();
  });
}
