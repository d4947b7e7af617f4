"""From meter exports to what changed, when, and which loads caused it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.meters.meters import Files, Meters, read_meters
from nilm_etl.meters.options import MeterOptions
from nilm_etl.meters.shelf import Shelf
from nilm_models.patterns import state as states
from nilm_models.patterns.findings import load_findings, meter_finding, pattern_findings
from nilm_models.patterns.meter import Job, MeterResult, SetAside, run_jobs
from nilm_models.patterns.outputs import TABLES, by_change, meter_row, write_tables
from nilm_models.patterns.settings import Settings

_METERS_A_TASK = 20
_TASKS_A_SLOT = 6  # in one round; only a round's readings are in memory
_FEW_METERS = 250  # about as much work as starting a local cluster
_SHOWN = 5


@dataclass(frozen=True)
class PatternsSummary:
    report: Path
    meters: list[str]  # those that changed most first
    rows: int
    periods: int
    patterns: int
    transitions: dict[str, int]
    columns: list[str]
    left_out: dict[str, str]  # column: why
    unused_rows: dict[str, int]  # why: how many
    notes: list[str]
    set_aside: dict[str, str]  # meter: why
    findings: list[str]

    def input_lines(self) -> list[str]:
        left_out = [f"{name} ({why})" for name, why in self.left_out.items()]
        unused = ", ".join(f"{count:,} {why}" for why, count in self.unused_rows.items())
        return [
            f"Columns used: {_some(self.columns)}",
            f"Columns left out: {_some(left_out) or 'none'}",
            f"Rows not used: {sum(self.unused_rows.values()):,}" + (f" ({unused})" if unused else ""),
            *self.notes,
            *(f"Meter {meter} was set aside: {why}" for meter, why in list(self.set_aside.items())[:20]),
        ]

    def __str__(self) -> str:
        transitions = ", ".join(f"{count} {kind}" for kind, count in self.transitions.items())
        counts = (
            f"Meters: {len(self.meters):,}. Rows: {self.rows:,}. Periods: {self.periods}. "
            f"Patterns: {self.patterns:,}. Transitions: {transitions or 'none'}."
        )
        return "\n".join([*self.input_lines(), counts, *self.findings, f"Report: {self.report}"])


def _some(names: list[str], limit: int = 60) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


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
    from nilm_models.reports.patterns import write_reports

    out, folder, compute = Path(out), None if state is None else Path(state).resolve(), compute or Compute()
    asked = {"method": method, "period": period, "by": by, "timezone": timezone}
    with nullcontext() if folder is None else states.locked(folder):
        saved, known = ({}, []) if folder is None else states.read_index(folder)
        settings = _settings(asked | {"columns": tuple(columns) if columns else None}, saved)
        options = MeterOptions(
            settings.timezone, date_order, decimal, time_column, meter_column, meter_per, meter
        )
        tables = [out / f"{name}.parquet" for name in TABLES]
        meters = read_meters(files, options, known=known, results=tables, compute=compute)
        out.mkdir(parents=True, exist_ok=True)
        names, whole = sorted({*known, *meters.readings}), Shelf[str, MeterResult]()
        job = partial(_job, meters, set(known), settings, folder, compare)
        results, set_aside = _collect(track(_run(names, job, compute), "Meters", len(names)), whole)
        if folder is not None:
            states.write_index(folder, settings, names)
        ranked = by_change(results)
        summary = _summarise(out / "report.html", meters, ranked, whole, set_aside)
        write_tables(out, results, whole)
        write_reports(summary, ranked, whole, settings, reports)
    return summary


def _settings(asked: dict[str, Any], saved: dict[str, Any]) -> Settings:
    given = {name: value for name, value in asked.items() if value is not None}
    settings = Settings(**saved | given)
    for name in saved.keys() & given.keys():
        if saved[name] != given[name]:
            was = ",".join(saved[name]) if isinstance(saved[name], tuple) else saved[name]
            raise InputError(
                f"the state was learnt with {f'--{name} {was}' if was else f'no --{name}'}. "
                f"Leave --{name} out, or give every file again with a new --state"
            )
    return settings


def _job(
    meters: Meters, known: set[str], settings: Settings, folder: Path | None, compare: bool, name: str
) -> Job:
    return Job(
        meter=name,
        readings=meters.readings.get(name),
        settings=settings,
        state_file=folder and states.meter_path(folder, name),
        in_state=name in known,
        name_assumed=name == meters.assumed,
        compare=compare,
    )


def _run(names: list[str], job: Callable[[str], Job], compute: Compute) -> Iterator[MeterResult | SetAside]:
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
    outcomes: Iterator[MeterResult | SetAside], whole: Shelf[str, MeterResult]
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


def _summarise(
    report: Path,
    meters: Meters,
    ranked: list[MeterResult],
    whole: Mapping[str, MeterResult],
    set_aside: dict[str, str],
) -> PatternsSummary:
    periods = [period for result in ranked for period in result.history.periods]
    used = dict.fromkeys(name for result in ranked for name in result.loads.names)
    left_out = {name: why for result in ranked for name, why in result.loads.left_out.items()}
    left_out |= dict.fromkeys(meters.text_columns, "not a measurement")
    return PatternsSummary(
        report=report,
        meters=[result.meter for result in ranked],
        rows=sum(result.rows for result in ranked),
        periods=len({period.name for period in periods}),
        patterns=sum(meter_row(result)["patterns"] for result in ranked),
        transitions=dict(Counter(transition.kind for period in periods for transition in period.transitions)),
        columns=list(used),
        left_out={name: why for name, why in left_out.items() if name not in used},
        unused_rows=dict(sum((result.unused for result in ranked), meters.unused)),
        notes=_notes(ranked),
        set_aside=set_aside,
        findings=_findings([whole[result.meter] for result in ranked[:_SHOWN]]),
    )


def _notes(results: list[MeterResult]) -> list[str]:
    registers = dict.fromkeys(name for result in results for name in result.loads.differenced)
    filled = sum(result.filled for result in results)
    notes = {
        f"Running registers, read as the use in each interval: {_some(list(registers))}": registers,
        f"Missing values filled in for clustering, and left empty in the tables: {filled:,}": filled,
    }
    return [note for note, applies in notes.items() if applies]


def _findings(ranked: list[MeterResult]) -> list[str]:
    if len(ranked) == 1:
        return load_findings(ranked[0]) + pattern_findings(ranked[0])
    return [meter_finding(result) for result in ranked]
