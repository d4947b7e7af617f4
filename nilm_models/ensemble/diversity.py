"""How differently members err: the Q-statistic and the double fault (eq. 17 to 25)."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Diversity:
    """Each member's mean over its pairs with the others. Lower is more diverse."""

    q_statistic: np.ndarray
    double_fault: np.ndarray

    def screen(self, theta: float, sigma: float) -> np.ndarray:
        """Which members lie within both limits (eq. 25)."""
        return (_excess(self.q_statistic) <= theta) & (_excess(self.double_fault) <= sigma)

    def thresholds(self) -> list[tuple[float, float]]:
        """Every (theta, sigma) at which the screen changes, the most generous first."""
        thetas, sigmas = (
            np.unique(_excess(values))[::-1] for values in (self.q_statistic, self.double_fault)
        )
        return [(float(theta), float(sigma)) for theta in thetas for sigma in sigmas]


def measure_diversity(correct: np.ndarray) -> Diversity:
    """`correct` is (rows, members): whether each member named each row rightly."""
    right = np.asarray(correct, dtype=np.float64)
    wrong = 1 - right
    both_wrong = wrong.T @ wrong
    together = (right.T @ right) * both_wrong
    apart = (right.T @ wrong) * (wrong.T @ right)
    # 0/0 arises when a member is never or always right: alike if the two never differ, else unrelated.
    never_differ = (right.T @ wrong + wrong.T @ right == 0).astype(np.float64)
    q_statistic = np.divide(together - apart, together + apart, out=never_differ, where=together + apart > 0)
    return Diversity(_mean_over_others(q_statistic), _mean_over_others(both_wrong / len(right)))


def _mean_over_others(pairs: np.ndarray) -> np.ndarray:
    return (pairs.sum(axis=1) - pairs.diagonal()) / max(len(pairs) - 1, 1)


def _excess(values: np.ndarray) -> np.ndarray:
    """Eq. 23 and 24 solved for the threshold: the least one that admits each member."""
    offsets = values - values.mean()
    reach = np.abs(offsets).max()
    return offsets / reach if reach > 1e-12 else np.zeros_like(offsets)
