"""`nilm evaluate`: the whole recipe is trained afresh for each fold, and then shown what was held out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_folder, json_with, page_titled, parquet_with
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.lake import made_from
from nilm_models.ensemble.folds import Split, grouped_folds
from nilm_models.ensemble.fusion import Weighting
from nilm_models.evaluation.answers import Interviews, answer_curves
from nilm_models.evaluation.metrics import gather_metrics
from nilm_models.evaluation.outcomes import Outcomes
from nilm_models.training.ensembles import TrainingSet, fit_ensembles
from nilm_models.training.examples import Examples, Protocol, check_trainable
from nilm_models.training.fit_cache import open_fit_cache
from nilm_models.training.recipes import Recipe, find_recipe
from nilm_models.training.sampling import MAX_EXAMPLES, Lakes, read_examples


@dataclass(frozen=True)
class EvaluationSummary:
    """What `evaluate` found.

    Attributes
    ----------
    report : str
        Where `report.html` is.
    protocol : {"site", "recording", "random"}
        What was held out.
    accuracy, macro_f1 : float
        Of the fused model, by recording.
    metrics : dict
        All of `metrics.json`.
    """

    report: str
    protocol: str
    accuracy: float
    macro_f1: float
    metrics: dict[str, Any]

    def __str__(self) -> str:
        low, high = self.metrics["intervals"]["macro_f1"]
        return (
            f"Accuracy {self.accuracy:.3f} and macro-F1 {self.macro_f1:.3f} (95% interval {low:.3f} to "
            f"{high:.3f}) on {self.metrics['recordings']} recordings, in {self.metrics['folds']} folds.\n"
            f"{self.metrics['meaning']}\nReport: {self.report}"
        )


def evaluate(
    lake: Lakes,
    out: Location,
    *,
    protocol: Protocol | None = None,
    folds: int = 10,
    left_out_types: int = 12,
    recipe: str | Recipe = "default",
    seed: int = 0,
    backbone: str | None = None,
    weighting: Weighting | None = None,
    learners: Sequence[str] | None = None,
    epochs: int | None = None,
    max_examples: int = MAX_EXAMPLES,
    keep_fits: Location | None = None,
    compute: Compute | None = None,
) -> EvaluationSummary:
    """Cross-validate a recipe, and write `metrics.json`, `predictions.parquet` and `report.html` in `out`.

    Parameters
    ----------
    lake : path or URL, or several
        The lake or lakes of labelled recordings.
    out : path or URL
        The folder to write in.
    protocol : {"site", "recording", "random"}, optional
        What is held out. By default sites, or recordings where most types are found at one site only.
    folds : int
        The most folds. Each trains the whole recipe afresh.
    left_out_types : int
        To test `unknown`, the recipe is also trained without each of up to this many types.
    recipe, seed, backbone, weighting, learners, epochs, max_examples, compute
        As for `train`.
    keep_fits : path or URL, optional
        A folder in which evaluations share the fits that their recipes have in common.

    Returns
    -------
    EvaluationSummary

    Raises
    ------
    InputError
        If too little is labelled for the protocol, or `out` holds other files under those names.
    """
    from nilm_models.evaluation.report import write_report

    folder = check_results(out)
    chosen = find_recipe(recipe, backbone=backbone, weighting=weighting, learners=learners, epochs=epochs)
    examples = read_examples(lake, max_examples=max_examples, seed=seed).tidied()
    made_from.note(lake, out)
    check_trainable(examples)
    protocol = _protocol(examples, protocol)
    splits = _outer_splits(examples, protocol, folds, seed)
    left_out = _left_out_splits(examples, splits, left_out_types)
    sets = [
        TrainingSet.of(examples, train_rows, test_rows, chosen.inner_folds, seed, by_site=protocol == "site")
        for train_rows, test_rows in (*splits, *left_out.values())
    ]
    log.info("Evaluating the %s recipe in %d folds, by %s", chosen.name, len(splits), protocol)
    fits = folder.folder(".fits") if keep_fits is None else check_folder(keep_fits, {})
    with open_fit_cache(examples, compute, fits, keep=keep_fits is not None) as cache:
        ensembles = fit_ensembles(examples, sets, chosen, seed, cache, export=False)
        outcomes = Outcomes.of(examples, ensembles[: len(splits)])
        without = dict(zip(left_out, ensembles[len(splits) :], strict=True))
        metrics = gather_metrics(examples, outcomes, without, protocol, chosen, seed)
        interviews = Interviews.of(outcomes) if protocol == "site" else None
        metrics["answers"] = interviews and answer_curves(outcomes, interviews, seed)
        write_report(f"{folder.url}/report.html", metrics, outcomes)
        folder.write(
            "predictions.parquet", outcomes.parquet(interviews.columns(outcomes.types) if interviews else {})
        )
        folder.write("metrics.json", json.dumps(metrics, indent=2, allow_nan=False).encode())
    return EvaluationSummary(
        f"{folder}/report.html", protocol, metrics["accuracy"], metrics["macro_f1"], metrics
    )


def check_results(out: Location) -> Storage:
    """The folder for an evaluation. Raises InputError if a file that it would replace is someone else's."""
    results = {
        "metrics.json": json_with("protocol", "macro_f1", "weightings"),
        "predictions.parquet": parquet_with("recording", "label", "fold", "predicted", "unknown_reason"),
        "report.html": page_titled("How well appliances are named"),
    }
    return check_folder(out, results)


def _protocol(examples: Examples, wanted: Protocol | None) -> Protocol:
    possible = examples.strictest_protocol()
    if wanted not in (None, *get_args(Protocol)):
        raise InputError(f"there is no protocol {wanted!r}: choose from {', '.join(get_args(Protocol))}")
    if wanted == "site" and possible != "site":
        raise InputError(
            "sites cannot be held out, as most types were recorded at only one: use --protocol recording"
        )
    return wanted or possible


def _outer_splits(examples: Examples, protocol: Protocol, folds: int, seed: int) -> list[Split]:
    """The rows to learn from, and those to name: one for each held-out recording, however poor it is."""
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}")
    splits = grouped_folds(examples.labels, examples.groups(protocol), folds, seed)
    return [
        (train_rows, test_rows[examples.signature[test_rows]])
        for train_rows, test_rows in splits
        if examples.signature[test_rows].any()
    ]


def _left_out_splits(examples: Examples, splits: list[Split], most: int) -> dict[str, Split]:
    """For each of some types, a fold without that type, tested on its own rows and all of the type's."""
    types = np.unique(examples.labels[examples.sound])
    chosen = types[np.linspace(0, len(types) - 1, min(most, len(types))).astype(int)]
    left_out = {}
    for number, label in enumerate(chosen):
        train_rows, test_rows = splits[number % len(splits)]
        train_rows = train_rows[(examples.labels[train_rows] != label) & examples.sound[train_rows]]
        others = examples[train_rows[examples.signature[train_rows]]].labels
        repeated = (np.unique(others, return_counts=True)[1] > 2).sum()
        if repeated >= 2 and np.isin(examples.labels[test_rows], others).any():
            own = np.flatnonzero((examples.labels == label) & examples.signature)
            left_out[label] = (train_rows, np.union1d(test_rows, own))
    return left_out
