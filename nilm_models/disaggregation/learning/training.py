"""`nilm learn`: train on labelled events in the mains, beside any submetered recordings."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nilm_etl.batch.problems import Problem, list_problems, nothing_usable
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.mains.steps import MIN_STEP_W
from nilm_etl.sources import SourceOptions, source_location
from nilm_models.disaggregation.learning.labels import EventIndex, Label, archive_labels, read_labels
from nilm_models.disaggregation.results import Event
from nilm_models.disaggregation.sources import mains_recordings, site_results
from nilm_models.model import Model, load_model
from nilm_models.model.card import name_key
from nilm_models.model.folder import check_destination, holds_model
from nilm_models.training import RECIPES, Examples, TrainingSummary, read_examples, train, train_waves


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
    """

    training: TrainingSummary
    events: dict[str, int]
    unused: list[str]
    set_aside: list[Problem]

    def __str__(self) -> str:
        counts = ", ".join(f"{label} ({count})" for label, count in self.events.items())
        lines = [f"Learned from {sum(self.events.values()):,} events: {counts}.", str(self.training)]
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
    within_s: float = 2.0,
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
        Submetered recordings to learn from as well.
    options : SourceOptions, optional
        What the source does not say of itself, and the tables' time zone and encoding.
    recipe : str, optional
        As for `train`. Default: that of the model which is replaced, or "default".
    within_s : float
        How many seconds a label's time may be from its event.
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
    tables = [tables] if isinstance(tables, str | Path) else tables
    timezone, encoding = (options.timezone, options.encoding) if options else (None, None)
    labels = [label for table in tables for label in read_labels(table, timezone, encoding)]
    timed = [label for label in labels if label.wave is None]
    unused, set_aside = list[str](), list[Problem]()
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
        timed, unused = _with_waves(timed, [event for result in results for event in result.events], within_s)
    examples = _examples([*labels, *timed], unused)
    if earlier is not None:
        _check_nothing_forgotten(earlier, examples, lakes, model)
    trained = _train(examples, lakes, model, recipe or _recipe_of(earlier), seed, compute)
    return LearningSummary(trained, dict(Counter(examples.tidied().labels).most_common()), unused, set_aside)


def _with_waves(labels: list[Label], events: list[Event], within_s: float) -> tuple[list[Label], list[str]]:
    """The labels with their events' waves, and why the others were left out."""
    index, claims, unused = EventIndex(events), defaultdict(list), []
    for label in labels:
        if (event := index.nearest(label, within_s)) is None:
            unused.append(f"{label.place}: no event within {within_s:g} s")
        else:
            claims[event].append(label)
    found = []
    for event, rivals in claims.items():
        if len({name_key(label.appliance) for label in rivals}) > 1:  # two appliances, and one step
            unused += [f"{label.place}: another label fits the same event" for label in rivals]
        else:
            found.append(replace(rivals[0], site=event.site, wave=(event.wave, event.frequency_hz)))
    return found, unused


def _examples(labels: list[Label], unused: list[str]) -> Examples:
    """Of labels for one wave, as in a table that was saved twice, the last counts."""
    latest = {label.wave[0].tobytes(): (label, *label.wave) for label in labels if label.wave}
    if not latest:
        raise InputError(
            f"no label fits an event; check the time zone, or raise --within-s:\n{list_problems(unused)}"
        )
    kept, waves, frequencies = zip(*latest.values(), strict=True)
    columns = ([getattr(label, name) for label in kept] for name in ("appliance", "site", "place"))
    return Examples.of(np.stack(waves), frequencies, *columns)


def _check_nothing_forgotten(
    earlier: Model, examples: Examples, lakes: Sequence[Location], folder: str | Path
) -> None:
    known = {name_key(label) for label in (*examples.labels, *(read_examples(lakes).labels if lakes else ()))}
    if forgotten := [name for name in earlier.classes if name_key(name) not in known]:
        raise InputError(
            f"the model in {folder} would forget {', '.join(forgotten)}. "
            "Give the --lake and the tables that it learned from as well, or name a new folder"
        )


def _recipe_of(earlier: Model | None) -> str:
    name = earlier.card["training"]["recipe"] if earlier else "default"
    return name if name in RECIPES else "default"


def _train(
    examples: Examples,
    lakes: Sequence[Location],
    model: str | Path,
    recipe: str,
    seed: int,
    compute: Compute | None,
) -> TrainingSummary:
    if lakes:
        return train(lakes, model, extra=examples, recipe=recipe, seed=seed, compute=compute)
    columns = examples.waves, examples.frequency_hz, examples.labels, examples.sites, examples.recordings
    return train_waves(*columns, model, recipe=recipe, seed=seed, compute=compute)
