const DAY_MS = 86400000;
const MOST_READ = 14; // lines of a readout, which must not outgrow its chart
const GRID = { gridcolor: "#e6eaef", zerolinecolor: "#a9b2bd", automargin: true };
const CONFIG = { displayModeBar: false, responsive: true, showTips: false, typesetMath: false };
const X_TYPES = { day: "date", time: "date", name: "category", number: "linear" };
// Under a finger, dragging scrolls the page and the buttons zoom.
const TOUCH = matchMedia("(pointer: coarse)").matches;

const chip = (colour) => element("span", { className: "chip", style: `background: ${colour}` });
const worded = (value) =>
  value.toLocaleString("en", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

function layoutOf(chart) {
  const xaxis = { ...GRID, type: X_TYPES[chart.xKind], zeroline: false, ticks: "outside", tickcolor: "#c3ccd7" };
  const numbers = { exponentformat: "none", separatethousands: true };
  const layout = {
    font: { family: "system-ui, sans-serif", size: 13, color: "#1d2733" },
    margin: { l: 52, r: 14, t: 12, b: 28 },
    showlegend: false,
    barmode: "relative",
    bargap: 0.1,
    dragmode: TOUCH ? false : "zoom",
    hovermode: chart.traces.some((trace) => trace.type === "heatmap") || chart.xKind === "number" ? "closest" : "x",
    xaxis: chart.xKind === "name" ? xaxis : { ...xaxis, ...numbers, tickangle: 0 },
    yaxis: { ...GRID, ...numbers, ticklabelstandoff: 4, domain: [chart.rowsShare, 1], ...chart.yAxis },
    shapes: chart.shapes,
    annotations: chart.annotations,
  };
  if (chart.rows) {
    layout.xaxis.anchor = "y2";
    layout.yaxis2 = { domain: [0, chart.rowsShare], range: [chart.rows, -0.1], visible: false, fixedrange: true };
  }
  return layout;
}

// The visible span as numbers, and the way back to what Plotly takes.
function spanOf(plot) {
  const { type, range } = plot.layout.xaxis;
  if (type !== "date") return [...range, (place) => place];
  const parsed = range.map((text) => Date.parse(text.replace(" ", "T") + "T00:00:00Z".slice(Math.min(text.length, 19) - 10)));
  return [...parsed, (ms) => new Date(ms).toISOString().slice(0, -1)];
}

function zoomButtons(plot) {
  const [least, most] = spanOf(plot);
  const view = (scale, shift) => () => {
    const [low, high, place] = spanOf(plot);
    const width = Math.min((high - low) * scale, most - least);
    const start = Math.max(least, Math.min((low + high - width) / 2 + shift * width, most - width));
    Plotly.relayout(plot, { "xaxis.range": [place(start), place(start + width)] });
  };
  const { autorange, range } = structuredClone(plot.layout.yaxis);
  const reset = () =>
    Plotly.relayout(plot, { "xaxis.autorange": true, ...(autorange ? { "yaxis.autorange": true } : { "yaxis.range": [...range] }) });
  const buttons = [
    ["←", "Earlier", view(1, -0.5)],
    ["+", "Zoom in", view(0.5, 0)],
    ["−", "Zoom out", view(2, 0)],
    ["→", "Later", view(1, 0.5)],
    ["Show all", "Show all", reset],
  ].map(([text, label, onclick]) => element("button", { ariaLabel: label, title: label, onclick }, text));
  return element("div", { className: "controls" }, ...buttons);
}

// Plotly's own legend and labels do not wrap on a phone, and would read users' names as markup.
function legend(plot, chart) {
  const entries = new Map();
  chart.traces.forEach(({ meta, type }, index) =>
    meta.names.forEach((name, at) => {
      if (!entries.has(name)) entries.set(name, { colour: meta.colours[at], traces: [] });
      if (type !== "heatmap") entries.get(name).traces.push(index);
    }));
  for (const shape of chart.shapes) entries.set(shape.name ?? "", { colour: shape.fillcolor, traces: [] });
  entries.delete("");
  const buttons = [...entries].map(([name, { colour, traces }]) => {
    const button = element("button", { disabled: !traces.length, ariaPressed: "true" }, chip(colour), name);
    button.onclick = () => {
      button.ariaPressed = button.ariaPressed === "false";
      Plotly.restyle(plot, { visible: button.ariaPressed === "true" }, traces);
    };
    return button;
  });
  return element("div", { className: "legend" }, ...buttons);
}

function reading(point, unit) {
  const { names, colours } = point.data.meta;
  if (point.data.type === "heatmap") return [chip(colours[point.z]), `${unescaped(point.y)}: ${names[point.z]}`];
  const value = `${worded(point.y)}${unit === "%" ? "" : " "}${unit}`;
  return [chip(colours[0]), point.customdata ?? (names[0] ? `${names[0]}: ${value}` : value)];
}

function readout(plot, chart) {
  const box = element("div", { className: "readout", role: "status" });
  const read = ({ points, event }) => {
    const shown = points.filter((point) => points.length < 4 || point.y !== 0);
    const lines = shown.sort((a, b) => Math.abs(b.y) - Math.abs(a.y)).slice(0, MOST_READ).map((point) => reading(point, chart.unit));
    const bars = points.filter((point) => point.data.type === "bar" && point.y > 0);
    if (bars.length > 1) lines.push([`Together: ${worded(bars.reduce((sum, bar) => sum + bar.y, 0))} ${chart.unit}`]);
    const place = chart.xKind === "number" ? points[0].x.toLocaleString("en") : unescaped(points[0].x);
    box.replaceChildren(element("b", {}, place), ...lines.map((line) => element("div", {}, ...line)));
    const { left, width } = plot.getBoundingClientRect();
    box.style = event?.clientX > left + width / 2 ? "left: 56px" : "right: 14px";
  };
  plot.on("plotly_hover", read);
  plot.on("plotly_unhover", () => box.replaceChildren());
  // Plotly tells nobody what a tap has touched, and only reports a hover that is new.
  plot.addEventListener("click", (event) => {
    Plotly.Fx.unhover(plot);
    Plotly.Fx.hover(plot, event);
  });
  document.addEventListener("pointerdown", () => box.replaceChildren());
  return box;
}

// Whole days have no hours, however far one zooms in.
function keepDayTicks(plot) {
  const [low, high] = spanOf(plot);
  const tickmode = high - low < Math.max(plot.clientWidth / 110, 3) * DAY_MS ? "linear" : "auto";
  if ((plot.layout.xaxis.tickmode ?? "auto") === tickmode) return;
  return Plotly.relayout(plot, { "xaxis.tickmode": tickmode, "xaxis.dtick": tickmode === "auto" ? null : DAY_MS });
}

async function draw(figure) {
  const chart = JSON.parse(await unpack(figure.dataset.chart));
  const plot = figure.querySelector(".plot");
  const traces = chart.traces.map((trace) => ({ hoverinfo: "none", ...trace }));
  await Plotly.newPlot(plot, traces, layoutOf(chart), CONFIG);
  if (chart.xKind === "day") {
    await keepDayTicks(plot);
    plot.on("plotly_relayout", () => keepDayTicks(plot));
  }
  figure.querySelector(".x-title").after(legend(plot, chart), zoomButtons(plot), readout(plot, chart));
}

(async () => {
  for (const box of document.querySelectorAll(".long")) await enliven(box);
  const figures = document.querySelectorAll(".chart");
  if (figures.length) document.head.append(element("script", { textContent: await unpack(PLOTLY) }));
  for (const figure of figures) await draw(figure);
  document.body.dataset.ready = "true";
})();
