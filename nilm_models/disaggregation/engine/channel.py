"""One channel of a stream: samples in chunks of any size in, and the events of the whole out."""

import math
from collections.abc import Callable
from copy import deepcopy

import numpy as np

from nilm_etl.mains.seconds import (
    JOULES,
    LONGEST_BRIDGED_GAP_S,
    RECORDED,
    SUM_COUNT,
    SoundCycles,
)
from nilm_etl.mains.steps import NO_STEPS, StepFinder, joined
from nilm_models.disaggregation.engine.booking import Book
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.engine.pairing import follow
from nilm_models.disaggregation.engine.switchings import first_undecided, switchings_of

PowerObserver = Callable[[np.ndarray, np.ndarray], None]


class Channel:
    """Its methods return the switchings that have become events. All before `decided_s` have been given."""

    def __init__(self, namer: Namer, min_step_w: float, observe: PowerObserver | None) -> None:
        self.book, self.decided_s, self.recorded_to_s = Book.empty(len(namer.names)), -np.inf, -np.inf
        self._namer, self._min_step_w, self._observe = namer, min_step_w, observe
        self.finder: StepFinder | None = None
        self.held = NO_STEPS

    def add(self, cycles: SoundCycles | None, framed_s: float) -> list[np.ndarray]:
        """Cycles of a time that an earlier recording has covered are left out."""
        found = []
        for part in () if cycles is None else cycles.unbroken_parts(self.recorded_to_s):
            found += self.skip_to(part.start_s[0]) + self._add_unbroken(part)
        return found + self.skip_to(framed_s)

    def skip_to(self, time_s: float) -> list[np.ndarray]:
        """There are no more cycles before this time."""
        if time_s - self.recorded_to_s <= LONGEST_BRIDGED_GAP_S:
            return []
        found, self.decided_s = self.end(), time_s
        return found

    def end(self) -> list[np.ndarray]:
        """Decide what is left, and end the runs: nothing is known of the time that follows."""
        if self.finder is None:
            return []
        steps, self.finder = joined([self.held, self.finder.find(final=True)]), None
        self.held, self.decided_s = NO_STEPS, self.recorded_to_s
        return self._follow(steps, ends=True)

    def book_if_ended(self) -> Book:
        """A copy of the book, as it would be if the recording stopped here with no further switching."""
        book = deepcopy(self.book.with_room(0))
        if self.finder is not None:
            follow(
                book, switchings_of(NO_STEPS, self._min_step_w)[0], range(0), self.recorded_to_s, ends=True
            )
        return book

    def _add_unbroken(self, cycles: SoundCycles) -> list[np.ndarray]:
        if self.finder is None:
            self.finder = StepFinder(self._min_step_w)
            self.book.begin(cycles.start_s[0])
        self.recorded_to_s = float(cycles.stop_s[-1])
        first, stop = math.floor(cycles.start_s[0]), math.floor(self.recorded_to_s) + 1
        cycles.add_to(sums := np.zeros((SUM_COUNT, stop - first)), first)
        self.book = self.book.covering(first, stop)
        self.book.measure(first, sums[RECORDED], sums[JOULES])
        self.book.note_export(self.recorded_to_s)
        if self._observe is not None:
            self._observe(cycles.start_s, cycles.frame.active_power_w[cycles.rows])
        steps = joined([self.held, self.finder.add(cycles)])
        count = first_undecided(steps, self.finder.decided_s) if len(steps) else 0
        self.held = steps[count:]
        self.decided_s = float(self.held["offset_s"][0]) if len(self.held) else self.finder.decided_s
        return self._follow(steps[:count], ends=False)

    def _follow(self, steps: np.ndarray, *, ends: bool) -> list[np.ndarray]:
        switchings, count = switchings_of(steps, self._min_step_w)
        if count:
            self._namer.name(switchings)
        self.book = self.book.with_room(count)
        rows = follow(self.book, switchings, range(count), self.decided_s, ends=ends)
        return [switchings[rows]] if count else []
