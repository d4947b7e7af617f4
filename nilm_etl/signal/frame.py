"""The cheap pass over a block: where each cycle lies and its levels. Waves are made on demand."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.jit import exact_kernel
from nilm_etl.signal.columns import POINTS, Flag
from nilm_etl.signal.crossings import (
    LONGEST_BRIDGED_CYCLES,
    cycles_between,
    fundamental_filter,
    rising_crossings,
)
from nilm_etl.signal.flat_tops import flat_tops
from nilm_etl.signal.levels import I_RMS, POWER, V_RMS, measure
from nilm_etl.signal.resampling import extend, resample
from nilm_etl.signal.simd import SIMD_WIDTH
from nilm_etl.signal.sinc import edge_table, interpolation_table
from nilm_etl.signal.supply import SHORT_CYCLES, Supply, as_samples

# Cycles this many periods inside a block's ends are the same in any block.
FRAME_MARGIN_CYCLES = LONGEST_BRIDGED_CYCLES + 3

# Phase error and noise can take an idle or purely reactive load this far below zero.
_PHASE_ERROR_SHARE, _NOISE_W = 0.05, 0.5

_DIP = 0.9  # of the supply's voltage, as in EN 50160
_INTERRUPTION = 0.1
_DROPOUT, _VOLTAGE_DIP, _REVERSED_PROBE = int(Flag.DROPOUT), int(Flag.VOLTAGE_DIP), int(Flag.REVERSED_PROBE)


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
    _voltage: np.ndarray
    _current: np.ndarray
    _origin: int
    _table: np.ndarray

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
        return (np.maximum(self.starts, 0) >= first) & (self.starts < stop)

    def clear_energy(self, which: np.ndarray) -> int:
        """The chosen cycles' energy where its sign is beyond doubt, in milliwatt-cycles.

        It is a whole number, so that a recording's sum is the same however it is cut into blocks.
        """
        return _clear_energy(self.levels, self.flags, which)

    def has_flat_top(self) -> np.ndarray:
        """Whether each cycle's voltage or current is cut flat: a wider test than that of `Flag.CLIPPED`."""
        signals = self._voltage, self._current
        return flat_tops(*signals, self.starts, self.stops, self._origin, float(self.sample_rate))

    def reverse_probe(self) -> None:
        """Invert the current."""
        self.levels[:, POWER] *= -1
        self.flags[:] ^= _REVERSED_PROBE

    def waves(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Aligned waves of the chosen cycles."""
        polarity = np.where(self.flags[which] & _REVERSED_PROBE, -1.0, 1.0)
        starts, stops = self.starts[which] - self._origin, self.stops[which] - self._origin
        return resample(self._voltage, self._current, starts, stops, polarity, self._table)


def frame_cycles(voltage: ArrayLike, current: ArrayLike, supply: Supply, *, first_sample: int = 0) -> Frame:
    """Find and measure the cycles of one block, with the sensor's own sign.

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
    starts, stops, bridged = _find_cycles(volts, supply, int(first_sample))
    table = interpolation_table(max(1.0, round(supply.nominal_period / POINTS, 2)))
    before = table.shape[1] // 2 + SIMD_WIDTH
    overhang = max(0, int(stops[-1]) - first_sample - volts.size) if len(stops) else 0
    regular = (stops - starts)[~bridged]
    first, last = (regular[0], regular[-1]) if len(regular) else (supply.period, supply.period)
    volts, amps = (
        extend(signal, before, before + overhang, first, last, interpolation_table(1.0))
        for signal in (volts, amps)
    )
    origin = first_sample - before
    levels, flags = measure(volts, amps, starts - origin, stops - origin, edge_table())
    _flag_supply_faults(levels, flags, bridged, supply.v_rms)
    return Frame(supply.sample_rate, starts, stops, levels, flags, volts, amps, origin, table)


def _find_cycles(volts: np.ndarray, supply: Supply, first_sample: int) -> tuple[np.ndarray, ...]:
    if first_sample == 0 and supply.period <= volts.size < SHORT_CYCLES * supply.period:
        # With no room from crossing to crossing, the one cycle runs on into the periodic extension.
        count = max(1, int((volts.size + 0.5 - supply.first_crossing) / supply.period))
        bounds = supply.first_crossing + supply.period * np.arange(count + 1)
        return bounds[:-1], bounds[1:], np.zeros(count, bool)
    taps = fundamental_filter(round(supply.nominal_period, 1))
    crossings = rising_crossings(volts, taps, first_sample, _INTERRUPTION * np.sqrt(2) * supply.v_rms)
    return cycles_between(crossings, supply.period, first_sample, first_sample + volts.size)


@exact_kernel
def _flag_supply_faults(levels: np.ndarray, flags: np.ndarray, bridged: np.ndarray, v_rms: float) -> None:
    for cycle in range(flags.size):
        if bridged[cycle]:
            flags[cycle] |= _DROPOUT
        if levels[cycle, V_RMS] < _DIP * v_rms:
            flags[cycle] |= _VOLTAGE_DIP


@exact_kernel
def _clear_energy(levels: np.ndarray, flags: np.ndarray, which: np.ndarray) -> int:
    total = 0
    for cycle in range(flags.size):
        doubt_w = max(_PHASE_ERROR_SHARE * levels[cycle, V_RMS] * levels[cycle, I_RMS], _NOISE_W)
        if which[cycle] and not flags[cycle] & _DROPOUT and abs(levels[cycle, POWER]) > doubt_w:
            total += round(1000 * levels[cycle, POWER])
    return total
