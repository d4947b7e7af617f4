"""The tables that are worked out from a site's mains, with a file for each site and month.

They lie outside the ledger, since they can be worked out again. Each file is replaced in one step, so a
query sees all of a month as it was or all of it as it is. Write them only under the lake's lock.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nilm_etl.batch.identity import digest
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME

SITES = "sites"
HOLDING = "holding"  # in a site's folder: a meter's readings that were replaced
SPARE_SUFFIX = ".spare.parquet"
TIME_COLUMNS = {"energy": "time", "events": "time", "runs": "start", "health": "day"}


def site_key(site: str | None) -> str:
    """The name of a site's folders. A site's own name is never part of a path."""
    return "unnamed" if site is None else digest(site)


def site_folder(site: str | None) -> str:
    """Holds what users said of a site, as `NAME.parquet`, and what can be worked out again, as `state*`."""
    return f"{SITES}/{site_key(site)}"


def unknown_site(storage: Storage, name: str, sites: Iterable[str | None]) -> InputError:
    """The error for a site that the user has named, and that is none of the lake's `sites`."""
    near = get_close_matches(name, [site for site in sites if site is not None], n=1, cutoff=0.4)
    guess = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"{storage} has no site {name!r}.{guess} `nilm status` lists its sites")


def is_users_file(name: str) -> bool:
    """Whether this file of a lake holds what users said of a site."""
    is_passing = "/state" in name or f"/{HOLDING}/" in name
    return name.startswith(f"{SITES}/") and name.endswith(".parquet") and not is_passing


def forget_state(storage: Storage, site: str | None) -> None:
    """Have the next run work the site out again from its measurements."""
    for name in storage.files(site_folder(site)):
        if name.removeprefix(f"{site_folder(site)}/").startswith("state"):
            storage.remove(name)


def read_site(
    storage: Storage,
    table: str,
    site: str | None,
    start: datetime | None = None,
    stop: datetime | None = None,
    columns: Sequence[str] | None = None,
) -> pa.Table | None:
    """A site's rows of a table from `start` until `stop`, or None if it has no file in that span."""
    months = list(read_months(storage, table, site, start, stop, columns))
    return pa.concat_tables(months) if months else None


def read_months(
    storage: Storage,
    table: str,
    site: str | None,
    start: datetime | None = None,
    stop: datetime | None = None,
    columns: Sequence[str] | None = None,
    coded: Sequence[str] | None = None,
) -> Iterator[pa.Table]:
    """As `read_site`, a month at a time and in order. The `coded` columns come as dictionaries."""
    read = columns and list(dict.fromkeys([*columns, TIME_COLUMNS[table]]))
    for name in month_files(storage, table, site, start, stop):
        with suppress(FileNotFoundError):  # a run has just emptied that month
            rows = read_table(storage, name, read, coded)
            if (start or stop) and not (inside := _within(rows, table, start, stop)).all():
                rows = rows.filter(inside)
            yield rows.select(columns or rows.column_names)


def replace_span(
    storage: Storage,
    table: str,
    site: str | None,
    rows: pa.Table,
    start: datetime | None = None,
    stop: datetime | None = None,
) -> None:
    """Make `rows` all of a site's rows from `start` until `stop`. They must lie in that span, in order."""
    months = _times(rows, table).astype("datetime64[M]")
    stored = set(month_files(storage, table, site, start, stop))
    arriving = {_month_file(table, site, month): month for month in np.unique(months)}
    for name in sorted(stored | arriving.keys()):
        pieces = [rows.filter(months == arriving[name]) if name in arriving else rows[:0]]
        if name in stored and not _covers(name, start, stop):
            old = read_table(storage, name)
            before = [old.filter(_within(old, table, None, start))] if start else []
            pieces = before + pieces + ([old.filter(_within(old, table, stop, None))] if stop else [])
        if any(map(len, pieces)):
            write_table(storage, name, pa.concat_tables(pieces))
        else:
            storage.remove(name)


