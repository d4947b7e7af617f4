"""The report of a disaggregation: the power with its events, each appliance's timeline, and the energy."""

from collections import Counter, defaultdict
from datetime import tzinfo
from typing import Any

from nilm_etl.core.paths import Location
from nilm_models.disaggregation.report.chart import MOST_EVENTS_DRAWN, power_chart
from nilm_models.disaggregation.report.colours import appliance_colours
from nilm_models.disaggregation.results import GENERATION, RESERVED_NAMES
from nilm_models.disaggregation.sites import SiteResult
from nilm_models.disaggregation.summary import DisaggregationSummary
from nilm_models.reports.page import write_page
from nilm_models.reports.wording import share

_MOST_EVENTS_LISTED = 120_000  # of all sites together: a busy home's year, in about 4 MB


def write_report(
    path: Location,
    summary: DisaggregationSummary,
    sites: list[SiteResult],
    zone: tzinfo,
    model_version: str,
) -> None:
    colours = appliance_colours(summary.energy_wh)
    named_wh = sum(wh for name, wh in summary.energy_wh.items() if name not in RESERVED_NAMES)
    fit = sum(len(site.events) for site in sites) <= _MOST_EVENTS_LISTED
    write_page(
        path,
        "disaggregation/report/page.html",
        summary=summary,
        model_version=model_version,
        zone=zone,
        colours=colours,
        named_share=share(named_wh, _used_wh(summary.energy_wh)),
        events_drawn=MOST_EVENTS_DRAWN,
        events_listed=_MOST_EVENTS_LISTED // (1 if fit else len(sites)),
        sections=[_section(site, colours, zone) for site in sites],
    )


def _used_wh(energy_wh: dict[str, float]) -> float:
    return sum(wh for name, wh in energy_wh.items() if name != GENERATION)


def _section(site: SiteResult, colours: dict[str, str], zone: tzinfo) -> dict[str, Any]:
    energy_wh = dict(sorted(site.energy_wh.items(), key=lambda item: -item[1]))
    seconds: dict[str, float] = defaultdict(float)
    for run in site.runs:
        seconds[run.appliance] += (run.stop - run.start).total_seconds()
    return {
        "site": site,
        "chart": power_chart(site, [name for name in energy_wh if name in seconds], colours, zone),
        "energy_wh": energy_wh,
        "shares": {
            name: share(wh, _used_wh(energy_wh)) for name, wh in energy_wh.items() if name != GENERATION
        },
        "runs": Counter(run.appliance for run in site.runs),
        "seconds": seconds,
    }
