"""`nilm readings disaggregate --lake`: keep meters' readings in a lake, with their energy and health."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import partial
from typing import Any

from nilm_etl.batch.identity import check_apart
from nilm_etl.batch.problems import Problem, list_problems, nothing_usable
from nilm_etl.core.compute import Compute, Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, one_or_many
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.homes.deliveries import HomesFile, list_deliveries
from nilm_etl.lake import Lake, meter_readings
from nilm_etl.lake.delivered_files import read_files_read, write_files_read
from nilm_etl.lake.meter_readings import ReadingsSpan
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.store.writing import BACKUP_MARKER, write_lake
from nilm_etl.meters import Files, MeterOptions
from nilm_etl.signal.steadiness import WINDOW
from nilm_models.health.alerts import NewProblem
from nilm_models.health.meter import MeterHistory
from nilm_models.health.moments import day_or_moment
from nilm_models.health.table import AsOf
from nilm_models.model import ReadingsModel, load_readings_model
from nilm_models.model.readings import ReadingsDescription
from nilm_models.readings.lake_files import StagedFile, stage_file
from nilm_models.readings.lake_sites import SiteOutcome, SiteTask, update_site
from nilm_models.readings.notes import NOTES_SHOWN, with_sites

_BRIEF_FILES, _BRIEF_SITES = 100, 16  # so few take less time than workers take to start
_SMALL_TIMES = 50  # so many times that take about a minute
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
        lines = [
            f"Files of readings: {self.files:,} read, {self.unchanged:,} unchanged.",
            f"{work}. The table energy is in {self.lake}."
            if self.sites
            else f"No energy was new in {self.lake}.",
            *[f"Skipped the readings of erased sites: {self.erased:,}"] * bool(self.erased),
            *(f"Rows left out, {reason}: {count:,}" for reason, count in self.unused.items()),
            *with_sites(self.sites_by_note)[:NOTES_SHOWN],
        ]
        for heading, found in (("new problem(s)", self.new_problems), ("set aside", self.set_aside)):
            lines += [f"{len(found):,} {heading}:", list_problems(found)] if found else []
        return "\n".join(lines)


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
    for source in one_or_many(files):
        check_apart(source, lake)
    sources = list_deliveries(files, options)
    summary = LakeReadingsSummary(str(storage), loaded.version or None)
    with write_lake(storage, compute, WINDOW if sources else None) as writer:
        if not writer.ledger.version or storage.exists(BACKUP_MARKER):
            writer.commit()
        before, known = meter_readings.read_index(storage), read_files_read(storage)
        listed = {it.fingerprint: (source, it) for source, own in sources.items() for it in own}
        new = [file for fingerprint, (_, file) in listed.items() if fingerprint not in known]
        summary.unchanged = len(listed) - len(new)
        staged = _stage(storage, writer.session, new, summary)
        if new and not (summary.files or summary.unchanged):
            raise nothing_usable("these files", summary.set_aside)
        spans = dict(before)
        for _, found in staged:
            spans |= {site: span.joined(spans.get(site)) for site, span in found.spans.items()}
        if spans != before or (spans and not storage.exists(meter_readings.INDEX)):
            meter_readings.write_index(storage, spans)

        sensors = set(Lake(storage).mains_sites())
        tasks = [SiteTask(it, before[it].last if it in before else None, it in sensors) for it in spans]
        work = partial(update_site, storage, loaded, until or AsOf(_newest_s(storage, spans)))
        results = writer.session.map(work, tasks, "Sites", **_size(len(tasks), _BRIEF_SITES))
        failed = _count_sites(zip(spans, results, strict=True), summary)

        # A file that has gone from its source is forgotten, so the list does not grow for ever.
        read = [it for it in known.values() if it.source not in sources or it.fingerprint in listed]
        read += [
            found.as_read(file, listed[file.fingerprint][0])
            for file, found in staged
            if failed.isdisjoint(found.spans)
        ]
        if read != list(known.values()):
            write_files_read(storage, read)
    return summary


def _stage(
    storage: Storage, session: Session, files: list[HomesFile], summary: LakeReadingsSummary
) -> list[tuple[HomesFile, StagedFile]]:
    """Returns the files of which anything could be used."""
    files, run, used = sorted(files, key=lambda file: (file.modified_ns, file.name)), time.time_ns(), []
    tasks = [(f"{run}-{number:09d}", file) for number, file in enumerate(files)]
    work = partial(stage_file, storage, Redirects(storage))
    results = session.map(work, tasks, "Files", **_size(len(tasks), _BRIEF_FILES))
    for file, staged in zip(files, results, strict=True):
        if staged.spans or staged.erased:
            used.append((file, staged))
        summary.erased += staged.erased
        summary.unused += staged.unused
        summary.set_aside += staged.set_aside
        for place, note in staged.notes:
            summary.sites_by_note.setdefault(note, []).append(place)
    summary.files = len(used)
    return used


def _size(tasks: int, brief_tasks: int) -> dict[str, Any]:
    """What `Session.map` needs to know to choose its workers."""
    return {"brief": tasks < brief_tasks, "small": brief_tasks <= tasks < _SMALL_TIMES * brief_tasks}


def _count_sites(results: Iterable[tuple[str, SiteOutcome]], summary: LakeReadingsSummary) -> set[str]:
    """Returns the sites that failed."""
    failed = set()
    for site, result in results:
        summary.sites += bool(result.days)
        summary.days += result.days
        summary.new_problems += result.new_problems
        for note in result.notes:
            summary.sites_by_note.setdefault(note, []).append(site)
        if result.failure:
            summary.set_aside.append(Problem(f"Site {site}", result.failure))
            failed.add(site)
    return failed


def _newest_s(storage: Storage, spans: dict[str, ReadingsSpan]) -> float:
    """The newest reading on the corrected clock. A clock that is far ahead must not make every site late."""
    newest_s = 0.0
    for last, site in sorted(((it.last, site) for site, it in spans.items()), reverse=True):
        if last.timestamp() <= newest_s:
            break
        with suppress(InputError):  # the site's own task reports a damaged file
            newest_s = max(newest_s, MeterHistory.of(storage, site).corrected_end_s(last))
    return min(newest_s, time.time())
