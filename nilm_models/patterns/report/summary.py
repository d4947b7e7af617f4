"""What a run read and found, as the command prints it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nilm_etl.core.wording import counted, first_few
from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.patterns.report.units import length, number

_MOST_LINES = 20  # of one kind; the report and the tables have them all
_MOST_NAMES = 60
_LEAST_EXPORT = 0.001  # of the energy; less is a sensor's offset


@dataclass
class Intake:
    """What was read of one meter, or of several."""

    columns: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # column: why
    unused_rows: Counter[str] = field(default_factory=Counter)  # by the reason
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, result: MeterResult) -> "Intake":
        readings, notes = result.readings, list(result.loads.notes)
        if missing := int(np.isnan(readings.values).sum()):
            notes.append(f"Missing values, left empty in the tables: {missing:,}")
        if glitches := int(np.isnan(readings.believed).sum()) - missing:
            notes.append(
                f"Left out of the means, but not of the energy, as over 100 times the usual peak: "
                f"{counted(glitches, 'value')}."
            )
        return cls(list(result.loads.names), dict(result.loads.left_out), result.unused, notes)

    def lines(self) -> list[str]:
        return _input_lines(self.columns, self.left_out, self.unused_rows, self.notes)


@dataclass(frozen=True)
class PatternsSummary:
    """What `track_patterns` read and found. As text, it is what the command prints.

    Attributes
    ----------
    report : Path or str
        Where `report.html` is; a `Path`, or text if it is a URL.
    meters : list of str
        Their names, those that changed most first.
    rows, periods, patterns : int
        How many, over all meters.
    transitions : dict
        How many of each kind.
    columns : list of str
        The loads that were used.
    left_out : dict
        Why each other column was not.
    unused_rows : dict
        How many rows were not used, by the reason.
    notes : list of str
        Sentences on how the files were read.
    set_aside : dict
        Why each meter that has no results has none.
    findings : list of str
        Sentences on what changed.
    energy_kwh : float
        All that the meters consumed in the rows used.
    totals : list of str
        The span, interval and energy of each of the first meters, as a sentence.
    """

    report: Path | str
    meters: list[str]
    rows: int
    periods: int
    patterns: int
    transitions: dict[str, int]
    columns: list[str]
    left_out: dict[str, str]
    unused_rows: dict[str, int]
    notes: list[str]
    set_aside: dict[str, str]
    findings: list[str]
    energy_kwh: float
    totals: list[str]

    def input_lines(self) -> list[str]:
        """Sentences on the columns and rows that were used, and on those that were not."""
        aside = [f"Meter {meter} was set aside: {why}" for meter, why in self.set_aside.items()]
        return _input_lines(self.columns, self.left_out, self.unused_rows, self.notes) + _first(aside)

    def __str__(self) -> str:
        transitions = ", ".join(f"{count} {kind}" for kind, count in self.transitions.items())
        counts = (
            f"Meters: {len(self.meters):,}. Rows: {self.rows:,}. Periods: {self.periods}. "
            f"Patterns: {self.patterns:,}. Transitions: {transitions or 'none'}."
        )
        return "\n".join(
            [*self.input_lines(), *self.totals, counts, *self.findings, f"Report: {self.report}"]
        )


def totals(ranking: list[dict[str, Any]]) -> list[str]:
    """What a user can hold against a bill."""
    lines = [
        f"{'Energy' if len(ranking) == 1 else row['meter']}: {kwh(row['energy_kwh'])} from "
        f"{row['start']:%Y-%m-%d %H:%M} to {row['stop']:%Y-%m-%d %H:%M}, read every {interval(row)}"
        for row in ranking[:_MOST_LINES]
    ]
    if len(ranking) > 1:
        rest = " (ranking.parquet has each one's)" if len(ranking) > _MOST_LINES else ""
        lines.append(f"All {len(ranking):,} meters: {kwh(sum(row['energy_kwh'] for row in ranking))}{rest}")
    return lines + _net(
        *(float(np.nansum([row[name] for row in ranking])) for name in ("exported_kwh", "net_kwh"))
    )


def _net(exported: float, net: float) -> list[str]:
    """The same words whether a file gives export a column of its own or a minus sign."""
    if exported <= _LEAST_EXPORT * abs(net):
        return []
    return [f"Imported: {kwh(net + exported)}. Exported: {kwh(exported)}. Net: {kwh(net)}."]


def kwh(energy_kwh: float) -> str:
    return f"{energy_kwh:,.1f} kWh" if 10 <= abs(energy_kwh) < 10_000 else f"{number(energy_kwh)} kWh"


def interval(ranking_row: dict[str, Any]) -> str:
    return length(np.timedelta64(round(1e6 * ranking_row["interval_s"]), "us"))


def _input_lines(
    columns: list[str], left_out: dict[str, str], unused_rows: dict[str, int], notes: list[str]
) -> list[str]:
    unused = ", ".join(f"{count:,} {why}" for why, count in unused_rows.items())
    reasons = [f"{name} ({why})" for name, why in left_out.items()]
    return [
        f"Columns used: {first_few(columns, _MOST_NAMES)}",
        f"Columns left out: {first_few(reasons, _MOST_NAMES) or 'none'}",
        f"Rows not used: {sum(unused_rows.values()):,}" + (f" ({unused})" if unused else ""),
        *_first(notes),
    ]


def _first(lines: list[str]) -> list[str]:
    return lines[:_MOST_LINES] + [f"And {len(lines) - _MOST_LINES:,} more."] * (len(lines) > _MOST_LINES)
