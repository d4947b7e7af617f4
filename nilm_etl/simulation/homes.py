"""Homes whose meters give only watts: the households of simulated mains, with no waveform drawn."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.simulation.files import SimulationSummary
from nilm_etl.simulation.folder import SimulationFolder
from nilm_etl.simulation.household import FIRST_HOUSE, Household
from nilm_etl.simulation.mains import START_TIME, furnish
from nilm_etl.simulation.site import Grid, Site, generator, site_name

_POINTS = 4  # of a load's envelope, in each reading
_NOISE_SHARE = 0.005  # of a reading of the mains, as the voltage wanders
_LONGEST_INTERVAL_S = 3600
_NOT_METERED = ("always_on", "solar")


def simulate_homes(
    folder: str | Path,
    *,
    seconds: float = 7 * DAY_S,
    sites: int = 6,
    interval_s: int = 60,
    appliances: Sequence[str] | None = None,
    activity: float = 1.0,
    base_w: float = 60,
    solar_w: float = 0,
    start_time: datetime = START_TIME,
    supply: str = "single",
    seed: int = 0,
) -> SimulationSummary:
    """Write a CSV file for each home, with `time`, `mains` and a column for each appliance, in watts.

    With the same arguments, these are the houses of `simulate_mains`.

    Parameters
    ----------
    folder : path
        New, empty, or an earlier simulation, which is replaced.
    seconds : float
        Of each home, up to a year.
    sites : int
        The number of homes.
    interval_s : int
        The seconds of which each reading is the mean, from 1 to 3,600.
    appliances, activity, base_w, solar_w, start_time, supply, seed
        As for `simulate_mains`.

    Returns
    -------
    SimulationSummary

    Raises
    ------
    InputError
        If a type is unknown or a number is out of its range, or if a file that someone else wrote or
        edited would be replaced.
    """
    if sites < 1 or not 1 <= interval_s <= min(_LONGEST_INTERVAL_S, seconds / 2):
        raise InputError("Readings need a site, and an interval from 1 s to an hour that fits twice.")
    grid, numbers = Grid.usual(6400, None, None, supply), range(FIRST_HOUSE, FIRST_HOUSE + sites)
    start_time = start_time if start_time.tzinfo else start_time.replace(tzinfo=UTC)
    first, count = np.datetime64(int(start_time.timestamp()), "s"), int(seconds // interval_s)
    written = None
    for number in track(numbers, "Simulating homes", sites):
        house = furnish(Site(number, seed, grid), seconds, appliances, activity, base_w, solar_w, start_time)
        written = written or SimulationFolder(folder, [f"{site_name(it)}.csv" for it in numbers])
        watts = mean_powers(house, count, interval_s)
        noise = generator(seed, house.site.name, "meter").normal(1, _NOISE_SHARE, count)
        columns = {
            "time": np.datetime_as_string(first + interval_s * np.arange(count), timezone="UTC"),
            "mains": sum(watts.values()) * noise,
        }
        columns |= {label: watts[label] for label in sorted(watts.keys() - _NOT_METERED)}
        with written.writing(f"{house.site.name}.csv") as path:
            pd.DataFrame(columns).round(1).to_csv(path, index=False, lineterminator="\n")
    assert written is not None
    written.remove_stale()
    return SimulationSummary(written.path, sites, sites, sites * count * interval_s)


def mean_powers(house: Household, count: int, interval_s: int) -> dict[str, np.ndarray]:
    """Each label's watts in so many intervals."""
    watts = {load.label: np.zeros(count) for load in house.loads}
    for load in house.loads:
        start_s, stop_s = max(load.start_s, 0), min(load.stop_s, count * interval_s)
        if len(rows := np.arange(int(start_s // interval_s), int(np.ceil(stop_s / interval_s)))):
            edges_s = (np.append(rows, rows[-1] + 1) * interval_s).clip(start_s, stop_s)
            on_s = np.diff(edges_s)
            at_s = edges_s[:-1, None] + on_s[:, None] * (np.arange(_POINTS) + 0.5) / _POINTS
            level = load.envelope(at_s.ravel()).reshape(at_s.shape).mean(axis=1)
            watts[load.label][rows] += house.site.watts(load.shape, load.legs) * level * on_s / interval_s
    return watts
