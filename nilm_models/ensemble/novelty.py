"""Telling a row unlike anything in training, by its distance from the class it is given and by doubt."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat

from nilm_models.ensemble.folds import balanced_weights

_REFERENCES_PER_CLASS = 300  # bounds the size of `model.json` and the time of one answer
_ROWS_AT_ONCE = 256  # bounds the table of distances
# An answer more likely right than wrong is never turned away for doubt alone.
_LEAST_DOUBT_LIMIT = 0.5

# Summed over the coordinates, many small differences count for as much as one large.
Metric = Literal["euclidean", "summed"]


class Neighbours(BaseModel, frozen=True):
    references: list[list[list[float]]]  # points of training, for each class
    distance_limit: PositiveFloat
    metric: Metric = Field(default="euclidean", exclude_if=lambda metric: metric == "euclidean")

    @classmethod
    def fit(
        cls,
        points: np.ndarray,
        truth: np.ndarray,
        groups: np.ndarray,
        held_out: np.ndarray,
        *,
        least: float,
        marked_share: float,
        metric: Metric = "euclidean",
    ) -> "Neighbours":
        """Set the limit so that `marked_share` of the rows lie beyond it, each as if from a new group.

        `held_out` has their probabilities, and NaN for rows with no such prediction. The limit is at least
        `least`, since repeats of one appliance say nothing of the next one.
        """
        kept = [_spread(np.flatnonzero(truth == label), groups) for label in range(truth.max() + 1)]
        judged = np.flatnonzero(~np.isnan(held_out[:, 0]))
        nearest = np.empty(len(judged))
        for label, some in _batches(held_out[judged].argmax(axis=1)):
            apart = _distances(points[judged[some]], points[kept[label]], metric)
            apart[groups[judged[some], None] == groups[kept[label]]] = np.inf
            nearest[some] = apart.min(axis=1)
        nearest = nearest[np.isfinite(nearest)]
        return Neighbours(
            references=[points[rows].round(3).tolist() for rows in kept],
            distance_limit=max(least, float(np.quantile(nearest, 1 - marked_share)) if len(nearest) else 0),
            metric=metric,
        )

    def distance(self, points: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """From each row to the nearest point of its likeliest class, as a multiple of the limit."""
        nearest = np.empty(len(points))
        for label, some in _batches(probabilities.argmax(axis=1)):
            nearest[some] = _distances(points[some], self._arrays[label], self.metric).min(axis=1)
        return nearest / self.distance_limit

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [np.array(points) for points in self.references]


class Novelty(Neighbours, frozen=True):
    doubt_limit: PositiveFloat

    @classmethod
    def of(cls, neighbours: Neighbours, held_out: np.ndarray, marked_share: float) -> Self:
        """Add the limit that `marked_share` of the held-out rows' doubts exceed."""
        limit = float(np.nanquantile(1 - held_out.max(axis=1), 1 - marked_share))
        return cls(**dict(neighbours), doubt_limit=max(_LEAST_DOUBT_LIMIT, limit))

    def doubt(self, probabilities: np.ndarray) -> np.ndarray:
        """Each row's chance of being wrong, as a multiple of the limit."""
        return (1 - probabilities.max(axis=1)) / self.doubt_limit


def _batches(classes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each class with its rows, a bounded number at a time."""
    for label in np.unique(classes):
        rows = np.flatnonzero(classes == label)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            yield label, rows[start : start + _ROWS_AT_ONCE]


def _spread(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """At most the allowed number of one class's rows, taken evenly from its groups."""
    if len(rows) <= _REFERENCES_PER_CLASS:
        return rows
    weights = balanced_weights(np.zeros(len(rows)), groups[rows])
    return np.random.default_rng(0).choice(rows, _REFERENCES_PER_CLASS, replace=False, p=weights)


def _distances(points: np.ndarray, references: np.ndarray, metric: Metric) -> np.ndarray:
    offsets = points[:, None, :] - references
    if metric == "summed":
        return np.einsum("prd->pr", np.abs(offsets))
    return np.sqrt(np.einsum("prd,prd->pr", offsets, offsets))
