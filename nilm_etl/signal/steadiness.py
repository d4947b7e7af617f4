"""Steady stretches, from a window that slides over the cycles' current and power.

Every rule looks a bounded number of cycles back and ahead, so blocks agree wherever they are cut.
"""

import numpy as np

from nilm_etl.core.jit import scanning_helper, scanning_kernel
from nilm_etl.signal.columns import Flag
from nilm_etl.signal.levels import I_RMS, POWER, V_RMS

WINDOW = 10  # cycles: the window of IEC 61000-4-7 at 50 Hz
RESTLESS_CYCLES = 150  # longer than a motor takes to start

_RELATIVE_TOLERANCE = 0.05  # above a running load's flutter, and below a change of its state
_NOISE_AMPS = 0.015  # lets a load of a few watts be steady under a sensor's noise
_DROPOUT = int(Flag.DROPOUT)
_DISTURBED = int(Flag.DROPOUT | Flag.VOLTAGE_DIP)


@scanning_helper
def _is_steady(levels: np.ndarray, flags: np.ndarray, first: int, count: int) -> bool:
    """Cycles are compared in pairs, since burst-fired heaters conduct on every other one."""
    for cycle in range(first, first + count):
        if flags[cycle] & _DISTURBED:
            return False
    least_amps = least_watts = np.inf
    most_amps = most_watts = -np.inf
    for cycle in range(first, first + count - 1, 2):
        amps = (levels[cycle, I_RMS] + levels[cycle + 1, I_RMS]) / 2
        watts = (levels[cycle, POWER] + levels[cycle + 1, POWER]) / 2
        least_amps, most_amps = min(least_amps, amps), max(most_amps, amps)
        least_watts, most_watts = min(least_watts, watts), max(most_watts, watts)
    tolerance = _RELATIVE_TOLERANCE * least_amps + _NOISE_AMPS
    return (
        most_amps - least_amps <= tolerance and most_watts - least_watts <= tolerance * levels[first, V_RMS]
    )


@scanning_helper
def _mark_steady(
    levels: np.ndarray, flags: np.ndarray, wanted: int, steady: np.ndarray, place: np.ndarray
) -> None:
    window = min(WINDOW, flags.size)
    stretch_start, covered_to = 0, 0
    for first in range(flags.size - window + 1):
        if not _is_steady(levels, flags, first, window):
            continue
        if first >= covered_to:
            stretch_start = first
        for cycle in range(max(first, covered_to), first + window):
            steady[cycle] = True
            if cycle - stretch_start < wanted:
                place[cycle] = cycle - stretch_start
        covered_to = first + window


@scanning_helper
def _mark_restless(flags: np.ndarray, wanted: int, steady: np.ndarray, place: np.ndarray) -> None:
    """A load that never settles is represented too, by its latest cycles."""
    run = 0
    for cycle in range(flags.size):
        run = 0 if steady[cycle] else run + 1
        cut_short = cycle == flags.size - 1 and min(WINDOW, flags.size) <= run < RESTLESS_CYCLES
        if run == RESTLESS_CYCLES or cut_short:
            first = cycle + 1 - min(wanted, run)
            for member in range(first, cycle + 1):
                if not flags[member] & _DROPOUT:
                    place[member] = member - first


def find_stretches(
    starts: np.ndarray, stops: np.ndarray, levels: np.ndarray, flags: np.ndarray, wanted: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which cycles are steady, and for the `wanted` that represent a stretch their place in it, else -1."""
    steady, place = np.empty(flags.size, bool), np.empty(flags.size, np.int64)
    _mark_stretches(starts, stops, levels, flags, wanted, steady, place)
    return steady, place


@scanning_kernel
def _mark_stretches(
    starts: np.ndarray,
    stops: np.ndarray,
    levels: np.ndarray,
    flags: np.ndarray,
    wanted: int,
    steady: np.ndarray,
    place: np.ndarray,
) -> None:
    first = 0
    for stop in range(1, flags.size + 1):
        steady[stop - 1], place[stop - 1] = False, -1
        if stop == flags.size or starts[stop] != stops[stop - 1]:  # no stretch spans an outage
            _mark_steady(levels[first:stop], flags[first:stop], wanted, steady[first:stop], place[first:stop])
            _mark_restless(flags[first:stop], wanted, steady[first:stop], place[first:stop])
            first = stop
