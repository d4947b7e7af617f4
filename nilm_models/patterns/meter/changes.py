"""Which loads changed in each period, beyond their noise and by enough to matter. No later day is read."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import kernel, scanning_helper
from nilm_models.patterns.meter.days import ALL_DAYS, PART_HOURS, PARTS, WEEKDAYS, WEEKENDS, Days, ratio
from nilm_models.patterns.meter.noise import compare, departures, mean_week, median_week, usual_memory

# What is measured on each day: its mean, the mean of each of its parts, and its standard deviation.
MEAN, DEVIATION = 0, PARTS + 1

# Normal scores. A year holds hundreds of tests for each load, and chance should pass none of them.
# Less is asked of a mean that is known so well that chance seldom moves it by the least share, and less
# again if its noise is known not to last from day to day.
_QUIET_SCORE, _FRESH_SCORE, _FRESH_MEMORY = 4.2, 3.7, 0.35
_QUIET_ERROR = 0.035  # of the load
_MEAN_SCORE, _SHAPE_SCORE = 4.3, 5.1  # for one load
_SCORE_BY_LOADS = 0.35  # added for each factor of e in the number of loads

_LEAST_SHARE = 0.09  # of the load; a change of 15% must pass, even when noise hides a third of it
_LEAST_SHAPE_SHARE = 0.25  # for a part of the week, which a clock change alone moves by a sixth
_LEAST_SLOW_SHARE = 0.25  # for a change that built up over months, as even a mild season does
_BASELINE_DAYS = 63  # enough to know the noise, and too few for a season to pass
_LAST_DAYS = (21, 14)  # a change within a period must have held this long, or it may be a holiday
_BORNE_OUT = 0.35  # of the difference tested, which a period that changed part way shows only in part
_STILL_MOVING = 0.12  # of a slow change; it is listed only in a period that added this much
_SHARE_OF_WEEK = {ALL_DAYS: 1, WEEKDAYS: 5 / 7, WEEKENDS: 2 / 7}
_NEW_USE_DAYS, _NEW_USE_SPAN = 6, 15  # so many days over so long, at twice any before, are a new use


@dataclass(frozen=True)
class LoadChange:
    """`before` and `after` are plain figures of the load's readings, in the last period and in this one."""

    load: int
    before: float
    after: float
    days: int  # ALL_DAYS, WEEKDAYS or WEEKENDS
    measure: int  # MEAN, a part of the day counted from 1, or DEVIATION
    size: float  # of the difference, in the unit of the whole load and spread over all hours
    since: tuple[str, float] | None = None  # for a slow change, the period that it began in and its figure
    begun_earlier: bool = False  # the rest of a change that the last period showed in part


class _Difference(NamedTuple):
    days: int
    measure: int
    size: float
    start: int  # the day from which it held


class _DailyLoad(NamedTuple):
    measures: np.ndarray  # (measures, days)
    weekdays: np.ndarray
    memory: float  # of its noise from one day to the next
    least: float  # the smallest difference that matters to the whole load
    added_score: float


def find_changes(days: Days, periods: dict[str, slice]) -> dict[str, list[LoadChange]]:
    """`periods` are spans of `days`. A load is compared only with its days since it last changed."""
    changes: dict[str, list[LoadChange]] = {name: [] for name in periods}
    least = {name: days.least_changes(slice(span.stop)).tolist() for name, span in periods.items()}
    added_score = _SCORE_BY_LOADS * math.log(len(days.weights))
    for index, measures in enumerate(_measures(days)):
        memories = usual_memory(measures[MEAN], days.weekdays)
        steady_from, last = int(days.whole[index].argmax()), None
        for previous, name in pairwise(periods):
            span = periods[name]
            load = _DailyLoad(
                measures, days.weekdays, memories[span.stop - 1], least[name][index], added_score
            )
            for difference, slow in _differences(load, steady_from, span):
                share = _STILL_MOVING if slow else _BORNE_OUT
                if change := _plain_figures(
                    days, index, difference, periods[previous], span, least_share=share
                ):
                    if slow:
                        since = next(each for each, earlier in periods.items() if steady_from < earlier.stop)
                        first = _figure(days, index, change.days, change.measure, periods[since])
                        change = replace(change, since=(since, first))
                    steady_from, last = max(difference.start, span.start), change
                    break
            else:
                change, last = last and _remainder(days, last, span), None
            changes[name] += [change] if change else []
    return changes


