"""LAMDA with a robust distance and automatic merging, after LAMDA-RD (Morales and Aguilar, 2020).

A load's adequacy to a class is 1 / (1 + |x - mean|). Dombi's t-norm of these, with p = 2, is
1 / (1 + the Euclidean distance), so the most adequate class is the nearest and needs no division to find.
Every threshold is a multiple of the batch's spread: the RMS distance of its readings from their mean.
"""

from dataclasses import dataclass

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.jit import inline_kernel, kernel
from nilm_models.patterns.methods.centres import (
    Clustering,
    cheapest_pair,
    finish,
    join,
    merging_cost,
    nearest,
    sample_columns,
    settle,
    squared_gap,
    valley,
)
from nilm_models.patterns.methods.lamda import NON_INFORMATIVE

_FIRST_NEIGHBOURHOOD = 0.2  # spreads; it widens whenever the classes reach their cap
_WIDENING = 1.05
_INDISTINCT = 0.25  # spreads; classes this close merge whatever lies between them
_LEAST_SPREAD = 0.11  # of a load's range, so that a quiet period is not cut up by its noise
_CARRIED_READINGS = 10.0  # the weight of a class from the last batch: enough to hold, little enough to follow
_CHANCE_READINGS = 10  # among few readings, classes lie further apart by chance
_LEAST_MEMBERS = 5.0
_FIRST_PASSES, _LAST_PASSES = 3, 20


