"""A site's power with its events, above a timeline for each appliance."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, tzinfo
from itertools import cycle

import numpy as np

from nilm_models.disaggregation.results import UNKNOWN, Event
from nilm_models.disaggregation.sites import SiteResult
from nilm_models.reports.charts import INK, Chart

MOST_EVENTS_DRAWN = 2000  # the largest; more would hide the power, and slow the browser

_MOST_TIMELINES = 20  # of the appliances that used most
_CHANNEL_COLOURS = (INK, "#a0733b", "#5b8fa8", "#7d5ba6")
_LEAST_GAP_S = 0.1  # the finest bins are shorter than a cycle, so some are empty
_SYMBOLS = {"on": "triangle-up", "off": "triangle-down"}


def power_chart(site: SiteResult, appliances: list[str], colours: dict[str, str], zone: tzinfo) -> Chart:
    untimed = site.untimed == site.recordings

    def places(unix_s: Iterable[float]) -> np.ndarray:
        if untimed:
            return np.fromiter(unix_s, float)
        return np.array([datetime.fromtimestamp(s, zone).replace(tzinfo=None) for s in unix_s], "M8[ms]")

    chart = Chart(
        "Power (W)",
        "Seconds from the start of the first recording" if untimed else f"Time ({zone})",
        unit="W",
        description="The power with its events, and a timeline for each appliance",
        height=320,
    )
    for (channel, trace), colour in zip(site.traces, cycle(_CHANNEL_COLOURS)):
        step_s = max(trace.bin_s, _LEAST_GAP_S)
        chart.line(
            places(trace.time_s.tolist()).repeat(2),
            np.column_stack([trace.low_w, trace.high_w]).ravel().round(1),
            f"Channel {channel}" if len(site.traces) > 1 else "Mains",
            colour,
            step=step_s if untimed else np.timedelta64(round(1000 * step_s), "ms"),
        )
    largest: dict[str, list[Event]] = defaultdict(list)
    for event in sorted(site.events, key=lambda event: -abs(event.delta_power_w))[:MOST_EVENTS_DRAWN]:
        largest[UNKNOWN if event.unknown else event.predicted].append(event)
    for name, events in largest.items():
        chart.points(
            places(event.unix_s for event in events),
            [event.mains_after_w for event in events],
            name,
            colours[name],
            size=11,
            symbol=[_SYMBOLS[event.switch] for event in events],
            texts=[f"{name} {event.switch}, {event.delta_power_w:+,.0f} W" for event in events],
        )
    for name in appliances[:_MOST_TIMELINES]:
        runs = [run for run in site.runs if run.appliance == name]
        starts, stops = (
            places(run.start.timestamp() for run in runs),
            places(run.stop.timestamp() for run in runs),
        )
        chart.timeline(starts, stops, name, colours[name])
    return chart
