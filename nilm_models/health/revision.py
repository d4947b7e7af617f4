"""Judges again the days of a site whose measurements have changed, and those that depend on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import NamedTuple

from nilm_etl.core.spans import hull
from nilm_etl.parsing.dates import DAY_S, ONE_DAY
from nilm_models.health.corrections import SpanS
from nilm_models.health.days import judge_day
from nilm_models.health.measurements import SiteMeasurements
from nilm_models.health.records import SiteDay
from nilm_models.health.sensor.tracks import UNDATED, MeasuredHour
from nilm_models.health.state import JudgedDays

_LONGEST_DAY_S = 51 * 3600  # from one zone's midnight to the end of the same date in the farthest other
_READ_AT_ONCE_S = 8 * DAY_S  # about 6 MB a channel


class Revision(NamedTuple):
    day: date
    old: SiteDay | None
    new: SiteDay | None


def days_touched(
    measurements: SiteMeasurements, stored: JudgedDays, spans_s: Iterable[SpanS | None]
) -> dict[date, SpanS]:
    """The days that have samples in these spans, or had. None stands for all time, and for what has none."""
    days: dict[date, SpanS] = {}
    for span_s in spans_s:
        had = stored.since(UNDATED) if span_s is None else stored.within(span_s)
        for day, bounds in (*measurements.days(span_s).items(), *((it.day, it.span_s) for it in had)):
            days[day] = hull(bounds, days.get(day, bounds))
    return days


def revise(measurements: SiteMeasurements, stored: JudgedDays, days: dict[date, SpanS]) -> list[Revision]:
    """Each day is a function of its own samples, the next day's, and the memory that it is handed.

    So the result is that of one run over everything, in whatever order the files came.
    """
    days, revisions = dict(days), []
    for day in [day for day in days if day != UNDATED]:
        if (previous := stored.get(day - ONE_DAY)) and previous.looks_ahead:
            days.setdefault(previous.day, previous.span_s)
    reader = _Reader(measurements, days)
    while days:
        day = min(days)
        old = stored.get(day)
        span_s = hull(days[day], old.span_s) if old else days[day]
        next_hours = partial(reader.hours, (span_s[0], span_s[1] + _LONGEST_DAY_S))
        hours = reader.hours(None if day == UNDATED else span_s)
        new = judge_day(day, hours, stored.before(day), measurements.corrections, next_hours)
        del days[day]
        if new == old:
            continue
        stored.put(day, new)
        revisions.append(Revision(day, old, new))
        hands_on_change = day != UNDATED and (old and old.memory) != (new and new.memory)
        if hands_on_change and (following := next(stored.since(day + ONE_DAY), None)):
            days.setdefault(following.day, following.span_s)
    return revisions


@dataclass
class _Reader:
    """Reads ahead as far as the days that are waiting."""

    measurements: SiteMeasurements
    waiting: dict[date, SpanS]
    _span_s: SpanS = (0, 0)
    _hours: Sequence[MeasuredHour] = ()

    def hours(self, span_s: SpanS | None) -> list[MeasuredHour]:
        if span_s is None:
            return self.measurements.undated_hours()
        if hull(span_s, self._span_s) != self._span_s:
            stops_s = (stop_s for _, stop_s in self.waiting.values() if stop_s <= span_s[0] + _READ_AT_ONCE_S)
            self._span_s = span_s[0], max([span_s[1], *stops_s])
            self._hours = self.measurements.hours(self._span_s)
        return [it for it in self._hours if span_s[0] < it.span_s[1] and it.span_s[0] < span_s[1]]
