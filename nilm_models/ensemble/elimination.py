"""Recursive feature elimination, judged on held-out groups."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.inspection import permutation_importance
from sklearn.pipeline import Pipeline

from nilm_models.ensemble.learners import fit_learner

_KEPT_EACH_ROUND = 0.8  # some eight fits for the paper's features, where one at a time takes over twenty
_FEWEST = 4  # a smaller set could win on one split only by luck
_ROWS_SHUFFLED = 500  # enough to rank columns, and an SVM or KNN pays for each row


def eliminate_features(
    learner: BaseEstimator,
    train: tuple[np.ndarray, np.ndarray],
    test: tuple[np.ndarray, np.ndarray],
    seed: int,
) -> np.ndarray:
    """The columns with which the learner did best on `test`. That and `train` are each (table, labels)."""
    labels, codes = np.unique(train[1], return_inverse=True)
    known = np.isin(test[1], labels)
    columns = best = np.arange(train[0].shape[1])
    if len(labels) < 2 or not known.any():
        return columns
    test_table, test_codes = test[0][known], np.searchsorted(labels, test[1][known])
    best_accuracy = -1.0
    while True:
        fitted, _ = fit_learner(learner, train[0][:, columns], codes)
        accuracy = fitted.score(test_table[:, columns], test_codes)
        if accuracy >= best_accuracy:
            best, best_accuracy = columns, accuracy
        kept = int(len(columns) * _KEPT_EACH_ROUND)
        if kept < _FEWEST:
            return best
        importance = _importance(fitted, test_table[:, columns], test_codes, seed)
        columns = np.sort(columns[np.argsort(-importance, kind="stable")[:kept]])


def _importance(fitted: BaseEstimator, table: np.ndarray, codes: np.ndarray, seed: int) -> np.ndarray:
    """The learner's own feature weights or, where it has none, what shuffling each column costs it."""
    final = fitted[-1] if isinstance(fitted, Pipeline) else fitted
    if hasattr(final, "feature_importances_"):
        return np.asarray(final.feature_importances_, dtype=np.float64)
    if hasattr(final, "coef_"):
        return (final.coef_**2).sum(axis=0)
    shuffled = permutation_importance(
        fitted, table, codes, n_repeats=1, random_state=seed, max_samples=min(len(codes), _ROWS_SHUFFLED)
    )
    return shuffled.importances_mean
