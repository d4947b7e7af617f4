"""A part is one Parquet file, written once by one task. Features have a Zarr group of the same rows."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake.columns import TEXT_COLUMNS
from nilm_etl.lake.store.arrays import CHUNK_ROWS, LAYOUTS, describe_group, read_wave_chunk, write_chunk
from nilm_etl.signal.columns import FEATURE_NAMES, POINTS

FEATURES, MEASUREMENTS, STEPS, RECORDINGS = "features", "measurements", "steps", "recordings.parquet"
HOLDING, STAGED, ARRAYS = "holding", "staged", "arrays"
NAME = re.compile(r"\d{6,}-\d{4,}-[0-9a-f]{8}(-\d+)?-[0-9a-f]{6}")

# Large enough that a year is few files, and small enough that a worker rewrites one in little memory.
MOST_ROWS = 2**17
MOST_MEASURED_BYTES = 2**26
_ROW_GROUP_ROWS = 2**15
_MAGIC_BYTES = len(b"PAR1")
_ONE_REQUEST_BYTES = 2**22  # up to here, fetching all of a file is quicker than asking for pieces
_TIME_COLUMNS = {
    FEATURES: ("time", "time"),
    MEASUREMENTS: ("start", "stop"),
    STEPS: ("start", "start"),
    RECORDINGS: ("start_time",) * 2,
}


class Part(NamedTuple):
    """What the ledger knows of a part. `sites` to `claims` let a search pass over it unopened."""

    name: str
    folder: str  # from the lake's root
    rows: int
    checksum: int  # of the Parquet file; Zarr's chunks carry their own
    size_bytes: int = 0  # in memory
    sites: Sequence[str | None] = ()
    first: datetime | None = None
    last: datetime | None = None
    has_undated: bool = True
    claims: Sequence[str] = ()  # for a part of recordings: the parts that hold their rows
    group_checksums: Sequence[int] = ()  # by which the sound row groups of a damaged file are known
    site_spans_us: Sequence[int | None] = ()  # for measurements: each site's first and last Unix time in turn

    @property
    def published(self) -> str:
        return f"{self.folder}/{self.name}.parquet"

    @property
    def staged(self) -> str:
        """Where the file waits before it is published, and after it is retired."""
        return f"{STAGED}/{self.name}"

    @property
    def arrays(self) -> str:
        return arrays_of(self.name)

    @property
    def is_held(self) -> bool:
        return self.folder.startswith(HOLDING)

    @property
    def table(self) -> str:
        return table_of(self.folder)

    def overlaps(self, first: datetime | None, last: datetime | None) -> bool:
        """Whether a dated row may lie from `first` to `last`, either of which may be open."""
        if self.first is None or self.last is None:
            return False
        return (first is None or self.last >= first) and (last is None or self.first <= last)


def table_of(folder: str) -> str:
    return in_holding(folder, False).partition("/")[0]


def in_holding(folder: str, held: bool) -> str:
    """The folder's counterpart in the holding folder, or out of it."""
    return f"{HOLDING}/" * held + folder.removeprefix(f"{HOLDING}/")


def folder_for(table: str, kind: str, start_time: datetime | None) -> str:
    month = "undated" if start_time is None else f"{start_time:%Y-%m}"
    return f"{FEATURES}/{kind}/month={month}" if table == FEATURES else f"{table}/month={month}"


def arrays_of(name: str) -> str:
    return f"{ARRAYS}/{name}.zarr"


def name_in(path: str) -> str | None:
    """The part that a file or a Zarr group belongs to, if it is named as one."""
    name = path.rpartition("/")[2].removesuffix(".parquet").removesuffix(".zarr")
    return name if NAME.fullmatch(name) else None


def version_of(name: str) -> int:
    """The version of the ledger that the part was written for."""
    return int(name.partition("-")[0])


def unique_name(name: str) -> str:
    """Dask runs a task again when its worker is lost, and the second try must not meet the first."""
    return f"{name}-{uuid4().hex[:6]}"


