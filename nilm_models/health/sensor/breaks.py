"""The moments at which someone may have moved the clamp, and how likely it is that nobody did.

A clamp cannot move while it measures. So it takes a pause in the current, a new file, or a current that
turns into its own mirror image. Between two breaks, the clamp's polarity and phase are one.
"""

from typing import NamedTuple

import numpy as np

from nilm_models.health.sensor.evidence import DECISIVE, LEAST_SAG_V, MOST, OVERSHOOT
from nilm_models.health.sensor.memory import SensorMemory
from nilm_models.health.sensor.tracks import Track, flow_of

# Log odds that the clamp stayed as it was. Each is weighed against the evidence on either side.
_STAYED = 3.0
_STAYED_THOUGH_FLOW_TURNED = 1.5  # at a site that is not known to generate, so it decides nothing alone
_MIRRORED = -6.0

_SAME_VISIT_S = 600  # across a shorter pause, a flow that keeps its sign shows that nothing was turned
_SAME_LOAD_S = 60  # across a shorter pause, the loads are probably the same
_LONGEST_FLIP_S = 3
_ALIKE = 0.2  # powers that differ by less than this share are those of the same loads
_LEAST_ROTATION = np.radians(45)  # another phase lies 60 degrees away, one way round or the other
LIKE_RESIDUE = 0.5


class Break(NamedTuple):
    """It lies just before the second `place`. Both odds are positive if the clamp probably stayed."""

    place: int
    polarity: float
    phase: float
    blurred_from: int | None = None  # the seconds from here to `place` may hold both polarities


def find_breaks(track: Track, memory: SensorMemory) -> list[Break]:
    """The first is at place 0, and links the day to the one before."""
    live = np.flatnonzero(track.has_current)
    if not len(live):
        return [Break(0, MOST, MOST)]
    first = Break(0, 0.0, 0.0)
    if memory.last_current_s is not None:
        pause_s = track.second[live[0]] - memory.last_current_s
        odds = _odds(complex(*memory.last_va), track.power_va[live[min(1, len(live) - 1)]], pause_s, memory)
        first = Break(0, *(odds or (MOST, MOST)))
    is_paused = (np.diff(live) > 1) | (np.diff(track.recording[live]) > 0)
    breaks = {}
    for at in np.flatnonzero(is_paused).tolist():
        last, following = live[at], live[at + 1]
        # A second in which the current stops or starts holds only part of the power.
        within_file = int(track.recording[last] == track.recording[following])
        before, after = live[max(at - within_file, 0)], live[min(at + 1 + within_file, len(live) - 1)]
        pause_s = track.second[following] - track.second[last]
        if odds := _odds(track.power_va[before], track.power_va[after], pause_s, memory):
            breaks[following] = Break(int(following), *odds)
    flips = [
        it
        for it in _flips(track)
        if not any(at in breaks for at in range(it.blurred_from or 0, it.place + 1))
    ]
    return [first, *sorted([*breaks.values(), *flips], key=lambda it: it.place)]


def _odds(
    before: complex, after: complex, pause_s: float, memory: SensorMemory
) -> tuple[float, float] | None:
    """None if the clamp has surely stayed."""
    flows = flow_of(np.array([before, after]))
    if pause_s <= _SAME_LOAD_S and flows.any() and are_alike(abs(before), abs(after)):
        if are_alike(before, -after):
            return _MIRRORED, _STAYED
        if abs(np.angle(after / before)) > _LEAST_ROTATION:
            return _STAYED_THOUGH_FLOW_TURNED, 0.0
    if flows.prod() < 0:
        return (_STAYED if memory.generates else _STAYED_THOUGH_FLOW_TURNED), _STAYED
    return None if pause_s <= _SAME_VISIT_S else (_STAYED, _STAYED)


def are_alike(one: complex, other: complex) -> bool:
    return abs(one - other) <= _ALIKE * max(abs(one), abs(other))


def is_load(step: np.void) -> bool:
    """Moving a clamp leaves the voltage alone, and has no inrush."""
    return bool(abs(step["change_v"]) > LEAST_SAG_V or step["overshoot"] > OVERSHOOT)


def _flips(track: Track) -> list[Break]:
    """Within a file, the flow turns at once to its opposite, and no load explains it."""
    clear, power, flips = np.flatnonzero(track.flow), track.power_va, []
    for at in np.flatnonzero(np.diff(track.flow[clear])):
        # The second on either side may hold the moment itself.
        first, stop = int(clear[at]), int(clear[at + 1]) + 1
        if first < 1 or stop >= len(track) or stop - first > 2 + _LONGEST_FLIP_S:
            continue
        steps = track.steps[slice(*np.searchsorted(track.steps["place"], [first, stop]))]
        if not len(steps) or not are_alike(power[first - 1], -power[stop]):
            continue
        step = steps[np.argmax(np.abs(steps["change_w"]))]
        if step["residue_likeness"] < -LIKE_RESIDUE and not is_load(step):
            flips.append(Break(int(step["place"]) + 1, _MIRRORED, DECISIVE, int(step["place"])))
        elif step["residue_likeness"] < LIKE_RESIDUE and not is_load(step):
            flips.append(Break(int(step["place"]) + 1, 0.0, DECISIVE, int(step["place"])))
    return flips
