"""Submetered recordings: one appliance in each, from many sites."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.simulation.appliances import appliance_named, file_stem, usual_appliances
from nilm_etl.simulation.files import (
    FileFormat,
    Signals,
    SimulationSummary,
    check_format,
    write_recording,
    write_rows,
)
from nilm_etl.simulation.folder import SimulationFolder
from nilm_etl.simulation.site import Grid, Legs, Samples, Site, generator, site_name, use

_LONGEST_S = 600
_SHORTEST_SWITCH_ON_S = 1.5  # leaves the slowest motor time to settle


@dataclass(frozen=True)
class ApplianceCapture:
    """One recording in memory.

    Attributes
    ----------
    recording, label, site : str
        Its id, the appliance type and the site's name.
    voltage, current : ndarray
        Volts and amps, as float32.
    sample_rate : float
        Samples a second.
    """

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
    mains_frequency: float | None = None,
    mains_voltage: float | None = None,
    supply: str = "single",
    seed: int = 0,
) -> ApplianceCapture:
    """Simulate one recording of a site's appliance.

    Parameters
    ----------
    label : str
        A key of `APPLIANCES` or `LARGE_APPLIANCES`.
    site, take : int
        Each site has its own unit and supply, and each take its own moment and noise.
    seconds : float
        The length, up to 600.
    switch_on_s : float, optional
        When it is switched on, in seconds from the start. By default it is already running.
    sample_rate : float
        Samples a second, from 2,000 to 500,000.
    mains_frequency, mains_voltage : float, optional
        Nominal, in Hz and in volts to neutral. By default 50 and 230, or with two legs 60 and 120.
    supply : {"single", "split", "two", "three"}
        One phase, two opposite legs, two legs of a three-phase supply, or three phases.
        A load on two legs is recorded across them, and one on three phases at their line voltage.
    seed : int
        The same seed gives the same samples.

    Returns
    -------
    ApplianceCapture

    Raises
    ------
    InputError
        If a type is unknown or a number is out of its range.
    """
    place = Site(site, seed, Grid.usual(sample_rate, mains_frequency, mains_voltage, supply))
    return _record(place, label, take, seconds, switch_on_s)


def captures(
    *,
    sites: int = 12,
    takes: int = 2,
    appliances: Sequence[str] | None = None,
    seconds: float = 2.0,
    sample_rate: float = 6400,
    mains_frequency: float | None = None,
    mains_voltage: float | None = None,
    supply: str = "single",
    seed: int = 0,
) -> Iterator[ApplianceCapture]:
    """Simulate labelled recordings from many sites, in memory.

    Parameters
    ----------
    sites, takes : int
        The sites, and the recordings of each appliance at each. From 1.5 s, every other is a switch-on.
    appliances : sequence of str, optional
        Keys of `APPLIANCES` or `LARGE_APPLIANCES`. By default the first, and with several legs both.
    seconds : float
        Of each recording, up to 600.
    sample_rate : float
        Samples a second, from 2,000 to 500,000.
    mains_frequency, mains_voltage : float, optional
        Nominal, in Hz and in volts to neutral. By default 50 and 230, or with two legs 60 and 120.
    supply : {"single", "split", "two", "three"}
        One phase, two opposite legs, two legs of a three-phase supply, or three phases.
        A load on two legs is recorded across them, and one on three phases at their line voltage.
    seed : int
        The same seed gives the same samples.

    Yields
    ------
    ApplianceCapture

    Raises
    ------
    InputError
        If a type is unknown or a number is out of its range.
    """
    appliances = usual_appliances(supply) if appliances is None else appliances
    if min(sites, takes, len(appliances)) < 1:
        raise InputError("An archive needs at least one site, one appliance and one take.")
    grid = Grid.usual(sample_rate, mains_frequency, mains_voltage, supply)
    for number, label in product(range(sites), dict.fromkeys(appliances)):
        site = Site(number, seed, grid)
        for take in range(takes):
            switched = take % 2 == 1 and seconds >= _SHORTEST_SWITCH_ON_S
            yield _record(site, label, take, seconds, 0.1 if switched else None)


def simulate(
    folder: str | Path,
    *,
    sites: int = 12,
    takes: int = 2,
    appliances: Sequence[str] | None = None,
    seconds: float = 2.0,
    sample_rate: float = 6400,
    mains_frequency: float | None = None,
    mains_voltage: float | None = None,
    supply: str = "single",
    file_format: FileFormat = "flac",
    seed: int = 0,
) -> SimulationSummary:
    """Write the recordings of `captures` as a labelled archive with a manifest.

    Parameters
    ----------
    folder : path
        New, empty, or an earlier simulation, which is replaced.
    sites, takes : int
        The sites, and the recordings of each appliance at each. From 1.5 s, every other is a switch-on.
    appliances : sequence of str, optional
        Keys of `APPLIANCES` or `LARGE_APPLIANCES`. By default the first, and with several legs both.
    seconds : float
        Of each recording, up to 600.
    sample_rate : float
        Samples a second, from 2,000 to 500,000.
    mains_frequency, mains_voltage : float, optional
        Nominal, in Hz and in volts to neutral. By default 50 and 230, or with two legs 60 and 120.
    supply : {"single", "split", "two", "three"}
        One phase, two opposite legs, two legs of a three-phase supply, or three phases.
        A load on two legs is recorded across them, and one on three phases at their line voltage.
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
    check_format(file_format, sample_rate)
    recordings = captures(
        sites=sites,
        takes=takes,
        appliances=appliances,
        seconds=seconds,
        sample_rate=sample_rate,
        mains_frequency=mains_frequency,
        mains_voltage=mains_voltage,
        supply=supply,
        seed=seed,
    )
    first = next(recordings)  # a wrong call leaves the folder as it was
    labels = list(dict.fromkeys(appliances or usual_appliances(supply)))
    for label in labels:
        appliance_named(label)
    ids = (_recording_id(*it) for it in product(map(site_name, range(sites)), labels, range(takes)))
    written = SimulationFolder(folder, ["manifest.csv", *(f"{it}.{file_format}" for it in ids)])
    rows = []
    for one in track(chain([first], recordings), "Simulating recordings", sites * takes * len(labels)):
        name, samples = f"{one.recording}.{file_format}", [(one.voltage, one.current)]
        row = write_recording(written, name, samples, sample_rate)
        rows.append(row | {"label": one.label, "site": one.site})
    write_rows(written, "manifest.csv", list(rows[0]), rows)
    written.remove_stale()
    return SimulationSummary(written.path, sites, len(rows), len(rows) * seconds)


