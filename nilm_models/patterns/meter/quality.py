"""Silhouette and Davies-Bouldin, Euclidean. Both are NaN for a single cluster."""

import numpy as np

from nilm_etl.core.jit import kernel
from nilm_models.patterns.methods.centres import class_means, spread_sample, squared_distances

SILHOUETTE_READINGS = 1000  # its cost grows with the square, so a larger period is sampled


def silhouette(columns: np.ndarray, labels: np.ndarray) -> float:
    sample = spread_sample(len(labels), SILHOUETTE_READINGS)
    sampled = labels[sample]
    counts = np.unique(sampled, return_counts=True)[1]
    if len(counts) < 2:
        return np.nan
    by_cluster = np.ascontiguousarray(columns[:, sample][:, sampled.argsort(kind="stable")], np.float32)
    return _silhouette(by_cluster, np.append(0, counts.cumsum()))


def davies_bouldin(columns: np.ndarray, labels: np.ndarray) -> float:
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return np.nan
    centres = class_means(columns, labels, len(counts))
    scatter = np.bincount(labels, np.linalg.norm(columns - centres[labels].T, axis=0)) / counts
    gaps = np.linalg.norm(centres[:, None] - centres, axis=2)
    return float((np.add.outer(scatter, scatter) / np.where(gaps > 0, gaps, np.inf)).max(axis=1).mean())


@kernel
def _silhouette(columns: np.ndarray, edges: np.ndarray) -> float:
    """Cluster k is the readings from `edges[k]` up to `edges[k + 1]`."""
    distances, total = np.empty(columns.shape[1], np.float32), 0.0
    for own in range(len(edges) - 1):
        peers = edges[own + 1] - edges[own] - 1
        for reading in range(edges[own], edges[own + 1] if peers else 0):
            squared_distances(columns, columns[:, reading].copy(), distances)
            within, between = 0.0, 1e300
            for cluster in range(len(edges) - 1):
                members, summed = distances[edges[cluster] : edges[cluster + 1]], 0.0
                for member in range(len(members)):
                    summed += np.sqrt(members[member])
                if cluster == own:
                    within = summed / peers
                else:
                    between = min(between, summed / len(members))
            total += (between - within) / max(within, between, 1e-300)
    return total / columns.shape[1]
