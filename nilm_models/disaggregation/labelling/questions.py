"""`nilm questions`: the recordings and events whose names would help each site most."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import compress
from typing import IO, Any, NamedTuple

import numpy as np

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_file
from nilm_etl.core.paths import Location
from nilm_etl.core.wording import counted
from nilm_etl.lake import Lake, made_from, open_lake
from nilm_etl.signal.columns import POINTS
from nilm_models.answers import SiteAnswers
from nilm_models.answers.choosing import choose, recording_weight_wh
from nilm_models.answers.editing import Subjects
from nilm_models.answers.recordings import lake_answers, recording_answers
from nilm_models.answers.store import read_logs
from nilm_models.disaggregation.engine.columns import as_results, merged
from nilm_models.disaggregation.engine.naming import TOO_FEW_CYCLES, LoadNumberer, ModelNamer
from nilm_models.disaggregation.history import numbered_loads
from nilm_models.disaggregation.labelling.events import WITHIN_S
from nilm_models.disaggregation.labelling.labels import AND, event_name, read_labels
from nilm_models.disaggregation.labelling.lookup import LakeIndex, question_id, recording_timezone
from nilm_models.disaggregation.lake_days import joined, recorded_days, site_days, site_timezone
from nilm_models.disaggregation.results import Event, Run
from nilm_models.disaggregation.unknown_events import ENCODING, as_text
from nilm_models.health.moments import clock
from nilm_models.model import Model, load_model
from nilm_models.model.card import name_key

COLUMNS = (
    *("site", "label", "best_guess", "confidence", "time", "duration", "power_w", "times_seen", "energy_wh"),
    *("recording", "channel", "offset_s", "question"),
)

_RECENT_DAYS = 14  # a resident remembers these, and most appliances run in them
_MOST_RECORDINGS = 2000  # of a site: more tell little more of what it owns
_SITES_A_TASK = 200  # that have no mains, whose recordings lie in the same few files
_BRIEF_TASKS = 8  # take less time than workers take to start
_ENTRY_COLUMNS = ["recording_key", "site", "kind", "status", "start_time", "seconds", "options"]

Sites = Mapping[
    str | None, tuple[SiteAnswers, Mapping[str, Any]]
]  # each with its recordings' entries, by key


@dataclass(frozen=True)
class QuestionsSummary:
    """What `write_questions` wrote.

    Attributes
    ----------
    out : str
        The file.
    questions, sites : int
        Its rows, and the sites that have any.
    """

    out: str
    questions: int
    sites: int

    def __str__(self) -> str:
        if not self.questions:
            return f"No recording or recent, dated run lacks an answer, so {self.out} has no rows."
        return (
            f"Wrote {counted(self.questions, 'question')} for {counted(self.sites, 'site')} to {self.out}.\n"
            "Write each appliance's type in the column `label`, and store them with `nilm label`."
        )


class _Sighting(NamedTuple):
    """A recording of an appliance, or a run in a mains."""

    recording: str
    channel: str
    key: str
    time: datetime | None  # on the site's clock
    offset_s: float | None
    duration_s: float
    wave: np.ndarray
    energy_wh: float
    guess: str
    confidence: float
    unknown: bool
    listed: Sequence[str] = ()  # the appliances that the model finds in a recording


def write_questions(
    lake: Location,
    model: Location | Model | None,
    out: Location,
    *,
    per_site: int = 3,
    sites: Sequence[str] = (),
    compute: Compute | None = None,
) -> QuestionsSummary:
    """Write a CSV of what to ask each site's residents. No stored label is looked at.

    Parameters
    ----------
    lake : path or URL
        The lake's folder. Its recordings of single appliances count, and each mains' last 14 recorded days.
    model : path, URL, Model or None
        As for `load_model`. With None, the questions are about numbered loads.
    out : path or URL
        The file. Earlier questions there are replaced, unless they hold labels that the lake lacks.
    per_site : int
        The most questions for a site. No appliance is asked about twice, nor one that has an answer.
    sites : sequence of str
        Only these. By default, all.
    compute : Compute, optional
        Where the work runs.

    Returns
    -------
    QuestionsSummary

    Raises
    ------
    InputError
        If the lake lacks one of `sites`, `per_site` is under 1, or `out` holds anything else.
    """
    if per_site < 1:
        raise InputError(f"the questions for each site (--per-site) must be at least 1, not {per_site}")
    opened = open_lake(lake)
    folder, name = check_file(out, partial(_is_spent, opened, out), "CSV")
    loaded = None if model is None else load_model(model)
    tasks = list(_tasks(opened, sites))
    with (compute or Compute()).session() as session:
        ask = partial(_questions, opened, loaded, per_site)
        found = session.map(ask, tasks, "Choosing questions", brief=len(tasks) < _BRIEF_TASKS)
        rows = {site: own for task in found for site, own in task.items() if own}
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *(row for site in sorted(rows, key=str) for row in rows[site])])
    made_from.note(lake, out)
    folder.write(name, text.getvalue().encode(ENCODING))
    return QuestionsSummary(str(folder.folder(name)), sum(map(len, rows.values())), len(rows))


def _is_spent(lake: Lake, out: Location, file: IO[bytes]) -> bool:
    """Whether these are questions, and the lake has been given every label in them."""
    head = file.read(2**16)
    if not (b"best_guess" in head and b"question" in head):
        return False
    if not (labels := read_labels(out)):
        return True
    stored = [answer for log in read_logs(lake.storage).values() for answer in log]
    placed, unused = LakeIndex(lake, stored).place(labels, None, WITHIN_S)
    subjects = Subjects(stored)
    return not unused and all(
        name_key(answer.label) in {"unknown", *(name_key(it.label) for it in subjects.like(answer))}
        for _, answer in placed
    )


def _tasks(lake: Lake, wanted: Sequence[str]) -> Iterator[Sites]:
    entries = defaultdict[str | None, dict[str, Any]](dict, {site: {} for site in lake.mains_sites()})
    table = lake.recordings(_ENTRY_COLUMNS).query("status == 'stored' and kind == 'appliance'").astype(object)
    # A key is a digest, so the first of them are an even sample.
    for entry in table.where(table.notna(), None).sort_values("recording_key").to_dict("records"):
        if len(entries[entry["site"]]) < _MOST_RECORDINGS:
            entries[entry["site"]][entry["recording_key"]] = entry
    chosen = dict.fromkeys(map(LakeIndex(lake).site_named, wanted)) if wanted else entries
    answers, mains = lake_answers(lake), set(lake.mains_sites())
    sites = {site: (answers.get(site, SiteAnswers()), entries[site]) for site in chosen}
    yield from ({site: own} for site, own in sites.items() if site in mains)
    others = [item for item in sites.items() if item[0] not in mains]
    yield from (dict(others[first : first + _SITES_A_TASK]) for first in range(0, len(others), _SITES_A_TASK))


def _questions(
    lake: Lake, model: Model | None, count: int, sites: Sites
) -> dict[str | None, list[list[Any]]]:
    blanks, rows = defaultdict(list), {}
    for blank in recording_answers(lake, {key for _, entries in sites.values() for key in entries}):
        blanks[blank.site].append(blank)
    for site, (answers, entries) in sites.items():
        uses = [*_recordings(model, answers, blanks[site], entries), *_runs(lake, site, model, answers)]
        uses = list(compress(uses, answers.unanswered([use.wave for use in uses])))
        waves = np.array([use.wave for use in uses], np.float32).reshape(-1, 2, POINTS)
        confidence, unknown, energy_wh, is_run = (
            np.array([(it.confidence, it.unknown, it.energy_wh, it.offset_s is not None) for it in uses])
            .reshape(-1, 4)
            .T
        )
        as_recordings = recording_weight_wh(energy_wh, [it.listed for it in uses])
        weights = np.where(is_run, energy_wh, as_recordings).clip(0)
        rows[site] = [
            _row(site, uses[row], len(alike), energy_wh[alike].sum())
            for row, alike in choose(waves, confidence, unknown > 0, weights, count, is_run > 0)
        ]
    return rows


def _recordings(
    model: Model | None, answers: SiteAnswers, blanks: list[Any], entries: Mapping[str, Any]
) -> Iterator[_Sighting]:
    if not (blanks := sorted(blanks, key=lambda blank: (blank.recording, blank.channel))):
        return
    waves = np.array([blank.wave for blank in blanks])
    guesses: list[tuple[str, float, bool, Sequence[str]]] = [("", 0.0, True, ())] * len(blanks)
    if model is not None:
        plain = model.identify(waves, [blank.frequency_hz for blank in blanks])
        found = answers.apply(plain, waves, model.classes, model)
        # A mixture stays one, even if the site's list lacks its parts.
        listed = map(partial(max, key=len), found.appliances, plain.appliances)
        guesses = list(zip(found.predicted, found.confidence, found.unknown, listed, strict=True))
    for blank, guess in zip(blanks, guesses, strict=True):
        entry = entries[blank.recording_key]
        start = entry["start_time"] and entry["start_time"].astimezone(
            clock(recording_timezone(entry["options"]))
        )
        seconds = entry["seconds"] or 0.0
        energy_wh = np.mean(blank.wave[0] * blank.wave[1]) * seconds / 3600
        yield _Sighting(
            blank.recording,
            blank.channel,
            blank.recording_key,
            start,
            None,
            seconds,
            blank.wave,
            energy_wh,
            *guess,
        )


def _runs(lake: Lake, site: str | None, model: Model | None, answers: SiteAnswers) -> Iterator[_Sighting]:
    """The recent runs whose switching on was seen."""
    recorded = recorded_days(lake, site) if site in lake.mains_sites() else []
    if not (recent := joined([range(day, day + 1) for days in recorded for day in days][-_RECENT_DAYS:])):
        return
    namer = LoadNumberer(answers) if model is None else ModelNamer(model, answers)
    namer.loads = numbered_loads(lake.storage, site, recent[0].start)
    if not (days := [day for span in recent for day in site_days(lake, site, namer, span)]):
        return
    zone = clock(site_timezone(lake, site))
    events = as_results(Event, merged([day.events for day in days]), site)
    starts = {
        (it.channel, it.time): it
        for it in events
        if it.switch == "on" and it.unknown_reason != TOO_FEW_CYCLES
    }
    for run in as_results(Run, merged([day.runs for day in days]), site):
        if event := starts.get((run.channel, run.start)):
            name = event_name(event.recording or "", run.start)
            doubt = (event.confidence, event.unknown) if model else (0.0, True)
            when = run.start.astimezone(zone), event.offset_s, (run.stop - run.start).total_seconds()
            yield _Sighting(
                name, event.channel, name, *when, event.wave, run.energy_wh, event.predicted, *doubt
            )


def _row(site: str | None, use: _Sighting, times_seen: int, energy_wh: float) -> list[Any]:
    return [
        *(as_text(site), "", as_text(AND.join(use.listed) or use.guess)),
        "" if use.unknown else f"{use.confidence:.2f}",
        use.time.isoformat(" ", "seconds") if use.time else "",
        _in_words(use.duration_s) if use.duration_s else "",  # release 0.1.0 stored none
        *(round(float(np.mean(use.wave[0] * use.wave[1]))), times_seen, f"{energy_wh:.1f}"),
        *(
            as_text(use.recording),
            as_text(use.channel),
            "" if use.offset_s is None else f"{use.offset_s:.2f}",
        ),
        question_id(site, use.key, use.channel),
    ]


def _in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
