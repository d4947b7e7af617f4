"""`nilm report`: a page for each site, written by whoever reads the site, and then one for the fleet."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import NamedTuple

import numpy as np

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_folder, page_titled
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake import made_from
from nilm_etl.parsing.dates import zone_named
from nilm_models.disaggregation.results import RESERVED_NAMES, is_named
from nilm_models.fleet import pages
from nilm_models.fleet.days import read_day
from nilm_models.fleet.history import problem_days, read_extent, read_problems
from nilm_models.fleet.pages import FLEET_PAGE, Request, SiteRow, page_name
from nilm_models.fleet.sites import Fleet
from nilm_models.fleet.tariff_file import read_tariff
from nilm_models.fleet.totals import Daily
from nilm_models.fleet.usage import Usage
from nilm_models.reports.page import SCRIPT_NAME, is_script, write_script
from nilm_models.reports.wording import energy, fixed, percent

_NUMBERED = "numbered loads"  # one name for all, since a number means another load at each site
_SITE_PAGE = re.compile(r"site-([0-9a-f]{24}|unnamed)\.html")


@dataclass
class ReportSummary:
    """What `report_fleet` wrote. Figures are of the time that was recorded.

    Attributes
    ----------
    report : str
        The path or URL of the fleet's page.
    sites : int
        How many sites have a page.
    coverage : float or None
        The share of the sites' time that has energy, from 0 to 1. None if no site's history meets the span.
    used_kwh, imported_kwh, exported_kwh : float
        What the appliances used, and what passed the meters in each direction.
    cost : float or None
        In the tariff's `currency`, with daily charges, and less the credit for export.
    currency : str
        That of the tariff's prices.
    notes : list of str
        Sentences on pending work, mains that has no history, and recordings that were set aside.
    """

    report: str
    sites: int
    coverage: float | None
    used_kwh: float
    imported_kwh: float
    exported_kwh: float
    cost: float | None
    currency: str
    notes: list[str]

    def __str__(self) -> str:
        figures = "no energy on these days" if self.sites else "the lake holds no mains"
        if self.coverage:
            figures = (
                f"{energy(1000 * self.used_kwh)} used in the {percent(self.coverage, 1)} of the time recorded"
            )
            figures += (
                "" if self.cost is None else f", at a cost of {fixed(self.cost, 2)} {self.currency}".rstrip()
            )
        return "\n".join(
            [f"{counted(self.sites, 'site')}: {figures}.", *self.notes, f"Report: {self.report}"]
        )


class _Reported(NamedTuple):
    row: SiteRow
    daily: Daily | None = None
    clock: str = ""
    problem_days: tuple[date, ...] = ()


def report_fleet(
    lake: Location,
    out: Location,
    *,
    tariff: Location | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    timezone: str | None = None,
    encoding: str | None = None,
    compute: Compute | None = None,
) -> ReportSummary:
    """Write `report.html` for the fleet, and a page for each site with mains.

    Parameters
    ----------
    lake : path or URL
        A lake that `disaggregate_lake` keeps up to date.
    out : path or URL
        A folder. An earlier report there is replaced, and pages of sites that are gone are removed.
    tariff : path or URL, optional
        A table of prices, as text or a workbook. Without it there are no costs.
    start, end : date or str, optional
        The first and the last day, both included. By default, all of each site's history.
    timezone : str, optional
        The clock of days and of the tariff, such as "Europe/London". By default each site's own, or UTC.
    encoding : str, optional
        Of a tariff in text that is not UTF-8.
    compute : Compute, optional
        Where to work. By default a small fleet is done in this process. Workers write the sites' pages.

    Returns
    -------
    ReportSummary

    Raises
    ------
    InputError
        If there is no lake, an option or the tariff cannot be used, or `out` holds someone else's file
        under one of the report's names.
    """
    first, last = (read_day(day) if day else None for day in (start, end))
    if first and last and first > last:
        raise InputError(f"the start, {first}, is after the end, {last}: swap them")
    zone = zone_named(timezone) if timezone else None
    prices = read_tariff(tariff, encoding) if tariff else None
    fleet = Fleet(lake)
    made_from.note(lake, out)
    request = Request(_clear_folder(out, fleet), first, last, zone, prices)
    write_script(request.out)

    notes = fleet.notes_by_site()
    rows, daily, clocks, faulty = [], Daily(np.empty(0, "M8[D]")), set(), Counter[date]()
    most_days = ((last or date.max) - (first or date.min)).days + 1
    for site in fleet.map(partial(_report_site, fleet.storage, request, notes), compute, most_days):
        rows.append(site.row)
        if site.daily:
            numbered = (it for it in site.daily.appliance_wh if it not in RESERVED_NAMES and not is_named(it))
            daily.include(site.daily, dict.fromkeys(numbered, _NUMBERED))
            clocks.add(site.clock)
            faulty.update(site.problem_days)
    clock = clocks.pop() if len(clocks) == 1 else "each site's own clock"
    whole = daily.whole
    fleet_notes = fleet.notes() + (fleet.span_note() if (first or last) and not whole.recorded_s else [])
    pages.write_fleet_page(request, rows, daily, clock, faulty, fleet_notes)
    return ReportSummary(
        report=str(request.out.folder(FLEET_PAGE)),
        sites=len(rows),
        coverage=whole.coverage,
        used_kwh=whole.used_wh / 1000,
        imported_kwh=whole.imported_wh / 1000,
        exported_kwh=whole.exported_wh / 1000,
        cost=whole.cost if prices else None,
        currency=prices.currency if prices else "",
        notes=fleet_notes,
    )


def _clear_folder(out: Location, fleet: Fleet) -> Storage:
    """The pages of erased sites go first, so that they are gone even if the rest fails."""
    site_pages = [name for name in check_folder(out, {}).children("") if _SITE_PAGE.fullmatch(name)]
    ours = dict.fromkeys(site_pages, page_titled("Energy at "))
    folder = check_folder(
        out, ours | {FLEET_PAGE: page_titled("Energy of the fleet"), SCRIPT_NAME: is_script}
    )
    if stale := set(site_pages) - set(map(page_name, fleet.last_samples)):
        for name in (FLEET_PAGE, *stale):
            folder.remove(name)
    return folder


def _report_site(
    lake: Storage, request: Request, notes: dict[str | None, list[str]], site: str | None
) -> _Reported:
    extent = read_extent(lake, site)
    days = extent and extent.days(request.first, request.last, request.zone)
    if not days:
        pages.write_empty_site_page(request, site, notes.get(site, []))
        return _Reported(SiteRow(site))
    usage, problems = Usage(lake, site, days, request.tariff), read_problems(lake, site, days)
    pages.write_site_page(request, site, usage, days.zone, problems, notes.get(site, []))
    faulty = tuple(problem_days(problems))
    row = SiteRow(site, usage.daily.whole, len(faulty), problems[0] if problems else None)
    return _Reported(row, usage.daily, str(days.zone), faulty)
