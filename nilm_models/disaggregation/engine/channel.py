"""One channel of a stream: samples in chunks of any size in, and the events of the whole out."""

import math
from collections.abc import Callable
from copy import deepcopy

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.mains.seconds import (
    JOULES,
    LONGEST_BRIDGED_GAP_S,
    RECORDED,
    SUM_COUNT,
    SoundCycles,
    sound_cycles,
)
from nilm_etl.mains.steps import NO_STEPS, StepFinder, joined
from nilm_etl.signal import FRAME_MARGIN_CYCLES, Supply, frame_cycles, survey
from nilm_models.disaggregation.engine.booking import Book
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.engine.pairing import follow
from nilm_models.disaggregation.engine.switchings import first_undecided, switchings_of

_LEAST_NEW_S = 0.25  # less is not worth framing the margin again
_SURVEYED_S = 1.0
_LEAST_SURVEYED_S = 0.2  # what is left at the end must be this long to say why there is no mains

PowerObserver = Callable[[np.ndarray, np.ndarray], None]


class Framer:
    """One channel's unbroken samples, of which the first was taken at `start_s`."""

    def __init__(self, sample_rate: float, mains_frequency: float | None, kind: str, start_s: float) -> None:
        self.problem: str | None = None  # why no mains has been found
        self._rate, self._frequency, self._kind, self._start_s = sample_rate, mains_frequency, kind, start_s
        self._supply: Supply | None = None
        self._chunks = [np.empty((2, 0), np.float32)]
        self._first = self._framed = self._count = self._skipped = self._energy = 0

    @property
    def framed_s(self) -> float:
        """Every cycle that starts before this time has been given."""
        return self._start_s + (self._skipped + self._framed) / self._rate

    def feed(self, voltage: np.ndarray, current: np.ndarray, *, final: bool = False) -> SoundCycles | None:
        held = self._count - self._first
        self._count += voltage.size
        if not final and self._count - self._framed < self._wanted():
            self._chunks.append(np.stack([voltage, current]))
            return None
        samples = np.empty((2, held + voltage.size), np.float32)
        np.concatenate(self._chunks, axis=1, out=samples[:, :held])
        samples[0, held:], samples[1, held:] = voltage, current
        self._chunks = [samples]
        supply = self._supply or self._look_for_mains(final)
        return None if supply is None else self._frame(supply, final)

    def _wanted(self) -> float:
        if self._supply is None:
            return _SURVEYED_S * self._rate
        return _margin(self._supply) + _LEAST_NEW_S * self._rate

    def _look_for_mains(self, final: bool) -> Supply | None:
        """Pass over seconds without mains."""
        length = int(_SURVEYED_S * self._rate)
        while self._supply is None and self._count >= (1 if final else length):
            volts, amps = self._chunks[0][:, :length]
            try:
                self._supply = survey(
                    volts, amps, self._rate, mains_frequency=self._frequency, kind=self._kind
                )
                self.problem = None
            except InputError as error:
                if self.problem is None or volts.size >= _LEAST_SURVEYED_S * self._rate:
                    self.problem = str(error)
                self._skipped += volts.size
                self._chunks, self._count = [self._chunks[0][:, volts.size :]], self._count - volts.size
        return self._supply

    def _frame(self, supply: Supply, final: bool) -> SoundCycles:
        samples = self._chunks[0]
        frame = frame_cycles(samples[0], samples[1], supply, first_sample=self._first)
        keep = self._framed, self._count if final else max(self._count - _margin(supply), self._framed)
        if self._kind == "appliance":  # which does not export
            self._energy += frame.clear_energy(frame.starting_within(keep))
            if self._energy < 0:
                frame.reverse_probe()
        first = max(keep[1] - _margin(supply), self._first)
        self._chunks, self._first, self._framed = [samples[:, first - self._first :].copy()], first, keep[1]
        origin_s = self._start_s + self._skipped / self._rate
        return sound_cycles(frame, keep, supply.period, is_last=final, origin_s=origin_s)


class Channel:
    """Its methods return the switchings that have become events. All before `decided_s` have been given."""

    def __init__(self, namer: Namer, min_step_w: float, observe: PowerObserver | None) -> None:
        self.book, self.decided_s, self.recorded_to_s = Book.empty(len(namer.names)), -np.inf, -np.inf
        self._namer, self._min_step_w, self._observe = namer, min_step_w, observe
        self._finder: StepFinder | None = None
        self._held = NO_STEPS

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
        if self._finder is None:
            return []
        steps, self._finder = joined([self._held, self._finder.find(final=True)]), None
        self._held, self.decided_s = NO_STEPS, self.recorded_to_s
        return self._follow(steps, ends=True)

    def book_if_ended(self) -> Book:
        """A copy of the book, as it would be if the recording stopped where it has been decided."""
        book = deepcopy(self.book.with_room(0))
        if self._finder is not None:
            follow(book, switchings_of(NO_STEPS, self._min_step_w)[0], range(0), self.decided_s, ends=True)
        return book

    def _add_unbroken(self, cycles: SoundCycles) -> list[np.ndarray]:
        if self._finder is None:
            self._finder = StepFinder(self._min_step_w)
            self.book.begin(cycles.start_s[0])
        self.recorded_to_s = float(cycles.stop_s[-1])
        first, stop = math.floor(cycles.start_s[0]), math.floor(self.recorded_to_s) + 1
        cycles.add_to(sums := np.zeros((SUM_COUNT, stop - first)), first)
        self.book = self.book.covering(first, stop)
        self.book.measure(first, sums[RECORDED], sums[JOULES])
        self.book.note_export(self.recorded_to_s)
        if self._observe is not None:
            self._observe(cycles.start_s, cycles.frame.active_power_w[cycles.rows])
        steps = joined([self._held, self._finder.add(cycles)])
        count = first_undecided(steps, self._finder.decided_s) if len(steps) else 0
        self._held = steps[count:]
        self.decided_s = float(self._held["offset_s"][0]) if len(self._held) else self._finder.decided_s
        return self._follow(steps[:count], ends=False)

    def _follow(self, steps: np.ndarray, *, ends: bool) -> list[np.ndarray]:
        switchings, count = switchings_of(steps, self._min_step_w)
        if count:
            self._namer.name(switchings)
        self.book = self.book.with_room(count)
        rows = follow(self.book, switchings, range(count), self.decided_s, ends=ends)
        return [switchings[rows]] if count else []


def _margin(supply: Supply) -> int:
    return int(1.1 * FRAME_MARGIN_CYCLES * supply.period)
