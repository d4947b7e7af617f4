"""Splitting rows so that no group falls on both sides, and weighting them fairly."""

import warnings

import numpy as np

Split = tuple[np.ndarray, np.ndarray]


def grouped_folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> list[Split]:
    """Up to `count` (fit, held-out) index pairs, with classes spread as evenly as whole groups allow."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    names, codes = np.unique(groups, return_inverse=True)
    count = min(count, len(names))
    largest_class = np.unique(labels, return_counts=True)[1].max()
    splitter = StratifiedGroupKFold if len(names) > count <= largest_class else GroupKFold
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(splitter(count, shuffle=True, random_state=seed).split(labels, labels, codes))
    return [(fit, held) for fit, held in splits if len(fit) and len(held)]


def learnable(labels: np.ndarray, splits: list[Split]) -> np.ndarray:
    """Which rows were held out from a fit that had seen their class. The others say nothing of a member."""
    seen = np.zeros(len(labels), dtype=bool)
    for fit, held in splits:
        seen[held] = np.isin(labels[held], labels[fit])
    return seen


def balanced_weights(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, alike for each class and, within it, for each group however often recorded."""
    classes = np.unique(labels, return_inverse=True)[1]
    pairs = classes * len(labels) + np.unique(groups, return_inverse=True)[1]
    _, pair, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    weights = 1 / sizes[pair]
    weights /= np.bincount(classes, weights)[classes]
    return weights / weights.sum()
