// The view that names the appliance in a file or in an example.
import { drawCycle } from "./charts.js";
import {
  Status, bar, button, byId, element, listed, on, percent, rounded, say, sentence, showCards, showRows, sum, watts,
} from "./parts.js";
import { Refusal, call } from "./service.js";

const MOST_TYPES = 8;
const HIGHEST_MAINS_V = 500; // more is likely a converter's counts
const NOTABLE_REST = 0.05; // of the power; less is within the error of the appliances' own

const status = new Status("identify-status");
const fields = [...byId("options").elements].filter((field) => field.name);
const labelOf = (field) => field.labels[0].firstElementChild.textContent;
const size = (bytes) => (bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} KiB` : `${rounded(bytes / 2 ** 20)} MiB`);

function showAppliances({ appliances, appliance_powers_w: powers, measurements, unknown }) {
  const whole = Math.max(measurements.active_power_w, sum(powers));
  const parts = appliances.map((name, at) => [name, powers[at]]);
  if (whole - sum(powers) > NOTABLE_REST * whole) parts.push(["Not named", whole - sum(powers)]);
  showRows("appliances", parts.map(([name, power]) => [name, watts(power), element("td.text", bar(power / whole), ` ${percent(power / whole)}`)]));
  byId("appliances").hidden = appliances.length < (unknown ? 1 : 2);
}

function showAnswer(answer, source) {
  const { measurements, unknown, predicted, confidence, flags } = answer;
  byId("result").hidden = false;
  say("source", source);
  say("verdict", unknown ? "Unknown" : predicted);
  byId("verdict").classList.toggle("unknown", unknown);
  say("reason", unknown ? sentence(answer.unknown_reason) : `${percent(confidence)} confidence`);
  showAppliances(answer);
  say("guess", unknown && !answer.appliances.length ? `The nearest type is ${predicted}, but do not rely on that.` : "");
  const notes = flags.length ? [`Signal quality: ${flags.join(", ").replaceAll("_", " ")}.`] : [];
  if (measurements.v_rms > HIGHEST_MAINS_V) notes.push("The voltage is far above a home's: check the scales.");
  say("flags", notes.join(" "));
  showCards("measurements", [
    ["Active power", watts(measurements.active_power_w)],
    ["Voltage", `${rounded(measurements.v_rms)} V`],
    ["Current", `${rounded(measurements.i_rms)} A`],
    ["Power factor", measurements.power_factor.toFixed(2)],
    ["Current THD", percent(measurements.i_thd)],
    ["Frequency", `${measurements.frequency_hz.toFixed(2)} Hz`],
  ]);
  drawCycle(answer.cycle, measurements.frequency_hz);
  byId("verdict").scrollIntoView({ block: "nearest" });
  const ranked = Object.entries(answer.probabilities).sort((one, other) => other[1] - one[1]);
  showRows("probabilities", ranked.slice(0, MOST_TYPES).map(([name, share]) => [name, percent(share), bar(share)]));
  showRows(
    "members",
    answer.members.map((it) => [it.name, element("td.text", it.vote), it.entropy.toFixed(3), percent(it.weight)]),
  );
}

/** Settings belong to one file, so they never change the answer for another. */
function clearSettings() {
  byId("options").reset();
  byId("settings").hidden = true;
  for (const field of fields) {
    field.required = false;
    field.labels[0].hidden = "rare" in field.labels[0].dataset;
  }
}

function showSettings(file, { columns = [], missing = [] }, open) {
  for (const field of fields) {
    const isMissing = missing.includes(field.name);
    field.required = isMissing || (field.required && Boolean(field.value));
    if (isMissing) field.labels[0].hidden = false;
    if (field instanceof HTMLSelectElement) {
      const { value } = field;
      const choices = columns.map((name) => new Option(/^\d+$/.test(name) ? `Column ${name}` : name, name));
      field.replaceChildren(new Option(field.required ? "Choose…" : "Automatic", ""), ...choices);
      field.value = columns.includes(value) ? value : "";
    }
  }
  say("file-name", file.name);
  if (!open && byId("options").contains(document.activeElement)) byId("settings").querySelector("summary").focus();
  const mayHelp = columns.length || missing.length || fields.some((field) => field.value);
  Object.assign(byId("settings"), { hidden: !mayHelp, open });
  fields.find((field) => missing.includes(field.name))?.focus();
}

/** The service names parameters of the URL, and the page has fields for them. */
function inOurWords({ message, details }, file) {
  const needed = fields.filter((field) => details.missing?.includes(field.name)).map(labelOf);
  if (needed.length) return `${file.name}: ${details.cause}. Fill in ${listed(needed)} below.`;
  const cause = message.startsWith(`${file.name}: `) ? message.slice(file.name.length + 2) : message;
  return `${file.name}: ${fields.reduce((text, field) => text.replaceAll(field.name, labelOf(field)), cause)}`;
}

async function identifyFile(file, mostBytes, signal) {
  if (file.size > mostBytes) {
    const advice = "A few seconds of the recording are enough; `nilm score` reads whole files of any size.";
    throw new Error(`${file.name} is too large: it has ${size(file.size)}, and the limit is ${size(mostBytes)}. ${advice}`);
  }
  // A file that has changed on disk would fail in `fetch`, and look like a service that has stopped.
  const body = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. If it has changed or moved, choose it again.`);
  });
  const given = fields.filter((field) => field.value.trim());
  const query = Object.fromEntries(given.map((field) => [field.name, field.value]));
  try {
    const answer = await call("identify/recording", { query: { ...query, name: file.name, show_cycle: true }, body, signal });
    const used = given.map((field) => `${labelOf(field).toLowerCase()} ${field.value}`);
    showSettings(file, answer, answer.measurements.v_rms > HIGHEST_MAINS_V);
    showAnswer(answer, used.length ? `${file.name}, read with ${listed(used)}` : file.name);
  } catch (error) {
    if (!(error instanceof Refusal) || error.status !== 400) throw error;
    if (error.details.columns) showSettings(file, error.details, true);
    throw new Error(inOurWords(error, file));
  }
}

async function identifyExample(name, signal) {
  const body = await call(`examples/${encodeURIComponent(name)}`, { signal, as: "text" });
  const answer = await call("identify", { query: { show_cycle: true }, body, type: "application/json", signal });
  showAnswer(answer, `Simulated example: ${name}`);
}

export function identifyView(about) {
  let chosen;

  function begin(text, work) {
    byId("result").hidden = true; // never an old answer beside a new error
    status.run(text, work, { mayCancel: true });
  }

  function read() {
    const file = chosen;
    begin(`Reading ${file.name} (${size(file.size)})…`, (signal) => identifyFile(file, about.max_body_bytes, signal));
  }

  function choose(file) {
    if (!file) return;
    chosen = file;
    location.hash = "identify";
    clearSettings();
    read();
  }

  function pick(name) {
    clearSettings();
    begin(`Identifying the ${name}…`, (signal) => identifyExample(name, signal));
  }

  byId("examples").append(...about.examples.map((name) => button(name.replaceAll("-", " "), () => pick(name))));
  on(byId("options"), "submit", read);
  on(byId("file"), "change", ({ target }) => {
    choose(target.files[0]);
    target.value = ""; // or choosing the same file again, once mended, would do nothing
  });
  on(document, "dragover", () => document.body.classList.add("dragging"));
  on(document, "dragleave", () => document.body.classList.remove("dragging"));
  on(document, "drop", (event) => {
    document.body.classList.remove("dragging");
    choose(event.dataTransfer.files[0]);
  });
  return {};
}
