"""`nilm readings disaggregate --lake`: keep meters' readings in a lake, with their energy and health."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from typing import NamedTuple

from nilm_etl.batch.problems import Problem, list_problems, nothing_usable
from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted, first_few
from nilm_etl.homes.deliveries import HomesFile, list_deliveries
from nilm_etl.lake import Lake, meter_readings, site_tables
from nilm_etl.lake.held_readings import held_of
from nilm_etl.lake.meter_readings import BRIDGED_S, ReadingsSpan
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.store.writing import BACKUP_MARKER, write_lake
from nilm_etl.meters import Files, MeterOptions
from nilm_etl.signal.steadiness import WINDOW
from nilm_models.health.alerts import NewProblem
from nilm_models.health.corrections import SpanS
from nilm_models.health.meter import MeterHistory
from nilm_models.health.moments import day_or_moment
from nilm_models.health.table import AsOf
from nilm_models.model import ReadingsModel, load_readings_model
from nilm_models.model.readings import ReadingsDescription
from nilm_models.readings.lake_energy import outdated_days, save_state, update_energy
from nilm_models.readings.lake_files import join_staged, read_files_read, stage_file, write_files_read
from nilm_models.readings.lake_health import update_health

_BRIEF_FILES, _BRIEF_SITES = 100, 16  # so few take less time than workers take to start
_NOTES_SHOWN = 20
_REPLACED = "Stored readings were replaced by others. `nilm restore` lists them, and brings them back."
_STILL_CORRECTED = "A correction applies to the new readings too. If they need none, undo it."
_NO_MODEL = ReadingsDescription(members=[], checksums={}, training={}, evaluation={}, resolutions=[])


@dataclass
class LakeReadingsSummary:
    """What `disaggregate_lake_readings` did. As a string, it is what the command prints.

    Attributes
    ----------
    lake : str
        Where it lies.
    model_version : str or None
        None if no appliance was named.
    files, unchanged : int
        The files that were read, and those that the lake already had.
    erased : int
        How many times a site's readings were skipped, as it was erased.
    sites, days : int
        What was worked out in this run. `days` counts each site's UTC days, with those that new ones bear on.
    new_problems : list of NewProblem
        Meters that fell silent, or left a gap.
    unused : Counter
        The files' rows that were left out, by the reason.
    sites_by_note : dict
        For each sentence on what was assumed or could not be seen, the sites or files of which it is said.
    set_aside : list of Problem
        Files and sites that could not be read, and why.
    """

    lake: str
    model_version: str | None
    files: int = 0
    unchanged: int = 0
    erased: int = 0
    sites: int = 0
    days: int = 0
    new_problems: list[NewProblem] = field(default_factory=list)
    unused: Counter[str] = field(default_factory=Counter)
    sites_by_note: dict[str, list[str]] = field(default_factory=dict)
    set_aside: list[Problem] = field(default_factory=list)

    def __str__(self) -> str:
        names = f"named by model {self.model_version}" if self.model_version else "with no appliance named"
        work = f"Worked out {counted(self.days, 'day')} at {counted(self.sites, 'site')}, {names}"
        notes = [
            f"{first_few(list(dict.fromkeys(sites)), 3)}: {it}" for it, sites in self.sites_by_note.items()
        ]
        lines = [
            f"Files of readings: {self.files:,} read, {self.unchanged:,} unchanged.",
            f"{work}. The table energy is in {self.lake}."
            if self.sites
            else f"No energy was new in {self.lake}.",
            *[f"Skipped the readings of erased sites: {self.erased:,}"] * bool(self.erased),
            *(f"Rows left out, {reason}: {count:,}" for reason, count in self.unused.items()),
            *notes[:_NOTES_SHOWN],
        ]
        for heading, found in (("new problem(s)", self.new_problems), ("set aside", self.set_aside)):
            lines += [f"{len(found):,} {heading}:", list_problems(found)] if found else []
        return "\n".join(lines)


class _SiteTask(NamedTuple):
    site: str
    last: datetime | None  # the end of its readings before this run
    has_sensor: bool


class _SiteOutcome(NamedTuple):
    days: int = 0
    notes: tuple[str, ...] = ()
    new_problems: tuple[NewProblem, ...] = ()
    failure: str | None = None


def disaggregate_lake_readings(
    lake: Location,
    model: Location | ReadingsModel | None,
    files: Files = (),
    *,
    options: MeterOptions | None = None,
    as_of: str | date | datetime | None = None,
    compute: Compute | None = None,
) -> LakeReadingsSummary:
    """Add meters' readings to a lake, and bring the `energy` and `health` of their sites up to date.

    New readings replace those that the lake has of the same time, which are held for `nilm_etl.restore`. Only
    the days that they bear on are worked out. With another model all are, from the lake's own readings.
    After a kill, call it again.

    Parameters
    ----------
    lake : path or URL
        The lake's folder. It is made if there is none.
    model : path, URL, ReadingsModel or None
        A folder from `train_readings`, or a registry. With None, no appliance is named.
    files : path, URL or a sequence of them
        As for `nilm_etl.homes.read_homes`. Each file is read by itself, and one that is unchanged is skipped.
    options : MeterOptions, optional
        What the files leave open. Times that name no zone need its `timezone`.
    as_of : str, date or datetime, optional
        A meter's days count as missing up to this day or moment. Default: the lake's newest reading.
    compute : Compute, optional
        Where files and sites are worked on. Default: a worker for each core, if there is enough to do.

    Returns
    -------
    LakeReadingsSummary

    Raises
    ------
    InputError
        If the model is not one for readings, a source does not exist, or no file can be used.
    """
    storage = Storage.at(lake)
    loaded = ReadingsModel(_NO_MODEL, {}) if model is None else load_readings_model(model)
    until = None if as_of is None else AsOf(day_or_moment(as_of, None))
    sources, summary = (
        list_deliveries(files, options),
        LakeReadingsSummary(str(storage), loaded.version or None),
    )
    with write_lake(storage, compute, WINDOW if sources else None) as writer:
        if not writer.ledger.version or storage.exists(BACKUP_MARKER):
            writer.commit()
        before, known = meter_readings.read_index(storage), read_files_read(storage)
        new = {it.fingerprint: it for own in sources.values() for it in own if it.fingerprint not in known}
        summary.unchanged = sum(it.fingerprint in known for own in sources.values() for it in own)
        spans, unread = _stage(storage, writer.session, list(new.values()), before, summary)
        if unread and not (summary.files or summary.unchanged):
            raise nothing_usable("these files", summary.set_aside)
        if spans != before or (spans and not storage.exists(meter_readings.INDEX)):
            meter_readings.write_index(storage, spans)

        sensors = set(Lake(storage).mains_sites())
        tasks = [_SiteTask(it, before[it].last if it in before else None, it in sensors) for it in spans]
        work, brief = (
            partial(_update_site, storage, loaded, until or AsOf(_newest_s(storage, spans))),
            len(tasks) < _BRIEF_SITES,
        )
        for site, result in zip(spans, writer.session.map(work, tasks, "Sites", brief=brief), strict=True):
            summary.sites, summary.days = summary.sites + bool(result.days), summary.days + result.days
            summary.new_problems += result.new_problems
            summary.set_aside += [Problem(f"Site {site}", result.failure)] if result.failure else []
            for note in result.notes:
                summary.sites_by_note.setdefault(note, []).append(site)

        # A file that has gone from its source is forgotten, so the list does not grow for ever.
        read = {fingerprint: source for fingerprint, source in known.items() if source not in sources}
        read |= {
            it.fingerprint: source
            for source, own in sources.items()
            for it in own
            if it.fingerprint not in unread
        }
        if read != known:
            write_files_read(storage, read)
    return summary


def _stage(
    storage: Storage,
    session: Session,
    files: list[HomesFile],
    before: dict[str, ReadingsSpan],
    summary: LakeReadingsSummary,
) -> tuple[dict[str, ReadingsSpan], set[str]]:
    """Returns the span of every site, and the fingerprints of the files of which nothing could be used."""
    files.sort(key=lambda file: (file.modified_ns, file.name))
    run, spans, unread = time.time_ns(), dict(before), set()
    tasks = [(f"{run}-{number:09d}", file) for number, file in enumerate(files)]
    work = partial(stage_file, storage, Redirects(storage))
    for file, staged in zip(
        files, session.map(work, tasks, "Files", brief=len(tasks) < _BRIEF_FILES), strict=True
    ):
        if staged.spans or staged.erased:
            summary.files += 1
        else:
            unread.add(file.fingerprint)
        spans |= {site: span.joined(spans.get(site)) for site, span in staged.spans.items()}
        summary.erased += staged.erased
        summary.unused += staged.unused
        summary.set_aside += staged.set_aside
        for place, note in staged.notes:
            summary.sites_by_note.setdefault(note, []).append(place)
    return spans, unread


def _newest_s(storage: Storage, spans: dict[str, ReadingsSpan]) -> float:
    """The newest reading on the corrected clock. A clock that is far ahead must not make every site late."""
    newest_s = 0.0
    for last, site in sorted(((it.last, site) for site, it in spans.items()), reverse=True):
        if last.timestamp() <= newest_s:
            break
        with suppress(InputError):  # the site's own task reports a damaged file
            newest_s = max(newest_s, MeterHistory.of(storage, site).corrected_end_s(last))
    return min(newest_s, time.time())


def _update_site(storage: Storage, model: ReadingsModel, as_of: AsOf, task: _SiteTask) -> _SiteOutcome:
    site, problems = task.site, []
    try:
        if lost := meter_readings.lost_months(storage, site):
            raise InputError(f"{lost[0]} is missing: put it back, or run `nilm verify --repair`")
        history = MeterHistory.of(storage, site)
        outdated = outdated_days(history, model)
        changed_s, notes = _join(history)
        if outdated is None:  # a kill may have come between a file and its spare
            site_tables.mend_kept(storage, meter_readings.folder_of(site))
        if not meter_readings.months_of(storage, site):
            raise InputError("its readings are missing from the lake: copy its folder back from a backup")
        days, unseen = update_energy(history, model, outdated, changed_s)
        if not task.has_sensor:  # whose own health is the site's
            since_s = None
            if outdated is not None and task.last and site_tables.month_files(storage, "health", site):
                ends_s = history.moved([(task.last.timestamp() - 1, task.last.timestamp())])
                since_s = min(start_s for start_s, _ in [*ends_s, *changed_s]) - BRIDGED_S
            problems = update_health(history, since_s, as_of)
        if outdated != [] or changed_s:
            save_state(history, model)
    except InputError as error:  # one damaged file must not stop the other sites
        return _SiteOutcome(failure=str(error))
    return _SiteOutcome(days, (*notes, *unseen), tuple(problems))


def _join(history: MeterHistory) -> tuple[list[SpanS], list[str]]:
    """Take in the site's staged files. Returns the spans that changed, on the corrected clock, and notes."""
    storage, site = history.storage, history.site
    held = held_of(storage, site)
    stored_s = [(it.first.timestamp(), it.last.timestamp()) for it in join_staged(storage, site)]
    changed_s, notes = history.moved(stored_s), []
    if changed_s and held_of(storage, site) != held:
        is_corrected = any(
            it.span_s[0] < stop_s and start_s < it.span_s[1]
            for it in history.corrections
            for start_s, stop_s in changed_s
        )
        notes = [_REPLACED, *[_STILL_CORRECTED] * is_corrected]
    for expired in (it for it in held if it.until < datetime.now(UTC)):
        storage.remove(expired.file)
    return changed_s, notes
