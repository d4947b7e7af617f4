"""Capture tables: Parquet with a row for each capture, its samples in two list columns."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.sheets import column_name
from nilm_etl.sources import limits
from nilm_etl.sources.caching import per_thread_cache
from nilm_etl.sources.columns import Column
from nilm_etl.sources.files import File, is_failure_of_machine
from nilm_etl.sources.formats.parquet import BatchCursor, open_parquet, to_numpy
from nilm_etl.sources.formats.table import Table
from nilm_etl.sources.manifest import cell_value
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.recording import Recording

_SIGNALS = ("voltage", "current")
_SETTINGS = (
    "sample_rate",
    "label",
    "site",
    "mains_frequency",
    "kind",
    "start_time",
    "timezone",
    "channel",
    "supply",
)
_BYTES_AT_ONCE = 4 * limits.MB


def parquet_recordings(file: File, options: SourceOptions) -> Iterator[Recording]:
    """A recording for each row of a capture table. Any other Parquet file is one recording."""
    try:
        parquet = open_parquet(file)
        if not any(_is_list(field.type) for field in parquet.schema_arrow):
            return iter([Recording(file.path, file, options)])
        rows = _describe_rows(parquet)
    except (InputError, pa.ArrowException, OSError) as error:
        if is_failure_of_machine(error):
            raise
        cause = (
            str(error) if isinstance(error, InputError) else f"the file is damaged or is not Parquet: {error}"
        )
        return iter([Recording(file.path, file, options, problem=cause)])
    return _captures(file, rows, options)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _spellings(parquet: pq.ParquetFile) -> dict[str, str]:
    return {
        column_name(name, ("recording", *_SIGNALS, *_SETTINGS)): name for name in parquet.schema_arrow.names
    }


def _describe_rows(parquet: pq.ParquetFile) -> pa.Table:
    names = _spellings(parquet)
    for name in ("recording", *_SIGNALS):
        if name not in names:
            raise InputError(f"the capture table has no column {name!r}; it has {', '.join(names.values())}")
        if name in _SIGNALS and not _is_list(parquet.schema_arrow.field(names[name]).type):
            raise InputError(f"the capture table's column {name!r} must hold a list of samples in each row")
    if parquet.metadata.num_rows == 0:
        raise InputError("the capture table has no rows")
    if _bytes_per_row(parquet) > limits.CAPTURE_BYTES:
        limit = f"{limits.CAPTURE_BYTES // limits.MB} MB"
        raise InputError(f"captures are over the limit of {limit} each; save long ones as files")
    present = [name for name in ("recording", *_SETTINGS) if name in names]
    return parquet.read([names[name] for name in present], use_threads=False).rename_columns(present)


def _bytes_per_row(parquet: pq.ParquetFile) -> int:
    groups = map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups))
    return max(group.total_byte_size // max(group.num_rows, 1) for group in groups)


def _captures(file: File, rows: pa.Table, defaults: SourceOptions) -> Iterator[Recording]:
    @lru_cache(1024)
    def options_of(*values: Any) -> SourceOptions:
        settings = zip(rows.column_names[1:], values, strict=True)
        return defaults.overridden(**{name: _setting(name, value) for name, value in settings})

    cells = (zip(*(column.to_pylist() for column in batch), strict=True) for batch in rows.to_batches(65_536))
    for row, (name, *values) in enumerate(cell for batch in cells for cell in batch):
        problem = None if name not in (None, "") else "the column 'recording' is empty"
        name = f"{file.path} row {row}" if problem else str(name)
        try:
            options = options_of(*values)
        except (ValueError, TypeError) as error:
            options, problem = defaults, f"{error} ({file.path}, row {row})"
        yield Recording(name, file, options, part=name, row=row, row_count=len(rows), problem=problem)


def _setting(name: str, value: Any) -> Any:
    if value is None or value != value or value == "":
        return None
    if name in ("sample_rate", "mains_frequency"):
        return cell_value(name, value, ".") if isinstance(value, str) else float(value)
    text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
    return text.lower() if name == "kind" else text


@per_thread_cache(2)
def _cursor(file: File) -> BatchCursor:
    parquet = open_parquet(file)
    names = _spellings(parquet)
    rows_at_once = max(_BYTES_AT_ONCE // max(_bytes_per_row(parquet), 1), 1)
    return BatchCursor(parquet, [names[name] for name in _SIGNALS], rows_at_once)


class CaptureRow(Table):
    columns = (Column("voltage"), Column("current"))

    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        assert recording.row is not None
        first_row, batch = _cursor(recording.file).batch_with(recording.row)
        lists = [column[recording.row - first_row].values for column in batch.columns]
        voltage, current = self._samples = [np.empty(0) if it is None else to_numpy(it) for it in lists]
        if len(voltage) != len(current):
            raise InputError(f"the capture has {len(voltage)} voltage and {len(current)} current samples")
        self.row_count = len(voltage)

    def choices(self, options: SourceOptions) -> SourceOptions:
        return SourceOptions(voltage_scale=options.voltage_scale, current_scale=options.current_scale)

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        return [self._samples[column][start:stop] for column in columns]
