"""The pattern report's charts. A pattern has one colour in all of them."""

import numpy as np

from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.patterns.meter.days import whole_load
from nilm_models.patterns.report.units import mean_unit
from nilm_models.reports.charts import INK, RED, Chart, colour

_DAY = np.timedelta64(1, "D")
_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_MOST_LOADS = 8  # lines that can be told apart
_FINEST_MINUTES = 15  # of the calendar
_CALENDAR_DAYS = 3640  # ten years of whole weeks; one stray date in 1970 must not fill the page


def pattern_colour(pattern: int) -> str:
    return colour(pattern - 1)


def _unit(result: MeterResult) -> str:
    return mean_unit(result.loads.unit, result.loads.interval)


def _day_step(result: MeterResult) -> np.timedelta64:
    return max(result.loads.interval, _DAY)


def load_chart(result: MeterResult) -> Chart:
    """The mean of each whole day, and the weeks that each lasting step's figures come from."""
    days, unit = result.days, _unit(result)
    means = whole_load(days.means, days.weights)
    if np.count_nonzero(~np.isnan(means)) < 3:
        readings, chart = result.readings, Chart(f"Whole load ({unit})", "Time", unit=unit)
        chart.line(readings.clock, whole_load(readings.believed.T, readings.weights), step=readings.interval)
        return chart
    chart = Chart(f"Whole load, the mean of each day ({unit})", "Day", unit=unit)
    chart.line(days.dates, means, "Whole load", INK, step=_day_step(result))
    for step in (step for step in result.steps if step.load is None):
        around = step.day + np.arange(-7 * step.weeks, 7 * step.weeks)
        levels = np.repeat(step.levels(days.weights), 7 * step.weeks)
        chart.line(around, levels, f"Step on {step.day}", RED)
    return chart


def loads_chart(result: MeterResult) -> Chart | None:
    """The largest loads' daily means, those that a finding names first."""
    days, loads, unit = result.days, result.loads, _unit(result)
    if len(loads.names) == 1 or days.whole.sum(axis=1).max() < 3:
        return None
    named = [load for step in result.steps for load in step.causes]
    changes = sorted((each for own in result.changes.values() for each in own), key=lambda each: -each.size)
    largest = np.argsort(-np.nan_to_num(days.mean(slice(None))) * days.factors).tolist()
    shown = list(dict.fromkeys([*named, *(change.load for change in changes), *largest]))[:_MOST_LOADS]
    which = "Each load" if len(shown) == len(loads.names) else f"{len(shown)} of the loads"
    chart = Chart(f"{which}, the mean of each day ({unit})", "Day", unit=unit)
    for at, load in enumerate(shown):
        chart.line(
            days.dates,
            days.means[load] * days.factors[load],
            loads.names[load],
            colour(at),
            step=_day_step(result),
        )
    return chart


def period_charts(result: MeterResult, period_name: str) -> tuple[Chart, Chart]:
    """Each pattern's whole load in each period, and its share of each."""
    periods, unit = result.history.periods, _unit(result)
    names, title = [period.name for period in periods], period_name.capitalize()
    centroids = Chart(f"Whole load of each pattern ({unit})", title, unit=unit, height=300)
    sizes = Chart("Share of the time (%)", title, unit="%", y_range=(0, 100), height=220)
    for pattern in sorted({pattern for period in periods for pattern in period.patterns}):
        levels = [
            whole_load(np.array(it.centroids[it.patterns.index(pattern)]), result.series.weights)
            if pattern in it.patterns
            else np.nan
            for it in periods
        ]
        name, shade = f"Pattern {pattern}", pattern_colour(pattern)
        centroids.line(names, np.array(levels), name, shade)
        sizes.bars(names, [100 * period.share(pattern) or np.nan for period in periods], name, shade)
    return centroids, sizes


def calendar_chart(result: MeterResult) -> Chart:
    """A column a day and a row a time of day; or, for rows over six hours apart, weeks and weekdays."""
    clock, minutes = result.series.clock, int(result.series.interval // np.timedelta64(1, "m"))
    days = clock.astype("M8[D]")
    if minutes > 360:
        rows, labels, width = (days.astype(int) + 3) % 7, _WEEKDAYS, 7
        days = days - rows
    else:
        count, width = 1440 // max(minutes, _FINEST_MINUTES), 1
        rows = (clock - days) * count // _DAY
        labels = ["{:02d}:{:02d}".format(*divmod(row * 1440 // count, 60)) for row in range(count)]
    first = max(days.min(), days.max() - np.timedelta64(_CALENDAR_DAYS, "D"))
    shown, columns = days >= first, (days - first).astype(int) // width
    patterns, kinds = np.unique(result.history.patterns[shown], return_inverse=True)
    # Where readings share a cell, it shows the pattern that held most of them.
    cells = (rows[shown] * (columns.max() + 1) + columns[shown]) * len(patterns) + kinds
    counts = np.bincount(cells, minlength=len(labels) * (columns.max() + 1) * len(patterns))
    counts = counts.reshape(len(labels), -1, len(patterns))
    chart = Chart(
        "The pattern at each time", "Week" if width > 1 else "Day", height=200 if width > 1 else 280
    )
    chart.cells(
        first + width * np.arange(counts.shape[1]),
        labels,
        np.where(counts.any(axis=2), counts.argmax(axis=2), np.nan),
        [f"Pattern {pattern}" for pattern in patterns],
        [pattern_colour(pattern) for pattern in patterns.tolist()],
    )
    return chart


def profile_chart(result: MeterResult, means: dict[int, np.ndarray]) -> Chart:
    chart = Chart(f"Each pattern's mean day ({_unit(result)})", "Time of day", unit=_unit(result))
    for pattern, mean in means.items():
        chart.line(result.series.names, mean, f"Pattern {pattern}", pattern_colour(pattern))
    return chart
