"""The spans of mains that have changed since energy and health were last worked out.

Each change leaves a small file, so a night's work is found without looking at the history.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from uuid import uuid4

import pyarrow as pa

from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake.site_tables import read_table, write_table

FOLDER = "pending"

_SCHEMA = pa.schema({"site": pa.string(), "start": UTC_TIME, "stop": UTC_TIME})


class Span(NamedTuple):
    """The times are None for a recording that has no start time."""

    site: str | None
    start: datetime | None
    stop: datetime | None


class Pending(NamedTuple):
    names: list[str]
    spans: list[Span]


def note(storage: Storage, spans: Iterable[tuple[str | None, datetime | None, datetime | None]]) -> None:
    if columns := list(zip(*spans, strict=True)):
        write_table(storage, f"{FOLDER}/{uuid4().hex}.parquet", pa.table(columns, schema=_SCHEMA))


def file_names(storage: Storage) -> list[str]:
    return [f"{FOLDER}/{name}" for name in storage.children(FOLDER) if name.endswith(".parquet")]


def read(storage: Storage) -> Pending:
    names = file_names(storage)
    spans = map(Span._make, zip(*read_rows(storage, names).to_pydict().values(), strict=True))
    return Pending(names, list(dict.fromkeys(spans)))


def read_rows(storage: Storage, names: Iterable[str]) -> pa.Table:
    tables = [_SCHEMA.empty_table()]
    for name in names:
        with suppress(FileNotFoundError):  # a run has just cleared it
            tables.append(read_table(storage, name))
    return pa.concat_tables(tables)


def clear(storage: Storage, names: Iterable[str]) -> None:
    for name in names:
        storage.remove(name)
