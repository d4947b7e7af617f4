"""A long table of many meters, as Parquet or text, read so that it is never all in memory."""

import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import IO, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.core.threads import map_ahead
from nilm_etl.meters.files import MeterFile
from nilm_etl.meters.piles import PILE_CELLS, Deal, count_if_sorted, cut_sorted
from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.tables.cells import MeterTable, arrow_table, damaged_parquet
from nilm_etl.meters.tables.layouts import Contents, read_table
from nilm_etl.meters.tables.nem12 import is_nem12
from nilm_etl.meters.tables.rows import read_rows
from nilm_etl.meters.tables.series import find_keys
from nilm_etl.meters.tables.text import text_table
from nilm_etl.parsing.text import codec_for
from nilm_etl.parsing.workbooks import is_workbook

_BUFFER_BYTES = 2**20  # without one, Arrow holds each column's whole row group
_SORTING = "Parts of the file sorted by meter"
_MOST_LINES = 50  # of titles, or of one quoted cell
_CELL_BYTES, _GZIP_RATIO = 6, 5  # roughly, in a text of readings


class LongFile(NamedTuple):
    meters: int  # their number
    parts: int  # about how many piles there are
    piles: Iterator[Contents]  # each has all that the file holds of its meters


def read_in_piles(file: MeterFile, options: MeterOptions) -> LongFile | None:
    """None unless the file is one long table with a column that names the meter. It is then read whole."""
    is_packed = file.file.suffix == ".gz"
    size = file.file.size * (_GZIP_RATIO if is_packed else 1)
    if size < 2 * PILE_CELLS * _CELL_BYTES and file.file.suffix != ".parquet":
        return None
    # Reading it whole says what is wrong with it, if anything is.
    faults = pa.ArrowException, InputError, UnicodeError, EOFError, gzip.BadGzipFile, zlib.error
    with file.file.open() as stream, suppress(*faults):
        start = stream.read(1024)
        stream.seek(0)
        if start.startswith(b"PAR1"):
            return _read_parquet(file, options)
        if not is_workbook(start):
            return _read_text(gzip.open(stream) if is_packed else stream, size, options)  # type: ignore[arg-type]
    return None


def _read_parquet(file: MeterFile, options: MeterOptions) -> LongFile | None:
    with file.file.open() as stream:
        size = pq.read_metadata(stream)
    rows = max(PILE_CELLS // max(size.num_columns, 1), 1)
    if (parts := -(-size.num_rows // rows)) <= 2:
        return None

    def batches(*columns: str) -> Iterator[pa.Table]:
        with file.file.open() as stream:
            parquet = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            try:
                for batch in parquet.iter_batches(rows, columns=columns or None, use_threads=False):
                    yield pa.Table.from_batches([batch])
            except pa.ArrowException as error:
                raise damaged_parquet(error) from None

    head = next(batches())
    if not (column := _meter_column(arrow_table(head), options)) or column not in head.column_names:
        return None
    if meters := count_if_sorted(batches(column), column):
        piles = cut_sorted(batches(), column)
    else:
        deal = Deal(track(batches(), _SORTING, parts), column)
        meters, piles = len(deal.meters), deal.piles()
    return LongFile(
        meters, parts, _read_piles(piles, MeterTable(pd.DataFrame()), replace(options, meter_column=column))
    )


def _read_text(stream: IO[bytes], size: int, options: MeterOptions) -> LongFile | None:
    codec = codec_for(stream.read(1024), options.encoding)
    stream.seek(0)
    blocks = _blocks(io.TextIOWrapper(stream, codec))
    start = next(blocks, "").removeprefix("\ufeff")
    if not start.strip() or start.lstrip().startswith("<") or is_nem12(start):
        return None
    first = text_table(start)
    if first.rows_above is None or not (column := _meter_column(first, options)):
        return None
    top = "".join(islice(io.StringIO(start), first.rows_above))
    unused = first.unused.copy()

    def form(table: MeterTable) -> tuple[object, ...]:
        return table.rows_above, table.titles, list(table.cells)

    def alike(table: MeterTable) -> pa.Table:
        if form(table) != form(first):
            raise InputError("the file holds several tables")
        return pa.Table.from_pandas(table.cells, preserve_index=False)

    def batches() -> Iterator[pa.Table]:
        yield alike(first)
        for table in map_ahead(text_table, (top + block for block in blocks)):
            unused.update(table.unused - Counter({"above the header": first.unused["above the header"]}))
            yield alike(table)

    count = size // (PILE_CELLS * _CELL_BYTES) + 1
    deal = Deal(track(batches(), _SORTING, count), column)
    layout = replace(first, cells=first.cells[:0].copy(), unused=unused)
    return LongFile(
        len(deal.meters), count, _read_piles(deal.piles(), layout, replace(options, meter_column=column))
    )


def _blocks(text: IO[str]) -> Iterator[str]:
    """Each ends with a whole row of figures, and so neither inside quotes nor amid the titles of a table."""
    while block := text.read(PILE_CELLS * _CELL_BYTES):
        lines, quotes = [block], block.count('"')
        for line in islice(iter(text.readline, ""), _MOST_LINES):
            lines.append(line)
            if not (quotes := quotes + line.count('"')) % 2 and re.search(r"\d:\d|\d[.,]\d", line):
                break
        yield "".join(lines)


def _meter_column(table: MeterTable, options: MeterOptions) -> str | None:
    """The first rows may leave open what later ones settle, which has no bearing on this."""
    try:
        rows = read_rows(table, options, Counter())
    except InputError:
        either = {"date_order": options.date_order or "dmy", "decimal": options.decimal or "point"}
        rows = read_rows(table, replace(options, **either), Counter())
    return find_keys(rows, options).meter


def _read_piles(piles: Iterator[pa.Table], layout: MeterTable, options: MeterOptions) -> Iterator[Contents]:
    """`layout` has what a text's first rows say of all the others, and the rows that were left out."""
    for number, pile in enumerate(piles):
        unused = Counter[str]() if number else layout.unused
        yield read_table(replace(layout, cells=arrow_table(pile).cells, unused=unused), options)
