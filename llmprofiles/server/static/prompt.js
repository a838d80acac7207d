// The prompt: a chat message with an optional start of the reply, or raw text.

import { byId } from "./dom.js";

const TYPING_PAUSE_MS = 200;

const isRaw = () => byId("raw").checked;

/** The box whose text the model continues. */
const openEnd = () => byId(isRaw() ? "prompt" : "reply-start");

export const isBlank = () => !byId("prompt").value.trim();

/** The route for this kind of prompt, its keys of the body, and the text that the reply continues. */
export function readPrompt() {
  const text = byId("prompt").value;
  if (isRaw()) return { path: "v1/completions", keys: { prompt: text }, start: text };
  const start = byId("reply-start").value;
  const messages = [{ role: "user", content: text }];
  if (start) messages.push({ role: "assistant", content: start });
  return { path: "v1/chat/completions", keys: { messages }, start };
}

/** Calls `onChange` when the prompt changes. Returns the function that adds a token to it. */
export function watchPrompt(onChange) {
  const taken = [];
  let timer = null;
  function changed(pause = 0) {
    byId("reply-row").classList.toggle("unused", isRaw());
    byId("back").hidden = taken.length === 0;
    clearTimeout(timer);
    timer = setTimeout(onChange, pause);
  }
  byId("ask").addEventListener("input", () => {
    taken.length = 0;
    changed(TYPING_PAUSE_MS);
  });
  byId("back").addEventListener("click", () => {
    openEnd().value = taken.pop();
    if (taken.length === 0) byId("chart").focus({ preventScroll: true });
    changed();
  });
  return (token) => {
    taken.push(openEnd().value);
    openEnd().value += token;
    changed();
  };
}
