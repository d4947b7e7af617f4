"""`nilm train`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log
from nilm_models.ensemble.fusion import Weighting
from nilm_models.model.card import Description, KnownAnswer, checksum
from nilm_models.model.folder import check_destination, save_model
from nilm_models.model.runtime import Model
from nilm_models.training.ensembles import Ensemble, Syllabus, fit_ensembles
from nilm_models.training.examples import Examples, check_trainable
from nilm_models.training.recipes import Recipe, find_recipe
from nilm_models.training.sampling import MAX_EXAMPLES, Lakes, read_examples, without
from nilm_models.training.workshop import Workshop, local_folder, work_folder

_KNOWN_ANSWERS = 4
_ROWS_TO_CHECK_EXPORTS = 32


@dataclass(frozen=True)
class TrainingSummary:
    model: str
    version: str
    types: list[str]
    members: list[str]
    recordings: int
    sites: int
    protocol: str  # what the inner folds held out
    accuracy: float
    macro_f1: float

    def __str__(self) -> str:
        return (
            f"Trained model {self.version} in {self.model}: {len(self.types)} types, from {self.recordings} "
            f"recordings at {self.sites} site{'s' * (self.sites != 1)}.\n"
            f"Members: {', '.join(self.members)}.\n"
            f"On the {self.protocol}s held out to choose and calibrate them: accuracy {self.accuracy:.3f}, "
            f"macro-F1 {self.macro_f1:.3f}. `nilm evaluate` gives an independent figure."
        )


def train(
    lake: Lakes,
    model: str | Path,
    *,
    recipe: str | Recipe = "default",
    seed: int = 0,
    backbone: str | None = None,
    weighting: Weighting | None = None,
    learners: Sequence[str] | None = None,
    epochs: int | None = None,
    exclude_sites: Collection[str] = (),
    exclude_recordings: Collection[str] = (),
    extra: Examples | None = None,
    max_examples: int = MAX_EXAMPLES,
    compute: Compute | None = None,
) -> TrainingSummary:
    """Train on the labelled recordings of one or several lakes, and on `extra`, and write a model folder.

    `backbone`, `weighting`, `learners` and `epochs` replace the recipe's own.
    """
    chosen = find_recipe(recipe, backbone=backbone, weighting=weighting, learners=learners, epochs=epochs)
    examples = read_examples(
        lake,
        max_examples=max_examples,
        seed=seed,
        exclude_sites=exclude_sites,
        exclude_recordings=exclude_recordings,
    )
    if extra is not None:
        examples = Examples.join([examples, without(extra, exclude_sites, exclude_recordings)])
    return _train(examples, model, chosen, seed, compute)


def train_waves(
    waves: ArrayLike,
    frequency_hz: ArrayLike,
    labels: Iterable[Any],
    sites: Iterable[Any] | None,
    recordings: Iterable[Any] | None,
    model: str | Path,
    *,
    recipe: str | Recipe = "default",
    seed: int = 0,
    compute: Compute | None = None,
) -> TrainingSummary:
    """Train on waves in memory, of the shape that `Model.identify` takes."""
    examples = Examples.of(waves, frequency_hz, labels, sites, recordings)
    return _train(examples, model, find_recipe(recipe), seed, compute)


def _train(
    examples: Examples, model: str | Path, recipe: Recipe, seed: int, compute: Compute | None
) -> TrainingSummary:
    folder = local_folder(model).resolve()
    if folder == Path.cwd():
        raise InputError("a model replaces its folder, so it cannot be the working directory: name a new one")
    check_destination(folder)
    examples = examples.tidied()
    check_trainable(examples)
    examples = examples[examples.sound]
    rows = np.arange(len(examples))
    syllabus = Syllabus.of(examples, rows, _evenly(rows, _ROWS_TO_CHECK_EXPORTS), recipe.inner_folds, seed)
    log.info("Training the %s recipe on %d examples of %d types", recipe.name, len(rows), len(syllabus.types))
    with work_folder(folder.with_name(f".{folder.name}.fits")) as work:
        workshop = Workshop(examples, compute or Compute(), work)
        [ensemble] = fit_ensembles(examples, [syllabus], recipe, seed, workshop, export=True)
        members = {ensemble.candidates[index]: ensemble.finals[index] for index in ensemble.selection.members}
        graphs = {member.name: final["graph"].tobytes() for member, final in members.items()}
        description = Description(
            members=list(members),
            checksums={name: checksum(graph) for name, graph in graphs.items()},
            training=_training_record(examples, recipe, seed),
            evaluation=_inner_evaluation(ensemble),
            decider=ensemble.decider,
        )
        known = examples[_evenly(rows, _KNOWN_ANSWERS)]
        description = _with_known_answers(description, graphs, known)
        save_model(Model(description, graphs), folder)
    return TrainingSummary(
        model=str(model),
        version=description.version,
        types=syllabus.types,
        members=list(graphs),
        recordings=description.training["recordings"],
        sites=len(description.training["sites"]),
        **{name: description.evaluation[name] for name in ("protocol", "accuracy", "macro_f1")},
    )


def _with_known_answers(description: Description, graphs: dict[str, bytes], known: Examples) -> Description:
    """Add the answers to check at each load, and then the version, which covers them."""
    answers = Model(description, graphs).identify(known.waves, known.frequency_hz).member_probabilities
    known_answers = [
        KnownAnswer(wave=wave.tolist(), frequency_hz=frequency, member_probabilities=answer.round(5).tolist())
        for wave, frequency, answer in zip(known.waves, known.frequency_hz, answers, strict=True)
    ]
    description = description.model_copy(update={"known_answers": known_answers})
    return description.model_copy(update={"version": description.fingerprint()})


def _evenly(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def _training_record(examples: Examples, recipe: Recipe, seed: int) -> dict[str, Any]:
    settings = {name: value for name, value in asdict(recipe).items() if name != "name"}
    return {
        "recipe": recipe.name,
        "settings": settings,
        "seed": seed,
        "sites": sorted(set(examples.sites)),
        "recordings": len(set(examples.keys)),
        "examples": len(examples),
    }


def _inner_evaluation(ensemble: Ensemble) -> dict[str, Any]:
    from nilm_models.evaluation.measures import confusion, summarise

    held, members = ensemble.held, ensemble.selection.members
    predicted = ensemble.decider.vote.fuse(held.probabilities[:, members]).probabilities.argmax(axis=1)
    scores = summarise(confusion(held.truth, predicted, len(ensemble.syllabus.types), held.weights))
    return {
        "protocol": ensemble.syllabus.protocol,
        "folds": len(ensemble.syllabus.splits),
        "accuracy": round(float(scores["accuracy"]), 4),
        "macro_f1": round(float(scores["macro_f1"]), 4),
        "theta": ensemble.selection.theta,
        "sigma": ensemble.selection.sigma,
        "note": "From the inner folds on which members were also chosen and calibrated",
    }
