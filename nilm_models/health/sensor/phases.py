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
_REMEMBERED = MOST / 2  # so that one day outweighs all before it, if the clamp was moved

# Degrees of lag that count for nothing, in full, in full, and for nothing.
_USUAL_LAG, _RESISTIVE_LAG = (-55, -35, 50, 65), (-28, -20, 20, 28)
_HEATER_LAG = 12  # a heater between two phases lies 30 degrees from each
_MOST_SAMPLES = 2000  # of a day's seconds

# For each stated supply: that all clamps are on the voltage's phase, or its opposite; and each on its own.
_FITTINGS = {None: (1.5, 0.0), "split": (3.0, 0.0), "two": (-1.0, 2.0), "three": (-1.0, 2.0)}
_THREE_CLAMPS = (1.0, 1.0)
_ODD_FITTING, _AS_LISTED = -1.5, 3.0
_FIRST_ON_VOLTAGE = 1.5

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
    odds = np.array([_odds(*pair, has_legs) for pair in zip(tracks, evidence, strict=True)]) + known
    heaters = np.concatenate([it.heaters() for it in evidence])
    shared = heaters[heaters["partners"] == 1]
    spread = tally(np.where(_lie_between_phases(shared), 1, -1)) if len(tracks) <= 3 else 0.0
    odds -= odds.max(axis=1, keepdims=True)
    remembered = [(a, b, c) for a, b, c in (np.maximum(odds, -_REMEMBERED).round(1) + 0.0).tolist()]
    # More than three clamps are on circuits, of which any may be on any phase.
    groups = [odds] if len(odds) <= 3 else odds[:, None]
    found = [choice for group in groups for choice in _choose(group, supply, spread)]
    return [Phase(*choice, own) for choice, own in zip(found, remembered, strict=True)]


def _choose(odds: np.ndarray, supply: str | None, spread: float) -> list[tuple[int, bool]]:
    """The likeliest fitting stands if it is the usual one. Otherwise each phase must be beyond doubt.

    `spread` is the odds that the clamps are not all on one phase or its opposite.
    """
    count = len(odds)
    fittings = np.array(list(product(range(3), repeat=count)))
    together, apart = _THREE_CLAMPS if (supply, count) == (None, 3) else _FITTINGS[supply]
    is_together, is_listed = ~fittings.any(axis=1), (fittings == np.arange(count)).all(axis=1)
    is_apart = [len({*it}) == count and (0 in it or count == 1) for it in fittings.tolist()]
    scores = odds[np.arange(count), fittings].sum(axis=1) + spread * ~is_together
    scores += np.select(
        [is_together & (count > 1 or together > 0), is_apart], [together, apart], _ODD_FITTING
    )
    is_usual = is_listed & (count > 1) if supply == "three" else is_together & (together > 0)
    scores += _AS_LISTED * is_usual * (supply == "three")
    scores += _FIRST_ON_VOLTAGE * (fittings[:, 0] == 0) * (count > 1)
    best = int(scores.argmax())
    margins = [scores[best] - scores[column != column[best]].max() for column in fittings.T]
    return [
        (int(thirds), bool(is_usual[best] or margin >= DECISIVE))
        for thirds, margin in zip(fittings[best], margins, strict=True)
    ]


def _odds(track: Track, evidence: ClampEvidence, has_legs: bool) -> list[float]:
    standing = track.power_va[track.has_current & (track.recorded_s > 0.5)]
    standing = standing[:: len(standing) // _MOST_SAMPLES + 1]
    rectified, heaters, odds = evidence.rectified_va(), evidence.heaters(), []
    heaters = heaters["change_va"][~_lie_between_phases(heaters)]
    for thirds in range(3):
        own = own_power_va(standing, thirds)
        is_either_way = has_legs and not thirds
        usual = _share(own, _USUAL_LAG) + is_either_way * _share(-own, _USUAL_LAG)
        resistive = _share(own, _RESISTIVE_LAG) + _share(-own, _RESISTIVE_LAG)
        in_phase = np.abs(np.angle(own_power_va(heaters, thirds) ** 2, deg=True)) < 2 * _HEATER_LAG
        odds.append(
            _RIGHT_WAY_ROUND * usual
            + _NEARLY_RESISTIVE * resistive
            + _RECTIFIERS * _share(own_power_va(rectified, thirds), _USUAL_LAG)
            + tally(np.ones(in_phase.sum())) * in_phase.sum() / max(len(heaters), 1)
        )
    return odds


def _lie_between_phases(heaters: np.ndarray) -> np.ndarray:
    return np.abs(np.angle(heaters["change_va"], deg=True) % 60 - 30) < _HEATER_LAG


def _share(power_va: np.ndarray, lags: Sequence[float]) -> float:
    return float(np.interp(np.angle(power_va, deg=True), lags, (0, 1, 1, 0)).sum() / max(len(power_va), 1))
