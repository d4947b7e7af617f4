"""The state folder: `state.json`, and for each meter one file of arrays and JSON, with no pickle.

A meter's file holds its readings, so that files may overlap or come out of order, and the checkpoint
before its last period. Each file is replaced in one step, and a run that was cut short can be repeated.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_folder, json_with
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.meters import Readings
from nilm_models.patterns.meter.history import History, ListedTransition, Period
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.online.learner import Memory

FORMAT_VERSION = 2
_FIRST_VERSION = 1  # its readings stand, but its checkpoints hold transitions that were only noise
_INDEX = "state.json"


def check_state(location: Location) -> Storage:
    """Raises InputError if the folder holds someone else's `state.json`."""
    return check_folder(location, {_INDEX: json_with("format_version", "settings", "meters")})


def read_index(folder: Storage) -> tuple[dict[str, Any], list[str]]:
    """The settings that the state was learnt with, and its meters. Both are empty for a new folder."""
    if not folder.exists(_INDEX):
        return {}, []
    with _reading(folder, _INDEX):
        index = _checked(json.loads(folder.read(_INDEX)), folder, _INDEX)
        columns = index["settings"]["columns"]
        return index["settings"] | {"columns": columns and tuple(columns)}, index["meters"]


def write_index(folder: Storage, settings: PatternSettings, meters: list[str]) -> None:
    index = {"format_version": FORMAT_VERSION, "settings": asdict(settings), "meters": meters}
    folder.write(_INDEX, json.dumps(index, indent=1).encode())


def meter_file(meter: str) -> str:
    return f"meters/{hashlib.sha256(meter.encode()).hexdigest()[:24]}.npz"


def save_meter(folder: Storage, meter: str, readings: Readings, checkpoint: History) -> None:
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
    with folder.writing(meter_file(meter)) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def load_meter(folder: Storage, meter: str) -> tuple[Readings, History]:
    name = meter_file(meter)
    with _reading(folder, name), np.load(io.BytesIO(folder.read(name)), allow_pickle=False) as arrays:
        description = _checked(json.loads(arrays["description"].tobytes()), folder, name)
        written = description["readings"] | {"names": tuple(description["readings"]["names"])}
        readings = Readings(**written, **{name: arrays[name] for name in ("moments", "clock", "values")})
        if description["format_version"] == _FIRST_VERSION:
            return readings, replace(History.empty(1), digest=description["digest"])
        periods = [
            Period(**period | {"transitions": [ListedTransition(*each) for each in period["transitions"]]})
            for period in description["periods"]
        ]
        memory = Memory(**{name: arrays[name] for name in Memory._fields})
        return readings, History(
            periods, memory, arrays["patterns"], arrays["unusual"], description["digest"]
        )


def _checked(description: dict[str, Any], folder: Storage, name: str) -> dict[str, Any]:
    if (version := description["format_version"]) not in (_FIRST_VERSION, FORMAT_VERSION):
        raise InputError(
            f"{folder}/{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade, or give every file again with a new --state"
        )
    return description


@contextmanager
def _reading(folder: Storage, name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, EOFError, FileNotFoundError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{folder}/{name} is missing or damaged ({error}). "
            "Restore it, or give every file again with a new --state"
        ) from None
