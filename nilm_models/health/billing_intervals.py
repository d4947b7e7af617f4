"""A billing meter's intervals, and what a site measured in each of them."""

from datetime import UTC, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nilm_etl.lake import Lake
from nilm_etl.lake.site_tables import read_months
from nilm_etl.meters import Loads
from nilm_etl.parsing.dates import DAY_S

LEAST_COVERAGE = 0.95  # of a billing interval. The rest is taken to be like it
_INTERVAL_SLACK = 0.15  # a month, or a day when the clocks change, is that much unlike the usual interval
_RESOLUTIONS_KWH = (1.0, 0.1, 0.01, 0.001)
_LAGS_S = 1800 * np.r_[-28:0, 1:29]  # every zone's offset
_LEAST_INTERVALS_FOR_LAG = 24
_LAG_ERROR_SHARE = 0.3  # a wrong clock explains most of the difference, and chance does not
_LEAST_ERROR_SHARE = 0.01  # of a reading: two sound meters agree no better


class RunningTotals(NamedTuple):
    """A site's totals from its first minute, to be read at any time between the minutes."""

    time_s: np.ndarray
    totals: np.ndarray  # trusted seconds, kWh imported, and net kWh

    def over(self, start_s: np.ndarray, stop_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which intervals are covered, and their imported and net kWh, of shape (2, intervals)."""
        covered_s, *kwh = (
            np.interp(stop_s, self.time_s, it) - np.interp(start_s, self.time_s, it) for it in self.totals
        )
        share = covered_s / (stop_s - start_s)
        return share >= LEAST_COVERAGE, np.array(kwh) / np.maximum(share, LEAST_COVERAGE)


def billed_intervals(loads: Loads, zone: str | None, *, is_local: bool) -> pd.DataFrame:
    """A row for each whole reading. `is_local` says that its times have no zone, so are the site's."""
    interval, starts = pd.Timedelta(loads.interval), pd.DatetimeIndex(loads.moments)
    steps = np.append(np.diff(starts), interval)
    lengths = pd.to_timedelta(np.where(np.abs(steps / interval - 1) <= _INTERVAL_SLACK, steps, interval))

    def placed(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """The hour that a clock change repeats or skips cannot be placed."""
        return times.tz_localize(zone if is_local and zone else UTC, ambiguous="NaT", nonexistent="NaT")

    stops = placed(starts + lengths) if interval > timedelta(hours=1) else placed(starts) + lengths
    starts = placed(starts)
    used, epoch = loads.weights != 0, pd.Timestamp(0, tz=UTC)
    table = {
        "day": (starts.tz_convert(zone) if zone else pd.DatetimeIndex(loads.clock)).date,
        "start_s": (starts - epoch).total_seconds(),
        "stop_s": (stops - epoch).total_seconds(),
        "billed_kwh": loads.values[:, used] @ loads.weights[used] * loads.kwh_per_unit,
    }
    return pd.DataFrame(table).dropna()


def running_totals(lake: Lake, site: str | None, billed: pd.DataFrame) -> RunningTotals | None:
    start, stop = (
        pd.Timestamp(at, unit="s", tz=UTC) for at in (billed["start_s"].min(), billed["stop_s"].max())
    )
    margin, names = timedelta(seconds=DAY_S), ["time", "energy_wh", "recorded_s", "trusted"]
    sums = [("energy_wh", "sum"), ("recorded_s", "max"), ("trusted", "all")]
    months = read_months(lake.storage, "energy", site, start - margin, stop + margin, names)
    by_minute = [rows.group_by("time", use_threads=False).aggregate(sums) for rows in months]
    if not by_minute or not len(minutes := pa.concat_tables(by_minute)):
        return None
    minutes = minutes.sort_by("time")
    time_s = minutes["time"].to_numpy().astype("datetime64[s]").astype(float)
    net_kwh = minutes["energy_wh_sum"].to_numpy() / 1000
    amounts = np.array([minutes["recorded_s_max"].to_numpy(), np.maximum(net_kwh, 0), net_kwh])
    amounts *= minutes["trusted_all"].to_numpy()
    totals = amounts.cumsum(axis=1)
    return RunningTotals(
        np.c_[time_s, time_s + 60].ravel(), np.dstack([totals - amounts, totals]).reshape(3, -1)
    )


def resolution_kwh(values: np.ndarray) -> float:
    return next(
        (it for it in _RESOLUTIONS_KWH if np.allclose(values / it, np.round(values / it), 0, 1e-4)), 0.0
    )


def clock_lag_s(running: RunningTotals, billed: pd.DataFrame, basis: int) -> int:
    """How far our clock is ahead of the meter's, if that explains most of what the intervals differ by."""
    start_s, stop_s, kwh = (billed[name].to_numpy() for name in ("start_s", "stop_s", "billed_kwh"))

    rounding_kwh = resolution_kwh(kwh) / 2 + _LEAST_ERROR_SHARE * np.abs(kwh).mean()

    def error(lag_s: int) -> float:
        is_covered, ours = running.over(start_s + lag_s, stop_s + lag_s)
        if is_covered.sum() < _LEAST_INTERVALS_FOR_LAG or not ours[basis, is_covered].sum():
            return np.nan
        ratio = kwh[is_covered].sum() / ours[basis, is_covered].sum()  # a wrong ratio must not hide it
        return float(np.abs(ratio * ours[basis] - kwh)[is_covered].mean()) + rounding_kwh

    errors = np.array([error(lag_s) for lag_s in _LAGS_S])
    is_better = errors < _LAG_ERROR_SHARE * error(0)
    return int(_LAGS_S[np.nanargmin(errors)]) if is_better.any() else 0
