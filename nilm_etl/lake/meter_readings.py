"""The mains of sites whose meters give only watts. The lake is its only copy, so each file is kept twice.

A site has a file for each month in which readings start. Write them only under the lake's lock.
"""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake.site_tables import (
    HOLDING,
    SITES,
    SPARE_SUFFIX,
    read_kept,
    site_folder,
    write_kept,
    write_table,
)

INDEX = f"{SITES}/readings.parquet"  # each site's first and last reading, so that a fleet is listed at once
FILES_READ = f"{SITES}/state-files-read.parquet"  # digests. Without it, all files are read again
STATE = "state-readings.json"  # in a site's folder. Without it, the site is worked out afresh
LONGEST_S = 3600  # longer readings, spread over their minutes, would be given the wrong prices
BRIDGED_S = 2 * LONGEST_S  # what a register counted between two files is spread over a gap this long

SCHEMA = pa.schema(
    {
        "time": UTC_TIME,
        "stop": UTC_TIME,
        "power_w": pa.float32(),
        "interval_s": pa.float32(),  # the usual one of its file
        "timezone": pa.string(),
        "opening_wh": pa.float64(),  # a register's count, before the first reading of a file
        "closing_wh": pa.float64(),  # and after its last
    }
)
_INDEX_SCHEMA = pa.schema({"site": pa.string(), "first": UTC_TIME, "last": UTC_TIME})
_ENCODING = {  # regular times then take next to no room
    "column_encoding": dict.fromkeys(("time", "stop"), "DELTA_BINARY_PACKED"),
    "use_dictionary": ["power_w", "interval_s", "timezone"],
}
_US = 10**6
_SEAM_SHARE = 0.9  # of an interval. A shorter gap between two files is a logger's jitter
_MOST_BRIDGED_W = 100_000  # more than a home draws, so the meter was changed between two files


class ReadingsSpan(NamedTuple):
    first: datetime
    last: datetime

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        return cls(rows["time"][0].as_py().astimezone(UTC), rows["stop"][-1].as_py().astimezone(UTC))

    def joined(self, other: "ReadingsSpan | None") -> "ReadingsSpan":
        return ReadingsSpan(min(self.first, other.first), max(self.last, other.last)) if other else self


def read_index(storage: Storage) -> dict[str, ReadingsSpan]:
    rows = read_kept(storage, INDEX)
    return {it["site"]: ReadingsSpan(it["first"], it["last"]) for it in rows.to_pylist()} if rows else {}


def write_index(storage: Storage, spans: dict[str, ReadingsSpan]) -> None:
    rows = [{"site": site, **span._asdict()} for site, span in sorted(spans.items())]
    write_kept(storage, INDEX, pa.Table.from_pylist(rows, _INDEX_SCHEMA))


def unlist(storage: Storage, sites: list[str]) -> None:
    if (spans := read_index(storage)) or storage.exists(INDEX):
        write_index(storage, {site: span for site, span in spans.items() if site not in sites})


def folder_of(site: str | None) -> str:
    return f"{site_folder(site)}/readings"


def months_of(storage: Storage, site: str | None) -> list[np.datetime64]:
    names = (name for name in storage.children(folder_of(site)) if name.endswith(".parquet"))
    return sorted({np.datetime64(name.removesuffix(SPARE_SUFFIX).removesuffix(".parquet")) for name in names})


def read_month(storage: Storage, site: str, month: np.datetime64) -> pa.Table:
    return read_kept(storage, f"{folder_of(site)}/{month}.parquet") or SCHEMA.empty_table()


def read_readings(storage: Storage, site: str, start_s: float, stop_s: float) -> pa.Table:
    """In order, those that overlap this span of Unix seconds."""
    months = _read_months(storage, site, start_s - BRIDGED_S, stop_s + BRIDGED_S)
    rows = _bridged(pa.concat_tables([SCHEMA.empty_table(), *months.values()]))
    starts_us, stops_us = spells_us(rows)
    return rows.filter((stops_us > start_s * _US) & (starts_us < stop_s * _US))


