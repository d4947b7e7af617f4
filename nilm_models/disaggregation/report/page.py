"""The report of a disaggregation: the power with its events, each appliance's timeline, and the energy."""

from collections import Counter, defaultdict
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nilm_models.disaggregation.report.chart import Chart
from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, UNKNOWN
from nilm_models.disaggregation.sites import SiteResult
from nilm_models.reports.page import write_page

if TYPE_CHECKING:
    from nilm_models.disaggregation.sources import DisaggregationSummary

_EVENTS_LISTED = 200
_FIXED_COLOURS = {UNKNOWN: "#8c96a3", ALWAYS_ON: "#c9cfd8", GENERATION: "#f2c200"}
_GOLDEN_ANGLE = 137.5  # keeps any number of hues apart


def write_report(
    path: Path, summary: "DisaggregationSummary", sites: list[SiteResult], zone: tzinfo, model_version: str
) -> None:
    named = [name for name in summary.energy_wh if name not in _FIXED_COLOURS]
    colours: dict[str, str] = defaultdict(lambda: _FIXED_COLOURS[UNKNOWN], _FIXED_COLOURS)
    colours |= {
        name: f"hsl({210 + _GOLDEN_ANGLE * index} 65% {40 + index % 3 * 10}%)"
        for index, name in enumerate(named)
    }
    write_page(
        path,
        "disaggregation/report/page.html",
        summary=summary,
        model_version=model_version,
        zone=zone,
        colours=colours,
        used_wh=_used_wh(summary.energy_wh),
        named_wh=sum(summary.energy_wh[name] for name in named),
        sections=[_section(site, zone) for site in sites],
    )


def _used_wh(energy_wh: dict[str, float]) -> float:
    return max(sum(max(value, 0) for value in energy_wh.values()), 1e-12)


def _section(site: SiteResult, zone: tzinfo) -> dict[str, Any]:
    energy_wh = dict(sorted(site.energy_wh.items(), key=lambda share: -share[1]))
    hours: dict[str, float] = defaultdict(float)
    for run in site.runs:
        hours[run.appliance] += (run.stop - run.start).total_seconds() / 3600
    return {
        "site": site,
        "chart": Chart(site, [name for name in energy_wh if name in hours], zone),
        "energy_wh": energy_wh,
        "used_wh": _used_wh(energy_wh),
        "runs": Counter(run.appliance for run in site.runs),
        "hours": hours,
        "events": site.events[:_EVENTS_LISTED],
    }
