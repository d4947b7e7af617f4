"""Writes a Zarr 3 group a chunk at a time. Going through zarr-python would double the cost, in copies."""

import json
from typing import Any, NamedTuple

import numpy as np

from nilm_etl.core.storage import Storage


class Layout(NamedTuple):
    axes: tuple[str, ...]
    shuffle: str
    unwritten: float  # a value that no data holds, so that a lost chunk cannot pass for a blank one


LAYOUTS = {
    "cycles": Layout(("row", "signal", "point"), "shuffle", float(np.finfo(np.float32).min)),
    "images": Layout(("row", "current", "voltage"), "bitshuffle", 255),
}
_CODEC, _LEVEL = "lz4", 5  # with shuffling, as small as Zstandard makes waves, at a third of the cost


class GroupWriter:
    """The first chunk sets the size of all. Only the last may be shorter."""

    def __init__(self, storage: Storage, path: str) -> None:
        self._storage, self._path = storage, path
        self._chunk_types: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
        self._chunk_count = 0
        self.rows = 0

    def append(self, **chunks: np.ndarray) -> None:
        for name, chunk in chunks.items():
            shape, _ = self._chunk_types.setdefault(name, (chunk.shape, chunk.dtype))
            content = _encode(chunk, shape[0], LAYOUTS[name])
            self._storage.put(f"{self._path}/{name}/c.{self._chunk_count}.0.0", content)
        self._chunk_count += 1
        self.rows += len(chunk)

    def close(self) -> None:
        for name, (shape, dtype) in self._chunk_types.items():
            self._describe(f"{self._path}/{name}", _array_node(self.rows, shape, dtype, LAYOUTS[name]))
        self._describe(self._path, {"node_type": "group"})

    def _describe(self, path: str, node: dict[str, Any]) -> None:
        self._storage.put(f"{path}/zarr.json", json.dumps({"zarr_format": 3, **node}).encode())


def _encode(chunk: np.ndarray, rows: int, layout: Layout) -> bytes:
    import google_crc32c
    from numcodecs import Blosc

    if len(chunk) < rows:
        chunk = np.pad(chunk, [(0, rows - len(chunk)), (0, 0), (0, 0)], constant_values=layout.unwritten)
    content = Blosc(_CODEC, _LEVEL, getattr(Blosc, layout.shuffle.upper())).encode(chunk)
    return content + google_crc32c.value(content).to_bytes(4, "little")


def _array_node(rows: int, chunk_shape: tuple[int, ...], dtype: np.dtype, layout: Layout) -> dict[str, Any]:
    blosc = {
        "cname": _CODEC,
        "clevel": _LEVEL,
        "shuffle": layout.shuffle,
        "typesize": dtype.itemsize,
        "blocksize": 0,
    }
    return {
        "node_type": "array",
        "shape": [rows, *chunk_shape[1:]],
        "data_type": dtype.name,
        "dimension_names": layout.axes,
        "fill_value": layout.unwritten,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "blosc", "configuration": blosc},
            {"name": "crc32c"},
        ],
    }
