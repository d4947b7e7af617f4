"""One channel's samples in chunks of any size in, and the cycles of the whole out. It holds only a few."""

import math

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.mains.seconds import SoundCycles, sound_cycles
from nilm_etl.signal import Supply, frame_cycles, survey

_SURVEYED_S = 0.09  # over four periods of any supply, and so more than is held once mains has been found

# A crossing needs half a period on either side, and is looked for in strides of a quarter. A cycle that
# could yet prove the last must wait, as that one is stretched to the end. Longer cycles are dropouts.
_PERIODS_BEFORE, _PERIODS_AFTER = 0.85, 2.15
_LEAST_NEW_S = 0.25  # less is not worth the calls


class Framer:
    """Unbroken samples, of which the first was taken at `start_s`.

    It holds those from `first` until `count`, and has given the cycles that start before `framed`.
    """

    def __init__(
        self, sample_rate: float, mains_frequency: float | None, kind: str, start_s: float, holds_back: bool
    ) -> None:
        self.problem: str | None = None  # why no mains has been found
        self.supply: Supply | None = None
        self.chunks = [np.empty((2, 0), np.float32)]
        self.first = self.framed = self.count = self._energy = 0
        self._least_new = _LEAST_NEW_S * sample_rate * holds_back
        self.surveyed = math.ceil(_SURVEYED_S * sample_rate)
        self._rate, self._frequency, self._kind, self._start_s = sample_rate, mains_frequency, kind, start_s

    @property
    def framed_s(self) -> float:
        """Every cycle that starts before this time has been given."""
        return self._start_s + self.framed / self._rate

    def feed(self, voltage: np.ndarray, current: np.ndarray, *, final: bool = False) -> SoundCycles | None:
        held = self.count - self.first
        self.count += voltage.size
        if not final and self.count - self.framed < self._least_new:
            self.chunks.append(np.stack([voltage, current]))
            return None
        samples = np.empty((2, held + voltage.size), np.float32)
        np.concatenate(self.chunks, axis=1, out=samples[:, :held])
        samples[0, held:], samples[1, held:] = voltage, current
        self.chunks = [samples]
        supply = self.supply or self._look_for_mains(final)
        return None if supply is None else self._frame(supply, final)

    def survey(self, volts: np.ndarray, amps: np.ndarray) -> Supply:
        return survey(volts, amps, self._rate, mains_frequency=self._frequency, kind=self._kind)

    def _look_for_mains(self, final: bool) -> Supply | None:
        """Pass over what holds none."""
        length = self.surveyed
        while self.supply is None and self.count - self.first >= (1 if final else length):
            volts, amps = self.chunks[0][:, :length]
            try:
                self.supply, self.problem = self.survey(volts, amps), None
            except InputError as error:
                if self.problem is None or volts.size == length:  # a scrap at the end says little
                    self.problem = str(error)
                self.first = self.framed = self.first + volts.size
                self.chunks = [self.chunks[0][:, volts.size :]]
        return self.supply

    def _frame(self, supply: Supply, final: bool) -> SoundCycles:
        samples, stop = (
            self.chunks[0],
            self.count - (0 if final else math.ceil(_PERIODS_AFTER * supply.period)),
        )
        frame = frame_cycles(samples[0], samples[1], supply, first_sample=self.first)
        keep = self.framed, max(stop, self.framed)
        if self._kind == "appliance":  # which does not export
            self._energy += frame.clear_energy(frame.starting_within(keep))
            if self._energy < 0:
                frame.reverse_probe()
        first = max(keep[1] - math.ceil(_PERIODS_BEFORE * supply.period), self.first)
        self.chunks, self.first, self.framed = [samples[:, first - self.first :].copy()], first, keep[1]
        return sound_cycles(frame, keep, supply.period, is_last=final, origin_s=self._start_s)
