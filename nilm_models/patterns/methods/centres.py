"""What the methods share: their interface, and the kernels that assign readings to centres."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from nilm_etl.core.jit import inline_kernel, kernel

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
    @property
    def as_published(self) -> bool:
        """Whether its classes must stand as it found them, even those that only divide noise."""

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
    count = columns.shape[1]
    return columns if count <= limit else np.ascontiguousarray(columns[:, spread_sample(count, limit)])


@kernel
def squared_distances(columns: np.ndarray, centre: np.ndarray, out: np.ndarray) -> None:
    for reading in range(len(out)):
        out[reading] = 0
    for load in range(len(columns)):
        level = np.float32(centre[load])
        for reading in range(len(out)):
            gap = columns[load, reading] - level
            out[reading] += gap * gap


@kernel
def nearest(columns: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each reading's nearest centre, and its squared distance from it."""
    count = columns.shape[1]
    labels, least, distances = (
        np.zeros(count, np.int32),
        np.empty(count, np.float32),
        np.empty(count, np.float32),
    )
    squared_distances(columns, centres[0], least)
    for index in range(1, len(centres)):
        squared_distances(columns, centres[index], distances)
        for reading in range(count):
            distance, shortest, label = distances[reading], least[reading], labels[reading]
            labels[reading] = np.int32(index) if distance < shortest else label
            least[reading] = distance if distance < shortest else shortest
    return labels, least


@kernel
def class_sums(columns: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The sum of each class's members, and their number."""
    sums, counts = np.zeros((classes, len(columns))), np.zeros(classes)
    for reading in range(len(labels)):
        _add(columns, reading, np.uint32(labels[reading]), 1.0, sums, counts)
    return sums, counts


@inline_kernel
def _add(
    columns: np.ndarray, reading: int, label: np.uint32, sign: float, sums: np.ndarray, counts: np.ndarray
) -> None:
    counts[label] += sign
    for load in range(len(columns)):
        sums[label, load] += sign * columns[load, reading]


@kernel
def settle(
    columns: np.ndarray, centres: np.ndarray, passes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Move the centres to their members' means until few readings change class.

    Returns the centres, the labels, the sizes (which may be zero) and the sum of squared errors.
    """
    labels, least = nearest(columns, centres)
    sums, counts = class_sums(columns, labels, len(centres))
    centres = centres.copy()
    for _ in range(passes):
        for label in range(len(centres)):
            for load in range(len(columns) if counts[label] else 0):
                centres[label, load] = sums[label, load] / counts[label]
        before, moved = labels, 0
        labels, least = nearest(columns, centres)
        for reading in range(len(labels)):
            if labels[reading] != before[reading]:
                _add(columns, reading, np.uint32(before[reading]), -1.0, sums, counts)
                _add(columns, reading, np.uint32(labels[reading]), 1.0, sums, counts)
                moved += 1
        if moved <= _SETTLED_SHARE * len(labels):
            break
    error = 0.0
    for reading in range(len(least)):
        error += least[reading]
    return centres, labels, counts, error


def finish(
    columns: np.ndarray, centres: np.ndarray, labels: np.ndarray, counts: np.ndarray, opened: int
) -> Clustering:
    """Centres that were found on a sample take in all of the batch."""
    if len(labels) < columns.shape[1]:
        centres, labels, counts, _ = settle(columns, centres, 1)
    return Clustering(centres, counts, labels, max(opened, 0))


@kernel
def join(centres: np.ndarray, counts: np.ndarray, first: int, second: int) -> np.ndarray:
    """Merge class `second` into the earlier class `first`, in place. The last class takes its row."""
    total = counts[first] + counts[second]
    for load in range(centres.shape[1]):
        centres[first, load] += (centres[second, load] - centres[first, load]) * counts[second] / total
        centres[second, load] = centres[-1, load]
    counts[first], counts[second] = total, counts[-1]
    return centres[:-1]


@inline_kernel
def squared_gap(rows: np.ndarray, row: int, others: np.ndarray, other: int) -> Any:
    """The squared distance between two rows, in their own precision."""
    total = np.float32(0)
    for load in range(rows.shape[1]):
        gap = rows[row, load] - others[other, load]
        total += gap * gap
    return total


@kernel
def cheapest_pair(centres: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """The two classes whose merging adds least to the squared error."""
    pair, cheapest = (0, 1), np.inf
    for first in range(len(centres)):
        for second in range(first + 1, len(centres)):
            cost = merging_cost(squared_gap(centres, first, centres, second), counts[first], counts[second])
            if cost < cheapest:
                pair, cheapest = (first, second), cost
    return pair


@inline_kernel
def merging_cost(gap: float, first_count: float, second_count: float) -> float:
    return gap * first_count * second_count / (first_count + second_count)


@kernel
def valley(
    columns: np.ndarray,
    centres: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    pair: tuple[int, int],
    gap: float,
) -> tuple[float, float]:
    """The members near the thinnest place between two centres `gap` apart (squared), and near the sparser."""
    first, second = pair
    along, from_second = np.empty(len(labels), np.float32), np.empty(len(labels), np.float32)
    squared_distances(columns, centres[first], along)
    squared_distances(columns, centres[second], from_second)
    # A member is measured from the mean of the others, since it pulls its own class towards itself.
    without_first, without_second = (
        (counts[first] / (counts[first] - 1)) ** 2,
        (counts[second] / (counts[second] - 1)) ** 2,
    )
    for position in range(len(labels)):
        is_first, is_second = labels[position] == first, labels[position] == second
        near = along[position] * (without_first if is_first else 1.0)
        far = from_second[position] * (without_second if is_second else 1.0)
        along[position] = (near - far + gap) / (2 * gap) if is_first | is_second else -1.0
    thinnest = min(_density(along, 1 / 3), _density(along, 1 / 2), _density(along, 2 / 3))
    return float(thinnest), float(min(_density(along, 0.0), _density(along, 1.0)))


@kernel
def _density(along: np.ndarray, place: float) -> np.float32:
    total = np.float32(1)  # one reading everywhere, so that a handful cannot make a valley
    for position in range(len(along)):
        weight = np.float32(1) - np.float32(3) * abs(along[position] - np.float32(place))
        total += weight if weight > 0 else np.float32(0)
    return total
