"""The pattern report's pictures. A pattern has one colour in all of them."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from nilm_etl.meters import usual_step
from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.reports.page import data_url, new_figure

_PALETTE = np.array(
    [
        *colormaps["tab20"](range(0, 20, 2)),
        *colormaps["tab20"](range(1, 20, 2)),
        *colormaps["tab20b"](range(20)),
    ]
)
_MOST_TICKS = 12


def colour(pattern: int) -> str:
    return to_hex(_PALETTE[(pattern - 1) % len(_PALETTE)])


def _axes(height: float, ylabel: str) -> tuple[Figure, Axes]:
    # Fixed margins line the pictures up, and save the trial drawing that a layout engine makes.
    figure = new_figure(height=height)
    figure.set_layout_engine(None)
    axes = figure.add_axes((0.08, 0.35 / height, 0.9, 1 - 0.45 / height), ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _date_axis(axes: Axes) -> None:
    locator = AutoDateLocator()
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, show_offset=False))


def _period_axis(axes: Axes, result: MeterResult) -> None:
    names = [period.name for period in result.history.periods]
    every = -(-len(names) // _MOST_TICKS)
    axes.set_xticks(range(0, len(names), every), names[::every], fontsize=8)
    axes.set_xlim(-0.6, len(names) - 0.4)


def _load_label(result: MeterResult) -> str:
    return "Whole load" + (f" ({result.loads.unit})" if result.loads.unit else "")


def load_figure(result: MeterResult) -> str:
    """The mean load of each day, and the lasting steps in it."""
    series, seen = result.series, result.history.memory.range
    days, day, counts = np.unique(series.clock.astype("M8[D]"), return_inverse=True, return_counts=True)
    means = np.bincount(day, series.values.clip(seen.low, seen.high) @ series.weights) / counts
    figure, axes = _axes(2.6, _load_label(result))
    axes.plot(days, means, color="#7d8da0", linewidth=0.8, marker="." if len(days) < 60 else "")
    if shifts := result.shifts:
        edges = date2num([days[0], *(shift.day for shift in shifts), days[-1]])
        axes.hlines([shift.before for shift in shifts], edges[:-2], edges[1:-1], color="#c0392b")
        axes.hlines(shifts[-1].after, edges[-2], edges[-1], color="#c0392b")
    for shift in shifts:
        axes.axvline(date2num(shift.day), color="#c0392b", linestyle=":")
        axes.text(
            date2num(shift.day), 0.94, f" {shift.day}", color="#c0392b", transform=axes.get_xaxis_transform()
        )
    axes.set_xlim(days[0] - 1, days[-1] + 1)
    axes.set_ylim(bottom=min(means.min(), 0))
    _date_axis(axes)
    return data_url(figure)


def _by_period(result: MeterResult) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The patterns, and for each pattern and period its share and its centroid's whole load."""
    periods = result.history.periods
    patterns = sorted({pattern for period in periods for pattern in period.patterns})
    shares, loads = np.zeros((len(patterns), len(periods))), np.full((len(patterns), len(periods)), np.nan)
    for at, period in enumerate(periods):
        rows = np.searchsorted(patterns, period.patterns)
        shares[rows, at] = np.divide(period.sizes, sum(period.sizes))
        loads[rows, at] = period.centroids @ result.series.weights
    return patterns, shares, loads


def centroid_figure(result: MeterResult) -> str:
    figure, axes = _axes(3.4, _load_label(result))
    for pattern, shares, loads in zip(*_by_period(result), strict=True):
        axes.plot(loads, color=colour(pattern))
        axes.scatter(range(len(loads)), loads, 10 + 120 * shares, color=colour(pattern))
        first = int((shares > 0).argmax())
        axes.annotate(
            str(pattern), (first, loads[first]), (-7, 0), textcoords="offset points", ha="right", va="center"
        )
    _period_axis(axes, result)
    return data_url(figure)


def size_figure(result: MeterResult) -> str:
    figure, axes = _axes(2.4, "Share of the time (%)")
    patterns, shares, _ = _by_period(result)
    edges = np.arange(shares.shape[1] + 1) - 0.5
    stacked = 100 * np.hstack([shares, shares[:, -1:]])
    axes.stackplot(edges, stacked, step="post", colors=[colour(pattern) for pattern in patterns], linewidth=0)
    axes.set_ylim(0, 100)
    _period_axis(axes, result)
    return data_url(figure)


def calendar_figure(result: MeterResult) -> str:
    """A column a day and a row a time of day; or, for rows a day or more apart, weeks and weekdays."""
    clock = result.series.clock
    minutes = int(usual_step(clock) // np.timedelta64(1, "m"))
    days = clock.astype("M8[D]")
    if daily := minutes > 360:
        rows, height, width = (days.astype(int) + 3) % 7, 7, 7
        days = days - rows
    else:
        height, width = 1440 // max(minutes, 15), 1
        rows = (clock - days) * height // np.timedelta64(1, "D")
    columns = (days - days.min()).astype(int) // width
    image = np.full((height, columns.max() + 1, 4), 255, np.uint8)
    image[rows, columns] = (255 * _PALETTE).astype(np.uint8)[(result.history.patterns - 1) % len(_PALETTE)]
    figure, axes = _axes(2.0 if daily else 3.0, "" if daily else "Hour of the day")
    extent = date2num(days.min()), date2num(days.max() + width), 7 if daily else 24, 0
    axes.imshow(image, aspect="auto", interpolation="nearest", extent=extent)
    if daily:
        axes.set_yticks(np.arange(7) + 0.5, ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
    else:
        axes.set_yticks(range(0, 25, 6))
    _date_axis(axes)
    return data_url(figure)


def profile_figure(result: MeterResult, means: dict[int, np.ndarray]) -> str:
    """Each pattern's mean day."""
    figure, axes = _axes(3.0, _load_label(result))
    for pattern, mean in means.items():
        axes.plot(np.arange(len(mean)) * 24 / len(mean), mean, color=colour(pattern))
    axes.set_xticks(range(0, 25, 3), [f"{hour:02d}:00" for hour in range(0, 25, 3)])
    return data_url(figure)
