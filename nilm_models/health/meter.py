"""A meter's stored readings, with the corrections that users have made to them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa

from nilm_etl.core.spans import union
from nilm_etl.core.storage import Storage
from nilm_etl.lake.meter_readings import (
    SCHEMA,
    STATE,
    months_of,
    overlaid,
    read_month,
    read_readings,
    spells_us,
)
from nilm_etl.lake.site_tables import site_folder
from nilm_models.health.corrections import METER_CHANNEL, Correction, SpanS, in_force, possible_shifts_s
from nilm_models.health.moments import month_span_s


@dataclass(frozen=True)
class MeterHistory:
    storage: Storage
    site: str
    corrections: Sequence[Correction]

    @classmethod
    def of(cls, storage: Storage, site: str) -> Self:
        return cls(storage, site, [it for it in in_force(storage, site) if it.channel == METER_CHANNEL])

    def read(self, start_s: float, stop_s: float) -> pa.Table:
        """In order, the readings that overlap this span on the corrected clock. Withdrawn ones are NaN.

        Where a shift brings readings to a time that had others, those others stand.
        """
        if not self.corrections:
            return read_readings(self.storage, self.site, start_s, stop_s)
        groups = []
        for total_s in sorted(possible_shifts_s(self.corrections, (start_s, stop_s), backward=True)):
            stored = read_readings(self.storage, self.site, start_s - total_s, stop_s - total_s)
            rows, moves_s = self._corrected(stored)
            if (own := np.isclose(moves_s.sum(axis=0), total_s, rtol=0, atol=1e-4)).any():
                last_shift = np.flatnonzero(moves_s[:, own].any(axis=1)).max(initial=-1)
                groups.append((last_shift, rows.filter(own)))
        groups.sort(key=lambda group: -group[0])
        return reduce(overlaid, (rows for _, rows in groups), SCHEMA.empty_table())

    def months(self) -> list[np.datetime64]:
        """In order, those in which a reading may start, on the corrected clock."""
        spans_s = self.moved(list(map(month_span_s, months_of(self.storage, self.site))))
        bounds = (np.array(spans_s, int).reshape(-1, 2) - [0, 1]).astype("M8[s]").astype("M8[M]")
        return sorted({month for first, last in bounds for month in np.arange(first, last + 1)})

    def by_month(self, months: Sequence[np.datetime64]) -> Iterator[pa.Table]:
        """The readings that start in each of these months, if any do."""
        for month in months:
            rows = self.read(*month_span_s(month))
            if len(rows := rows.filter(spells_us(rows)[0].view("M8[us]") >= month)):
                yield rows

    def moved(self, spans_s: Sequence[SpanS]) -> list[SpanS]:
        """Where the readings that were stored for these spans may lie now."""
        return union(
            (
                (start_s + shift_s, stop_s + shift_s)
                for start_s, stop_s in spans_s
                for shift_s in possible_shifts_s(self.corrections, (start_s, stop_s))
            ),
            0,
        )

    def corrected_end_s(self, last: datetime) -> float:
        """Where the reading that ended at `last` now ends, or 0 if it is withdrawn."""
        last_s = last.timestamp()
        if not self.corrections:
            return last_s
        rows, _ = self._corrected(read_readings(self.storage, self.site, last_s - 1, last_s))
        return (spells_us(rows)[1][~np.isnan(rows["power_w"].to_numpy())] / 1e6).max(initial=0)

    def zone(self) -> str | None:
        """That of the newest reading."""
        newest = months_of(self.storage, self.site)[-1]
        return read_month(self.storage, self.site, newest)["timezone"][-1].as_py()

    def _corrected(self, rows: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """Those that start in a span are corrected. Returns also how far each correction moved each."""
        starts_us, stops_us = spells_us(rows)
        moves_s, (gain, sign) = np.zeros((len(self.corrections), len(rows))), np.ones((2, len(rows)))
        start_s = starts_us / 1e6
        for move_s, correction in zip(moves_s, self.corrections, strict=True):
            first_s, stop_s = correction.span_s
            inside = (start_s >= first_s) & (start_s < stop_s)
            if correction.action == "shift":
                move_s[inside] = correction.value
                start_s += move_s
            elif correction.action == "polarity":
                sign[inside] = correction.value
            else:
                gain[inside] *= correction.value if correction.action == "scale" else np.nan
        moved_us = np.rint(moves_s.sum(axis=0) * 1e6).astype(np.int64)
        power_w = rows["power_w"].to_numpy() * gain * sign
        columns = [starts_us + moved_us, stops_us + moved_us, power_w.astype(np.float32), *rows.columns[3:]]
        return pa.table(columns, schema=SCHEMA), moves_s


def has_new_corrections(storage: Storage, site: str) -> bool:
    """Whether a meter's energy was worked out before its corrections last changed."""
    try:
        made_with = json.loads(storage.read(f"{site_folder(site)}/{STATE}"))["made_with"]
    except (FileNotFoundError, ValueError, KeyError):  # it has no energy yet, or all of it is due anyway
        return False
    _method, _model, *applied = made_with.split(" ")
    return applied != [it.id for it in MeterHistory.of(storage, site).corrections]
