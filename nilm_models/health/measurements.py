"""A site's measurements on the corrected clock."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.spans import hull, union
from nilm_etl.mains import decode
from nilm_etl.parsing.dates import DAY_S, ONE_DAY
from nilm_models.health.corrections import Correction, SpanS, possible_shifts_s, shifts_s
from nilm_models.health.moments import day_of, day_span_s, named_zone
from nilm_models.health.sensor.tracks import UNDATED, MeasuredHour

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
    *("v_rms", "i_rms", "harmonics", "steps", "supply", "crossing_s", "frequency_hz"),
)
# No start time can lie outside these, whatever it is moved by.
ALL_TIME_S = (-4e9, 1e10)


class Fetch(Protocol):
    """As `Lake.measurements`, for one site."""

    def __call__(
        self,
        start: datetime | None,
        stop: datetime | None,
        columns: Sequence[str] | None,
        *,
        undated: bool = ...,
    ) -> pa.Table: ...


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

    def undated_rows(self, columns: Sequence[str] | None) -> pa.Table:
        return self.fetch(None, None, columns, undated=True)

    def hours(self, span_s: SpanS | None) -> list[MeasuredHour]:
        return _decoded(*self.rows(span_s, JUDGED_COLUMNS))

    def undated_hours(self) -> list[MeasuredHour]:
        return _decoded(*self._moved(self.undated_rows(JUDGED_COLUMNS)))

    def corrected_end_s(self, last: datetime) -> float:
        """Where the rows that were recorded last now end."""
        rows, _ = self._moved(self.fetch(last - timedelta(seconds=1), last, PLACE_COLUMNS))
        return (pc.max(rows["stop"]).as_py() or last).timestamp()

    def days(self, span_s: SpanS | None) -> dict[date, SpanS]:
        return self.days_of(self.rows(span_s, PLACE_COLUMNS)[0])

    @staticmethod
    def days_of(rows: pa.Table) -> dict[date, SpanS]:
        """The days in which these rows lie, each with its start and end."""
        days: dict[date, SpanS] = {}
        for row in decode(rows.select(["start", "stop", "timezone"])):
            if row.start_s is None or row.stop_s is None:
                days[UNDATED] = (0.0, 0.0)
                continue
            zone = named_zone(row.timezone)
            day = day_of(row.start_s, zone)
            while (bounds := day_span_s(day, zone))[0] < row.stop_s:
                days[day] = hull(bounds, days.get(day, bounds))
                day += ONE_DAY
        return days

    def _moved(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray]:
        if not any(it.action == "shift" for it in self.corrections):
            return rows, np.zeros((len(self.corrections), len(rows)))
        moves = shifts_s(rows, self.corrections)
        total = pa.array(np.rint(moves.sum(axis=0) * 1e6).astype("timedelta64[us]"))
        for name in ("start", "stop"):
            rows = rows.set_column(rows.column_names.index(name), name, pc.add(rows[name], total))
        return rows, moves


def _decoded(rows: pa.Table, moves: np.ndarray) -> list[MeasuredHour]:
    return list(map(MeasuredHour, keys_of(rows), decode(rows), moves.T))


def merged(spans_s: Iterable[SpanS], within_s: float = DAY_S) -> list[SpanS]:
    """Spans that lie close together are joined, as one read costs less than many."""
    return union(spans_s, within_s)


def keys_of(rows: pa.Table) -> list[str]:
    """Within one source a recording's name tells it apart, but a lake holds many sources."""
    return rows["recording_key" if "recording_key" in rows.column_names else "recording"].to_pylist()


def as_time(time_s: float) -> datetime:
    return datetime.fromtimestamp(min(max(time_s, ALL_TIME_S[0]), ALL_TIME_S[1]), UTC)
