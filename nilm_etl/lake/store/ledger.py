"""Which parts make up the lake. Writing the ledger's next version commits."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake.store.parts import FEATURES, HOLDING, MEASUREMENTS, RECORDINGS, STEPS, Part

FORMAT_VERSION = 2
MARKER = "lake.json"
FOLDER = "ledger"
PUBLISHED_FOLDERS = (FEATURES, MEASUREMENTS, STEPS, RECORDINGS, HOLDING)

_VERSION_NAME = re.compile(r"\d{10}")
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(Part._fields, pa.int64()),
        **dict.fromkeys(("name", "folder"), pa.string()),
        **dict.fromkeys(("sites", "claims"), pa.list_(pa.string())),
        **dict.fromkeys(("first", "last"), UTC_TIME),
        "has_undated": pa.bool_(),
        **dict.fromkeys(("group_checksums", "site_spans_us"), pa.list_(pa.int64())),
    }
)


class LakeSettings(NamedTuple):
    """What all rows of one lake share."""

    format_version: int
    cycles: int | Literal["all"]
    lake_id: str | None  # by which a backup knows its lake
    began_in_format_1: bool = False
    has_redirects: bool = False  # so that their loss cannot let an erased site back in


@dataclass
class Ledger:
    """`retired` parts have been rewritten as others. Their files stay until the next run, for readers."""

    version: int = 0
    parts: dict[str, Part] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)
    settings: LakeSettings | None = None  # a copy, from which a repair writes a lost marker
    changed_s: float = 0.0  # Unix time; a rebuilt ledger may have a lower version than the lost one
    format_1_entries: pa.Table | None = None  # that format kept them in the ledger itself

    def of(self, table: str, *, held: bool = False) -> list[Part]:
        """A table's parts, in the order of its rows."""
        chosen = (part for part in self.parts.values() if part.table == table and part.is_held == held)
        return sorted(chosen, key=lambda part: part.published)


class LostLedgerError(InputError):
    @property
    def finding(self) -> str:
        return self.args[0]

    def __str__(self) -> str:
        return f"{self.finding}. Put it back, or have `nilm verify --repair` rebuild it from the lake's files"


def read_settings(storage: Storage) -> LakeSettings:
    try:
        stored = json.loads(storage.read(MARKER))
        given = {name: stored[name] for name in LakeSettings._fields if name in stored}
        defaults: dict[str, Any] = {"lake_id": None, "began_in_format_1": stored["format_version"] == 1}
        settings = LakeSettings(**defaults | given)
    except (FileNotFoundError, NotADirectoryError) as error:
        if versions(storage):
            raise LostLedgerError(f"{MARKER} is missing from {storage}") from error
        raise InputError(f"there is no lake at {storage}: make one with `nilm ingest`") from error
    except (ValueError, KeyError, TypeError) as error:
        raise LostLedgerError(f"{MARKER} in {storage} is damaged") from error
    if settings.format_version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"the lake at {storage} has format {settings.format_version}, "
            f"and this release reads formats up to {FORMAT_VERSION}: install a later release"
        )
    return settings


def write_settings(storage: Storage, settings: LakeSettings) -> None:
    storage.write(MARKER, json.dumps(settings._asdict(), indent=2).encode() + b"\n")


def versions(storage: Storage) -> list[int]:
    return [int(name) for name in storage.children(FOLDER) if _VERSION_NAME.fullmatch(name)]


def version_name(version: int) -> str:
    return f"{FOLDER}/{version:010d}"


def read_ledger(storage: Storage) -> Ledger:
    """The newest version. Needs no lock."""
    while found := versions(storage):
        try:
            content = storage.read(version_name(found[-1]))
        except FileNotFoundError:
            continue  # a run has just replaced it
        try:
            return _decode(found[-1], content)
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
            raise LostLedgerError(f"the ledger of {storage} is damaged") from error
    if any(storage.files(folder) for folder in (FEATURES, MEASUREMENTS, STEPS, RECORDINGS)):
        if versions(storage):  # the first run has just committed
            return read_ledger(storage)
        raise LostLedgerError(f"the ledger of {storage} is missing")
    return Ledger()


def _decode(version: int, content: bytes) -> Ledger:
    file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
    table, about = file.read(use_threads=False), file.metadata.metadata
    if b"parts" in about:
        parts = [
            Part(name, f"{FEATURES}/{folder}", *rest) for name, folder, *rest in json.loads(about[b"parts"])
        ]
        return Ledger(version, {part.name: part for part in parts}, format_1_entries=table)
    retired, settings, changed_s = json.loads(about[b"lake"])
    parts = list(map(Part._make, zip(*(table[name].to_pylist() for name in Part._fields), strict=True)))
    return Ledger(
        version, {part.name: part for part in parts}, set(retired), LakeSettings(*settings), changed_s
    )


def commit(storage: Storage, ledger: Ledger, version: int) -> None:
    """Write a later version. Only one run can, so a run that has lost its lock does no harm."""
    columns = list(zip(*ledger.parts.values(), strict=True)) or [()] * len(_SCHEMA)
    schema = _SCHEMA.with_metadata(
        {"lake": json.dumps([sorted(ledger.retired), ledger.settings, ledger.changed_s])}
    )
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, schema=schema), sink, compression="zstd", write_page_checksum=True)
    try:
        storage.create(version_name(version), sink.getvalue().to_pybytes())
        if versions(storage)[-1] != version:
            raise FileExistsError(version_name(version))
    except FileExistsError as error:
        raise OSError(f"another run has taken over {storage}; nothing is lost, so run again") from error
    ledger.version = version
