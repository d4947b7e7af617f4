// The view of a site's energy and health. Days are those of the viewer's clock.
import { drawBars } from "./charts.js";
import {
  Status, byId, capitalised, coloured, element, energy, nameOf, on, palette, percent, say, showCards, showRows,
  showTotals, sum,
} from "./parts.js";
import { allRows } from "./service.js";

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const DAY_MS = 86_400_000;
const USUAL_DAYS = 30;
const NO_LAKE = "This service has no lake, so it has no sites to show. Start it with `nilm serve --model MODEL --lake LAKE`.";
const MARKS = { gap: "No data", partial: "Partly recorded", pending: "Not up to date", untrusted: "Not trusted" };

const format = (options) => new Intl.DateTimeFormat("en-GB", options);
const DATE = { day: "numeric", month: "short" };
const [DAY, FULL_DAY] = [format(DATE), format({ ...DATE, year: "numeric" })];
const [HOUR, MONTH] = [format({ ...DATE, hour: "2-digit", minute: "2-digit" }), format({ month: "short", year: "numeric" })];
// `mostDays` keeps a chart under some 1,100 bars.
const INTERVALS = {
  "1h": { noun: "hour", tick: HOUR, label: HOUR, mostDays: 45 },
  day: { noun: "day", tick: DAY, label: FULL_DAY, mostDays: 1100 },
  week: { noun: "week", tick: DAY, label: FULL_DAY, mostDays: 7700 },
  month: { noun: "month", tick: MONTH, label: MONTH, mostDays: 33_000 },
};

const status = new Status("energy-status");
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const midnight = (day) => new Date(`${day}T00:00`);
const dayOf = (time) => new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
const shifted = (day, days) => new Date(Date.parse(day) + days * DAY_MS).toISOString().slice(0, 10);
const used = (totals) => sum([...totals].map(([name, wh]) => (name === "generation" ? 0 : wh)));

/** The service's rows as intervals in order. Where it has none, there is one with no `totals`: a gap. */
function intervalsOf(rows, start, stop) {
  const intervals = [];
  let reached = start;
  for (const group of Map.groupBy(rows, (row) => row.time).values()) {
    const [begins, end] = [group[0].time, group[0].end].map(Date.parse);
    if (begins > reached) intervals.push({ start: reached, end: begins, mark: "gap" });
    const { coverage, partial, pending, trusted } = group[0];
    const marks = [!trusted && "untrusted", pending && "pending", partial && "partial"].filter(Boolean);
    const totals = new Map(group.map((row) => [row.appliance, row.energy_wh]));
    intervals.push({ start: begins, end, coverage, marks, mark: marks[0], totals });
    reached = end;
  }
  return reached < stop ? [...intervals, { start: reached, end: stop, mark: "gap" }] : intervals;
}

function labelOf({ start, end, totals }, { noun, label }) {
  if (totals) return noun === "week" ? label.formatRange(start, end - 1) : label.format(start);
  return noun === "hour" ? label.formatRange(start, end) : label.formatRange(start, end - 1);
}

function noteOf({ marks, coverage }) {
  const words = (mark) => (mark === "partial" ? `${percent(coverage)} recorded` : MARKS[mark].toLowerCase());
  return marks ? capitalised(marks.map(words).join(", ")) : MARKS.gap;
}

function caveatsOf(intervals, noun) {
  const having = (mark) => intervals.filter((it) => it.marks?.includes(mark)).length;
  const are = (mark) => `${count(having(mark), noun)} ${having(mark) === 1 ? "is" : "are"}`;
  const gaps = intervals.filter((it) => !it.totals).length;
  return [
    gaps && `The period has ${count(gaps, "gap")} with no data.`,
    having("partial") && `${are("partial")} only partly recorded.`,
    (gaps || having("partial")) && "Nothing is estimated, so the totals cover only the recorded time.",
    having("untrusted") && `${are("untrusted")} not trusted, as a sensor was clipped or left out.`,
    having("pending") && `${are("pending")} not up to date: new mains is waiting to be worked in.`,
  ].filter(Boolean);
}

function showChart(intervals, names, kind, colourOf) {
  const [unit, whPerUnit] = intervals.some((it) => it.totals && used(it.totals) >= 1000) ? ["kWh", 1000] : ["Wh", 1];
  const bars = intervals.map((it) => {
    const own = names.filter((name) => it.totals?.has(name));
    const lines = own.map((name) => `${nameOf(name)}: ${energy(it.totals.get(name))}`);
    return {
      ...it,
      tick: it.totals ? kind.tick.format(it.start) : labelOf(it, { ...kind, label: kind.tick }),
      title: [labelOf(it, kind), noteOf(it), ...lines].filter(Boolean).join("\n"),
      parts: own.map((name) => [colourOf(name), it.totals.get(name) / whPerUnit]),
    };
  });
  const marks = Object.entries(MARKS).filter(([mark]) => intervals.some((it) => it.mark === mark));
  say("energy-unit", `Energy (${unit} ${kind.noun === "hour" ? "an" : "a"} ${kind.noun})`);
  byId("energy-legend").replaceChildren(
    ...names.map((name) => coloured(name, colourOf)),
    ...marks.map(([mark, words]) => element("span", element(`span.chip.${mark}`), words)),
  );
  drawBars("energy-chart", bars);
}

