"""Which phase each clamp is on, where one voltage serves them all.

The evidence is in log odds, as in `evidence`. A phase is counted in thirds of a period behind that voltage.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from nilm_etl.mains.phases import own_power_va
from nilm_models.health.sensor.evidence import DECISIVE, MOST, ClampEvidence, tally
from nilm_models.health.sensor.tracks import Track

_RECTIFIERS = 2.5  # a current whose sign they tell lies where a home's does
_RIGHT_WAY_ROUND = 1.5  # it does so with the sensor's own sign
_NEARLY_RESISTIVE = 1.5
_INVERTER = 3.0  # it exports 30 degrees off
_SLIGHT = 0.25  # by less than this, no fitting is favoured over the usual one
_REMEMBERED = MOST / 2  # so that one day outweighs all before it, if the clamp was moved

# Degrees of lag that count for nothing, in full, in full, and for nothing.
_USUAL_LAG, _RESISTIVE_LAG = (-55, -35, 50, 65), (-28, -20, 20, 28)
_HEATER_LAG = 12  # a heater between two phases lies 30 degrees from each
_LEAST_INVERTER_VA = 200.0
_FLOOR_SHARE, _FLOOR_SPAN = 0.1, 2.0  # the floor is up to twice what the quietest tenth of the time draws
_EXPORTING_SHARE = 0.5  # of the time, on the first clamp
_SUNLIT_SHARE = 0.1  # likewise: with so much export, the sun is in the other seconds too
_MOST_THIRD_SHARE = 0.9  # of the fundamental, even in a bare rectifier's current
_LARGER_SHARE = 0.9  # of the mean current, so that a steady one counts in full
_WANDER_POWER = 8  # angles that are spread over 90 degrees then count for less than half
_MOST_SAMPLES = 2000  # of a day's seconds

# For each stated supply: that all clamps are on the voltage's phase, or its opposite; and each on its own.
_FITTINGS = {
    None: (1.5, 0.0),
    "single": (3.0, 0.0),
    "split": (3.0, 0.0),
    "two": (-1.0, 2.0),
    "three": (-1.0, 2.0),
}
_THREE_CLAMPS = (1.0, 1.0)  # with no statement, three are as likely to be on three phases
_ODD_FITTING = -1.5  # neither of those
_AS_LISTED = 3.0  # three stated phases are in the order of their columns
_FIRST_ON_VOLTAGE = 1.5  # the voltage is usually that of the first clamp

Odds = tuple[float, float, float]


class Phase(NamedTuple):
    thirds: int
    is_settled: bool
    odds: Odds  # for the next day


def find_phases(
    tracks: Sequence[Track], known: Sequence[Odds], supply: str | None, *, has_legs: bool
) -> list[Phase]:
    """`has_legs` says that the opposite of the voltage may be a leg, on which a right clamp reads export."""
    evidence = [ClampEvidence(track, 0, len(track)) for track in tracks]
    # A load on another phase than the voltage reads export too, but further from it than an inverter does.
    is_export = (tracks[0].flow < 0) & (np.abs(tracks[0].power_va.imag) < -tracks[0].power_va.real)
    exports = bool(np.mean(is_export) > _EXPORTING_SHARE)
    floors_va = [_floor_va(track, exports) for track in tracks]
    is_unclear = supply != "split" and _is_unclear(tracks)
    if is_unclear and has_legs and len(tracks) == 2:
        floors_va = [it[:0] for it in floors_va]
    odds = np.array([_odds(*it, has_legs) for it in zip(tracks, evidence, floors_va, strict=True)]) + known
    if is_unclear and (supply, len(tracks)) == ("two", 2):
        odds += _inverter_odds(tracks[0])
    odds -= odds.max(axis=1, keepdims=True)
    found = (
        _choose(odds, supply, _spread(tracks[0], evidence), is_unclear)
        if len(tracks) <= 3
        else _choose_each(odds, supply)
    )
    remembered = (np.maximum(odds, -_REMEMBERED).round(1) + 0.0).tolist()
    # A weak sign that misleads does so every day, and must not add up.
    return [
        Phase(thirds, is_settled, (own[0], own[1], own[2]) if is_settled and own[thirds] == 0 else before)
        for (thirds, is_settled), own, before in zip(found, remembered, known, strict=True)
    ]


def _choose(odds: np.ndarray, supply: str | None, spread: float, is_unclear: bool) -> list[tuple[int, bool]]:
    """Each clamp's phase in the likeliest fitting, and whether that is settled.

    The usual fitting is, unless the samples favour another or the sun makes them unclear. Any other
    must be beyond doubt.
    """
    count = len(odds)
    fittings = np.array(list(product(range(3), repeat=count)))
    is_together, is_listed = fittings.max(axis=1) == 0, np.abs(fittings - np.arange(count)).max(axis=1) == 0
    is_apart = np.array([len({*it}) == count and 0 in it for it in fittings.tolist()])
    together, apart = _THREE_CLAMPS if (supply, count) == (None, 3) else _FITTINGS[supply]
    shown = odds[np.arange(count), fittings].sum(axis=1) + spread * ~is_together
    scores = shown + np.select([is_together, is_apart], [together, apart], _ODD_FITTING)
    scores += _FIRST_ON_VOLTAGE * (fittings[:, 0] == 0) + _AS_LISTED * is_listed * (supply == "three")
    best = int(scores.argmax())
    if is_listed[best] if supply == "three" else is_together[best] and together > 0:
        if supply or (shown[best] > shown[is_apart].max() - _SLIGHT and not is_unclear):
            return [(int(thirds), True) for thirds in fittings[best]]
        scores = shown
    return [
        (int(column[best]), bool(scores[best] - scores[column != column[best]].max() >= DECISIVE))
        for column in fittings.T
    ]


def _choose_each(odds: np.ndarray, supply: str | None) -> list[tuple[int, bool]]:
    """More than three clamps are on circuits. They share a phase, unless one is plainly on another."""
    best, is_clear = odds.argmax(axis=1), np.diff(np.sort(odds))[:, -1] >= DECISIVE
    if supply in (None, "split") and not np.any(is_clear & (best > 0)):
        return [(0, True)] * len(odds)
    return list(zip(best.tolist(), is_clear.tolist(), strict=True))


def _odds(track: Track, evidence: ClampEvidence, floor_va: np.ndarray, has_legs: bool) -> list[float]:
    heaters = evidence.heaters()
    heaters_va = heaters["change_va"][~_lie_between_phases(heaters["change_va"])]
    odds = _standing_odds(track, evidence, floor_va, has_legs) if len(floor_va) else [0.0] * 3
    for thirds in range(3):
        count = _count_in_line(own_power_va(heaters_va, thirds))
        odds[thirds] += tally(np.ones(count)) * count / max(len(heaters_va), 1)
    return odds


def _standing_odds(
    track: Track, evidence: ClampEvidence, floor_va: np.ndarray, has_legs: bool
) -> list[float]:
    rectified, floor_a = evidence.rectified_a(), np.abs(floor_va).mean() / np.nanmax(track.v_rms)
    rectified = rectified[np.abs(rectified) <= _FLOOR_SPAN * floor_a]
    # Where solar nearly cancels the load, what is left may lie at any angle, and wanders.
    steadiness = abs(np.exp(1j * np.angle(floor_va)).mean()) ** _WANDER_POWER
    odds = []
    for thirds in range(3):
        own, is_either_way = own_power_va(floor_va, thirds), has_legs and not thirds
        standing = (
            _RIGHT_WAY_ROUND * (_share(own, _USUAL_LAG) + is_either_way * _share(-own, _USUAL_LAG))
            + _NEARLY_RESISTIVE * (_share(own, _RESISTIVE_LAG) + _share(-own, _RESISTIVE_LAG))
            + _RECTIFIERS * _share(own_power_va(rectified, thirds), _USUAL_LAG)
        )
        odds.append(steadiness * standing)
    return odds


def _is_unclear(tracks: Sequence[Track]) -> bool:
    """Whether an inverter may lie between two phases. Beside it, a current may stand at any angle."""
    first = tracks[0]
    if first.knows_its_night and first.is_night.any():
        return False
    fundamental, third, _ = np.abs(first.minutes[2]).T
    is_cancelled = third > _MOST_THIRD_SHARE * fundamental
    if max(np.mean(first.flow < 0), np.mean(is_cancelled)) <= _SUNLIT_SHARE:
        return False
    # An inverter on one phase, or on opposite legs, keeps two clamps in line with the voltage as it exports.
    seconds = first.second[first.flow < 0] if np.any(first.flow < 0) else first.second
    in_line = [_lies_in_line(it.power_va[np.isin(it.second, seconds)]) for it in tracks]
    return not (in_line[0] and any(in_line[1:]))


def _inverter_odds(first: Track) -> np.ndarray:
    """For two stated phases, the voltage's own first. An export between them leans away from the other."""
    exported_va = first.power_va[first.power_va.real < -_LEAST_INVERTER_VA]
    leans = (
        np.sign(exported_va.imag)
        * _lie_between_phases(exported_va)
        * (abs(exported_va.imag) < -exported_va.real)
    )
    lean = _INVERTER * leans.sum() / max(len(leans), 1)
    return np.array([[abs(lean), 0, 0], [0, max(lean, 0), max(-lean, 0)]])


