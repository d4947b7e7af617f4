"""Lasting steps in a meter's load, dated to the day with hindsight.

A regression finds them, apart from the weekday, the season and the weather. Their figures are plain means of
the weeks on either side, and a step that those do not bear out is dropped.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nilm_models.patterns.meter.days import Days, ratio, whole_load
from nilm_models.patterns.meter.noise import days_as_one, usual_memory, without_holidays

LEAST_DAYS = 28
LEAST_SHARE = 0.1  # of the load that stepped

_MOST_TIMES = 10  # a rise to more than this is a start
_MOST_STEPS = 3  # in one load
_LEAST_SCORE = 5.5  # standard errors; high, as the date is the best of hundreds
_FAINT_SHARE = 0.03  # if the best step is smaller, no search finds a larger one behind it
_DAYS_FOR_SEASONS = 540  # a year and a half, so that a season has come round again
_DAYS_APART = 21  # a shorter spell is a holiday
_WEEKS, _YEAR_WEEKS = 8, 52  # on each side, for the figures; a year where the season hides the step
_SEASON_WEEKS = 17  # a heating season can hide a step for this long
_NEARLY_A_YEAR = 44  # weeks, which hold every season
_SEASONAL = 1 / 3  # of a step; seasons differ so much from year to year
_SAME_STEP = np.timedelta64(14, "D")
_MOST_CAUSES, _LEAST_CAUSE = 3, 0.25  # of the largest
_YEAR = 365.25

_Bases = dict[bytes, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class LastingStep:
    """`before` and `after` are each load's mean in the `weeks` before `day`, and in those from it."""

    day: np.datetime64
    weeks: int
    before: np.ndarray
    after: np.ndarray
    load: int | None  # the one that stepped, or None for the whole load
    causes: list[int]  # the loads that stepped then, largest first
    weather_known: bool
    seasons_known: bool = False
    other_year: "LastingStep | None" = None  # the same weeks, 52 earlier or else later

    def levels(self, weights: np.ndarray) -> tuple[float, float]:
        """Of the load that stepped."""
        if self.load is None:
            return float(whole_load(self.before, weights)), float(whole_load(self.after, weights))
        return float(self.before[self.load]), float(self.after[self.load])


class _Found(NamedTuple):
    day: np.datetime64
    size: float  # with the weekday, season and weather allowed for


def share_of_change(before: float, after: float) -> float | None:
    """None for a load that began from nearly nothing, of which a percentage says nothing."""
    return after / before - 1 if 0 <= after <= _MOST_TIMES * before > 0 else None


def has_enough_days(days: Days) -> bool:
    return days.readings_a_day >= 1 and bool(days.whole.sum(axis=1).max() >= LEAST_DAYS)


def find_steps(days: Days) -> list[LastingStep]:
    """Those of the whole load in order of time, and then those of single loads that these do not name."""
    if not has_enough_days(days):
        return []
    bases: _Bases = {}
    steps = _steps_of(days, None, bases)
    least = days.least_changes(slice(None))
    own = [
        step
        for load in range(len(days.weights) if len(days.weights) > 1 else 0)
        if np.count_nonzero(days.weights) > 1 or not days.weights[load]
        for step in _steps_of(days, load, bases)
        if abs(step.after - step.before)[load] >= least[load]
        and not any(load in whole.causes and abs(whole.day - step.day) <= _SAME_STEP for whole in steps)
    ]
    return steps + sorted(own, key=lambda step: -abs((step.after - step.before) * days.factors)[step.load])


def _steps_of(days: Days, load: int | None, bases: _Bases) -> list[LastingStep]:
    """`bases` keeps the work that loads with the same gaps have in common."""
    daily = _daily(days, load)
    if np.count_nonzero(~np.isnan(daily)) < LEAST_DAYS:
        return []
    found, dates, steps = _search(days, daily, bases), days.dates[~np.isnan(daily)], list[LastingStep]()
    for each in found:
        edges = [dates[0], dates[-1] + 1, *(other.day for other in found if other is not each)]
        step = _borne_out(days, load, each, edges, _WEEKS)
        if step is None and _knows_seasons(dates):
            step = _behind_the_season(days, load, each, edges)
        steps += [replace(step, seasons_known=_knows_seasons(dates))] if step else []
    return steps


