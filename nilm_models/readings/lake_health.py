"""The `health` rows of a meter that gives only watts: what it read of each day, and when it fell silent."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np

from nilm_etl.lake.meter_readings import spells_us
from nilm_etl.parsing.dates import ONE_DAY
from nilm_models.health import alerts
from nilm_models.health.corrections import METER_CHANNEL
from nilm_models.health.days import WHOLE_DAY_S
from nilm_models.health.meter import MeterHistory
from nilm_models.health.moments import day_of, day_span_s
from nilm_models.health.records import ChannelDay, SiteDay
from nilm_models.health.sensor.memory import SensorMemory
from nilm_models.health.sensor.tracks import UNDATED
from nilm_models.health.table import AsOf, health_rows
from nilm_models.health.update import store_health

_MEMORY = timedelta(10)  # longer than a whole day makes later gaps count as a problem


def update_meter_health(history: MeterHistory, since_s: float | None, as_of: AsOf) -> list[alerts.NewProblem]:
    """Judge the days from `since_s` on, or all. Returns the problems that are new."""
    # One day more for the site's own clock, and one since a day's row depends on the next.
    first = date.min if since_s is None else day_of(since_s, None) - 2 * ONE_DAY
    days = list(_days_read(history, first if since_s is None else first - _MEMORY))
    rows = [it for it in health_rows(days, None, date.min, as_of, history.corrections) if it.day >= first]
    if not rows:
        return []
    return store_health(history.storage, history.site, rows, UNDATED if since_s is None else rows[0].day)


def _days_read(history: MeterHistory, first: date) -> Iterator[SiteDay]:
    """On the clock of the newest reading, from the month of `first` on."""
    zone, months = history.zone(), [it for it in history.months() if it >= np.datetime64(first, "M")]
    read_s, kept_s, last_s = defaultdict[date, float](float), defaultdict[date, float](float), {}
    for rows in history.by_month(months):
        (starts_us, stops_us), is_kept = spells_us(rows), ~np.isnan(rows["power_w"].to_numpy())
        day, last_day = day_of(starts_us[0] / 1e6, zone), day_of((stops_us[-1] - 1) / 1e6, zone)
        while day <= last_day:
            start_us, stop_us = (10**6 * at for at in day_span_s(day, zone))
            own = slice(stops_us.searchsorted(start_us, "right"), starts_us.searchsorted(stop_us))
            if len(ends_us := stops_us[own].clip(max=stop_us)):
                lengths_us = ends_us - starts_us[own].clip(start_us)
                read_s[day] += lengths_us.sum() / 1e6
                kept_s[day] += lengths_us[is_kept[own]].sum() / 1e6
                last_s[day] = ends_us[-1] / 1e6
            day += ONE_DAY
    last_whole_day = None
    for day, seconds in read_s.items():
        last_whole_day = day if seconds >= WHOLE_DAY_S else last_whole_day
        channels = {METER_CHANNEL: ChannelDay(seconds, kept_s[day], 0, 0, {})}
        memory = {METER_CHANNEL: [SensorMemory(last_s[day], zone, last_whole_day)]}
        yield SiteDay(day, day_span_s(day, zone), channels, [], memory, False)