def _lies_in_line(power_va: np.ndarray) -> bool:
    """Whether the larger of these currents mostly lie along the recorded voltage, one way or the other."""
    large = power_va[np.abs(power_va) * len(power_va) >= np.abs(power_va).sum() * _LARGER_SHARE]
    return bool(2 * _count_in_line(large) >= len(large))


def _count_in_line(power_va: np.ndarray) -> int:
    return int(np.sum(np.abs(np.angle(power_va**2, deg=True)) < 2 * _HEATER_LAG))


def _floor_va(track: Track, exports: bool) -> np.ndarray:
    """The power in the quietest seconds, when no load between phases is on. Beside solar they tell least."""
    is_whole = track.has_current & (track.recorded_s > 1 / 2)
    at_night = is_whole & track.is_night & track.knows_its_night
    power_va = track.power_va[at_night if at_night.any() else is_whole]
    power_va = power_va[:: len(power_va) // _MOST_SAMPLES + 1]
    if not len(power_va) or (exports and not at_night.any()):
        return power_va
    return power_va[np.abs(power_va) <= _FLOOR_SPAN * np.quantile(np.abs(power_va), _FLOOR_SHARE)]


def _spread(first: Track, evidence: Sequence[ClampEvidence]) -> float:
    """The odds that the clamps are not all on one phase or its opposite, from loads that two share."""
    heaters = np.concatenate([it.heaters() for it in evidence])
    votes = np.where(_lie_between_phases(heaters["change_va"][heaters["partners"] == 1]), 1, -1)
    # An inverter between two phases lies as far off. A load that does may be a motor.
    large = first.power_va[np.abs(first.power_va) > _LEAST_INVERTER_VA]
    is_inverter = (large.real < 0) & _lie_between_phases(large) & (np.abs(large.imag) < -large.real)
    return tally(votes) + _INVERTER * is_inverter.sum() / max(len(large), 1) * (len(evidence) == 2)


def _lie_between_phases(power_va: np.ndarray) -> np.ndarray:
    return np.abs(np.angle(power_va, deg=True) % 60 - 30) < _HEATER_LAG


def _share(power_va: np.ndarray, lags: Sequence[float]) -> float:
    return float(np.interp(np.angle(power_va, deg=True), lags, (0, 1, 1, 0)).sum() / max(len(power_va), 1))
