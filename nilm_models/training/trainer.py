"""`nilm train`."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.compute import Compute
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake import made_from
from nilm_models.ensemble.fusion import Weighting
from nilm_models.model.card import Description, KnownAnswer, checksum
from nilm_models.model.folder import check_destination, save_model
from nilm_models.model.runtime import Model
from nilm_models.training.ensembles import TrainingSet, fit_ensembles
from nilm_models.training.examples import Examples, check_trainable
from nilm_models.training.fit_cache import open_fit_cache
from nilm_models.training.recipes import Recipe, find_recipe
from nilm_models.training.sampling import MAX_EXAMPLES, Lakes, read_examples, without
from nilm_models.training.states import fit_states
from nilm_models.training.steps import learn_steps, recorded_steps

_KNOWN_ANSWERS = 4  # each is a stored wave, and is run at every load
_ROWS_TO_CHECK_EXPORTS = 32  # a wrong graph is wrong for most rows


@dataclass(frozen=True)
class TrainingSummary:
    """What `train` made.

    Attributes
    ----------
    model, version : str
        The model's folder, and the hash of its content.
    types, members : list of str
        What it can name, and the members that were kept.
    recordings, sites : int
        How many it learned from.
    protocol : {"site", "recording"}
        What the inner folds held out.
    accuracy, macro_f1 : float
        On those folds, which also chose the members, so `evaluate` gives a fairer figure.
    """

    model: str
    version: str
    types: list[str]
    members: list[str]
    recordings: int
    sites: int
    protocol: str
    accuracy: float
    macro_f1: float

    def __str__(self) -> str:
        return (
            f"Trained model {self.version} in {self.model}: {len(self.types)} types, from {self.recordings} "
            f"recordings at {counted(self.sites, 'site')}.\n"
            f"Members: {', '.join(self.members)}.\n"
            f"On the {self.protocol}s held out to choose and calibrate them: accuracy {self.accuracy:.3f}, "
            f"macro-F1 {self.macro_f1:.3f}. `nilm evaluate` gives an independent figure."
        )


def train(
    lake: Lakes,
    model: Location,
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
    """Train on a lake's labelled recordings, and write a model folder. A stopped training resumes.

    Parameters
    ----------
    lake : path or URL, or several
        The lake or lakes of labelled recordings.
    model : path or URL
        The folder to write. A model that is there is replaced once the new one is complete.
    recipe : {"default", "paper", "light", "quick"} or Recipe
        Which members are trained, and how.
    seed : int
        With the same data and libraries, a seed gives the same model.
    backbone, weighting, learners, epochs : optional
        In place of the recipe's own; see `Recipe`.
    exclude_sites, exclude_recordings : collection of str
        Names to leave out.
    extra : Examples, optional
        More examples to learn from.
    max_examples : int
        More steady stretches than this are sampled down to it, evenly across types and sites.
    compute : Compute, optional
        Where the fits run. By default, on this machine's cores.

    Returns
    -------
    TrainingSummary

    Raises
    ------
    InputError
        If too little is labelled, `model` holds anything but a model, or another run is writing it.
    """
    chosen = find_recipe(recipe, backbone=backbone, weighting=weighting, learners=learners, epochs=epochs)
    folder = check_destination(model)
    examples = read_examples(
        lake,
        max_examples=max_examples,
        seed=seed,
        exclude_sites=exclude_sites,
        exclude_recordings=exclude_recordings,
    )
    made_from.note(lake, model)
    if extra is not None:
        examples = Examples.join([examples, without(extra, exclude_sites, exclude_recordings)])
    return _train(examples, folder, chosen, seed, compute, lake)


def train_waves(
    waves: ArrayLike,
    frequency_hz: ArrayLike,
    labels: Iterable[Any],
    sites: Iterable[Any] | None,
    recordings: Iterable[Any] | None,
    model: Location,
    *,
    recipe: str | Recipe = "default",
    seed: int = 0,
    compute: Compute | None = None,
) -> TrainingSummary:
    """Train on waves in memory, and write a model folder.

    Parameters
    ----------
    waves, frequency_hz, labels, sites, recordings
        As for `Examples.of`: cycles in volts and amps, their hertz, and a name of each kind for each.
    model, recipe, seed, compute
        As for `train`.

    Returns
    -------
    TrainingSummary

    Raises
    ------
    InputError
        As `Examples.of` and `train` do.
    """
    examples = Examples.of(waves, frequency_hz, labels, sites, recordings)
    return _train(examples, check_destination(model), find_recipe(recipe), seed, compute)


def _train(
    examples: Examples, folder: Storage, recipe: Recipe, seed: int, compute: Compute | None, lake: Lakes = ()
) -> TrainingSummary:
    examples = examples.tidied()
    check_trainable(examples)
    examples = examples[examples.sound]
    rows = np.arange(len(examples))
    test_rows = _evenly(rows, _ROWS_TO_CHECK_EXPORTS)
    training_set = TrainingSet.of(examples, rows, test_rows, recipe.inner_folds, seed)
    types = training_set.types
    log.info("Training the %s recipe on %d examples of %d types", recipe.name, len(rows), len(types))
    steps = learn_steps(recorded_steps(lake, examples), examples, types)
    with open_fit_cache(examples, compute, _fits_folder(folder)) as cache:
        [ensemble] = fit_ensembles(examples, [training_set], recipe, seed, cache, export=True)
        members = {ensemble.candidates[index]: ensemble.final_fits[index] for index in ensemble.members}
        graphs = {member.name: fit["graph"].tobytes() for member, fit in members.items()}
        description = Description(
            members=list(members),
            checksums={name: checksum(graph) for name, graph in graphs.items()},
            training=_training_record(examples, recipe, seed),
            evaluation=ensemble.inner_evaluation(),
            decider=ensemble.decider,
            steps=steps,
            states=fit_states(examples, types),
        )
        description = _with_known_answers(description, graphs, examples[_evenly(rows, _KNOWN_ANSWERS)])
        save_model(Model(description, graphs), folder.url)
    return TrainingSummary(
        model=str(folder),
        version=description.version,
        types=types,
        members=list(graphs),
        recordings=description.training["recordings"],
        sites=len(description.training["sites"]),
        **{name: description.evaluation[name] for name in ("protocol", "accuracy", "macro_f1")},
    )


def _fits_folder(model: Storage) -> Storage:
    """Beside the model, under one name by whatever link it is reached, since this folder is also its lock."""
    parent, name = Storage.of_file(os.path.realpath(model.url) if model.is_local else model.url)
    return parent.folder(f".{name}.fits")


def _with_known_answers(description: Description, graphs: dict[str, bytes], known: Examples) -> Description:
    """Add the answers to check at each load, and then the version, which covers them."""
    answers = Model(description, graphs).identify(known.waves, known.frequency_hz, "switching")
    known_answers = [
        KnownAnswer(wave=wave.tolist(), frequency_hz=frequency, member_probabilities=answer.round(5).tolist())
        for wave, frequency, answer in zip(
            known.waves, known.frequency_hz, answers.member_probabilities, strict=True
        )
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
        "type_sites": {
            label: sorted(set(examples.sites[examples.labels == label]))
            for label in sorted(set(examples.labels))
        },
        "recordings": len(set(examples.keys)),
        "examples": len(examples),
    }
