"""What the methods share: their interface, and the kernels that assign readings to centres."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nilm_etl.jit import finite_kernel

# Searching for the number of clusters takes many passes, so it is done on this many readings at most.
SEARCH_READINGS = 2048
_SETTLED_SHARE = 0.003
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Clustering:
    centres: np.ndarray
    counts: np.ndarray
    labels: np.ndarray
    opened: int  # classes started on the way, most of which may have been merged again


class Method(Protocol):
    def cluster(self, columns: np.ndarray, centres: np.ndarray, counts: np.ndarray) -> Clustering:
        """Learn a batch, starting from the classes that the last batch left."""

    def label(self, columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """The class of each reading."""


def spread_sample(count: int, limit: int) -> np.ndarray | slice:
    """Up to `limit` rising positions. Unlike a fixed stride, they cannot lock on to an hour of the day."""
    if count <= limit:
        return slice(None)
    steps = np.arange(limit)
    edges = np.arange(limit + 1) * count // limit
    return edges[:-1] + (steps * _GOLDEN_RATIO % 1 * np.diff(edges)).astype(np.int64)


def sample_columns(columns: np.ndarray, limit: int = SEARCH_READINGS) -> np.ndarray:
    return np.ascontiguousarray(columns[:, spread_sample(columns.shape[1], limit)])


@finite_kernel
def squared_distances(columns: np.ndarray, centre: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0.0
    for load in range(columns.shape[0]):
        level = centre[load]
        for reading in range(columns.shape[1]):
            gap = columns[load, reading] - level
            out[reading] += gap * gap


@finite_kernel
def nearest(columns: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each reading's nearest centre, and its squared distance from it."""
    count = columns.shape[1]
    labels, least, distances = np.zeros(count, np.int64), np.empty(count), np.empty(count)
    squared_distances(columns, centres[0], least)
    for index in range(1, len(centres)):
        squared_distances(columns, centres[index], distances)
        for reading in range(count):
            closer = distances[reading] < least[reading]
            labels[reading] = index if closer else labels[reading]
            least[reading] = min(distances[reading], least[reading])
    return labels, least


@finite_kernel
def class_means(columns: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """The means of the classes that have members."""
    loads = columns.shape[0]
    sums, counts = np.zeros((classes, loads)), np.zeros(classes)
    for reading in range(len(labels)):
        label = labels[reading]
        counts[label] += 1
        for load in range(loads):
            sums[label, load] += columns[load, reading]
    kept = 0
    for label in range(classes):
        if counts[label] > 0:
            for load in range(loads):
                sums[kept, load] = sums[label, load] / counts[label]
            kept += 1
    return sums[:kept]


@finite_kernel
def settle(columns: np.ndarray, centres: np.ndarray, passes: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Move the centres to their members' means until few readings change class: centres, labels, SSE."""
    labels, least = nearest(columns, centres)
    for _ in range(passes):
        centres = class_means(columns, labels, len(centres))
        before = labels
        labels, least = nearest(columns, centres)
        moved = 0
        for reading in range(len(labels)):
            moved += labels[reading] != before[reading]
        if moved <= _SETTLED_SHARE * len(labels):
            break
    return centres, labels, least.sum()


def finish(columns: np.ndarray, centres: np.ndarray, opened: int) -> Clustering:
    """Centres found on a sample take in all of the batch."""
    centres, labels, _ = settle(columns, centres, int(columns.shape[1] > SEARCH_READINGS))
    return Clustering(centres, np.bincount(labels, minlength=len(centres)).astype(float), labels, opened)


def join(centres: np.ndarray, counts: np.ndarray, first: int, second: int) -> np.ndarray:
    """The centres, with `second` merged into `first`."""
    joined = centres.copy()
    joined[first] += (centres[second] - centres[first]) * counts[second] / (counts[first] + counts[second])
    return joined[np.arange(len(centres)) != second]
