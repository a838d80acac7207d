// Wires the parts together.

import * as api from "./api.js";
import { drawChart } from "./chart.js";
import { connect, report } from "./connection.js";
import { byId, el, fill, saveFile, say } from "./dom.js";
import { buildForm } from "./form.js";
import { latest } from "./latest.js";
import { generate, isGenerating, stop } from "./output.js";
import { isBlank, readPrompt, watchPrompt } from "./prompt.js";
import { Settings } from "./settings.js";

const TYPING_PAUSE_MS = 200;

let settings = null;
let showForm = null;
let typingTimer = null;

const refreshForm = latest(async () => {
  const { edits, props } = settings;
  let [resolved, refusal] = [settings.resolved, null];
  try {
    resolved = { ...(await api.json("resolve", settings.request())), edits };
  } catch (error) {
    if (!report(error)) refusal = error;
  }
  if (props === settings.props) Object.assign(settings, { resolved, refusal });
  showForm();
});

const refreshChart = latest(async () => {
  if (settings?.props?.backend !== "embedded") return;
  if (isBlank()) return markChart("Write a prompt to see what could come next.");
  // The engine does one thing at a time, so a preview would only wait in its queue.
  if (isGenerating()) return markChart("The chart catches up when the reply ends.");
  byId("chart").ariaBusy = "true";
  try {
    drawChart(await api.json("preview", { ...settings.request(), ...readPrompt().keys }), take);
    markChart("");
  } catch (error) {
    report(error);
    markChart(error.message);
  } finally {
    byId("chart").ariaBusy = "false";
  }
});

/** With a `reason`, the chart no longer shows the form's settings, and says so. */
function markChart(reason) {
  say(byId("chart-problem"), reason);
  document.body.classList.toggle("stale-chart", Boolean(reason));
}

function refresh() {
  refreshChart();
  refreshForm();
  showForm();
}

const take = watchPrompt(() => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(refreshChart, TYPING_PAUSE_MS);
});

async function fetchProps() {
  const name = byId("profile").value;
  try {
    return await api.json(name ? `props?profile=${encodeURIComponent(name)}` : "props");
  } catch (error) {
    if (error.status !== 404 || !name) throw error;
    return api.json("props"); // The server has restarted without that profile.
  }
}

/** Starts again from what the server holds. The person's changes stay. */
async function load(props) {
  const [form, models] = await Promise.all([api.json("static/form.json"), api.json("v1/models")]);
  if (!settings) {
    settings = new Settings(form.groups.flatMap((group) => group.fields), refresh);
    showForm = buildForm(form.groups, settings);
  }
  listProfiles(models.data.map((model) => model.profile).filter(Boolean));
  const undone = settings.rebase(props);
  say(byId("message"), undone.length > 0 && `Now locked, so your change is undone: ${undone.join(", ")}.`);
  say(byId("description"), props.description);
  say(byId("model"), props.backend === "embedded" ? props.model_path : `gateway to ${props.backend}`);
  document.body.dataset.backend = props.backend === "embedded" ? "embedded" : "gateway";
  refresh();
}

function listProfiles(names) {
  const picker = byId("profile");
  const listed = [...picker.options].map((option) => option.value);
  if (JSON.stringify(listed) === JSON.stringify(["", ...names])) return;
  const option = (value, text) => el("option", { value, selected: value === picker.value }, text);
  fill(picker, option("", "server default"), names.map((name) => option(name, name)));
  byId("picker").hidden = names.length === 0;
}

byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isGenerating()) return stop();
  await generate(readPrompt(), settings.request()).catch(report);
  if (document.body.classList.contains("stale-chart")) refreshChart();
});

byId("download").addEventListener("click", async () => {
  try {
    saveFile("playground.yaml", await api.text("profile", settings.request()));
    say(byId("message"), "");
  } catch (error) {
    if (!report(error)) say(byId("message"), `There is no profile to download: ${error.message}`);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") stop();
  const wantsReply = event.key === "Enter" && (event.ctrlKey || event.metaKey);
  if (wantsReply && settings?.props && !isGenerating()) byId("ask").requestSubmit();
});

byId("profile").addEventListener("change", connect(fetchProps, load));
