"""The rows that a meter is clustered by, readings or days, and the periods that they fall in."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.meters import Loads, usual_step

_SPARSE = 0.2  # a load missing from more of a period than this is filled in, so as not to lose the others
_HALF_HOUR, _HOUR, _DAY = np.timedelta64(30, "m"), np.timedelta64(60, "m"), np.timedelta64(1440, "m")


@dataclass(frozen=True)
class Series:
    moments: np.ndarray
    clock: np.ndarray
    names: tuple[str, ...]
    units: tuple[str | None, ...]
    values: np.ndarray  # what is clustered, with no gaps
    measured: np.ndarray  # False where a value was filled in
    weights: np.ndarray  # `values @ weights` is the whole load
    temperature: np.ndarray | None
    unused: Counter[str]


def split_periods(clock: np.ndarray, period: str) -> dict[str, slice]:
    """The rows of each period, under a name such as 2024-W07, 2024-02 or 2024-Q1."""
    days = np.maximum.accumulate(clock).astype("M8[D]")  # a clock that goes back reopens no period
    months = days.astype("M8[M]").astype(int)
    numbers = {"week": (days.astype(int) + 3) // 7, "month": months, "quarter": months // 3}[period]
    starts = np.flatnonzero(np.diff(numbers, prepend=numbers[0] - 1)).tolist()
    return {
        _period_name(days[start], period): slice(start, stop)
        for start, stop in zip(starts, [*starts[1:], len(days)], strict=True)
    }


def _period_name(day: np.datetime64, period: str) -> str:
    date = pd.Timestamp(day)
    if period == "quarter":
        return f"{date.year}-Q{date.quarter}"
    return date.strftime("%G-W%V" if period == "week" else "%Y-%m")


def by_reading(loads: Loads, period: str) -> Series:
    """The complete readings, once the loads that were out for much of a period have been filled in."""
    values, measured = loads.values.copy(), ~np.isnan(loads.values)
    alive, latest = measured.any(axis=1), np.zeros(len(loads.names))
    for rows in () if measured.all() else split_periods(loads.clock, period).values():
        counts = measured[rows].sum(axis=0)
        latest = np.where(counts, np.nansum(values[rows], axis=0) / np.maximum(counts, 1), latest)
        sparse = counts < (1 - _SPARSE) * alive[rows].sum()
        values[rows] = np.where(sparse & ~measured[rows], latest, values[rows])
    kept = alive & ~np.isnan(values).any(axis=1)
    if not kept.any():
        raise InputError("no row has a value for every load")
    return Series(
        loads.moments[kept],
        loads.clock[kept],
        loads.names,
        loads.units,
        values[kept],
        measured[kept],
        loads.weights,
        None if loads.temperature is None else loads.temperature[kept],
        loads.unused + Counter(incomplete=int((~kept).sum())),
    )


def by_day(series: Series, unit: str | None) -> Series:
    """A row a day and a column a time of day, each the mean of the whole load's readings in it."""
    slot = _slot(series.moments)
    days, first, day = np.unique(series.clock.astype("M8[D]"), return_index=True, return_inverse=True)
    slots = int(_DAY // slot)
    cells = day * slots + (series.clock - days[day]) // slot
    counts = np.bincount(cells, minlength=len(days) * slots).reshape(-1, slots)
    sums = np.bincount(cells, series.values @ series.weights, counts.size).reshape(-1, slots)
    kept = (counts == 0).sum(axis=1) <= slots // 12  # the hour that spring skips, and one more
    if not kept.any():
        raise InputError("--by day needs whole days of readings, and there is none")
    profiles = pd.DataFrame(sums / np.where(counts, counts, np.nan))[kept]
    clock = days.astype("M8[us]")
    return replace(
        series,
        moments=(clock + (series.moments - series.clock)[first]).astype("M8[s]").astype("M8[us]")[kept],
        clock=clock[kept],
        names=tuple("{:02d}:{:02d}".format(*divmod(at * 1440 // slots, 60)) for at in range(slots)),
        units=(unit,) * slots,
        values=profiles.interpolate(axis=1, limit_direction="both").to_numpy(),
        measured=counts[kept] > 0,
        weights=np.full(slots, 1 / slots),
        temperature=None,
        unused=series.unused + Counter({"in an incomplete day": int(counts[~kept].sum())}),
    )


def _slot(moments: np.ndarray) -> np.timedelta64:
    step = usual_step(moments)
    if step > 6 * _HOUR:
        raise InputError("--by day needs readings at least every six hours")
    return next(slot for slot in (_HALF_HOUR, *(hours * _HOUR for hours in (1, 2, 3, 4, 6))) if slot >= step)
