"""The content of `metrics.json`."""

from collections import Counter
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from nilm_models.ensemble import measures
from nilm_models.ensemble.fusion import WEIGHTINGS
from nilm_models.evaluation.outcomes import Outcomes, identify_test_rows
from nilm_models.training.ensembles import Ensemble
from nilm_models.training.examples import Examples, Protocol
from nilm_models.training.recipes import Recipe

METRICS_VERSION = 1

MEANINGS = {
    "site": "Whole sites were held out, so this estimates how well appliances are named at a new site.",
    "recording": (
        "Recordings were held out, not sites, so the same appliances were in training. This shows how well "
        "known appliances are recognised again. It does not show how well other units or other sites would "
        "be named, which is usually much worse."
    ),
    "random": (
        "Examples were held out at random, as in the paper, so the same appliances and sites were in "
        "training. This is the paper's kind of figure. It does not show how well a new site would be named."
    ),
}


def gather_metrics(
    examples: Examples,
    outcomes: Outcomes,
    without: dict[str, Ensemble],
    protocol: Protocol,
    recipe: Recipe,
    seed: int,
) -> dict[str, Any]:
    """`without` holds, for some types, an ensemble that never saw that type."""
    bins = measures.reliability(outcomes.confidence, outcomes.predicted == outcomes.truth)
    return {
        "format_version": METRICS_VERSION,
        "protocol": protocol,
        "meaning": MEANINGS[protocol],
        **_scores(outcomes, outcomes.predicted),
        "expected_calibration_error": measures.calibration_error(bins),
        "recordings": len(outcomes.truth),
        "sites": len(set(outcomes.tested.sites)),
        "folds": len(outcomes.ensembles),
        "seed": seed,
        "recipe": asdict(recipe),
        **_detail(outcomes, "site" if protocol == "site" else "recording", seed),
        "members": _members(outcomes),
        "weightings": {
            name: _scores(outcomes, outcomes.predicted_with(partial(Ensemble.fused, weighting=name)))
            for name in WEIGHTINGS
        },
        "selections": [_selection(ensemble) for ensemble in outcomes.ensembles],
        "calibration": bins,
        "unknown": _unknown(examples, outcomes, without),
    }


def _scores(outcomes: Outcomes, predicted: np.ndarray) -> dict[str, float]:
    counts = measures.confusion(outcomes.truth, predicted, len(outcomes.types))
    return {name: float(value) for name, value in measures.summarise(counts).items()}


def _detail(outcomes: Outcomes, unit: Protocol, seed: int) -> dict[str, Any]:
    pairs = (outcomes.truth, outcomes.predicted, len(outcomes.types))
    counts, resampled = (
        measures.confusion(*pairs),
        measures.resample(*pairs, outcomes.tested.groups(unit), seed),
    )
    scores, spread = measures.per_class(counts), measures.per_class(resampled)
    drawn = resampled.sum(axis=2) > 0
    per_type = {
        label: {
            **{name: float(values[index]) for name, values in scores.items()},
            "intervals": {
                name: measures.interval(values[drawn[:, index], index]) for name, values in spread.items()
            },
            "recordings": int(counts[index].sum()),
            "sites": len(set(outcomes.tested.sites[outcomes.truth == index])),
        }
        for index, label in enumerate(outcomes.types)
    }
    return {
        "intervals": {
            name: measures.interval(values) for name, values in measures.summarise(resampled).items()
        },
        "intervals_resample": unit,
        "types": outcomes.types.tolist(),
        "confusion": counts.tolist(),
        "per_type": per_type,
    }


def _members(outcomes: Outcomes) -> dict[str, dict[str, Any]]:
    """Every candidate on the held-out recordings, with its diversity in the inner folds."""
    folds = outcomes.ensembles
    diversities = [fold.combination.held.diversity() for fold in folds]
    return {
        member.name: {
            "kind": member.kind,
            **_scores(outcomes, outcomes.predicted_with(partial(_alone, index))),
            "folds_chosen": sum(index in fold.members for fold in folds),
            "q_statistic": float(np.mean([diversity.q_statistic[index] for diversity in diversities])),
            "double_fault": float(np.mean([diversity.double_fault[index] for diversity in diversities])),
            "features": dict(Counter(name for fold in folds for name in fold.candidates[index].features)),
        }
        for index, member in enumerate(folds[0].candidates)
    }


def _alone(member: int, ensemble: Ensemble) -> np.ndarray:
    return ensemble.test_probabilities[:, member]


def _selection(ensemble: Ensemble) -> dict[str, Any]:
    return {
        "members": [ensemble.candidates[index].name for index in ensemble.members],
        "theta": ensemble.combination.selection.theta,
        "sigma": ensemble.combination.selection.sigma,
        "held_out": ensemble.training_set.protocol,
    }


def _unknown(examples: Examples, outcomes: Outcomes, without: dict[str, Ensemble]) -> dict[str, Any]:
    trusted, correct = ~outcomes.unknown, outcomes.predicted == outcomes.truth
    left_out = {label: _left_out(examples, ensemble, label) for label, ensemble in without.items()}
    return {
        "known_marked_unknown": float(outcomes.unknown.mean()),
        "reasons": dict(Counter(outcomes.unknown_reason[outcomes.unknown])),
        "accuracy_of_the_rest": float(correct[trusted].mean()) if trusted.any() else None,
        **{
            name: float(np.mean([scores[name] for scores in left_out.values()])) if left_out else None
            for name in ("auroc", "unseen_marked_unknown")
        },
        "left_out": left_out,
    }


def _left_out(examples: Examples, ensemble: Ensemble, label: str) -> dict[str, Any]:
    answers, labels = identify_test_rows(examples, ensemble), examples.labels[ensemble.training_set.test_rows]
    unseen = labels == label
    compared = unseen | np.isin(labels, ensemble.training_set.types)
    return {
        "auroc": float(roc_auc_score(unseen[compared], answers.novelty[compared])),
        "unseen_marked_unknown": float(answers.unknown[unseen].mean()),
        "mostly_named": Counter(answers.predicted[unseen]).most_common(1)[0][0],
    }
