"""Submetered recordings: one appliance in each, from many sites."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.simulation.appliances import APPLIANCES, Unit
from nilm_etl.simulation.files import (
    FileFormat,
    SimulationSummary,
    prepare_folder,
    write_recording,
    write_rows,
)
from nilm_etl.simulation.site import Grid, Site, generator, use

_LONGEST_S = 600
_SHORTEST_SWITCH_ON_S = 1.5  # leaves the slowest motor time to settle


@dataclass(frozen=True)
class ApplianceCapture:
    """One recording in memory: float32 volts and amps."""

    recording: str
    label: str
    site: str
    voltage: np.ndarray
    current: np.ndarray
    sample_rate: float


def capture(
    label: str = "Kettle",
    *,
    site: int = 0,
    take: int = 0,
    seconds: float = 0.5,
    switch_on_s: float | None = None,
    sample_rate: float = 6400,
    mains_frequency: float = 50,
    mains_voltage: float = 230,
    seed: int = 0,
) -> ApplianceCapture:
    """One recording of a site's appliance, which is already running unless `switch_on_s` is given."""
    place = Site(site, seed, Grid(sample_rate, mains_frequency, mains_voltage))
    return _record(place, label, place.unit(label), take, seconds, switch_on_s)


def captures(
    *,
    sites: int = 12,
    takes: int = 2,
    appliances: Sequence[str] = tuple(APPLIANCES),
    seconds: float = 2.0,
    sample_rate: float = 6400,
    mains_frequency: float = 50,
    mains_voltage: float = 230,
    seed: int = 0,
) -> Iterator[ApplianceCapture]:
    """`takes` recordings of each appliance at each site. From 1.5 s, every other take holds the switch-on."""
    if min(sites, takes, len(appliances)) < 1:
        raise InputError("An archive needs at least one site, one appliance and one take.")
    grid = Grid(sample_rate, mains_frequency, mains_voltage)
    for number, label in product(range(sites), dict.fromkeys(appliances)):
        site = Site(number, seed, grid)
        unit = site.unit(label)
        for take in range(takes):
            switched = take % 2 == 1 and seconds >= _SHORTEST_SWITCH_ON_S
            yield _record(site, label, unit, take, seconds, 0.1 if switched else None)


def simulate(
    folder: str | Path,
    *,
    sites: int = 12,
    takes: int = 2,
    appliances: Sequence[str] = tuple(APPLIANCES),
    seconds: float = 2.0,
    sample_rate: float = 6400,
    mains_frequency: float = 50,
    mains_voltage: float = 230,
    file_format: FileFormat = "flac",
    seed: int = 0,
) -> SimulationSummary:
    """Write the recordings of `captures` as a labelled archive with a manifest."""
    folder = prepare_folder(folder, file_format)
    recordings = captures(
        sites=sites,
        takes=takes,
        appliances=appliances,
        seconds=seconds,
        sample_rate=sample_rate,
        mains_frequency=mains_frequency,
        mains_voltage=mains_voltage,
        seed=seed,
    )
    rows = []
    for one in track(recordings, "Simulating recordings", sites * takes * len(set(appliances))):
        name, samples = f"{one.recording}.{file_format}", [(one.voltage, one.current)]
        rows.append(
            write_recording(folder, name, samples, sample_rate) | {"label": one.label, "site": one.site}
        )
    write_rows(folder / "manifest.csv", list(rows[0]), rows)
    return SimulationSummary(folder, sites, len(rows), len(rows) * seconds)


def _record(
    site: Site, label: str, unit: Unit, take: int, seconds: float, switch_on_s: float | None
) -> ApplianceCapture:
    if not 0 < seconds <= _LONGEST_S:
        raise InputError(f"An appliance's recording lasts up to {_LONGEST_S} s, not {seconds:g}.")
    random, rate = generator(site.seed, site.name, label, "take", take), site.grid.sample_rate
    first_sample = int(random.uniform(0, 86_400) * rate)
    start_s = first_sample / rate
    on_s = start_s + (-random.uniform(5, 200) if switch_on_s is None else switch_on_s)
    loads = use(label, unit, [take % len(unit.states)], [on_s, np.inf], random)
    samples = site.record(loads, first_sample, round(seconds * rate), random)
    name = f"{site.name}/{label.lower().replace(' ', '-')}-{take}"
    return ApplianceCapture(name, label, site.name, samples.voltage, samples.current, rate)
