"""Choosing members on held-out predictions: screen by diversity, then drop those that hurt."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from nilm_models.ensemble.calibration import fit_vote
from nilm_models.ensemble.diversity import Diversity, measure_diversity
from nilm_models.ensemble.fusion import Vote, Weighting

Members = tuple[int, ...]

# Where every ensemble is all but flawless, what is left between them is noise.
_LEAST_GAIN = 1e-3


@dataclass(frozen=True)
class HeldOut:
    """Predictions, each made by members that never saw the row's group."""

    probabilities: np.ndarray  # (rows, members, classes)
    truth: np.ndarray  # class indices
    groups: np.ndarray
    weights: np.ndarray  # sum to 1

    def vote(self, members: Members, weighting: Weighting, calibrate: bool, discount: bool = False) -> Vote:
        chosen = self.probabilities[:, members]
        return fit_vote(chosen, self.truth, self.weights, weighting, calibrate, discount)

    def diversity(self, members: Members | slice = slice(None)) -> Diversity:
        return measure_diversity(self.probabilities[:, members].argmax(axis=2) == self.truth[:, None])


@dataclass(frozen=True)
class MemberSelection:
    members: Members
    theta: float = 1.0  # at 1, eq. 25 admits every member
    sigma: float = 1.0


def select_members(held: HeldOut, *, fixed: Members = (), calibrate: bool, caution: float) -> MemberSelection:
    """The `fixed` members always stay, and so does at least one other.

    A smaller ensemble must win by `caution` standard errors, taken across groups, to replace a larger one.
    """
    candidates = tuple(member for member in range(held.probabilities.shape[1]) if member not in fixed)
    losses = cache(lambda members: _group_losses(held, tuple(sorted(members + fixed)), calibrate))
    diversity = held.diversity(candidates)
    screens = {}
    for theta, sigma in diversity.thresholds():
        if (admitted := diversity.screen(theta, sigma)).any():
            screens[tuple(np.compress(admitted, candidates).tolist())] = (theta, sigma)
    screened = members = _best(candidates, list(screens), losses, caution)
    while len(members) > 1:
        smaller = [tuple(member for member in members if member != dropped) for dropped in members]
        if (best := _best(members, smaller, losses, caution)) == members:
            break
        members = best
    return MemberSelection(tuple(sorted(members + fixed)), *screens[screened])


def _group_losses(held: HeldOut, members: Members, calibrate: bool) -> np.ndarray:
    """Each group's share of the Brier score or, where probabilities are uncalibrated, of the error."""
    fused = held.vote(members, "entropy", calibrate).fuse(held.probabilities[:, members]).probabilities
    if calibrate:
        losses = ((fused - np.eye(fused.shape[1])[held.truth]) ** 2).sum(axis=1)
    else:
        losses = fused.argmax(axis=1) != held.truth
    return np.bincount(np.unique(held.groups, return_inverse=True)[1], held.weights * losses)


def _best(
    larger: Members, options: list[Members], losses: Callable[[Members], np.ndarray], caution: float
) -> Members:
    def assured_gain(option: Members) -> float:
        gains = losses(larger) - losses(option)
        return float(gains.sum() - caution * gains.std() * np.sqrt(len(gains)))

    best = max(options, key=assured_gain)
    return best if assured_gain(best) > _LEAST_GAIN else larger
