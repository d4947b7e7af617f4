"""From meter exports to what changed, when, and which loads caused it."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.progress import track
from nilm_etl.core.spill import Spill
from nilm_etl.core.storage import Storage
from nilm_etl.meters.meters import Files, Meters, read_meters
from nilm_etl.meters.options import MeterOptions
from nilm_models.patterns.meter import state as states
from nilm_models.patterns.meter.analysis import MeterJob, MeterResult, SetAside, run_jobs
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.report.summary import PatternsSummary, summarise
from nilm_models.patterns.report.tables import TABLES, by_change, write_tables

_METERS_A_TASK = 20
_TASKS_A_SLOT = 6  # in one round; only a round's readings are in memory
_FEW_METERS = 250  # about as much work as starting a local cluster


def track_patterns(
    files: Files,
    out: str | PathLike[str],
    *,
    method: str | None = None,
    period: str | None = None,
    by: str | None = None,
    columns: list[str] | None = None,
    timezone: str | None = None,
    state: str | PathLike[str] | None = None,
    compare: bool = False,
    date_order: str | None = None,
    decimal: str | None = None,
    time_column: str | None = None,
    meter_column: str | None = None,
    meter_per: str | None = None,
    meter: str | None = None,
    reports: int = 5,
    compute: Compute | None = None,
) -> PatternsSummary:
    """Cluster each meter's readings period by period, and write the tables and `report.html` to `out`.

    The options are those of `nilm patterns`. `method`, `period`, `by`, `columns` and `timezone` default to
    what `state` was learnt with, or else to LAMDA on each month's readings of every load.
    """
    from nilm_models.patterns.report.pages import write_reports

    out, folder, compute = Path(out), None if state is None else Path(state).resolve(), compute or Compute()
    asked = {"method": method, "period": period, "by": by, "timezone": timezone}
    with nullcontext() if folder is None else exclusive(Storage.at(folder), wait=False):
        saved, known = ({}, []) if folder is None else states.read_index(folder)
        settings = _settings(asked | {"columns": tuple(columns) if columns else None}, saved)
        options = MeterOptions(
            settings.timezone, date_order, decimal, time_column, meter_column, meter_per, meter
        )
        tables = [out / f"{name}.parquet" for name in TABLES]
        meters = read_meters(files, options, known=known, results=tables, compute=compute)
        out.mkdir(parents=True, exist_ok=True)
        names, whole = sorted({*known, *meters.readings}), Spill[str, MeterResult]()
        job = partial(_job, meters, set(known), settings, folder, compare)
        results, set_aside = _collect(track(_run(names, job, compute), "Meters", len(names)), whole)
        if folder is not None:
            states.write_index(folder, settings, names)
        ranked = by_change(results)
        summary = summarise(out / "report.html", meters, ranked, whole, set_aside)
        write_tables(out, results, whole)
        write_reports(summary, ranked, whole, settings, reports)
    return summary


def _settings(asked: dict[str, Any], saved: dict[str, Any]) -> PatternSettings:
    given = {name: value for name, value in asked.items() if value is not None}
    settings = PatternSettings(**saved | given)
    for name in saved.keys() & given.keys():
        if saved[name] != given[name]:
            was = ",".join(saved[name]) if isinstance(saved[name], tuple) else saved[name]
            raise InputError(
                f"the state was learnt with {f'--{name} {was}' if was else f'no --{name}'}. "
                f"Leave --{name} out, or give every file again with a new --state"
            )
    return settings


def _job(
    meters: Meters, known: set[str], settings: PatternSettings, folder: Path | None, compare: bool, name: str
) -> MeterJob:
    return MeterJob(
        meter=name,
        readings=meters.readings.get(name),
        settings=settings,
        state_file=folder and states.meter_path(folder, name),
        in_state=name in known,
        name_assumed=name == meters.assumed,
        compare=compare,
    )


def _run(
    names: list[str], job: Callable[[str], MeterJob], compute: Compute
) -> Iterator[MeterResult | SetAside]:
    with compute.session(most_workers=len(names)) as session:
        brief = len(names) <= _FEW_METERS
        slots = 1 if brief and compute == Compute() else session.slots()
        size = min(_METERS_A_TASK, -(-len(names) // slots))
        batches = [names[start : start + size] for start in range(0, len(names), size)]
        for first in range(0, len(batches), _TASKS_A_SLOT * slots):
            tasks = [list(map(job, batch)) for batch in batches[first : first + _TASKS_A_SLOT * slots]]
            for outcomes in session.map(run_jobs, tasks, "Batches in this round", brief=brief):
                yield from outcomes


def _collect(
    outcomes: Iterator[MeterResult | SetAside], whole: Spill[str, MeterResult]
) -> tuple[list[MeterResult], dict[str, str]]:
    """The results without their rows, which go to `whole`, and why the other meters were set aside."""
    results, set_aside = [], {}
    for outcome in outcomes:
        if isinstance(outcome, SetAside):
            set_aside[outcome.meter] = outcome.reason
        else:
            whole[outcome.meter] = outcome
            results.append(outcome.without_rows())
    if not results:
        raise InputError(next(iter(set_aside.values())))
    return results, set_aside
