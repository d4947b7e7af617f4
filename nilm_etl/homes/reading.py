"""Files in, homes out, one at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nilm_etl.batch.problems import Problem
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, as_location, one_or_many
from nilm_etl.core.progress import track
from nilm_etl.homes import channel_folders, nilmtk, refit
from nilm_etl.homes.exports import home_of
from nilm_etl.homes.home import Home
from nilm_etl.meters import Files, MeterOptions, Readings, read_meters
from nilm_etl.meters.files import MeterFile, meter_files
from nilm_etl.sources.files import File
from nilm_etl.sources.tree import files_at


@dataclass(frozen=True)
class Homes:
    """Iterating gives each `Home` in turn. None is held in memory, so each pass reads them again.

    Parameters
    ----------
    readers : mapping
        For each site, the function that reads it.
    unused : Counter
        The files' rows that were left out, by the reason.
    notes : list of str
        Sentences on what else was left out.
    lakes : tuple of str
        The lakes that some of them came from.
    set_aside : list of Problem
        Files that could not be read, and why.
    """

    readers: Mapping[str, Callable[[], Home]]
    unused: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    lakes: tuple[str, ...] = ()
    set_aside: list[Problem] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.readers)

    def __iter__(self) -> Iterator[Home]:
        return (read() for read in track(self.readers.values(), "Homes", len(self)))


def read_homes(
    files: Files,
    options: MeterOptions | None = None,
    *,
    results: Collection[Location] = (),
    compute: Compute | None = None,
    keep_going: bool = False,
) -> Homes:
    """Read the power of whole homes, and of any appliances that have sub-meters.

    Parameters
    ----------
    files : path, URL or a sequence of them
        Files, folders, zips and globs: meter exports, the folders of REDD, UK-DALE or REFIT, or NILMTK's
        HDF5 files. An export that names no meter is one site, named after the file.
    options : MeterOptions, optional
        What the exports leave open.
    results : collection of paths or URLs
        Files that the caller will write, which are not read.
    compute : Compute, optional
        Where more than 200 exports are read.
    keep_going : bool
        Set aside the exports that cannot be read, if any other can.

    Returns
    -------
    Homes

    Raises
    ------
    InputError
        If a file cannot be read, or two data sets hold one site. Iterating raises it for a home that has no
        mains, or no plausible unit.
    """
    options, exports = options or MeterOptions(), list[MeterFile]()
    readers: dict[str, Callable[[], Home]] = {}
    for source in map(as_location, one_or_many(files)):
        _add(readers, houses := find_houses(listed := files_at(source)))
        if not houses:
            exports += meter_files(source, listed, results)
    if readers and not exports:
        return Homes(readers)
    homes = read_exports(exports, options, compute=compute, keep_going=keep_going)
    _add(readers, homes.readers)
    return replace(homes, readers=readers)


def find_houses(files: list[File]) -> dict[str, Callable[[], Home]]:
    """Those of the public data sets."""
    readers: dict[str, Callable[[], Home]] = {}
    for layout in (channel_folders, refit, nilmtk):
        _add(readers, layout.find_houses(files))
    return readers


def read_exports(files: Sequence[MeterFile], options: MeterOptions, **details: Any) -> Homes:
    if options.meter is None and options.meter_per is None:
        options = replace(options, meter_per="file")
    meters = read_meters(files, options, **details)
    readers = {site: partial(_export, meters.readings, site) for site in meters.readings}
    return Homes(readers, meters.unused, meters.notes, set_aside=meters.set_aside)


def _export(meters: Mapping[str, Readings], site: str) -> Home:
    return home_of(site, meters[site])


def _add(readers: dict[str, Callable[[], Home]], more: Mapping[str, Callable[[], Home]]) -> None:
    if twice := readers.keys() & more.keys():
        raise InputError(f"{min(twice)} is in two of the sources: give only one of them")
    readers.update(more)
