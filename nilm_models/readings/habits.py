"""A home's appliance runs much the same way each time, and what merely resembles it does not.

So a run that is like those which the networks were sure of lately gains in odds, and an odd one loses.
Only earlier days count, so a day's result does not change as later ones arrive.
"""

import numpy as np

from nilm_models.model.readings import HISTORY_DAYS

POSSIBLE = 0.05  # a run is an unbroken stretch of one UTC day's readings whose chance is above this

_HOPELESS, _SURE = 0.15, 0.5  # of a run's chance
_MOST_COMPARED = 128  # the latest sure runs
_ALIKE = np.array([0.06, 0.25, 0.25])  # as ratios of power, energy and length
_LEAST_SUPPORT = 0.5  # in runs, so that a few runs sway little
_UNLIKE = -30.0  # a log of likeness. Far lower ones give subnormal numbers, which are slow
_STRENGTH = 0.7
_USUAL_GAIN = 0.3  # half of the sure runs are less usual than their mean, and should not lose by that


def with_habits(rows: np.ndarray, days: np.ndarray, chance: np.ndarray, if_on_w: np.ndarray) -> np.ndarray:
    """The chances of one appliance's possible readings, revised. `rows` number them, and `days` date them."""
    begins = (np.diff(rows, prepend=-2) > 1) | (np.diff(days, prepend=days[:1]) > 0)
    run, run_days = begins.cumsum() - 1, days[begins]
    length, energy = np.bincount(run, chance), np.bincount(run, chance * if_on_w)
    sureness = np.bincount(run, chance**2) / length
    power = np.bincount(run, chance * if_on_w**3) / np.bincount(run, chance * if_on_w**2)  # near its peak
    traits = (np.log([power, energy / sureness, length / sureness]).T / _ALIKE).astype(np.float32)
    hopeful, sure = np.flatnonzero(sureness > _HOPELESS), np.flatnonzero(sureness > _SURE)
    sure_days, gains = run_days[sure], np.zeros(len(sureness))
    for today in np.split(hopeful, np.flatnonzero(np.diff(run_days[hopeful])) + 1) if len(hopeful) else ():
        first, stop = sure_days.searchsorted(run_days[today[0]] - np.array([HISTORY_DAYS, 0]))
        if len(known := sure[max(first, stop - _MOST_COMPARED) : stop]) > 1:
            gains[today] = _gains(traits[today], traits[known], sureness[known] ** 2)
    weighted = chance * np.exp(gains)[run]
    return weighted / (weighted + 1 - chance)


def _gains(new: np.ndarray, known: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """In log odds: how many known runs are like each new one, against how many are like a known one."""
    runs = np.concatenate([known, new]) - known[0]  # small numbers, so that their squares round little
    halves = np.einsum("rt,rt->r", runs, runs) / 2
    likeness = runs @ runs[: len(known)].T  # becomes exp(-distance² / 2)
    likeness -= halves[:, None]
    likeness -= halves[: len(known)]
    np.exp(likeness.clip(min=_UNLIKE, out=likeness), out=likeness)
    np.fill_diagonal(likeness, 0)
    support = np.log(likeness @ weights.astype(np.float32) + _LEAST_SUPPORT)
    usual = support[: len(known)] @ weights / weights.sum()
    return _STRENGTH * (support[len(known) :] - usual + min(_USUAL_GAIN, usual - np.log(_LEAST_SUPPORT)))
