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
from nilm_etl.signal.lanes import LANES
from nilm_etl.signal.levels import I_RMS, POWER, V_RMS, measure
from nilm_etl.signal.resampling import extend, resample
from nilm_etl.signal.sinc import edge_table, interpolation_table
from nilm_etl.signal.supply import SHORT_CYCLES, Supply, as_samples

_POLARITY_REACH = 5
# Cycles this many periods inside a block's ends are the same in any block.
FRAME_MARGIN_CYCLES = LONGEST_BRIDGED_CYCLES + _POLARITY_REACH + 3

_DIP = 0.9  # of the supply's voltage, as in EN 50160
_INTERRUPTION = 0.1
_DROPOUT, _VOLTAGE_DIP, _REVERSED_PROBE = int(Flag.DROPOUT), int(Flag.VOLTAGE_DIP), int(Flag.REVERSED_PROBE)


@dataclass(frozen=True)
class Frame:
    """Every cycle of a block. `starts` and `stops` count samples from the recording's start."""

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

    def waves(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Aligned waves of the chosen cycles."""
        polarity = np.where(self.flags[which] & _REVERSED_PROBE, -1.0, 1.0)
        starts, stops = self.starts[which] - self._origin, self.stops[which] - self._origin
        return resample(self._voltage, self._current, starts, stops, polarity, self._table)


def frame_cycles(voltage: ArrayLike, current: ArrayLike, supply: Supply, *, first_sample: int = 0) -> Frame:
    """Find and measure the cycles in samples that begin `first_sample` into the recording."""
    volts, amps = as_samples(voltage, current)
    starts, stops, bridged = _find_cycles(volts, supply, int(first_sample))
    table = interpolation_table(max(1.0, round(supply.nominal_period / POINTS, 2)))
    before = table.shape[1] // 2 + LANES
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
    if supply.kind == "appliance":
        _correct_polarity(levels, flags, starts, stops)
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
def _correct_polarity(levels: np.ndarray, flags: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
    """An appliance does not export, so clearly negative power around a cycle means a reversed probe."""
    for cycle in range(flags.size):
        reach = (_POLARITY_REACH + 0.5) * (stops[cycle] - starts[cycle])
        margin = 0.0
        for near in range(max(0, cycle - _POLARITY_REACH), min(flags.size, cycle + _POLARITY_REACH + 1)):
            if not flags[near] & _DROPOUT and abs(starts[near] - starts[cycle]) < reach:
                # Phase error and noise can take an idle or purely reactive load a little below zero.
                margin += levels[near, POWER] + max(0.05 * levels[near, V_RMS] * levels[near, I_RMS], 0.5)
        if margin < 0:
            flags[cycle] |= _REVERSED_PROBE
    for cycle in range(flags.size):
        if flags[cycle] & _REVERSED_PROBE:
            levels[cycle, POWER] *= -1
