"""Separated text as a table."""

import csv
import io
import re
from contextlib import suppress
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from nilm_etl.core.errors import InputError
from nilm_etl.meters.tables.cells import HEAD_ROWS, MeterTable, grid_table, row_of_times, times_as_columns
from nilm_etl.parsing.tables import find_delimiter, numbered_rows

_LONGEST_CELL_LINES = 10


def text_table(text: str) -> MeterTable:
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n") + "\n"
    start = text[: max(it.end() for it in islice(re.finditer("\n", text), 5 * HEAD_ROWS))]
    try:
        separator = find_delimiter([line for line in start.split("\n") if re.search(r"\d", line)][:HEAD_ROWS])
        head = [cells for _, cells in islice(numbered_rows(start, separator), HEAD_ROWS)]
        if (top := row_of_times(head)) is not None:
            return times_as_columns([cells for _, cells in numbered_rows(text, separator)], top, separator)
        width, rest = max(map(len, head)), text[len(start) :].encode()
        even = _even_rows(rest, separator, width) if rest and not start.count('"') % 2 else None
        grid = _any_rows((text if even is None else start).encode(), separator, width)
        if even is not None:
            grid = pd.concat(
                [grid, even.reindex(columns=grid.columns, fill_value="").astype("str")], ignore_index=True
            )
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"not a table of text ({error}). Save it again as CSV") from None
    for _, column in grid.items() if text.count("\n") > len(grid) + _LONGEST_CELL_LINES else ():
        for row in np.flatnonzero(column.str.count("\n") > _LONGEST_CELL_LINES):
            raise InputError(f"row {row + 1} runs over many lines; look for a quote that is not closed")
    return grid_table(grid, head, separator)


def _any_rows(content: bytes, separator: str, head_width: int) -> pd.DataFrame:
    """Rows of any length, as those of titles and of tables above each other are."""
    letters = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero(letters == ord("\n"))
    counts = np.diff(np.flatnonzero(letters == ord(separator)).searchsorted(ends), prepend=0)
    width = max(head_width, min(counts.max() + 1, 4 * head_width + 50))  # a later table may be wider
    cells = pd.read_csv(
        io.BytesIO(
            (separator * width + "\n").encode() + content
        ),  # the first line gives the parser its width
        sep=separator,
        names=range(width + 1),
        usecols=range(width),
        dtype="str",
        na_filter=False,
        skipinitialspace=separator != " ",
        skip_blank_lines=False,
    )
    return cells.iloc[1:].reset_index(drop=True).apply(lambda column: column.str.strip())


def _even_rows(content: bytes, separator: str, width: int) -> pd.DataFrame | None:
    """The same several times as fast, if all rows have this width and any quotes open their cells."""
    names = list(map(str, range(width)))
    with suppress(pa.ArrowInvalid):
        if b'"' not in content or (b' "' not in content and not content.count(b'"') % 2):
            rows = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(column_names=names, use_threads=False),
                arrow_csv.ParseOptions(
                    delimiter=separator, newlines_in_values=b'"' in content, ignore_empty_lines=False
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
            return pd.DataFrame({at: _stripped(column).to_pandas() for at, column in enumerate(rows.columns)})
    return None


def _stripped(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Most columns hold no space of any kind, which their bytes show at once."""
    letters = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in column.chunks)
    return (
        pc.utf8_trim_whitespace(column) if any(it.min(initial=127) <= ord(" ") for it in letters) else column
    )
