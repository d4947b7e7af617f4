"""Telling a row unlike anything in training, by its distance from the class it is given and by doubt."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel, PositiveFloat

from nilm_models.ensemble.folds import balanced_weights

_REFERENCES_PER_CLASS = 300
_ROWS_AT_ONCE = 256
# Shares of held-out known rows that each limit may turn away.
_TOO_FAR, _TOO_DOUBTFUL = 0.06, 0.06
# An answer more likely right than wrong is never turned away for doubt alone.
_LEAST_DOUBT_LIMIT = 0.5


class Novelty(BaseModel, frozen=True):
    references: list[list[list[float]]]  # points of training, for each class
    distance_limit: PositiveFloat
    doubt_limit: PositiveFloat

    @classmethod
    def fit(
        cls, points: np.ndarray, truth: np.ndarray, groups: np.ndarray, confidence: np.ndarray, least: float
    ) -> Self:
        """Set the limits by how far rows lie from other groups' rows, and by held-out `confidence`.

        The distance limit is at least `least`, since repeats of one appliance say nothing of the next one.
        """
        references, distances = [], []
        for label in range(truth.max() + 1):
            rows = _spread(np.flatnonzero(truth == label), groups)
            references.append(points[rows].astype(np.float64).round(3).tolist())
            apart = _distances(points[rows], points[rows])
            apart[groups[rows, None] == groups[rows]] = np.inf
            distances.append(apart.min(axis=1))
        known = np.concatenate(distances)
        known = known[np.isfinite(known)]
        return cls(
            references=references,
            distance_limit=max(least, float(np.quantile(known, 1 - _TOO_FAR)) if len(known) else 0),
            doubt_limit=max(_LEAST_DOUBT_LIMIT, 1 - float(np.quantile(confidence, _TOO_DOUBTFUL))),
        )

    def measure(self, points: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's distance and doubt, as multiples of their limits: above 1, it is not to be trusted."""
        predicted = probabilities.argmax(axis=1)
        nearest = np.empty(len(points))
        for label in np.unique(predicted):
            rows = np.flatnonzero(predicted == label)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[start : start + _ROWS_AT_ONCE]
                nearest[some] = _distances(points[some], self._arrays[label]).min(axis=1)
        return nearest / self.distance_limit, (1 - probabilities.max(axis=1)) / self.doubt_limit

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [np.array(points) for points in self.references]


def _spread(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """At most the allowed number of one class's rows, taken evenly from its groups."""
    if len(rows) <= _REFERENCES_PER_CLASS:
        return rows
    weights = balanced_weights(np.zeros(len(rows)), groups[rows])
    return np.random.default_rng(0).choice(rows, _REFERENCES_PER_CLASS, replace=False, p=weights)


def _distances(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    offsets = points[:, None, :] - references
    return np.sqrt(np.einsum("prd,prd->pr", offsets, offsets))