class FeatureWriter:
    """Streams waves and their images to Zarr a chunk at a time; `close` stages the matching features."""

    def __init__(self, storage: Storage, name: str, folder: str) -> None:
        self.name, self.rows = unique_name(name), 0
        self._storage, self._folder = storage, folder
        self._buffer = np.empty((CHUNK_ROWS, 2, POINTS), np.float32)

    def add(self, waves: np.ndarray) -> None:
        while len(waves):
            chunk, filled = divmod(self.rows, CHUNK_ROWS)
            taken, waves = waves[: CHUNK_ROWS - filled], waves[CHUNK_ROWS - filled :]
            self._buffer[filled : filled + len(taken)] = taken
            self.rows += len(taken)
            if filled + len(taken) == CHUNK_ROWS:
                write_chunk(self._storage, arrays_of(self.name), chunk, self._buffer)

    def close(self, features: pa.Table) -> Part:
        chunk, filled = divmod(self.rows, CHUNK_ROWS)
        if filled:
            write_chunk(self._storage, arrays_of(self.name), chunk, self._buffer[:filled])
        describe_group(self._storage, arrays_of(self.name), self.rows)
        return stage(self._storage, self.name, self._folder, features)


def stage(storage: Storage, name: str, folder: str, rows: pa.Table) -> Part:
    """Write a part's Parquet file where no reader looks."""
    table, sink = table_of(folder), pa.BufferOutputStream()
    options: dict[str, Any] = {"compression": "zstd", "write_page_checksum": True}
    if table == FEATURES:
        options |= {
            "compression_level": -1,  # as small as the default for measured floats, and quicker
            "write_batch_size": _ROW_GROUP_ROWS,
            "use_dictionary": TEXT_COLUMNS,
            "use_byte_stream_split": [*FEATURE_NAMES, "offset_s"],
            "column_encoding": {"time": "DELTA_BINARY_PACKED"},
            "store_schema": False,  # so that text reads as text, not as categories that differ by file
        }
    groups = [rows]
    if table == MEASUREMENTS:  # a row group a site, so that one site is read without the others
        options |= {"use_dictionary": False, "use_byte_stream_split": _float_lists(rows.schema)}
        groups = [rows.filter(is_site(rows["site"], site)) for site in rows["site"].unique().to_pylist()]
    with pq.ParquetWriter(sink, rows.schema, **options) as writer:
        for group in groups:
            writer.write_table(group, _ROW_GROUP_ROWS)
    content = sink.getvalue().to_pybytes()
    part = describe(name, folder, rows, content)
    storage.put(part.staged, content)
    return part


def _float_lists(schema: pa.Schema) -> list[str]:
    return [f"{field.name}.list.element" for field in schema if field.type == pa.list_(pa.float32())]


def describe(name: str, folder: str, rows: pa.Table, content: bytes) -> Part:
    """All that the ledger says of a part follows from its file, so a lost ledger can be made again."""
    table = table_of(folder)
    starts, stops = (rows[column] for column in _TIME_COLUMNS[table])
    claims = set[str]()
    for chunk in rows["parts"].chunks if table == RECORDINGS else ():
        claims.update(chunk.keys[chunk.offsets[0].as_py() : chunk.offsets[-1].as_py()].unique().to_pylist())
    return Part(
        name,
        folder,
        len(rows),
        zlib.crc32(content),
        rows.nbytes,
        rows["site"].unique().to_pylist(),
        pc.min(starts).as_py(),
        pc.max(stops).as_py(),
        starts.null_count > 0,
        sorted(claims),
        group_checksums(content),
        _site_spans_us(rows) if table == MEASUREMENTS else (),
    )


def _site_spans_us(rows: pa.Table) -> list[int | None]:
    times = pa.table(
        {"site": rows["site"], **{name: rows[name].cast(pa.int64()) for name in ("start", "stop")}}
    )
    spans = times.group_by("site", use_threads=False).aggregate([("start", "min"), ("stop", "max")])
    by_site = {row["site"]: (row["start_min"], row["stop_max"]) for row in spans.to_pylist()}
    return [time for site in rows["site"].unique().to_pylist() for time in by_site[site]]


def described_by_file(storage: Storage, name: str, path: str, folder: str | None = None) -> Part | None:
    """A part as its own file tells of it, or None if that is missing or damaged."""
    try:
        content = storage.read(path)
    except FileNotFoundError:
        return None
    try:
        rows = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
        return describe(name, folder or _folder_of(rows), rows, content)
    except (pa.ArrowException, OSError, ValueError, LookupError):
        return None


def _folder_of(rows: pa.Table) -> str:
    first = rows.slice(0, 1).to_pylist()[0]
    if "status" in first:
        return in_holding(RECORDINGS, first["held_at"] is not None)
    if "time" in first:
        return folder_for(FEATURES, first["kind"], first["time"])
    return folder_for(STEPS if "states" in first else MEASUREMENTS, "", first["start"])


