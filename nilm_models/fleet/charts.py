"""The charts of a site's page and of the fleet's. In each, a day with no data is a gap."""

from collections.abc import Mapping
from datetime import date

import numpy as np

from nilm_etl.core.spans import true_spans
from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, RESERVED_NAMES, UNKNOWN
from nilm_models.fleet.totals import Totals
from nilm_models.reports.charts import BLUE, RED, Chart

OTHER = "other loads"

_MOST_APPLIANCES = 12  # more colours cannot be told apart
_WHOLE_DAY = 0.98  # less of a day would show as a shorter bar
_HALF_DAY = np.timedelta64(12, "h")
_PARTLY_RECORDED, _DOUBTFUL = "#f3d3a0", "#8f6bb3"


def stacked(
    chart: Chart, x: np.ndarray, series: Mapping[str, np.ndarray], colours: Mapping[str, str]
) -> Chart:
    """`series` come with the largest first. The floor lies at the foot, and what has no name on top."""
    appliances = [name for name in series if name not in RESERVED_NAMES]
    bars = {name: series[name] for name in (ALWAYS_ON, *appliances[:_MOST_APPLIANCES]) if name in series}
    if others := [series[name] for name in appliances[_MOST_APPLIANCES:]]:
        bars[OTHER] = bars.get(OTHER, 0) + np.sum(others, axis=0)
    bars |= {name: series[name] for name in (UNKNOWN, GENERATION) if name in series}
    for name, values in bars.items():
        chart.bars(x, values, name, "#5d6b7a" if name == OTHER else colours[name])
    return chart


class DailyCharts:
    def __init__(self, dates: np.ndarray, by_day: Totals, clock: str) -> None:
        self._dates, self._x_title = dates, f"Day ({clock})"
        self._recorded = by_day.recorded_s / by_day.day_s.clip(min=1)
        self._doubtful = by_day.doubtful_wh > (1 - _WHOLE_DAY) * by_day.used_wh.clip(min=0)

    def energy(self, wh: Mapping[str, np.ndarray], colours: Mapping[str, str]) -> Chart:
        kwh = {name: self._or_gap(values / 1000) for name, values in wh.items()}
        return stacked(self._totals("Energy (kWh a day)", "kWh"), self._dates, kwh, colours)

    def cost(self, cost: np.ndarray, currency: str) -> Chart:
        chart = self._totals(f"Cost ({currency} a day)" if currency else "Cost of each day", currency)
        chart.bars(self._dates, self._or_gap(cost))
        return chart

    def always_on(self, title: str, watts: np.ndarray) -> Chart:
        chart = Chart(title, self._x_title, unit="W", height=200)
        chart.line(self._dates, watts, colour=BLUE)
        return self._shaded(chart, np.isnan(watts), "No trusted data")

    def coverage(self, title: str, problems: Mapping[date, str]) -> Chart:
        chart = Chart(title, self._x_title, unit="%", height=200, y_range=(0, 112))
        chart.bars(self._dates, 100 * self._recorded, "Recorded", "#9dbbdd")
        if problems:
            days, texts = np.array(list(problems), "M8[D]"), list(problems.values())
            chart.points(days, np.full(len(days), 106), "Problem", RED, size=7, texts=texts)
        return chart

    def _or_gap(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._recorded > 0, values, np.nan)

    def _totals(self, title: str, unit: str) -> Chart:
        chart = self._shaded(
            Chart(title, self._x_title, unit=unit, height=300), self._recorded == 0, "No data"
        )
        partly = (self._recorded > 0) & (self._recorded < _WHOLE_DAY)
        self._shaded(chart, partly & ~self._doubtful, "Partly recorded", _PARTLY_RECORDED)
        return self._shaded(chart, self._doubtful, "Sensor fault: may be too low", _DOUBTFUL)

    def _shaded(self, chart: Chart, days: np.ndarray, *name_and_colour: str) -> Chart:
        firsts, stops = true_spans(days).T
        chart.shade(self._dates[firsts] - _HALF_DAY, self._dates[stops - 1] + _HALF_DAY, *name_and_colour)
        return chart
