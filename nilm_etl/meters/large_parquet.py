"""A long Parquet file of many meters, dealt into piles of whole meters so that it is never all in memory."""

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.core.spill import Spill
from nilm_etl.meters.files import MeterFile
from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.tables.cells import arrow_table
from nilm_etl.meters.tables.layouts import Contents, read_table
from nilm_etl.meters.tables.rows import read_rows
from nilm_etl.meters.tables.series import find_keys

_PILE_CELLS = 2**20  # enough to spread the cost of telling the layout, which each pile pays
_BUFFER_BYTES = 2**20  # without one, Arrow holds each column's whole row group


def read_in_piles(file: MeterFile, options: MeterOptions) -> Iterator[Contents] | None:
    """None for any other file, which is then read whole."""
    if file.file.suffix != ".parquet":
        return None
    with file.file.open() as stream:
        try:
            parquet = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            rows = max(_PILE_CELLS // max(parquet.metadata.num_columns, 1), 1)
            count = parquet.metadata.num_rows // rows
            if count < 2 or not (column := _meter_column(parquet, rows, options)):
                return None
            piles = _deal(parquet, column, rows, count)
        except (pa.ArrowException, InputError):  # reading it whole says what is wrong
            return None
    return _read_piles(piles, replace(options, meter_column=column))


def _meter_column(parquet: pq.ParquetFile, rows: int, options: MeterOptions) -> str | None:
    head = arrow_table(pa.Table.from_batches([next(parquet.iter_batches(rows))]))
    column = find_keys(read_rows(head, options, Counter()), options).meter
    return column if column in parquet.schema_arrow.names else None


def _deal(
    parquet: pq.ParquetFile, column: str, rows: int, count: int
) -> Spill[tuple[int, int], pa.RecordBatch]:
    """Each batch's rows of each pile, in the file's order."""
    piles = Spill[tuple[int, int], pa.RecordBatch]()
    for number, batch in enumerate(parquet.iter_batches(rows)):
        meters = pc.dictionary_encode(batch[column].cast(pa.string()).fill_null(""))
        own = [zlib.crc32(name.strip().encode()) % count for name in meters.dictionary.to_pylist()]
        pile = np.array(own, np.uint32)[meters.indices.to_numpy()]
        order = pile.argsort(kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(pile[order])) + 1):
            piles[int(pile[chosen[0]]), number] = batch.take(chosen)
    return piles


def _read_piles(piles: Spill[tuple[int, int], pa.RecordBatch], options: MeterOptions) -> Iterator[Contents]:
    for _, keys in groupby(sorted(piles), key=lambda key: key[0]):
        yield read_table(arrow_table(pa.Table.from_batches([piles[key] for key in keys])), options)
