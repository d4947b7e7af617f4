"""Recursive feature elimination, judged on held-out groups."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.inspection import permutation_importance
from sklearn.pipeline import Pipeline

from nilm_models.ensemble.learners import fit_learner

_KEPT_EACH_ROUND = 0.8
_FEWEST = 4


def eliminate_features(
    learner: BaseEstimator, fit: tuple[np.ndarray, np.ndarray], held: tuple[np.ndarray, np.ndarray], seed: int
) -> np.ndarray:
    """The columns with which the learner did best on `held`. Each of `fit` and `held` is (table, labels)."""
    labels, codes = np.unique(fit[1], return_inverse=True)
    known = np.isin(held[1], labels)
    columns = best = np.arange(fit[0].shape[1])
    if len(labels) < 2 or not known.any():
        return columns
    held_table, held_codes = held[0][known], np.searchsorted(labels, held[1][known])
    best_accuracy = -1.0
    while True:
        fitted, _ = fit_learner(learner, fit[0][:, columns], codes)
        accuracy = fitted.score(held_table[:, columns], held_codes)
        if accuracy >= best_accuracy:
            best, best_accuracy = columns, accuracy
        kept = int(len(columns) * _KEPT_EACH_ROUND)
        if kept < _FEWEST:
            return best
        importance = _importance(fitted, held_table[:, columns], held_codes, seed)
        columns = np.sort(columns[np.argsort(-importance, kind="stable")[:kept]])


def _importance(fitted: BaseEstimator, table: np.ndarray, codes: np.ndarray, seed: int) -> np.ndarray:
    """The learner's own feature weights or, where it has none, what shuffling each column costs it."""
    final = fitted[-1] if isinstance(fitted, Pipeline) else fitted
    if hasattr(final, "feature_importances_"):
        return np.asarray(final.feature_importances_, dtype=np.float64)
    if hasattr(final, "coef_"):
        return (final.coef_**2).sum(axis=0)
    shuffled = permutation_importance(
        fitted, table, codes, n_repeats=1, random_state=seed, max_samples=min(len(codes), 500)
    )
    return shuffled.importances_mean
