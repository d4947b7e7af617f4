"""One channel of a stream: its cycles go into its book at once, and its steps wait until they are decided."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np

from nilm_etl.mains.seconds import JOULES, LONGEST_BRIDGED_GAP_S, RECORDED, SUM_COUNT, SoundCycles
from nilm_etl.mains.steps import NO_STEPS, StepFinder, joined
from nilm_etl.mains.windows import WINDOW
from nilm_models.disaggregation.engine.book import Book
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.engine.openings import already_running
from nilm_models.disaggregation.engine.pairing import follow, take_opening
from nilm_models.disaggregation.engine.spanning import ONE_LOAD_S
from nilm_models.disaggregation.engine.switchings import SWITCHING, first_undecided

NO_SWITCHINGS = np.zeros(0, SWITCHING)

# Steps that follow each other closely for longer than the first are divided at a lull of the second. Only
# the legs of a soft start lie further apart.
_FLURRY_S, _SHARP_LOAD_S = 3.0, 0.1

PowerObserver = Callable[[np.ndarray, np.ndarray], None]


class Channel:
    """Every step before `found_s` has been found, and those before `decided_s` are in the book."""

    def __init__(
        self, namer: Namer, is_alone: bool, min_step_w: float, observe: PowerObserver | None
    ) -> None:
        """`is_alone` says that the site has no other channel."""
        self.book, self._namer, self._is_alone = Book.empty(len(namer.names)), namer, is_alone
        self._openings: dict[float, np.ndarray] = {}  # by each stretch's start, until `follow` is next called
        self.decided_s = self.found_s = self.recorded_to_s = -np.inf
        self.finder: StepFinder | None = None
        self.held = NO_STEPS
        # The start and stop of each unbroken stretch that the book has not ended. One that goes on stops at
        # infinity, and one that the book has begun starts at minus infinity.
        self.stretches: list[list[float]] = []
        self._min_step_w, self._observe = min_step_w, observe

    def add(self, cycles: SoundCycles | None, framed_s: float) -> None:
        """Cycles of a time that an earlier recording has covered are left out."""
        for part in () if cycles is None else cycles.unbroken_parts(self.recorded_to_s):
            self.skip_to(part.start_s[0])
            self._add_unbroken(part)
        self.skip_to(framed_s)

    def skip_to(self, time_s: float) -> None:
        """There are no more cycles before this time."""
        if time_s - self.recorded_to_s > LONGEST_BRIDGED_GAP_S:
            self.end()
            self.found_s = time_s

    def end(self) -> None:
        """Nothing is known of the time that follows, so the runs end."""
        if self.finder is not None:
            self._hold(self.finder.find(final=True))
            self.finder = None
            self.found_s = self.stretches[-1][1] = self.recorded_to_s

    def decidable_s(self, time_s: float) -> float:
        """The latest time up to this one at which its steps can be divided, with no start cut in two."""
        times_s, time_s = self.held["offset_s"], min(time_s, self.found_s)
        if not (count := int(times_s.searchsorted(time_s))):
            return time_s
        next_s = times_s[count] if count < len(times_s) else self.found_s
        if count < len(times_s) and first_undecided(self.held[: count + 1], next_s) == count:
            return time_s
        first = first_undecided(self.held[:count], next_s)
        return time_s if first == count else float(times_s[first])

    def take_steps(self, time_s: float) -> np.ndarray:
        """Those before this time, which `follow` must then be given as switchings."""
        count = self.held["offset_s"].searchsorted(time_s)
        steps, self.held = self.held[:count], self.held[count:]
        self.decided_s = max(self.decided_s, min(time_s, self.found_s))
        return steps

    def follow(self, switchings: np.ndarray, count: int) -> np.ndarray:
        """Book the first `count` of these named switchings, and return those that are events."""
        self.book, events = _through(
            self.book, self.stretches, self._openings, switchings, count, self.decided_s
        )
        return events

    def if_followed(self, switchings: np.ndarray, count: int) -> tuple[Book, np.ndarray]:
        """The book and the events as they would be after `follow`. Nothing is changed."""
        copies = deepcopy((self.book, self.stretches, self._openings))
        return _through(*copies, switchings, count, self.decided_s)

    def book_if_ended(self) -> Book:
        """A copy of the book, as it would be if the recording stopped here with no further switching."""
        stretches = [[start_s, min(stop_s, self.recorded_to_s)] for start_s, stop_s in self.stretches]
        return _through(deepcopy(self.book), stretches, {}, NO_SWITCHINGS, 0, np.inf)[0]

    def _add_unbroken(self, cycles: SoundCycles) -> None:
        if self.finder is None:
            self.finder = StepFinder(self._min_step_w)
            self.stretches.append([float(cycles.start_s[0]), np.inf])
        self.recorded_to_s = float(cycles.stop_s[-1])
        first, stop = math.floor(cycles.start_s[0]), math.floor(self.recorded_to_s) + 1
        cycles.add_to(sums := np.zeros((SUM_COUNT, stop - first)), first)
        self.book = self.book.covering(first, stop)
        self._measure(first, sums)
        self.book.note_export(self.recorded_to_s)
        if self._observe is not None:
            self._observe(cycles.start_s, cycles.frame.active_power_w[cycles.rows])
        is_new = len(self.finder.series.time_s) < WINDOW
        steps, self.found_s = self.finder.add(cycles), self.finder.decided_s
        if is_new and len(times_s := self.finder.series.time_s) >= WINDOW:
            first_cycles = self.finder.waves(0, WINDOW), 1 / float(np.median(np.diff(times_s[:WINDOW])))
            start_s = self.stretches[-1][0]
            start_s = start_s if start_s > -np.inf else float(self.book.state["recorded_from_s"][0])
            self._open(*first_cycles, start_s)
        self._hold(steps)

    def _measure(self, first_second: int, sums: np.ndarray) -> None:
        self.book.measure(first_second, sums[RECORDED], sums[JOULES])

    def _open(self, waves: np.ndarray, frequency_hz: float, start_s: float) -> None:
        """With the first cycles of a stretch."""
        if self._is_alone:
            self._openings[start_s] = already_running(self._namer, waves, frequency_hz, start_s)

    def _hold(self, steps: np.ndarray) -> None:
        self.held = joined([self.held, steps])


def decidable_s(channels: Sequence[Channel], least_s: float) -> float:
    """The latest time at which all channels' steps can be divided, with no load across them cut in two.

    It is not before `least_s`, so that one channel cannot hold up the others for long.
    """
    found_s = min(channel.found_s for channel in channels)
    time_s = _calm_s(channels, found_s, ONE_LOAD_S * (len(channels) > 1))
    if time_s < found_s - _FLURRY_S:
        time_s = _calm_s(channels, found_s, _SHARP_LOAD_S)
    return max(time_s, least_s)


def _calm_s(channels: Sequence[Channel], until_s: float, apart_s: float) -> float:
    """The latest time that cuts no start in two, and has no step within `apart_s` before it."""
    while True:
        time_s = min(channel.decidable_s(until_s) for channel in channels)
        for times_s in (channel.held["offset_s"] for channel in channels if len(channel.held)):
            time_s = times_s[times_s > until_s - apart_s].min(initial=time_s)
        if time_s >= until_s:
            return until_s
        until_s = time_s


def _through(
    book: Book,
    stretches: list[list[float]],
    openings: dict[float, np.ndarray],
    switchings: np.ndarray,
    count: int,
    until_s: float,
) -> tuple[Book, np.ndarray]:
    """Follow the stretches up to this time, and take from the list those that end."""
    events, first = [NO_SWITCHINGS], 0
    while stretches and stretches[0][0] <= until_s:
        start_s, stop_s = stretches[0]
        if start_s > -np.inf:
            book.begin(start_s)
        if openings:
            book = take_opening(book, openings.pop(book.state["recorded_from_s"][0], NO_SWITCHINGS))
        stop = int(switchings["time_s"][:count].searchsorted(stop_s))
        book, ends = book.with_room(stop - first), stop_s <= until_s
        events.append(follow(book, switchings, range(first, stop), min(stop_s, until_s), ends=ends))
        if not ends:
            stretches[0][0] = -np.inf
            break
        first = stop
        del stretches[0]
    return book, np.concatenate(events, dtype=SWITCHING) if count else NO_SWITCHINGS
