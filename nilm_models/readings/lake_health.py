"""The `health` rows of a meter that gives only watts: what it read of each day, and when it fell silent."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

import numpy as np

from nilm_etl.core.storage import Storage
from nilm_etl.lake import meter_readings
from nilm_etl.lake.site_tables import read_site, replace_span
from nilm_etl.parsing.dates import ONE_DAY, midnight
from nilm_models.health import alerts
from nilm_models.health.days import WHOLE_DAY_S
from nilm_models.health.moments import day_of, day_span_s
from nilm_models.health.records import ChannelDay, SiteDay
from nilm_models.health.sensor.memory import SensorMemory
from nilm_models.health.table import AsOf, as_table, health_rows

CHANNEL = "mains"

_MEMORY = timedelta(10)  # longer than a whole day makes later gaps count as a problem


def update_health(
    storage: Storage, site: str, since: datetime | None, as_of: AsOf
) -> list[alerts.NewProblem]:
    """Judge the days from `since` on, or all. Returns the problems that are new."""
    first = None if since is None else since.date() - 2 * ONE_DAY  # on any clock, and the day before
    days = list(_days_read(storage, site, first and first - _MEMORY))
    rows = [it for it in health_rows(days, None, date.min, as_of) if first is None or it.day >= first]
    if not rows:
        return []
    start = midnight(rows[0].day, UTC) if first else None
    old = read_site(storage, "health", site, start and start - ONE_DAY)
    problems = list(alerts.new_problems(site, old.to_pylist() if old else [], rows))
    alerts.keep_unreported(storage, site, problems)
    table = as_table(site, rows)
    if old is None or not table.equals(old.filter(old["day"].to_numpy() >= rows[0].day) if start else old):
        replace_span(storage, "health", site, table, start)
    return problems


def _days_read(storage: Storage, site: str, first: date | None) -> Iterator[SiteDay]:
    """On the clock of the newest reading, from the month of `first` on."""
    months = meter_readings.months_of(storage, site)
    zone = meter_readings.read_month(storage, site, months[-1])["timezone"][-1].as_py()
    read_s, last_s = dict[date, float](), dict[date, float]()
    for month in (it for it in months if first is None or it >= np.datetime64(first, "M")):
        starts_us, stops_us = meter_readings.spells_us(
            meter_readings.read_bridged_month(storage, site, month)
        )
        day, last_day = day_of(starts_us[0] / 1e6, zone), day_of((stops_us[-1] - 1) / 1e6, zone)
        while day <= last_day:
            start_us, stop_us = (10**6 * at for at in day_span_s(day, zone))
            own = slice(stops_us.searchsorted(start_us, "right"), starts_us.searchsorted(stop_us))
            if len(ends_us := stops_us[own].clip(max=stop_us)):
                read_s[day] = read_s.get(day, 0) + (ends_us - starts_us[own].clip(start_us)).sum() / 1e6
                last_s[day] = ends_us[-1] / 1e6
            day += ONE_DAY
    last_whole_day = None
    for day, seconds in read_s.items():
        last_whole_day = day if seconds >= WHOLE_DAY_S else last_whole_day
        memory = {CHANNEL: [SensorMemory(last_s[day], zone, last_whole_day)]}
        yield SiteDay(
            day, day_span_s(day, zone), {CHANNEL: ChannelDay(seconds, seconds, 0, 0, {})}, [], memory, False
        )
