"""The page of a site, and that of the fleet."""

from dataclasses import dataclass
from datetime import date, tzinfo
from typing import Any

import numpy as np

from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake.site_tables import site_key
from nilm_models.disaggregation.report.colours import appliance_colours
from nilm_models.fleet.advice import what_to_do
from nilm_models.fleet.charts import DailyCharts, stacked
from nilm_models.fleet.history import SiteProblem, problem_days
from nilm_models.fleet.sites import site_name
from nilm_models.fleet.tariff import Tariff, clock_text
from nilm_models.fleet.totals import Daily, Totals, mean_w
from nilm_models.fleet.usage import HOURS, Usage
from nilm_models.reports.charts import Chart
from nilm_models.reports.page import SCRIPT_NAME, write_page

FLEET_PAGE = "report.html"


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    out: Storage
    first: date | None
    last: date | None
    zone: tzinfo | None
    tariff: Tariff | None


@dataclass(frozen=True)
class SiteRow:
    """All that is kept of a site once its page is written."""

    site: str | None
    totals: Totals | None = None
    problem_days: int = 0
    latest_problem: SiteProblem | None = None


def page_name(site: str | None) -> str:
    return f"site-{site_key(site)}.html"


def write_empty_site_page(request: Request, site: str | None, notes: list[str]) -> None:
    _write(request, page_name(site), "site.html", name=site_name(site), notes=notes, daily=None)


def write_site_page(
    request: Request,
    site: str | None,
    usage: Usage,
    zone: tzinfo,
    problems: list[SiteProblem],
    notes: list[str],
) -> None:
    marks: dict[date, str] = {}
    for problem in problems:
        marks = dict.fromkeys(problem_days([problem]), problem.problem) | marks
    shown = _shown(request, usage.daily, str(zone), "Recorded (% of each day)", "Always-on load (W)", marks)
    hours = Chart("Mean power (W)", f"Hour of the day ({zone})", unit="W")
    watts = {name: mean_w(usage.hour_wh[name], usage.hour_s) for name in shown["appliances"]}
    stacked(hours, np.array([clock_text(60 * hour) for hour in range(HOURS)]), watts, shown["colours"])
    context = {"name": site_name(site), "notes": notes, "usage": usage, "problems": problems, "hours": hours}
    _write(request, page_name(site), "site.html", **context, **shown)


def write_fleet_page(
    request: Request, rows: list[SiteRow], daily: Daily, clock: str, faulty: dict[date, int], notes: list[str]
) -> None:
    """`faulty` is the number of sites with a problem on each day."""
    shown: dict[str, Any] = {"daily": None}
    if len(daily.dates):
        marks = {day: f"A problem at {counted(sites, 'site')}" for day, sites in faulty.items()}
        titles = "Recorded (% of the sites' day)", "Always-on load (W, mean of the sites)"
        shown = _shown(request, daily, clock, *titles, marks)
    _write(request, FLEET_PAGE, "fleet.html", rows=rows, notes=notes, **shown)


def _shown(
    request: Request, daily: Daily, clock: str, coverage: str, always_on: str, problems: dict[date, str]
) -> dict[str, Any]:
    """What both kinds of page show."""
    by_day, appliances = daily.by_day, daily.ranked()
    colours = appliance_colours(appliances)
    charts = DailyCharts(daily.dates, by_day, clock)
    return {
        "daily": daily,
        "whole": daily.whole,
        "clock": clock,
        "appliances": {name: float(wh.sum()) for name, wh in appliances.items()},
        "colours": colours,
        "charts": {
            "energy": charts.energy(appliances, colours),
            "always_on": charts.always_on(always_on, by_day.always_on_w),
            "coverage": charts.coverage(coverage, problems),
            "cost": request.tariff and charts.cost(by_day.cost, request.tariff.currency),
        },
    }


def _write(request: Request, page: str, template: str, **context: Any) -> None:
    write_page(
        request.out.folder(page).url,
        f"fleet/templates/{template}",
        script_url=SCRIPT_NAME,
        tariff=request.tariff,
        fleet_page=FLEET_PAGE,
        page_name=page_name,
        site_name=site_name,
        what_to_do=what_to_do,
        **context,
    )
