"""Simulated samples on disk, as a folder with a manifest."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.simulation.folder import SimulationFolder

FileFormat = Literal["flac", "csv"]
Signals = tuple[np.ndarray, np.ndarray]  # volts and amps

_FULL_SCALE_VOLTS = 512.0
_FULL_SCALE_AMPS = 256.0


@dataclass(frozen=True)
class SimulationSummary:
    """What a simulation wrote.

    Attributes
    ----------
    folder : Path
        Where the files are.
    sites, recordings : int
        How many were simulated.
    seconds : float
        Of all recordings together.
    events : int or None
        The switchings in simulated mains.
    """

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


def check_format(file_format: str, sample_rate: float) -> None:
    if file_format not in get_args(FileFormat):
        raise InputError(f"The file format must be flac or csv, not {file_format!r}.")
    if file_format == "flac" and sample_rate != int(sample_rate):
        raise InputError(f"FLAC holds only whole sample rates, not {sample_rate:g}.")


def write_recording(
    folder: SimulationFolder, name: str, blocks: Iterable[Signals], sample_rate: float
) -> dict[str, Any]:
    """Write FLAC or CSV, as the name says, and return the manifest's columns for it."""
    with folder.writing(name) as path:
        write = _write_flac if path.suffix == ".flac" else _write_csv
        return {"path": name, **write(path, blocks, sample_rate)}


def write_rows(
    folder: SimulationFolder, name: str, columns: Sequence[str], rows: Iterable[dict[str, Any]]
) -> None:
    with folder.writing(name) as path, path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, columns, lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


def flac_columns(phases: int) -> dict[str, Any]:
    """What a manifest must say of a file that holds the voltages of its phases, then their currents."""
    return {
        "voltage_column": ",".join(map(str, range(phases))),
        "current_column": ",".join(map(str, range(phases, 2 * phases))),
        "voltage_scale": _FULL_SCALE_VOLTS,
        "current_scale": _FULL_SCALE_AMPS,
    }


def _write_flac(path: Path, blocks: Iterable[Signals], sample_rate: float) -> dict[str, Any]:
    import soundfile

    scaled = (np.vstack([volts / _FULL_SCALE_VOLTS, amps / _FULL_SCALE_AMPS]).T for volts, amps in blocks)
    first = next(scaled)
    with soundfile.SoundFile(path, "w", int(sample_rate), first.shape[1], "PCM_24") as file:
        for block in chain([first], scaled):
            file.write(block)
    return flac_columns(first.shape[1] // 2)


def _write_csv(path: Path, blocks: Iterable[Signals], sample_rate: float) -> dict[str, Any]:
    import pyarrow as pa
    from pyarrow.csv import CSVWriter, WriteOptions

    schema = pa.schema({"voltage": pa.float32(), "current": pa.float32()})
    with CSVWriter(path, schema, write_options=WriteOptions(quoting_header="none")) as file:
        for voltage, current in blocks:
            file.write(pa.record_batch([voltage.round(2), current.round(4)], schema=schema))
    return {"sample_rate": f"{sample_rate:.10g}"}
