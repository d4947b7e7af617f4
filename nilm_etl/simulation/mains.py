"""A house's mains, with the truth about every switching and every watt-hour."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.simulation.appliances import APPLIANCES
from nilm_etl.simulation.files import (
    Block,
    FileFormat,
    SimulationSummary,
    prepare_folder,
    write_recording,
    write_rows,
)
from nilm_etl.simulation.household import Use, base_load, plan_uses, solar_inverter
from nilm_etl.simulation.site import Grid, Load, Site, generator, use

FIRST_HOUSE = 100  # beyond the sites of a usual archive, so that a model has not met these units
START_TIME = datetime(2024, 3, 4, 7, tzinfo=UTC)

_LONGEST_S = 366 * 86_400
_MOST_ACTIVITY = 1000


@dataclass(frozen=True)
class Switching:
    """`delta_power_w` is the change between settled states, at the site's usual voltage."""

    offset_s: float
    switch: str
    label: str
    delta_power_w: float


@dataclass(frozen=True)
class MainsCapture:
    """Mains in memory: float32 volts and amps, and the truth."""

    voltage: np.ndarray
    current: np.ndarray
    sample_rate: float
    events: list[Switching]
    energy_wh: dict[str, float]


@dataclass
class _House:
    site: Site
    loads: list[Load] = field(default_factory=list)
    events: list[Switching] = field(default_factory=list)
    energy_wh: dict[int, dict[str, float]] = field(default_factory=dict)  # by minute, once recorded

    def add(self, one: Use) -> None:
        unit = self.site.unit(one.label, one.unit)
        random = generator(self.site.seed, self.site.name, one.label, one.times_s[0])
        self.loads += use(one.label, unit, one.states, one.times_s, random)
        steps = np.diff([0, *(self.site.watts(unit.states[state]) for state in one.states), 0]).tolist()
        for time_s, step in zip(one.times_s, steps, strict=True):
            self.events.append(Switching(time_s, "on" if step > 0 else "off", one.label, step))

    def record(self, start_s: float, stop_s: float) -> Iterator[Block]:
        """Samples a minute at a time, from a whole minute."""
        rate = self.site.grid.sample_rate
        loads = [load for load in self.loads if load.start_s < stop_s and load.stop_s > start_s]
        for minute in range(int(start_s // 60), int(np.ceil(stop_s / 60))):
            first, last = round(60 * minute * rate), round(min(60 * minute + 60, stop_s) * rate)
            noise = generator(self.site.seed, self.site.name, "noise", minute)
            samples = self.site.record(loads, first, last - first, noise)
            self.energy_wh[minute] = samples.energy_wh
            yield samples.voltage, samples.current


def mains_capture(
    seconds: float = 60,
    *,
    uses: Sequence[Use | tuple[str, float, float]] | None = None,
    appliances: Sequence[str] = tuple(APPLIANCES),
    activity: float = 1.0,
    base_w: float = 60,
    solar_w: float = 0,
    start_time: datetime = START_TIME,
    site: int = FIRST_HOUSE,
    sample_rate: float = 6400,
    mains_frequency: float = 50,
    mains_voltage: float = 230,
    seed: int = 0,
) -> MainsCapture:
    """Mains in memory. `uses`, such as `[("Kettle", 2.0, 9.5)]`, replaces the random timetable."""
    place = Site(site, seed, Grid(sample_rate, mains_frequency, mains_voltage))
    house = _furnish(
        place, seconds, () if uses is not None else appliances, activity, base_w, solar_w, start_time
    )
    for one in uses or ():
        house.add(one if isinstance(one, Use) else Use(one[0], one[1:]))
    voltage, current = map(np.concatenate, zip(*house.record(0, seconds), strict=True))
    energy_wh = Counter[str]()
    for minute in house.energy_wh.values():
        energy_wh.update(minute)
    return MainsCapture(voltage, current, sample_rate, _events_within(house, seconds), dict(energy_wh))


def simulate_mains(
    folder: str | Path,
    *,
    seconds: float = 600,
    sites: int = 1,
    appliances: Sequence[str] = tuple(APPLIANCES),
    activity: float = 1.0,
    base_w: float = 60,
    solar_w: float = 0,
    start_time: datetime = START_TIME,
    file_minutes: int = 60,
    sample_rate: float = 6400,
    mains_frequency: float = 50,
    mains_voltage: float = 230,
    file_format: FileFormat = "flac",
    seed: int = 0,
) -> SimulationSummary:
    """Write houses' mains with a manifest, and `truth/events.csv` and `truth/energy.csv` (by minute).

    Every appliance runs at least once if there is room. A label given twice makes two units of it.
    """
    if sites < 1 or file_minutes < 1:
        raise InputError("Mains needs at least one site, and files of at least a minute.")
    grid, file_s = Grid(sample_rate, mains_frequency, mains_voltage), 60 * file_minutes
    start_time = start_time if start_time.tzinfo else start_time.replace(tzinfo=UTC)
    houses = [
        _furnish(
            Site(FIRST_HOUSE + number, seed, grid), seconds, appliances, activity, base_w, solar_w, start_time
        )
        for number in range(sites)
    ]
    folder = prepare_folder(folder, file_format)

    def name(house: _House, offset_s: float) -> str:
        return f"{house.site.name}/mains-{int(offset_s // file_s):05d}.{file_format}"

    def when(house: _House, offset_s: float) -> dict[str, Any]:
        time = start_time.astimezone(UTC) + timedelta(seconds=offset_s)
        return {"site": house.site.name, "time": time.isoformat(timespec="milliseconds")}

    files, manifest = (
        [(house, at_s) for house in houses for at_s in range(0, int(np.ceil(seconds)), file_s)],
        [],
    )
    for house, at_s in track(files, "Simulating mains", len(files)):
        row = write_recording(
            folder, name(house, at_s), house.record(at_s, min(at_s + file_s, seconds)), sample_rate
        )
        manifest.append(
            row | {"site": house.site.name, "kind": "mains", "start_time": when(house, at_s)["time"]}
        )
    write_rows(folder / "manifest.csv", list(manifest[0]), manifest)
    events = [
        when(house, event.offset_s)
        | asdict(event)
        | {"recording": name(house, event.offset_s), "offset_s": round(event.offset_s % file_s, 3)}
        for house in houses
        for event in _events_within(house, seconds)
    ]
    columns = ["site", "time", "recording", *(column.name for column in fields(Switching))]
    write_rows(folder / "truth" / "events.csv", columns, events)
    energy = (
        when(house, 60 * minute) | {"appliance": label, "energy_wh": round(energy_wh, 6)}
        for house in houses
        for minute, drawn in house.energy_wh.items()
        for label, energy_wh in drawn.items()
    )
    write_rows(folder / "truth" / "energy.csv", ["site", "time", "appliance", "energy_wh"], energy)
    return SimulationSummary(folder, sites, len(manifest), sites * seconds, len(events))


def _furnish(
    site: Site,
    seconds: float,
    appliances: Sequence[str],
    activity: float,
    base_w: float,
    solar_w: float,
    start_time: datetime,
) -> _House:
    if not 0 < seconds <= _LONGEST_S:
        raise InputError(f"Simulated mains lasts more than no time and up to a year, not {seconds:g} s.")
    if not (0 < activity <= _MOST_ACTIVITY and 0 <= base_w <= 10_000 and 0 <= solar_w <= 10_000):
        raise InputError(
            f"Activity goes up to {_MOST_ACTIVITY}, and the base load and solar from 0 to 10,000 W."
        )
    random = generator(site.seed, site.name, "household")
    day_s = 3600 * start_time.hour + 60 * start_time.minute
    house = _House(site, [base_load(site, base_w, random)])
    for one in plan_uses(site, appliances, seconds, activity, day_s, random):
        house.add(one)
    if solar_w:
        house.loads.append(solar_inverter(site, solar_w, day_s, random))
    return house


def _events_within(house: _House, seconds: float) -> list[Switching]:
    return sorted((event for event in house.events if 0 < event.offset_s < seconds), key=lambda e: e.offset_s)
