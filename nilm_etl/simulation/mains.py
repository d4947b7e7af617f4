"""A house's mains, with the truth about every switching and every watt-hour."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.signal.legs import HIGHEST_LEG_V
from nilm_etl.simulation.appliances import usual_appliances
from nilm_etl.simulation.files import (
    FileFormat,
    Signals,
    SimulationSummary,
    check_format,
    write_recording,
    write_rows,
)
from nilm_etl.simulation.folder import SimulationFolder
from nilm_etl.simulation.household import FIRST_HOUSE, Household, Switching, Use, usual_use
from nilm_etl.simulation.site import Grid, Site, generator

START_TIME = datetime(2024, 3, 4, 7, tzinfo=UTC)

_LONGEST_S = 366 * DAY_S
_MOST_ACTIVITY = 1000
_MOST_WATTS = 10_000
_TABLES = _MANIFEST, _EVENTS, _ENERGY = "manifest.csv", "truth/events.csv", "truth/energy.csv"

EnergyByMinute = dict[int, dict[str, float]]  # watt-hours by label


@dataclass(frozen=True)
class MainsCapture:
    """Mains in memory, with the truth.

    Attributes
    ----------
    voltage, current : ndarray
        Volts and amps, as float32. With several legs or phases, each has a row.
    sample_rate : float
        Samples a second.
    events : list of Switching
        In time order.
    energy_wh : dict
        Watt-hours by type, with `always_on` and, as a negative number, `solar`.
    """

    voltage: np.ndarray
    current: np.ndarray
    sample_rate: float
    events: list[Switching]
    energy_wh: dict[str, float]


def mains_capture(
    seconds: float = 60,
    *,
    uses: Sequence[Use | tuple[str, float, float]] | None = None,
    appliances: Sequence[str] | None = None,
    activity: float = 1.0,
    base_w: float = 60,
    solar_w: float = 0,
    start_time: datetime = START_TIME,
    site: int = FIRST_HOUSE,
    sample_rate: float = 6400,
    mains_frequency: float | None = None,
    mains_voltage: float | None = None,
    supply: str = "single",
    one_voltage: bool = False,
    seed: int = 0,
) -> MainsCapture:
    """Simulate a house's mains in memory.

    Parameters
    ----------
    seconds : float
        The length.
    uses : sequence of Use or of (label, on_s, off_s), optional
        A timetable, such as `[("Kettle", 2.0, 9.5)]`, in place of a random one.
    appliances : sequence of str, optional
        Keys of `APPLIANCES` or `LARGE_APPLIANCES`. By default the first, and with several legs both.
        Each runs at least once if there is room. One given twice makes two units.
    activity : float
        Times the usual number of uses.
    base_w, solar_w : float
        The load that is always on, and the peak of generation, in watts.
    start_time : datetime
        The sun and the occupants keep its clock.
    site : int
        Each site has its own units and supply.
    sample_rate : float
        Samples a second, from 2,000 to 500,000.
    mains_frequency, mains_voltage : float, optional
        Nominal, in Hz and in volts to neutral. By default 50 and 230, or with two legs 60 and 120.
    supply : {"single", "split", "two", "three"}
        One phase, two opposite legs, two legs of a three-phase supply, or three phases.
    one_voltage : bool
        Record only the first leg's voltage, beside every leg's current.
    seed : int
        The same seed gives the same samples.

    Returns
    -------
    MainsCapture

    Raises
    ------
    InputError
        If a type is unknown or a number is out of its range.
    """
    place = Site(site, seed, Grid.usual(sample_rate, mains_frequency, mains_voltage, supply))
    house = furnish(
        place, seconds, () if uses is not None else appliances, activity, base_w, solar_w, start_time
    )
    for one in uses or ():
        house.add(one if isinstance(one, Use) else usual_use(*one))
    by_minute: EnergyByMinute = {}
    voltage, current = map(np.hstack, zip(*_record(house, 0, seconds, by_minute, one_voltage), strict=True))
    energy_wh = Counter[str]()
    for minute in by_minute.values():
        energy_wh.update(minute)
    return MainsCapture(voltage, current, sample_rate, _events_within(house, seconds), dict(energy_wh))


def simulate_mains(
    folder: str | Path,
    *,
    seconds: float = 600,
    sites: int = 1,
    appliances: Sequence[str] | None = None,
    activity: float = 1.0,
    base_w: float = 60,
    solar_w: float = 0,
    start_time: datetime = START_TIME,
    file_minutes: int = 60,
    sample_rate: float = 6400,
    mains_frequency: float | None = None,
    mains_voltage: float | None = None,
    supply: str = "single",
    one_voltage: bool = False,
    file_format: FileFormat = "flac",
    seed: int = 0,
) -> SimulationSummary:
    """Write houses' mains with a manifest, and `truth/events.csv` and `truth/energy.csv` (by minute).

    Parameters
    ----------
    folder : path
        New, empty, or an earlier simulation, which is replaced.
    seconds : float
        Of each house, up to a year.
    sites : int
        The number of houses.
    appliances : sequence of str, optional
        Keys of `APPLIANCES` or `LARGE_APPLIANCES`. By default the first, and with several legs both.
        Each runs at least once if there is room. One given twice makes two units.
    activity : float
        Times the usual number of uses.
    base_w, solar_w : float
        The load that is always on, and the peak of generation, in watts.
    start_time : datetime
        The sun and the occupants keep its clock.
    file_minutes : int
        The length of each file.
    sample_rate : float
        Samples a second, from 2,000 to 500,000.
    mains_frequency, mains_voltage : float, optional
        Nominal, in Hz and in volts to neutral. By default 50 and 230, or with two legs 60 and 120.
    supply : {"single", "split", "two", "three"}
        One phase, two opposite legs, two legs of a three-phase supply, or three phases.
    one_voltage : bool
        Record only the first leg's voltage, beside every leg's current.
    file_format : {"flac", "csv"}
        The format of the recordings' files.
    seed : int
        The same seed gives the same samples.

    Returns
    -------
    SimulationSummary

    Raises
    ------
    InputError
        If a type is unknown or a number is out of its range, or if a file that someone else wrote or
        edited would be replaced.
    """
    if sites < 1 or file_minutes < 1:
        raise InputError("Mains needs at least one site, and files of at least a minute.")
    grid, file_s = Grid.usual(sample_rate, mains_frequency, mains_voltage, supply), 60 * file_minutes
    start_time = start_time if start_time.tzinfo else start_time.replace(tzinfo=UTC)
    houses = [
        furnish(
            Site(FIRST_HOUSE + number, seed, grid), seconds, appliances, activity, base_w, solar_w, start_time
        )
        for number in range(sites)
    ]
    check_format(file_format, sample_rate)

    def name(house: Household, offset_s: float) -> str:
        return f"{house.site.name}/mains-{int(offset_s // file_s):05d}.{file_format}"

    def when(house: Household, offset_s: float) -> dict[str, Any]:
        time = start_time.astimezone(UTC) + timedelta(seconds=offset_s)
        return {"site": house.site.name, "time": time.isoformat(timespec="milliseconds")}

    files = [(house, at_s) for house in houses for at_s in range(0, int(np.ceil(seconds)), file_s)]
    written = SimulationFolder(folder, [*_TABLES, *(name(*file) for file in files)])
    drawn: dict[Household, EnergyByMinute] = {house: {} for house in houses}
    manifest = []
    for house, at_s in track(files, "Simulating mains", len(files)):
        blocks = _record(house, at_s, min(at_s + file_s, seconds), drawn[house], one_voltage)
        row = write_recording(written, name(house, at_s), blocks, sample_rate)
        if supply == "single" and (mains_voltage or HIGHEST_LEG_V) < HIGHEST_LEG_V:
            row["supply"] = supply  # or its kettle would pass for half of a load across two legs
        manifest.append(
            row | {"site": house.site.name, "kind": "mains", "start_time": when(house, at_s)["time"]}
        )
    write_rows(written, _MANIFEST, list(manifest[0]), manifest)
    events = [
        when(house, event.offset_s)
        | asdict(event)
        | {"recording": name(house, event.offset_s), "offset_s": round(event.offset_s % file_s, 3)}
        for house in houses
        for event in _events_within(house, seconds)
    ]
    columns = ["site", "time", "recording", *(column.name for column in fields(Switching))]
    write_rows(written, _EVENTS, columns, events)
    energy = (
        when(house, 60 * minute) | {"appliance": label, "energy_wh": round(energy_wh, 6)}
        for house in houses
        for minute, labels in drawn[house].items()
        for label, energy_wh in labels.items()
    )
    write_rows(written, _ENERGY, ["site", "time", "appliance", "energy_wh"], energy)
    written.remove_stale()
    return SimulationSummary(written.path, sites, len(manifest), sites * seconds, len(events))


def furnish(
    site: Site,
    seconds: float,
    appliances: Sequence[str] | None,
    activity: float,
    base_w: float,
    solar_w: float,
    start_time: datetime,
) -> Household:
    if not 0 < seconds <= _LONGEST_S:
        raise InputError(f"Simulated mains lasts more than no time and up to a year, not {seconds:g} s.")
    if not (0 < activity <= _MOST_ACTIVITY and 0 <= base_w <= _MOST_WATTS and 0 <= solar_w <= _MOST_WATTS):
        raise InputError(
            f"Activity goes up to {_MOST_ACTIVITY}, and the base load and solar from 0 to {_MOST_WATTS:,} W."
        )
    random = generator(site.seed, site.name, "household")
    day_s = 3600 * start_time.hour + 60 * start_time.minute
    house = Household(site, base_w, day_s, random)
    house.plan(usual_appliances(site.grid.supply) if appliances is None else appliances, seconds, activity)
    house.add_solar(solar_w)
    return house


def _record(
    house: Household, start_s: float, stop_s: float, drawn: EnergyByMinute, one_voltage: bool
) -> Iterator[Signals]:
    """Samples a minute at a time, from a whole minute. Their energy is entered in `drawn`."""
    site, rate = house.site, house.site.grid.sample_rate
    loads = [load for load in house.loads if load.start_s < stop_s and load.stop_s > start_s]
    for minute in range(int(start_s // 60), int(np.ceil(stop_s / 60))):
        first, last = round(60 * minute * rate), round(min(60 * minute + 60, stop_s) * rate)
        samples = site.record(loads, first, last - first, generator(site.seed, site.name, "noise", minute))
        drawn[minute] = samples.energy_wh
        is_single = len(samples.current) == 1
        yield (
            samples.voltage[0 if is_single or one_voltage else ...],
            samples.current[0 if is_single else ...],
        )


def _events_within(house: Household, seconds: float) -> list[Switching]:
    return sorted((event for event in house.events if 0 < event.offset_s < seconds), key=lambda e: e.offset_s)