def group_checksums(content: bytes) -> list[int]:
    """The end and the checksum of each row group's bytes in turn, and then of the footer's."""
    about, ends = pq.read_metadata(pa.BufferReader(content)), [_MAGIC_BYTES]
    for group in map(about.row_group, range(about.num_row_groups)):
        ends.append(ends[-1] + sum(group.column(it).total_compressed_size for it in range(group.num_columns)))
    spans = pairwise([*ends, len(content)])
    return [number for start, end in spans for number in (end, zlib.crc32(memoryview(content)[start:end]))]


def sound_groups(part: Part, content: bytes) -> list[int]:
    """The row groups that are as written. None is if the footer is damaged, as Arrow may then abort."""
    ends, checksums = part.group_checksums[::2], part.group_checksums[1::2]
    spans = pairwise([_MAGIC_BYTES, *ends])
    sound = [
        zlib.crc32(memoryview(content)[slice(*span)]) == it for span, it in zip(spans, checksums, strict=True)
    ]
    if not sound or not sound[-1] or len(content) != ends[-1]:
        return []
    return [group for group, is_sound in enumerate(sound[:-1]) if is_sound]


def is_site(sites: pa.ChunkedArray, site: str | None) -> pa.ChunkedArray:
    return pc.is_in(sites, pa.array([site], pa.string()))


def read_bytes(storage: Storage, part: Part) -> bytes:
    return _found(storage, part, storage.read)


def read_rows(storage: Storage, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
    """A part's rows, checked against the ledger's checksum of the whole file."""
    content = read_bytes(storage, part)
    if zlib.crc32(content) != part.checksum:
        raise _damaged(storage, part.published)
    return pq.ParquetFile(pa.BufferReader(content)).read(columns)


@contextmanager
def open_parquet(storage: Storage, part: Part) -> Iterator[pq.ParquetFile]:
    """For reading a few columns or row groups, checked by their pages' own checksums."""
    in_one_request = not storage.is_local and part.size_bytes < _ONE_REQUEST_BYTES
    with (
        pa.BufferReader(read_bytes(storage, part))
        if in_one_request
        else _found(storage, part, storage.open) as stream
    ):
        try:
            yield pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=not storage.is_local)
        except (pa.ArrowException, OSError) as error:
            if zlib.crc32(read_bytes(storage, part)) == part.checksum:
                raise  # the storage failed, not the file
            raise _damaged(storage, part.published) from error


def _found(storage: Storage, part: Part, read: Callable[[str], Any]) -> Any:
    """A run may move the file while this looks for it, hence the third try."""
    for name in (part.published, part.staged, part.published):
        try:
            return read(name)
        except (FileNotFoundError, NotADirectoryError):
            continue
    raise _missing(storage, part.published)


def read_waves(storage: Storage, part: Part, rows: np.ndarray) -> np.ndarray:
    """Rows of a part's "cycles", without zarr-python, whose import would take longer than the reading."""
    waves, (chunks, places) = np.empty((len(rows), 2, POINTS), np.float32), np.divmod(rows, CHUNK_ROWS)

    def read(chunk: int) -> None:
        waves[chunks == chunk] = read_wave_chunk(storage, part.arrays, chunk)[places[chunks == chunk]]

    try:
        storage.each(read, set(chunks.tolist()))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise _missing(storage, f"a chunk of {part.arrays}/cycles") from error
    except (ValueError, IndexError) as error:
        raise _damaged(storage, f"{part.arrays}/cycles") from error
    return waves


def read_array(storage: Storage, part: Part, name: str, rows: slice = slice(None)) -> np.ndarray:
    """Rows of a part's "cycles" or "images", as any reader of Zarr sees them."""
    import zarr

    path = f"{part.arrays}/{name}"
    try:
        values = np.asarray(zarr.open_array(storage.zarr_store(path), mode="r", zarr_format=3)[rows])
    except FileNotFoundError as error:
        raise _missing(storage, path) from error
    except (ValueError, RuntimeError, TypeError, LookupError) as error:
        raise _damaged(storage, path) from error
    if (values[:, 0, 0] == LAYOUTS[name].unwritten).any():
        raise _missing(storage, f"a chunk of {path}")
    return values


class DamagedPartError(InputError):
    """A part's file is missing, or is not as it was written. The arguments are the finding and the fix."""

    @property
    def finding(self) -> str:
        return self.args[0]

    def __str__(self) -> str:
        return ": ".join(self.args)


def _missing(storage: Storage, name: str) -> DamagedPartError:
    fix = "open the lake again if a run has changed it since, or else run `nilm verify`"
    return DamagedPartError(f"{name} is missing from {storage}", fix)


def _damaged(storage: Storage, name: str) -> DamagedPartError:
    return DamagedPartError(f"{name} in {storage} is not as it was written", "run `nilm verify --repair`")
