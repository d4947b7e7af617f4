"""A part is one Parquet file and one Zarr group with the same rows. It is written once, by one task."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake.arrays import LAYOUTS, GroupWriter
from nilm_etl.lake.columns import TEXT_COLUMNS
from nilm_etl.signal.columns import FEATURE_NAMES, POINTS

MOST_ROWS = 2**17
CHUNK_ROWS = 2**12
_ROW_GROUP_ROWS = 2**15


class Part(NamedTuple):
    name: str
    folder: str
    rows: int
    checksum: int  # of the Parquet file; Zarr's chunks carry their own

    @property
    def published(self) -> str:
        return f"features/{self.folder}/{self.name}.parquet"


def staged(name: str) -> str:
    """Where a part's Parquet file waits before it is published, and after it is withdrawn."""
    return f"staged/{name}"


def arrays(name: str) -> str:
    return f"arrays/{name}.zarr"


class PartWriter:
    """Streams waves and their images to Zarr a chunk at a time; `close` stages the matching features."""

    def __init__(self, storage: Storage, name: str, folder: str) -> None:
        # Dask runs a task again when its worker is lost, and the second try must not meet the first.
        self.name, self.rows = f"{name}-{uuid4().hex[:6]}", 0
        self._storage, self._folder = storage, folder
        self._buffer = np.empty((CHUNK_ROWS, 2, POINTS), np.float32)
        self._group = GroupWriter(storage, arrays(self.name))

    def add(self, waves: np.ndarray) -> None:
        while len(waves):
            held = self.rows - self._group.rows
            taken, waves = waves[: CHUNK_ROWS - held], waves[CHUNK_ROWS - held :]
            self._buffer[held : held + len(taken)] = taken
            self.rows += len(taken)
            if held + len(taken) == CHUNK_ROWS:
                self._flush()

    def close(self, features: pa.Table) -> Part:
        if self.rows > self._group.rows:
            self._flush()
        self._group.close()
        content = _encode(features)
        self._storage.put(staged(self.name), content)
        return Part(self.name, self._folder, self.rows, zlib.crc32(content))

    def _flush(self) -> None:
        from nilm_etl.signal.images import draw

        waves = self._buffer[: self.rows - self._group.rows]
        self._group.append(cycles=waves, images=draw(waves))


def _encode(features: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        features,
        sink,
        row_group_size=_ROW_GROUP_ROWS,
        compression="zstd",
        use_dictionary=TEXT_COLUMNS,
        use_byte_stream_split=[*FEATURE_NAMES, "offset_s"],
        column_encoding={"time": "DELTA_BINARY_PACKED"},
        store_schema=False,  # so that text reads as text, not as categories that differ from file to file
    )
    return sink.getvalue().to_pybytes()


def read_parquet(storage: Storage, part: Part) -> bytes:
    """A run may move the file while this looks for it, hence the third try."""
    for name in (part.published, staged(part.name), part.published):
        try:
            return storage.read(name)
        except FileNotFoundError:
            continue
    raise _missing(storage, part.published)


def read_features(storage: Storage, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
    content = read_parquet(storage, part)
    if zlib.crc32(content) != part.checksum:
        raise _damaged(storage, part.published)
    return pq.ParquetFile(pa.BufferReader(content)).read(columns)


def read_array(storage: Storage, part: Part, name: str, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
    """Rows of a part's "cycles" or "images"."""
    import zarr

    path = f"{arrays(part.name)}/{name}"
    try:
        values = np.asarray(zarr.open_array(storage.zarr_store(path), mode="r", zarr_format=3).oindex[rows])
    except FileNotFoundError as error:
        raise _missing(storage, path) from error
    except (ValueError, RuntimeError) as error:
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
    fix = "open the lake again if it has been ingested into since, or else run `nilm verify --repair`"
    return DamagedPartError(f"{name} is missing from {storage}", fix)


def _damaged(storage: Storage, name: str) -> DamagedPartError:
    return DamagedPartError(f"{name} in {storage} is not as it was written", "run `nilm verify --repair`")
