"""A meter's loads side by side, a row an interval."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.wording import in_words
from nilm_etl.meters.readings.intervals import Binned, LoadColumn, ReadingTimes, common_phase
from nilm_etl.meters.readings.losses import is_too_many
from nilm_etl.meters.readings.registers import use_between
from nilm_etl.parsing.dates import DAY_S

_ENDS = "The times mark the end of each interval, and are moved to its start."


class LoadGrid(NamedTuple):
    moments: np.ndarray  # each interval's start
    clock: np.ndarray
    step: float  # seconds
    columns: dict[str, np.ndarray]
    temperature: np.ndarray | None
    notes: list[str]
    unused: Counter[str]


def on_one_grid(
    loads: dict[str, LoadColumn], temperature: LoadColumn | None, *, as_they_are: bool
) -> LoadGrid:
    """At the coarsest interval that any of the loads has for long."""
    first = next(iter(loads.values()))
    times, step = first.times, first.times.spacing.step
    if as_they_are:
        step = float(np.diff(times.seconds).min(initial=step)) or step
    elif step <= DAY_S:
        step = max(load.spacing.step for load in loads.values())
        has_register = any(load.is_register for load in loads.values())
        if has_register or step != times.spacing.step or not times.spacing.is_even:
            return _summed(loads, temperature, times, step)
    columns = {name: _use_to_next(it) if it.is_register else it.column for name, it in loads.items()}
    moments, clock, ends = times.moments, times.clock, first.ends and not first.is_register
    if ends:
        moments, clock = _starts(times, step)
    return LoadGrid(
        moments, clock, step, columns, temperature.column if temperature else None, [_ENDS] * ends, Counter()
    )


def _use_to_next(register: LoadColumn) -> np.ndarray:
    rows, use = np.flatnonzero(~np.isnan(register.column)), np.full(len(register.column), np.nan)
    kept, amounts = use_between(register.times.seconds[rows], register.column[rows])
    use[rows[kept][:-1]] = amounts
    return use


def _starts(times: ReadingTimes, step: float) -> tuple[np.ndarray, np.ndarray]:
    late = times.local[0] % step - step
    back = np.timedelta64(
        round((step + (late if late in (-1, -60) and step > 60 else 0)) * 1e6), "us"
    )  # 00:14:59
    moments, offsets = times.moments - back, times.clock - times.moments
    if times.zone is not None:  # the clocks may change at an interval's end
        offsets[1:] = np.where(np.diff(times.seconds) == step, offsets[:-1], offsets[1:])
    return moments, moments + offsets


def _summed(
    loads: dict[str, LoadColumn], temperature: LoadColumn | None, times: ReadingTimes, step: float
) -> LoadGrid:
    phase = common_phase(times, step)
    binned = {name: load.binned(step, phase) for name, load in loads.items()}
    numbers = np.unique(np.concatenate([it.numbers for it in binned.values()]))

    def spread(found: Binned) -> np.ndarray:
        column, wanted = np.full(len(numbers), np.nan), np.isin(found.numbers, numbers)
        column[numbers.searchsorted(found.numbers[wanted])] = found.values[wanted]
        return column

    dropped = max(it.dropped for it in binned.values())
    if is_too_many(max(it.dropped_share for it in binned.values()) * len(numbers), len(numbers)):
        raise InputError(
            f"{dropped:,} readings come at uneven times, in intervals of {in_words(step)} "
            "that are mostly missing. Export them at one interval, or choose other loads with --columns"
        )
    columns = {name: spread(it) for name, it in binned.items()}
    unused = Counter({"in an interval that is mostly missing": dropped})
    outdoors = spread(temperature.binned(step, phase)) if temperature else None
    notes = _notes(loads, binned, times, step)
    return LoadGrid(*times.of_intervals(numbers * step + phase, step), step, columns, outdoors, notes, unused)


def _notes(
    loads: dict[str, LoadColumn], binned: dict[str, Binned], times: ReadingTimes, step: float
) -> list[str]:
    shared = max(it.spread for it in binned.values())
    notes = {
        _ENDS: any(it.ends and not it.is_register for it in loads.values()),
        f"Readings at changing or uneven intervals are brought to one of {in_words(step)}.": (
            not times.spacing.is_even or step != times.spacing.step
        ),
        f"{shared:,} intervals have no reading of their own, and share one with their neighbours.": shared,
    }
    gaps = [
        f"{name} counted {it.lost:,.6g} more during long gaps, which is in no row."
        for name, it in binned.items()
        if it.lost
    ]
    return [note for note, applies in notes.items() if applies] + gaps
