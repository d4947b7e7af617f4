"""Splitting rows so that no group falls on both sides, and weighting them fairly."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

Split = tuple[np.ndarray, np.ndarray]


def grouped_folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> list[Split]:
    """Up to `count` (train rows, test rows) pairs, with classes spread as evenly as whole groups allow."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    names, codes = np.unique(groups, return_inverse=True)
    count = min(count, len(names))
    largest_class = np.unique(labels, return_counts=True)[1].max()
    splitter = StratifiedGroupKFold if len(names) > count <= largest_class else GroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(splitter(count, shuffle=True, random_state=seed).split(labels, labels, codes))
    return [(train, test) for train, test in splits if len(train) and len(test)]


@dataclass(frozen=True)
class InnerFolds:
    """Splits of the training rows, on which members are judged by groups that they have not seen."""

    truth: np.ndarray  # class indices, with no gaps
    groups: np.ndarray
    splits: list[Split]

    @classmethod
    def of(cls, truth: np.ndarray, groups: np.ndarray, count: int, seed: int) -> Self:
        """With one class or one group there are no splits."""
        return cls(
            truth, groups, grouped_folds(truth, groups, count, seed) if truth.any() and groups.any() else []
        )

    @property
    def class_count(self) -> int:
        return int(self.truth.max()) + 1

    @cached_property
    def judged(self) -> np.ndarray:
        """Which rows were held out from a fit that had seen their class. The rest say nothing of a member."""
        seen = np.zeros(len(self.truth), dtype=bool)
        for train_rows, test_rows in self.splits:
            seen[test_rows] = np.isin(self.truth[test_rows], self.truth[train_rows])
        return seen


def balanced_weights(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, alike for each class and, within it, for each group however often recorded."""
    classes = np.unique(labels, return_inverse=True)[1]
    pairs = classes * len(labels) + np.unique(groups, return_inverse=True)[1]
    _, pair, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    weights = 1 / sizes[pair]
    weights /= np.bincount(classes, weights)[classes]
    return weights / weights.sum()