@dataclass(frozen=True)
class LamdaMethod:
    separation: float = 0.85
    overlap: float = 0.25
    min_share: float = 0.025
    max_clusters: int = 20

    def __post_init__(self) -> None:
        if min(self.separation, self.overlap) < 0 or not 0 <= self.min_share < 1 or self.max_clusters < 1:
            raise InputError(
                "separation and overlap must be 0 or more, min_share in [0, 1), and max_clusters 1 or more"
            )

    as_published = False

    def cluster(self, columns: np.ndarray, centres: np.ndarray, counts: np.ndarray) -> Clustering:
        sample = sample_columns(columns)
        spread = max(_spread(sample), _LEAST_SPREAD)
        classes, opened = _online_pass(
            np.ascontiguousarray(sample.T), centres[: self.max_clusters], self.max_clusters, spread
        )
        least = max(self.min_share * sample.shape[1], _LEAST_MEMBERS)
        separate = self.separation * (1 + _CHANCE_READINGS / sample.shape[1]) * spread
        limits = _INDISTINCT * spread, separate, float(self.overlap)
        return finish(columns, *_consolidate(sample, classes.astype(float), least, limits), opened)

    def label(self, columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return nearest(columns, centres)[0]


@kernel
def _spread(columns: np.ndarray) -> float:
    variance, count = 0.0, columns.shape[1]
    for load in range(len(columns)):
        total = squares = 0.0
        for reading in range(count):
            total += columns[load, reading]
            squares += columns[load, reading] ** 2
        variance += squares / count - (total / count) ** 2
    return np.sqrt(max(variance, 0.0))


@inline_kernel
def _nearest_class(
    readings: np.ndarray, position: int, means: np.ndarray, classes: int
) -> tuple[int, np.float32]:
    best, least = 0, np.float32(np.inf)
    for index in range(classes):
        distance = squared_gap(readings, position, means, index)
        best, least = (index, distance) if distance < least else (best, least)
    return best, least


@inline_kernel
def _is_informative(readings: np.ndarray, position: int, means: np.ndarray, best: int, excess: float) -> bool:
    """Whether a class beats the non-informative one. `excess` is the distance in neighbourhoods."""
    penalty, odds_against = np.float32(max(excess, 1.0)), np.float32(0)
    for load in range(readings.shape[1]):
        one = np.float32(1)
        odds = (one + abs(readings[position, load] - means[best, load])) * penalty - one
        odds_against += odds * odds
    return odds_against <= readings.shape[1] * (1 / NON_INFORMATIVE - 1) ** 2


@kernel
def _online_pass(
    readings: np.ndarray, centres: np.ndarray, cap: int, spread: float
) -> tuple[np.ndarray, int]:
    """The classes after each reading has joined one or opened one, and how many were opened."""
    means, sizes = np.zeros((cap + 1, readings.shape[1]), np.float32), np.full(cap + 1, _CARRIED_READINGS)
    classes, opened, neighbourhood = len(centres), 0, _FIRST_NEIGHBOURHOOD * spread
    for index in range(classes):
        for load in range(readings.shape[1]):
            means[index, load] = centres[index, load]
    for position in range(len(readings)):
        best, distance = _nearest_class(readings, position, means, classes)
        if not _is_informative(readings, position, means, best, np.sqrt(distance) / neighbourhood):
            best, classes, opened = classes, classes + 1, opened + 1
            sizes[best] = 0
        sizes[best] += 1
        step = np.float32(1 / sizes[best])
        for load in range(readings.shape[1]):
            means[best, load] += (readings[position, load] - means[best, load]) * step
        if classes > cap:
            first, second = cheapest_pair(means, sizes)
            classes, neighbourhood = len(join(means, sizes, first, second)), neighbourhood * _WIDENING
    return means[:classes], opened


@kernel
def _consolidate(
    columns: np.ndarray, centres: np.ndarray, least: float, limits: tuple[float, float, float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Dissolve the classes that are too small and merge those that overlap, until none is left."""
    passes = _FIRST_PASSES
    while True:
        centres, labels, counts, _ = settle(columns, centres, passes)
        smallest = _smallest(counts)
        if len(centres) > 1 and counts[smallest] < least:
            centres, passes = _dissolve(columns, centres, labels, counts, least), 1
            continue
        merged = _merge(columns, centres, labels, counts, limits)
        if len(merged) == len(centres) and passes == _LAST_PASSES:
            return centres, labels, counts
        centres, passes = merged, 1 if len(merged) < len(centres) else _LAST_PASSES


@inline_kernel
def _smallest(counts: np.ndarray) -> int:
    smallest = 0
    for index in range(len(counts)):
        smallest = index if counts[index] < counts[smallest] else smallest
    return smallest


@kernel
def _dissolve(
    columns: np.ndarray, centres: np.ndarray, labels: np.ndarray, counts: np.ndarray, least: float
) -> np.ndarray:
    """The classes that stay. The smallest hands its members on first, so fragments can add up to a class."""
    classes, readings = len(centres), columns.T
    while classes > 1:
        smallest = _smallest(counts[:classes])
        if counts[smallest] >= least:
            break
        classes -= 1
        counts[smallest] = counts[classes]
        for load in range(len(columns)):
            centres[smallest, load] = centres[classes, load]
        for position in range(len(labels)):
            if labels[position] == smallest:
                labels[position] = _nearest_class(readings, position, centres, classes)[0]
                counts[labels[position]] += 1
            elif labels[position] == classes:
                labels[position] = smallest
    return centres[:classes]


@kernel
def _merge(
    columns: np.ndarray,
    centres: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    limits: tuple[float, float, float],
) -> np.ndarray:
    """The centres after one merge, if any is due: the one that adds least to the squared error."""
    indistinct, separate, overlap = limits
    passed = -1.0
    while True:
        pair, cheapest, gap = (0, 0), np.inf, 0.0
        for first in range(len(centres)):
            for second in range(first + 1, len(centres)):
                between = squared_gap(centres, first, centres, second)
                cost = merging_cost(between, counts[first], counts[second])
                if passed < cost < cheapest and between < separate**2:
                    pair, cheapest, gap = (first, second), cost, between
        if cheapest == np.inf:
            return centres
        thinnest, sparser = valley(columns, centres, labels, counts, pair, gap)
        if gap < indistinct**2 or thinnest > overlap * sparser:
            return join(centres, counts, pair[0], pair[1])
        passed = cheapest
