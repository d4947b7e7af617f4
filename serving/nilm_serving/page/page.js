// Labels and file names are users' text: they enter the page only as text nodes.
const SVG = "http://www.w3.org/2000/svg";
const MARGIN = { x: 62, y: 24 };
const byId = (id) => document.getElementById(id);
const rounded = (value) => Number(value.toPrecision(3)).toString();
const percent = (share) => `${(100 * share).toFixed(1)}%`;

let lastFile = null;
let latestRequest = 0;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

async function call(path, options = {}) {
  const key = byId("key").value.trim();
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  byId("sign-in").hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

/** Draws curves, each scaled to its own peak, with x from -1 to 1. */
function plot(svg, curves, xLabels) {
  const { width, height } = svg.viewBox.baseVal;
  const across = (x) => width / 2 + x * (width / 2 - MARGIN.x);
  const up = (y) => height / 2 - y * (height / 2 - MARGIN.y - 8);
  svg.replaceChildren();
  [-1, 0, 1].forEach((tick, index) => {
    svg.append(
      shape("line", { x1: across(-1), x2: across(1), y1: up(tick), y2: up(tick) }),
      shape("line", { x1: across(tick), x2: across(tick), y1: up(-1), y2: up(1) }),
      shape("text", { x: across(tick), y: height - 8, "text-anchor": "middle" }, xLabels[index]),
    );
  });
  curves.forEach(({ name, unit, xs, ys }, index) => {
    const top = peak(ys);
    const points = ys.map((y, at) => `${across(xs[at])},${up(y / top)}`).join(" ");
    svg.append(shape("polyline", { class: name, points }));
    const side = index ? { x: across(1) + 6 } : { x: across(-1) - 6, "text-anchor": "end" };
    for (const tick of [-1, 1]) {
      svg.append(shape("text", { ...side, y: up(tick) + 4 }, `${rounded(tick * top)} ${unit}`));
    }
  });
}

function peak(values) {
  return Math.max(...values.map(Math.abs)) || 1;
}

function drawCycle(cycle, frequency) {
  const [volts, amps] = [cycle.voltage, cycle.current].map((values) => [...values, values[0]]);
  const phases = volts.map((_, at) => (2 * at) / (volts.length - 1) - 1);
  const current = { name: "current", unit: "A", ys: amps };
  const top = peak(volts);
  plot(
    byId("waveform"),
    [{ name: "voltage", unit: "V", xs: phases, ys: volts }, { ...current, xs: phases }],
    [0, 500, 1000].map((ms) => `${rounded(ms / frequency)} ms`),
  );
  plot(
    byId("trajectory"),
    [{ ...current, xs: volts.map((volt) => volt / top) }],
    [-top, 0, top].map((volt) => `${rounded(volt)} V`),
  );
}

function row(texts, share) {
  const bar = Object.assign(element("progress"), { value: share });
  return element("tr", ...[...texts, percent(share), bar].map((content) => element("td", content)));
}

function show(answer, source) {
  const { measurements } = answer;
  say("source", source);
  say("predicted", answer.predicted);
  say("confidence", `${percent(answer.confidence)} confidence`);
  say("unknown", answer.unknown ? `Unknown, so this is only the best guess: ${answer.unknown_reason}` : "");
  const running = answer.appliances.map((name, row) => `${name} (${rounded(answer.appliance_powers_w[row])} W)`);
  say("appliances", answer.unknown && running.length ? `Running: ${running.join(", ")}` : "");
  say("flags", answer.flags.length ? `Signal quality: ${answer.flags.join(", ").replaceAll("_", " ")}` : "");
  byId("measurements").replaceChildren(
    ...[
      ["Active power", `${rounded(measurements.active_power_w)} W`],
      ["Voltage", `${rounded(measurements.v_rms)} V`],
      ["Current", `${rounded(measurements.i_rms)} A`],
      ["Power factor", measurements.power_factor.toFixed(2)],
      ["Current THD", percent(measurements.i_thd)],
      ["Frequency", `${measurements.frequency_hz.toFixed(2)} Hz`],
    ].map(([name, value]) => element("div", element("dt", name), element("dd", value))),
  );
  drawCycle(answer.cycle, measurements.frequency_hz);
  byId("members").replaceChildren(
    ...answer.members.map((member) => row([member.name, member.vote, member.entropy.toFixed(3)], member.weight)),
  );
  const ranked = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]);
  byId("probabilities").replaceChildren(...ranked.slice(0, 8).map(([name, share]) => row([name], share)));
}

/** Shows only the latest request's outcome, and never an old answer beside a new error. */
async function identify(source, send) {
  const request = ++latestRequest;
  let problem = "";
  try {
    const answer = await (await send()).json();
    if (request === latestRequest) show(answer, source);
  } catch (error) {
    problem = error.message;
  }
  if (request !== latestRequest) return;
  say("error", problem);
  byId("result").hidden = Boolean(problem);
}

function identifyExample(name) {
  return identify(`Simulated example: ${name}`, async () => {
    const body = await (await call(`examples/${encodeURIComponent(name)}`)).text();
    return call("identify?show_cycle=true", { method: "POST", body, headers: { "Content-Type": "application/json" } });
  });
}

function identifyFile(file) {
  if (!file) return;
  lastFile = file;
  const given = [...new FormData(byId("options"))].filter(([, value]) => value.trim());
  const query = new URLSearchParams([...given, ["name", file.name], ["show_cycle", "true"]]);
  const headers = { "Content-Type": "application/octet-stream" };
  identify(file.name, () => call(`identify/recording?${query}`, { method: "POST", body: file, headers }));
}

async function start() {
  try {
    const [card, { examples }] = await Promise.all(
      ["model", "examples"].map(async (path) => (await call(path)).json()),
    );
    say("model", `Model ${card.version} ·`);
    byId("examples").replaceChildren(
      ...examples.map((name) => Object.assign(element("button", name), { onclick: () => identifyExample(name) })),
    );
    say("error", "");
  } catch (error) {
    say("error", error.message);
  }
}

function handle(target, type, action) {
  target.addEventListener(type, (event) => {
    event.preventDefault();
    action(event);
  });
}

handle(byId("sign-in"), "submit", start);
handle(byId("options"), "submit", () => identifyFile(lastFile));
handle(byId("file"), "change", (event) => {
  identifyFile(event.target.files[0]);
  event.target.value = ""; // or choosing the same file again, once mended, would do nothing
});
handle(document, "dragover", () => document.body.classList.add("dragging"));
handle(document, "dragleave", () => document.body.classList.remove("dragging"));
handle(document, "drop", (event) => {
  document.body.classList.remove("dragging");
  identifyFile(event.dataTransfer.files[0]);
});
start();
