"""LAMDA as published: binomial adequacy, Dombi operators and the non-informative class."""

from dataclasses import dataclass

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.jit import kernel
from nilm_models.patterns.methods.centres import Clustering

NON_INFORMATIVE = 0.5


@dataclass(frozen=True)
class PublishedLamdaMethod:
    alpha: float = 1.0
    p: float = 1.0
    max_clusters: int = 100

    def __post_init__(self) -> None:
        if not (0 <= self.alpha <= 1 and self.p > 0 and self.max_clusters >= 1):
            raise InputError("alpha must lie in [0, 1], p above 0, and max_clusters at 1 or more")

    as_published = True

    def cluster(self, columns: np.ndarray, centres: np.ndarray, counts: np.ndarray) -> Clustering:
        room = max(self.max_clusters - len(centres), 0)
        means = np.vstack([centres, np.zeros((room, len(columns)))])
        sizes = np.append(counts, np.zeros(room))
        classes = _learn(columns, means, sizes, len(centres), float(self.alpha), float(self.p))
        means = means[:classes]
        return Clustering(means, sizes[:classes], self.label(columns, means), classes - len(centres))

    def label(self, columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return _label(columns, centres, float(self.alpha), float(self.p))


@kernel
def global_adequacy(marginals: np.ndarray, alpha: float, p: float) -> float:
    """`alpha` times Dombi's t-norm plus the rest times his t-conorm.

    The paper prints the conorm with the t-norm's ratio, which would make it one less the t-norm.
    """
    against = towards = 0.0
    for adequacy in marginals:
        odds = (1 - adequacy) / adequacy
        odds = odds if p == 1 else odds**p
        against += odds
        towards += 1 / odds
    return alpha / (1 + against ** (1 / p)) + (1 - alpha) * (1 - 1 / (1 + towards ** (1 / p)))


@kernel
def _most_adequate(reading: np.ndarray, means: np.ndarray, alpha: float, p: float) -> tuple[int, float]:
    marginals = np.empty(len(reading))
    best, highest = 0, -1.0
    for index in range(len(means)):
        for load in range(len(reading)):
            mean = min(max(means[index, load], 1e-9), 1 - 1e-9)
            marginals[load] = (1 - mean) * (mean / (1 - mean)) ** reading[load]
        adequacy = global_adequacy(marginals, alpha, p)
        if adequacy > highest:
            best, highest = index, adequacy
    return best, highest


@kernel
def _learn(
    columns: np.ndarray, means: np.ndarray, sizes: np.ndarray, classes: int, alpha: float, p: float
) -> int:
    non_informative = global_adequacy(np.full(len(columns), NON_INFORMATIVE), alpha, p)
    for position in range(columns.shape[1]):
        reading = columns[:, position]
        best, adequacy = _most_adequate(reading, means[:classes], alpha, p)
        if adequacy < non_informative and classes < len(means):
            # The new class starts as the non-informative one, so its first mean is (x + 0.5) / 2.
            best, classes = classes, classes + 1
            means[best], sizes[best] = NON_INFORMATIVE, 1
        sizes[best] += 1
        for load in range(len(reading)):
            means[best, load] += (reading[load] - means[best, load]) / sizes[best]
    return classes


@kernel
def _label(columns: np.ndarray, means: np.ndarray, alpha: float, p: float) -> np.ndarray:
    labels = np.empty(columns.shape[1], np.int32)
    for position in range(len(labels)):
        labels[position] = _most_adequate(columns[:, position], means, alpha, p)[0]
    return labels
