"""A site's measurements on the corrected clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.mains import decode
from nilm_models.health.corrections import Correction, SpanS, possible_shifts_s, shifts_s
from nilm_models.health.sensor.tracks import UNDATED, Hour, day_of, day_span_s, named_zone

PLACE_COLUMNS = (
    "recording_key",
    "recording",
    "channel",
    "start",
    "stop",
    "offset_s",
    "duration_s",
    "timezone",
)
JUDGED_COLUMNS = (
    *PLACE_COLUMNS,
    *("version", "current_scale", "recorded_s", "clipped_s", "power_w", "reactive_var"),
    *("v_rms", "i_rms", "harmonics", "steps"),
)
# No start time can lie outside these, whatever it is moved by.
ALL_TIME_S = (-4e9, 1e10)

# Gives the rows that overlap a span as they were recorded, or all of them, with these columns or all.
Fetch = Callable[[datetime | None, datetime | None, Sequence[str] | None], pa.Table]


class ShiftedHour(NamedTuple):
    hour: Hour
    later_shifts_s: np.ndarray  # for each correction, how far those after it moved the row


@dataclass(frozen=True)
class SiteMeasurements:
    fetch: Fetch
    corrections: Sequence[Correction] = ()

    def rows(self, span_s: SpanS | None, columns: Sequence[str] | None) -> tuple[pa.Table, np.ndarray]:
        """The rows that overlap a span, or all, and `shifts_s` of them. `columns` has `PLACE_COLUMNS`."""
        if span_s is None:
            return self._moved(self.fetch(None, None, columns))
        found = []
        for total_s in sorted(possible_shifts_s(self.corrections, span_s, backward=True)):
            start, stop = (as_time(at - total_s) for at in span_s)
            rows, moves = self._moved(self.fetch(start, stop, columns))
            wanted = np.isclose(moves.sum(axis=0), total_s, rtol=0, atol=1e-4)
            found.append((rows if wanted.all() else rows.filter(wanted), moves[:, wanted]))
        rows, moves = pa.concat_tables(it for it, _ in found), np.hstack([it for _, it in found])
        if len(found) == 1:
            return rows, moves
        order = pc.sort_indices(rows, [("start", "ascending"), ("channel", "ascending")])
        return rows.take(order), moves[:, order.to_numpy()]

    def hours(self, span_s: SpanS | None) -> list[ShiftedHour]:
        rows, moves = self.rows(span_s, JUDGED_COLUMNS)
        later_s = moves.sum(axis=0) - moves.cumsum(axis=0)
        hours = map(Hour, keys_of(rows), decode(rows))
        return list(map(ShiftedHour, hours, later_s.T))

    def days(self, span_s: SpanS | None) -> dict[date, SpanS]:
        """The days that have samples in a span, each with the times between which those may lie."""
        days: dict[date, SpanS] = {}
        for row in decode(self.rows(span_s, PLACE_COLUMNS)[0]):
            if row.start_s is None or row.stop_s is None:
                days[UNDATED] = (0.0, 0.0)
                continue
            zone = named_zone(row.timezone)
            day = day_of(row.start_s, zone)
            while (bounds := day_span_s(day, zone))[0] < row.stop_s:
                days[day] = hull(bounds, days.get(day, bounds))
                day += timedelta(1)
        return days

    def _moved(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray]:
        if not any(it.action == "shift" for it in self.corrections):
            return rows, np.zeros((len(self.corrections), len(rows)))
        moves = shifts_s(rows, self.corrections)
        total = pa.array(np.rint(moves.sum(axis=0) * 1e6).astype("timedelta64[us]"))
        for name in ("start", "stop"):
            rows = rows.set_column(rows.column_names.index(name), name, pc.add(rows[name], total))
        return rows, moves


def keys_of(rows: pa.Table) -> list[str]:
    """Within one source a recording's name tells it apart, but a lake holds many sources."""
    return rows["recording_key" if "recording_key" in rows.column_names else "recording"].to_pylist()


def hull(one: SpanS, other: SpanS) -> SpanS:
    return min(one[0], other[0]), max(one[1], other[1])


def as_time(time_s: float) -> datetime:
    return datetime.fromtimestamp(min(max(time_s, ALL_TIME_S[0]), ALL_TIME_S[1]), UTC)
