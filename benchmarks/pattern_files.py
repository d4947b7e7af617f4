"""`nilm patterns` from file to report: one meter, and many in one file. Simulated, hourly, five loads."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.harness import (
    NILM,
    add_inputs_option,
    made_once,
    print_table,
    scratch,
    time_call,
    time_command,
)
from nilm_etl.simulation.meters import simulate_meter_export, simulate_readings

ROWS_A_PART = 2**20


def write_fleet(path: Path, meters: int, order: str) -> None:
    """A year of each meter, sorted by "meter" or by "time"."""
    year = pa.Table.from_pandas(simulate_readings().drop(columns="state"), preserve_index=False)
    year = year.replace_schema_metadata().set_column(0, "Time", year["Time"].cast(pa.timestamp("s")))
    names, count = pa.array([f"m{meter}" for meter in range(meters)]), meters * len(year)
    schema = year.schema.append(pa.field("meter", pa.string()))
    with (pq.ParquetWriter if path.suffix == ".parquet" else csv.CSVWriter)(path, schema) as writer:
        for start in range(0, count, ROWS_A_PART):
            rows = np.arange(start, min(start + ROWS_A_PART, count))
            meter, hour = divmod(rows, len(year)) if order == "meter" else divmod(rows, meters)[::-1]
            writer.write_table(year.take(hour).append_column("meter", names.take(meter)))


def write_workbook(path: Path) -> None:
    simulate_readings().drop(columns="state").to_excel(path, index=False)


INPUTS: dict[str, Callable[[Path], object]] = {
    "one-year.csv": simulate_meter_export,
    "one-year.xlsx": write_workbook,
    "ten-years.csv": partial(simulate_meter_export, months=120),
    **{
        f"{meters}-by-{order}.{kind}": partial(write_fleet, meters=meters, order=order)
        for meters, kind in ((100, "parquet"), (1000, "parquet"), (4000, "parquet"), (1000, "csv"))
        for order in ("meter", "time")
    },
}


def decode(path: Path) -> None:
    """The limit: the file's cells as numbers and times, and nothing more."""
    if path.suffix == ".xlsx":
        pd.read_excel(path, engine="calamine")
    elif path.suffix == ".csv":
        start = csv.ReadOptions(skip_rows=2 * ("year" in path.name))
        # A load that is off throughout the first block would be taken for whole numbers.
        types = {it.name: pa.float64() for it in csv.open_csv(path, start).schema if it.type == pa.int64()}
        for _ in csv.open_csv(path, start, convert_options=csv.ConvertOptions(column_types=types)):
            pass
    else:
        for _ in pq.ParquetFile(path).iter_batches():
            pass


def rows(names: list[str], inputs: Path, out: Path) -> Iterator[list]:
    def made(name: str) -> Path:
        return made_once(inputs / name, partial(INPUTS[name], inputs / name))

    time_command(NILM, "patterns", made("one-year.csv"), "--out", out)  # compiles the kernels
    for name in names:
        command = time_command(NILM, "patterns", path := made(name), "--out", out)
        decoding = time_call(partial(decode, path))
        yield [name, path.stat().st_size / 1e6, command.seconds, command.peak_mb, decoding.seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=INPUTS, default=list(INPUTS), help="the rows to time")
    add_inputs_option(parser)
    arguments = parser.parse_args()
    with scratch() as folder:
        print_table(
            "Patterns: from file to report (simulated, hourly, five loads)",
            ["Input", "MB", "Command, s", "Peak MB", "Decoding alone, s"],
            list(rows(arguments.only, arguments.inputs or folder, folder / "out")),
        )


if __name__ == "__main__":
    main()
