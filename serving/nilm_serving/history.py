"""Pages of a site's history. A page ends at a time, not at a count of rows, so a new night shifts none."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake import site_tables
from nilm_etl.parsing.dates import ONE_DAY, midnight
from nilm_models.disaggregation.tables import LAKE_COLUMNS
from nilm_models.fleet.intervals import ENERGY_SCHEMA, ClockInterval, energy_by_interval
from nilm_models.health.table import SCHEMA as HEALTH_SCHEMA
from nilm_serving.limits import Refusal
from nilm_serving.served_lake import ServedLake

MICROSECOND = timedelta(microseconds=1)

_TRIES = 4  # a run replaces a site's month once, so the second try is nearly always enough


class HistoryPage(NamedTuple):
    rows: pa.Table
    resume: datetime | None  # where the next page starts, if there is one


@dataclass(frozen=True)
class SiteHistory:
    """A site's rows from `start` until `stop`, about `limit` at a time."""

    lake: ServedLake
    site: str
    start: datetime | None
    stop: datetime | None
    zone: tzinfo
    limit: int
    between_months: Callable[[], None]  # may raise, to give the read up

    def energy(self, interval: ClockInterval) -> HistoryPage:
        """`pending` is read first, since a run clears it last."""
        changed = self.lake.pending().filter(pc.field("site") == self.site).drop_null()
        span = (self.lake.storage, self.site, self.start, self.stop)
        rows, more = self._page(
            "energy", ENERGY_SCHEMA, lambda: energy_by_interval(*span, interval, self.zone)
        )
        rows = rows.append_column("pending", pa.array(_overlapping(rows, changed)))
        return HistoryPage(rows, rows["end"][-1].as_py() if more else None)

    def events(self) -> HistoryPage:
        schema = pa.schema(LAKE_COLUMNS["events"])
        rows, more = self._page("events", schema, lambda: self._months("events", self.start, self.stop))
        return HistoryPage(rows, rows["time"][-1].as_py() + MICROSECOND if more else None)

    def health(self) -> HistoryPage:
        """The days that the span touches. The table files each day under its midnight in UTC."""
        start = self.start and midnight(self.start.astimezone(self.zone).date(), UTC)
        stop = self.stop and midnight((self.stop - MICROSECOND).astimezone(self.zone).date() + ONE_DAY, UTC)
        rows, more = self._page("health", HEALTH_SCHEMA, lambda: self._months("health", start, stop))
        return HistoryPage(rows, midnight(rows["day"][-1].as_py() + ONE_DAY, self.zone) if more else None)

    def _months(self, table: str, start: datetime | None, stop: datetime | None) -> Iterator[pa.Table]:
        column = site_tables.TIME_COLUMNS[table]
        for month in site_tables.read_months(self.lake.storage, table, self.site, start, stop):
            yield month.filter(month[column].is_valid()).sort_by(column)

    def _page(
        self, table: str, schema: pa.Schema, read: Callable[[], Iterable[pa.Table]]
    ) -> tuple[pa.Table, bool]:
        """Read again if a file changed meanwhile, so the rows are those that the lake held at one moment."""
        for _ in range(_TRIES):
            self.lake.check_not_moving(self.site)
            before, pieces = self._stamps(table), []
            for piece in read():
                self.between_months()
                pieces.append(piece)
                if sum(map(len, pieces)) > self.limit:
                    break
            if self._stamps(table) == before:
                rows = pa.concat_tables([schema.empty_table(), *pieces], promote_options="permissive")
                count = _rows_in_page(rows[site_tables.TIME_COLUMNS[table]], self.limit)
                return rows[:count], count < len(rows) or len(rows) > self.limit
        raise Refusal(503, "The site's history is being written. Try again in a second.")

    def _stamps(self, table: str) -> dict[str, str]:
        stamps = self.lake.storage.stamps(f"{table}/{site_tables.site_key(self.site)}")
        return {name: stamp for name, stamp in stamps.items() if name.endswith(".parquet")}


def _rows_in_page(times: pa.ChunkedArray, limit: int) -> int:
    """The rows of one time stay together, even if they alone are more than `limit`."""
    if len(times) <= limit:
        return len(times)
    values = _microseconds(times)
    return int(values.searchsorted(values[limit]) or values.searchsorted(values[limit], "right"))


def _overlapping(rows: pa.Table, spans: pa.Table) -> np.ndarray:
    begun = np.sort(_microseconds(spans["start"])).searchsorted(_microseconds(rows["end"]))
    ended = np.sort(_microseconds(spans["stop"])).searchsorted(_microseconds(rows["time"]), "right")
    return begun > ended


def _microseconds(times: pa.ChunkedArray) -> np.ndarray:
    return times.cast(UTC_TIME).cast(pa.int64()).to_numpy()
