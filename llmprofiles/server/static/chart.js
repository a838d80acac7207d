// The chart: a row for each likely token, a column for each stage, and a bar for each chance.

import { byId, el, fill, keepingFocus, say } from "./dom.js";
import { count, percent, tokenText } from "./format.js";

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Draws a reply of /preview. `take(text)` is called with a token that the person picks. */
export function drawChart(preview, take) {
  // A plain draw changes nothing, and its column would only repeat the one before.
  const stages = preview.stages
    .filter((stage) => stage.name !== "dist" || stage.changed)
    .map((stage) => ({ ...stage, rest: restOf(stage) }));
  // Headroom keeps the scale, and so the model's own bars, still while a slider moves.
  const longest = Math.max(...stages.flatMap((stage) => [...stage.probs, stage.rest.prob]));
  const scale = Math.min(1, Math.max(longest, 1.4 * stages[0].probs[0]));
  const rows = preview.candidates.map((token, index) => tokenRow(token, index, stages, scale, take));
  const heads = stages.map((stage, index) => heading(stage, stages[index - 1]));
  const table = el(
    "table",
    { "--stages": stages.length, class: stages.length > 3 ? "crowded" : null },
    el("thead", {}, el("tr", {}, el("td"), heads)),
    el("tbody", {}, rows, restRow(stages, scale)),
  );
  keepingFocus(byId("chart"), () => fill(byId("chart"), table));
  say(byId("summary"), summary(preview.candidates, stages));
  const notes = stages.filter((stage) => stage.note).map((stage) => `${stage.label}: ${stage.note}`);
  notes.push(...preview.notices.map((notice) => notice.message));
  fill(byId("chart-notes"), notes.map((note) => el("li", {}, note)));
  drawStrip(stages.at(-1));
}

/** The surviving tokens that have no row of their own. */
function restOf(stage) {
  const tokens = stage.kept - stage.probs.filter(Boolean).length;
  return { tokens, prob: tokens ? Math.max(1 - sum(stage.probs), Number.MIN_VALUE) : 0 };
}

function heading(stage, before) {
  return el(
    "th",
    { scope: "col", title: stage.label },
    el("span", { class: "stage" }, stage.label),
    el("span", { class: "kept" }, stage.kept.toLocaleString("en"), el("small", {}, stage.kept === 1 ? " token" : " tokens")),
    el("span", { class: stage.cut > 0 ? "deed cuts" : "deed" }, deed(stage, before)),
    el("span", { class: "bits" }, `${stage.entropy.toFixed(1)} bits`),
  );
}

function deed(stage, before) {
  if (!before) return "unchanged";
  if (stage.cut > 0) return `cuts ${percent(stage.cut)}`;
  if (!stage.changed) return "idle here";
  if (stage.name !== "temperature") return "reweighs";
  return stage.entropy > before.entropy ? "flattens" : "sharpens";
}

function tokenRow({ text }, index, stages, scale, take) {
  const chances = stages.map((stage) => stage.probs[index]);
  // Neither the end of the text nor a part of a character can be typed into a prompt.
  const whole = text !== "" && !text.includes("\ufffd");
  const attributes = { type: "button", class: "token", "data-key": index, onclick: () => take(text) };
  const token = el("button", { ...attributes, disabled: !whole, title: `Continue with ${JSON.stringify(text)}` }, tokenText(text));
  const cells = chances.map((chance, at) => cell(chance, chances[at - 1], scale, chance === 0));
  return el("tr", { class: chances.at(-1) ? null : "gone" }, el("th", { scope: "row" }, token), cells);
}

function restRow(stages, scale) {
  const cells = stages.map(({ rest }, at) => {
    const before = stages[at - 1]?.rest;
    return cell(rest.prob, before?.prob, scale, rest.tokens < before?.tokens);
  });
  return el("tr", { class: "rest" }, el("th", { scope: "row" }, "all others"), cells);
}

function cell(chance, before, scale, wasCut) {
  if (!chance && !before) return el("td", {}, el("span", { class: "unseen" }, "none"));
  const lost = wasCut && before > chance;
  const track = el(
    "span",
    { class: "track" },
    lost && el("span", { class: "lost", "--share": before / scale }),
    chance > 0 && el("span", { class: "bar", "--share": chance / scale }),
    !lost && before > 0 && el("span", { class: "before", "--share": before / scale }),
  );
  const figure = el("span", { class: chance ? "figure" : "figure cuts" }, chance ? percent(chance) : "cut");
  return el("td", {}, el("div", { class: "cell" }, figure, track));
}

function summary(candidates, stages) {
  const [model, final] = [stages[0], stages.at(-1)];
  const reach = `${final.kept.toLocaleString("en")} of ${count(model.kept, "token")} can come next.`;
  const favourite = `The model's favourite, “${tokenText(candidates[0].text)}”,`;
  const [from, to] = [percent(model.probs[0]), percent(final.probs[0])];
  if (!final.probs[0]) return `${reach} ${favourite} is ruled out.`;
  return `${reach} ${favourite} ${from === to ? `stays at ${to}` : `goes from ${from} to ${to}`}.`;
}

/** The final chances in one line, which stays in sight above the sliders on a narrow screen. */
function drawStrip(final) {
  const parts = final.top.map(({ text, prob }) => el("span", { "--share": prob }, prob > 0.08 && tokenText(text)));
  fill(byId("strip"), el("div", {}, parts), el("p", {}, `${count(final.kept, "token")} can come next`));
}
