"""`nilm disaggregate`."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from nilm_etl.batch import plan
from nilm_etl.batch.identity import recordings_outside
from nilm_etl.batch.problems import Problem, list_problems, nothing_usable
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.parsing.dates import zone_named
from nilm_etl.sources import Recording, SourceOptions, source_location
from nilm_models.disaggregation.booking import DAY_S
from nilm_models.disaggregation.report.page import write_report
from nilm_models.disaggregation.results import GENERATION, MIN_STEP_W
from nilm_models.disaggregation.sites import SiteResult, by_site, disaggregate_site
from nilm_models.disaggregation.tables import table_writer
from nilm_models.disaggregation.unknown_events import SEAL_NAME, TABLE_NAME, naming_table, seal
from nilm_models.model import Model, load_model

_SITES_IN_REPORT = 12
_LOCAL_DAY_STEP_S = 900  # every zone's midnight falls on a quarter of an hour
_INTERVAL = re.compile(r"(\d{0,5}) ?(s|sec|second|m|min|minute|h|hour|d|day)s?")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": DAY_S}


@dataclass
class DisaggregationSummary:
    out: str
    sites: int = 0
    recordings: int = 0
    seconds: float = 0.0
    events: int = 0
    unknown: int = 0
    energy_wh: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    set_aside: list[Problem] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"{self.events:,} events, {self.unknown:,} of them unknown, in {self.seconds:,.0f} s of mains "
            f"from {self.sites:,} site(s).",
            *(f"  {energy_wh:14,.2f} Wh  {appliance}" for appliance, energy_wh in self.energy_wh.items()),
            *self.notes,
            f"Report: {self.out}/report.html",
        ]
        if self.set_aside:
            lines += [f"{len(self.set_aside):,} set aside:", list_problems(self.set_aside)]
        return "\n".join(lines)


def disaggregate(
    source: Location,
    model: Location,
    out: Location,
    *,
    options: SourceOptions | None = None,
    interval: str = "1min",
    min_step_w: float = MIN_STEP_W,
    compute: Compute | None = None,
) -> DisaggregationSummary:
    """Write events, runs, energy, a table of the unknown events and a report to the folder `out`.

    `interval` divides an hour, or is "1d" for the days of `options.timezone`. Recordings that cannot be used
    are listed in the summary. Raises InputError if none can be.
    """
    interval_s, storage, loaded = interval_seconds(interval), Storage.at(out), load_model(model)
    if source_location(source) == source_location(out):
        raise InputError(f"the results would lie among the recordings in {storage}: choose another --out")
    zone, daily = zone_named((options and options.timezone) or "UTC"), interval_s == DAY_S
    summary, shown, counts = DisaggregationSummary(str(storage)), list[SiteResult](), Counter[str]()
    results = site_results(
        mains_recordings(source, options, str(storage)),
        loaded,
        interval_s=_LOCAL_DAY_STEP_S if daily else interval_s,
        min_step_w=min_step_w,
        compute=compute,
    )
    with TemporaryDirectory(prefix="nilm-") as scratch:
        drafts = Path(scratch)
        with (
            table_writer(drafts, loaded.version, zone if daily else None) as write_tables,
            naming_table(drafts / TABLE_NAME) as export_unknown,
        ):
            for result in results:
                summary.set_aside += result.set_aside
                if result.energy:
                    write_tables(result)
                    export_unknown(result.events)
                    _count(result, summary, counts)
                    shown += [result] * (len(shown) < _SITES_IN_REPORT)
        if not summary.sites:
            raise nothing_usable(source_location(source), summary.set_aside)
        summary.notes += _notes(counts)
        write_report(drafts / "report.html", summary, shown, zone, loaded.version)
        summary.notes += _publish(drafts, storage)
    return summary


def mains_recordings(source: Location, options: SourceOptions | None, out: str) -> Iterator[Recording]:
    options = options or SourceOptions()
    return iter(recordings_outside(source, replace(options, kind=options.kind or "mains"), out))


def site_results(
    recordings: Iterator[Recording],
    model: Model | None,
    *,
    interval_s: int,
    min_step_w: float,
    compute: Compute | None,
) -> Iterator[SiteResult]:
    """A site is one task, since each of its recordings carries on from the one before."""
    if not min_step_w > 0:
        raise InputError(f"the least step must be above 0 W, not {min_step_w:g}")
    sites = by_site(recordings)
    work = partial(_site_task, model, interval_s, min_step_w)
    brief = plan.is_brief([recording for site in sites for recording in site])
    with (compute or Compute()).session(most_workers=len(sites)) as session:
        yield from session.map(work, sites, "Disaggregating, sites", brief=brief)


def _site_task(model: Model | None, interval_s: int, min_step_w: float, site: list[Recording]) -> SiteResult:
    return disaggregate_site(site, model, interval_s=interval_s, min_step_w=min_step_w)


def interval_seconds(interval: str) -> int:
    written = _INTERVAL.fullmatch(interval.strip().lower())
    seconds = int(written[1] or 1) * _UNIT_S[written[2][0]] if written else 0
    if not seconds or (seconds != DAY_S and 3600 % seconds):
        raise InputError(
            f"the interval is {interval!r}; it must divide an hour, as 10s or 15min do, or be 1d"
        )
    return seconds


def _count(result: SiteResult, summary: DisaggregationSummary, counts: Counter[str]) -> None:
    summary.sites += 1
    summary.recordings += result.recordings
    summary.seconds += result.seconds
    summary.events += len(result.events)
    summary.unknown += sum(event.unknown for event in result.events)
    totals = Counter(summary.energy_wh)
    totals.update(result.energy_wh)
    summary.energy_wh = dict(totals.most_common())
    never_imports = sum(trace.high_w.max() < 0 for _, trace in result.traces) * (GENERATION in result.energy)
    counts.update(untimed=result.untimed, overlapping=result.overlapping, never_imports=never_imports)


def _notes(counts: Counter[str]) -> list[str]:
    notes = {
        "untimed": "recording(s) have no start time, so their energy is laid end to end from 1970-01-01. "
        "Give each its start_time in the manifest, or a lone file its --start-time.",
        "overlapping": "recording(s) cover the same time as another of their site. They are taken for "
        "other phases or circuits, and their energy is added.",
        "never_imports": "channel(s) only ever export. If there is no generator, the current probe is "
        "reversed: give a negative current scale.",
    }
    return [f"{counts[name]:,} {note}" for name, note in notes.items() if counts[name]]


def _publish(drafts: Path, storage: Storage) -> list[str]:
    """Put the files in place. A table that the user has edited is moved, never overwritten."""
    notes = []
    exported = storage.read(SEAL_NAME) if storage.exists(SEAL_NAME) else None
    if storage.exists(TABLE_NAME) and seal(storage.read(TABLE_NAME)) != exported:
        kept = next(name for number in count(1) if not storage.exists(name := f"named-events-{number}.csv"))
        storage.move(TABLE_NAME, kept)
        notes.append(f"The {TABLE_NAME} that you edited is kept as {kept}.")
    for draft in drafts.iterdir():
        with draft.open("rb") as content, storage.writing(draft.name) as file:
            shutil.copyfileobj(content, file)
    return notes