function showIntervals(intervals, names, kind) {
  const heads = [element("th", capitalised(kind.noun)), element("th", "Used"), element("th.text", "Note")];
  byId("intervals").tHead.replaceChildren(element("tr", ...heads, ...names.map((name) => element("th", nameOf(name)))));
  showRows(
    "intervals",
    intervals.map((it) => [
      labelOf(it, kind),
      it.totals ? energy(used(it.totals)) : "–",
      element(`td.name.${it.mark ?? "whole"}`, noteOf(it)),
      ...names.map((name) => (it.totals ? energy(it.totals.get(name) ?? 0) : "–")),
    ]),
  );
}

/** Days in a row with one problem share a line. */
function showHealth(rows) {
  const spells = [];
  for (const { day, channel, problem } of rows.filter((row) => row.problem)) {
    const same = spells.findLast((it) => it.channel === channel && it.problem === problem && it.last === shifted(day, -1));
    if (same) same.last = day;
    else spells.push({ first: day, last: day, channel, problem });
  }
  const cells = (it) => [
    FULL_DAY.formatRange(midnight(it.first), midnight(it.last)),
    element("td.text", it.channel),
    element("td.sentence", it.problem),
  ];
  showRows("health", spells.map(cells));
  byId("health").hidden = !spells.length;
  const sound = rows.length ? "No problem was found in this period." : "The sensors have not been checked for this period.";
  say("health-summary", spells.length ? `${count(spells.length, "problem")}, by the days of the site's own clock.` : sound);
}

async function showSite(colours, signal) {
  const [site, from, to, interval] = ["site", "from", "to", "interval"].map((id) => byId(id).value);
  const [kind, end] = [INTERVALS[interval], shifted(to, 1)];
  byId("energy-result").hidden = true;
  if (to < from) throw new Error("The period ends before it begins.");
  if (Date.parse(end) - Date.parse(from) > kind.mostDays * DAY_MS) {
    throw new Error(`By the ${kind.noun}, the period may have up to ${kind.mostDays.toLocaleString("en")} days.`);
  }
  const query = { site, start: from, end, timezone: ZONE };
  const [rows, health] = await Promise.all([
    allRows("sites/-/energy", "energy", { ...query, interval }, signal),
    allRows("sites/-/health", "health", query, signal),
  ]);
  // What has yet to happen is no gap.
  const start = midnight(from).getTime();
  const stop = Math.min(midnight(end), Math.max(Date.now(), start + 1));
  const intervals = intervalsOf(rows, start, stop);
  const groups = [...Map.groupBy(rows, (row) => row.appliance)];
  const totals = new Map(groups.map(([name, own]) => [name, sum(own.map((row) => row.energy_wh))]));
  const names = [...totals.keys()].sort((one, other) => totals.get(other) - totals.get(one));
  const recorded = sum(intervals.map((it) => (it.coverage ?? 0) * (it.end - it.start))) / (stop - start);
  const colourOf = palette(colours);
  names.forEach(colourOf);

  byId("energy-result").hidden = false;
  byId("energy-figures").hidden = !rows.length;
  say("energy-span", `${site}, ${FULL_DAY.formatRange(start, midnight(to))}, on your clock (${ZONE})`);
  showCards("energy-cards", [
    ["Used", rows.length ? energy(used(totals)) : "–"],
    ...(totals.has("generation") ? [["Generated", energy(-totals.get("generation"))]] : []),
    ["Time recorded", percent(Math.min(recorded, 1))],
  ]);
  const none = "There are no figures for this period: nothing was recorded, or it has not been worked out yet.";
  say("energy-caveats", rows.length ? caveatsOf(intervals, kind.noun).join(" ") : none);
  if (rows.length) showChart(intervals, names, kind, colourOf);
  showTotals("energy-totals", [...totals], colourOf);
  showHealth(health);
  showIntervals(intervals, names, kind);
}

/** A site's last days with mains. */
function suggestPeriod({ first_sample: first, last_sample: last }) {
  const to = dayOf(last ? new Date(Date.parse(last) - 1) : new Date());
  const from = [shifted(to, 1 - USUAL_DAYS), first ? dayOf(new Date(first)) : ""].sort().at(-1);
  byId("from").value = from < to ? from : to;
  byId("to").value = to;
}

export function energyView(about) {
  let sites = [];
  let isOwnPeriod = false; // one that the viewer has set is kept from site to site

  const show = () => status.run("Reading the site's history…", (signal) => showSite(about.colours, signal));

  async function listSites(signal) {
    if (!about.has_lake) throw new Error(NO_LAKE);
    sites = sites.length ? sites : await allRows("sites", "sites", {}, signal);
    if (!sites.length) throw new Error("There is no site to show: the lake has no mains of a site that this key opens.");
    if (byId("period").hidden) {
      byId("site").replaceChildren(...sites.map(({ site }) => new Option(site, site)));
      byId("period").hidden = false;
      suggestPeriod(sites[0]);
    }
    if (byId("period").checkValidity()) await showSite(about.colours, signal);
  }

  on(byId("period"), "submit", show);
  on(byId("period"), "change", ({ target }) => {
    if (target.type === "date") return (isOwnPeriod = true);
    if (target.id === "site" && !isOwnPeriod) suggestPeriod(sites[target.selectedIndex]);
    byId("period").requestSubmit();
  });
  return { enter: () => status.run("Reading the sites…", listSites), leave: () => status.cancel() };
}
