"""Which of a batch's clusters continue which of the last batch's, in the manner of MONIC.

Two periods share no readings, so both periods' readings are labelled by both periods' models.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import kernel
from nilm_models.patterns.methods.centres import Method, squared_distances, squared_gap

_INHERITED = 0.25  # a cluster is inherited when the other period has this much of its share there
_LEAST_DRIFT = 0.05  # of a load's range
_STANDARD_ERRORS = 5
_LEAST_PULL, _ALIGNED = 0.1, 0.8  # a share of the way, and a cosine
_REACH = 1.25  # times the spread of all readings


class Side(NamedTuple):
    """One period, scaled: its readings (loads, readings), its centres, and each reading's centre."""

    columns: np.ndarray
    centres: np.ndarray
    labels: np.ndarray
    counts: np.ndarray
    radii: np.ndarray  # the RMS distance of each cluster's members from its centre

    @classmethod
    def of(cls, columns: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> "Side":
        return cls(columns, centres, labels, *_sizes(columns, centres, labels))

    def has_drifted(self, cluster: int, anchor: np.ndarray) -> bool:
        """Whether the centre is further from `anchor` than its members scatter in that direction."""
        length, radius = math.dist(self.centres[cluster].tolist(), anchor.tolist()), self.radii[cluster]
        if length < max(_LEAST_DRIFT, _STANDARD_ERRORS * radius / math.sqrt(self.counts[cluster])):
            return False
        if length > radius:
            return True
        shift = self.centres[cluster] - anchor
        along = (shift.astype(np.float32) @ self.columns)[self.labels == cluster] - shift @ self.centres[
            cluster
        ]
        return bool(length**4 * len(along) > along @ along)


@kernel
def _sizes(columns: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts, radii, distances = (
        np.zeros(len(centres)),
        np.zeros(len(centres)),
        np.empty(len(labels), np.float32),
    )
    for cluster in range(len(centres)):
        squared_distances(columns, centres[cluster], distances)
        members, total = 0, 0.0
        for reading in range(len(labels)):
            members += labels[reading] == cluster
            total += distances[reading] * (labels[reading] == cluster)
        counts[cluster] = max(members, 1)
        radii[cluster] = np.sqrt(total / counts[cluster])
    return counts, radii


@dataclass(frozen=True)
class Lineage:
    continues: dict[int, int]  # new cluster: the old one that it is
    split_from: dict[int, int]  # new cluster: the old one that it came out of
    merged_into: dict[int, int]  # old cluster: the new one that took it in


def trace(method: Method, old: Side, new: Side) -> Lineage:
    shape = len(old.centres), len(new.centres)
    earlier = _shares(old.labels, method.label(old.columns, new.centres), shape)
    later = _shares(method.label(new.columns, old.centres), new.labels, shape)
    reach = _within_reach(old.centres, old.counts, old.radii, new.centres, new.radii)
    common = np.sqrt(earlier * later) * reach
    continues = dict(_pair_off(common))
    if len(continues) == max(shape):
        return Lineage(continues, {}, {})
    follows = {former: cluster for cluster, former in continues.items()}
    return Lineage(
        continues,
        split_from=_inherited(new, old, continues, earlier.T, common.T),
        merged_into=_inherited(old, new, follows, later, common),
    )


@kernel
def _shares(old_labels: np.ndarray, new_labels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    counts = np.zeros(shape, np.int64)
    for reading in range(len(old_labels)):
        counts[np.uint32(old_labels[reading]), np.uint32(new_labels[reading])] += 1
    return counts / len(old_labels)


@kernel
def _within_reach(
    old: np.ndarray, counts: np.ndarray, old_radii: np.ndarray, new: np.ndarray, new_radii: np.ndarray
) -> np.ndarray:
    """Every reading has a nearest centre, however far: a jump across the data is not the same pattern."""
    variance = pairs = 0.0
    for one in range(len(old)):
        for other in range(len(old)):
            pairs += counts[one] * counts[other]
            variance += (
                counts[one] * counts[other] * (old_radii[one] ** 2 + squared_gap(old, one, old, other) / 2)
            )
    reach = np.zeros((len(old), len(new)))
    for one in range(len(old)):
        for other in range(len(new)):
            limit = max(
                _REACH * np.sqrt(variance / pairs), 2 * (old_radii[one] + new_radii[other]), _LEAST_DRIFT
            )
            reach[one, other] = squared_gap(old, one, new, other) <= limit**2
    return reach


@kernel
def _pair_off(common: np.ndarray) -> list[tuple[int, int]]:
    """New and old clusters, one to one, those with most in common first."""
    pairs, left = [], common.copy()
    while left.max() > 0:
        old, new = divmod(left.argmax(), left.shape[1])
        pairs.append((new, old))
        left[old, :] = left[:, new] = 0
    return pairs


def _inherited(
    own: Side, other: Side, paired: dict[int, int], shares: np.ndarray, common: np.ndarray
) -> dict[int, int]:
    """For each unpaired cluster of one period that is part of a cluster of the other, that cluster.

    It is a part if its place holds readings in the other period too, or if it draws that cluster's centre.
    """
    heirs, partners = {}, {heir: cluster for cluster, heir in paired.items()}
    for cluster in sorted(set(range(len(own.centres))) - set(paired)):
        heir = int(
            common[cluster].argmax() if common[cluster].any() else nearest_centre(other, own.centres[cluster])
        )
        holds = shares[cluster].sum() >= _INHERITED * own.counts[cluster] / own.counts.sum()
        if (holds and common[cluster, heir]) or (
            heir in partners and _draws(own, cluster, partners[heir], other.centres[heir])
        ):
            heirs[cluster] = heir
    return heirs


def _draws(own: Side, cluster: int, partner: int, joint: np.ndarray) -> bool:
    """Whether `joint` lies on the way from the partner to the cluster, at least half as far as their mean."""
    way, moved = own.centres[cluster] - own.centres[partner], joint - own.centres[partner]
    pull = max(own.counts[cluster] / (own.counts[cluster] + own.counts[partner]) / 2, _LEAST_PULL)
    along = way @ moved
    return bool(along >= pull * (way @ way) and along**2 >= _ALIGNED**2 * (way @ way) * (moved @ moved))


def nearest_centre(side: Side, centre: np.ndarray) -> int:
    return int(((side.centres - centre) ** 2).sum(axis=1).argmin())
