"""`nilm evaluate`: the whole recipe is trained afresh for each fold, and then shown what was held out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_models.ensemble.folds import Split, grouped_folds
from nilm_models.ensemble.fusion import Weighting
from nilm_models.evaluation.metrics import gather_metrics
from nilm_models.evaluation.outcomes import Outcomes
from nilm_models.training.ensembles import Syllabus, fit_ensembles
from nilm_models.training.examples import Examples, Protocol, check_trainable
from nilm_models.training.recipes import Recipe, find_recipe
from nilm_models.training.sampling import MAX_EXAMPLES, Lakes, read_examples
from nilm_models.training.workshop import Workshop, local_folder, work_folder


@dataclass(frozen=True)
class EvaluationSummary:
    report: str
    protocol: str
    accuracy: float
    macro_f1: float
    metrics: dict[str, Any]  # as in metrics.json

    def __str__(self) -> str:
        low, high = self.metrics["intervals"]["macro_f1"]
        return (
            f"Accuracy {self.accuracy:.3f} and macro-F1 {self.macro_f1:.3f} (95% interval {low:.3f} to "
            f"{high:.3f}) on {self.metrics['recordings']} recordings, in {self.metrics['folds']} folds.\n"
            f"{self.metrics['meaning']}\nReport: {self.report}"
        )


def evaluate(
    lake: Lakes,
    out: str | Path,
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
    keep_fits: str | Path | None = None,
    compute: Compute | None = None,
) -> EvaluationSummary:
    """Cross-validate a recipe, and write `metrics.json`, `predictions.parquet` and `report.html` in `out`.

    The recipe is also trained without each of up to `left_out_types` types, to test `unknown`. Evaluations
    given one `keep_fits` folder share the fits that their recipes have in common.
    """
    from nilm_models.evaluation.report import write_report

    folder = local_folder(out)
    chosen = find_recipe(recipe, backbone=backbone, weighting=weighting, learners=learners, epochs=epochs)
    examples = read_examples(lake, max_examples=max_examples, seed=seed).tidied()
    check_trainable(examples)
    protocol = _protocol(examples, protocol)
    splits = _outer_splits(examples, protocol, folds, seed)
    strangers = _stranger_splits(examples, splits, left_out_types)
    syllabi = [
        Syllabus.of(examples, taught, asked, chosen.inner_folds, seed, by_site=protocol == "site")
        for taught, asked in (*splits, *strangers.values())
    ]
    log.info("Evaluating the %s recipe in %d folds, by %s", chosen.name, len(splits), protocol)
    folder.mkdir(parents=True, exist_ok=True)
    with work_folder(Path(keep_fits or folder / ".fits"), keep=keep_fits is not None) as work:
        workshop = Workshop(examples, compute or Compute(), work)
        ensembles = fit_ensembles(examples, syllabi, chosen, seed, workshop, export=False)
        outcomes = Outcomes.of(examples, ensembles[: len(splits)])
        without = dict(zip(strangers, ensembles[len(splits) :], strict=True))
        metrics = gather_metrics(examples, outcomes, without, protocol, chosen, seed)
        storage = Storage.at(folder)
        storage.write("predictions.parquet", outcomes.parquet())
        storage.write("metrics.json", json.dumps(metrics, indent=2, allow_nan=False).encode())
        write_report(folder / "report.html", metrics, outcomes)
    return EvaluationSummary(
        str(folder / "report.html"), protocol, metrics["accuracy"], metrics["macro_f1"], metrics
    )


def _protocol(examples: Examples, asked: Protocol | None) -> Protocol:
    possible = examples.strictest_protocol()
    if asked not in (None, *get_args(Protocol)):
        raise InputError(f"there is no protocol {asked!r}: choose from {', '.join(get_args(Protocol))}")
    if asked == "site" and possible != "site":
        raise InputError(
            "sites cannot be held out, as most types were recorded at only one: use --protocol recording"
        )
    return asked or possible


def _outer_splits(examples: Examples, protocol: Protocol, folds: int, seed: int) -> list[Split]:
    """The rows to learn from, and those to name: one for each held-out recording, however poor it is."""
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}")
    splits = grouped_folds(examples.labels, examples.groups(protocol), folds, seed)
    return [
        (taught, held[examples.signature[held]]) for taught, held in splits if examples.signature[held].any()
    ]


def _stranger_splits(examples: Examples, splits: list[Split], most: int) -> dict[str, Split]:
    """For each of some types, a fold without that type, asked about its own rows and all of the type's."""
    types = np.unique(examples.labels[examples.sound])
    chosen = types[np.linspace(0, len(types) - 1, min(most, len(types))).astype(int)]
    strangers = {}
    for number, label in enumerate(chosen):
        taught, asked = splits[number % len(splits)]
        taught = taught[(examples.labels[taught] != label) & examples.sound[taught]]
        others = examples[taught[examples.signature[taught]]].labels
        repeated = (np.unique(others, return_counts=True)[1] > 2).sum()
        if repeated >= 2 and np.isin(examples.labels[asked], others).any():
            own = np.flatnonzero((examples.labels == label) & examples.signature)
            strangers[label] = (taught, np.union1d(asked, own))
    return strangers
