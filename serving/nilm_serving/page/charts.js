// Plain SVG. The reports' plotly.js needs inline styles, which the page's content security policy forbids.
import { byId, rounded } from "./parts.js";

const MARGIN = { top: 20, bottom: 26, side: 50, wide: 68, edge: 14 };
const PIXELS_A_CHARACTER = 9; // of a label, with its share of the space around it
const painters = new Map();
const resizing = new ResizeObserver((entries) => entries.forEach(({ target }) => paint(target)));

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function paint(figure) {
  const svg = figure.querySelector("svg");
  const { width, height } = svg.getBoundingClientRect();
  if (width) svg.replaceChildren(...painters.get(figure)(width, height).flat(Infinity));
}

/** Draws at the size that the chart has, now and whenever that changes, so that its text never shrinks. */
function keepDrawn(id, painter) {
  const figure = byId(id).parentElement;
  painters.set(figure, painter);
  resizing.observe(figure);
  paint(figure);
}

/** `x` and `y` are ranges. Gives the scales to pixels, and what draws in their units. */
function frame(width, height, x, y, left = MARGIN.side, right = MARGIN.edge) {
  const across = (value) => left + ((value - x[0]) / (x[1] - x[0])) * (width - left - right);
  const up = (value) => MARGIN.top + ((y[1] - value) / (y[1] - y[0])) * (height - MARGIN.top - MARGIN.bottom);
  const label = (at, level, anchor, text) => shape("text", { x: at, y: level, "text-anchor": anchor }, text);
  return {
    across,
    up,
    rule: (value, text) => [
      shape("line", { x1: across(x[0]), x2: across(x[1]), y1: up(value), y2: up(value) }),
      label(left - 6, up(value) + 4, "end", text),
    ],
    rightLabel: (value, text) => label(across(x[1]) + 6, up(value) + 4, "start", text),
    tick: (value, text) => [
      shape("line", { x1: across(value), x2: across(value), y1: up(y[0]), y2: up(y[0]) + 5 }),
      label(across(value), height - 6, across(value) > width - 30 ? "end" : "middle", text),
    ],
    line: (kind, points) =>
      shape("polyline", { class: kind, points: points.map(([at, value]) => `${across(at)},${up(value)}`).join(" ") }),
  };
}

/** Round values, from one at or below `low` to one at or above `high`. */
function levels(low, high) {
  const rough = (high - low || 1) / 5;
  const step = [1, 2, 5, 10].map((it) => it * 10 ** Math.floor(Math.log10(rough))).find((it) => it >= rough);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(Math.ceil(high / step) - first, 1) + 1 }, (_, at) => (first + at) * step);
}

export function drawCycle(cycle, frequencyHz) {
  const [volts, amps] = [cycle.voltage, cycle.current].map((values) => [...values, values[0]]);
  const [topV, topA] = [volts, amps].map((values) => Math.max(...values.map(Math.abs)) || 1);
  const periodMs = 1000 / frequencyHz;
  const inTime = (values, top) => values.map((value, at) => [(periodMs * at) / (values.length - 1), value / top]);
  keepDrawn("waveform", (width, height) => {
    const plot = frame(width, height, [0, periodMs], [-1, 1], MARGIN.side, MARGIN.wide);
    return [
      [-1, 0, 1].map((it) => [plot.rule(it, `${rounded(it * topV)} V`), plot.rightLabel(it, `${rounded(it * topA)} A`)]),
      [0, periodMs / 2, periodMs].map((ms) => plot.tick(ms, `${rounded(ms)} ms`)),
      plot.line("voltage", inTime(volts, topV)),
      plot.line("current", inTime(amps, topA)),
    ];
  });
  keepDrawn("trajectory", (width, height) => {
    const plot = frame(width, height, [-topV, topV], [-topA, topA], MARGIN.wide);
    return [
      [-topA, 0, topA].map((it) => plot.rule(it, `${rounded(it)} A`)),
      [-topV, 0, topV].map((it) => plot.tick(it, `${rounded(it)} V`)),
      plot.line("current", volts.map((volt, at) => [volt, amps[at]])),
    ];
  });
}

/** `points` are pairs of seconds and watts. */
export function drawPower(id, points, span, clock) {
  const powers = points.map(([, power]) => power);
  const ys = levels(Math.min(0, ...powers), Math.max(100, ...powers));
  const firstTick = Math.ceil(span[0] / 30) * 30;
  const ticks = Array.from({ length: Math.floor((span[1] - firstTick) / 30) + 1 }, (_, at) => firstTick + 30 * at);
  keepDrawn(id, (width, height) => {
    const plot = frame(width, height, span, [ys[0], ys.at(-1)]);
    return [ys.map((it) => plot.rule(it, rounded(it))), ticks.map((it) => plot.tick(it, clock(it))), plot.line("power", points)];
  });
}

/**
 * Stacked bars over time. Each has `start`, `end`, a `tick`, a `title`, its `parts` as pairs of a colour and a
 * value, and perhaps a `mark`: the class of a strip above it, or "gap", which is hatched from top to bottom.
 */
export function drawBars(id, bars) {
  const reach = (bar, side) => bar.parts.reduce((total, [, value]) => total + side(value, 0), 0);
  const ys = levels(...[Math.min, Math.max].map((side) => side(...bars.map((bar) => reach(bar, side)))));
  const hatch = shape("line", { x1: 3, x2: 3, y1: 0, y2: 6 });
  const tile = { id: "hatch", width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  keepDrawn(id, (width, height) => {
    const plot = frame(width, height, [bars[0].start, bars.at(-1).end], [ys[0], ys.at(-1)]);
    let labelled = -Infinity;
    const drawn = bars.map((bar) => {
      const [left, right, middle] = [bar.start, bar.end, (bar.start + bar.end) / 2].map(plot.across);
      const inset = Math.min(0.08 * (right - left), 4);
      const box = (top, bottom, more) =>
        shape("rect", { x: left + inset, width: right - left - 2 * inset, y: top, height: bottom - top, ...more });
      const stacked = [0, 0]; // above zero, and below
      const boxes = bar.parts.map(([fill, value]) => {
        const side = Number(value < 0);
        const ends = [stacked[side], (stacked[side] += value)].map(plot.up);
        return box(Math.min(...ends), Math.max(...ends), { fill });
      });
      if (bar.mark === "gap") boxes.push(box(plot.up(ys.at(-1)), plot.up(ys[0]), { class: "gap" }));
      else if (bar.mark) boxes.push(box(5, 13, { class: bar.mark }));
      const room = PIXELS_A_CHARACTER * bar.tick.length;
      const fits = bar.mark === "gap" ? right - left > room : middle + room / 2 < width;
      const hasRoom = fits && middle - room / 2 > labelled;
      if (hasRoom) labelled = middle + room / 2;
      return [shape("g", {}, shape("title", {}, bar.title), ...boxes), hasRoom ? plot.tick((bar.start + bar.end) / 2, bar.tick) : []];
    });
    return [shape("pattern", tile, hatch), ys.map((it) => plot.rule(it, rounded(it))), drawn];
  });
}
