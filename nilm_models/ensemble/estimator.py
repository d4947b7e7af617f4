"""The ensemble as a scikit-learn classifier, for any table of features."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nilm_etl.core.errors import InputError
from nilm_models.ensemble.elimination import eliminate_features
from nilm_models.ensemble.folds import Split, grouped_folds, learnable
from nilm_models.ensemble.fusion import WEIGHTINGS, Fused, Weighting
from nilm_models.ensemble.learners import fit_learner, make_learner, predict_all_classes
from nilm_models.ensemble.novelty import Novelty
from nilm_models.ensemble.selection import HeldOut, Selection, select_members


class EntropyEnsembleClassifier(ClassifierMixin, BaseEstimator):
    """Members chosen for diversity, calibrated, and weighted row by row by their entropy.

    `learners` are names from `nilm_models.ensemble.learners.LEARNERS`, or a mapping from your own names to
    classifiers with `predict_proba`. Give `fit` the `groups` that must not straddle its inner folds, such as
    sites or physical appliances: selection, calibration and `unknown` are only as honest as those folds.

    Once fitted it has `members_` and `features_` (each member's columns), `theta_` and `sigma_`, and
    `diversity_` for all the learners.
    """

    def __init__(
        self,
        learners: Sequence[str] | Mapping[str, BaseEstimator] = ("extra_trees", "svm", "logistic", "knn"),
        *,
        weighting: Weighting = "entropy",
        eliminate: bool = False,
        select: bool = True,
        calibrate: bool = True,
        folds: int = 3,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.learners = learners
        self.weighting = weighting
        self.eliminate = eliminate
        self.select = select
        self.calibrate = calibrate
        self.folds = folds
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        table, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, truth = np.unique(labels, return_inverse=True)
        codes = (
            np.arange(len(truth)) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        )
        check_consistent_length(truth, codes)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        splits = self._splits(truth, codes, seed)
        learners = self._learners(seed)
        columns = {
            name: self._columns(learner, table, truth, splits[0], seed) for name, learner in learners.items()
        }
        inner = [self._inner(learners[name], table[:, columns[name]], truth, splits) for name in learners]
        rows = learnable(truth, splits)
        held = HeldOut(
            np.stack(inner, axis=1)[rows], truth[rows], codes[rows], np.full(rows.sum(), 1 / rows.sum())
        )
        fused = np.full((len(truth), len(self.classes_)), np.nan)
        fused[rows] = self._choose(held, list(learners))
        self.features_ = {name: columns[name] for name in self.members_}
        self.estimators_ = {
            name: fit_learner(learners[name], table[:, columns[name]], truth)[0] for name in self.members_
        }
        self.scaler_ = StandardScaler().fit(table)
        self.novelty_ = Novelty.fit(self.scaler_.transform(table), truth, codes, fused, least=1e-2)
        return self

    def fuse(self, X: ArrayLike) -> Fused:
        """The fused probabilities, with each member's probabilities, entropy and weight."""
        return self._fuse(self._checked(X))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return self.fuse(X).probabilities

    def predict(self, X: ArrayLike) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def novelty(self, X: ArrayLike) -> np.ndarray:
        """How unlike the training data each row is. Above 1, it is `unknown`."""
        table = self._checked(X)
        return np.maximum(
            *self.novelty_.measure(self.scaler_.transform(table), self._fuse(table).probabilities)
        )

    def unknown(self, X: ArrayLike) -> np.ndarray:
        return self.novelty(X) > 1

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _fuse(self, table: np.ndarray) -> Fused:
        classes = np.arange(len(self.classes_))
        members = [
            predict_all_classes(fitted, classes, table[:, self.features_[name]], len(classes))
            for name, fitted in self.estimators_.items()
        ]
        return self.vote_.fuse(np.stack(members, axis=1))

    def _splits(self, truth: np.ndarray, groups: np.ndarray, seed: int) -> list[Split]:
        if len(self.classes_) < 2:
            raise InputError("an ensemble needs at least two classes, and y holds one class")
        splits = grouped_folds(truth, groups, self.folds, seed) if groups.max() else []
        if not learnable(truth, splits).any():
            raise InputError("no class occurs in two groups, so no member can be judged on a held-out one")
        return splits

    def _learners(self, seed: int) -> dict[str, Any]:
        if self.weighting not in WEIGHTINGS or not self.learners:
            raise InputError(f"give at least one learner, and a weighting from {', '.join(WEIGHTINGS)}")
        if isinstance(self.learners, Mapping):
            return dict(self.learners)
        return {name: make_learner(name, seed) for name in self.learners}

    def _columns(
        self, learner: Any, table: np.ndarray, truth: np.ndarray, split: Split, seed: int
    ) -> np.ndarray:
        if not self.eliminate:
            return np.arange(table.shape[1])
        fit, held = split
        return eliminate_features(learner, (table[fit], truth[fit]), (table[held], truth[held]), seed)

    def _inner(self, learner: Any, table: np.ndarray, truth: np.ndarray, splits: list[Split]) -> np.ndarray:
        probabilities = np.zeros((len(truth), len(self.classes_)))
        for fit, held in splits:
            fitted, classes = fit_learner(learner, table[fit], truth[fit])
            probabilities[held] = predict_all_classes(fitted, classes, table[held], len(self.classes_))
        return probabilities

    def _choose(self, held: HeldOut, names: list[str]) -> np.ndarray:
        """Settle the members and their vote, and return its probabilities for the held-out rows."""
        everyone = tuple(range(len(names)))
        chosen = (
            select_members(held, calibrate=self.calibrate, caution=1) if self.select else Selection(everyone)
        )
        self.members_ = [names[index] for index in chosen.members]
        self.theta_, self.sigma_, self.diversity_ = chosen.theta, chosen.sigma, held.diversity(everyone)
        self.vote_ = held.vote(chosen.members, self.weighting, self.calibrate)
        return self.vote_.fuse(held.probabilities[:, chosen.members]).probabilities
