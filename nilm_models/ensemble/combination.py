"""Selection, calibration and fusion, settled on inner folds. The estimator and training both end here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nilm_models.ensemble.folds import InnerFolds
from nilm_models.ensemble.fusion import Vote, Weighting
from nilm_models.ensemble.selection import HeldOut, Members, MemberSelection, select_members


@dataclass(frozen=True)
class Combination:
    held: HeldOut  # every candidate's predictions, for the rows that the folds can judge
    selection: MemberSelection
    vote: Vote
    probabilities: np.ndarray  # the vote's, for every row; NaN where the folds cannot judge it


def combine(
    folds: InnerFolds,
    predictions: Sequence[Sequence[np.ndarray]],
    *,
    weighting: Weighting,
    calibrate: bool,
    select: bool,
    discount: bool = False,
    caution: float = 1.0,
    fixed: Members = (),
    units: np.ndarray | None = None,
) -> Combination:
    """`predictions[candidate][split]` are the probabilities for that split's test rows.

    Each of `units`, such as a recording, counts alike however many rows it has. By default each row is one.
    """
    rows, judged = len(folds.truth), folds.judged
    stacked = np.zeros((rows, len(predictions), folds.class_count))
    for candidate, by_split in enumerate(predictions):
        for (_, test_rows), probabilities in zip(folds.splits, by_split, strict=True):
            stacked[test_rows, candidate] = probabilities
    units = np.arange(rows) if units is None else units
    _, unit, sizes = np.unique(units[judged], return_inverse=True, return_counts=True)
    held = HeldOut(stacked[judged], folds.truth[judged], folds.groups[judged], 1 / sizes[unit] / len(sizes))
    selection = MemberSelection(tuple(range(len(predictions))))
    if select and len(predictions) - len(fixed) > 1:
        selection = select_members(held, fixed=fixed, calibrate=calibrate, caution=caution)
    vote = held.vote(selection.members, weighting, calibrate, discount)
    fused = np.full((rows, folds.class_count), np.nan)
    fused[judged] = vote.fuse(held.probabilities[:, selection.members]).probabilities
    return Combination(held, selection, vote, fused)
