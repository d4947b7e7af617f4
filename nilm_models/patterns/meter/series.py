"""The rows that a meter is clustered by, readings or days, and the periods that they fall in."""

from collections import Counter
from dataclasses import dataclass
from datetime import date

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.meters import Loads
from nilm_etl.meters.readings.clock_changes import count_since_1970
from nilm_models.patterns.meter.days import ratio, whole_load
from nilm_models.patterns.methods.centres import nearest, spread_sample
from nilm_models.patterns.online.scaling import as_columns, glitch_limit

_HALF_HOUR, _HOUR, _DAY = np.timedelta64(30, "m"), np.timedelta64(60, "m"), np.timedelta64(1440, "m")
_SUSPECT_PEAK = 40  # times the largest mean; a lower peak is no glitch, which spares a sort
_LEAST_DONORS, _MOST_DONORS = 48, 256  # complete rows: two days of hours, and enough for every pattern


@dataclass(frozen=True)
class Series:
    moments: np.ndarray
    clock: np.ndarray
    interval: np.timedelta64
    names: tuple[str, ...]
    units: tuple[str, ...]
    values: np.ndarray  # as they were read; NaN is a missing reading
    believed: np.ndarray  # the same, with NaN for each glitch too
    weights: np.ndarray  # `values @ weights` is the whole load
    unused: Counter[str]


def split_periods(clock: np.ndarray, period: str) -> dict[str, slice]:
    """The rows of each period, under a name such as 2024-W07, 2024-02 or 2024-Q1."""
    days = np.maximum.accumulate(count_since_1970(clock, _DAY))  # a clock set back reopens no period
    firsts = np.flatnonzero(np.diff(days, prepend=days[0] - 1))
    dates = days[firsts].astype("M8[D]")
    months = dates.astype("M8[M]").astype(int)
    numbers = {"week": (days[firsts] + 3) // 7, "month": months, "quarter": months // 3}[period]
    begins = np.diff(numbers, prepend=numbers[0] - 1) > 0
    starts = firsts[begins].tolist()
    return {
        _period_name(day, period): slice(start, stop)
        for day, start, stop in zip(dates[begins].tolist(), starts, [*starts[1:], len(days)], strict=True)
    }


def _period_name(day: date, period: str) -> str:
    if period == "quarter":
        return f"{day.year}-Q{(day.month + 2) // 3}"
    return day.strftime("%G-W%V") if period == "week" else f"{day.year}-{day.month:02}"


def by_reading(loads: Loads) -> Series:
    return Series(
        loads.moments,
        loads.clock,
        loads.interval,
        loads.names,
        loads.units,
        loads.values,
        _without_glitches(loads.values),
        loads.weights,
        loads.unused,
    )


def _without_glitches(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values)
    sizes[np.isnan(sizes)] = 0
    if sizes.max() <= _SUSPECT_PEAK * (np.ones(len(sizes)) @ sizes).max() / len(sizes):
        return values
    limit = glitch_limit(sizes.T)
    return np.where(sizes > limit, np.nan, values) if 0 < limit < sizes.max() else values


def by_day(series: Series, unit: str) -> Series:
    """A row a day and a column a time of day, each the mean of the whole load's readings in it."""
    slot, whole = _slot(series.interval), whole_load(series.believed.T, series.weights)
    days, first, day = np.unique(series.clock.astype("M8[D]"), return_index=True, return_inverse=True)
    slots, known = int(_DAY // slot), ~np.isnan(whole)
    cells = (day * slots + (series.clock - days[day]) // slot)[known]
    counts = np.bincount(cells, minlength=len(days) * slots).reshape(-1, slots)
    profiles = ratio(np.bincount(cells, whole[known], counts.size).reshape(-1, slots), counts)
    kept = (counts == 0).sum(axis=1) <= slots // 12  # the hour that spring skips, and one more
    if not kept.any():
        raise InputError("--by day needs whole days of readings, and there is none. Leave --by out")
    clock, values = days.astype("M8[us]"), profiles[kept]
    return Series(
        (clock + (series.moments - series.clock)[first]).astype("M8[s]").astype("M8[us]")[kept],
        clock[kept],
        _DAY,
        tuple("{:02d}:{:02d}".format(*divmod(at * 1440 // slots, 60)) for at in range(slots)),
        (unit,) * slots,
        values,
        values,
        np.full(slots, 1 / slots),
        series.unused + Counter({"in an incomplete day": int((~kept[day]).sum())}),
    )


def _slot(interval: np.timedelta64) -> np.timedelta64:
    if interval > 6 * _HOUR:
        raise InputError("--by day needs readings at least every six hours. Leave --by out")
    slots = (_HALF_HOUR, *(hours * _HOUR for hours in (1, 2, 3, 4, 6)))
    return next(slot for slot in slots if slot >= interval)


def completed(rows: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """For clustering alone: each gap borrows from the complete row that is most like its own in the rest.

    So a row goes to the pattern that its other loads point to. `earlier` are complete rows from before.
    """
    missing = np.isnan(rows)
    if not missing.any():
        return rows
    gappy = np.flatnonzero(missing.any(axis=1))
    donors = np.delete(rows, gappy, axis=0)
    if len(donors) < _LEAST_DONORS:
        means = np.nan_to_num(ratio(np.nansum(rows, axis=0), (~missing).sum(axis=0)))
        donors = np.vstack([donors, earlier if len(earlier) else np.where(missing, means, rows)])
    donors, filled = donors[spread_sample(len(donors), _MOST_DONORS)], rows.copy()
    spans = np.maximum(np.ptp(donors, axis=0), 1e-12)
    kinds, kind = np.unique(missing[gappy], axis=0, return_inverse=True)
    for index, lacking in enumerate(kinds):
        own, weights = gappy[kind == index], ~lacking / spans
        columns = as_columns(np.nan_to_num(rows[own]) * weights).astype(np.float32)
        filled[own] = np.where(
            lacking, donors[nearest(columns, np.ascontiguousarray(donors * weights))[0]], rows[own]
        )
    return filled
