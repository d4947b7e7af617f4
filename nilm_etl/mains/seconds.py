"""From a frame to its sound cycles, and from those to sums for each second."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import scanning_kernel
from nilm_etl.signal import Flag, Frame
from nilm_etl.signal.levels import I_RMS, POWER, V_RMS

LONGEST_BRIDGED_GAP_S = 5.0  # a logger's pause between files; after a longer one, anything may have switched
LEAST_CLIPPED_S = 0.5  # in one run. A motor's inrush may pass the range for less, and holds little energy

# The rows of an array of sums. Each is an integral over the second's sound cycles.
RECORDED, JOULES, CLIPPED, SQUARED_VOLTS, SQUARED_AMPS = range(5)
SUM_COUNT = 5

_LONGEST_PART_CYCLE = 1.02  # in periods: what can be left over at either end of a recording
_CLIPPED_FLAG = int(Flag.CLIPPED)


class SoundCycles(NamedTuple):
    """Those `rows` of a frame that are new and free of dropouts, and their times."""

    frame: Frame
    rows: np.ndarray
    start_s: np.ndarray
    stop_s: np.ndarray

    def unbroken_parts(self, recorded_to_s: float) -> Iterator["SoundCycles"]:
        """The cycles after `recorded_to_s`, divided at each gap that is too long to bridge."""
        first = int(np.searchsorted(self.stop_s, recorded_to_s, "right"))
        start_s = np.maximum(self.start_s, recorded_to_s)
        gaps = np.flatnonzero(start_s[first + 1 :] - self.stop_s[first:-1] > LONGEST_BRIDGED_GAP_S)
        for stop in [*(first + 1 + gaps), len(start_s)]:
            if first < stop:
                yield SoundCycles(
                    self.frame, self.rows[first:stop], start_s[first:stop], self.stop_s[first:stop]
                )
            first = stop

    def with_flat_tops_clipped(self) -> "SoundCycles":
        """A copy for the sensor's health, in which every cycle that is cut flat has the flag."""
        flags = self.frame.flags | self.frame.has_flat_top() * np.uint8(_CLIPPED_FLAG)
        return self._replace(frame=replace(self.frame, flags=flags))

    def add_to(
        self, sums: np.ndarray, first_s: float, span_s: tuple[float, float] = (-np.inf, np.inf)
    ) -> None:
        """Add what lies within `span_s` to `sums`, whose first column is the second from `first_s`."""
        low_s, high_s = max(span_s[0] - first_s, 0.0), min(span_s[1] - first_s, float(sums.shape[1]))
        start_s, stop_s = (np.clip(times - first_s, low_s, high_s) for times in (self.start_s, self.stop_s))
        _add(sums, start_s, stop_s, self.rows, self.frame.levels, self.frame.flags)


def sound_cycles(
    frame: Frame, keep: tuple[int, int], period: float, *, is_last: bool, origin_s: float = 0.0
) -> SoundCycles:
    """The cycles that start within the samples `keep`, on a clock that reads `origin_s` at sample 0.

    The parts of a cycle at a recording's ends were measured too, so the cycles beside them are stretched.
    """
    rows = np.flatnonzero(frame.starting_within(keep) & (frame.flags & int(Flag.DROPOUT) == 0))
    starts, stops = frame.starts[rows], frame.stops[rows]
    if len(rows) and keep[0] == 0 and starts[0] < _LONGEST_PART_CYCLE * period:
        starts[0] = 0
    if len(rows) and is_last and keep[1] - stops[-1] < _LONGEST_PART_CYCLE * period:
        stops[-1] = keep[1]
    return SoundCycles(
        frame, rows, origin_s + starts / frame.sample_rate, origin_s + stops / frame.sample_rate
    )


@scanning_kernel
def _add(
    sums: np.ndarray,
    start_s: np.ndarray,
    stop_s: np.ndarray,
    rows: np.ndarray,
    levels: np.ndarray,
    flags: np.ndarray,
) -> None:
    for cycle in range(rows.size):
        row, time_s = rows[cycle], start_s[cycle]
        while time_s < stop_s[cycle]:
            second = int(time_s)
            length_s = min(stop_s[cycle], second + 1.0) - time_s
            sums[RECORDED, second] += length_s
            sums[JOULES, second] += length_s * levels[row, POWER]
            sums[CLIPPED, second] += length_s * (flags[row] & _CLIPPED_FLAG != 0)
            sums[SQUARED_VOLTS, second] += length_s * levels[row, V_RMS] ** 2
            sums[SQUARED_AMPS, second] += length_s * levels[row, I_RMS] ** 2
            time_s = second + 1.0
