"""Writes a Zarr 3 group a chunk at a time. Going through zarr-python would double the cost, in copies."""

import json
from typing import Any, NamedTuple

import numpy as np

from nilm_etl.core.storage import Storage
from nilm_etl.signal.columns import POINTS


class ArrayLayout(NamedTuple):
    axes: tuple[str, ...]
    row_shape: tuple[int, int]
    dtype: np.dtype
    shuffle: str
    unwritten: float  # a value that no data holds, so that a lost chunk cannot pass for a blank one


CHUNK_ROWS = 2**12
LAYOUTS = {
    "cycles": ArrayLayout(
        ("row", "signal", "point"),
        (2, POINTS),
        np.dtype("float32"),
        "shuffle",
        float(np.finfo(np.float32).min),
    ),
    "images": ArrayLayout(("row", "current", "voltage"), (32, 32), np.dtype("uint8"), "bitshuffle", 255),
}
_CHUNKS_IN_FLIGHT = 3  # a chunk has reached the disk by the time that so many more are made
_CODEC, _LEVEL = "lz4", 5  # with shuffling, as small as Zstandard makes waves, at a third of the cost


def write_chunk(storage: Storage, path: str, number: int, waves: np.ndarray) -> None:
    """Write waves and their images. Only a group's last chunk may have fewer than `CHUNK_ROWS`."""
    from nilm_etl.signal.images import draw

    rows = CHUNK_ROWS if number else len(waves)
    for name, chunk in (("cycles", waves), ("images", draw(waves))):
        storage.put(f"{path}/{name}/c.{number}.0.0", _encode(chunk, rows, LAYOUTS[name]))
    # Gigabytes of waves would otherwise fill the system's cache, and hold up the commit that flushes them.
    for written in (number, number - _CHUNKS_IN_FLIGHT) if len(waves) == CHUNK_ROWS else ():
        if written >= 0:
            storage.uncache(f"{path}/cycles/c.{written}.0.0")


def describe_group(storage: Storage, path: str, rows: int) -> None:
    """Write the metadata, all of which follows from the number of rows."""
    nodes = {f"{path}/{name}": _array_node(rows, layout) for name, layout in LAYOUTS.items()}
    for place, node in (nodes | {path: {"node_type": "group"}}).items():
        storage.put(f"{place}/zarr.json", json.dumps({"zarr_format": 3, **node}).encode())


def _encode(chunk: np.ndarray, rows: int, layout: ArrayLayout) -> bytes:
    import google_crc32c
    from numcodecs import Blosc

    if len(chunk) < rows:
        chunk = np.pad(chunk, [(0, rows - len(chunk)), (0, 0), (0, 0)], constant_values=layout.unwritten)
    content = Blosc(_CODEC, _LEVEL, getattr(Blosc, layout.shuffle.upper())).encode(chunk)
    return content + google_crc32c.value(content).to_bytes(4, "little")


def read_wave_chunk(storage: Storage, path: str, number: int) -> np.ndarray:
    """Raises ValueError if the chunk fails its checksum."""
    import google_crc32c
    from numcodecs import Blosc

    stored, layout = storage.read(f"{path}/cycles/c.{number}.0.0"), LAYOUTS["cycles"]
    content, checksum = stored[:-4], int.from_bytes(stored[-4:], "little")
    if not content or google_crc32c.value(content) != checksum:
        raise ValueError("the checksum differs")
    return np.frombuffer(Blosc().decode(content), layout.dtype).reshape(-1, *layout.row_shape)


def _array_node(rows: int, layout: ArrayLayout) -> dict[str, Any]:
    chunk_shape, dtype = (min(rows, CHUNK_ROWS), *layout.row_shape), layout.dtype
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
