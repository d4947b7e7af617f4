"""The pattern report: a page for one meter, or a ranking of many with pages for those that changed most."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.patterns.meter.history import Period
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.report import charts as figures
from nilm_models.patterns.report import findings
from nilm_models.patterns.report.summary import PatternsSummary
from nilm_models.patterns.report.tables import dated_transitions, meter_row
from nilm_models.reports.page import write_page

_METHOD_NAMES = {"lamda": "LAMDA", "xmeans": "X-means", "lamda-published": "LAMDA as published"}
_RANKED_METERS = 200
_UNUSUAL_ROWS = 15


def write_reports(
    summary: PatternsSummary,
    ranked: list[MeterResult],
    whole: Mapping[str, MeterResult],
    settings: PatternSettings,
    pages: int,
) -> None:
    shared = {"summary": summary, "settings": settings, "method_names": _METHOD_NAMES}
    for stale in summary.report.parent.glob("report-meter-*.html"):
        stale.unlink()
    if len(ranked) == 1:
        _write_meter(summary.report, whole[ranked[0].meter], settings, shared)
        return
    links = [f"report-meter-{rank}.html" for rank in range(1, min(pages, len(ranked)) + 1)]
    for link, result in zip(links, ranked, strict=False):
        _write_meter(summary.report.with_name(link), whole[result.meter], settings, shared)
    rows = [meter_row(result) for result in ranked[:_RANKED_METERS]]
    write_page(summary.report, "patterns/report/templates/fleet.html", meters=rows, links=links, **shared)


def _write_meter(path: Path, result: MeterResult, settings: PatternSettings, shared: dict[str, Any]) -> None:
    series, history = result.series, result.history
    members = {int(pattern): history.patterns == pattern for pattern in np.unique(history.patterns)}
    believed = series.values.clip(history.memory.low, history.memory.high)
    means = {pattern: believed[rows].mean(axis=0) for pattern, rows in members.items()}
    write_page(
        path,
        "patterns/report/templates/meter.html",
        result=result,
        first_day=series.clock[0].astype("M8[D]"),
        last_day=series.clock[-1].astype("M8[D]"),
        findings=findings.load_findings(result) + findings.pattern_findings(result),
        transitions=[findings.transition_sentence(result, *dated) for dated in dated_transitions(result)],
        pictures=_pictures(result, means, settings),
        patterns=[_pattern(result, pattern, members[pattern], means[pattern]) for pattern in members],
        period_rows=[_transition_row(period, index == 0) for index, period in enumerate(history.periods)],
        quality=_quality(result),
        unusual=_unusual(result),
        unusual_count=int((history.unusual > 1).sum()),
        colour=figures.colour,
        number=findings.number,
        **shared,
    )


def _pictures(
    result: MeterResult, means: dict[int, np.ndarray], settings: PatternSettings
) -> dict[str, str | None]:
    return {
        "load": figures.load_figure(result),
        "centroids": figures.centroid_figure(result),
        "sizes": figures.size_figure(result),
        "calendar": figures.calendar_figure(result),
        "profiles": figures.profile_figure(result, means) if settings.by == "day" else None,
    }


def _pattern(result: MeterResult, pattern: int, members: np.ndarray, mean: np.ndarray) -> dict[str, Any]:
    periods = [period.name for period in result.history.periods if pattern in period.patterns]
    seen = result.history.memory.range
    return {
        "id": pattern,
        "rows": int(members.sum()),
        "share": members.mean(),
        "periods": periods,
        "when": findings.when_it_holds(result.series.clock, members),
        "total": mean @ result.series.weights,
        "mean": mean,
        "shade": seen.scale(mean).clip(0, 1),
    }


def _transition_row(period: Period, first: bool) -> dict[str, Any]:
    """A row of the creation and merge table."""
    words = {"emerge": "", "split": " from {}", "merge": " into {}", "drift": "", "fade": ""}
    cells: dict[str, list[str]] = {kind: [] for kind in words}
    for transition in period.transitions:
        again = " (again)" if transition.returned else ""
        cells[transition.kind].append(
            f"{transition.pattern}{words[transition.kind].format(transition.other)}{again}"
        )
    if first:
        cells["emerge"] = [str(pattern) for pattern in period.patterns]
    return {"period": period, **cells}


def _quality(result: MeterResult) -> list[tuple[str, list[str]]]:
    """A row a period and then their mean, with the same four figures for each method."""
    scores = np.array(
        [
            [(len(p.sizes), max(p.sizes) / sum(p.sizes), p.silhouette, p.davies_bouldin) for p in periods]
            for periods in result.compared.values()
        ]
    ).transpose(1, 0, 2)
    means = np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan)
    names = [period.name for period in result.history.periods]
    forms = ("{:.3g}", "{:.0%}", "{:.2f}", "{:.2f}")
    return [
        (
            name,
            ["–" if np.isnan(value) else forms[at % 4].format(value) for at, value in enumerate(row.ravel())],
        )
        for name, row in zip([*names, "Mean"], [*scores, means], strict=True)
    ]


def _unusual(result: MeterResult) -> list[dict[str, Any]]:
    """The most unusual rows, one a day, each with the load that lies furthest from its centroid."""
    series, history = result.series, result.history
    rows = np.argsort(-history.unusual, kind="stable")[: (history.unusual > 1).sum()]
    rows = rows[np.sort(np.unique(series.clock[rows].astype("M8[D]"), return_index=True)[1])][:_UNUSUAL_ROWS]
    ends = np.cumsum([sum(period.sizes) for period in history.periods])
    entries = []
    for row in rows:
        period, pattern = history.periods[ends.searchsorted(row, "right")], int(history.patterns[row])
        usual = np.array(period.centroids[period.patterns.index(pattern)])
        load = np.abs((series.values[row] - usual) / history.memory.range.span).argmax()
        entries.append(
            {
                "time": f"{series.clock[row].item():%a %Y-%m-%d %H:%M}",
                "pattern": pattern,
                "load": series.names[load],
                "value": findings.amount(series.values[row, load], series.units[load]),
                "usual": findings.amount(usual[load], series.units[load]),
            }
        )
    return entries
