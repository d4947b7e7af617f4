"""The state folder: `state.json`, and for each meter one file of arrays and JSON, with no pickle.

A meter's file holds its readings, so that files may overlap or come out of order, and the checkpoint
before its last period. Each file is replaced in one step, and a run that was cut short can be repeated.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import writing
from nilm_etl.meters.readings import Readings
from nilm_models.patterns.meter.history import History, Period
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.online.learner import Memory, Transition

FORMAT_VERSION = 1
_INDEX = "state.json"


def read_index(folder: Path) -> tuple[dict[str, Any], list[str]]:
    """The settings that the state was learnt with, and its meters. Both are empty for a new folder."""
    path = folder / _INDEX
    if not path.exists():
        return {}, []
    with _reading(path):
        index = _checked(json.loads(path.read_text(encoding="utf-8")), path)
        columns = index["settings"]["columns"]
        return index["settings"] | {"columns": columns and tuple(columns)}, index["meters"]


def write_index(folder: Path, settings: PatternSettings, meters: list[str]) -> None:
    index = {"format_version": FORMAT_VERSION, "settings": asdict(settings), "meters": meters}
    with writing(folder / _INDEX) as stream:
        stream.write(json.dumps(index, indent=1).encode())


def meter_path(folder: Path, meter: str) -> Path:
    return folder / "meters" / f"{hashlib.sha256(meter.encode()).hexdigest()[:24]}.npz"


def save_meter(path: Path, readings: Readings, checkpoint: History) -> None:
    own = vars(readings)
    arrays = {name: value for name, value in own.items() if isinstance(value, np.ndarray)}
    description = {
        "format_version": FORMAT_VERSION,
        "readings": {name: value for name, value in own.items() if name not in arrays},
        "periods": [vars(period) for period in checkpoint.periods],
        "digest": checkpoint.digest,
    }
    arrays |= checkpoint.memory._asdict() | {"patterns": checkpoint.patterns, "unusual": checkpoint.unusual}
    arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    with writing(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def load_meter(path: Path) -> tuple[Readings, History]:
    with _reading(path), np.load(path, allow_pickle=False) as arrays:
        description = _checked(json.loads(arrays["description"].tobytes()), path)
        written = description["readings"] | {"names": tuple(description["readings"]["names"])}
        readings = Readings(**written, **{name: arrays[name] for name in ("moments", "clock", "values")})
        periods = [
            Period(**period | {"transitions": [Transition(*values) for values in period["transitions"]]})
            for period in description["periods"]
        ]
        memory = Memory(**{name: arrays[name] for name in Memory._fields})
        return readings, History(
            periods, memory, arrays["patterns"], arrays["unusual"], description["digest"]
        )


def _checked(description: dict[str, Any], path: Path) -> dict[str, Any]:
    if (version := description["format_version"]) != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, and this release reads {FORMAT_VERSION}")
    return description


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, EOFError, FileNotFoundError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is missing or damaged ({error}). Restore it, or give every file again with a new --state"
        ) from None
