"""What users have said of a span of a site's history. It is applied as the measurements are read."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake.site_tables import read_kept, site_folder, write_kept
from nilm_etl.parsing.dates import DAY_S
from nilm_models.reports.wording import duration

Action = Literal["scale", "polarity", "shift", "withdraw", "trust"]
SpanS = tuple[float, float]  # Unix seconds

METER_CHANNEL = "readings"  # stands for a meter that gives only watts, here and in the table `health`
LONGEST_RECORDING_S = 50 * DAY_S  # the limit on a file, at the lowest sample rate

_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "site": pa.string(),
        "channel": pa.string(),
        "start": UTC_TIME,
        "end": UTC_TIME,
        "action": pa.string(),
        "value": pa.float64(),
        "note": pa.string(),
        "made": UTC_TIME,
        "undone": UTC_TIME,
        "current_scales": pa.list_(pa.float64()),
        "timezones": pa.list_(pa.string()),
        "overlap_s": pa.float64(),
    }
)


@dataclass(frozen=True)
class Correction:
    """One correction of a site's history.

    Attributes
    ----------
    id : str
        Names it to `undo_correction`.
    site, channel : str or None
        Without a channel, it holds for all of the site's.
    start, end : datetime or None
        In UTC, on the clock as the earlier corrections left it. None leaves that side open.
    action : {"scale", "polarity", "shift", "withdraw", "trust"}
        What it does to the span.
    value : float or None
        The factor; 1 for a normal and -1 for a reversed clamp; or the seconds added to the clock.
    note : str or None
        The user's reason.
    made, undone : datetime or None
        When it was made, and when it was undone, if it was.
    current_scales, timezones : list
        The settings with which the span had been read. Files that are read again with others have been
        mended at the source, so a scale, polarity or shift does not apply to them.
    overlap_s : float
        Of a shift: for how many seconds it brought samples to times that had others, when it was made.
    """

    id: str
    site: str | None
    channel: str | None
    start: datetime | None
    end: datetime | None
    action: Action
    value: float | None
    note: str | None
    made: datetime
    undone: datetime | None = None
    current_scales: list[float | None] = field(default_factory=list)
    timezones: list[str | None] = field(default_factory=list)
    overlap_s: float = 0.0

    def __str__(self) -> str:
        what = {
            "scale": f"{'power' if self.channel == METER_CHANNEL else 'current'} times {self.value or 0:g}",
            "polarity": f"the clamp is {'normal' if self.value == 1 else 'reversed'}",
            "shift": f"clock moved by {self.value or 0:+.10g} s",
            "withdraw": "withdrawn",
            "trust": "the sensor is sound",
        }[self.action]
        start, end = (it and f"{it:%Y-%m-%d %H:%M:%S} UTC" for it in (self.start, self.end))
        channel = "" if self.channel is None else f", channel {self.channel}"
        remarks = "".join(f" ({it})" for it in (self.note, self.undone and "undone") if it)
        span = f"from {start or 'the beginning'} {f'until {end}' if end else 'on'}"
        line = f"{self.id}  {self.site or 'the unnamed site'}{channel}, {span}: {what}{remarks}"
        return line if self.undone or not self.overlap_s else f"{line}\n  {self._warning()}"

    def _warning(self) -> str:
        outcome = "those stand" if self.channel == METER_CHANNEL else "both are booked, and marked untrusted"
        return (
            f"Warning: it moves {duration(self.overlap_s)} onto times that have other data, where {outcome}. "
            f"If the span or the shift is wrong, run `nilm correct --undo {self.id}`."
        )

    @property
    def span_s(self) -> SpanS:
        return (
            self.start.timestamp() if self.start else -math.inf,
            self.end.timestamp() if self.end else math.inf,
        )

    def is_for(self, channel: str) -> bool:
        return self.channel in (None, channel)


def read_corrections(storage: Storage, site: str | None) -> list[Correction]:
    """In the order in which they were made, with those that were undone."""
    rows = read_kept(storage, _file(site))
    return sorted((Correction(**row) for row in rows.to_pylist()), key=lambda it: it.made) if rows else []


def write_corrections(storage: Storage, site: str | None, corrections: Iterable[Correction]) -> None:
    write_kept(storage, _file(site), pa.Table.from_pylist(list(map(asdict, corrections)), _SCHEMA))


def in_force(storage: Storage, site: str | None) -> list[Correction]:
    return [it for it in read_corrections(storage, site) if not it.undone]


def _file(site: str | None) -> str:
    return f"{site_folder(site)}/corrections.parquet"


def shifts_s(rows: pa.Table, corrections: Sequence[Correction]) -> np.ndarray:
    """How far each correction moves each row, of shape (corrections, rows). A recording moves as a whole."""
    began_s = (
        pc.fill_null(rows["start"].cast(pa.int64()).cast(pa.float64(), safe=False), math.nan).to_numpy() / 1e6
    )
    began_s = np.round(began_s - rows["offset_s"].to_numpy(), 3)
    settings = list(zip(rows["channel"].to_pylist(), rows["timezone"].to_pylist(), strict=True))
    moves = np.zeros((len(corrections), len(rows)))
    for move, correction in zip(moves, corrections, strict=True):
        if correction.action == "shift":
            fits = [correction.is_for(channel) and zone in correction.timezones for channel, zone in settings]
            start_s, stop_s = correction.span_s
            move[np.array(fits, bool) & (began_s >= start_s) & (began_s < stop_s)] = correction.value
            began_s += move
    return moves


def possible_shifts_s(
    corrections: Sequence[Correction], span_s: SpanS, *, backward: bool = False
) -> set[float]:
    """The totals by which rows in a span may be moved, or with `backward`, may have been moved into it."""
    totals, sign = {0.0}, -1 if backward else 1
    for correction in corrections[::sign]:
        if correction.action == "shift" and (value := correction.value):
            start_s, stop_s = (at + value * backward for at in correction.span_s)
            totals |= {
                total + value
                for total in totals
                if start_s < span_s[1] + sign * total
                and span_s[0] + sign * total < stop_s + LONGEST_RECORDING_S
            }
    return totals


def is_withdrawn(channel: str, span_s: SpanS, corrections: Sequence[Correction]) -> bool:
    """Whether any of this span is."""
    start_s, stop_s = span_s
    return any(
        it.action == "withdraw" and it.is_for(channel) and it.span_s[0] < stop_s and start_s < it.span_s[1]
        for it in corrections
    )
