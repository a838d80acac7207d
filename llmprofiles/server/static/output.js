// Streams replies. The last few stay, each with its settings, so that they can be compared.

import * as api from "./api.js";
import { byId, el, fill, say } from "./dom.js";
import { brief, count, percent, tokenText } from "./format.js";

const KEPT_REPLIES = 5;
const ENDINGS = { stop: "Finished", length: "Reached the length limit" };

let running = null;

export const isGenerating = () => running !== null;

export const stop = () => running?.abort();

/** Streams one reply into a new entry. A Failure is shown there, and then thrown on. */
export async function generate({ path, keys, start }, request) {
  const reply = new Reply(start, request);
  setRunning(new AbortController());
  try {
    const body = { ...request, ...keys, stream: true, stream_options: { include_usage: true } };
    for await (const event of api.events(path, body, running.signal)) reply.add(event);
    reply.end();
  } catch (error) {
    if (error.name === "AbortError") return reply.end("Stopped");
    running.abort();
    reply.end("Failed", error.message);
    throw error;
  } finally {
    setRunning(null);
  }
}

function setRunning(controller) {
  running = controller;
  // One button does both, so that the keyboard's focus is already on Stop.
  say(byId("generate"), running ? "Stop" : "Generate");
  say(byId("again"), running ? "Stop writing" : "Generate again");
  byId("generate").classList.toggle("running", Boolean(running));
}

class Reply {
  #text = el("span", { class: "text" });
  #thoughts = el("span", { class: "thoughts" });
  #status = el("span", { role: "status" }, "Writing…");
  #notices = el("ul", { class: "notes" });
  #finish = null;
  #tokens = null;
  #began = performance.now();

  constructor(start, request) {
    const changes = Object.entries(request).map(([name, value]) => `${name} ${brief(value, 30)}`);
    const settings = el("span", { class: "used" }, changes.join(" · ") || "the server's settings");
    const lead = start.length > 200 ? `…${start.slice(-200)}` : start;
    const words = el(
      "p",
      { class: "words" },
      el("span", { class: "start" }, lead),
      this.#thoughts,
      this.#text,
    );
    this.node = el(
      "li",
      { class: "writing" },
      words,
      el("p", { class: "facts" }, this.#status, settings),
      this.#notices,
    );
    const list = byId("replies");
    fill(list, this.node, [...list.children].slice(0, KEPT_REPLIES - 1));
    this.node.scrollIntoView({ block: "nearest" });
  }

  add({ choices, usage, notices = [] }) {
    const choice = choices?.[0] ?? {};
    // An upstream may send a model's thinking apart from its answer.
    this.#thoughts.append(choice.delta?.reasoning_content ?? choice.delta?.reasoning ?? "");
    const text = choice.delta?.content ?? choice.text;
    const chances = chancesOf(choice.logprobs);
    if (text)
      this.#text.append(chances ? el("span", { class: "weighed", title: chances }, text) : text);
    this.#finish = choice.finish_reason ?? this.#finish;
    this.#tokens = usage?.completion_tokens ?? this.#tokens;
    this.#notices.append(...notices.map(({ message }) => el("li", {}, message)));
  }

  end(outcome = ENDINGS[this.#finish] ?? "Finished", error = null) {
    const seconds = `${((performance.now() - this.#began) / 1000).toFixed(1)} s`;
    say(
      this.#status,
      this.#tokens === null ? outcome : `${outcome}: ${count(this.#tokens, "token")} in ${seconds}`,
    );
    if (error) this.node.append(el("p", { class: "error", role: "alert" }, error));
    this.node.classList.remove("writing");
  }
}

/** The candidates that a request for probabilities brings, in either route's shape. */
function chancesOf(logprobs) {
  const chat = logprobs?.content
    ?.at(-1)
    ?.top_logprobs?.map(({ token, logprob }) => [token, logprob]);
  const pairs = chat ?? Object.entries(logprobs?.top_logprobs?.at(-1) ?? {});
  return pairs
    .map(([token, logprob]) => `${percent(Math.exp(logprob))}  ${tokenText(token)}`)
    .join("\n");
}
