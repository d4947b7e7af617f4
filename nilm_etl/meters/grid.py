"""A meter's loads side by side, a row an interval."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.meters.intervals import DAY_S, Binned, Timeline, Trace, common_phase, in_words
from nilm_etl.meters.losses import is_too_many
from nilm_etl.meters.registers import use_between

_ENDS = "The times mark the end of each interval, and are moved to its start."


class Grid(NamedTuple):
    moments: np.ndarray  # each interval's start
    clock: np.ndarray
    step: float  # seconds
    columns: dict[str, np.ndarray]
    temperature: np.ndarray | None
    notes: list[str]
    unused: Counter[str]


def on_one_grid(traces: dict[str, Trace], temperature: Trace | None, *, as_they_are: bool) -> Grid:
    """At the coarsest interval that any of the loads has for long."""
    first = next(iter(traces.values()))
    timeline, step = first.timeline, first.timeline.spacing.step
    if as_they_are:
        step = float(np.diff(timeline.seconds).min(initial=step)) or step
    elif step <= DAY_S:
        step = max(trace.spacing.step for trace in traces.values())
        has_register = any(trace.is_register for trace in traces.values())
        if has_register or step != timeline.spacing.step or not timeline.spacing.is_even:
            return _summed(traces, temperature, timeline, step)
    columns = {name: _use_to_next(it) if it.is_register else it.column for name, it in traces.items()}
    moments, clock, ends = timeline.moments, timeline.clock, first.ends and not first.is_register
    if ends:
        moments, clock = _starts(timeline, step)
    return Grid(
        moments, clock, step, columns, temperature.column if temperature else None, [_ENDS] * ends, Counter()
    )


def _use_to_next(register: Trace) -> np.ndarray:
    rows, use = np.flatnonzero(~np.isnan(register.column)), np.full(len(register.column), np.nan)
    kept, amounts = use_between(register.timeline.seconds[rows], register.column[rows])
    use[rows[kept][:-1]] = amounts
    return use


def _starts(timeline: Timeline, step: float) -> tuple[np.ndarray, np.ndarray]:
    late = timeline.local[0] % step - step
    back = np.timedelta64(
        round((step + (late if late in (-1, -60) and step > 60 else 0)) * 1e6), "us"
    )  # 00:14:59
    moments, offsets = timeline.moments - back, timeline.clock - timeline.moments
    if timeline.zone is not None:  # the clocks may change at an interval's end
        offsets[1:] = np.where(np.diff(timeline.seconds) == step, offsets[:-1], offsets[1:])
    return moments, moments + offsets


def _summed(traces: dict[str, Trace], temperature: Trace | None, timeline: Timeline, step: float) -> Grid:
    phase = common_phase(timeline, step)
    binned = {name: trace.binned(step, phase) for name, trace in traces.items()}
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
    notes = _notes(traces, binned, timeline, step)
    return Grid(*timeline.times(numbers * step + phase, step), step, columns, outdoors, notes, unused)


def _notes(traces: dict[str, Trace], binned: dict[str, Binned], timeline: Timeline, step: float) -> list[str]:
    shared = max(it.spread for it in binned.values())
    notes = {
        _ENDS: any(it.ends and not it.is_register for it in traces.values()),
        f"Readings at changing or uneven intervals are brought to one of {in_words(step)}.": (
            not timeline.spacing.is_even or step != timeline.spacing.step
        ),
        f"{shared:,} intervals have no reading of their own, and share one with their neighbours.": shared,
    }
    gaps = [
        f"{name} counted {it.lost:,.6g} more during long gaps, which is in no row."
        for name, it in binned.items()
        if it.lost
    ]
    return [note for note, applies in notes.items() if applies] + gaps