def _recording_id(site: str, label: str, take: int) -> str:
    return f"{site}/{file_stem(label)}-{take}"


def _record(site: Site, label: str, take: int, seconds: float, switch_on_s: float | None) -> ApplianceCapture:
    if not 0 < seconds <= _LONGEST_S:
        raise InputError(f"An appliance's recording lasts up to {_LONGEST_S} s, not {seconds:g}.")
    random, rate = generator(site.seed, site.name, label, "take", take), site.grid.sample_rate
    first_sample = int(random.uniform(0, DAY_S) * rate)
    start_s = first_sample / rate
    on_s = start_s + (-random.uniform(5, 200) if switch_on_s is None else switch_on_s)
    legs = site.legs_of(label)
    unit = site.unit(label, legs=legs)
    loads = use(label, unit, [take % len(unit.states)], [on_s, np.inf], random, legs)
    samples = site.record(loads, first_sample, round(seconds * rate), random)
    name = _recording_id(site.name, label, take)
    return ApplianceCapture(name, label, site.name, *_across(samples, legs), rate)


def _across(samples: Samples, legs: Legs) -> Signals:
    """One voltage and one current, whose product is the load's whole power."""
    voltage, current = samples.voltage[list(legs)], samples.current[list(legs)]
    if len(legs) == 2:
        return voltage[0] - voltage[1], (current[0] - current[1]) / 2
    gain = np.float32(np.sqrt(len(legs)))
    return gain * voltage[0], gain * current[0]
