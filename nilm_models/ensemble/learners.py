"""The numeric learners: the nine of the paper's section 4.1, LightGBM and two kinds of extra trees."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from nilm_etl.core.errors import InputError

# A tree of a bagged forest sees about this many rows of each class, or this share of a large table.
_BAG_PER_CLASS, _BAG_SHARE = 80, 0.1


class _BaggedTrees(ExtraTreesClassifier):
    """Extra trees that each see a small sample, so that no one appliance decides its whole neighbourhood."""

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        self.max_samples = min(len(y), max(_BAG_PER_CLASS * len(np.unique(y)), int(_BAG_SHARE * len(y))))
        return super().fit(X, y, sample_weight)


class _AllRows:
    """Fits the SVM's sigmoids to its own training rows, which works however rare a class is.

    Calibration proper comes later, on held-out groups.
    """

    def split(self, table: np.ndarray, *_: Any, **__: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield np.arange(len(table)), np.arange(len(table))

    def get_n_splits(self, *_: Any, **__: Any) -> int:
        return 1


def _scaled(learner: BaseEstimator) -> BaseEstimator:
    return make_pipeline(StandardScaler(), learner)


def _lightgbm(seed: int) -> BaseEstimator:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(
        n_estimators=80,
        learning_rate=0.12,
        num_leaves=12,
        min_child_samples=5,
        colsample_bytree=0.6,
        max_bin=63,
        extra_trees=True,
        reg_lambda=5,
        random_state=seed,
        deterministic=True,
        force_col_wise=True,
        n_jobs=1,
        verbose=-1,
    )


def _xgboost(seed: int) -> BaseEstimator:
    from xgboost import XGBClassifier

    return XGBClassifier(
        n_estimators=40,
        learning_rate=0.25,
        max_depth=4,
        colsample_bynode=0.3,
        subsample=0.6,
        max_bin=64,
        random_state=seed,
        n_jobs=1,
    )


LEARNERS: dict[str, Callable[[int], BaseEstimator]] = {
    "logistic": lambda seed: _scaled(LogisticRegression(C=10, max_iter=200)),
    "tree": lambda seed: DecisionTreeClassifier(random_state=seed),
    "svm": lambda seed: _scaled(CalibratedClassifierCV(SVC(C=2), cv=_AllRows(), ensemble=False)),
    "naive_bayes": lambda seed: _scaled(GaussianNB(var_smoothing=1e-4)),
    "knn": lambda seed: _scaled(KNeighborsClassifier()),
    "random_forest": lambda seed: RandomForestClassifier(60, random_state=seed),
    "adaboost": lambda seed: AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=6, max_features="sqrt"), n_estimators=30, random_state=seed
    ),
    "gbdt": lambda seed: GradientBoostingClassifier(
        n_estimators=30, learning_rate=0.15, subsample=0.6, max_features="sqrt", random_state=seed
    ),
    "xgboost": _xgboost,
    "lightgbm": _lightgbm,
    "extra_trees": lambda seed: ExtraTreesClassifier(
        80, min_samples_leaf=2, max_features=0.35, random_state=seed
    ),
    "bagged_trees": lambda seed: _BaggedTrees(100, max_features=0.5, bootstrap=True, random_state=seed),
}


def learner_library(name: str) -> str:
    if name not in LEARNERS:
        raise InputError(f"there is no learner {name!r}: choose from {', '.join(LEARNERS)}")
    return name if name in ("lightgbm", "xgboost") else "scikit-learn"


def make_learner(name: str, seed: int) -> BaseEstimator:
    learner_library(name)
    return LEARNERS[name](seed)


def fit_learner(learner: BaseEstimator, table: np.ndarray, truth: np.ndarray) -> tuple[Any, np.ndarray]:
    """A fitted copy, and the classes of its columns: a fold may lack some, and XGBoost allows no gaps."""
    classes, codes = np.unique(truth, return_inverse=True)
    if len(classes) == 1:
        return None, classes
    few = {key: min(k, len(table)) for key, k in learner.get_params().items() if key.endswith("n_neighbors")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return clone(learner).set_params(**few).fit(table, codes), classes


def predict_all_classes(fitted: Any, classes: np.ndarray, table: np.ndarray, class_count: int) -> np.ndarray:
    probabilities = np.zeros((len(table), class_count))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # LightGBM names them itself
        probabilities[:, classes] = 1 if fitted is None else fitted.predict_proba(table)
    return probabilities
