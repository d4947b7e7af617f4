"""Where everything lies in a site's chart. It is drawn as SVG, so that each event can show its details."""

from datetime import UTC, datetime, timedelta, tzinfo
from itertools import cycle

import numpy as np

from nilm_models.disaggregation.report.trace import Trace
from nilm_models.disaggregation.sites import SiteResult

_POWER_HEIGHT, _ROW_HEIGHT = 300, 24
_MOST_EVENTS = 2000  # the largest are drawn
_MOST_TICKS = 9
_TRACE_COLOURS = ("#1d2733", "#a0733b", "#5b8fa8", "#7d5ba6")
_TIME_STEPS_S = (
    0.02,
    0.1,
    0.2,
    0.5,
    1,
    2,
    5,
    15,
    30,
    60,
    120,
    300,
    900,
    1800,
    3600,
    7200,
    10_800,
    21_600,
    43_200,
)
_DAY_S = 86_400


class Chart:
    left, right, top = 150, 1060, 10

    def __init__(self, site: SiteResult, appliances: list[str], zone: tzinfo) -> None:
        traces = [trace for _, trace in site.traces]
        self._span_s = (
            min(trace.time_s[0] - trace.bin_s for trace in traces),
            max(trace.time_s[-1] + trace.bin_s for trace in traces),
        )
        self._first_s = min(trace.time_s[0] + trace.bin_s / 2 for trace in traces)
        lowest, highest = (
            min(trace.low_w.min() for trace in traces),
            max(trace.high_w.max() for trace in traces),
        )
        self._span_w = min(1.05 * lowest, 0), max(1.05 * highest, 1)
        self._zone, self._untimed = (UTC, True) if site.untimed == site.recordings else (zone, False)
        rows_y = self.top + _POWER_HEIGHT + _ROW_HEIGHT * np.arange(1, len(appliances) + 2)
        self.bottom = int(rows_y[-1]) - _ROW_HEIGHT // 3
        self.traces = [
            (channel, colour, self._line(trace))
            for (channel, trace), colour in zip(site.traces, cycle(_TRACE_COLOURS))
        ]
        largest = sorted(site.events, key=lambda event: -abs(event.delta_power_w))[:_MOST_EVENTS]
        self.events = [(self._x(event.unix_s), self._y(event.mains_after_w), event) for event in largest]
        self.timelines = [
            (name, y, self._bars(site, name, y)) for name, y in zip(appliances, rows_y.tolist(), strict=False)
        ]

    @property
    def caption(self) -> str:
        if self._untimed:
            return "Time from the start of the first recording"
        first = datetime.fromtimestamp(self._first_s, self._zone)
        return f"Time ({self._zone}) from {first:%Y-%m-%d}"

    @property
    def power_ticks(self) -> list[tuple[np.ndarray, str]]:
        low, high = self._span_w
        decade = 10 ** np.floor(np.log10((high - low) / _MOST_TICKS))
        step = next(decade * size for size in (2, 5, 10) if (high - low) / (decade * size) <= _MOST_TICKS)
        return [(self._y(watts), f"{watts + 0:,.10g} W") for watts in _multiples(step, low, high)]

    @property
    def time_ticks(self) -> list[tuple[np.ndarray, str]]:
        first, last = self._span_s
        least_s = (last - first) / _MOST_TICKS
        step_s = next((step for step in _TIME_STEPS_S if step >= least_s), np.ceil(least_s / _DAY_S) * _DAY_S)
        ahead_s = (datetime.fromtimestamp(last, self._zone).utcoffset() or timedelta()).total_seconds()
        ticks_s = _multiples(step_s, first + ahead_s, last + ahead_s) - ahead_s
        return [(self._x(tick_s), self._time_text(tick_s, step_s)) for tick_s in ticks_s]

    def _time_text(self, unix_s: float, step_s: float) -> str:
        time = datetime.fromtimestamp(unix_s, self._zone)
        if step_s < 1:
            return f"{time:%M:%S.%f}"[:-4]
        if step_s < 3600:
            return f"{time:%H:%M:%S}" if step_s < 60 else f"{time:%H:%M}"
        return f"{time:%d %b %H:%M}" if step_s < _DAY_S else f"{time:%Y-%m-%d}"

    def _x(self, unix_s: float | np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(unix_s, self._span_s, (self.left, self.right)).round(1))

    def _y(self, watts: float | np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(watts, self._span_w, (self.top + _POWER_HEIGHT, self.top)).round(1))

    def _line(self, trace: Trace) -> str:
        """Through each bin's lowest and highest power, and broken where nothing was recorded."""
        moves = np.where(np.diff(trace.time_s, prepend=-np.inf) > max(1.5 * trace.bin_s, 0.1), "M", "L")
        columns = moves, self._x(trace.time_s), self._y(trace.low_w), self._y(trace.high_w)
        return "".join(
            f"{move}{x} {low}V{high}"
            for move, x, low, high in zip(*(column.tolist() for column in columns), strict=True)
        )

    def _bars(self, site: SiteResult, appliance: str, y: int) -> str:
        spans = [
            (run.start.timestamp(), run.stop.timestamp()) for run in site.runs if run.appliance == appliance
        ]
        pixels = np.unique(self._x(np.array(spans)).round(), axis=0).tolist()
        return "".join(f"M{start} {y}H{max(stop, start + 1)}" for start, stop in pixels)


def _multiples(step: float, low: float, high: float) -> np.ndarray:
    return step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)
