"""A site's days, worked out from a lake's measurements. Nothing is written."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.spans import union
from nilm_etl.lake import Lake
from nilm_etl.mains.steps import MIN_STEP_W
from nilm_etl.parsing.dates import DAY_S
from nilm_models.disaggregation.engine import hours
from nilm_models.disaggregation.engine.circuits import without_corrected
from nilm_models.disaggregation.engine.columns import as_results, as_time
from nilm_models.disaggregation.engine.days import REACH_DAYS, Day, days_of, days_touched
from nilm_models.disaggregation.engine.naming import LoadNumberer, Namer
from nilm_models.disaggregation.results import Event
from nilm_models.health import checked_measurements

INTERVAL_S = 60


def site_days(lake: Lake, site: str | None, namer: Namer, days: range) -> list[Day]:
    """Those of these days, counted from 1970, that have mains. Ask for at most a month."""
    first, stop = (as_time(day * DAY_S) for day in (days.start - REACH_DAYS, days.stop + REACH_DAYS))
    read = hours.read_hours(partial(checked_measurements, lake, site, first, stop))
    current = without_corrected(read, lambda hour: _arrivals(lake)[hour.row.recording_key])
    return list(days_of(current, namer, interval_s=INTERVAL_S, min_step_w=MIN_STEP_W, only=days))


def site_events(lake: Lake, site: str | None, spans: Iterable[range]) -> list[Event]:
    """With their waves, which the lake's table lacks."""
    namer = LoadNumberer()
    days = (day for span in spans for month in by_month(span) for day in site_days(lake, site, namer, month))
    return [event for day in days for event in as_results(Event, day.events, site)]


def site_timezone(lake: Lake, site: str | None) -> str | None:
    """That of its newest mains."""
    last = lake.mains_spans().get(site, (None, None))[1]
    start = last and as_time(last.timestamp() - DAY_S)
    zones = lake.measurements(site, start, columns=["start", "timezone"]).sort_by("start")["timezone"]
    return zones[-1].as_py() if len(zones) else None


def recorded_days(lake: Lake, site: str | None, first: int | None = None) -> list[range]:
    """The days, from `first` on, in which the site has mains."""
    start = None if first is None else as_time(first * DAY_S)
    rows = checked_measurements(lake, site, start, None, columns=["start", "stop"])
    rows = rows.filter(pc.is_valid(rows["start"]))
    starts_s, stops_s = (rows[name].cast(pa.int64()).to_numpy() / 1e6 for name in ("start", "stop"))
    touched = set(map(days_touched, starts_s.tolist(), stops_s.tolist()))
    return joined(days if first is None else range(max(days.start, first), days.stop) for days in touched)


def joined(spans: Iterable[range]) -> list[range]:
    return [range(*span) for span in union((days.start, days.stop) for days in spans if days)]


def month_start(day: int, later: int = 0) -> int:
    month = np.datetime64(day, "D").astype("datetime64[M]") + later
    return int(month.astype("datetime64[D]").astype(int))


def by_month(days: range) -> Iterator[range]:
    """A month's measurements fit in memory, and each table has a file for it."""
    while days:
        count = month_start(days.start, later=1) - days.start
        yield days[:count]
        days = days[count:]


@lru_cache(maxsize=1)
def _arrivals(lake: Lake) -> dict[str | None, float]:
    """When each recording was ingested. It is read only if some circuit was delivered twice."""
    recordings = lake.recordings(["recording_key", "ingested_at"])
    return dict(
        zip(recordings["recording_key"], (at.timestamp() for at in recordings["ingested_at"]), strict=True)
    )
