"""What the public readers find in a stored example, as plain values that JSON can hold."""

from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest

from nilm_etl import list_holding, open_lake
from nilm_etl.homes import Home
from nilm_etl.mains import decode
from nilm_models import list_answers, list_corrections, load_readings_model
from nilm_models.readings import split_power
from nilm_serving import list_keys


def of_lake(location):
    lake = open_lake(location)
    recordings = lake.recordings().sort_values("origin")
    return plain(
        {
            "recordings": recordings[["recording", "site", "label", "kind"]].fillna("").to_numpy().tolist(),
            "rejected": lake.rejected().recording.tolist(),
            "features": lake.features().compute().select_dtypes(["number", "bool"]).sum().to_dict(),
            "cycles": lake.cycles().compute(),
            "images": lake.images().compute(),
            "steps": dict(lake.steps(set(recordings.recording_key))),
            "measurements": {site: decode(lake.measurements(site)) for site in lake.mains_sites()},
            "history": lake.history_spans(),
            "answers": list_answers(location, withdrawn=True),
            "corrections": list_corrections(location),
            "held": list_holding(location).recordings,
            "keys": list_keys(location),
        }
    )


def of_readings_model(location):
    """Its split of six hours in which a kettle boils twice and a fridge cycles."""
    minutes = np.arange(360)
    mains_w = 60.0 + 110 * (minutes % 50 < 18) + 2400 * (minutes % 170 < 3)
    home = Home("home", np.datetime64("2024-03-01", "ns") + minutes.astype("m8[m]"), 60, mains_w, {})
    return plain(split_power(load_readings_model(location), home).appliances_w)


def table(lake, name):
    """As an analyst reads it."""
    return pd.concat(map(pd.read_parquet, sorted((lake / name).rglob("*.parquet"))), ignore_index=True)


def plain(value):
    """An array is known by its shape and by a sum that weighs each value by its place."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        return {str(name): plain(it) for name, it in value.items()}
    if isinstance(value, list | tuple):
        return [plain(it) for it in value]
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: plain(value[name]) for name in value.dtype.names}
    if isinstance(value, np.ndarray):
        numbers = np.frombuffer(value.tobytes(), np.uint8) if value.dtype.kind == "V" else value.ravel()
        weighed = np.abs(numbers) * np.linspace(1, 2, len(numbers))
        return f"{value.shape}", float(weighed[np.isfinite(weighed)].sum())
    if isinstance(value, bytes):
        return plain(np.frombuffer(value, np.uint8))
    if isinstance(value, np.generic):
        return plain(value.item())
    is_plain = isinstance(value, str | int | float | None) and value == value
    return value if is_plain else str(value)


def assert_holds(found, recorded, place=""):
    """A later version may find more fields than were recorded."""
    if isinstance(recorded, dict):
        assert recorded.keys() <= found.keys(), place
        for name, value in recorded.items():
            assert_holds(found[name], value, f"{place}/{name}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), place
        for number, pair in enumerate(zip(found, recorded, strict=True)):
            assert_holds(*pair, f"{place}/{number}")
    else:
        is_exact = not isinstance(recorded, float) or place.endswith(("start_s", "stop_s"))
        assert found == (recorded if is_exact else pytest.approx(recorded, rel=1e-4)), place
