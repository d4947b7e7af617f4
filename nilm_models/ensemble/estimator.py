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
from nilm_models.ensemble.combination import combine
from nilm_models.ensemble.elimination import eliminate_features
from nilm_models.ensemble.folds import InnerFolds
from nilm_models.ensemble.fusion import WEIGHTINGS, Fused, Weighting
from nilm_models.ensemble.learners import fit_learner, make_learner, predict_all_classes
from nilm_models.ensemble.novelty import Neighbours, Novelty

# In standard deviations of the features: keeps the limit above zero where held-out rows repeat others.
_LEAST_DISTANCE_LIMIT = 1e-2
_MARKED_SHARE = 0.06  # of held-out rows, by distance and again by doubt: together about a tenth


class EntropyEnsembleClassifier(ClassifierMixin, BaseEstimator):
    """Members chosen for diversity, calibrated, and weighted row by row by their entropy.

    Parameters
    ----------
    learners : sequence of str, or mapping
        Names from `nilm_models.ensemble.learners.LEARNERS`, or a mapping from your own names to classifiers
        with `predict_proba`.
    weighting : {"entropy", "average", "equal", "accuracy", "ranking", "bayesian"}
        How the members' votes are weighed.
    eliminate : bool
        Whether each learner's features are narrowed by recursive elimination.
    select : bool
        Whether learners that hurt on the inner folds are dropped.
    calibrate : bool
        Whether each member, and their vote, gets a temperature.
    folds : int
        The number of inner folds.
    random_state : int, RandomState or None
        Seeds the folds and the named learners.

    Attributes
    ----------
    members_ : list of str
        The learners that were kept.
    features_ : dict
        The columns that each member sees.
    theta_, sigma_ : float
        The chosen limits on the Q-statistic and the double fault.
    diversity_ : Diversity
        The `q_statistic` and `double_fault` of every learner.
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
        """Choose, calibrate and fit the members.

        Parameters
        ----------
        X : array of shape (rows, features)
        y : array of shape (rows,)
            The classes.
        groups : array of shape (rows,), optional
            What must not straddle the inner folds, such as sites or physical appliances. Selection,
            calibration and `unknown` are only as honest as those folds.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If there is one class, or none occurs in two groups.
        """
        table, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, truth = np.unique(labels, return_inverse=True)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        folds, learners = self._folds(truth, groups, seed), self._learners(seed)
        columns = {name: self._columns(learner, table, folds, seed) for name, learner in learners.items()}
        combination = combine(
            folds,
            [_inner_predictions(learners[name], table[:, columns[name]], folds) for name in learners],
            weighting=self.weighting,
            calibrate=self.calibrate,
            select=self.select,
        )
        chosen = combination.selection
        self.members_ = [list(learners)[index] for index in chosen.members]
        self.theta_, self.sigma_, self.vote_ = chosen.theta, chosen.sigma, combination.vote
        self.diversity_ = combination.held.diversity()
        self.features_ = {name: columns[name] for name in self.members_}
        self.estimators_ = {
            name: fit_learner(learners[name], table[:, columns[name]], truth)[0] for name in self.members_
        }
        self.scaler_ = StandardScaler().fit(table)
        neighbours = Neighbours.fit(
            self.scaler_.transform(table),
            truth,
            folds.groups,
            combination.probabilities,
            least=_LEAST_DISTANCE_LIMIT,
            marked_share=_MARKED_SHARE,
        )
        self.novelty_ = Novelty.of(neighbours, combination.probabilities, _MARKED_SHARE)
        return self

    def fuse(self, X: ArrayLike) -> Fused:
        """The fused probabilities of `X`, with each member's probabilities, entropy and weight."""
        return self._fuse(self._checked(X))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The fused probabilities of each row of `X`, in the order of `classes_`."""
        return self.fuse(X).probabilities

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The best guess for each row of `X`, even if it is `unknown`."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def novelty(self, X: ArrayLike) -> np.ndarray:
        """How unlike the training data each row of `X` is. Above 1, it is `unknown`."""
        table = self._checked(X)
        probabilities = self._fuse(table).probabilities
        distance = self.novelty_.distance(self.scaler_.transform(table), probabilities)
        return np.maximum(distance, self.novelty_.doubt(probabilities))

    def unknown(self, X: ArrayLike) -> np.ndarray:
        """Whether the best guess for each row of `X` should not be trusted."""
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

    def _folds(self, truth: np.ndarray, groups: ArrayLike | None, seed: int) -> InnerFolds:
        codes = np.unique(
            np.arange(len(truth)) if groups is None else np.asarray(groups), return_inverse=True
        )[1]
        check_consistent_length(truth, codes)
        if len(self.classes_) < 2:
            raise InputError("an ensemble needs at least two classes, and y holds one class")
        folds = InnerFolds.of(truth, codes, self.folds, seed)
        if not folds.judged.any():
            raise InputError("no class occurs in two groups, so no member can be judged on a held-out one")
        return folds

    def _learners(self, seed: int) -> dict[str, Any]:
        if self.weighting not in WEIGHTINGS or not self.learners:
            raise InputError(f"give at least one learner, and a weighting from {', '.join(WEIGHTINGS)}")
        if isinstance(self.learners, Mapping):
            return dict(self.learners)
        return {name: make_learner(name, seed) for name in self.learners}

    def _columns(self, learner: Any, table: np.ndarray, folds: InnerFolds, seed: int) -> np.ndarray:
        if not self.eliminate:
            return np.arange(table.shape[1])
        train, test = ((table[rows], folds.truth[rows]) for rows in folds.splits[0])
        return eliminate_features(learner, train, test, seed)


def _inner_predictions(learner: Any, table: np.ndarray, folds: InnerFolds) -> list[np.ndarray]:
    return [
        predict_all_classes(
            *fit_learner(learner, table[train], folds.truth[train]), table[test], folds.class_count
        )
        for train, test in folds.splits
    ]