def _behind_the_season(
    days: Days, load: int | None, found: _Found, edges: list[np.datetime64]
) -> LastingStep | None:
    """The step between the years on either side, from the week in which the readings show it best."""
    first = max(edge for edge in edges if edge < found.day)
    stop = min(edge for edge in edges if edge > found.day)
    for delays in ([0], range(-_SEASON_WEEKS, _SEASON_WEEKS + 1)):
        moved = [found._replace(day=found.day + 7 * delay) for delay in delays]
        steps = [_borne_out(days, load, it, edges, _YEAR_WEEKS) for it in moved if first < it.day < stop]
        if long := [step for step in steps if step and 2 * step.weeks >= _YEAR_WEEKS]:
            return max(long, key=lambda step: abs(np.diff(step.levels(days.weights))[0]) * step.weeks)
    return None


def _step_at(days: Days, load: int | None, day: np.datetime64, weeks: int) -> LastingStep:
    sides = days.mean_of_weeks(day - 7 * weeks, weeks), days.mean_of_weeks(day, weeks)
    return LastingStep(day, weeks, *sides, load, [], weather_known=days.temperature is not None)


def _daily(days: Days, load: int | None) -> np.ndarray:
    return whole_load(days.means, days.weights) if load is None else days.means[load]


def _usual_week_change(days: Days, step: LastingStep) -> float:
    """Between the median weeks of the two sides."""
    daily, week = _daily(days, step.load), (days.dates - step.day).astype(int) // 7 + step.weeks
    used = (week >= 0) & (week < 2 * step.weeks) & ~np.isnan(daily)
    means = ratio(*(np.bincount(week[used], each, 2 * step.weeks) for each in (daily[used], None)))
    return _median(means[step.weeks :]) - _median(means[: step.weeks])


def _is_seasonal(step: LastingStep, weights: np.ndarray) -> bool:
    """Whether another year has much of it too, as a heating load has whatever curve is fitted."""
    if step.other_year is None:
        return False
    return bool(np.diff(step.other_year.levels(weights))[0] / np.diff(step.levels(weights))[0] >= _SEASONAL)


