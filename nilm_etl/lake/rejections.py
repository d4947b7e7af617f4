"""`rejected.parquet`: the files that were set aside. If it is lost, they are only tried again."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake.site_tables import read_table, write_table

FILE = "rejected.parquet"


class Rejection(NamedTuple):
    source: str
    recording: str
    reason: str
    origin: str
    ingested_at: datetime
    recording_key: str
    site: str | None = None
    skip_while: str | None = None  # the state of the file and of our readers; None to try it on each run


_SCHEMA = pa.schema({**dict.fromkeys(Rejection._fields, pa.string()), "ingested_at": UTC_TIME})


def read(storage: Storage) -> dict[str, Rejection]:
    """By origin."""
    try:
        rows = read_table(storage, FILE).to_pylist()
    except (FileNotFoundError, InputError):
        return {}
    return {row["origin"]: Rejection(**row) for row in rows}


def as_table(rejections: Iterable[Rejection]) -> pa.Table:
    return pa.table(list(zip(*rejections, strict=True)) or [()] * len(_SCHEMA), schema=_SCHEMA)


def write(storage: Storage, rejections: dict[str, Rejection]) -> None:
    write_table(storage, FILE, as_table(rejections.values()))
