"""REFIT's own files, such as `CLEAN_House2.csv`, whose columns are numbered and not named."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.homes.home import Home
from nilm_etl.homes.series import MeterPower
from nilm_etl.sources.files import File

_FILE_NAME = re.compile(r"(?i)(?:clean_|raw_)?house_?(\d+)(?:_part\d)?\.csv")
_HEADER = b"Time,Unix,Aggregate,Appliance1"
_HOLD_S = 60.0  # a house is polled every 6 to 8 s, and unevenly

# Where each type was plugged in (Murray, Stankovic and Stankovic 2017): "4:13" is plugs 1 and 3 of house 4.
# The set's editions disagree on most of house 12 and some of house 13, so those plugs are left out.
_PLUGS = {
    "Fridge": "1:1 2:1 3:2 4:13 5:1 7:1 8:1 9:1 10:4 11:12 12:1 15:1 16:12 17:2 18:13 19:1 20:1 21:1",
    "Freezer": "1:23 3:3 4:2 6:1 7:23 8:2 10:23 17:1 18:2 20:2",
    "Washing machine": (
        "1:5 2:2 3:6 4:45 5:3 6:2 7:5 8:4 9:3 10:5 11:3 13:3 15:3 16:5 17:4 18:5 19:2 20:4 21:3"
    ),
    "Tumble dryer": "1:4 3:4 5:2 7:4 8:3 15:2 17:3 20:3 21:2",
    "Washer dryer": "9:2 18:4",
    "Dishwasher": "1:6 2:3 3:5 5:4 6:3 7:6 9:4 10:6 11:4 13:4 15:4 16:6 18:6 20:5 21:4",
    "Microwave": "2:5 3:8 4:8 5:7 6:6 8:8 9:6 10:8 11:6 13:8 15:7 17:7 18:9 19:4 20:8",
    "Kettle": "2:8 3:9 4:9 5:8 6:7 7:9 8:9 9:7 11:7 13:9 17:8 19:5 20:9",
    "Toaster": "2:6 3:1 5:9 6:8 7:8 8:5 19:6",
    "Heater": "1:9 9:9 16:34",
}


def find_houses(files: Sequence[File]) -> dict[str, Callable[[], Home]]:
    parts: dict[int, list[File]] = {}
    for file in files:
        if (named := _FILE_NAME.fullmatch(file.name)) and _has_header(file):
            parts.setdefault(int(named[1]), []).append(file)
    return {f"refit-{house}": partial(_home, house, own) for house, own in sorted(parts.items())}


def _has_header(file: File) -> bool:
    with file.open() as stream:
        return _HEADER in stream.read(2 * len(_HEADER))


def _home(house: int, files: list[File]) -> Home:
    plugs = {
        f"Appliance{plug}": name
        for name, places in _PLUGS.items()
        for plug in dict(place.split(":") for place in places.split()).get(str(house), "")
    }
    table = pd.concat([_table(file, ["Unix", "Aggregate", *plugs]) for file in files]).dropna(subset="Unix")
    start_s, rows = np.unique(table["Unix"], return_index=True)

    def series(column: str) -> MeterPower:
        return MeterPower.of(start_s, table[column].to_numpy()[rows], _HOLD_S)

    appliances = ((name, series(column)) for column, name in plugs.items())
    return Home.of(f"refit-{house}", series("Aggregate"), appliances, zone="Europe/London")


def _table(file: File, columns: list[str]) -> pd.DataFrame:
    with file.open() as stream:
        try:
            return pd.read_csv(stream, usecols=columns, dtype=float)
        except ValueError as error:
            raise InputError(
                f"{file.origin} is not a whole file of REFIT ({error}): download it again"
            ) from None
