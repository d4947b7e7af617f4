"""The methods as scikit-learn estimators. The command does not import this module, so it starts sooner."""

from typing import Any, ClassVar, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from nilm_etl.core.errors import InputError
from nilm_models.patterns.methods import LamdaMethod, Method, PublishedLamdaMethod, XMeansMethod
from nilm_models.patterns.online.learner import RECENT_READINGS, Memory, learn
from nilm_models.patterns.online.levels import persists

_WINDOW = 256  # readings: enough to tell a cluster of a few per cent from chance


class _OnlineClusterer(ClusterMixin, BaseEstimator):
    """Takes readings in real units, and scales each column by the range that it has had so far.

    Attributes
    ----------
    cluster_centers_ : (n_clusters_, n_features_in_), in the units of X
    labels_ : the row of `cluster_centers_` for each reading of the last batch, as `predict` gives it
    pattern_ids_ : a number for each row of `cluster_centers_`, which stays with it from batch to batch
    transitions_ : what emerged, merged, split, drifted or faded in the last batch
    """

    _method_type: ClassVar[Any]
    n_features_in_: int
    window: int
    shared_scale: bool

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Forget everything, and learn X as one batch. The parameters are those of `partial_fit`."""
        if hasattr(self, "memory_"):
            del self.memory_
        return self.partial_fit(X)

    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Learn the next batch, such as a month. One shorter than `window` is topped up with earlier rows.

        Parameters
        ----------
        X : (readings, loads), in order of time and in real units such as kW, with no missing value
        y : not used

        Returns
        -------
        The estimator.

        Raises
        ------
        ValueError
            If X is not finite or has other columns than before, or a parameter is out of its range.
        """
        if not 0 <= self.window <= RECENT_READINGS:
            raise InputError(f"window must lie between 0 and {RECENT_READINGS}")
        first = not hasattr(self, "memory_")
        if self._is_plain(X) and (first or X.shape[1] == self.n_features_in_):
            rows, self.n_features_in_ = X, X.shape[1]
        else:
            rows = validate_data(self, X, dtype=np.float64, reset=first)
        memory = Memory.empty(rows.shape[1]) if first else self.memory_
        scheduled = persists(rows if len(rows) >= self.window else np.vstack([memory.recent.T, rows]))
        step = learn(
            self._method(),
            memory,
            rows,
            window=self.window,
            shared_scale=self.shared_scale,
            scheduled=scheduled,
        )
        self.memory_: Memory = step.memory
        self.labels_, self.transitions_ = step.labels, step.transitions
        self.cluster_centers_, self.pattern_ids_ = step.memory.centres, step.memory.ids
        self.n_clusters_ = len(step.memory.ids)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The row of `cluster_centers_` for each reading of X, which is as for `partial_fit`."""
        check_is_fitted(self, "memory_")
        return self.memory_.label(self._method(), validate_data(self, X, dtype=np.float64, reset=False))

    def _is_plain(self, X: ArrayLike) -> TypeGuard[np.ndarray]:
        """Whether X needs no `validate_data`, which takes nearly as long as learning a month."""
        if type(X) is not np.ndarray or X.dtype != np.float64 or hasattr(self, "feature_names_in_"):
            return False
        return X.ndim == 2 and X.size > 0 and bool(np.isfinite(X).all())

    def _method(self) -> Method:
        return self._method_type(*(getattr(self, name) for name in self._method_type.__match_args__))


class Lamda(_OnlineClusterer):
    """LAMDA with a robust distance and automatic merging, after LAMDA-RD.

    Parameters
    ----------
    separation : float
        Classes further apart than this many times the batch's spread never merge.
    overlap : float
        Closer ones merge when the density between them is above this share of that at their centres.
    min_share : float
        A class with less of the batch than this is dissolved.
    max_clusters : int
        With this many classes open, two merge to make room and the neighbourhood widens.
    window : int
        The fewest readings to judge at once.
    shared_scale : bool
        Scale all columns by one range, as suits the hours of a daily profile.
    """

    _method_type = LamdaMethod

    def __init__(
        self,
        *,
        separation: float = LamdaMethod.separation,
        overlap: float = LamdaMethod.overlap,
        min_share: float = LamdaMethod.min_share,
        max_clusters: int = LamdaMethod.max_clusters,
        window: int = _WINDOW,
        shared_scale: bool = False,
    ) -> None:
        self.separation = separation
        self.overlap = overlap
        self.min_share = min_share
        self.max_clusters = max_clusters
        self.window = window
        self.shared_scale = shared_scale


class PublishedLamda(_OnlineClusterer):
    """LAMDA with binomial adequacy and no merging. Each reading is learnt once, in order.

    Parameters
    ----------
    alpha : float
        1 is Dombi's t-norm, the strictest; 0 is his t-conorm.
    p : float
        The exponent of both.
    max_clusters : int
        No class opens beyond this many.
    shared_scale : bool
        As for `Lamda`.
    """

    _method_type = PublishedLamdaMethod
    window = 0

    def __init__(
        self,
        *,
        alpha: float = PublishedLamdaMethod.alpha,
        p: float = PublishedLamdaMethod.p,
        max_clusters: int = PublishedLamdaMethod.max_clusters,
        shared_scale: bool = False,
    ) -> None:
        self.alpha = alpha
        self.p = p
        self.max_clusters = max_clusters
        self.shared_scale = shared_scale


class XMeans(_OnlineClusterer):
    """X-means, each batch starting from the centres of the last.

    Parameters
    ----------
    max_clusters : int
        The cap on K.
    criterion : str
        "bic" keeps the K of highest BIC and "pham" that of lowest f(K); "both" keeps the largest K, up to
        BIC's, whose f(K) is below 0.85 and within 0.4 of the lowest.
    window, shared_scale : int, bool
        As for `Lamda`.
    """

    _method_type = XMeansMethod

    def __init__(
        self,
        *,
        max_clusters: int = XMeansMethod.max_clusters,
        criterion: str = XMeansMethod.criterion,
        window: int = _WINDOW,
        shared_scale: bool = False,
    ) -> None:
        self.max_clusters = max_clusters
        self.criterion = criterion
        self.window = window
        self.shared_scale = shared_scale
