"""Scores from confusion matrices, whose last two axes are the true class and the predicted one."""

import numpy as np

_RESAMPLES = 1000  # leaves 25 beyond each end of a 95% interval
_BINS = 10  # as is usual for the expected calibration error


def confusion(
    truth: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    return np.bincount(truth * classes + predicted, weights, minlength=classes**2).reshape(classes, classes)


def per_class(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Precision, recall and F-score (eq. 36 to 38), 0 where undefined."""
    right, true, named = np.diagonal(counts, axis1=-2, axis2=-1), counts.sum(axis=-1), counts.sum(axis=-2)
    return {
        "precision": _ratio(right, named),
        "recall": _ratio(right, true),
        "f1": _ratio(2 * right, true + named),
    }


def summarise(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Accuracy, and means over the classes that truly occur."""
    occurs = counts.sum(axis=-1) > 0
    means = {
        f"macro_{name}": scores.mean(axis=-1, where=occurs) for name, scores in per_class(counts).items()
    }
    return {"accuracy": np.trace(counts, axis1=-2, axis2=-1) / counts.sum(axis=(-2, -1)), **means}


def resample(
    truth: np.ndarray, predicted: np.ndarray, classes: int, groups: np.ndarray, seed: int
) -> np.ndarray:
    """Confusion matrices of whole groups drawn with replacement: one site's errors are not independent."""
    names, codes = np.unique(groups, return_inverse=True)
    random, chances = np.random.default_rng(seed), np.full(len(names), 1 / len(names))
    draws = (random.multinomial(len(names), chances)[codes] for _ in range(_RESAMPLES))
    return np.stack([confusion(truth, predicted, classes, times) for times in draws])


def interval(resampled: np.ndarray) -> list[float]:
    """The central 95%."""
    return np.quantile(resampled, (0.025, 0.975)).tolist()


def reliability(confidence: np.ndarray, correct: np.ndarray) -> list[dict[str, float]]:
    """Mean confidence against accuracy, in those of ten equal bins that hold any rows."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return [
        {
            "confidence": float(confidence[rows].mean()),
            "accuracy": float(correct[rows].mean()),
            "count": int(rows.sum()),
        }
        for rows in (bins == number for number in np.unique(bins))
    ]


def calibration_error(bins: list[dict[str, float]]) -> float:
    gaps = [abs(row["confidence"] - row["accuracy"]) for row in bins]
    return float(np.average(gaps, weights=[row["count"] for row in bins]))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(below.shape), where=below > 0)
