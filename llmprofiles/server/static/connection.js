// Keeps the page in touch with the server: the API key, outages, its models, and reloads of its profiles.

import * as api from "./api.js";
import { byId, say } from "./dom.js";
import { sentence } from "./format.js";
import { latest } from "./latest.js";
import { listChoices, query, showPicks } from "./pickers.js";

const POLL_MS = 2000;
/** A survey asks for the models and the upstreams' state. That reaches the upstreams, so it is rarer. */
const SURVEY_MS = 6000;

/** What the server said when the page last loaded from it, or null if it must load again. */
let loaded = null;
/** The picks whose settings the form holds. */
let loadedQuery = null;
let surveyDue = 0;
/** Words for the upstreams that are down, if any is. */
let downNow = "";
let needsKey = false;
let load = null;

/** Shows a failure that concerns the whole page. Returns false for any other, which is the caller's. */
export function report(error) {
  if (!(error instanceof api.Failure)) throw error;
  if (error.status === 401) askForKey();
  else if (error.status === 0) showOutage(`${error.message} Check that llmprof serve is running.`);
  else return false;
  loaded = null;
  surveyDue = 0;
  return true;
}

function showOutage(text) {
  say(byId("outage"), text && `${sentence(text)} The page keeps trying, and keeps your work.`);
}

function askForKey() {
  needsKey = true;
  say(byId("key-error"), api.hasKey() && "The server refused that key.");
  if (!byId("key-dialog").open) byId("key-dialog").showModal();
}

function downText(upstreams = {}) {
  const names = Object.keys(upstreams);
  const down = names.filter((name) => upstreams[name] === "down").map((name) => `"${name}"`);
  if (down.length === 0) return "";
  if (names.length === 1)
    return "The upstream server does not answer, so nothing can be generated.";
  return down.length === 1
    ? `The upstream ${down[0]} does not answer, so the models that only it has cannot run.`
    : `The upstreams ${down.join(", ")} do not answer, so the models that only they have cannot run.`;
}

/** Only an admin's key is told the reason. Any other gets the word "degraded" in its place. */
function brokenText(error) {
  const lead = "An edited profile is broken, so the last good settings hold";
  return error === "degraded" ? `${lead}.` : `${lead}: ${error}`;
}

/** Returns words for why there is no list, if there is none: the form works without one. */
async function listModels() {
  try {
    listChoices((await api.json("v1/models")).data, !downNow);
    return "";
  } catch (error) {
    if (!(error.status > 401)) throw error;
    return `The models cannot be listed: ${error.message}`;
  }
}

/** Brings the page up to date. Returns words for what is wrong upstream, if anything is. */
async function update() {
  const surveys = performance.now() >= surveyDue;
  if (surveys) surveyDue = performance.now() + SURVEY_MS;
  const { config, upstreams } = await api.json(surveys ? "health?probe=true" : "health");
  say(byId("degraded"), config.error && brokenText(config.error));
  if (surveys) downNow = downText(upstreams);
  if (downNow) showOutage(downNow); // What follows is slow if the upstream hangs.
  const unlisted = surveys ? await listModels() : "";
  if (downNow || unlisted) surveyDue = 0;
  let props, asked;
  do {
    asked = query();
    props = await api.json(`props?${asked}`);
    if (asked === query()) showPicks(props);
  } while (asked !== query());
  // A quick restart, or a change in an upstream, leaves the version as it was.
  const current = JSON.stringify([config.version, downNow, asked, props]);
  if (current !== loaded) {
    await load(props);
    [loaded, loadedQuery] = [current, asked];
  }
  return downNow || unlisted;
}

export const check = latest(async () => {
  if (needsKey) return;
  try {
    showOutage(await update());
  } catch (error) {
    if (!report(error)) {
      const reason = error.status >= 500 && downNow;
      showOutage(reason || `The settings cannot be read: ${error.message}`);
      loaded = null;
      surveyDue = 0;
    }
    if (needsKey) return;
    if (loadedQuery !== query()) {
      loadedQuery = null;
      showPicks(null);
      // Without the form's fields there is no page to show yet, and the next check tries again.
      try {
        await load(null);
      } catch (error) {
        return report(error);
      }
    }
  }
  if (needsKey) return;
  // Only a 401 speaks against the key. Any other failure has its banner, behind the dialog.
  byId("key-dialog").close();
  byId("change-key").hidden = !api.hasKey();
  document.body.classList.add("connected");
});

/** Checks at once, the models and the upstreams too. */
export function survey() {
  surveyDue = 0;
  check();
}

/**
 * Calls `onProps` with the reply of /props: now, when the server's settings change, and when it is
 * back from an outage. It gets null while the settings of what is picked cannot be read.
 */
export function connect(onProps) {
  load = onProps;
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    api.setKey(byId("key").value.trim());
    byId("key").value = "";
    say(byId("key-error"), "");
    needsKey = false;
    survey();
  });
  byId("change-key").addEventListener("click", () => {
    api.setKey("");
    loaded = null;
    askForKey();
  });
  byId("key-dialog").addEventListener("cancel", (event) => event.preventDefault());
  // A second Esc closes a dialog that refused the first.
  byId("key-dialog").addEventListener("close", () => needsKey && askForKey());
  document.addEventListener("visibilitychange", () => document.hidden || survey());
  setInterval(() => document.hidden || check(), POLL_MS);
  check();
}
