"""What the public data sets have in common: labels of their own, and meters that each keep their own time."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.wording import first_few
from nilm_etl.homes.home import Home
from nilm_etl.homes.series import MeterPower, usual_interval_s
from nilm_etl.meters.vocabulary.terms import words

Block = tuple[np.ndarray, np.ndarray]  # seconds since 1970, and watts
BLOCK_ROWS = 2**21
_HOLD_S = 60.0  # their radios lose readings for up to about this long
_LABELS_SHOWN = 8

# Each type under the labels of REDD, UK-DALE and NILMTK. Sockets, lights and mixed circuits have none.
_LABELS = {
    "Fridge": "fridge|refrigerator|fridge freezer",
    "Freezer": "freezer",
    "Dishwasher": "dishwasher|dishwaser|dish washer",
    "Washing machine": "washing machine",
    "Washer dryer": "washer dryer",
    "Tumble dryer": "tumble dryer|spin dryer",
    "Microwave": "microwave",
    "Kettle": "kettle",
    "Toaster": "toaster",
    "Coffee maker": "coffee machine|coffee maker|nespresso pixie",
    "Oven": "oven|electric oven",
    "Stove": "stove|electric stove|cooker|electric hob",
    "Heater": "electric heat|electric heater|electric space heater",
    "Water heater": "water heater|electric water heating appliance|immersion heater",
    "Air conditioner": "air conditioning|air conditioner",
    "Furnace": "furnace|furance|electric furnace",
    "Boiler": "boiler",
    "Television": "tv|television|primary tv",
    "Vacuum cleaner": "hoover|vacuum cleaner",
    "Hair dryer": "hair dryer|hairdryer",
    "Iron": "iron|steam iron|clothes iron",
    "Car charger": "electric vehicle",
}
_TYPES = {label: name for name, labels in _LABELS.items() for label in labels.split("|")}


class Logger(NamedTuple):
    """One meter of a public set."""

    label: str
    blocks: Callable[[], Iterable[Block]]


def public_home(site: str, zone: str, legs: Sequence[Logger], sub_meters: Sequence[Logger]) -> Home:
    """At the interval of the sub-meters, so that a mains of years by the second need not fit in memory."""
    if not legs:
        raise InputError(f"{site} has no meter of its mains: add that meter's file, or leave the house out")
    known = [meter for meter in sub_meters if words(meter.label) in _TYPES]
    interval_s = max(_interval_s(meter) for meter in (legs[0], *known[:1]))
    first, *others = (_series(leg, interval_s) for leg in legs)
    stop_s = first.start_s + first.duration_s
    watts = sum((leg.over(first.start_s, stop_s)[0] for leg in others), first.watts)
    mains = MeterPower(*(array[~np.isnan(watts)] for array in first._replace(watts=watts)))
    unnamed = list(dict.fromkeys(meter.label for meter in sub_meters if meter not in known))
    notes = [f"Left out, as no one kind of appliance: {first_few(unnamed, _LABELS_SHOWN)}."] * bool(unnamed)
    appliances = ((_TYPES[words(meter.label)], _series(meter, interval_s)) for meter in known)
    return Home.of(site, mains, appliances, zone=zone, notes=notes)


def _interval_s(meter: Logger) -> float:
    start_s = next(iter(meter.blocks()), (np.empty(0),))[0]
    return max(round(usual_interval_s(np.unique(start_s))), 1) if len(start_s) > 1 else 1


def _series(meter: Logger, interval_s: float) -> MeterPower:
    """The mean of the readings in each interval. They may come in any order, and twice."""
    sums = [np.empty((3, 0))]
    for start_s, watts in meter.blocks():
        read = np.isfinite(start_s + watts)
        sums.append(_summed(start_s[read] // interval_s, watts[read], np.ones(read.sum())))
    numbers, watts, counts = _summed(*np.hstack(sums))
    return MeterPower.of(numbers * interval_s, watts / counts, max(_HOLD_S, 1.5 * interval_s))


def _summed(numbers: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([distinct, *(np.bincount(places, column, len(distinct)) for column in columns)])
