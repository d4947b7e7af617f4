"""REDD's and UK-DALE's own folders: `house_1/labels.dat` names each `channel_N.dat` of times and watts."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.homes.home import Home
from nilm_etl.homes.public_sets import BLOCK_ROWS, Block, Logger, public_home
from nilm_etl.sources.files import File

# Each set by its label for the mains, with the zone of its homes.
_SETS = {"mains": ("redd", "America/New_York"), "aggregate": ("ukdale", "Europe/London")}


def find_houses(files: Sequence[File]) -> dict[str, Callable[[], Home]]:
    by_origin = {file.origin: file for file in files}
    houses: dict[str, Callable[[], Home]] = {}
    for listing in (file for file in files if file.name == "labels.dat"):
        folder = posixpath.dirname(listing.origin)
        labels = dict(re.findall(r"(?m)^\s*(\d+)\s+(\S.*?)\s*$", listing.read_text()))
        channels = [
            (label, file)
            for number, label in labels.items()
            if (file := by_origin.get(f"{folder}/channel_{number}.dat"))
        ]
        if not channels:  # REDD's waveforms have labels too
            continue
        whole = next((label for label in _SETS if label in labels.values()), None)
        if whole is None:
            raise InputError(
                f"{listing.origin} labels no channel as mains or aggregate: give the publisher's own file"
            )
        name, zone = _SETS[whole]
        # UK-DALE's aggregate is apparent power. Some houses have the active power too, by the second.
        active = by_origin.get(f"{folder}/mains.dat")
        legs = [(whole, active)] if active else [it for it in channels if it[0] == whole]
        sub_meters = [it for it in channels if it[0] != whole]
        site = f"{name}-{posixpath.basename(folder).removeprefix('house_')}"
        houses[site] = partial(public_home, site, zone, _loggers(legs), _loggers(sub_meters))
    return houses


def _loggers(channels: Sequence[tuple[str, File]]) -> list[Logger]:
    return [Logger(label, partial(_blocks, file)) for label, file in channels]


def _blocks(file: File) -> Iterator[Block]:
    if not file.size:
        return
    with file.open() as stream:
        try:
            for table in pd.read_csv(
                stream, sep=r"\s+", header=None, usecols=[0, 1], dtype=float, chunksize=BLOCK_ROWS
            ):
                yield table[0].to_numpy(), table[1].to_numpy()
        except ValueError as error:
            raise InputError(
                f"{file.origin} is not rows of a Unix time and watts ({error}): download it again"
            ) from None
