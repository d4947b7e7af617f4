"""A home's rows of energy, at the interval that was asked for."""

import numpy as np
import pandas as pd

from nilm_etl.homes import Home
from nilm_etl.parsing.dates import DAY_S
from nilm_models.health.moments import clock
from nilm_models.model.readings import ReadingsModel
from nilm_models.readings.splitting import split_power

_LOCAL_DAY_STEP_S = 900  # every zone's midnight falls on a quarter of an hour
_DEFAULT_INTERVALS_S = (60, 120, 300, 600, 900, 1800, 3600)


def split_by(model: ReadingsModel, home: Home, interval_s: int | None) -> tuple[Home, Home]:
    """The home's parts, finely enough for charts, and at this interval or the default one."""
    row_s = row_interval_s(home, interval_s)
    split = split_power(model, home, _LOCAL_DAY_STEP_S if row_s == DAY_S else row_s)
    return split, _by_day(split) if row_s == DAY_S else split


def row_interval_s(home: Home, interval_s: int | None) -> int:
    """The default has room for a logger whose minute lasts 61 s."""
    return interval_s or next((it for it in _DEFAULT_INTERVALS_S if home.interval_s <= 1.1 * it), DAY_S)


def _by_day(split: Home) -> Home:
    _, starts, day = local_days(split)
    duration_s = np.bincount(day, split.duration_s)

    def means(watts: np.ndarray) -> np.ndarray:
        return np.bincount(day, np.nan_to_num(watts) * split.duration_s) / np.where(
            duration_s, duration_s, np.nan
        )

    parts = {name: means(watts) for name, watts in split.appliances_w.items()}
    return Home(split.site, starts, DAY_S, means(split.mains_w), parts, duration_s)


def local_days(home: Home) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The dates on the home's clock, the start of each in UTC, and each reading's place among them."""
    dates, first, day = np.unique(clock_times(home).astype("M8[D]"), return_index=True, return_inverse=True)
    starts = home.time[first]
    starts[0] -= clock_times(home)[0] - dates[0]
    return dates, starts, day


def clock_times(home: Home) -> np.ndarray:
    if home.zone in (None, "UTC"):
        return home.time
    return pd.DatetimeIndex(home.time, tz="UTC").tz_convert(clock(home.zone)).tz_localize(None).to_numpy()
