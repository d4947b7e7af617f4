"""Where a site's measurements are lost, its tables are all that is left of that time, and so are kept."""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.spans import union
from nilm_etl.lake import Lake
from nilm_etl.lake.meter_readings import is_of_readings
from nilm_etl.lake.site_tables import TIME_COLUMNS, read_site
from nilm_models.disaggregation.lake_days import INTERVAL_S
from nilm_models.health.corrections import SpanS, in_force, possible_shifts_s

_LEAST_S = 1.0  # a recording's measurements begin and end within this of its samples


class LostMains:
    """`spans_s` are the whole minutes of a site that have lost measurements, on the corrected clock."""

    def __init__(self, lake: Lake, site: str | None) -> None:
        self._storage, self._site, lost_s = lake.storage, site, list(_unmeasured_s(lake, site))
        self._corrections = in_force(lake.storage, site) if lost_s else []
        self.spans_s = union(
            _whole_minutes(start_s + shift_s, stop_s + shift_s)
            for start_s, stop_s in lost_s
            for shift_s in possible_shifts_s(self._corrections, (start_s, stop_s))
        )

    def with_stored(self, name: str, new: pa.Table, start: datetime, stop: datetime) -> pa.Table:
        """New rows of a table for this span, with the stored ones in their place where time is lost."""
        old = read_site(self._storage, name, self._site, start, stop) if self.spans_s else None
        if old is None:
            return new
        withdrawn_s = [it.span_s for it in self._corrections if it.action == "withdraw" and not it.channel]
        kept = old.filter(_within(old, self.spans_s) & ~_within(old, withdrawn_s) & ~is_of_readings(old))
        replaced = _within(new, [span_s for span_s in self.spans_s if _within(kept, [span_s]).any()])
        if name == "runs":  # what is left of a kept run is found again, cut short at the gap
            is_cut = ~pc.and_(new["start_seen"], new["stop_seen"]).to_numpy()
            replaced |= is_cut & _within(new, list(zip(*_times_s(kept), strict=True)))
        if name == "energy":  # a correction cannot reach these rows, and may be newer than they are
            corrected_s = [it.span_s for it in self._corrections if it.action != "trust"]
            trusted = pc.and_(kept["trusted"], pa.array(~_within(kept, corrected_s), pa.bool_()))
            kept = kept.set_column(kept.column_names.index("trusted"), "trusted", trusted)
        return pa.concat_tables([new.filter(~replaced), kept]).sort_by(TIME_COLUMNS[name])


def _unmeasured_s(lake: Lake, site: str | None) -> Iterator[SpanS]:
    """A recording may have lost only its features, or its time may have come again in other files."""
    for entry in lake.incomplete_mains:
        if entry.site == site and (start := entry.start_time):
            stop = start + timedelta(seconds=entry.seconds or 0)
            rows = lake.measurements(site, start, stop, ["channel", "start", "stop"])
            for channel in (entry.channels or "").split(","):
                measured_s = union(zip(*_times_s(rows.filter(pc.field("channel") == channel)), strict=True))
                edges_s = np.reshape([start.timestamp(), *np.ravel(measured_s), stop.timestamp()], (-1, 2))
                yield from (
                    (low_s, high_s) for low_s, high_s in edges_s.tolist() if high_s - low_s > _LEAST_S
                )


def _whole_minutes(start_s: float, stop_s: float) -> SpanS:
    return start_s // INTERVAL_S * INTERVAL_S, math.ceil(stop_s / INTERVAL_S) * INTERVAL_S


def _times_s(rows: pa.Table) -> list[np.ndarray]:
    """Each row's start and stop. An event or a minute counts as a moment."""
    names = ("time", "time") if "time" in rows.column_names else ("start", "stop")
    return [rows[name].cast(pa.int64()).to_numpy() / 1e6 for name in names]


def _within(rows: pa.Table, spans_s: list[SpanS]) -> np.ndarray:
    """Whether each row holds any of the spans' time."""
    (starts_s, stops_s), (lows_s, highs_s) = _times_s(rows), np.reshape(union(spans_s), (-1, 2)).T
    return highs_s.searchsorted(starts_s, "right") < lows_s.searchsorted(stops_s, "right")
