"""What a run found, as the command prints it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nilm_etl.meters.meters import Meters
from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.patterns.report.findings import load_findings, meter_finding, pattern_findings
from nilm_models.patterns.report.tables import meter_row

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


def summarise(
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
