"""Which parts make up the lake, and whose rows they hold. Writing the ledger's next version commits."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake.parts import Part

FORMAT_VERSION = 1
MARKER = "lake.json"

_VERSION_NAME = re.compile(r"\d{10}")


class Settings(NamedTuple):
    """What all rows of one lake share."""

    format_version: int
    feature_version: int
    cycles: int | Literal["all"]


class Entry(NamedTuple):
    """A recording as last seen. It has rows, or a reason, or neither when a copy of it holds the rows."""

    recording_key: str
    source: str
    recording: str
    origin: str
    fingerprint: str
    options: str
    ingested_at: datetime
    content: str | None
    reason: str | None
    parts: tuple[tuple[str, int], ...]  # each part's name, and how many of its rows are this recording's


_SCHEMA = pa.schema(
    {
        **dict.fromkeys(Entry._fields, pa.string()),
        "ingested_at": pa.timestamp("us", "UTC"),
        "parts": pa.map_(pa.string(), pa.int64()),
    }
)


@dataclass
class Ledger:
    version: int
    parts: dict[str, Part]
    entries: dict[str, Entry]

    def table(self) -> pa.Table:
        columns = list(zip(*self.entries.values(), strict=True)) or [()] * len(_SCHEMA)
        return pa.table(columns, schema=_SCHEMA)

    def rows_by_part(self) -> dict[str, dict[str, int]]:
        """For each part, the rows that each recording still owns in it."""
        owned: dict[str, dict[str, int]] = {name: {} for name in self.parts}
        for entry in self.entries.values():
            for name, rows in entry.parts:
                owned[name][entry.recording_key] = rows
        return owned

    def forget(self, part_names: set[str]) -> None:
        """Drop parts, and the recordings in them, which the next ingest then takes for new."""
        self.parts = {name: part for name, part in self.parts.items() if name not in part_names}
        self.entries = {
            key: entry
            for key, entry in self.entries.items()
            if not any(name in part_names for name, _ in entry.parts)
        }


def read_settings(storage: Storage) -> Settings:
    try:
        stored = json.loads(storage.read(MARKER))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"there is no lake at {storage}: make one with `nilm ingest`") from error
    except ValueError as error:
        raise InputError(f"{MARKER} in {storage} is damaged: {error}") from error
    if stored.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"the lake at {storage} has format {stored.get('format_version')}, "
            f"and this release reads format {FORMAT_VERSION}"
        )
    return Settings(*(stored[name] for name in Settings._fields))


def write_settings(storage: Storage, settings: Settings) -> None:
    storage.write(MARKER, json.dumps(settings._asdict(), indent=2).encode() + b"\n")


def versions(storage: Storage) -> list[int]:
    return [int(name) for name in storage.children("ledger") if _VERSION_NAME.fullmatch(name)]


def version_name(version: int) -> str:
    return f"ledger/{version:010d}"


def read_latest(storage: Storage) -> tuple[int, list[Part], pa.Table]:
    """The version, its parts in the lake's row order, and its entries. Needs no lock."""
    while found := versions(storage):
        try:
            file = pq.ParquetFile(pa.BufferReader(storage.read(version_name(found[-1]))))
            parts = [Part(*fields) for fields in json.loads(file.metadata.metadata[b"parts"])]
            return found[-1], sorted(parts, key=lambda part: part.published), file.read(use_threads=False)
        except FileNotFoundError:
            continue  # a run has just replaced it
        except pa.ArrowInvalid as error:
            raise InputError(f"the ledger of {storage} is damaged: restore it, or ingest anew") from error
    if storage.files("features"):
        raise InputError(f"the ledger of {storage} is missing: restore it, or ingest into a new lake")
    return 0, [], _SCHEMA.empty_table()


def read_ledger(storage: Storage) -> Ledger:
    version, parts, table = read_latest(storage)
    return Ledger(version, {part.name: part for part in parts}, by_key(_entries(table)))


def _entries(table: pa.Table) -> Iterator[Entry]:
    """Values that repeat become one object, which halves a large ledger's memory."""
    once = cache(lambda value: value)
    for batch in table.to_batches(2**12):
        columns = {name: batch[name].to_pylist() for name in Entry._fields}
        for name in ("source", "options", "ingested_at"):
            columns[name] = list(map(once, columns[name]))
        columns["parts"] = [tuple(map(once, held)) for held in columns["parts"]]
        yield from map(Entry._make, zip(*columns.values(), strict=True))


def by_key(entries: Iterable[Entry]) -> dict[str, Entry]:
    return {entry.recording_key: entry for entry in entries}


def commit(storage: Storage, ledger: Ledger, table: pa.Table) -> None:
    """Write the next version. Only one run can, so a run that has lost its lock does no harm."""
    version = ledger.version + 1
    content = encode(table.replace_schema_metadata({"parts": json.dumps(list(ledger.parts.values()))}))
    try:
        storage.create(version_name(version), content)
        if versions(storage)[-1] != version:
            raise FileExistsError(version_name(version))
    except FileExistsError as error:
        raise OSError(f"another run has taken over {storage}; nothing is lost, so run again") from error
    ledger.version = version


def encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def rejected(table: pa.Table) -> pa.Table:
    """The recordings that were set aside."""
    columns = ["source", "recording", "reason", "origin", "ingested_at", "recording_key"]
    return table.select(columns).filter(table["reason"].is_valid())
