"""How well the patterns fit a period, and each of its rows. The period's scores are NaN for one pattern."""

import numpy as np

from nilm_etl.core.jit import inline_kernel, kernel, kernel_floats
from nilm_models.patterns.methods.centres import spread_sample, squared_gap

SILHOUETTE_READINGS = 1000  # its cost grows with the square, so a larger period is sampled
_VECTOR = 64  # readings. Loops over a multiple of this leave none to be done one by one
_LEAST_UNUSUAL = 0.15  # of a load's range; a tight pattern's fence would mark too much


def silhouette(columns: np.ndarray, labels: np.ndarray) -> float:
    sample = spread_sample(len(labels), SILHOUETTE_READINGS)
    sampled = labels[sample]
    counts = np.bincount(sampled)
    if np.count_nonzero(counts) < 2:
        return np.nan
    order = sampled.astype(np.uint16).argsort(kind="stable")
    by_cluster = kernel_floats(
        columns[:, sample].take(np.append(order, order[:1].repeat(-len(order) % _VECTOR)), axis=1)
    )
    return _silhouette(by_cluster, np.append(0, counts[counts > 0].cumsum()))


def davies_bouldin(columns: np.ndarray, labels: np.ndarray) -> float:
    """For labels from 0 that are all in use."""
    columns, labels = columns.astype(float), labels.astype(np.int32, copy=False)
    if len(centres := pattern_means(columns, labels)) < 2:
        return np.nan
    return _davies_bouldin(centres, labels, _distances(columns, centres, labels, np.ones(len(columns))))


def unusualness(
    columns: np.ndarray, centroids: np.ndarray, labels: np.ndarray, span: np.ndarray
) -> np.ndarray:
    """Distance from the centroid over Tukey's outer fence for the pattern, or for all if that is wider."""
    distances = _distances(columns, centroids, labels, span)
    return _over_fences(distances, distances.argsort(), labels, len(centroids))


@kernel
def pattern_means(columns: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For labels from 0, the mean of the readings that are not missing."""
    patterns = 0
    for label in labels:
        patterns = max(patterns, label + 1)
    means, counts = np.zeros((patterns, len(columns))), np.zeros((patterns, len(columns)))
    for reading in range(len(labels)):
        for load in range(len(columns)):
            if not np.isnan(columns[load, reading]):
                means[labels[reading], load] += columns[load, reading]
                counts[labels[reading], load] += 1
    for pattern in range(patterns):
        for load in range(len(columns)):
            means[pattern, load] /= counts[pattern, load]
    return means


@kernel
def _davies_bouldin(centres: np.ndarray, labels: np.ndarray, distances: np.ndarray) -> float:
    sums, counts, total = np.zeros(len(centres)), np.zeros(len(centres)), 0.0
    for reading in range(len(labels)):
        sums[labels[reading]] += distances[reading]
        counts[labels[reading]] += 1
    for one in range(len(centres)):
        worst = 0.0
        for other in range(len(centres)):
            gap = np.sqrt(squared_gap(centres, one, centres, other))
            if gap > 0:
                worst = max(worst, (sums[one] / counts[one] + sums[other] / counts[other]) / gap)
        total += worst
    return total / len(centres)


@kernel
def _over_fences(distances: np.ndarray, order: np.ndarray, labels: np.ndarray, patterns: int) -> np.ndarray:
    """`order` sorts the distances. The last of each count or quartile is that of all patterns."""
    sizes, ranks = np.zeros(patterns + 1, np.int64), np.zeros(patterns + 1, np.int64)
    lower, fences = np.zeros(patterns + 1), np.zeros(patterns + 1)
    for label in labels:
        sizes[label] += 1
    sizes[patterns] = len(labels)
    for reading in order:
        for group in (np.int64(labels[reading]), patterns):
            if ranks[group] == sizes[group] // 4:
                lower[group] = distances[reading]
            if ranks[group] == 3 * (sizes[group] - 1) // 4:
                fences[group] = distances[reading] + 3 * (distances[reading] - lower[group])
            ranks[group] += 1
    scores = np.empty(len(labels), np.float32)
    for reading in range(len(labels)):
        fence = max(fences[labels[reading]], fences[patterns], _LEAST_UNUSUAL)
        scores[reading] = min(distances[reading] / fence, 1e30)
    return scores


@kernel
def _distances(columns: np.ndarray, centres: np.ndarray, labels: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Of each reading from its own centre, in the loads that both have."""
    distances = np.empty(len(labels))
    for reading in range(len(labels)):
        total = 0.0
        for load in range(len(span)):
            gap = (columns[load, reading] - centres[labels[reading], load]) / span[load]
            total += 0.0 if np.isnan(gap) else gap * gap
        distances[reading] = np.sqrt(total)
    return distances


@inline_kernel
def _squared_distances(columns: np.ndarray, first: int, squares: np.ndarray, count: int) -> None:
    """From four readings at once, which is far quicker than from each, to the first `count`."""
    for other in range(count):
        squares[0, other] = squares[1, other] = squares[2, other] = squares[3, other] = 0
    for load in range(len(columns)):
        a, b, c, d = (
            columns[load, first],
            columns[load, first + 1],
            columns[load, first + 2],
            columns[load, first + 3],
        )
        for other in range(count):
            value = columns[load, other]
            squares[0, other] += (value - a) ** 2
            squares[1, other] += (value - b) ** 2
            squares[2, other] += (value - c) ** 2
            squares[3, other] += (value - d) ** 2


@kernel
def _silhouette(columns: np.ndarray, edges: np.ndarray) -> float:
    """Cluster k is the readings from `edges[k]` up to `edges[k + 1]`. Each pair is measured once."""
    clusters, count = len(edges) - 1, edges[-1]
    sums = np.zeros((clusters, columns.shape[1]), np.float32)
    squares, distances = np.empty((4, columns.shape[1]), np.float32), np.empty(columns.shape[1], np.float32)
    own = 0
    for reading in range(count):
        whole, row = (reading // _VECTOR + 1) * _VECTOR, reading % 4
        if row == 0:
            _squared_distances(columns, reading, squares, whole)
        own += reading == edges[own + 1]
        squares[row, reading:whole] = 0
        for other in range(whole):
            distances[other] = np.sqrt(squares[row, other])
            sums[own, other] += distances[other]
        for cluster in range(own + 1):
            summed, stop = np.float32(0), whole if cluster == own else edges[cluster + 1]
            for other in range(np.uint64(edges[cluster]), np.uint64(stop)):
                summed += distances[other]
            sums[cluster, reading] += summed
    total = 0.0
    for own in range(clusters):
        peers = edges[own + 1] - edges[own] - 1
        for reading in range(edges[own], edges[own + 1] if peers else 0):
            within, between = sums[own, reading] / peers, 1e300
            for cluster in range(clusters):
                if cluster != own:
                    between = min(between, sums[cluster, reading] / (edges[cluster + 1] - edges[cluster]))
            total += (between - within) / max(within, between, 1e-300)
    return total / count
