"""Fitting a vote to held-out predictions, so that no member wins by being overconfident."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import rankdata

from nilm_models.ensemble.fusion import Vote, Weighting, softmax, temper

# From sharpening a timid member fivefold, to flattening one that answers only 0 or 1.
_LOG_TEMPERATURES = (np.log(0.2), np.log(20.0))
# Without a cost, flawless held-out predictions would be sharpened until every answer was certain.
_SHARPENING_COST = 0.01
_LEAST_LIKELIHOOD = 1e-6  # so that one exact zero does not rule a member out
# Brier scores up to this share above the middle member's cost nothing: a member that sees less, and so errs
# elsewhere, earns its place. Each further step of the scale divides its weight by e.
_FREE_EXCESS, _EXCESS_SCALE = 0.15, 0.1
_LEAST_BRIER = 0.05  # among members that are all but flawless, a ratio of scores is noise


def fit_vote(
    probabilities: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray,
    weighting: Weighting,
    calibrate: bool,
    discount: bool = False,
) -> Vote:
    """`probabilities` are (rows, members, classes), each row from members that never saw its group."""
    members = probabilities.transpose(1, 0, 2)
    temperatures = [fit_temperature(member, truth, weights) for member in members] if calibrate else None
    tempered = Vote(member_temperatures=temperatures).fuse(probabilities).member_probabilities
    vote = Vote(
        weighting=weighting,
        member_temperatures=temperatures,
        fixed_weights=fixed_weights(tempered, truth, weights, weighting),
        discounts=fit_discounts(tempered, truth, weights) if discount else None,
    )
    if not calibrate:
        return vote
    temperature = fit_temperature(vote.fuse(probabilities).probabilities, truth, weights)
    return vote.model_copy(update={"temperature": temperature})


def fit_temperature(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The temperature of least Brier score, which a few mislabelled rows cannot drag as they do log loss."""
    target = np.eye(probabilities.shape[1])[truth]

    def brier(log_temperature: float) -> float:
        errors = temper(probabilities, np.exp(log_temperature)) - target
        return float(weights @ (errors**2).sum(axis=1)) + _SHARPENING_COST * min(log_temperature, 0) ** 2

    best = minimize_scalar(brier, bounds=_LOG_TEMPERATURES, method="bounded", options={"xatol": 1e-2})
    return float(np.exp(best.x))


def fit_discounts(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> list[float]:
    """Only members far behind the middle one lose weight. Freely fitted weights follow a few sites' luck."""
    errors = probabilities - np.eye(probabilities.shape[2])[truth, None]
    briers = np.maximum(weights @ (errors**2).sum(axis=2), _LEAST_BRIER)
    return (np.maximum(briers / np.median(briers) - 1 - _FREE_EXCESS, 0) / _EXCESS_SCALE).tolist()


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
        likelihoods = np.maximum(probabilities[np.arange(len(truth)), :, truth], _LEAST_LIKELIHOOD)
        effective_rows = weights.sum() / (weights**2).sum()
        merit = softmax(effective_rows * weights @ np.log(likelihoods))
    else:
        return None
    return (merit / merit.sum()).tolist()