def _borne_out(
    days: Days, load: int | None, found: _Found, edges: list[np.datetime64], most_weeks: int
) -> LastingStep | None:
    """The step, if the weeks beside it show it, the nearest of them do too, and no other year does."""
    day, size = found
    if not (weeks := int(min(most_weeks, *(abs(edge - day).astype(int) // 7 for edge in edges)))):
        return None
    wide, near = (_step_at(days, load, day, count) for count in (weeks, (min(weeks, _WEEKS) + 1) // 2))
    (before, after), nearer = wide.levels(days.weights), np.diff(near.levels(days.weights))[0]
    change = after - before
    if not (abs(change) > LEAST_SHARE * abs(before) and change / size >= 0.5 and nearer / change >= 0.5):
        return None
    if not _usual_week_change(days, wide) / change >= 0.5:  # else it is mostly a holiday on one side
        return None
    if weeks < _NEARLY_A_YEAR:
        years = (_step_at(days, load, day + years * 7 * _YEAR_WEEKS, weeks) for years in (-1, 1))
        known = (each for each in years if not np.isnan(each.levels(days.weights)).any())
        wide = replace(wide, other_year=next(known, None))
    if _is_seasonal(wide, days.weights):
        return None
    if load is not None:
        return replace(wide, causes=[load])
    # A meter on the whole site is no answer to why, so its sub-meters are named.
    named = np.ones(len(days.weights), bool) if days.weights.all() else days.weights == 0
    parts, near_parts = ((each.after - each.before) * days.factors / change for each in (wide, near))
    parts = np.where(named & (near_parts >= parts / 2), parts, 0)
    least = max(_LEAST_CAUSE * parts.max(), LEAST_SHARE)
    return replace(
        wide, causes=[at for at in np.argsort(-parts)[:_MOST_CAUSES].tolist() if parts[at] >= least]
    )


def _knows_seasons(dates: np.ndarray) -> bool:
    return len(dates) >= _DAYS_FOR_SEASONS


def _search(days: Days, daily: np.ndarray, bases: _Bases) -> list[_Found]:
    """The steps up to the last that is beyond chance: a shutdown's start stands out only with its end."""
    known = ~np.isnan(daily)
    if (key := known.tobytes()) not in bases:
        basis = _explanations(
            days.dates[known], None if days.temperature is None else days.temperature[known]
        )
        # For a step on each day, its square outside the basis.
        bases[key] = basis, np.arange(len(basis), 0, -1) - (_from_each_day(basis) ** 2).sum(axis=1)
    values, (basis, squares), starts, kept = daily[known], bases[key], list[int](), 0
    if _median(values) > values.mean() / 2:  # else the rare days are the load, and no holidays
        unexplained = _outside(basis, values)
        values = values - unexplained + without_holidays(unexplained, days.weekdays[known])
    noise, weekdays, faint = (
        _outside(basis, values),
        days.weekdays[known],
        _FAINT_SHARE * np.abs(values).mean(),
    )
    while len(starts) < _MOST_STEPS and (start := _next_start(noise, squares, starts, faint)):
        step = _outside(basis, (np.arange(len(values)) >= start).astype(float))
        step /= np.sqrt(step @ step)
        basis, squares = np.column_stack([basis, step]), squares - _from_each_day(step) ** 2
        starts.append(start)
        noise = noise - step * (size := step @ values)
        if size**2 >= _LEAST_SCORE**2 * _long_variance(noise, weekdays):
            kept = len(starts)
    if not (starts := sorted(starts[:kept])):
        return []
    steps = _outside(bases[key][0], (np.arange(len(values))[:, None] >= starts).astype(float))
    sizes = np.linalg.lstsq(steps, values)[0]
    return [_Found(days.dates[known][start], size) for start, size in zip(starts, sizes, strict=True)]


def _explanations(dates: np.ndarray, temperature: np.ndarray | None) -> np.ndarray:
    """Orthonormal columns that span the weekday, the season and the weather."""
    numbers = dates.astype(int)
    terms = [numbers % 7 == weekday for weekday in range(7)]
    if _knows_seasons(dates):
        terms += [wave(2 * np.pi * order * numbers / _YEAR) for wave in (np.sin, np.cos) for order in (1, 2)]
    if temperature is not None:
        terms += [
            np.maximum(temperature - knee, 0) for knee in np.quantile(temperature, [0, 0.25, 0.5, 0.75])
        ]
    basis, sizes, _ = np.linalg.svd(np.column_stack(terms).astype(float), full_matrices=False)
    return basis[:, sizes > 1e-9 * sizes[0]]


def _outside(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - basis @ (basis.T @ values)


def _from_each_day(values: np.ndarray) -> np.ndarray:
    """The sum from each day to the last, which is the product with a step on that day."""
    return values[::-1].cumsum(axis=0)[::-1]


def _median(values: np.ndarray) -> float:
    """Of those that are known. For so few, NumPy's own takes many times as long."""
    known = np.sort(values[~np.isnan(values)])
    return (known.item(len(known) // 2) + known.item((len(known) - 1) // 2)) / 2 if len(known) else np.nan


def _next_start(noise: np.ndarray, squares: np.ndarray, starts: list[int], faint: float) -> int | None:
    """The day from which one more step explains most, unless that step is `faint`."""
    count, apart = len(noise), min(_DAYS_APART, len(noise) // 4)
    products, squares = _from_each_day(noise), np.maximum(squares, 1e-9)
    gains = products**2 / squares
    for edge in (0, count, *starts):
        gains[max(edge - apart + 1, 0) : edge + apart] = 0
    start = int(gains.argmax())
    is_faint = abs(products[start] / squares[start]) <= faint
    return None if is_faint or not gains[start] else start


def _long_variance(noise: np.ndarray, weekdays: np.ndarray) -> float:
    """The variance of one day that would give the errors of long means, as neighbouring days are alike."""
    weekly = np.convolve(noise, np.ones(7) / 7, "valid")
    return max(noise.var() * days_as_one(usual_memory(noise, weekdays)[-1]), 7 * weekly.var())
