"""Parquet and Arrow bodies, read within the limits, and answers written in the same formats."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nilm_etl.core.errors import InputError
from nilm_serving import limits
from nilm_serving.decoding.arrow_size import FILE_MAGIC, decompressed_size
from nilm_serving.decoding.isolation import isolated
from nilm_serving.limits import check_limit

PARQUET = "application/vnd.apache.parquet"
ARROW_STREAM = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
TABLE_TYPES = (PARQUET, ARROW_STREAM, ARROW_FILE)

Kind = Literal["text", "booleans", "numbers", "lists of numbers", "cycles"]

_BYTES_FOR_A_VALUE = 8  # a float64, the widest number that a column holds


def format_of(body: bytes) -> str:
    if body.startswith(b"PAR1"):
        return PARQUET
    return ARROW_FILE if body.startswith(FILE_MAGIC) else ARROW_STREAM


def read_table(body: bytes, columns: Mapping[str, Kind], max_rows: int) -> pa.Table:
    """Those of `columns` that the table has."""
    return isolated(_read_table, body, columns, max_rows)


def write_table(table: pa.Table, media_type: str) -> bytes:
    sink = pa.BufferOutputStream()
    new_writer = {PARQUET: pq.ParquetWriter, ARROW_STREAM: pa.ipc.new_stream, ARROW_FILE: pa.ipc.new_file}
    with new_writer[media_type](sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def require_columns(table: pa.Table, *names: str) -> None:
    if missing := [name for name in names if name not in table.column_names]:
        raise InputError(f"The table lacks {', '.join(missing)}. It needs the columns {', '.join(names)}.")


def numbers(table: pa.Table, name: str) -> list[Any]:
    return table[name].to_pylist() if name in table.column_names else [None] * table.num_rows


def texts(table: pa.Table, name: str) -> list[str | None]:
    """Checked one by one, as many rows can share one long text."""
    if name not in table.column_names:
        return [None] * table.num_rows
    return [_text(cell.as_py(), name) for cell in table[name]]


def samples(cell: pa.ListScalar, name: str) -> np.ndarray:
    if not cell.is_valid:
        raise InputError(f"the {name} is empty")
    check_limit(len(cell), limits.MAX_SAMPLES, "samples")
    return cell.values.to_numpy(zero_copy_only=False)


def _text(value: Any, name: str) -> str | None:
    if value is None:
        return None
    check_limit(len(str(value)), limits.MAX_NAME_LENGTH, f"characters in a value of {name}")
    return str(value)


def _read_table(body: bytes, columns: Mapping[str, Kind], max_rows: int) -> pa.Table:
    table = (
        _read_parquet(body, columns, max_rows) if format_of(body) == PARQUET else _read_arrow(body, columns)
    )
    if not table.num_rows:
        raise InputError("The table has no rows.")
    check_limit(table.num_rows, max_rows, "rows")
    table.validate(full=True)
    _check_decompressed(table.get_total_buffer_size())
    return table


def _read_parquet(body: bytes, columns: Mapping[str, Kind], max_rows: int) -> pa.Table:
    with pq.ParquetFile(pa.BufferReader(body)) as file:
        names, footer = _present(file.schema_arrow, columns), file.metadata
        check_limit(footer.num_rows, max_rows, "rows")
        # A run of equal values takes next to no room in the file, so values are counted too.
        size = sum(
            max(chunk.total_uncompressed_size, chunk.num_values * _BYTES_FOR_A_VALUE)
            for group in map(footer.row_group, range(footer.num_row_groups))
            for chunk in map(group.column, range(group.num_columns))
            if chunk.path_in_schema.partition(".")[0] in names
        )
        _check_decompressed(size)
        return file.read(names, use_threads=False)


def _read_arrow(body: bytes, columns: Mapping[str, Kind]) -> pa.Table:
    _check_decompressed(decompressed_size(body))
    open_reader = pa.ipc.open_file if format_of(body) == ARROW_FILE else pa.ipc.open_stream
    with open_reader(body, options=pa.ipc.IpcReadOptions(use_threads=False)) as reader:
        names = _present(reader.schema, columns)
        return reader.read_all().select(names)


def _check_decompressed(size: int) -> None:
    check_limit(size, limits.MAX_DECOMPRESSED_BYTES, "bytes once decompressed")


def _present(schema: pa.Schema, columns: Mapping[str, Kind]) -> list[str]:
    names = [name for name in columns if name in schema.names]
    if not names:
        raise InputError(f"The table has none of the columns {', '.join(columns)}.")
    for name in names:
        if schema.names.count(name) > 1:
            raise InputError(f"The table has more than one column named {name}.")
        if not _holds(schema.field(name).type, columns[name]):
            raise InputError(f"The column {name} must hold {columns[name]}, not {schema.field(name).type}.")
    return names


def _holds(type_: pa.DataType, kind: Kind) -> bool:
    if kind == "cycles":  # flat, or a list of volts and a list of amps
        return is_list(type_) and (
            _is_number(type_.value_type) or _holds(type_.value_type, "lists of numbers")
        )
    if kind == "lists of numbers":
        return is_list(type_) and _is_number(type_.value_type)
    if kind == "booleans":
        return type_ in (pa.bool_(), pa.null())
    if kind == "numbers":
        return _is_number(type_) or pa.types.is_null(type_)
    values = type_.value_type if pa.types.is_dictionary(type_) else type_
    return pa.types.is_integer(values) or values in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.null(),
    )


def is_list(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_number(type_: pa.DataType) -> bool:
    return pa.types.is_integer(type_) or pa.types.is_floating(type_)
