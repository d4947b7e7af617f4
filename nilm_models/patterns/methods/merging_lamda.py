"""LAMDA with a robust distance and automatic merging, after LAMDA-RD (Morales and Aguilar, 2020).

A load's adequacy to a class is 1 / (1 + |x - mean|). Dombi's t-norm of these, with p = 2, is
1 / (1 + the Euclidean distance), so the most adequate class is the nearest and needs no division to find.
Every threshold is a multiple of the batch's spread: the RMS distance of its readings from their mean.
"""

from dataclasses import dataclass

import numpy as np

from nilm_etl.errors import InputError
from nilm_etl.jit import finite_kernel
from nilm_models.patterns.methods.centres import (
    Clustering,
    finish,
    join,
    nearest,
    sample_columns,
    settle,
    squared_distances,
)
from nilm_models.patterns.methods.lamda import NON_INFORMATIVE

_FIRST_NEIGHBOURHOOD = 0.2  # spreads; it widens until the classes fit under the cap
_WIDENING = 1.25
_INDISTINCT = 0.25  # spreads; classes this close merge whatever lies between them
_LEAST_SPREAD = 0.11  # of a load's range, so that a quiet period is not cut up by its noise
_CARRIED_READINGS = 10.0  # the weight of a class from the last batch: enough to hold, little enough to follow
_LEAST_MEMBERS = 5


