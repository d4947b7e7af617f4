"""Simulated samples on disk, as a folder with a manifest."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from nilm_etl.core.errors import InputError

FileFormat = Literal["flac", "csv"]
Block = tuple[np.ndarray, np.ndarray]

_NOTICE = "SIMULATED.txt"
_FULL_SCALE_VOLTS = 512.0
_FULL_SCALE_AMPS = 256.0


@dataclass(frozen=True)
class SimulationSummary:
    folder: Path
    sites: int
    recordings: int
    seconds: float
    events: int | None = None

    def __str__(self) -> str:
        switchings = "" if self.events is None else f", with {self.events:,} switchings,"
        return (
            f"Simulated {self.recordings:,} recording(s) from {self.sites:,} site(s), "
            f"{self.seconds:,.0f} s in all{switchings} in {self.folder}"
        )


def prepare_folder(folder: str | Path, file_format: str) -> Path:
    """Make the folder. One that holds anything but an earlier simulation is left alone."""
    if file_format not in get_args(FileFormat):
        raise InputError(f"The file format must be flac or csv, not {file_format!r}.")
    if "://" in str(folder):
        raise InputError(f"Simulated data is written to a local folder, not to {folder}.")
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / _NOTICE).exists():
        raise InputError(f"{folder} already holds other files. Simulate into a new or empty folder.")
    (folder / _NOTICE).write_text("The recordings here are simulated, not measured.\n", encoding="utf-8")
    return folder


def write_recording(folder: Path, name: str, blocks: Iterable[Block], sample_rate: float) -> dict[str, Any]:
    """Write FLAC or CSV, as the name says, and return the manifest's columns for it."""
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    write = _write_flac if path.suffix == ".flac" else _write_csv
    return {"path": name, **write(path, blocks, sample_rate)}


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, columns, lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


def _write_flac(path: Path, blocks: Iterable[Block], sample_rate: float) -> dict[str, Any]:
    import soundfile

    if sample_rate != int(sample_rate):
        raise InputError(f"FLAC holds only whole sample rates, not {sample_rate:g}.")
    with soundfile.SoundFile(path, "w", int(sample_rate), 2, "PCM_24") as file:
        for voltage, current in blocks:
            file.write(np.column_stack([voltage / _FULL_SCALE_VOLTS, current / _FULL_SCALE_AMPS]))
    return {
        "voltage_column": 0,
        "current_column": 1,
        "voltage_scale": _FULL_SCALE_VOLTS,
        "current_scale": _FULL_SCALE_AMPS,
    }


def _write_csv(path: Path, blocks: Iterable[Block], sample_rate: float) -> dict[str, Any]:
    import pyarrow as pa
    from pyarrow.csv import CSVWriter, WriteOptions

    schema = pa.schema({"voltage": pa.float32(), "current": pa.float32()})
    with CSVWriter(path, schema, write_options=WriteOptions(quoting_header="none")) as file:
        for voltage, current in blocks:
            file.write(pa.record_batch([voltage.round(2), current.round(4)], schema=schema))
    return {"sample_rate": f"{sample_rate:.10g}"}
