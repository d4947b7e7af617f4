"""What electricity costs at each minute of the local clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from nilm_etl.core.errors import InputError

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
DAY_MINUTES = 1440

_FIRST_WEEKDAY = 3  # 1970 began on a Thursday


@dataclass(frozen=True)
class Rate:
    """A row of a tariff. Prices are for a kWh, and the charge is for a day."""

    line: int
    name: str
    when: str  # in words, and empty for a rate that is not limited
    months: Sequence[int]  # from 0
    weekdays: Sequence[int]  # from 0, for Monday
    minutes: Sequence[int]  # of the day
    since: date
    price: float
    export_price: float
    daily_charge: float

    def holds(self) -> np.ndarray:
        holds = np.zeros((len(MONTHS), len(WEEKDAYS), DAY_MINUTES), bool)
        holds[np.ix_(self.months, self.weekdays, self.minutes)] = True
        return holds


class Tariff:
    """Rates of which one holds at any time. Raises InputError if none does, or if two contradict."""

    def __init__(self, rates: Sequence[Rate], currency: str) -> None:
        self.rates, self.currency = rates, currency
        changes = sorted({rate.since for rate in rates})
        self.since = changes[0]
        self._changes = np.array(changes, "M8[D]")
        self._timetables = np.stack([_timetable(rates, since) for since in changes])
        self.prices = np.array([rate.price for rate in rates])
        self.export_prices = np.array([rate.export_price for rate in rates])
        self.daily_charges = np.array([rate.daily_charge for rate in rates])

    def rates_at(self, days: np.ndarray, day: np.ndarray, minute: np.ndarray) -> np.ndarray:
        """The index of the rate at each `minute` of the local clock, on the date `days[day]`."""
        change = self._changes.searchsorted(days, "right") - 1
        month = days.astype("M8[M]").astype(int) % len(MONTHS)
        weekday = (days.astype(int) + _FIRST_WEEKDAY) % len(WEEKDAYS)
        return self._timetables[change[day], month[day], weekday[day], minute]


def clock_text(minute: int) -> str:
    return f"{minute // 60:02d}:{minute % 60:02d}"


def _timetable(rates: Sequence[Rate], since: date) -> np.ndarray:
    """The rate of each month, weekday and minute. One that lies wholly within another is its exception."""
    holds = {index: rate.holds() for index, rate in enumerate(rates) if rate.since == since}
    timetable = np.full((len(MONTHS), len(WEEKDAYS), DAY_MINUTES), -1, np.int16)
    clashes = []
    for index in sorted(holds, key=lambda index: -np.count_nonzero(holds[index])):
        for other in set(np.unique(timetable[holds[index]]).tolist()) - {-1}:
            is_exception = holds[other][holds[index]].all() and (holds[other] != holds[index]).any()
            prices = {(rate.price, rate.export_price) for rate in (rates[index], rates[other])}
            if len(prices) > 1 and not is_exception:
                clashes.append((index, other))
        timetable[holds[index]] = index
    for index, other in clashes:
        both = holds[index] & holds[other]
        settled = [it for it in holds.keys() - {index, other} if both[holds[it]].all()]
        if (open_ := both & ~np.isin(timetable, settled)).any():
            first, second = sorted((rates[index].line, rates[other].line))
            raise InputError(
                f"lines {first} and {second} both give a price for {_first(open_)}; "
                "shorten one of them, or add a row for the time that they share"
            )
    if (timetable < 0).any():
        among = "" if since == date.min else f" among those since {since}"
        raise InputError(
            f"no row{among} gives a price for {_first(timetable < 0)}; "
            "add one with no times, days or months for all other times"
        )
    return timetable


def _first(times: np.ndarray) -> str:
    month, weekday, minute = np.argwhere(times)[0]
    return f"{clock_text(minute)} on a {WEEKDAYS[weekday]} in {MONTHS[month]}"
