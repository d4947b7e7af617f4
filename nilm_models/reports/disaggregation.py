"""The report of a disaggregation: the power with its events, each appliance's timeline, and the energy."""

from collections import Counter, defaultdict
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, UNKNOWN
from nilm_models.disaggregation.trace import Trace
from nilm_models.reports.page import data_url, new_figure, write_page

if TYPE_CHECKING:
    from nilm_models.disaggregation.batch import DisaggregationSummary
    from nilm_models.disaggregation.sites import SiteResult

_EVENTS_LISTED = 200
_DAY_S = 86_400
_FIXED_COLOURS = {UNKNOWN: "#8c96a3", ALWAYS_ON: "#c9cfd8", GENERATION: "#f2c200"}
_PALETTE = [
    to_hex(colormaps["tab20"](index)) for index in (*range(0, 20, 2), *range(1, 20, 2)) if index // 2 != 7
]
_TRACE_COLOURS = ("#1d2733", "#8a6d3b", "#5b8fa8", "#7d5ba6")


def write_report(
    path: Path, summary: "DisaggregationSummary", sites: list["SiteResult"], zone: tzinfo, model_version: str
) -> None:
    named = [name for name in summary.energy_wh if name not in _FIXED_COLOURS]
    colours: dict[str, str] = defaultdict(lambda: _FIXED_COLOURS[UNKNOWN], _FIXED_COLOURS)
    colours |= {name: _PALETTE[index % len(_PALETTE)] for index, name in enumerate(named)}
    write_page(
        path,
        "disaggregation.html",
        summary=summary,
        model_version=model_version,
        zone=zone,
        colours=colours,
        used_wh=_used_wh(summary.energy_wh),
        named_wh=sum(summary.energy_wh[name] for name in named),
        sections=[_section(site, colours, zone) for site in sites],
    )


def _used_wh(energy_wh: dict[str, float]) -> float:
    return max(sum(max(value, 0) for value in energy_wh.values()), 1e-12)


def _section(site: "SiteResult", colours: dict[str, str], zone: tzinfo) -> dict[str, Any]:
    energy_wh = dict(Counter(site.energy_wh).most_common())
    hours: dict[str, float] = defaultdict(float)
    for run in site.runs:
        hours[run.appliance] += (run.stop - run.start).total_seconds() / 3600
    return {
        "site": site,
        "picture": _picture(site, [name for name in energy_wh if name in hours], colours, zone),
        "energy_wh": energy_wh,
        "used_wh": _used_wh(energy_wh),
        "runs": Counter(run.appliance for run in site.runs),
        "hours": hours,
        "events": site.events[:_EVENTS_LISTED],
    }


def _picture(site: "SiteResult", appliances: list[str], colours: dict[str, str], zone: tzinfo) -> str:
    rows_height = 0.25 * len(appliances) + 0.2
    figure = new_figure(10, 3.6 + rows_height)
    power, timeline = figure.subplots(2, sharex=True, height_ratios=[3, rows_height])
    for index, (channel, trace) in enumerate(site.traces):
        _draw_trace(power, trace, f"Channel {channel}", _TRACE_COLOURS[index % len(_TRACE_COLOURS)])
    _draw_events(power, site, colours)
    power.set_ylabel("Active power (W)")
    if len(site.traces) > 1:
        power.legend(loc="upper right", fontsize="small")
    for row, appliance in enumerate(appliances):
        spans = [
            (_day(run.start), _day(run.stop) - _day(run.start))
            for run in site.runs
            if run.appliance == appliance
        ]
        timeline.broken_barh(spans, (row - 0.35, 0.7), color=colours[appliance], linewidth=0.6)
    timeline.set_yticks(range(len(appliances)), [name[:30] for name in appliances])
    timeline.set_ylim(max(len(appliances), 1) - 0.4, -0.6)
    locator = dates.AutoDateLocator(tz=zone)
    timeline.xaxis.set_major_locator(locator)
    timeline.xaxis.set_major_formatter(
        dates.ConciseDateFormatter(locator, tz=zone, show_offset=not site.untimed)
    )
    timeline.set_xlabel("Time from the start of the first recording" if site.untimed else f"Time ({zone})")
    for axes in (power, timeline):
        axes.margins(x=0.01)
        axes.grid(axis="x", alpha=0.25)
    return data_url(figure)


def _draw_trace(axes: Axes, trace: Trace, label: str, colour: str) -> None:
    """A line through each bin's lowest and highest power, broken where nothing was recorded."""
    time_s, power_w = np.repeat(trace.time_s, 2), np.column_stack([trace.low_w, trace.high_w]).ravel()
    gaps = np.flatnonzero(np.diff(time_s) > max(1.5 * trace.bin_s, 0.1)) + 1
    days = np.insert(time_s, gaps, time_s[gaps]) / _DAY_S
    axes.plot(days, np.insert(power_w, gaps, np.nan), color=colour, linewidth=0.7, label=label)


def _draw_events(axes: Axes, site: "SiteResult", colours: dict[str, str]) -> None:
    for switch, marker in (("on", "^"), ("off", "v")):
        events = [event for event in site.events if event.switch == switch]
        days, power_w = [event.unix_s / _DAY_S for event in events], [event.mains_after_w for event in events]
        fills = [colours[UNKNOWN if event.unknown else event.predicted] for event in events]
        axes.scatter(days, power_w, 42 if len(events) < 100 else 14, fills or None, marker=marker, zorder=3)


def _day(time: datetime) -> float:
    return time.timestamp() / _DAY_S
