"""A simulated pilot: homes that deliver a short day of mains each night, some late, wrong or broken."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import track
from nilm_etl.parsing.dates import DAY_S, zone_named
from nilm_etl.simulation.appliances import appliance_named
from nilm_etl.simulation.faults import FAULTS, Fault
from nilm_etl.simulation.files import SimulationSummary, flac_columns, write_recording, write_rows
from nilm_etl.simulation.folder import SimulationFolder
from nilm_etl.simulation.household import FIRST_HOUSE, Household
from nilm_etl.simulation.site import Grid, Site, generator
from nilm_etl.sources.options import SourceOptions

if TYPE_CHECKING:
    import pandas as pd

PATH_PATTERN = "*/{site}/{utc:%Y%m%dT%H%M%S}.flac"

_SECONDS = range(60, 7201, 4)  # from room for a use in a quarter of them, in files of whole seconds
_USES_A_SPELL = 3
_SOLAR_PEAK_W = (2000, 4000)
_BASE_W = (40, 120)
_WRONG_GAIN = 0.8  # of a file that is sent again, corrected


class _PilotHome(NamedTuple):
    site: Site
    fault: Fault | None
    base_w: float
    solar_w: float


class _PlannedFile(NamedTuple):
    """A day has three: after midnight, at noon, and up to midnight. Runs cross from the last to the first."""

    home: int
    day: int
    part: int


_MORNING, _NOON, _EVENING = range(3)


class _Drawn(NamedTuple):
    """What a home drew during one file."""

    energy_wh: Counter[str]  # by appliance
    watts: np.ndarray  # in all, by the second


@dataclass(frozen=True)
class Pilot:
    """Homes that record a few minutes of each day, around midnight and at noon, and deliver them by night.

    Every second home has a fault, in the order of `FAULTS`; of the others, every second has solar.
    Healthy homes send some files a night late, twice, or wrong and then corrected.

    Parameters
    ----------
    homes : int
        How many sites deliver.
    nights : int
        At least 2. Night 0 delivers `first_day`, and by the last night every file has come right.
    seconds : int
        Recorded on each day: a multiple of 4, from 60 to 7200.
    appliances : sequence of str
        The types in each home. The first runs every noon, and the others take turns.
    first_day : date
        The first day that is recorded.
    timezone : str
        The homes' zone, in which their days are cut.
    sample_rate : int
        Samples a second.
    seed : int
        The same seed gives the same files.

    Raises
    ------
    InputError
        If a number is out of its range, or a type or the zone is unknown.
    """

    homes: int = 20
    nights: int = 14
    seconds: int = 120
    appliances: Sequence[str] = ("Kettle", "Fridge", "Microwave", "Vacuum cleaner", "Hair dryer")
    first_day: date = date(2024, 3, 4)
    timezone: str = "Europe/London"
    sample_rate: int = 6400
    seed: int = 0
    _drawn: dict[_PlannedFile, _Drawn] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.homes < 1 or self.nights < 2 or not self.appliances:
            raise InputError("A pilot needs at least one home, two nights and one appliance.")
        if self.seconds not in _SECONDS:
            raise InputError(f"A pilot's days last 60 to 7200 s, in steps of 4, not {self.seconds:g}.")
        for label in self.appliances:
            appliance_named(label)
        zone_named(self.timezone)

    @property
    def options(self) -> SourceOptions:
        """What `ingest` needs for the folder of deliveries. The rest is in its `sites.csv`."""
        return SourceOptions(path_pattern=PATH_PATTERN)

    @property
    def sites(self) -> list[str]:
        """The homes' names."""
        return [home.site.name for home in self._homes]

    @property
    def energy(self) -> "pd.DataFrame":
        """What was drawn while the sensors recorded, or should have: `site`, `day`, `appliance`, `energy_wh`.

        It has `always_on`, and `solar`, which is negative.
        """
        import pandas as pd

        rows = []
        for home, site in enumerate(self.sites):
            for day in range(self.nights):
                drawn = Counter[str]()
                for file in _files_of(home, [day]):
                    drawn.update(self._drawn_in(file).energy_wh)
                rows += [(site, self._date(day), *entry) for entry in sorted(drawn.items())]
        return pd.DataFrame(rows, columns=["site", "day", "appliance", "energy_wh"])

    @property
    def faults(self) -> "pd.DataFrame":
        """The faults planted: `site`, `fault`, `first_day`, `last_day` and `reported_as`.

        The last is the `fault` that the health table should give on each of those days, if any.
        """
        import pandas as pd

        rows = [
            (site.name, fault.name, self._date(days[0]), self._date(days[-1]), fault.reported_as)
            for site, fault, *_ in self._homes
            if fault and (days := fault.days(self.nights))
        ]
        return pd.DataFrame(rows, columns=["site", "fault", "first_day", "last_day", "reported_as"])

    def bill(self, site: str) -> "pd.DataFrame":
        """The export of a home's billing meter, which has none of its sensor's faults.

        Parameters
        ----------
        site : str
            One of `sites`.

        Returns
        -------
        pandas.DataFrame
            A row a minute, with `time` in UTC and `Import (Wh)`. Between its recordings, a home draws
            only the load that is always on.
        """
        import pandas as pd

        home = self.sites.index(site)
        _, fault, base_w, _ = self._homes[home]
        first, last = (self._start(_PlannedFile(home, day, _MORNING)) for day in (0, self.nights))
        watts = np.full(int((last - first).total_seconds()), base_w * (fault.phases if fault else 1))
        for file in _files_of(home, range(self.nights)):
            at = int((self._start(file) - first).total_seconds())
            watts[at : at + self._length_s(file)] = self._drawn_in(file).watts
        imported_wh = np.maximum(watts.reshape(-1, 60).sum(axis=1) / 3600, 0).round(3)
        minutes = np.datetime64(int(first.timestamp()), "s") + 60 * np.arange(len(imported_wh))
        return pd.DataFrame(
            {"time": np.datetime_as_string(minutes, timezone="UTC"), "Import (Wh)": imported_wh}
        )

    def deliver(self, folder: Location, night: int) -> SimulationSummary:
        """Write one night's files into a subfolder of `folder`, and `sites.csv` beside it.

        Parameters
        ----------
        folder : path
            New, empty, or that of earlier nights.
        night : int
            From 0.

        Returns
        -------
        SimulationSummary
            Its `folder` is the night's own.
        """
        if night not in range(self.nights):
            raise InputError(f"The pilot's nights are 0 to {self.nights - 1}, not {night}.")
        names = self._deliveries(night)
        written = SimulationFolder(folder, ["sites.csv", *names])
        self._write(written, "", names)
        seconds = sum(self._length_s(file) for file, _ in names.values())
        return SimulationSummary(written.path / _night_folder(night), self.homes, len(names), seconds)

    def simulate(self, folder: Location) -> SimulationSummary:
        """Write all nights into `deliveries`, each `bill` into `bills`, and the rest into `truth`.

        Parameters
        ----------
        folder : path
            New, empty, or an earlier simulation, which is replaced.

        Returns
        -------
        SimulationSummary
        """
        names = {name: it for night in range(self.nights) for name, it in self._deliveries(night).items()}
        tables = ["truth/daily-energy.csv", "truth/faults.csv", *(f"bills/{it}.csv" for it in self.sites)]
        written = SimulationFolder(folder, [*tables, *(f"deliveries/{it}" for it in ("sites.csv", *names))])
        self._write(written, "deliveries/", names)
        contents = chain([self.energy, self.faults], map(self.bill, self.sites))
        for name, table in zip(tables, contents, strict=True):
            with written.writing(name) as path:
                table.to_csv(path, index=False, lineterminator="\n")
        written.remove_stale()
        seconds = sum(self._length_s(file) for file, _ in names.values())
        return SimulationSummary(written.path, self.homes, len(names), seconds)

    @cached_property
    def _homes(self) -> list[_PilotHome]:
        homes = []
        for number in range(self.homes):
            random = generator(self.seed, "pilot", number)
            site = Site(FIRST_HOUSE + number, self.seed, Grid(self.sample_rate, 50, 230))
            fault = FAULTS[number // 2 % len(FAULTS)] if number % 2 else None
            has_solar = number % 4 == 2
            homes.append(
                _PilotHome(site, fault, random.uniform(*_BASE_W), has_solar * random.uniform(*_SOLAR_PEAK_W))
            )
        return homes

    def _deliveries(self, night: int) -> dict[str, tuple[_PlannedFile, float]]:
        """The files that come in a night, by their paths, each with the gain that its current has."""
        return {
            f"{_night_folder(night)}/{site}/{self._start(file):%Y%m%dT%H%M%S}.flac": (file, gain)
            for home, site in enumerate(self.sites)
            for file in _files_of(home, range(max(night - 1, 0), night + 1))
            for nights_late, gain in self._arrivals(file)
            if file.day + nights_late == night
        }

    def _arrivals(self, file: _PlannedFile) -> Iterator[tuple[int, float]]:
        if fault := self._homes[file.home].fault:
            if fault.spoil or file.day not in fault.days(self.nights):
                yield 0, 1.0
            return
        turn = file.home // 2 + file.day
        is_chosen = file.day < self.nights - 1 and file.part == (turn + file.day // 4 + _EVENING) % 3
        late, corrected, twice = [(1, 1.0)], [(0, _WRONG_GAIN), (1, 1.0)], [(0, 1.0), (1, 1.0)]
        yield from (late, corrected, twice, [(0, 1.0)])[turn % 4] if is_chosen else [(0, 1.0)]

    def _write(
        self, folder: SimulationFolder, prefix: str, names: dict[str, tuple[_PlannedFile, float]]
    ) -> None:
        sites = [self._settings(home) for home in self._homes]
        write_rows(folder, f"{prefix}sites.csv", list(sites[0]), sites)
        for name, (file, gain) in track(names.items(), "Simulating deliveries", len(names)):
            voltage, current = self._record(file)
            site, fault, *_ = self._homes[file.home]
            if fault and fault.spoil and file.day in (days := fault.days(self.nights)):
                parts_since = 3 * (file.day - days[0]) + file.part - _NOON
                fault.spoil(
                    voltage, current, self.sample_rate, parts_since, generator(self.seed, site.name, *file)
                )
            write_recording(folder, prefix + name, [(voltage, gain * current)], self.sample_rate)

    def _settings(self, home: _PilotHome) -> dict[str, object]:
        phases = home.fault.phases if home.fault else 1
        return {
            "site": home.site.name,
            "kind": "mains",
            "timezone": self.timezone,
            "supply": "single" if phases == 1 else "three",
            "channel": ",".join(f"L{phase + 1}" for phase in range(phases)),
            **flac_columns(phases, phases),
        }

    def _record(self, file: _PlannedFile) -> tuple[np.ndarray, np.ndarray]:
        """Volts and amps of shape (phases, samples), as a sound sensor records them."""
        site, fault, base_w, solar_w = self._homes[file.home]
        # Spells are counted in half days. That of the first midnight starts with the pilot.
        spell, quarter_s = 2 * file.day + file.part, self.seconds // 4
        spell_s = 2 * quarter_s if spell else quarter_s
        first_sample = self.sample_rate * quarter_s * (file.part == _MORNING and spell > 0)
        phases = fault.phases if fault else 1
        recorded = []
        for phase in range(phases):
            random = generator(self.seed, site.name, "spell", spell, phase)
            house = Household(site, base_w, DAY_S / 2 * (spell % 2), random)
            house.plan(self._running(spell)[phase::phases], spell_s)
            house.add_solar(solar_w)
            noise = generator(self.seed, site.name, *file, phase)
            count = self._length_s(file) * self.sample_rate
            recorded.append(site.record(house.loads, first_sample, count, noise, lag_periods=phase / 3))
        voltage, current = (
            np.vstack([it.voltage for it in recorded]),
            np.vstack([it.current for it in recorded]),
        )
        watts = (voltage * current).sum(axis=0).reshape(-1, self.sample_rate).mean(axis=1)
        self._drawn[file] = _Drawn(Counter(), watts)
        for samples in recorded:
            self._drawn[file].energy_wh.update(samples.energy_wh)
        return voltage, current

    def _drawn_in(self, file: _PlannedFile) -> _Drawn:
        if file not in self._drawn:
            self._record(file)
        return self._drawn[file]

    def _running(self, spell: int) -> list[str]:
        first, *others = self.appliances
        turns = [others[(2 * spell + place) % len(others)] for place in range(_USES_A_SPELL) if others]
        return list(dict.fromkeys([first] * (spell % 2) + turns))[:_USES_A_SPELL]

    def _length_s(self, file: _PlannedFile) -> int:
        return int(self.seconds) // (2 if file.part == _NOON else 4)

    def _start(self, file: _PlannedFile) -> datetime:
        clock = time(12 if file.part == _NOON else 0)
        is_evening = file.part == _EVENING
        mark = datetime.combine(self._date(file.day + is_evening), clock, zone_named(self.timezone))
        return mark.astimezone(UTC) - timedelta(seconds=self._length_s(file) * is_evening)

    def _date(self, day: int) -> date:
        return self.first_day + timedelta(days=day)


def _files_of(home: int, days: Iterable[int]) -> Iterator[_PlannedFile]:
    return (_PlannedFile(home, day, part) for day in days for part in (_MORNING, _NOON, _EVENING))


def _night_folder(night: int) -> str:
    return f"night-{night:03d}"
