"""How well the patterns fit a period, and each of its rows. The period's scores are NaN for one pattern."""

import numpy as np

from nilm_etl.core.jit import kernel
from nilm_models.patterns.methods.centres import class_means, spread_sample, squared_distances

SILHOUETTE_READINGS = 1000  # its cost grows with the square, so a larger period is sampled
_LEAST_UNUSUAL = 0.15  # of a load's range; a tight pattern's fence would mark too much


def silhouette(columns: np.ndarray, labels: np.ndarray) -> float:
    sample = spread_sample(len(labels), SILHOUETTE_READINGS)
    sampled = labels[sample]
    counts = np.bincount(sampled)
    if np.count_nonzero(counts) < 2:
        return np.nan
    by_cluster = np.ascontiguousarray(columns[:, sample][:, sampled.argsort(kind="stable")], np.float32)
    return _silhouette(by_cluster, np.append(0, counts[counts > 0].cumsum()))


def davies_bouldin(columns: np.ndarray, labels: np.ndarray) -> float:
    """For labels from 0 that are all in use."""
    counts = np.bincount(labels)
    if len(counts) < 2:
        return np.nan
    centres = class_means(columns, labels, len(counts))
    scatter = np.bincount(labels, _distances(columns.T, centres, labels, np.ones(len(columns)))) / counts
    gaps = np.sqrt(((centres[:, None] - centres) ** 2).sum(axis=2))
    return float((np.add.outer(scatter, scatter) / np.where(gaps > 0, gaps, np.inf)).max(axis=1).mean())


def unusualness(rows: np.ndarray, centroids: np.ndarray, labels: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Distance from the centroid over Tukey's outer fence for the pattern, or for all if that is wider."""
    distances = _distances(rows, centroids, labels, span)
    fences = np.array([_fence(distances[labels == label]) for label in range(len(centroids))])
    scores = distances / np.maximum(fences, max(_fence(distances), _LEAST_UNUSUAL))[labels]
    return np.minimum(scores, 1e30).astype(np.float32)


def _fence(distances: np.ndarray) -> float:
    ordered = np.sort(distances)
    lower, upper = ordered.item(len(ordered) // 4), ordered.item(3 * (len(ordered) - 1) // 4)
    return upper + 3 * max(upper - lower, 0)


@kernel
def _distances(rows: np.ndarray, centres: np.ndarray, labels: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Of each row from its own centre, in the loads that both have."""
    distances = np.empty(len(rows))
    for row in range(len(rows)):
        total = 0.0
        for load in range(len(span)):
            gap = (rows[row, load] - centres[labels[row], load]) / span[load]
            total += 0.0 if np.isnan(gap) else gap * gap
        distances[row] = np.sqrt(total)
    return distances


@kernel
def _silhouette(columns: np.ndarray, edges: np.ndarray) -> float:
    """Cluster k is the readings from `edges[k]` up to `edges[k + 1]`. Each pair is measured once."""
    clusters, count = len(edges) - 1, columns.shape[1]
    sums, distances = np.zeros((clusters, count), np.float32), np.empty(count, np.float32)
    for own in range(clusters):
        for reading in range(edges[own], edges[own + 1]):
            squared_distances(columns, columns[:, reading].copy(), distances[:reading])
            for cluster in range(own + 1):
                start, stop = edges[cluster], min(edges[cluster + 1], reading)
                members, to_own, summed = distances[start:stop], sums[own, start:stop], np.float32(0)
                for member in range(len(members)):
                    distance = np.sqrt(members[member])
                    to_own[member] += distance
                    summed += distance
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