@dataclass(frozen=True)
class LamdaMethod:
    separation: float = 0.9
    overlap: float = 0.5
    min_share: float = 0.025
    max_clusters: int = 24

    def __post_init__(self) -> None:
        if min(self.separation, self.overlap) < 0 or not 0 <= self.min_share < 1 or self.max_clusters < 1:
            raise InputError(
                "separation and overlap must be 0 or more, min_share in [0, 1), and max_clusters 1 or more"
            )

    def cluster(self, columns: np.ndarray, centres: np.ndarray, counts: np.ndarray) -> Clustering:
        sample = sample_columns(columns)
        spread = max(float(np.sqrt(sample.var(axis=1).sum())), _LEAST_SPREAD)
        classes = self._open(sample, centres[: self.max_clusters], spread)
        return finish(columns, self._merge(sample, classes, spread), max(len(classes) - len(centres), 0))

    def label(self, columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return nearest(columns, centres)[0]

    def _open(self, columns: np.ndarray, centres: np.ndarray, spread: float) -> np.ndarray:
        """The online pass, at the narrowest neighbourhood that opens no more classes than the cap."""
        readings = np.ascontiguousarray(columns.T)
        neighbourhood = _FIRST_NEIGHBOURHOOD * spread / np.sqrt(len(columns))
        means = np.empty((self.max_clusters, len(columns)))
        while True:
            means[: len(centres)] = centres
            if classes := _online_pass(readings, means, len(centres), neighbourhood):
                return means[:classes]
            neighbourhood *= _WIDENING

    def _merge(self, columns: np.ndarray, centres: np.ndarray, spread: float) -> np.ndarray:
        """Dissolve the classes that are too small and merge those that overlap, until none is left."""
        least = max(self.min_share * columns.shape[1], _LEAST_MEMBERS)
        limits = _INDISTINCT * spread, self.separation * spread, float(self.overlap)
        passes, final_passes = 3, 20
        while True:
            centres, labels, _ = settle(columns, centres, passes)
            counts = np.bincount(labels, minlength=len(centres))
            if len(centres) > 1 and counts.min() < least:
                centres, passes = centres[_large_enough(columns, centres, labels, counts, least)], 1
            elif (pair := _overlapping_pair(columns, centres, labels, counts, *limits))[0] >= 0:
                centres, passes = join(centres, counts, *pair), 1
            elif passes == final_passes:
                return centres
            else:
                passes = final_passes


@finite_kernel
def _nearest_class(reading: np.ndarray, means: np.ndarray, classes: int) -> tuple[int, float]:
    best, least = -1, 1e300
    for index in range(classes):
        distance = 0.0
        for load in range(len(reading)):
            distance += (reading[load] - means[index, load]) ** 2
        if distance < least:
            best, least = index, distance
    return best, least


@finite_kernel
def _is_informative(reading: np.ndarray, mean: np.ndarray, distance: float, neighbourhood: float) -> bool:
    """Whether the class beats the non-informative one, once distance beyond the neighbourhood has cost it."""
    penalty = max(np.sqrt(distance / len(reading)) / neighbourhood, 1.0)
    odds_against = 0.0
    for load in range(len(reading)):
        odds_against += ((1 + abs(reading[load] - mean[load])) * penalty - 1) ** 2
    return odds_against <= len(reading) * (1 / NON_INFORMATIVE - 1) ** 2


@finite_kernel
def _online_pass(readings: np.ndarray, means: np.ndarray, classes: int, neighbourhood: float) -> int:
    """Update `means` reading by reading. Returns the number of classes, or 0 if they did not fit."""
    sizes = np.full(len(means), _CARRIED_READINGS)
    for reading in readings:
        best, distance = _nearest_class(reading, means, classes)
        if best < 0 or not _is_informative(reading, means[best], distance, neighbourhood):
            if classes == len(means):
                return 0
            best, classes = classes, classes + 1
            means[best], sizes[best] = 0.0, 0.0
        sizes[best] += 1
        step = 1 / sizes[best]
        for load in range(len(reading)):
            means[best, load] += (reading[load] - means[best, load]) * step
    return classes


@finite_kernel
def _large_enough(
    columns: np.ndarray, centres: np.ndarray, labels: np.ndarray, counts: np.ndarray, least: float
) -> np.ndarray:
    """Which classes stay. The smallest hands its members on first, so fragments can add up to a class."""
    kept, reading = np.ones(len(centres), np.bool_), np.empty(len(columns))
    remaining = centres.copy()
    for _ in range(len(centres) - 1):
        smallest = counts.argmin()
        if counts[smallest] >= least:
            break
        kept[smallest], counts[smallest], remaining[smallest] = False, len(labels) + 1, 1e9
        for position in range(len(labels)):
            if labels[position] == smallest:
                for load in range(len(reading)):
                    reading[load] = columns[load, position]
                labels[position] = _nearest_class(reading, remaining, len(remaining))[0]
                counts[labels[position]] += 1
    return kept


@finite_kernel
def _overlapping_pair(
    columns: np.ndarray,
    centres: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    indistinct: float,
    separate: float,
    overlap: float,
) -> tuple[int, int]:
    """Of the pairs that should merge, the one that adds least to the squared error; (-1, -1) if none."""
    distances = np.empty((len(centres), len(labels)))
    for index in range(len(centres)):
        squared_distances(columns, centres[index], distances[index])
    pair, cheapest = (-1, -1), 1e300
    for first in range(len(centres)):
        for second in range(first + 1, len(centres)):
            gap = _nearest_class(centres[first], centres[second:], 1)[1]
            cost = gap * counts[first] * counts[second] / (counts[first] + counts[second])
            if cost >= cheapest or gap >= separate**2:
                continue
            if gap < indistinct**2 or _overlap(distances, labels, counts, first, second, gap) > overlap:
                pair, cheapest = (first, second), cost
    return pair


@finite_kernel
def _overlap(
    distances: np.ndarray, labels: np.ndarray, counts: np.ndarray, first: int, second: int, gap: float
) -> float:
    """The density of members at the thinnest place between two centres, over that at the sparser centre."""
    places = (0.0, 1 / 3, 1 / 2, 2 / 3, 1.0)
    density = np.ones(len(places))  # one reading everywhere, so that a handful cannot make a valley
    for position in range(len(labels)):
        own = labels[position]
        if own != first and own != second:
            continue
        # Measured from the mean of the other members, as a reading pulls its own class towards itself.
        inward = distances[own, position] * (counts[own] / (counts[own] - 1)) ** 2
        along = (inward - distances[first + second - own, position] + gap) / (2 * gap)
        along = along if own == first else 1 - along
        for index in range(len(places)):
            density[index] += max(1 - 3 * abs(along - places[index]), 0.0)
    return min(density[1], density[2], density[3]) / min(density[0], density[4])
