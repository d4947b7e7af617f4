"""The files of meters' readings that the lake has taken in. It knows them only by digests."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nilm_etl.batch.identity import digest
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake.meter_readings import FILES_READ, check_none_lost, read_index, read_month
from nilm_etl.lake.site_tables import read_table, write_table
from nilm_etl.sources.files import File

_SCHEMA = pa.schema(
    {
        "fingerprint": pa.string(),
        "source": pa.string(),
        "kept": pa.string(),
        "first": UTC_TIME,
        "last": UTC_TIME,
    }
)


class FileRead(NamedTuple):
    fingerprint: str  # changes with the file, and with how it is read
    source: str
    kept: str | None = None  # its `file_digest`, if the lake has all of its homes and they have no sub-meter
    first: datetime | None = None
    last: datetime | None = None


def file_digest(file: File) -> str:
    return digest(repr((file.origin, file.size, file.stamp)))


def read_files_read(storage: Storage) -> dict[str, FileRead]:
    """By their fingerprints."""
    with suppress(FileNotFoundError, InputError):
        return {row["fingerprint"]: FileRead(**row) for row in read_table(storage, FILES_READ).to_pylist()}
    return {}


def write_files_read(storage: Storage, files: Sequence[FileRead]) -> None:
    write_table(storage, FILES_READ, pa.Table.from_pylist([it._asdict() for it in files], _SCHEMA))


def kept_files(storage: Storage, listed: Sequence[File]) -> dict[File, bool]:
    """Whether the lake holds all of each file's readings. It is empty if that is so of none.

    Raises InputError if the stored readings of their months are damaged or missing.
    """
    known = {it.kept: it for it in read_files_read(storage).values()}
    found = {file: known.get(file_digest(file)) for file in listed}
    bounds = [(_month(it.first), _month(it.last)) for it in found.values() if it and it.first and it.last]
    if not bounds:
        return {}
    months = {month for first, last in set(bounds) for month in np.arange(first, last + 1)}
    sites = read_index(storage)
    for site in track(sites, "Checking readings, sites", len(sites)):
        check_none_lost(storage, site)
        for month in months:
            read_month(storage, site, month)
    return {file: bool(it and sites) for file, it in found.items()}


def _month(time: datetime) -> np.datetime64:
    return np.datetime64(f"{time:%Y-%m}")
