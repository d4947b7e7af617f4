"""Which few waves of a site to ask about."""

from collections.abc import Iterable, Sized
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nilm_models.answers.likeness import SAME_APPLIANCE, Prints, distances

_MOST_COMPARED = 2000  # waves, each with each: 32 MB
_LEAST_DOUBT = 0.01  # a sure guess is wrong now and then, and may stand for most of the energy
_DOUBT_IF_UNKNOWN = 0.5
_USE_WH = 50.0  # a laptop for an hour, or a kettle for a cup
_IF_SEVERAL = 0.001  # the odds that what seems several appliances is one, which an answer could name
_STEEPNESS = 4  # how fast the chance that two waves share an answer falls, as a power of their distance


class Choice(NamedTuple):
    row: int
    alike: np.ndarray  # the rows that its answer will settle


def choose(
    waves: np.ndarray,
    confidence: np.ndarray,
    unknown: np.ndarray,
    weights: np.ndarray,
    count: int,
    is_step: ArrayLike = False,
) -> list[Choice]:
    """Up to `count` waves, each the one whose answer should mend most weight beyond the earlier ones'.

    No two are of one appliance, so a site with few appliances gets fewer.
    """
    doubt = np.maximum(1 - confidence, np.where(unknown, _DOUBT_IF_UNKNOWN, 0)) + _LEAST_DOUBT
    rows, at_stake = _sample(weights * doubt)
    is_step = np.broadcast_to(is_step, len(waves))
    prints = Prints.of(waves[rows], is_step[rows])
    apart = distances(prints, prints)
    shared, is_open = 1 / (1 + (apart / SAME_APPLIANCE) ** _STEEPNESS), ~prints.is_off
    chosen: list[int] = []
    while len(chosen) < count and is_open.any():
        chosen.append(int(np.where(is_open, at_stake @ shared, -1).argmax()))
        at_stake = at_stake * (1 - shared[chosen[-1]])
        is_open = is_open & (apart[chosen[-1]] >= SAME_APPLIANCE)
    if not chosen:
        return []
    apart = distances(Prints.of(waves), Prints.of(waves[rows[chosen]], is_step[rows[chosen]]))
    owner = np.where(apart.min(axis=1) < SAME_APPLIANCE, apart.argmin(axis=1), -1)
    return [Choice(int(row), np.flatnonzero(owner == turn)) for turn, row in enumerate(rows[chosen])]


def recording_weight_wh(energy_wh: ArrayLike, listed: Iterable[Sized]) -> np.ndarray:
    """A short recording stands for a use whose length is not known, so all such count about the same.

    `listed` holds the appliances that the model finds in each.
    """
    return np.add(energy_wh, _USE_WH) * np.where([len(names) > 1 for names in listed], _IF_SEVERAL, 1)


def _sample(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their weights. Of very many, those that lie at even steps of the summed weight."""
    if len(weights) <= _MOST_COMPARED:
        return np.arange(len(weights)), weights
    steps = (np.arange(_MOST_COMPARED) + 0.5) / _MOST_COMPARED * weights.sum()
    rows, counts = np.unique(np.cumsum(weights).searchsorted(steps), return_counts=True)
    return rows, counts.astype(float)
