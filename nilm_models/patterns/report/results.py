"""Gathers the meters' results as they come. Of each, only its row of the ranking stays in memory."""

import bisect
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_folder, page_titled
from nilm_etl.core.paths import Location, as_location, without_credentials
from nilm_etl.core.spill import Spill
from nilm_models.patterns.meter.analysis import MeterJob, MeterResult, SetAside, analyse_meter
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.report import pages
from nilm_models.patterns.report.findings import meter_findings
from nilm_models.patterns.report.summary import Intake, PatternsSummary, totals
from nilm_models.patterns.report.tables import TABLES, MeterRows, ResultTables, meter_rows, rank
from nilm_models.reports.page import SCRIPT_NAME, is_script

_PRINTED_METERS = 5


class Analysed(NamedTuple):
    rows: MeterRows
    intake: Intake
    periods: list[str]
    transitions: Counter[str]
    result: MeterResult | None  # only if it may get a page


def run_jobs(
    jobs: list[MeterJob], *, most_pages: int, leaders: list[tuple[float, str]]
) -> list[Analysed | SetAside]:
    """A worker's task. `leaders` are the ranks of the meters that would get a page so far."""
    outcomes = [_analysed(analyse_meter(job)) for job in jobs]
    ranks = [rank(each.rows.ranking) for each in outcomes if isinstance(each, Analysed)]
    ranks = sorted(ranks + leaders)[: max(most_pages, 1)]
    return [
        each._replace(result=None)
        if isinstance(each, Analysed) and rank(each.rows.ranking) not in ranks
        else each
        for each in outcomes
    ]


def _analysed(result: MeterResult | SetAside) -> Analysed | SetAside:
    if isinstance(result, SetAside):
        return result
    periods = result.history.periods
    kinds = Counter(transition.kind for period in periods for transition in period.transitions)
    return Analysed(meter_rows(result), Intake.of(result), [period.name for period in periods], kinds, result)


class Results:
    """Raises InputError at once if `out` holds someone else's file under one of our names."""

    def __init__(self, out: Location, most_pages: int) -> None:
        is_page = page_titled(pages.TITLE)
        ours = {f"{name}.parquet": recognise for name, recognise in TABLES.items()}
        self._out = check_folder(
            out, ours | {pages.REPORT: is_page, pages.METER_PAGES: is_page, SCRIPT_NAME: is_script}
        )
        self.tables = [self._out.folder(name).url for name in ours]
        self._report = (
            Path(out if "://" not in str(out) else self._out.url, pages.REPORT).expanduser()
            if self._out.is_local
            else f"{without_credentials(as_location(out)).rstrip('/')}/{pages.REPORT}"
        )
        self.most_pages = most_pages
        self.leaders = list[tuple[float, str]]()
        self._rows, self._whole = ResultTables(), Spill[str, MeterResult]()
        self._columns, self._left_out = dict[str, None](), dict[str, str]()
        self._meters_noted: dict[str, list[str]] = {}
        self._unused, self._transitions = Counter[str](), Counter[str]()
        self._periods, self._set_aside = set[str](), dict[str, str]()

    def add(self, outcome: Analysed | SetAside) -> None:
        if isinstance(outcome, SetAside):
            self._set_aside[outcome.meter] = outcome.reason
            return
        self._rows.add(outcome.rows)
        self._columns |= dict.fromkeys(outcome.intake.columns)
        self._left_out |= outcome.intake.left_out
        self._unused += outcome.intake.unused_rows
        self._periods.update(outcome.periods)
        self._transitions += outcome.transitions
        for note in outcome.intake.notes:
            self._meters_noted.setdefault(note, []).append(outcome.rows.ranking["meter"])
        place = rank(outcome.rows.ranking)
        if outcome.result and bisect.bisect(self.leaders, place) < max(self.most_pages, 1):
            bisect.insort(self.leaders, place)
            del self.leaders[max(self.most_pages, 1) :]
            self._whole[outcome.result.meter] = outcome.result

    def check(self) -> None:
        if not self._rows.ranking:
            raise InputError(next(iter(self._set_aside.values())))

    def write(self, files: Intake, settings: PatternSettings) -> PatternsSummary:
        """`files` is what the reader left out before it came to the meters."""
        self.check()
        ranked = self._rows.ranked()
        summary = self._summary(files, ranked)
        arguments = self._out, summary, ranked, self._whole, settings, self.most_pages
        self._rows.write(self._out, meanwhile=lambda: pages.write_pages(*arguments))
        return summary

    def _summary(self, files: Intake, ranked: list[dict]) -> PatternsSummary:
        left_out = self._left_out | files.left_out
        if len(ranked) == 1:
            findings = meter_findings(self._whole[ranked[0]["meter"]])
        else:
            findings = [f"{row['meter']}: {row['finding']}" for row in ranked[:_PRINTED_METERS]]
        return PatternsSummary(
            report=self._report,
            meters=[row["meter"] for row in ranked],
            rows=sum(row["rows"] for row in ranked),
            periods=len(self._periods),
            patterns=sum(row["patterns"] for row in ranked),
            transitions=dict(self._transitions),
            columns=list(self._columns),
            left_out={name: why for name, why in left_out.items() if name not in self._columns},
            unused_rows=dict(files.unused_rows + self._unused),
            notes=files.notes
            + [_whose(meters, len(ranked)) + note for note, meters in self._meters_noted.items()],
            set_aside=self._set_aside,
            findings=findings,
            energy_kwh=sum(row["energy_kwh"] for row in ranked),
            totals=totals(ranked),
        )


def _whose(meters: list[str], count: int) -> str:
    return "" if count == 1 else f"{meters[0]}: " if len(meters) == 1 else f"Each of {len(meters):,} meters: "
