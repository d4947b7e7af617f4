"""Pair one circuit's switchings into runs, and book each when it ends.

Each on step opens a part, which is one constant current of a run. `stopping` deals with the off steps.
"""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nilm_etl.core.jit import scanning_helper, scanning_kernel
from nilm_models.disaggregation.engine.book import MOST_OPEN_PARTS, Book, Record
from nilm_models.disaggregation.engine.booking import name_of, open_w
from nilm_models.disaggregation.engine.loads import name_as_usual_stage, note_start, recognise
from nilm_models.disaggregation.engine.matching import (
    is_another,
)
from nilm_models.disaggregation.engine.runs import (
    ALIKE,
    open_part,
    resume,
)
from nilm_models.disaggregation.engine.stages import name_as_stage
from nilm_models.disaggregation.engine.stopping import take_off_step
from nilm_models.disaggregation.engine.switchings import SWITCHING, distance
from nilm_models.disaggregation.engine.watching import (
    abandon,
    check_floor,
    end_all,
    is_doubted,
    is_swing,
    seems_gone,
    watch,
)


def follow(book: Book, switchings: np.ndarray, rows: range, until_s: float, *, ends: bool) -> np.ndarray:
    """Take in these rows of the switchings, and return the events. The book must have room.

    Events may get their runs' names. Nothing else has switched before `until_s`, and `ends` says that the
    recording stops there.
    """
    events = np.empty(3 * len(rows), SWITCHING)
    return events[: _follow(book, switchings, rows.start, rows.stop, float(until_s), ends, events)]


def take_opening(book: Book, running: np.ndarray) -> Book:
    """Open a part for each load that was on when the recording began."""
    if len(running):
        book = book.with_room(len(running))
        follow(book, running, range(len(running)), running["time_s"][0], ends=False)
    return book


def _pairing_kernel() -> Callable[..., int]:
    """Numba's cache watches only a kernel's own file and its closure, so that holds the helpers' checksum."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    checksum = zlib.crc32(b"".join(source for source in sources if b"core.jit" in source))

    @scanning_kernel
    def follow_rows(
        book: Book,
        switchings: np.ndarray,
        row: int,
        stop: int,
        until_s: float,
        ends: bool,
        events: np.ndarray,
    ) -> int:
        count = 0 * checksum
        while row < stop:
            events[count] = switchings[row]
            row += 1
            while row < stop and events[count].on and switchings[row].whole:
                if _is_running(book, switchings[row]):
                    break
                # That was a start winding, which has dropped out.
                events[count] = switchings[switchings[row].whole]
                row += 1
            count += _take(book, events[count:])
        watch(book, until_s)
        if ends:
            end_all(book, until_s)
        return count

    return follow_rows


_follow = _pairing_kernel()


@scanning_helper
def _take(book: Book, events: np.ndarray) -> int:
    """Take in the first of `events`, and count the events that it makes."""
    step, state, count = events[0], book.state[0], 1
    watch(book, step.time_s)
    if not step.is_inferred and is_swing(book, step):
        return 0
    load = recognise(book, step)
    if state.open >= MOST_OPEN_PARTS:
        stalest = 0
        for index, part in enumerate(book.open[: state.open]):
            stalest = index if part.carried_s < book.open[stalest].carried_s else stalest
        abandon(book, stalest, step.time_s)
    if step.on:
        if not step.is_inferred:
            check_floor(book, step.base, step.mains_after_w - step.power_w, step.time_s)
        _take_on_step(book, step, load)
    else:
        if load >= 0:
            name_as_usual_stage(book.loads[load], step)
        count = take_off_step(book, events)
        check_floor(book, step.base, step.mains_after_w, step.time_s)
    state.background_w = step.mains_after_w - open_w(book)
    state.watched = max(state.watched, int(np.ceil(step.steady_s)))
    for part in book.open[: state.open]:
        if not is_doubted(part, step.time_s):
            part.carried_s = max(part.carried_s, step.steady_s)
    return 0 if step.is_inferred else count


@scanning_helper
def _is_running(book: Book, step: Record) -> bool:
    """Whether an off step looks like one of the open parts."""
    nearest = np.inf
    for part in book.open[: book.state[0].open]:
        nearest = min(nearest, distance(part.amps, step.wave[1]))
    return nearest <= ALIKE


@scanning_helper
def _take_on_step(book: Book, step: Record, load: int) -> None:
    state = book.state[0]
    for index, part in enumerate(book.open[: state.open]):
        is_again = not is_another(part, step) and distance(part.amps, step.wave[1]) <= ALIKE
        if is_again and seems_gone(book, part, step.time_s):
            abandon(book, index, step.time_s)  # if it comes on again, it had gone off
            break
    is_stage, is_alone, known = name_as_stage(book, step), True, book.loads[load]
    if load >= 0 and is_stage and step.predicted != known.predicted:
        known.staged, known.appliance = known.staged * (known.appliance == step.predicted) + 1, step.predicted
    elif load >= 0 and not is_stage:
        is_stage = name_as_usual_stage(known, step)
    for part in book.open[: state.open]:
        is_alone &= name_of(part) != step.predicted
    state.background_w = step.mains_after_w - max(step.power_w, 0.0) - open_w(book)
    part = book.open[open_part(book, step, step.time_s)]
    part.is_stage, part.runs_alone = is_stage, load >= 0 and note_start(known, is_alone)
    resume(book, part)
