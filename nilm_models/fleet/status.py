"""`nilm status`: whether each site delivers, and whether its figures can be trusted."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_models.fleet.advice import what_to_do
from nilm_models.fleet.history import SiteProblem, read_extent, read_problems
from nilm_models.fleet.sites import Fleet, site_name
from nilm_models.fleet.usage import Usage
from nilm_models.reports.wording import MISSING, fixed, percent, share

_PROBLEMS_PRINTED = 3  # of each site, unless it is the only one
_STALE_DAYS = 2  # a nightly delivery is never so old
_HEADINGS = ("Site", "Last sample (UTC)", "Coverage", "kWh", "Named", "State")


@dataclass
class SiteStatus:
    """One site. Figures are of its last days, and are None where nothing has been worked out.

    Attributes
    ----------
    site : str or None
        None is the mains that has no site.
    last_sample : datetime or None
        The end of the newest mains that it delivered, in UTC.
    last_day : date or None
        The last of those days, on the site's clock. A site that has stopped runs on to the fleet's newest.
    coverage : float or None
        The share of the time that has energy, from 0 to 1.
    used_kwh : float or None
        What its appliances used.
    named_share : float or None
        The share of that which has an appliance's name, from 0 to 1.
    problems : list of SiteProblem
        The latest first, each with `first_day`, `last_day`, `channel`, `problem` and `faults`.
    has_problem : bool
        Whether its last day has one.
    pending : bool
        Whether it has mains, answers or corrections that are not in its figures yet.
    without_history : int
        Its mains recordings that release 0.1.0 ingested, which have no measurements.
    """

    site: str | None
    last_sample: datetime | None = None
    last_day: date | None = None
    coverage: float | None = None
    used_kwh: float | None = None
    named_share: float | None = None
    problems: list[SiteProblem] = field(default_factory=list)
    has_problem: bool = False
    pending: bool = False
    without_history: int = 0


@dataclass
class FleetStatus:
    """Prints as a table.

    Attributes
    ----------
    days : int
        How many of each site's last days the figures cover.
    sites : list of SiteStatus
        Those with a problem now come first.
    notes : list of str
        Sentences on pending work, mains that has no history, and recordings that were set aside.
    """

    days: int
    sites: list[SiteStatus]
    notes: list[str]

    def __str__(self) -> str:
        if not self.sites:
            empty = "The lake holds no mains. For a history of energy, run `nilm ingest --kind mains`."
            return "\n".join(map(_printable, [empty, *self.notes]))
        current = [it for site in self.sites for it in site.problems if it.last_day == site.last_day]
        problems = [line for site in self.sites for line in _problem_lines(site, len(self.sites) == 1)]
        advice = [f"  {line}" for line in what_to_do(current)]
        paragraphs = [
            [" ".join(self._headlines())],
            _aligned([_HEADINGS, *map(_row, self.sites)]),
            problems and ["Problems:", *problems],
            advice and ["What to do:", *advice],
            self.notes,
        ]
        return "\n\n".join("\n".join(map(_printable, lines)) for lines in paragraphs if lines)

    def _headlines(self) -> Iterator[str]:
        faulty = sum(site.has_problem for site in self.sites)
        if any(site.last_day for site in self.sites):
            yield f"{counted(len(self.sites), 'site')}, {faulty or 'none'} with a problem now."
        else:
            yield f"{counted(len(self.sites), 'site')}, not checked yet."
        used_kwh = sum(site.used_kwh or 0 for site in self.sites)
        named = share(sum((site.used_kwh or 0) * (site.named_share or 0) for site in self.sites), used_kwh)
        if named is not None:
            last_days = "day" if self.days == 1 else f"{self.days} days"
            yield f"Figures are of the last {last_days}, in which {percent(named)} of the energy has a name."
        # A site is judged against the others, so none is at fault if they all stop at once.
        newest = max((site.last_sample for site in self.sites if site.last_sample), default=None)
        if newest and (age := (datetime.now(UTC) - newest).days) >= _STALE_DAYS:
            yield f"The newest sample is {age:,} days old."


def fleet_status(
    lake: Location, *, sites: Collection[str] = (), days: int = 30, compute: Compute | None = None
) -> FleetStatus:
    """Say for each site with mains what it delivered, and what is wrong. Nothing is written.

    Parameters
    ----------
    lake : path or URL
        A lake that `disaggregate_lake` keeps up to date.
    sites : list of str
        Only these sites. By default, all.
    days : int
        How many of each site's last days to judge, on its own clock.
    compute : Compute, optional
        Where to work. By default a small fleet is read in this process.

    Returns
    -------
    FleetStatus

    Raises
    ------
    InputError
        If there is no such lake or site, or `days` is less than 1.
    """
    if days < 1:
        raise InputError(f"days must be at least 1, and is {days}")
    fleet = Fleet(lake, [sites] if isinstance(sites, str) else sites)
    found = list(fleet.map(partial(_site_status, fleet.storage, days), compute, days))
    for status in found:
        status.last_sample = fleet.last_samples[status.site]
        status.pending = any(status.site in it for it in (fleet.pending, fleet.answered, fleet.corrected))
        status.without_history = fleet.without_history[status.site]
    found.sort(key=lambda status: (not status.has_problem, not status.problems))
    return FleetStatus(days, found, fleet.notes())


def _site_status(storage: Storage, most_days: int, site: str | None) -> SiteStatus:
    if not (extent := read_extent(storage, site)):
        return SiteStatus(site)
    earlier = timedelta(days=min(most_days - 1, (extent.stop - extent.start).days + 1))
    days = extent.days(extent.last_day - earlier, None)
    assert days is not None  # it holds the last day
    totals = Usage(storage, site, days).daily.whole
    problems = read_problems(storage, site, days)
    return SiteStatus(
        site,
        last_day=extent.last_day,
        coverage=totals.coverage,
        used_kwh=totals.used_wh / 1000 if totals.recorded_s else None,
        named_share=totals.named_share,
        problems=problems,
        has_problem=any(problem.last_day == extent.last_day for problem in problems),
    )


def _row(status: SiteStatus) -> tuple[str, ...]:
    states = {
        "problem": status.has_problem,
        "had a problem": status.problems and not status.has_problem,
        "pending": status.pending,
        "no history": status.without_history or not (status.last_day or status.pending),
    }
    return (
        _printable(site_name(status.site)),
        f"{status.last_sample:%Y-%m-%d %H:%M}" if status.last_sample else MISSING,
        percent(status.coverage, 1),
        fixed(status.used_kwh, 2),
        percent(status.named_share),
        ", ".join(state for state, holds in states.items() if holds) or "ok",
    )


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>>><", widths, strict=True))
    return [line.format(*row).rstrip() for row in rows]


def _problem_lines(status: SiteStatus, in_full: bool) -> list[str]:
    name = site_name(status.site)
    lines = [
        f"  {name}, channel {problem.channel}, {problem.when}: {problem.problem}"
        for problem in status.problems[: None if in_full else _PROBLEMS_PRINTED]
    ]
    if more := len(status.problems) - len(lines):
        lines.append(f"  {name}: {counted(more, 'earlier problem')}, which --site lists")
    return lines


def _printable(text: str) -> str:
    """A name must not start a line of its own, or steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