def _bridged(rows: pa.Table) -> pa.Table:
    """With a reading for the time from one file's last count of a register to the next file's first."""
    if rows["closing_wh"].null_count == len(rows):
        return rows
    starts_us, stops_us = spells_us(rows)
    gaps_s = (starts_us[1:] - stops_us[:-1]) / _US
    used_wh = rows["opening_wh"].to_numpy()[1:] - rows["closing_wh"].to_numpy()[:-1]
    power_w = used_wh * 3600 / np.where((gaps_s > 0) & (gaps_s <= BRIDGED_S), gaps_s, np.nan)
    at = np.flatnonzero((power_w >= 0) & (power_w <= _MOST_BRIDGED_W))
    before, unknown = rows.take(at), pa.nulls(len(at), pa.float64())
    columns = [stops_us[at], starts_us[at + 1], power_w[at], before["interval_s"], before["timezone"]]
    return pa.concat_tables([rows, pa.table([*columns, unknown, unknown], schema=SCHEMA)]).sort_by("time")


def add_readings(storage: Storage, site: str, new: pa.Table) -> list[ReadingsSpan]:
    """They replace what the lake has of their time, which is held. Returns the spans that changed."""
    span = ReadingsSpan.of(new)
    stored = _read_months(storage, site, span.first.timestamp(), span.last.timestamp() + LONGEST_S)
    old = pa.concat_tables([SCHEMA.empty_table(), *stored.values()])
    if len(contradicted(old, new)):  # a file that only fills the time between two others replaces nothing
        _hold(storage, site, contradicted(_bridged(old), new))
    rows = overlaid(old, new)
    months, changed = spells_us(rows)[0].view("M8[us]").astype("M8[M]"), []
    for month in np.unique(months):
        own = rows.filter(months == month)
        if month not in stored or not own.equals(stored[month]):
            write_kept(storage, f"{folder_of(site)}/{month}.parquet", own, **_ENCODING)
            changed = [span]
    return changed


def _hold(storage: Storage, site: str, rows: pa.Table) -> None:
    if len(rows):
        write_table(storage, f"{site_folder(site)}/{HOLDING}/{time.time_ns()}.parquet", rows, **_ENCODING)


