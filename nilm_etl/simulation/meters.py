"""A simulated office's sub-meters, with changes planted in its patterns of use."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

LOADS = ("Lighting (kW)", "Plugs (kW)", "Ventilation (kW)", "Kitchen (kW)", "Car chargers (kW)")
# The month of each change, counted from 1.
BIRTH_MONTH, MERGE_MONTH, DRIFT_MONTH = 4, 7, 10

_NOISE_KW = 0.8
_LEVELS_KW = {
    "closed": (3, 8, 4, 3, 0),
    "working": (30, 28, 20, 5, 0),
    "lunch": (27, 22, 20, 24, 0),
    "charging": (4, 8, 4, 3, 22),
}
_SHARED_LUNCH_KW = (28.5, 25, 20, 13, 0)
_NEW_LIGHTING_SHARE = 0.55


def simulate_readings(
    *, months: int = 12, minutes: int = 60, start: str = "2023-01-01", changes: bool = True, seed: int = 0
) -> pd.DataFrame:
    """A row a reading: `Time`, the `LOADS`, and `state`, the pattern that it was drawn from.

    The office is closed, working or at lunch. With `changes`, cars charge on weekday evenings from
    `BIRTH_MONTH`; the kitchen serves all day from `MERGE_MONTH`, so lunch merges into working; and new
    lighting makes working drift in `DRIFT_MONTH`.
    """
    first = pd.Timestamp(start)
    times = pd.date_range(first, first + pd.DateOffset(months=months), freq=f"{minutes}min", inclusive="left")
    month = np.asarray(12 * (times.year - first.year) + times.month - first.month + 1) * changes
    hour = np.where(times.day_of_week < 5, times.hour, -1)
    state = np.select(
        [(hour >= 11) & (hour < 14), (hour >= 8) & (hour < 18), (hour >= 19) & (month >= BIRTH_MONTH)],
        ["lunch", "working", "charging"],
        "closed",
    )
    levels = pd.DataFrame(_LEVELS_KW, dtype=float).T.loc[state].to_numpy(copy=True)
    merged = np.isin(state, ["working", "lunch"]) & (month >= MERGE_MONTH)
    state[merged], levels[merged] = "working", _SHARED_LUNCH_KW
    levels[merged & (month >= DRIFT_MONTH), 0] *= _NEW_LIGHTING_SHARE
    noise = np.random.default_rng(seed).normal(0, _NOISE_KW, levels.shape)
    readings = np.maximum(levels + noise * (levels > 0), 0).round(2)
    return pd.DataFrame({"Time": times, **dict(zip(LOADS, readings.T, strict=True)), "state": state})


def simulate_meter_export(
    path: str | PathLike[str], *, months: int = 12, minutes: int = 60, seed: int = 0
) -> Path:
    """Write those readings as a building's system exports them, with a title, the weather and a total."""
    table = simulate_readings(months=months, minutes=minutes, seed=seed).drop(columns="state")
    season = -np.cos(2 * np.pi * (table["Time"].dt.day_of_year - 15) / 365)
    weather = np.random.default_rng(seed + 1).normal(11 + 9 * season, 3)
    table["Total (kW)"] = table[list(LOADS)].sum(axis=1).round(2)
    table["Outdoor temperature (C)"] = weather.round(1)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("Simulated office\n\n" + table.to_csv(index=False, lineterminator="\n"), encoding="utf-8")
    return path
