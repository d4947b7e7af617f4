"""The `health` table: a row for each site, channel and day, the days on which nothing came included."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any, NamedTuple

import pyarrow as pa

from nilm_etl.parsing.dates import ONE_DAY
from nilm_models.health import sentences
from nilm_models.health.corrections import Correction, is_withdrawn
from nilm_models.health.moments import day_of, day_span_s
from nilm_models.health.records import ChannelDay, SiteDay
from nilm_models.health.sensor.memory import SensorMemory
from nilm_models.health.sensor.tracks import UNDATED

SCHEMA = pa.schema(
    {
        "site": pa.string(),
        "channel": pa.string(),
        "day": pa.date32(),
        "covered_s": pa.float64(),
        "clipped_s": pa.float64(),
        "untrusted_s": pa.float64(),
        "fault": pa.string(),
        "problem": pa.string(),
        "timezone": pa.string(),
        "supply": pa.string(),
    }
)

_LEAST_SILENCE_S = 12 * 3600  # on the newest day. Meters deliver at different hours, and in different zones
_LEAST_GAP_S = 5400  # more than one lost file of an hour
_HABIT = timedelta(7)  # for so long after a whole day, a meter is expected to record all the time


class HealthRow(NamedTuple):
    channel: str
    day: date
    measured: ChannelDay
    timezone: str | None


class AsOf(NamedTuple):
    """A moment in Unix seconds, or a day, which ends in each site's own zone."""

    until: float | date

    def seconds(self, zone: str | None) -> float:
        return day_span_s(self.until, zone)[1] if isinstance(self.until, date) else self.until


def health_rows(
    days: Sequence[SiteDay],
    earlier: SiteDay | None,
    since: date,
    as_of: AsOf,
    corrections: Sequence[Correction] = (),
) -> Iterator[HealthRow]:
    """A site's rows from a day on, in order. `days` are its days with samples from then on."""
    by_day = {it.day: it for it in days}
    if undated := by_day.pop(UNDATED, None):
        yield from (HealthRow(channel, UNDATED, it, None) for channel, it in undated.channels.items())
    memory = earlier.memory if earlier and earlier.day != UNDATED else {}
    last_recorded = max(by_day, default=date.min)
    day = since if memory else min(by_day, default=None)
    while day is not None:
        today, tomorrow = by_day.get(day), by_day.get(day + ONE_DAY)
        before, memory = memory, today.memory if today else memory
        is_due = False
        for channel, (known, *_) in sorted(memory.items()):
            if today and (measured := today.channels.get(channel)):
                if channel in before and tomorrow and channel in tomorrow.channels:
                    measured = _with_gap(measured, before[channel][0], day, channel, corrections)
                yield HealthRow(channel, day, measured, known.timezone)
            elif day < min(last_recorded, date.today()) or _is_due(known, day, as_of):
                is_due = True
                if not is_withdrawn(channel, day_span_s(day, known.timezone), corrections):
                    problems = {"missing": sentences.missing(known.delivered_to_s or 0, known.timezone)}
                    yield HealthRow(channel, day, ChannelDay(0, 0, 0, 0, problems), known.timezone)
        day = day + ONE_DAY if is_due or day <= last_recorded else None


def as_table(site: str | None, rows: Sequence[HealthRow]) -> pa.Table:
    return pa.Table.from_pylist([_cells(site, row) for row in rows], SCHEMA)


def _cells(site: str | None, row: HealthRow) -> dict[str, Any]:
    return vars(row.measured) | {
        "site": site,
        "channel": row.channel,
        "day": None if row.day == UNDATED else row.day,
        "fault": ",".join(row.measured.problems) or None,
        "problem": " ".join(row.measured.problems.values()) or None,
        "timezone": row.timezone,
    }


def _is_due(known: SensorMemory, day: date, as_of: AsOf) -> bool:
    until_s = as_of.seconds(known.timezone)
    newest = day_of(until_s - 1e-3, known.timezone)
    return day < newest or (day == newest and until_s - (known.delivered_to_s or 0) >= _LEAST_SILENCE_S)


def _with_gap(
    measured: ChannelDay, before: SensorMemory, day: date, channel: str, corrections: Sequence[Correction]
) -> ChannelDay:
    start_s, stop_s = day_span_s(day, before.timezone)
    lacking_s = stop_s - start_s - measured.delivered_s
    records_all_day = before.last_whole_day is not None and day - before.last_whole_day <= _HABIT
    if (
        not records_all_day
        or lacking_s < _LEAST_GAP_S
        or is_withdrawn(channel, (start_s, stop_s), corrections)
    ):
        return measured
    return replace(measured, problems=measured.problems | {"gap": sentences.gap(lacking_s)})
