"""The health of measurements that are in memory, with no lake."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.parsing.dates import ONE_DAY
from nilm_models.health.days import judge_day
from nilm_models.health.measurements import SiteMeasurements
from nilm_models.health.moments import Moment, day_or_moment
from nilm_models.health.records import SiteDay
from nilm_models.health.sensor.tracks import UNDATED, MeasuredHour
from nilm_models.health.table import SCHEMA, AsOf, as_table, health_rows
from nilm_models.health.verdicts import with_verdicts


class Checked(NamedTuple):
    """Measurements and their health.

    Attributes
    ----------
    rows : pyarrow.Table
        The measurements in their order, with the column `verdicts`: a list of spans that tile the row, each
        with `start_s` and `stop_s` in seconds of the recording, the `gain` by which the current is multiplied
        (NaN if nothing may be booked), `suspect`, if its energy must be marked, the `thirds` of a period
        by which the clamp's own voltage lags the recorded one, and `lacks_leg`, if another of the site's
        channels has nothing to book.
    health : pyarrow.Table
        As the lake's table of that name.
    problems : list of str
        A sentence or two for each fault, with its site, channel and day. Missing days are left out.
    """

    rows: pa.Table
    health: pa.Table
    problems: list[str]


def check(rows: pa.Table, *, as_of: Moment | None = None) -> Checked:
    """Find the sensor faults in measurements of mains.

    Parameters
    ----------
    rows : pyarrow.Table
        The columns of `nilm_etl.mains.SCHEMA`, with `site` and `recording`.
    as_of : str, date or datetime, optional
        Days are missing up to this day or moment. By default, up to the newest sample.

    Returns
    -------
    Checked
    """
    newest = pc.max(rows["stop"]).as_py()
    until = AsOf(newest.timestamp() if newest else 0.0) if as_of is None else AsOf(day_or_moment(as_of, None))
    tables, verdicts, problems = [SCHEMA.empty_table()], [], []
    by_site = defaultdict[str | None, list[int]](list)
    for number, site in enumerate(rows["site"].to_pylist()):
        by_site[site].append(number)
    for site, numbers in by_site.items():
        days = _judge_site(rows if len(by_site) == 1 else rows.take(numbers))
        verdicts += [verdict for day in days for verdict in day.verdicts]
        found = list(health_rows(days, None, date.min, until))
        tables.append(as_table(site, found))
        problems += [
            describe(site, row.channel, None if row.day == UNDATED else row.day, sentence)
            for row in found
            for fault, sentence in row.measured.problems.items()
            if fault != "missing"
        ]
    return Checked(with_verdicts(rows, verdicts), pa.concat_tables(tables), problems)


def describe(site: str | None, channel: str, day: date | None, problem: str) -> str:
    place = f"Site {site}" if site else "The unnamed site"
    return f"{place}, channel {channel}{f', {day}' if day else ''}: {problem}"


def _judge_site(rows: pa.Table) -> list[SiteDay]:
    measurements = SiteMeasurements(lambda *_, **__: rows)
    hours, spans = measurements.hours(None), measurements.days(None)

    def hours_of(day: date) -> Sequence[MeasuredHour]:
        start_s, stop_s = spans.get(day, (0, 0))
        inside = (it for it in hours if start_s < it.span_s[1] and it.span_s[0] < stop_s)
        return hours if day == UNDATED else list(inside)

    days: list[SiteDay] = []
    for day in sorted(spans):
        earlier, following = days[-1] if days else None, partial(hours_of, day + ONE_DAY)
        if judged := judge_day(day, hours_of(day), earlier, next_hours=following):
            days.append(judged)
    return days
