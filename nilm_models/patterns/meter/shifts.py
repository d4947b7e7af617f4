"""Lasting steps in a meter's load, dated to the day, apart from the weekday, the season and the weather."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nilm_models.patterns.meter.series import Series

LEAST_DAYS = 28
SEASON = "the season"
_MOST_SHIFTS = 3
_LEAST_SHARE = 0.1
_LEAST_SCORE = 5.0  # standard errors; high, as the date is the best of hundreds
_DAYS_FOR_SEASONS = 540
_YEAR = 365.25


@dataclass(frozen=True)
class Shift:
    """`before` and `after` are mean loads at the whole record's mix of weekdays, seasons and weather."""

    day: np.datetime64
    before: float
    after: float
    by_load: np.ndarray
    allows_for: tuple[str, ...]
    plain_day: np.datetime64 | None = None  # when it shows on the meter, if the weather hid it till then

    @property
    def share(self) -> float:
        return (self.after - self.before) / max(abs(self.before), 0.1 * abs(self.after))


class _Days(NamedTuple):
    dates: np.ndarray
    loads: np.ndarray
    gaps: np.ndarray  # for each load that has any, the share of the day that was filled in
    temperature: np.ndarray | None


def has_enough_days(series: Series) -> bool:
    return len(_daily_means(series).dates) >= LEAST_DAYS


def find_shifts(series: Series) -> list[Shift]:
    days = _daily_means(series)
    if len(days.dates) < LEAST_DAYS:
        return []
    shifts = _fit(days, series.weights)
    plain = [] if days.temperature is None else _fit(days._replace(temperature=None), series.weights)
    return [replace(shift, plain_day=_plain_day(shift, plain)) for shift in shifts]


def _plain_day(shift: Shift, plain: list[Shift]) -> np.datetime64 | None:
    alike = [other.day for other in plain if other.share * shift.share > 0]
    day = min(alike, key=lambda day: abs(day - shift.day), default=None)
    return day if day is not None and 14 < abs(day - shift.day).astype(int) <= 120 else None


def _fit(days: _Days, weights: np.ndarray) -> list[Shift]:
    total = days.loads @ weights
    design, allows_for = _explanations(days)
    starts = _starts(total, design)
    steps = _steps(len(total), starts)
    by_load = np.linalg.lstsq(np.hstack([steps, design]), days.loads)[0][: len(starts)]
    changes = by_load @ weights
    levels = total.mean() - steps.mean(axis=0) @ changes + np.append(0, changes.cumsum())
    shifts = [
        Shift(days.dates[start], float(levels[index]), float(levels[index + 1]), by_load[index], allows_for)
        for index, start in enumerate(starts)
    ]
    return [shift for shift in shifts if abs(shift.share) >= _LEAST_SHARE]


def _starts(total: np.ndarray, design: np.ndarray) -> list[int]:
    """The steps up to the last that is beyond chance: a shutdown's start stands out only with its end."""
    starts, kept = list[int](), 0
    while len(starts) < _MOST_SHIFTS and (found := _next_step(total, design, starts)):
        starts.append(found[0])
        kept = len(starts) if found[1] else kept
    return sorted(starts[:kept])


def _daily_means(series: Series) -> _Days:
    """Over the days that are nearly whole, since a few hours of a day are not like its mean."""
    days, day, counts = np.unique(series.clock.astype("M8[D]"), return_inverse=True, return_counts=True)
    whole = counts >= 0.8 * np.median(counts)
    means = np.column_stack([np.bincount(day, load) / counts for load in series.values.T])[whole]
    gaps = [np.bincount(day, ~known) / counts for known in series.measured.T if not known.all()]
    found = _Days(days[whole], means, np.reshape(gaps, (-1, len(days)))[:, whole], None)
    if series.temperature is None or np.isnan(series.temperature).mean() > 0.1:
        return found
    known = np.flatnonzero(~np.isnan(series.temperature))
    temperature = np.interp(np.arange(len(day)), known, series.temperature[known])
    return found._replace(temperature=(np.bincount(day, temperature) / counts)[whole])


def _explanations(days: _Days) -> tuple[np.ndarray, tuple[str, ...]]:
    numbers, temperature = days.dates.astype(int), days.temperature
    terms, allows_for = [*(numbers % 7 == weekday for weekday in range(7)), *days.gaps], []
    if np.ptp(numbers) >= _DAYS_FOR_SEASONS:
        terms += [wave(2 * np.pi * order * numbers / _YEAR) for wave in (np.sin, np.cos) for order in (1, 2)]
        allows_for.append(SEASON)
    if temperature is not None:
        terms += [
            np.maximum(temperature - knee, 0) for knee in np.quantile(temperature, [0, 0.25, 0.5, 0.75])
        ]
        allows_for.append("the outdoor temperature")
    return np.column_stack(terms).astype(float), tuple(allows_for)


def _steps(count: int, starts: list[int]) -> np.ndarray:
    return (np.arange(count)[:, None] >= np.array(starts, int)).astype(float)


def _next_step(total: np.ndarray, design: np.ndarray, starts: list[int]) -> tuple[int, bool] | None:
    """The day from which one more step explains most, and whether that is beyond chance."""
    count = len(total)
    basis, sizes, _ = np.linalg.svd(np.hstack([design, _steps(count, starts)]), full_matrices=False)
    basis = basis[:, sizes > 1e-9 * sizes[0]]
    residual = total - basis @ (basis.T @ total)
    # For a step on each day: its product with the residual, and its square outside the design.
    products = residual[::-1].cumsum()[::-1]
    squares = np.arange(count, 0, -1) - (basis[::-1].cumsum(axis=0)[::-1] ** 2).sum(axis=1)
    room = np.abs(np.arange(count)[:, None] - [0, count, *starts]).min(axis=1) >= min(21, count // 4)
    gains = np.where(room, products**2 / np.maximum(squares, 1e-9), 0)
    start = int(gains.argmax())
    if gains[start] <= 1e-9 * (total @ total):
        return None
    step = _steps(count, [start])[:, 0]
    noise = residual - products[start] / squares[start] * (step - basis @ (basis.T @ step))
    # Neighbouring days are alike, so the noise is judged by its weekly means.
    weekly = np.convolve(noise, np.ones(7) / 7, "valid")
    variance = max(noise @ noise / (count - basis.shape[1]), 7 * weekly.var())
    return start, bool(gains[start] >= _LEAST_SCORE**2 * variance)


def moved_share(series: Series, periods: dict[str, slice]) -> float:
    """How much of the load moved, between hours or loads or in amount, by the last full period.

    That period is set against the same one a year before where there is one, and else against the first.
    """
    longest = max(rows.stop - rows.start for rows in periods.values())
    full = {name: rows for name, rows in periods.items() if rows.stop - rows.start >= longest / 2}
    last = list(full)[-1]
    earlier = full.get(f"{int(last[:4]) - 1}{last[4:]}", next(iter(full.values())))
    before, after = (_hourly_means(series, rows) for rows in (earlier, full[last]))
    both = np.abs(before) + np.abs(after)
    return float(np.nansum(np.abs(after - before)) / (np.nansum(both) / 2 or 1))


def _hourly_means(series: Series, rows: slice) -> np.ndarray:
    hours = series.clock[rows].astype("M8[h]").astype(int) % 24
    counts = np.bincount(hours, minlength=24)
    loads = np.where(series.measured[rows].all(axis=0), series.values[rows] * series.weights, np.nan)
    sums = np.array([np.bincount(hours, load, 24) for load in loads.T])
    return sums / np.where(counts, counts, np.nan)
