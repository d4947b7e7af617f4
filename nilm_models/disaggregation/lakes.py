"""`nilm disaggregate --lake`: from the lake's measurements to its health, events, runs and energy."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import partial

from threadpoolctl import threadpool_limits

from nilm_etl.batch.problems import Problem, list_problems
from nilm_etl.core.compute import Compute
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake import Lake, pending
from nilm_etl.lake.store.writing import write_lake
from nilm_models.answers.recordings import store_corrected
from nilm_models.disaggregation.history import SiteUpdate, days_to_redo, is_current, update_site
from nilm_models.disaggregation.results import OVERLAP_NOTE
from nilm_models.health import HealthSummary, update_health
from nilm_models.model import Model, load_model

_BRIEF_DAYS, _SMALL_DAYS = 100, 3000  # site-days that take a second or two, and about a minute
_UNDATED = "it has no start time, so it has no place in the history: give its start_time, and ingest it again"


@dataclass
class LakeEnergySummary:
    """What `disaggregate_lake` did. As a string, it is what the command prints.

    Attributes
    ----------
    lake : str
        Where it lies.
    health : HealthSummary
        The sensors' problems.
    model_version : str or None
        None if loads were numbered.
    sites, days, events : int
        What was worked out in this run. `days` counts each site's UTC days, with those beside a new one.
    notes : list of str
        What was assumed, and mains that has no history.
    set_aside : list of Problem
        New recordings that have no start time, and sites whose files could not be read.
    """

    lake: str
    health: HealthSummary
    model_version: str | None
    sites: int = 0
    days: int = 0
    events: int = 0
    notes: list[str] = field(default_factory=list)
    set_aside: list[Problem] = field(default_factory=list)

    def __str__(self) -> str:
        names = f"named by model {self.model_version}" if self.model_version else "with numbered loads"
        work = (
            f"Worked out {counted(self.days, 'site-day')} at {counted(self.sites, 'site')}, {names}: "
            f"{counted(self.events, 'event')}. The tables energy, events and runs are in {self.lake}."
        )
        lines = [str(self.health), work if self.sites else f"No energy was new in {self.lake}.", *self.notes]
        if self.set_aside:
            lines += [f"{len(self.set_aside):,} set aside:", list_problems(self.set_aside)]
        return "\n".join(filter(None, lines))


def disaggregate_lake(
    lake: Location,
    model: Location | Model | None = None,
    *,
    as_of: str | date | datetime | None = None,
    compute: Compute | None = None,
) -> LakeEnergySummary:
    """Bring a lake's `health`, `energy`, `events` and `runs` up to date. No recording is read.

    Only the days round new, late or corrected mains are worked out. With another model all are, and so
    are all the days of a site whose answers have changed.

    Parameters
    ----------
    lake : str or Path
        The lake's folder or fsspec URL.
    model : str, Path or Model, optional
        A model, its folder or a registry. Without one, each site's loads are numbered.
    as_of : str, date or datetime, optional
        A meter's days count as missing up to this day or moment. Default: the lake's newest sample.
    compute : Compute, optional
        Where the sites run. Default: a worker for each core, if there is enough to do.

    Returns
    -------
    LakeEnergySummary

    Raises
    ------
    InputError
        If there is no lake there, or the model or `as_of` cannot be read.
    """
    storage, loaded = Storage.at(lake), None if model is None else load_model(model)
    with write_lake(storage, compute) as writer:
        opened = Lake(storage)
        answered = store_corrected(opened).keys()
        health = update_health(opened, as_of=as_of, compute=compute)
        summary = LakeEnergySummary(str(storage), health, None if loaded is None else loaded.version)
        changes = pending.read(storage)
        spans = defaultdict[str | None, list[pending.Span]](list, {site: [] for site in opened.mains_sites()})
        for span in changes.spans:
            spans[span.site].append(span)
        work = partial(update_site, opened, loaded)
        days = _days_of_work(opened, spans, answered & spans.keys(), summary.model_version)
        brief = days < _BRIEF_DAYS or len(spans) == 1
        small, tasks = not brief and days < _SMALL_DAYS, list(spans.items())
        with threadpool_limits(1):  # our products are small, so more threads only spin
            updates = list(writer.session.map(work, tasks, "Disaggregating, sites", brief=brief, small=small))
        pending.clear(storage, changes.names)
        _summarise(updates, opened.without_history(), summary)
    if not (spans or summary.notes):
        summary.notes.append(
            "It holds no waveforms of a mains. If its recordings are of whole homes, ingest them again "
            "with --kind mains."
        )
    return summary


def _days_of_work(
    lake: Lake,
    spans: dict[str | None, list[pending.Span]],
    answered: set[str | None],
    model_version: str | None,
) -> int:
    """A guess, which takes one site's need of other names for that of all that have no answers."""
    is_stale = partial(_is_stale, lake.storage, model_version)
    others = [site for site in spans if site not in answered]
    stale = sum(map(is_stale, answered)) + len(others) * any(map(is_stale, others[:1]))
    first, last = lake.mains_span()
    days = sum(len(days) for own in spans.values() for days in days_to_redo(own))
    return len(spans) + max(days, stale * ((last - first).days if first and last else 0))


def _is_stale(storage: Storage, model_version: str | None, site: str | None) -> bool:
    return not is_current(storage, site, model_version)


def _summarise(
    updates: list[SiteUpdate], unmeasured: list[tuple[str | None, str]], summary: LakeEnergySummary
) -> None:
    for update in updates:
        summary.sites += update.days > 0
        summary.days, summary.events = summary.days + update.days, summary.events + update.events
        summary.set_aside += [Problem(recording, _UNDATED) for recording in update.undated]
        if update.failure:
            summary.set_aside.append(Problem(_place(update.site), update.failure))
        if update.lost_minutes:
            summary.notes.append(
                f"{_place(update.site)}: the measurements of {counted(update.lost_minutes, 'minute')} are "
                "lost, so that time keeps its earlier rows and names. Ingest its files again, or copy the "
                "lost parts from a backup and run `nilm verify --repair`."
            )
        if update.overlapping:
            summary.notes.append(
                f"{_place(update.site)}: {counted(len(update.overlapping), 'recording')} {OVERLAP_NOTE}"
            )
    if versions := sorted({update.lost_names_of for update in updates if update.lost_names_of}):
        summary.notes.append(
            f"No model was given, so loads that model {', '.join(versions)} had named are now numbered. "
            "Run again with --model to name them."
        )
    if unmeasured:
        summary.notes += [
            f"No history for {counted(len(unmeasured), 'recording')} of mains that release 0.1.0 ingested. "
            "Ingest those that you still have again:",
            list_problems([f"{_place(site)}: {recording}" for site, recording in unmeasured]),
        ]


def _place(site: str | None) -> str:
    return "The unnamed site" if site is None else f"Site {site}"
