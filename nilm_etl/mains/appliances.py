"""The steps within a recording of one appliance, found as in a mains, and the states between them."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nilm_etl.mains.seconds import sound_cycles
from nilm_etl.mains.steps import MIN_STEP_W, StepFinder, joined
from nilm_etl.mains.windows import WINDOW
from nilm_etl.signal import POINTS, Flag, Frame

# This is a stored format, as `STEP` is.
STATE = np.dtype([("offset_s", "<f8"), ("wave", "<f4", (2, POINTS))])

_MOST_STATES = 16  # of a block: enough to follow a motor's run-up or a charger's wandering
_CYCLES_APART = 4 * WINDOW
_UNSOUND = int(Flag.CLIPPED | Flag.VOLTAGE_DIP)


class Changes(NamedTuple):
    """Records of the types `STEP` and `STATE`. A state is a mean wave, taken about once a second."""

    steps: np.ndarray
    states: np.ndarray


def changes_in(frame: Frame, keep: tuple[int, int]) -> Iterator[Changes]:
    """Those within the samples `keep`, for each unbroken run of cycles that has a step there.

    The frame's margins show the detector the seconds on both sides.
    """
    if len(frame) < 2 * WINDOW or np.ptp(frame.v_rms * frame.i_rms) < MIN_STEP_W / 2:
        return
    span_s = keep[0] / frame.sample_rate, keep[1] / frame.sample_rate
    cycles = sound_cycles(frame, (0, sys.maxsize), period=0, is_last=False)
    for part in cycles.unbroken_parts(-np.inf) if len(cycles.rows) >= 2 * WINDOW else ():
        finder, unsound = StepFinder(MIN_STEP_W), frame.flags[part.rows] & _UNSOUND != 0
        steps = _within(joined([finder.add(part), finder.find(final=True)]), span_s)
        if len(steps) and len(steps := steps[_has_sound_sides(steps, part.start_s, unsound)]):
            yield Changes(steps, _within(_states(finder, unsound), span_s))


def _within(records: np.ndarray, span_s: tuple[float, float]) -> np.ndarray:
    return records[(span_s[0] <= records["offset_s"]) & (records["offset_s"] < span_s[1])]


def _has_sound_sides(steps: np.ndarray, start_s: np.ndarray, unsound: np.ndarray) -> np.ndarray:
    """An inrush may be clipped, as it would be in the mains."""
    onsets, afters = (np.searchsorted(start_s, steps[name]) for name in ("offset_s", "steady_s"))
    sides = zip(onsets - 1, afters, strict=True)
    return np.array(
        [
            not (unsound[max(on - WINDOW, 0) : on].any() or unsound[at : at + WINDOW].any())
            for on, at in sides
        ],
        dtype=bool,
    )


def _states(finder: StepFinder, unsound: np.ndarray) -> np.ndarray:
    unfit = finder.series.switching | unsound
    apart = max(_CYCLES_APART, len(unfit) // _MOST_STATES + 1)
    firsts = [at for at in range(len(unfit) - WINDOW, -1, -apart)[::-1] if not unfit[at : at + WINDOW].any()]
    rows = [(finder.series.time_s[at], finder.waves(at, at + WINDOW).mean(axis=0)) for at in firsts]
    return np.array(rows, STATE)
