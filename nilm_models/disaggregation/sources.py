"""`nilm disaggregate SOURCE`: from recordings to a folder of results, with no lake in between."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

from nilm_etl.batch import plan
from nilm_etl.batch.identity import recordings_outside
from nilm_etl.batch.problems import nothing_usable
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_folder, page_titled, parquet_with
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.mains.steps import MIN_STEP_W
from nilm_etl.parsing.dates import DAY_S, zone_named
from nilm_etl.parsing.intervals import interval_seconds
from nilm_etl.sources import Recording, SourceOptions, source_location
from nilm_models.disaggregation.report.page import write_report
from nilm_models.disaggregation.results import OVERLAP_NOTE
from nilm_models.disaggregation.sites import SiteResult, by_site, disaggregate_site, measure
from nilm_models.disaggregation.summary import DisaggregationSummary
from nilm_models.disaggregation.tables import COLUMNS, as_table, filled_in
from nilm_models.disaggregation.unknown_events import SEAL_NAME, TABLE_NAME, is_table, naming_table, seal
from nilm_models.model import Model, load_model

FORMAT_VERSION = 1

_SITES_IN_REPORT = 12
_LOCAL_DAY_STEP_S = 900  # every zone's midnight falls on a quarter of an hour


def disaggregate(
    source: Location,
    model: Location | Model | None,
    out: Location,
    *,
    options: SourceOptions | None = None,
    interval: str = "1min",
    min_step_w: float = MIN_STEP_W,
    compute: Compute | None = None,
) -> DisaggregationSummary:
    """Write events, runs, energy, a table of the unknown events and a report.

    Parameters
    ----------
    source : str or Path
        A file, folder, zip or fsspec URL of mains recordings.
    model : str, Path, Model or None
        A model, its folder or a registry. With None, each site's loads are numbered.
    out : str or Path
        The folder or fsspec URL to write. Only earlier results in it are replaced.
    options : SourceOptions, optional
        What the source does not say of itself.
    interval : str
        Of the energy. It divides an hour, as "15min" does, or is "1d" for the days of `options.timezone`.
    min_step_w : float
        The least change in power that is an event, in watts. Non-active power counts too.
    compute : Compute, optional
        Where the sites run. Default: a worker for each core.

    Returns
    -------
    DisaggregationSummary

    Raises
    ------
    InputError
        If no recording can be used, an option is out of range, or `out` holds someone else's files.
    """
    interval_s = interval_seconds(interval)
    if source_location(source) == source_location(out):
        raise InputError(
            f"the results would lie among the recordings in {Storage.at(out)}: choose another --out"
        )
    storage, loaded = check_results(out), None if model is None else load_model(model)
    zone, daily = zone_named((options and options.timezone) or "UTC"), interval_s == DAY_S
    summary, shown, counts = DisaggregationSummary(str(storage)), list[SiteResult](), Counter[str]()
    results = site_results(
        mains_recordings(source, options, str(storage)),
        loaded,
        interval_s=_LOCAL_DAY_STEP_S if daily else interval_s,
        min_step_w=min_step_w,
        compute=compute,
    )
    version = "" if loaded is None else loaded.version
    with TemporaryDirectory(prefix="nilm-") as scratch:
        drafts = Path(scratch)
        with ExitStack() as files:
            writers = {name: files.enter_context(_writer(drafts, name, version)) for name in COLUMNS}
            export_unknown = files.enter_context(naming_table(drafts / TABLE_NAME))
            for result in results:
                summary.set_aside += result.set_aside
                if result.recordings:
                    result.tables["energy"] = filled_in(result.tables["energy"], zone if daily else None)
                    for name, writer in writers.items():
                        writer.write_table(as_table(result.tables.pop(name), COLUMNS[name], site=result.site))
                    export_unknown(result.events)
                    _count(result, summary, counts)
                    shown += [result] * (len(shown) < _SITES_IN_REPORT)
        if not summary.sites:
            raise nothing_usable(source_location(source), summary.set_aside)
        summary.notes += _notes(counts)
        write_report(drafts / "report.html", summary, shown, zone, version)
        summary.notes += _publish(drafts, storage)
    return summary


def check_results(out: Location) -> Storage:
    """The folder, unless something in it would be overwritten that is not an earlier result."""
    # Every release has written each table's first four columns.
    outputs = {f"{name}.parquet": parquet_with(*list(columns)[:4]) for name, columns in COLUMNS.items()}
    return check_folder(
        out, outputs | {"report.html": page_titled("Appliances in the mains"), TABLE_NAME: is_table}
    )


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
    if not 0 < min_step_w < float("inf"):
        raise InputError(f"the least step (--min-step-w) must be above 0 W, not {min_step_w:g}")
    sites, work = by_site(recordings), partial(disaggregate_site, model, interval_s, float(min_step_w))
    kept = [recording for site in sites for recording in site]
    brief = plan.is_brief(kept)
    small, most_workers = not brief and plan.is_small(kept), len(kept if len(sites) == 1 else sites)
    with (compute or Compute()).session(most_workers=most_workers) as session, threadpool_limits(1):
        if len(sites) == 1:  # nearly all the time goes into measuring, so the workers share its recordings
            task = partial(measure, float(min_step_w))
            yield work(kept, session.map(task, kept, "Measuring, recordings", brief=brief, small=small))
        else:
            yield from session.map(work, sites, "Disaggregating, sites", brief=brief, small=small)


def _writer(folder: Path, name: str, model_version: str) -> pq.ParquetWriter:
    about = {"format_version": str(FORMAT_VERSION), "model_version": model_version}
    return pq.ParquetWriter(folder / f"{name}.parquet", pa.schema(COLUMNS[name], about), compression="zstd")


def _count(result: SiteResult, summary: DisaggregationSummary, counts: Counter[str]) -> None:
    summary.sites += 1
    summary.recordings += result.recordings
    summary.seconds += result.seconds
    summary.events += len(result.events)
    summary.unknown += sum(event.unknown for event in result.events)
    summary.problems += result.problems
    totals = Counter(summary.energy_wh)
    totals.update(result.energy_wh)
    summary.energy_wh = dict(totals.most_common())
    counts.update(untimed=result.untimed, overlapping=result.overlapping)


def _notes(counts: Counter[str]) -> list[str]:
    notes = {
        "untimed": "with no start time: their energy is laid end to end from 1970-01-01. "
        "Give each its start_time in the manifest, or a lone file its --start-time.",
        "overlapping": OVERLAP_NOTE,
    }
    return [f"{counted(counts[name], 'recording')} {note}" for name, note in notes.items() if counts[name]]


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