def _measures(days: Days) -> np.ndarray:
    """(loads, measures, days)."""
    squares = ratio(days.squares.sum(axis=1), days.counts.sum(axis=1))
    parts = days.part_means if days.readings_a_day >= PARTS else np.full(days.sums.shape, np.nan)
    deviations = np.sqrt(np.maximum(squares - days.means**2, 0))
    return np.concatenate([days.means[:, None], parts, deviations[:, None]], axis=1)


def _differences(load: _DailyLoad, steady_from: int, span: slice) -> Iterator[tuple[_Difference, bool]]:
    """The plainest first, each with whether it built up slowly."""
    if steady_from >= span.start:
        return
    recent, first_stop = max(steady_from, span.start - _BASELINE_DAYS), steady_from + _BASELINE_DAYS
    starts = span.start, *(max(span.stop - count, span.start) for count in _LAST_DAYS)
    for found in _test(load, PARTS + 2, (recent, span.start), starts, span.stop, _LEAST_SHARE):
        yield _Difference(*found), False
    if first_stop > span.start:
        return
    starts = span.start, *(max(span.stop - count * _BASELINE_DAYS, first_stop) for count in (1, 2))
    for found in _test(load, 1, (steady_from, first_stop), starts, span.stop, _LEAST_SLOW_SHARE):
        yield _Difference(*found), True
    if size := _new_use(load.measures[MEAN, recent : span.start], load.measures[MEAN, span], load.least):
        yield _Difference(ALL_DAYS, MEAN, size, span.start), False


@kernel
def _test(
    load: _DailyLoad,
    measures: int,
    baseline: tuple[int, int],
    starts: tuple[int, int, int],
    stop: int,
    share: float,
) -> list[tuple[int, int, float, int]]:
    """How the first `measures` differ between the baseline and the days from any of `starts` up to `stop`."""
    found, (first, last) = [], baseline
    weeks = [mean_week(each[first:last], load.weekdays[first:last]) for each in load.measures[:measures]]
    level, peak = _size(weeks[MEAN], False), 0.0
    for week in weeks[:DEVIATION]:
        peak = max(peak, _size(week, True))
    for measure in range(measures):
        for kind in (ALL_DAYS, WEEKDAYS, WEEKENDS):
            usual = _of_kind(weeks[measure], kind)
            if measure == MEAN:
                floor = (_LEAST_SHAPE_SHARE if kind == WEEKENDS else share) * max(level, _size(usual, False))
            elif measure == DEVIATION:
                floor = max(share * level, _LEAST_SHAPE_SHARE * _size(usual, False))
            else:
                floor = _LEAST_SHAPE_SHARE * peak
                # An hour of a short, tall use that crosses into the next part is no more than a clock change.
                floor = max(
                    floor, (_size(weeks[MEAN], True) + 3 * _size(weeks[DEVIATION], True)) / PART_HOURS
                )
            size, start = _clearest(load, measure, kind, usual, baseline, starts, stop, floor, level)
            if size:
                found.append((kind, measure, size, start))
    return found


