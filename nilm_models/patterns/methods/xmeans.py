"""X-means: BIC says which cluster to split, and Pham's f(K) how many of the splits to keep."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_models.patterns.methods.centres import (
    Clustering,
    cheapest_pair,
    finish,
    join,
    nearest,
    sample_columns,
    settle,
)

_CONCENTRATED = 0.85  # Pham, Dimov and Nguyen's bound on f(K)
_RIVAL = 0.4  # beside a much lower f(K), one just under the bound only halves clusters that are oblong
_PASSES = 20
_PATIENCE = 7  # splits tried past the best BIC: a grid of clusters gains nothing from its first few
_LEAST_MEMBERS = 3


class _KMeansFit(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    counts: np.ndarray
    error: float

    @property
    def bic(self) -> float:
        return bic(self.counts, self.error, self.centres.shape[1])


def bic(counts: np.ndarray, squared_error: float, loads: int) -> float:
    """Schwarz's criterion for spherical Gaussians of one variance; higher is better."""
    readings, clusters = counts.sum(), len(counts)
    freedom = loads * max(readings - clusters, 1)
    variance = max(squared_error / freedom, 1e-12)
    likelihood = (
        counts @ np.log(counts / readings) - readings * loads / 2 * np.log(2 * np.pi * variance) - freedom / 2
    )
    return float(likelihood - (loads + 1) * clusters / 2 * np.log(readings))


def pham(errors: list[float], loads: int) -> np.ndarray:
    """f(K) for K = 1, 2, ..., given the sum of squared errors at each."""
    scores, weight = np.ones(len(errors)), 1 - 3 / (4 * loads)
    for index in range(1, len(errors)):
        if errors[index - 1] > 1e-12:
            scores[index] = errors[index] / (weight * errors[index - 1])
        weight += (1 - weight) / 6
    return scores


@dataclass(frozen=True)
class XMeansMethod:
    max_clusters: int = 20
    criterion: str = "both"

    def __post_init__(self) -> None:
        if self.max_clusters < 1 or self.criterion not in ("both", "bic", "pham"):
            raise InputError("max_clusters must be 1 or more, and criterion 'both', 'bic' or 'pham'")

    @property
    def as_published(self) -> bool:
        return self.criterion != "both"

    def cluster(self, columns: np.ndarray, centres: np.ndarray, counts: np.ndarray) -> Clustering:
        sample = sample_columns(columns)
        start = centres[: self.max_clusters] if len(centres) else np.zeros((1, len(columns)))
        grown = self._grow(sample, _fit(sample, start))
        fits = sorted(grown + _shrink(sample, grown[-1]), key=lambda fit: -fit.error)
        best_of_size = {len(fit.centres): fit for fit in fits}
        chosen = self._choose([best_of_size[size] for size in sorted(best_of_size)])
        return finish(columns, *chosen[:3], len(grown[-1].centres) - len(centres))

    def label(self, columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return nearest(columns, centres)[0]

    def _grow(self, columns: np.ndarray, fit: _KMeansFit) -> list[_KMeansFit]:
        fits = [fit]
        for _ in range(self.max_clusters - len(fit.centres)):
            centres = _best_split(columns, fits[-1])
            if centres is None or len(fits) - np.argmax([fit.bic for fit in fits]) > _PATIENCE:
                break
            fits.append(_fit(columns, centres))
        return fits

    def _choose(self, fits: list[_KMeansFit]) -> _KMeansFit:
        by_bic = int(np.argmax([fit.bic for fit in fits]))
        scores = pham([fit.error for fit in fits], fits[0].centres.shape[1])
        if self.criterion == "bic":
            return fits[by_bic]
        if self.criterion == "pham":
            return fits[scores.argmin()]
        # BIC alone climbs to the cap on real loads, and the least f(K) is nearly always at 2.
        concentrated = np.flatnonzero(scores[: by_bic + 1] < min(_CONCENTRATED, scores.min() + _RIVAL))
        return fits[concentrated[-1] if len(concentrated) else min(by_bic, 1)]


def _fit(columns: np.ndarray, centres: np.ndarray) -> _KMeansFit:
    fit = _KMeansFit(*settle(columns, centres, _PASSES))
    return fit if fit.counts.all() else _fit(columns, fit.centres[fit.counts > 0])


def _best_split(columns: np.ndarray, fit: _KMeansFit) -> np.ndarray | None:
    """The centres, with two in place of the one whose split gains most BIC."""
    best, most = None, -np.inf
    for index in np.flatnonzero(fit.counts >= 2 * _LEAST_MEMBERS):
        members = columns.compress(fit.labels == index, axis=1)
        offsets = members - fit.centres[index, :, None]
        variances, axes = np.linalg.eigh(offsets @ offsets.T / members.shape[1])
        step = axes[:, -1] * np.sqrt(max(variances[-1], 0))
        halves = _fit(members, fit.centres[index] + np.array([step, -step]))
        gain = halves.bic - bic(fit.counts[[index]], float((offsets**2).sum()), len(columns))
        if len(halves.counts) == 2 and halves.counts.min() >= _LEAST_MEMBERS and gain > most:
            best, most = np.vstack([np.delete(fit.centres, index, axis=0), halves.centres]), gain
    return best


def _shrink(columns: np.ndarray, fit: _KMeansFit) -> list[_KMeansFit]:
    """Every smaller K, by merging the cheapest pair. Without these, K could only ever rise."""
    fits = []
    while len(fit.centres) > 1:
        pair = cheapest_pair(fit.centres, fit.counts)
        fit = _fit(columns, join(fit.centres.copy(), fit.counts.copy(), *pair))
        fits.append(fit)
    return fits