def contradicted(old: pa.Table, new: pa.Table) -> pa.Table:
    """The old readings for whose time `new` says something else. Both are in order."""
    if not len(new):
        return new
    (old_starts, old_stops), (new_starts, new_stops) = spells_us(old), spells_us(new)
    first = new_stops.searchsorted(old_starts, "right").clip(max=len(new) - 1)
    is_overlapped = (new_starts[first] < old_stops) & (new_stops[first] > old_starts)
    is_same = (new_starts[first] == old_starts) & (new_stops[first] >= old_stops)
    is_same &= new["power_w"].to_numpy()[first] == old["power_w"].to_numpy()
    differing = is_overlapped & ~is_same
    # A logger's last reading may reach a little into the next file.
    is_seam = differing.sum() == 1 and (new_starts[0] > (old_starts + old_stops)[differing] // 2).all()
    return old[:0] if is_seam else old.filter(differing)


def overlaid(old: pa.Table, new: pa.Table) -> pa.Table:
    """`new`, and whatever part of each old reading lies in none of them. Both are in order."""
    if not len(old):
        return new
    (old_starts, old_stops), (new_starts, new_stops) = spells_us(old), spells_us(new)
    edges = np.unique(np.concatenate([old_starts, old_stops, new_starts, new_stops]))

    def covering(starts: np.ndarray, stops: np.ndarray, first_row: int) -> np.ndarray:
        row = starts.searchsorted(edges[:-1], "right") - 1
        return np.where((row >= 0) & (edges[:-1] < stops[row]), first_row + row, -1)

    owner = np.maximum(covering(old_starts, old_stops, 0), covering(new_starts, new_stops, len(old)))
    changes = np.flatnonzero(np.diff(owner, prepend=-2, append=-2))
    read = owner[changes[:-1]] >= 0
    owner, starts, stops = owner[changes[:-1]][read], edges[changes[:-1]][read], edges[changes[1:]][read]
    rows = pa.concat_tables([old, new]).take(owner)
    is_seam = np.diff(owner >= len(old))
    is_seam &= starts[1:] - stops[:-1] < _SEAM_SHARE * _US * rows["interval_s"].to_numpy()[:-1]
    stops[:-1] = np.where(is_seam, starts[1:], stops[:-1])
    return rows.set_column(0, "time", pa.array(starts, UTC_TIME)).set_column(
        1, "stop", pa.array(stops, UTC_TIME)
    )


def spells_us(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each reading's start and stop, in microseconds since 1970."""
    return rows["time"].cast(pa.int64()).to_numpy(), rows["stop"].cast(pa.int64()).to_numpy()


def move_site(storage: Storage, site: str, to: str) -> None:
    """Where both have readings, those of `to` stand, and the others are held."""
    for month in months_of(storage, site):
        rows = read_month(storage, site, month)
        first, last = (moment.timestamp() for moment in ReadingsSpan.of(rows))
        there = read_readings(storage, to, first, last)
        _hold(storage, to, contradicted(rows, there))
        add_readings(storage, to, overlaid(rows, there) if len(there) else rows)
    for name in storage.files(f"{site_folder(site)}/{HOLDING}"):
        storage.move(name, name.replace(site_folder(site), site_folder(to)))
    if span := (spans := read_index(storage)).pop(site, None):
        write_index(storage, spans | {to: span.joined(spans.get(to))})
    storage.remove_folder(folder_of(site))


def lost_months(storage: Storage, site: str) -> list[str]:
    """The files that the site's last run left, and that are gone along with their spares."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        known = json.loads(storage.read(f"{site_folder(site)}/{STATE}"))["readings"]
        held = {f"{folder_of(site)}/{month}.parquet" for month in months_of(storage, site)}
        return sorted(name for name in known if name not in held and not name.endswith(SPARE_SUFFIX))
    return []


def check_none_lost(storage: Storage, site: str) -> None:
    if lost := lost_months(storage, site):
        raise InputError(f"{lost[0]} is missing: put it back, or run `nilm verify --repair`")


def all_lost_months(storage: Storage) -> list[str]:
    with suppress(InputError):  # a damaged index is reported by itself
        return [name for site in read_index(storage) for name in lost_months(storage, site)]
    return []


def forget_work(storage: Storage, lost: str) -> bool:
    """Have the next run make good this file of the lake, if it is of a site with readings. Says if it is."""
    folder = f"{SITES}/{lost.split('/')[1]}"
    if lost.startswith((f"{folder}/readings/", INDEX.removesuffix("parquet"))):
        storage.remove(FILES_READ)
    elif lost.startswith(SITES) or not storage.children(f"{folder}/readings"):
        return False
    if not lost.startswith(INDEX.removesuffix("parquet")):
        storage.remove(f"{folder}/{STATE}")
    return True


def with_energy_of_readings(energy: pa.Table, stored: pa.Table | None) -> pa.Table:
    """A waveform sensor's energy, and in the minutes that it lacks, the stored rows that came of readings."""
    if stored is None or not len(others := stored.filter(is_of_readings(stored))):
        return energy
    others = others.filter(pc.invert(pc.is_in(others["time"], energy["time"].unique())))
    return pa.concat_tables([energy, others], promote_options="default").sort_by("time")


def is_of_readings(energy: pa.Table) -> np.ndarray:
    if "reading_interval_s" not in energy.column_names:
        return np.zeros(len(energy), bool)
    return energy["reading_interval_s"].is_valid().to_numpy()


def _read_months(storage: Storage, site: str, start_s: float, stop_s: float) -> dict[np.datetime64, pa.Table]:
    """A reading is filed under its start, which may lie in the month before."""
    first, last = (np.datetime64(int(at), "s").astype("M8[M]") for at in (start_s - 2 * LONGEST_S, stop_s))
    return {it: read_month(storage, site, it) for it in months_of(storage, site) if first <= it <= last}
