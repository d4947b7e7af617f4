"""The pattern report: a page for one meter, or a ranking of many with pages for those that changed most."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from nilm_etl.core.storage import Storage
from nilm_models.patterns.meter.analysis import MeterResult
from nilm_models.patterns.meter.days import whole_load
from nilm_models.patterns.meter.history import Period
from nilm_models.patterns.meter.quality import pattern_means
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.online.scaling import as_columns
from nilm_models.patterns.report import charts
from nilm_models.patterns.report.findings import (
    dated_transitions,
    meter_findings,
    step_sentence,
    transition_sentence,
)
from nilm_models.patterns.report.summary import Intake, PatternsSummary, interval, kwh
from nilm_models.patterns.report.units import amount, mean_unit, number
from nilm_models.reports.page import SCRIPT_NAME, write_page, write_script
from nilm_models.reports.wording import MISSING

TITLE, REPORT, METER_PAGES = "Consumption patterns", "report.html", "report-meter-[0-9]*.html"

_METHOD_NAMES = {"lamda": "LAMDA", "xmeans": "X-means", "lamda-published": "LAMDA as published"}
_UNUSUAL_ROWS = 200


def write_pages(
    out: Storage,
    summary: PatternsSummary,
    ranked: list[dict[str, Any]],
    whole: Mapping[str, MeterResult],
    settings: PatternSettings,
    most_pages: int,
) -> None:
    """`ranked` are the rows of the ranking, and `whole` has the results of the first."""
    shared = {
        "title": TITLE,
        "settings": settings,
        "method_names": _METHOD_NAMES,
        "kwh": kwh,
        "interval": interval,
    }
    links = [f"report-meter-{at + 1}.html" for at in range(min(most_pages, len(ranked)) * (len(ranked) > 1))]

    def write(name: str, template: str, **context: Any) -> None:
        path, script_url = f"patterns/report/templates/{template}.html", SCRIPT_NAME if links else None
        write_page(out.folder(name).url, path, script_url=script_url, **shared, **context)

    if links:
        write_script(out)
    for link, row in zip(links, ranked, strict=False):
        result = whole[row["meter"]]
        write(
            link, "meter", row=row, fleet=REPORT, read=Intake.of(result).lines(), **_meter(result, settings)
        )
    if len(ranked) == 1:
        context = _meter(whole[ranked[0]["meter"]], settings)
        write(REPORT, "meter", row=ranked[0], fleet=None, read=summary.input_lines(), **context)
    else:
        write(REPORT, "fleet", summary=summary, meters=ranked, links=links, read=summary.input_lines())
    for name in out.children(""):
        if (fnmatchcase(name, METER_PAGES) and name not in links) or (name == SCRIPT_NAME and not links):
            out.remove(name)


def _meter(result: MeterResult, settings: PatternSettings) -> dict[str, Any]:
    series, history = result.series, result.history
    ids, labels = np.unique(history.patterns, return_inverse=True)
    means = dict(
        zip(ids.tolist(), pattern_means(as_columns(series.believed), labels.astype(np.int32)), strict=True)
    )
    centroids, sizes = charts.period_charts(result, settings.period)
    return {
        "result": result,
        "units": [mean_unit(unit, result.loads.interval) for unit in series.units],
        "unit": mean_unit(result.loads.unit, result.loads.interval),
        "findings": meter_findings(result),
        "events": _events(result),
        "charts": {
            "load": charts.load_chart(result),
            "loads": charts.loads_chart(result),
            "centroids": centroids,
            "sizes": sizes,
            "calendar": charts.calendar_chart(result),
            "profiles": charts.profile_chart(result, means) if settings.by == "day" else None,
        },
        "patterns": [_pattern(result, pattern, mean) for pattern, mean in means.items()],
        "period_rows": [_transition_row(period, index == 0) for index, period in enumerate(history.periods)],
        "quality": _quality(result),
        "unusual": _unusual(result),
        "unusual_count": int((history.unusual > 1).sum()),
        "colour": charts.pattern_colour,
        "number": number,
    }


def _events(result: MeterResult) -> list[tuple[str, str, str, str]]:
    """Every lasting step and transition: when, its kind, its load and its sentence."""
    names = result.loads.names
    steps = [
        (
            str(step.day),
            "step",
            "Whole load" if step.load is None else names[step.load],
            step_sentence(result, step),
        )
        for step in sorted(result.steps, key=lambda step: step.day)
    ]
    return steps + [
        (
            it.period,
            it.transition.kind,
            names[it.changes[0].load] if it.changes else MISSING,
            transition_sentence(result, it),
        )
        for it in dated_transitions(result)
    ]


def _pattern(result: MeterResult, pattern: int, mean: np.ndarray) -> dict[str, Any]:
    members = result.history.patterns == pattern
    return {
        "id": pattern,
        "rows": int(members.sum()),
        "share": members.mean(),
        "periods": [period.name for period in result.history.periods if pattern in period.patterns],
        "when": _when_it_holds(result.series.clock, members),
        "total": whole_load(mean, result.series.weights),
        "mean": mean,
        "shade": np.nan_to_num(result.history.memory.range.scale(mean)).clip(0, 1),
    }


def _when_it_holds(clock: np.ndarray, members: np.ndarray) -> str:
    """Such as "weekdays, 08:00 to 18:00": the days and the fewest hours that hold 80% of the members."""
    weekend = np.mean(~np.is_busday(clock[members].astype("M8[D]")))
    days = "weekdays" if weekend < 0.12 else "weekends" if weekend > 0.7 else "any day"
    hours = clock.astype("M8[h]").astype(int) % 24
    if not np.ptp(hours):
        return days
    running = np.append(0, np.tile(np.bincount(hours[members], minlength=24), 2).cumsum())
    for length in range(1, 18):
        held = running[length : length + 24] - running[:24]
        if held.max() >= 0.8 * members.sum():
            return f"{days}, {held.argmax():02d}:00 to {(held.argmax() + length) % 24:02d}:00"
    return f"{days}, any hour"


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
            [
                MISSING if np.isnan(value) else forms[at % 4].format(value)
                for at, value in enumerate(row.ravel())
            ],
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
        load = np.fmax(np.abs(series.values[row] - usual) / history.memory.range.span, 0).argmax()
        unit = mean_unit(series.units[load], result.loads.interval)
        entries.append(
            {
                "time": f"{series.clock[row].item():%Y-%m-%d %H:%M %a}",
                "pattern": pattern,
                "load": series.names[load],
                "value": amount(series.values[row, load], unit),
                "usual": amount(usual[load], unit),
            }
        )
    return entries
