"""Saving what is sound of a damaged part."""

import zlib
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import parts
from nilm_etl.lake.store.arrays import CHUNK_ROWS, describe_group
from nilm_etl.lake.store.parts import FEATURES, DamagedPartError, FeatureWriter, Part


class Salvage(NamedTuple):
    part: Part | None  # staged, with the sound rows
    rows: Counter[str]  # of those, by recording key


def salvage(storage: Storage, task: tuple[str, Part]) -> Salvage:
    """A row is sound if its row group and its chunk of waves pass their checksums. Images are drawn again."""
    name, part = task
    table, places = _sound_rows(storage, part)
    if table is None:
        return Salvage(None, Counter())
    if part.table != FEATURES:
        saved = parts.stage(storage, parts.unique_name(name), part.folder, table)
        return Salvage(saved, Counter(table["recording_key"].to_pylist()))
    if storage.files(part.arrays):
        describe_group(storage, part.arrays, part.rows)
    writer, has_wave = FeatureWriter(storage, name, part.folder), np.zeros(len(places), bool)
    for first in range(0, part.rows, CHUNK_ROWS):
        inside = (first <= places) & (places < first + CHUNK_ROWS)
        with suppress(DamagedPartError):
            waves = parts.read_array(storage, part, "cycles", slice(first, first + CHUNK_ROWS))
            writer.add(waves[places[inside] - first])
            has_wave |= inside
    table = table.filter(has_wave)
    return Salvage(writer.close(table) if len(table) else None, Counter(table["recording_key"].to_pylist()))


def _sound_rows(storage: Storage, part: Part) -> tuple[pa.Table | None, np.ndarray]:
    """The rows that can be trusted, and their places in the part."""
    try:
        content = parts.read_bytes(storage, part)
    except DamagedPartError:
        return None, np.empty(0, int)
    groups, is_whole = parts.sound_groups(part, content), part.rows and zlib.crc32(content) == part.checksum
    if not groups and not is_whole:
        return None, np.empty(0, int)
    file = pq.ParquetFile(pa.BufferReader(content))
    firsts = np.cumsum(
        [0, *(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))]
    )
    groups = list(range(file.num_row_groups)) if is_whole else groups
    return file.read_row_groups(groups), np.concatenate([np.arange(*firsts[it : it + 2]) for it in groups])
