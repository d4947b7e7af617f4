"""The first and last seconds of a recording, cycle by cycle, so that the detector can run across two files.

A wave for every cycle would be too large. Cycles of about one power share their mean wave, and each gets
its own power and voltage back when the edge is read.
"""

import struct
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from nilm_etl.mains.compression import rounded, shuffled, unshuffled
from nilm_etl.mains.steps import PowerSeries, StepFinder
from nilm_etl.mains.windows import HISTORY, WINDOW
from nilm_etl.signal import POINTS

HEAD_CYCLES = 360  # holds the longest transient, or the longest overlap that a fast clock causes
_WARM_UP_CYCLES = 120  # until then the detector knows too little of what went before
_MOST_WAVES = 10  # enough for two switchings with their transients
_LEAST_SPLIT_W = 8.0  # groups of cycles that differ by less share a wave
_SPLIT_ABOVE_NOISE = 4.0

# The first cycle's time, the boundary, the counts of cycles and waves, the waves' units, and `Edge.extent`.
_HEADER = struct.Struct("<ddii2f4f")
_SECONDS_GRAIN, _WATTS_GRAIN, _VOLTS_GRAIN = 2.0**-17, 2.0**-3, 2.0**-4
_LEVEL_COUNT = 6


@dataclass(frozen=True)
class Edge:
    """A recording's own steps can be trusted after its head's `boundary_s`, and before its tail's."""

    packed: bytes

    @cached_property
    def boundary_s(self) -> float:
        return _HEADER.unpack_from(self.packed)[1]

    @property
    def extent(self) -> tuple[float, ...]:
        """The least and the most active power, then non-active, where a step could yet be found."""
        return _HEADER.unpack_from(self.packed)[6:]

    def series(self) -> PowerSeries:
        spacing_s, active, nonactive, volts, switching, _ = self._levels()
        time_s = _HEADER.unpack_from(self.packed)[0] + np.cumsum(spacing_s)
        return PowerSeries(time_s, active + 1j * nonactive, volts, switching > 0)

    def waves(self) -> np.ndarray:
        """One for each cycle. In a tail, they are right only from a window before the boundary."""
        _, _, cycles, count, *units = _HEADER.unpack_from(self.packed)[:6]
        _, active, _, v_rms, _, group = self._levels()
        means = unshuffled(self.packed[_HEADER.size + 4 * _LEVEL_COUNT * cycles :], np.dtype("<f2"), 2)
        waves = (means.reshape(count, 2, POINTS) * np.array(units)[:, None])[group.astype(int)]
        return with_levels(waves, v_rms, active)

    def _levels(self) -> np.ndarray:
        size = 4 * _LEVEL_COUNT * _HEADER.unpack_from(self.packed)[2]
        levels = unshuffled(self.packed[_HEADER.size : _HEADER.size + size], np.dtype("<f4"), 4)
        return levels.reshape(_LEVEL_COUNT, -1).astype(float)


def head_of(finder: StepFinder, steps: np.ndarray) -> Edge:
    """From a finder that has forgotten nothing yet, and the steps that it has given.

    The boundary is infinite if the finder never got past it. The head then holds all of its cycles.
    """
    time_s, count = finder.series.time_s, len(finder.series.time_s)
    early = steps[np.searchsorted(time_s, steps["offset_s"]) < _WARM_UP_CYCLES]
    boundary = max([_WARM_UP_CYCLES, *(np.searchsorted(time_s, early["steady_s"]) + WINDOW)])
    if boundary > min(finder.cursor, count - 1):
        return _pack(finder, 0, 0, count, np.inf)
    return _pack(finder, 0, 0, min(max(HEAD_CYCLES, boundary + 4 * WINDOW), count), time_s[boundary])


def tail_of(finder: StepFinder) -> Edge:
    """From a finder that has been given its last cycles, but has not been told so."""
    first, first_wave = max(finder.cursor - HISTORY, 0), max(finder.cursor - WINDOW, 0)
    return _pack(finder, first, first_wave, len(finder.series.time_s), finder.decided_s)


def with_levels(waves: np.ndarray, v_rms: np.ndarray, active_w: np.ndarray) -> np.ndarray:
    """Give each of these copies of a shared wave its own voltage and power, in place."""
    volts, amps = waves[:, 0], waves[:, 1]
    volts *= (v_rms / np.sqrt(np.mean(volts**2, axis=1)))[:, None]
    amps += volts * ((active_w - np.mean(volts * amps, axis=1)) / v_rms**2)[:, None]
    return waves


def _pack(finder: StepFinder, first: int, first_wave: int, stop: int, boundary_s: float) -> Edge:
    time_s, power, volts, switching = finder.series.cut(first, stop)
    waves, bounds = finder.waves(first_wave, stop), _group_bounds(power[first_wave - first :])
    means = np.stack([waves[low:high].mean(axis=0) for low, high in pairwise(bounds)])
    units = np.maximum(np.abs(means).max(axis=(0, 2)), 1e-6)
    levels = [
        np.diff(rounded(time_s - time_s[0], _SECONDS_GRAIN), prepend=0),
        rounded(power.real, _WATTS_GRAIN),
        rounded(power.imag, _WATTS_GRAIN),
        rounded(volts, _VOLTS_GRAIN),
        switching,
        np.searchsorted(bounds[1:], np.arange(first, stop) - first_wave, "right"),
    ]
    open_va = power[first_wave - first :]
    pairs = (open_va[1:] + open_va[:-1]) / 2 if len(open_va) > 1 else open_va
    extent = pairs.real.min(), pairs.real.max(), pairs.imag.min(), pairs.imag.max()
    header = _HEADER.pack(time_s[0], boundary_s, len(time_s), len(means), *units, *extent)
    return Edge(
        header + shuffled(np.array(levels, "<f4"), 4) + shuffled((means / units[:, None]).astype("<f2"), 2)
    )


def _group_bounds(power: np.ndarray) -> list[int]:
    """Split the cycles, again and again, where that does most to make each group's power uniform."""
    pairs = power[: len(power) // 2 * 2].reshape(-1, 2).mean(axis=1)  # some heaters fire on every other cycle
    noise_w = np.median(np.abs(np.diff(pairs))) if len(pairs) > 2 else 0.0
    bounds = [0, len(pairs)]
    while len(bounds) <= _MOST_WAVES:
        splits = [_best_split(pairs, low, high) for low, high in pairwise(bounds) if high - low > 1]
        gain_w, at = max(splits, default=(0.0, 0))
        if gain_w <= max(_LEAST_SPLIT_W, _SPLIT_ABOVE_NOISE * noise_w):
            break
        bounds = sorted([*bounds, at])
    return [2 * bound for bound in bounds[:-1]] + [len(power)]


def _best_split(pairs: np.ndarray, low: int, high: int) -> tuple[float, int]:
    """The root of the squared error that the best split removes, and where it lies."""
    count, left = high - low, np.arange(1, high - low)
    excess = np.cumsum(pairs[low:high] - pairs[low:high].mean())[:-1]
    gains = np.abs(excess) * np.sqrt(count / (left * (count - left)))
    return float(gains.max()), low + 1 + int(gains.argmax())
