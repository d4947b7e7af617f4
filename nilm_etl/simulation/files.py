"""Simulated samples on disk, as a folder with a manifest."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.wording import counted, in_words
from nilm_etl.simulation.folder import SimulationFolder

FileFormat = Literal["flac", "csv"]
Signals = tuple[np.ndarray, np.ndarray]  # volts and amps

_FULL_SCALE_VOLTS = 512.0
_FULL_SCALE_AMPS = 256.0
_HIGHEST_PHASE_VOLTS = 450.0  # a peak above this lies between two phases, and needs twice the range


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
        switchings = "" if self.events is None else f" with {counted(self.events, 'switching')},"
        return (
            f"Simulated {counted(self.recordings, 'recording')} from {counted(self.sites, 'site')}, "
            f"{in_words(self.seconds)} in all,{switchings} in {self.folder}"
        )


def check_format(file_format: str, sample_rate: float) -> None:
    if file_format not in get_args(FileFormat):
        raise InputError(f"The file format must be flac or csv, not {file_format!r}.")
    if file_format == "flac" and sample_rate != int(sample_rate):
        raise InputError(f"FLAC holds only whole sample rates, not {sample_rate:g}. Give --format csv.")


def write_recording(
    folder: SimulationFolder, name: str, blocks: Iterable[Signals], sample_rate: float
) -> dict[str, Any]:
    """Write FLAC or CSV, as the name says, and return the manifest's columns for it."""
    with folder.writing(name) as path:
        write = _write_flac if path.suffix == ".flac" else _write_csv
        return {"path": name, **write(path, iter(blocks), sample_rate)}


def write_rows(
    folder: SimulationFolder, name: str, columns: Sequence[str], rows: Iterable[dict[str, Any]]
) -> None:
    with folder.writing(name) as path, path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, columns, lineterminator="\n")
        table.writeheader()
        table.writerows(rows)


def flac_columns(voltages: int, currents: int, full_scale_volts: float = _FULL_SCALE_VOLTS) -> dict[str, Any]:
    """What a manifest must say of a file that holds so many voltages, and then so many currents."""
    return {
        **_column_places(voltages, currents),
        "voltage_scale": full_scale_volts,
        "current_scale": _FULL_SCALE_AMPS,
    }


def _column_places(voltages: int, currents: int) -> dict[str, str]:
    return {
        "voltage_column": ",".join(map(str, range(voltages))),
        "current_column": ",".join(map(str, range(voltages, voltages + currents))),
    }


def _write_flac(path: Path, blocks: Iterator[Signals], sample_rate: float) -> dict[str, Any]:
    import soundfile

    first = next(blocks)
    counts = [len(np.atleast_2d(signal)) for signal in first]
    full_scale_volts = _FULL_SCALE_VOLTS * (2 if np.abs(first[0]).max() > _HIGHEST_PHASE_VOLTS else 1)
    with soundfile.SoundFile(path, "w", int(sample_rate), sum(counts), "PCM_24") as file:
        for volts, amps in chain([first], blocks):
            file.write(np.vstack([volts / full_scale_volts, amps / _FULL_SCALE_AMPS]).T)
    return flac_columns(counts[0], counts[1], full_scale_volts)


def _write_csv(path: Path, blocks: Iterator[Signals], sample_rate: float) -> dict[str, Any]:
    import pyarrow as pa
    from pyarrow.csv import CSVWriter, WriteOptions

    first = next(blocks)
    voltages, currents = (len(np.atleast_2d(signal)) for signal in first)
    names = [f"voltage{leg + 1}" for leg in range(voltages)] + [
        f"current{leg + 1}" for leg in range(currents)
    ]
    schema = pa.schema(dict.fromkeys(names if currents > 1 else ["voltage", "current"], pa.float32()))
    with CSVWriter(path, schema, write_options=WriteOptions(quoting_header="none")) as file:
        for volts, amps in chain([first], blocks):
            file.write(pa.record_batch(list(np.vstack([volts.round(2), amps.round(4)])), schema=schema))
    return {
        "sample_rate": f"{sample_rate:.10g}",
        **(_column_places(voltages, currents) if currents > 1 else {}),
    }
