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
# A clamp that lies beside live wires picks up hum: at the fundamental, up to 65 mA at 230 V.
_MOST_HUM_VA = 15.0
# Standby electronics draw more watts than this, with a current whose RMS is well above its fundamental.
_LEAST_STANDBY_W, _STANDBY_RMS_RATIO = 5.0, 1.1
_LEAST_FLOOR_VA = 2 * _MOST_HUM_VA  # a fall from less, or a glide as the sun rises, is no clamp's
_LEAST_FLOOR_S = 600  # a first current that is briefer, with no switching on top, may be one load
_LEAST_FAINT_SHARE = 0.05  # of the time; solar passes through zero in less


def fallen_off(track: Track, memory: SensorMemory, *, is_alone: bool) -> tuple[np.ndarray, SensorMemory]:
    """The seconds in which the clamp was off its wire. `is_alone` says that it measures the whole site."""
    recorded = np.flatnonzero(track.recorded_s > 0)
    is_off = np.zeros(len(track), bool)
    if not len(recorded):
        return is_off, memory
    is_hum, memory = _hum(track, recorded, memory, is_alone)
    is_silent = track.has_no_current[recorded] | is_hum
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


def _hum(
    track: Track, recorded: np.ndarray, memory: SensorMemory, is_alone: bool
) -> tuple[np.ndarray, SensorMemory]:
    """Which `recorded` seconds hold only hum: a faint current, after a sudden fall from a floor."""
    power_va = track.power_va[recorded]
    size_va = np.abs(power_va)
    is_faint = track.is_quiet[recorded] & (size_va < _MOST_HUM_VA)
    is_standby = np.abs(power_va.real) > _LEAST_STANDBY_W
    is_standby &= track.apparent_va[recorded] > _STANDBY_RMS_RATIO * size_va
    lulls = true_spans(is_faint)
    lulls = lulls[(np.diff(lulls)[:, 0] >= _LEAST_OFF_S) | ((lulls[:, 0] == 0) & memory.is_off)]
    has_whole_use = np.any(lulls[1:, 0] - lulls[:-1, 1] < _LONGEST_USE_S)
    is_hum = np.zeros(len(recorded), bool)
    for first, stop in () if memory.idles or has_whole_use else lulls:
        if first == 0:
            fell = memory.is_off or bool(memory.has_floor)
        else:
            before = max(first - 2, 0)  # the second of the fall holds some of each
            is_floor = first >= _LEAST_FLOOR_S or np.any(track.steps["place"] < recorded[before])
            fell = bool(memory.has_floor or (is_alone and is_floor)) and size_va[before] > _LEAST_FLOOR_VA
            fell = fell and not _is_switched_off(track, recorded[[first]])
        is_hum[first:stop] = fell and is_standby[first:stop].mean() < 1 / 2
    idles = np.mean(is_faint & ~is_hum & track.has_current[recorded]) > _LEAST_FAINT_SHARE
    return is_hum, replace(memory, idles=bool(idles or (memory.idles and len(recorded) < 2 * _LONGEST_USE_S)))


def _is_switched_off(track: Track, places: np.ndarray) -> np.bool_:
    """When a load goes off, the voltage recovers. When a clamp falls, it does not."""
    recoveries = track.steps["place"][track.steps["change_v"] > PLAIN_SAG_V]
    return np.isin(recoveries, [places - 2, places - 1, places]).any()
