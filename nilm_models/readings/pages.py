"""The reports of `nilm readings disaggregate` and `nilm readings evaluate`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nilm_etl.core.paths import Location
from nilm_etl.core.wording import in_words
from nilm_etl.homes import Home
from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, UNKNOWN
from nilm_models.readings.rows import clock_times, local_days
from nilm_models.reports.charts import BLUE, GREY, INK, Chart, colour
from nilm_models.reports.page import write_page

ENERGY_TITLE = "Appliances in the readings"
EVALUATION_TITLE = "How well power readings are split"

_OWN_COLOURS = {ALWAYS_ON: "#5f6b7a", UNKNOWN: "#c5ccd6", GENERATION: "#e3c24b"}
_EXAMPLE_S = 6 * 3600


@dataclass(frozen=True)
class SiteView:
    site: str
    interval: str  # of its readings, in words
    seconds: float
    energy_wh: dict[str, float]
    charts: list[Chart]


def site_view(split: Home, readings_interval_s: float, charted: bool) -> SiteView:
    parts_wh = {name: np.nan_to_num(it) * split.duration_s / 3600 for name, it in split.appliances_w.items()}
    return SiteView(
        split.site,
        in_words(round(readings_interval_s, 1)),
        float(split.duration_s.sum()),
        {name: float(it.sum()) for name, it in parts_wh.items()},
        _charts(split, parts_wh) if charted and split.duration_s.any() else [],
    )


def _colours(names: Iterable[str]) -> dict[str, str]:
    return {name: _OWN_COLOURS.get(name) or colour(index) for index, name in enumerate(names)}


def _charts(split: Home, parts_wh: dict[str, np.ndarray]) -> list[Chart]:
    dates, _, day = local_days(split)
    read_s, clock = np.bincount(day, split.duration_s), f"Time ({split.zone or 'as in the file'})"
    shown = np.flatnonzero(day == len(dates) - 1 - (read_s[::-1] > 0.9 * read_s.max()).argmax())
    daily = Chart("Energy (kWh a day)", unit="kWh")
    power = Chart("Power on the last whole day (W)", clock, unit="W")
    times = clock_times(split)[shown]
    power.line(times, split.mains_w[shown], "mains", GREY)
    for name, shade in _colours(parts_wh).items():
        daily.bars(dates[read_s > 0], np.bincount(day, parts_wh[name])[read_s > 0] / 1000, name, shade)
        if name not in _OWN_COLOURS:
            power.line(times, split.appliances_w[name][shown], name, shade)
    return [daily, power]


def write_energy_page(path: Location, summary: Any, views: list[SiteView], version: str) -> None:
    used_wh = sum(energy_wh for name, energy_wh in summary.energy_wh.items() if name != GENERATION)
    context = {"summary": summary, "views": views, "version": version, "used_wh": used_wh}
    write_page(path, "readings/energy.html", title=ENERGY_TITLE, **context)


def example_chart(truth: Home, name: str, estimate_w: np.ndarray, on_w: float) -> Chart:
    """The hours around the appliance's middle use, which is neither its best nor its worst by choice."""
    true_w = truth.appliances_w[name]
    on = np.flatnonzero(true_w > on_w)
    middle, half = on[len(on) // 2], max(int(_EXAMPLE_S / truth.interval_s) // 2, 48)
    rows = slice(max(middle - half, 0), middle + half)
    chart, times = Chart(f"{name} at {truth.site} (W)", unit="W", height=200), clock_times(truth)[rows]
    for label, watts, shade in (
        ("mains", truth.mains_w, GREY),
        ("sub-meter", true_w, INK),
        ("estimate", estimate_w, BLUE),
    ):
        chart.line(times, watts[rows], label, shade)
    return chart


def write_evaluation_page(path: Location, metrics: dict[str, Any], examples: list[Chart]) -> None:
    context: dict[str, Any] = {"metrics": metrics, "examples": examples, "in_words": in_words}
    write_page(path, "readings/evaluation.html", title=EVALUATION_TITLE, **context)
