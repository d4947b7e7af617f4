"""`nilm learn`: train on labelled events in the mains, beside any submetered recordings."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nilm_etl.batch.problems import Problem, list_problems, nothing_usable
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, one_or_many
from nilm_etl.lake import open_lake
from nilm_etl.mains.steps import MIN_STEP_W
from nilm_etl.sources import SourceOptions, source_location
from nilm_models.answers import Answer
from nilm_models.answers.editing import Subjects
from nilm_models.disaggregation.labelling.answering import keep_taught
from nilm_models.disaggregation.labelling.events import WITHIN_S, exported_answer, match_events
from nilm_models.disaggregation.labelling.labels import Label, archive_labels, read_labels
from nilm_models.disaggregation.results import UNKNOWN
from nilm_models.disaggregation.sources import mains_recordings, site_results
from nilm_models.model import Model, load_model
from nilm_models.model.card import name_key
from nilm_models.model.folder import check_destination, holds_model
from nilm_models.training import RECIPES, Examples, TrainingSummary, train, train_waves
from nilm_models.training.recipes import find_recipe
from nilm_models.training.sampling import NoLabelsError, labelled_batches


@dataclass(frozen=True)
class LearningSummary:
    """What `learn_from_events` did. As a string, it is what the command prints.

    Attributes
    ----------
    training : TrainingSummary
        Of the new model.
    events : dict
        How many events it learned from, by label.
    unused : list of str
        Labels that fit no event, or the same one as another label.
    set_aside : list of Problem
        Recordings that could not be used.
    kept_in : str or None
        The lake that now holds the events as answers.
    """

    training: TrainingSummary
    events: dict[str, int]
    unused: list[str]
    set_aside: list[Problem]
    kept_in: str | None = None

    def __str__(self) -> str:
        counts = ", ".join(f"{label} ({count})" for label, count in self.events.items())
        lines = [f"Learned from {sum(self.events.values()):,} events: {counts}.", str(self.training)]
        lines.append(
            f"They are kept as answers in {self.kept_in}, so later training from it knows them."
            if self.kept_in
            else "They are kept in no lake, so only this model knows them."
        )
        for title, items in (("of the labels not used", self.unused), ("set aside", self.set_aside)):
            lines += [f"{len(items):,} {title}:", list_problems(items)] if items else []
        return "\n".join(lines)


def learn_from_events(
    tables: str | Path | Sequence[str | Path],
    model: str | Path,
    *,
    source: Location | None = None,
    lakes: Sequence[Location] = (),
    options: SourceOptions | None = None,
    recipe: str | None = None,
    within_s: float = WITHIN_S,
    min_step_w: float = MIN_STEP_W,
    seed: int = 0,
    compute: Compute | None = None,
) -> LearningSummary:
    """Train a model on the events that `tables` or the archive `source` label, and on `lakes`.

    Parameters
    ----------
    tables : str, Path, or a sequence of them
        Each is an exported `unknown-events.csv` with labels filled in, or holds labels and times in `source`.
    model : str or Path
        The folder or fsspec URL to write. A model there is replaced, unless the new one would know less.
    source : str or Path, optional
        The mains that the times refer to, or an archive that marks its own switchings.
    lakes : sequence of str or Path
        Lakes to learn from as well. The first keeps the labelled events as their sites' answers.
    options : SourceOptions, optional
        What the source does not say of itself, and the tables' time zone and encoding.
    recipe : str, optional
        As for `train`. Default: that of the model which is replaced, or "default".
    within_s : float
        How many seconds a time that is given to the second may be from its event.
    min_step_w : float
        The least change in power that is an event, in watts.
    seed : int
        Of the training.
    compute : Compute, optional
        Where the work runs.

    Returns
    -------
    LearningSummary

    Raises
    ------
    InputError
        If no label fits an event, the folder holds other files, or its model would forget a type.
    """
    earlier = load_model(model) if holds_model(check_destination(model)) else None
    timezone, encoding = (options.timezone, options.encoding) if options else (None, None)
    unused, set_aside = list[str](), list[Problem]()
    labels = [
        it.in_zone(timezone) for table in one_or_many(tables) for it in _event_labels(table, encoding, unused)
    ]
    timed = [label for label in labels if label.wave is None]
    placed = [(label, exported_answer(label)) for label in labels if label.wave is not None]
    if source is None and (timed or not labels):
        cause = f"{timed[0].place} gives a time" if timed else "there is no table of labels"
        raise InputError(f"{cause}: give the mains as --source")
    if source is not None:
        recordings = list(mains_recordings(source, options, str(model)))
        timed += archive_labels(recordings)
        if not timed:
            raise InputError(
                f"nothing labels a time in {source_location(source)}: give a CSV of times and labels"
            )
        results = list(
            site_results(iter(recordings), None, interval_s=3600, min_step_w=min_step_w, compute=compute)
        )
        set_aside += [problem for result in results for problem in result.set_aside]
        if not any(result.recordings for result in results):
            raise nothing_usable(source_location(source), set_aside)
        found, missed = match_events(timed, [event for it in results for event in it.events], within_s)
        unused += missed
        placed += found
    if not placed:
        raise InputError(
            f"no label fits an event; check the time zone, or raise --within-s:\n{list_problems(unused)}"
        )
    # Of labels for one event, as in a table that was saved twice, the last counts.
    subjects = Subjects(answer for _, answer in reversed(placed))
    answers = [answer for _, answer in placed if subjects.like(answer)[0] is answer]
    examples = _examples(answers)
    if earlier is not None:
        _check_nothing_forgotten(earlier, examples, lakes, model)
    chosen = find_recipe(recipe or _recipe_of(earlier))
    kept_in = _keep(lakes, answers)
    if lakes:
        extra = None if kept_in else examples
        trained = train(lakes, model, extra=extra, recipe=chosen, seed=seed, compute=compute)
    else:
        columns = examples.waves, examples.frequency_hz, examples.labels, examples.sites, examples.recordings
        trained = train_waves(*columns, model, recipe=chosen, seed=seed, compute=compute)
    counts = dict(Counter(examples.tidied().labels).most_common())
    return LearningSummary(trained, counts, unused, set_aside, kept_in)


def _event_labels(table: Location, encoding: str | None, unused: list[str]) -> list[Label]:
    labels = [
        it for it in read_labels(table, encoding, unused) if it.appliance != UNKNOWN and not it.is_owned
    ]
    if not labels:
        raise InputError(f"{table} names no event: write the appliances in the column `label`, and save it")
    for label in labels:
        if label.wave is None and label.time is None and label.offset_s is None:
            raise InputError(
                f"{label.place}: a label needs a `time`, or an `offset_s` from the start of its `recording`"
            )
    return labels


def _keep(lakes: Sequence[Location], answers: list[Answer]) -> str | None:
    """The first lake, unless it cannot be written to, or release 0.1.0 may still be using it."""
    with suppress(OSError):
        if lakes and (lake := open_lake(lakes[0])).settings.format_version > 1:
            keep_taught(lakes[0], answers)
            return str(lake.storage)
    return None


def _examples(answers: list[Answer]) -> Examples:
    columns = ([getattr(it, name) for it in answers] for name in ("frequency_hz", "label", "site", "subject"))
    return Examples.of(np.array([it.wave for it in answers]), *columns, keys=[it.id for it in answers])


def _check_nothing_forgotten(
    earlier: Model, examples: Examples, lakes: Sequence[Location], folder: str | Path
) -> None:
    known = set(map(name_key, examples.labels))
    with suppress(NoLabelsError):
        known |= {name_key(label) for batch in labelled_batches(lakes) for label in set(batch.labels)}
    if forgotten := [name for name in earlier.classes if name_key(name) not in known]:
        raise InputError(
            f"the model in {folder} would forget {', '.join(forgotten)}. "
            "Give the --lake and the tables that it learned from as well, or name a new folder"
        )


def _recipe_of(earlier: Model | None) -> str:
    name = earlier.card["training"]["recipe"] if earlier else "default"
    return name if name in RECIPES else "default"
