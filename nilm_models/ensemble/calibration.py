"""Fitting a vote to held-out predictions, so that no member wins by being overconfident."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import rankdata

from nilm_models.ensemble.fusion import Vote, Weighting, softmax, temper

_LOG_TEMPERATURES = (np.log(0.2), np.log(20.0))


def fit_vote(
    probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray, weighting: Weighting, calibrate: bool
) -> Vote:
    """`probabilities` are (rows, members, classes), each row from members that never saw its group."""
    members = probabilities.transpose(1, 0, 2)
    temperatures = [fit_temperature(member, truth, weights) for member in members] if calibrate else None
    tempered = Vote(member_temperatures=temperatures).fuse(probabilities).member_probabilities
    vote = Vote(
        weighting=weighting,
        member_temperatures=temperatures,
        fixed_weights=fixed_weights(tempered, truth, weights, weighting),
    )
    if not calibrate:
        return vote
    temperature = fit_temperature(vote.fuse(probabilities).probabilities, truth, weights)
    return vote.model_copy(update={"temperature": temperature})


def fit_temperature(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The temperature of least Brier score, which a few mislabelled rows cannot drag as they do log loss."""
    # Aiming a hair below certainty keeps a flawless member from being sharpened without end.
    doubt = 1 / (len(truth) + 2)
    target = (1 - doubt) * np.eye(probabilities.shape[1])[truth] + doubt / probabilities.shape[1]

    def brier(log_temperature: float) -> float:
        return float(weights @ ((temper(probabilities, np.exp(log_temperature)) - target) ** 2).sum(axis=1))

    best = minimize_scalar(brier, bounds=_LOG_TEMPERATURES, method="bounded", options={"xatol": 1e-2})
    return float(np.exp(best.x))


def fixed_weights(
    probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray, weighting: Weighting
) -> list[float] | None:
    """Members' weights under the three weightings of Table 7 that do not change from row to row."""
    accuracy = weights @ (probabilities.argmax(axis=2) == truth[:, None])
    if weighting == "accuracy":
        merit = accuracy + 1e-12
    elif weighting == "ranking":
        merit = rankdata(accuracy)
    elif weighting == "bayesian":
        likelihoods = np.maximum(probabilities[np.arange(len(truth)), :, truth], 1e-6)
        effective_rows = weights.sum() / (weights**2).sum()
        merit = softmax(effective_rows * weights @ np.log(likelihoods))
    else:
        return None
    return (merit / merit.sum()).tolist()
