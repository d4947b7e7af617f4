"""A clamp that has fallen off, as against a circuit on which nothing is running."""

from dataclasses import replace

import numpy as np

from nilm_etl.core.spans import true_spans
from nilm_models.health.sensor.evidence import PLAIN_SAG_V
from nilm_models.health.sensor.memory import SensorMemory
from nilm_models.health.sensor.tracks import Track

_LEAST_OFF_S = 5.0  # anything shorter is a glitch, which disaggregation bridges
_LONGEST_USE_S = 6 * 3600  # current that flows for longer without a pause is a floor
_LEAST_IDLE_SHARE = 0.3  # a circuit that rests does so for much of the time; a loose contact seldom does
# With no current seen before, so much silence is a fault: on a site's only channel, and on one of several.
_FIRST_SILENCE_S = {True: 600, False: _LONGEST_USE_S}


def fallen_off(track: Track, memory: SensorMemory, *, is_alone: bool) -> tuple[np.ndarray, SensorMemory]:
    """The seconds in which the clamp was off its wire. `is_alone` says that it measures the whole site."""
    recorded = np.flatnonzero(track.recorded_s > 0)
    is_off = np.zeros(len(track), bool)
    if not len(recorded):
        return is_off, memory
    is_silent = track.has_no_current[recorded]
    elapsed_s = np.append(0, np.cumsum(track.recorded_s[recorded], dtype=float))
    silences, spells = true_spans(is_silent), true_spans(~is_silent)
    silent_s, spell_s = (np.diff(elapsed_s[it], axis=1)[:, 0] for it in (silences, spells))
    is_long = (silent_s >= _LEAST_OFF_S) | ((silences[:, 0] == 0) & memory.is_off)
    if not is_long.any():
        has_floor = memory.has_floor
        if len(spells) and (has_floor is None or spell_s.max() > 2 * _LONGEST_USE_S):
            has_floor = True
        return is_off, replace(memory, has_floor=has_floor, is_off=False)

    has_whole_use = np.any((spells[:, 0] > 0) & (spells[:, 1] < len(recorded)) & (spell_s < _LONGEST_USE_S))
    has_whole_use |= _is_switched_off(track, recorded[silences[is_long, 0]])
    if memory.has_floor:
        rests = has_whole_use and not is_alone and silent_s.sum() > _LEAST_IDLE_SHARE * elapsed_s[-1]
    else:
        rests = has_whole_use or memory.has_floor is False
    if rests:
        return is_off, replace(memory, has_floor=False, is_off=False)
    if memory.has_floor is None and is_silent[0] and not memory.is_off:
        is_long[0] &= silent_s[0] >= _FIRST_SILENCE_S[is_alone] or (is_alone and not len(spells))
    for first, stop in silences[is_long]:
        is_off[recorded[first:stop]] = True
    # The seconds in which it fell and was put back hold only part of their energy.
    is_next = np.diff(track.second) == 1
    is_off |= np.append(is_off[1:] & is_next, False) | np.append(False, is_off[:-1] & is_next)
    has_floor = True if is_long.any() and len(spells) else memory.has_floor
    return is_off, replace(memory, has_floor=has_floor, is_off=bool(is_off[recorded[-1]]))


def _is_switched_off(track: Track, places: np.ndarray) -> np.bool_:
    """When a load goes off, the voltage recovers. When a clamp falls, it does not."""
    recoveries = track.steps["place"][track.steps["change_v"] > PLAIN_SAG_V]
    return np.isin(recoveries, [places - 2, places - 1, places]).any()