def month_files(
    storage: Storage,
    table: str,
    site: str | None,
    start: datetime | None = None,
    stop: datetime | None = None,
) -> list[str]:
    """The site's files that may hold rows from `start` until `stop`, in order."""
    first = _month_file(table, site, _instant(start)) if start else ""
    last = _month_file(table, site, _instant(stop) - 1) if stop else "~"
    folder = f"{table}/{site_key(site)}"
    names = (f"{folder}/{name}" for name in storage.children(folder) if name.endswith(".parquet"))
    return [name for name in names if first <= name <= last]


def read_table(
    storage: Storage, name: str, columns: Sequence[str] | None = None, coded: Sequence[str] | None = None
) -> pa.Table:
    """One of the lake's small Parquet files. Raises InputError if it is damaged."""
    content = storage.read(name)
    try:
        file = pq.ParquetFile(
            pa.BufferReader(content), read_dictionary=coded, page_checksum_verification=True
        )
        return file.read(columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{name} in {storage} is damaged: run `nilm verify --repair`") from error


def write_table(storage: Storage, name: str, rows: pa.Table, **options: Any) -> None:
    with storage.writing(name) as file:
        pq.write_table(rows, file, compression="zstd", write_page_checksum=True, **options)


def write_kept(storage: Storage, name: str, rows: pa.Table, **options: Any) -> None:
    """What users said cannot be worked out again, so it is written twice, and a repair needs no backup."""
    for copy in (name.removesuffix(".parquet") + SPARE_SUFFIX, name):
        write_table(storage, copy, rows, **options)


def read_kept(storage: Storage, name: str) -> pa.Table | None:
    """From its spare, if the file is lost or damaged. None if there is neither."""
    damage = None
    for copy in (name, name.removesuffix(".parquet") + SPARE_SUFFIX):
        try:
            return read_table(storage, copy)
        except FileNotFoundError:
            continue
        except InputError as error:
            damage = damage or error
    if damage:
        raise damage
    return None


def mend_kept(storage: Storage, folder: str = SITES, *, only_look: bool = False) -> list[str]:
    """Write each lost or damaged one of a pair again from the other. Returns their names."""
    spares, mended = (name for name in storage.files(folder) if name.endswith(SPARE_SUFFIX)), list[str]()
    for spare in sorted(spares):
        pair = spare.removesuffix(SPARE_SUFFIX) + ".parquet", spare
        if len(sound := [name for name in pair if _is_sound(storage, name)]) == 1:
            mended += set(pair).difference(sound)
            if not only_look:
                storage.write(mended[-1], storage.read(sound[0]))
    return mended


def _is_sound(storage: Storage, name: str) -> bool:
    try:
        read_table(storage, name)
    except (FileNotFoundError, InputError):
        return False
    return True


def _covers(name: str, start: datetime | None, stop: datetime | None) -> bool:
    """Whether the span holds all of a file's month, so that nothing of the file is kept."""
    month = np.datetime64(name.rpartition("/")[2].removesuffix(".parquet"))
    return bool((not start or _instant(start) <= month) and (not stop or _instant(stop) >= month + 1))


def _month_file(table: str, site: str | None, instant: np.datetime64) -> str:
    return f"{table}/{site_key(site)}/{instant.astype('datetime64[M]')}.parquet"


def _instant(time: datetime) -> np.datetime64:
    return np.datetime64(time.astimezone(UTC).replace(tzinfo=None), "us")


def _times(rows: pa.Table, table: str) -> np.ndarray:
    """A day counts as its midnight in UTC, and a missing time as the start of 1970."""
    microseconds = rows[TIME_COLUMNS[table]].cast(UTC_TIME).cast(pa.int64())
    return pc.coalesce(microseconds, 0).to_numpy().view("datetime64[us]")


def _within(rows: pa.Table, table: str, start: datetime | None, stop: datetime | None) -> np.ndarray:
    times, inside = _times(rows, table), np.ones(len(rows), bool)
    if start:
        inside &= times >= _instant(start)
    if stop:
        inside &= times < _instant(stop)
    return inside
