"""Telling a row unlike anything in training, by its distance from the class it is given and by doubt."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel, PositiveFloat

from nilm_models.ensemble.folds import balanced_weights

_REFERENCES_PER_CLASS = 300  # bounds the size of `model.json` and the time of one answer
_ROWS_AT_ONCE = 256  # bounds the table of distances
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
        cls, points: np.ndarray, truth: np.ndarray, groups: np.ndarray, held_out: np.ndarray, least: float
    ) -> Self:
        """Set the limits as if each row came from a new group, given its `held_out` probabilities.

        Rows with no such prediction are NaN there. The distance limit is at least `least`, since repeats of
        one appliance say nothing of the next one.
        """
        kept = [_spread(np.flatnonzero(truth == label), groups) for label in range(truth.max() + 1)]
        judged = np.flatnonzero(~np.isnan(held_out[:, 0]))
        nearest = np.empty(len(judged))
        for label, some in _batches(held_out[judged].argmax(axis=1)):
            apart = _distances(points[judged[some]], points[kept[label]])
            apart[groups[judged[some], None] == groups[kept[label]]] = np.inf
            nearest[some] = apart.min(axis=1)
        nearest = nearest[np.isfinite(nearest)]
        doubts = 1 - held_out[judged].max(axis=1)
        return cls(
            references=[points[rows].round(3).tolist() for rows in kept],
            distance_limit=max(least, float(np.quantile(nearest, 1 - _TOO_FAR)) if len(nearest) else 0),
            doubt_limit=max(_LEAST_DOUBT_LIMIT, float(np.quantile(doubts, 1 - _TOO_DOUBTFUL))),
        )

    def measure(self, points: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's distance and doubt, as multiples of their limits: above 1, it is not to be trusted."""
        nearest = np.empty(len(points))
        for label, some in _batches(probabilities.argmax(axis=1)):
            nearest[some] = _distances(points[some], self._arrays[label]).min(axis=1)
        return nearest / self.distance_limit, (1 - probabilities.max(axis=1)) / self.doubt_limit

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [np.array(points) for points in self.references]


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


def _distances(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    offsets = points[:, None, :] - references
    return np.sqrt(np.einsum("prd,prd->pr", offsets, offsets))
