"""How far a site's history reaches, on which clock, and what went wrong in it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nilm_etl.core.storage import Storage
from nilm_etl.lake import site_tables
from nilm_etl.parsing.dates import ONE_DAY, midnight, zone_named
from nilm_models.fleet.days import LocalDays


@dataclass
class SiteProblem:
    """The same sentence of the `health` table on days in a row.

    Attributes
    ----------
    first_day, last_day : date
        On the site's own clock.
    channel : str or None
        The phase or circuit.
    problem : str
        What is wrong, in a sentence or two for each fault.
    faults : list of str
        The codes of those faults, such as "reversed".
    """

    first_day: date
    last_day: date
    channel: str | None
    problem: str
    faults: list[str]

    @property
    def when(self) -> str:
        return f"{self.first_day}" + (f" to {self.last_day}" if self.last_day > self.first_day else "")


@dataclass(frozen=True)
class Extent:
    """From a site's first recorded minute to its last, and over the days that it missed on either side."""

    start: datetime
    stop: datetime
    zone: tzinfo

    def days(self, first: date | None, last: date | None, zone: tzinfo | None = None) -> LocalDays | None:
        """The part from day `first` to day `last`, if there is any."""
        zone = zone or self.zone
        start = max(self.start, midnight(first, zone)) if first else self.start
        stop = min(self.stop, midnight(last + ONE_DAY, zone)) if last else self.stop
        return LocalDays(start, stop, zone) if start < stop else None

    @property
    def last_day(self) -> date:
        return (self.stop - timedelta(seconds=1)).astimezone(self.zone).date()


def read_extent(storage: Storage, site: str | None) -> Extent | None:
    """None if nothing has been worked out for the site."""
    times = [time for name in _ends(storage, "energy", site) for time in _time_range(storage, name)]
    months = [
        site_tables.read_table(storage, it, ["day", "timezone"]) for it in _ends(storage, "health", site)
    ]
    zone: tzinfo = UTC
    start = stop = None
    if times:
        start, stop = min(times), max(times) + timedelta(minutes=1)
    if months:
        health = pa.concat_tables(months)
        zone = _last_zone(health)
        first_day, last_day = pc.min_max(health["day"]).as_py().values()
        if start is None or start >= midnight(first_day + ONE_DAY, zone):
            start = midnight(first_day, zone)
        if stop is None or stop <= midnight(last_day, zone):
            stop = midnight(last_day + ONE_DAY, zone)
    return Extent(start.astimezone(UTC), stop.astimezone(UTC), zone) if start and stop else None


def read_zone(storage: Storage, site: str | None) -> tzinfo:
    """The site's own, or UTC."""
    names = site_tables.month_files(storage, "health", site)
    return _last_zone(site_tables.read_table(storage, names[-1], ["timezone"])) if names else UTC


def read_problems(storage: Storage, site: str | None, days: LocalDays) -> list[SiteProblem]:
    """The latest first."""
    first, last = days.dates[[0, -1]].tolist()
    span = midnight(first, UTC), midnight(last + ONE_DAY, UTC)  # as the table files a day
    problems: list[SiteProblem] = []
    latest: dict[tuple[str | None, str], SiteProblem] = {}
    columns = ["day", "channel", "problem", "fault"]
    for month in site_tables.read_months(storage, "health", site, *span, columns):
        if month["problem"].null_count == len(month):
            continue
        for row in month.filter(month["problem"].is_valid()).sort_by("day").to_pylist():
            day, key = row["day"], (row["channel"], row["problem"])
            if key not in latest or latest[key].last_day < day - ONE_DAY:
                latest[key] = SiteProblem(day, day, *key, row["fault"].split(","))
                problems.append(latest[key])
            latest[key].last_day = day
    return sorted(problems, key=lambda problem: problem.last_day, reverse=True)


def problem_days(problems: list[SiteProblem]) -> list[date]:
    spans = (range(problem.first_day.toordinal(), problem.last_day.toordinal() + 1) for problem in problems)
    return [date.fromordinal(day) for day in sorted(set().union(*spans))]


def _last_zone(health: pa.Table) -> tzinfo:
    return zone_named(name) if (name := health["timezone"][-1].as_py()) else UTC


def _ends(storage: Storage, table: str, site: str | None) -> list[str]:
    """The files of the site's first and last month."""
    names = site_tables.month_files(storage, table, site)
    return sorted({*names[:1], *names[-1:]})


def _time_range(storage: Storage, name: str) -> list[datetime]:
    """The first and last times in a month of energy. Its footer has them, unless it is damaged."""
    with storage.open(name) as file, suppress(pa.ArrowException, OSError):
        footer = pq.read_metadata(file)
        column = footer.schema.names.index("time")
        groups = [footer.row_group(it).column(column).statistics for it in range(footer.num_row_groups)]
        if all(it is not None and it.has_min_max for it in groups):
            return [time for it in groups for time in (it.min, it.max)]
    return list(pc.min_max(site_tables.read_table(storage, name, ["time"])["time"]).as_py().values())
