"""Tables as real writers make them, damaged ones, and small ones that would be huge once read."""

import contextlib
import io
import os
import signal
import time

import duckdb
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nilm_etl.core.errors import InputError
from nilm_serving import limits
from nilm_serving.decoding import tables
from nilm_serving.decoding.isolation import isolated, warming_up
from nilm_serving.decoding.tables import TABLE_TYPES, read_table, texts, write_table
from nilm_serving.limits import Refusal

COLUMNS = {"recording": "text", "sample_rate": "numbers", "voltage": "lists of numbers"}
TABLE = pa.table({"recording": ["a", "é"], "sample_rate": [2000, 4000], "voltage": [[1.5, 2.0], [3.0]]})


def written(write):
    sink = io.BytesIO()
    write(sink)
    return sink.getvalue()


def ipc(table, new_writer, compression):
    def write(sink):
        with new_writer(
            sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
        ) as writer:
            writer.write_table(table)

    return written(write)


def parquet(table, **options):
    return written(lambda sink: pq.write_table(table, sink, **options))


WRITERS = {
    "parquet": parquet,
    "parquet v2": lambda table: parquet(
        table, data_page_version="2.0", compression="zstd", write_page_checksum=True
    ),
    "parquet plain": lambda table: parquet(table, use_dictionary=False, compression="gzip", row_group_size=1),
    "stream lz4": lambda table: ipc(table, pa.ipc.new_stream, "lz4"),
    "file zstd": lambda table: ipc(table, pa.ipc.new_file, "zstd"),
    "pandas feather": lambda table: written(table.to_pandas().astype({"recording": "category"}).to_feather),
    "polars parquet": lambda table: written(pl.from_arrow(table).write_parquet),
    "polars file": lambda table: written(
        lambda sink: pl.from_arrow(table).write_ipc(sink, compression="zstd")
    ),
    "polars stream": lambda table: written(pl.from_arrow(table).write_ipc_stream),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_writer_gives_the_same_table(writer):
    assert read_table(WRITERS[writer](TABLE), COLUMNS, 2).to_pylist() == TABLE.to_pylist()


def test_duckdb_gives_the_same_table(tmp_path):
    duckdb.from_arrow(TABLE).write_parquet(str(tmp_path / "table.parquet"))
    assert read_table((tmp_path / "table.parquet").read_bytes(), COLUMNS, 2).to_pylist() == TABLE.to_pylist()


@pytest.mark.parametrize("writer", WRITERS)
def test_too_many_rows_are_refused(writer):
    with pytest.raises(Refusal, match="Too many rows: the limit is 1"):
        read_table(WRITERS[writer](TABLE), COLUMNS, 1)


@pytest.mark.parametrize("writer", WRITERS)
def test_the_decompressed_size_is_refused_before_anything_is_decompressed(writer, monkeypatch):
    body = WRITERS[writer](pa.table({"recording": ["a"], "voltage": [np.zeros(300_000)]}))
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", limits.MIB)
    monkeypatch.setattr(tables, "isolated", lambda function, *arguments: function(*arguments))
    before = pa.default_memory_pool().total_bytes_allocated()
    with pytest.raises(Refusal, match="once decompressed"):
        read_table(body, COLUMNS, 2)
    assert pa.default_memory_pool().total_bytes_allocated() - before < 100_000


LONG_NAME_REPEATED = pa.table({"recording": pa.DictionaryArray.from_arrays([0] * 5000, ["x" * 1_000_000])})


@pytest.mark.skipif(not psutil.LINUX, reason="memory is capped only on Linux")
def test_a_file_whose_headers_understate_it_meets_the_memory_cap():
    with pytest.raises(Refusal, match="takes over 1024 MiB") as refusal:
        read_table(parquet(LONG_NAME_REPEATED, store_schema=False, write_statistics=False), COLUMNS, 5000)
    assert refusal.value.status == 413
    assert read_table(parquet(TABLE), COLUMNS, 2).num_rows == 2


def test_a_long_name_is_refused_before_it_is_repeated():
    with pytest.raises(Refusal, match="characters in a value of recording"):
        texts(read_table(ipc(LONG_NAME_REPEATED, pa.ipc.new_stream, None), COLUMNS, 5000), "recording")


def test_a_decoder_that_crashes_or_hangs_fails_only_its_own_file(monkeypatch):
    with pytest.raises(InputError, match="damaged"):
        isolated(os.abort)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="took too long"):
        patch.setattr(limits, "SECONDS_TO_DECODE", 0.1)
        with warming_up():
            slept = isolated(time.sleep, 0.3)
        isolated(time.sleep, 600)
    assert slept is None
    assert isolated(len, b"abc") == 3


def test_a_decoder_that_is_killed_is_replaced_and_the_file_is_read(tmp_path):
    (once := tmp_path / "once").touch()
    killed_once = f"if os.path.exists(mark := {str(once)!r}): os.remove(mark); os.kill(os.getpid(), 9)"
    assert isolated(exec, f"import os\n{killed_once}", {}) is None
    assert not once.exists()


@pytest.mark.parametrize(
    ("call", "status"), [((signal.raise_signal, signal.SIGKILL), 503), ((__import__, "no_such_library"), 500)]
)
def test_our_own_failure_is_not_blamed_on_the_file(call, status):
    with pytest.raises(Refusal) as refusal:
        isolated(*call)
    assert (refusal.value.status, "damaged" in str(refusal.value)) == (status, False)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (pa.table({"voltage": ["1,2"]}), "voltage must hold lists of numbers, not string"),
        (pa.table({"sample_rate": ["30 kHz"]}), "sample_rate must hold numbers"),
        (pa.table({"volts": [1]}), "none of the columns"),
        (pa.table([[1], [2]], ["recording", "recording"]), "more than one column"),
        (TABLE.slice(0, 0), "no rows"),
    ],
)
@pytest.mark.parametrize("media_type", TABLE_TYPES)
def test_a_wrong_table_is_refused_by_name(table, cause, media_type):
    with pytest.raises(InputError, match=cause):
        read_table(write_table(table, media_type), COLUMNS, 2)


@pytest.mark.parametrize("writer", ["parquet", "stream lz4", "file zstd"])
@settings(max_examples=150)
@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_raises_nothing_but_an_input_error(writer, changes):
    body = bytearray(WRITERS[writer](TABLE))
    for place, value in changes:
        body[int(place * len(body))] = value
    with contextlib.suppress(InputError):
        assert len(texts(read_table(bytes(body), COLUMNS, 2), "recording")) <= 2
