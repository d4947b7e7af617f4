"""Which of a batch's clusters continue which of the last batch's, in the manner of MONIC.

Two periods share no readings, so both periods' readings are labelled by both periods' models.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nilm_models.patterns.methods import Method

_INHERITED = 0.25  # a cluster is inherited when the other period has this much of its share there
_LEAST_DRIFT = 0.05  # of a load's range
_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Side:
    """One period, scaled: its readings (loads, readings), its centres, and each reading's centre."""

    columns: np.ndarray
    centres: np.ndarray
    labels: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        return np.maximum(np.bincount(self.labels, minlength=len(self.centres)), 1)

    @cached_property
    def radii(self) -> np.ndarray:
        """The RMS distance of each cluster's members from its centre."""
        offsets = self.columns - self.centres.T.take(self.labels, axis=1)
        squares = np.einsum("ij,ij->j", offsets, offsets)
        return np.sqrt(np.bincount(self.labels, squares, len(self.centres)) / self.counts)

    def has_drifted(self, cluster: int, anchor: np.ndarray) -> bool:
        """Whether the centre is further from `anchor` than its members scatter in that direction."""
        shift = self.centres[cluster] - anchor
        length = np.sqrt(shift @ shift)
        if length < max(_LEAST_DRIFT, _STANDARD_ERRORS * self.radii[cluster] / np.sqrt(self.counts[cluster])):
            return False
        along = (shift @ self.columns)[self.labels == cluster] - shift @ self.centres[cluster]
        return bool(length**4 * len(along) > along @ along)


@dataclass(frozen=True)
class Lineage:
    continues: dict[int, int]  # new cluster: the old one that it is
    split_from: dict[int, int]  # new cluster: the old one that it came out of
    merged_into: dict[int, int]  # old cluster: the new one that took it in


def trace(method: Method, old: Side, new: Side) -> Lineage:
    shape = len(old.centres), len(new.centres)
    earlier = _shares(old.labels, method.label(old.columns, new.centres), shape)
    later = _shares(method.label(new.columns, old.centres), new.labels, shape)
    common = np.sqrt(earlier * later)
    common[~_within_reach(old, new)] = 0
    continues = _pair_off(common)
    return Lineage(
        continues,
        split_from=_inherited(earlier.T, later.sum(axis=0), common.T, set(continues)),
        merged_into=_inherited(later, earlier.sum(axis=1), common, set(continues.values())),
    )


def _shares(old_labels: np.ndarray, new_labels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    cells = np.bincount(old_labels * shape[1] + new_labels, minlength=shape[0] * shape[1])
    return cells.reshape(shape) / len(old_labels)


def _within_reach(old: Side, new: Side) -> np.ndarray:
    """Every reading has a nearest centre, however far: a jump across the data is not the same pattern."""
    gaps = np.sqrt(((old.centres[:, None] - new.centres) ** 2).sum(axis=2))
    shares = old.counts / old.counts.sum()
    variance = shares @ (old.radii**2 + ((old.centres - shares @ old.centres) ** 2).sum(axis=1))
    return gaps <= np.maximum(1.25 * np.sqrt(variance), 2 * np.add.outer(old.radii, new.radii)) + 1e-9


def _pair_off(common: np.ndarray) -> dict[int, int]:
    pairs, left = {}, common.copy()
    while left.any():
        old, new = divmod(int(left.argmax()), left.shape[1])
        pairs[new] = old
        left[old], left[:, new] = 0, 0
    return pairs


def _inherited(other: np.ndarray, own: np.ndarray, common: np.ndarray, paired: set[int]) -> dict[int, int]:
    """For each unpaired cluster whose place holds readings in the other period too, who has them."""
    heirs = {cluster: int(common[cluster].argmax()) for cluster in range(len(own)) if cluster not in paired}
    return {
        cluster: heir
        for cluster, heir in heirs.items()
        if common[cluster, heir] > 0 and other[cluster].sum() >= _INHERITED * own[cluster]
    }