@kernel
def _clearest(
    load: _DailyLoad,
    measure: int,
    kind: int,
    usual: np.ndarray,
    baseline: tuple[int, int],
    starts: tuple[int, int, int],
    stop: int,
    floor: float,
    level: float,
) -> tuple[float, int]:
    """The clearest difference of `floor` or more that is beyond chance, or else 0; and its first day."""
    values, weekdays, (first, last) = load.measures[measure], load.weekdays, baseline
    best, highest, floor = (0.0, 0), 0.0, max(floor, load.least)
    for start in starts:
        total, count = 0.0, 0
        for day in range(start, stop):
            departure = values[day] - usual[weekdays[day]]
            if not np.isnan(departure):
                total, count = total + departure, count + 1
        if abs(total) <= count * floor / 3:  # spares most of the work
            continue
        for robust in (False, True):
            week = _of_kind(median_week(values[first:last], weekdays[first:last]), kind) if robust else usual
            before = departures(values[first:last], weekdays[first:last], week)
            after = departures(values[start:stop], weekdays[start:stop], week)
            size, error, score = compare(before, after, 7 - np.isnan(week).sum(), load.memory, robust)
            needed = load.added_score + (
                _MEAN_SCORE if measure == MEAN and kind != WEEKENDS else _SHAPE_SCORE
            )
            if measure == MEAN and error < _QUIET_ERROR * level:
                needed = _FRESH_SCORE if load.memory < _FRESH_MEMORY else _QUIET_SCORE
            if abs(size) >= floor and score > max(highest, needed):
                best, highest = (size, start), score
    return best


@kernel
def _of_kind(week: np.ndarray, kind: int) -> np.ndarray:
    chosen = week.copy()
    for weekday in range(7):
        if kind == (WEEKENDS if weekday < 5 else WEEKDAYS):
            chosen[weekday] = np.nan
    return chosen


@scanning_helper
def _size(week: np.ndarray, highest: bool) -> float:
    """The mean or the highest of the known values, whatever their sign."""
    total = most = count = 0.0
    for value in week:
        if not np.isnan(value):
            total, most, count = total + abs(value), max(most, abs(value)), count + 1
    return most if highest else total / max(count, 1.0)


@kernel
def _new_use(before: np.ndarray, after: np.ndarray, least: float) -> float:
    """The rise from a use that is new but not daily, such as a car's charging, which means show weakly."""
    known, most, rise, count, first, last = 0, 0.0, 0.0, 0, len(after), 0
    for value in before:
        if not np.isnan(value):
            known, most = known + 1, max(most, abs(value))
    for day in range(len(after)):
        if after[day] > 2 * most:
            rise, count, first, last = (
                rise + (after[day] - most) / len(after),
                count + 1,
                min(first, day),
                day,
            )
    is_new = 2 * known > len(before) and count >= _NEW_USE_DAYS and last - first >= _NEW_USE_SPAN
    return rise if is_new and rise >= least else 0.0


def _plain_figures(
    days: Days, load: int, difference: _Difference, previous: slice, span: slice, *, least_share: float
) -> LoadChange | None:
    """The change as anyone can work it out from two periods' readings, if they bear it out."""
    kind, measure = difference.days, difference.measure
    before, after = (_figure(days, load, kind, measure, each) for each in (previous, span))
    if not (after - before) / difference.size >= least_share:
        return None
    hours = _SHARE_OF_WEEK[kind] / (1 if measure == MEAN else PARTS)
    return LoadChange(load, before, after, kind, measure, abs(after - before) * days.factors[load] * hours)


def _remainder(days: Days, begun: LoadChange, span: slice) -> LoadChange | None:
    after = _figure(days, begun.load, begun.days, begun.measure, span)
    if (further := (after - begun.after) / (begun.after - begun.before)) >= _BORNE_OUT:
        size = further * begun.size
        return replace(begun, before=begun.after, after=after, size=size, since=None, begun_earlier=True)
    return None


def _figure(days: Days, load: int, kind: int, measure: int, span: slice) -> float:
    if measure == DEVIATION:
        return float(days.deviation(span, kind)[load])
    return float(days.mean(span, kind, None if measure == MEAN else measure - 1)[load])
