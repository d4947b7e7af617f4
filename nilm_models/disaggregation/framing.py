"""Samples in chunks of any size become the very cycles that the whole recording would give."""

from dataclasses import dataclass

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.signal import FRAME_MARGIN_CYCLES, SURVEY_SECONDS, Flag, Frame, Supply, frame_cycles, survey

_LEAST_NEW_S = 0.25
_SURVEYED_S = 1.0


@dataclass(frozen=True)
class Block:
    """The usable cycles that are new in a frame, with their times on the stream's clock."""

    frame: Frame
    rows: np.ndarray
    start_s: np.ndarray
    stop_s: np.ndarray


class Framer:
    """One channel's unbroken samples, of which the first was taken at `start_s`."""

    def __init__(self, sample_rate: float, mains_frequency: float | None, kind: str, start_s: float) -> None:
        self._rate, self._frequency, self._kind, self._start_s = sample_rate, mains_frequency, kind, start_s
        self._supply: Supply | None = None
        self._chunks = [np.empty((2, 0), np.float32)]
        self._first = self._framed = self._count = self._skipped = 0

    def feed(self, voltage: np.ndarray, current: np.ndarray, *, final: bool = False) -> Block | None:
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
        """Pass over seconds without mains. `survey` explains why, if there are too many."""
        length = int(_SURVEYED_S * self._rate)
        while self._supply is None and (final or self._count >= length):
            volts, amps = self._chunks[0][:, :length]
            try:
                self._supply = survey(
                    volts, amps, self._rate, mains_frequency=self._frequency, kind=self._kind
                )
            except InputError:
                self._skipped += volts.size
                self._chunks, self._count = [self._chunks[0][:, volts.size :]], self._count - volts.size
                if self._skipped >= SURVEY_SECONDS * self._rate or (final and self._count < length / 5):
                    raise
        return self._supply

    def _frame(self, supply: Supply, final: bool) -> Block:
        samples = self._chunks[0]
        frame = frame_cycles(samples[0], samples[1], supply, first_sample=self._first)
        stop = self._count if final else max(self._count - _margin(supply), self._framed)
        new = (np.maximum(frame.starts, 0) >= self._framed) & (np.maximum(frame.starts, 0) < stop)
        rows = np.flatnonzero(new & (frame.flags & Flag.DROPOUT == 0))
        starts, stops = frame.starts[rows], frame.stops[rows]
        # The parts of a cycle at a recording's ends were measured too, so their energy counts.
        if len(rows) and self._framed == 0 and starts[0] < 1.02 * supply.period:
            starts[0] = 0
        if len(rows) and final and self._count - stops[-1] < 1.02 * supply.period:
            stops[-1] = self._count
        first = max(stop - _margin(supply), self._first)
        self._chunks, self._first, self._framed = [samples[:, first - self._first :].copy()], first, stop
        start_s = self._start_s + self._skipped / self._rate
        return Block(frame, rows, start_s + starts / self._rate, start_s + stops / self._rate)


def _margin(supply: Supply) -> int:
    return int(1.1 * FRAME_MARGIN_CYCLES * supply.period)
