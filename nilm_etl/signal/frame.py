"""The cheap pass over a block: where each cycle lies and its levels. Waves are made on demand."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.jit import scanning_kernel
from nilm_etl.signal.columns import Flag
from nilm_etl.signal.crossings import LONGEST_BRIDGED_CYCLES, find_cycles
from nilm_etl.signal.ends import Samples, continued
from nilm_etl.signal.flat_tops import mark_flat_tops
from nilm_etl.signal.levels import I_RMS, LEVEL_COUNT, POWER, V_RMS, measure
from nilm_etl.signal.resampling import Weights, resample, weights_for
from nilm_etl.signal.simd import SIMD_WIDTH
from nilm_etl.signal.sinc import edge_table
from nilm_etl.signal.supply import SHORT_CYCLES, Supply, as_samples

# Cycles this many periods inside a block's ends are the same in any block.
FRAME_MARGIN_CYCLES = LONGEST_BRIDGED_CYCLES + 3

# Phase error and noise can take an idle or purely reactive load this far below zero.
_PHASE_ERROR_SHARE, _NOISE_W = 0.05, 0.5

_DIP = 0.9  # of the supply's voltage, as in EN 50160
_LEAST_SWING = 0.1 * 2**0.5  # of the RMS voltage, in a quarter period. With less, the supply is interrupted
_DROPOUT, _REVERSED_PROBE = int(Flag.DROPOUT), int(Flag.REVERSED_PROBE)


@dataclass(frozen=True)
class Frame:
    """Every cycle of a block. The properties give each cycle's seconds, hertz, volts, amps and watts.

    Attributes
    ----------
    sample_rate : float
        Samples a second.
    starts, stops : ndarray
        In samples from the recording's start, with fractions.
    levels : ndarray of shape (cycles, 5)
        RMS volts, RMS amps, watts, peak amps and peak-to-peak amps.
    flags : ndarray
        The bits of `Flag`.
    """

    sample_rate: float
    starts: np.ndarray
    stops: np.ndarray
    levels: np.ndarray
    flags: np.ndarray
    _samples: Samples
    _weights: Weights

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def offset_s(self) -> np.ndarray:
        return np.maximum(self.starts, 0) / self.sample_rate

    @property
    def frequency_hz(self) -> np.ndarray:
        return self.sample_rate / (self.stops - self.starts)

    @property
    def v_rms(self) -> np.ndarray:
        return self.levels[:, V_RMS]

    @property
    def i_rms(self) -> np.ndarray:
        return self.levels[:, I_RMS]

    @property
    def active_power_w(self) -> np.ndarray:
        return self.levels[:, POWER]

    def starting_within(self, samples: tuple[int, int] | None) -> np.ndarray:
        """Whether each cycle starts between these samples of the recording; with None, all do."""
        first, stop = samples or (0, np.inf)
        before_stop = self.starts < float(stop)
        return before_stop & (self.starts >= float(first)) if first > 0 else before_stop

    def clear_energy(self, which: np.ndarray) -> int:
        """The chosen cycles' energy where its sign is beyond doubt, in milliwatt-cycles.

        It is a whole number, so that a recording's sum is the same however it is cut into blocks.
        """
        return _clear_energy(self.levels, self.flags, which)

    def has_flat_top(self) -> np.ndarray:
        """Whether each cycle's voltage or current is cut flat: a wider test than that of `Flag.CLIPPED`."""
        is_cut = np.zeros(len(self), bool)
        mark_flat_tops(self._samples, self.starts, self.stops, float(self.sample_rate), is_cut)
        return is_cut

    def reverse_probe(self) -> None:
        """Invert the current."""
        self.levels[:, POWER] *= -1
        self.flags[:] ^= _REVERSED_PROBE

    def waves(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Aligned waves of the chosen cycles."""
        starts, stops = np.ascontiguousarray(self.starts[which]), np.ascontiguousarray(self.stops[which])
        return resample(self._samples, starts, stops, self.flags[which] & _REVERSED_PROBE, self._weights)


def frame_cycles(voltage: ArrayLike, current: ArrayLike, supply: Supply, *, first_sample: int = 0) -> Frame:
    """Find and measure the cycles of one block, with the sensor's own sign.

    Arrays of float32 are not copied, so they must not change while the frame is in use.

    Parameters
    ----------
    voltage, current : array_like
        Volts and amps: flat, and of one length.
    supply : Supply
        From `survey`, and the same for all blocks of the channel.
    first_sample : int
        Where the block begins, in samples from the recording's start.

    Returns
    -------
    Frame
    """
    volts, amps = as_samples(voltage, current)
    starts, stops, _ = cycles = _find_cycles(volts, supply, int(first_sample))
    weights = weights_for(supply.nominal_period)
    samples = continued(volts, amps, int(first_sample), weights.half + SIMD_WIDTH + 2, supply.period, cycles)
    levels, flags = np.empty((len(starts), LEVEL_COUNT)), np.empty(len(starts), np.uint8)
    measure(samples, *cycles, edge_table(), weights.half, _DIP * supply.v_rms, levels, flags)
    return Frame(supply.sample_rate, starts, stops, levels, flags, samples, weights)


def _find_cycles(
    volts: np.ndarray, supply: Supply, first_sample: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if first_sample == 0 and supply.period <= volts.size < SHORT_CYCLES * supply.period:
        # With no room from crossing to crossing, the one cycle runs on into the periodic extension.
        count = max(1, int((volts.size + 0.5 - supply.first_crossing) / supply.period))
        bounds = supply.first_crossing + supply.period * np.arange(count + 1)
        return bounds[:-1], bounds[1:], np.zeros(count, bool)
    return find_cycles(volts, first_sample, supply.period, supply.nominal_period, _LEAST_SWING * supply.v_rms)


@scanning_kernel
def _clear_energy(levels: np.ndarray, flags: np.ndarray, which: np.ndarray) -> int:
    total = 0
    for cycle in range(flags.size):
        doubt_w = max(_PHASE_ERROR_SHARE * levels[cycle, V_RMS] * levels[cycle, I_RMS], _NOISE_W)
        if which[cycle] and not flags[cycle] & _DROPOUT and abs(levels[cycle, POWER]) > doubt_w:
            total += int(np.rint(1000 * levels[cycle, POWER]))
    return total
