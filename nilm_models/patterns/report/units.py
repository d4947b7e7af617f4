"""Figures and their units, as sentences and pages give them."""

import numpy as np

from nilm_etl.core.wording import in_words
from nilm_etl.parsing.units import UNITS
from nilm_models.reports.wording import MISSING


def number(value: float) -> str:
    """Three figures, with no exponent."""
    if np.isnan(value):
        return MISSING
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return np.format_float_positional(round(value, 6) + 0.0, 3, fractional=False, trim="-")


def amount(value: float, unit: str) -> str:
    return f"{number(value)} {unit}"


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def length(interval: np.timedelta64) -> str:
    """As in "hour" and "15 minutes"."""
    return in_words(float(interval / np.timedelta64(1, "s"))).removeprefix("1 ")


def mean_unit(unit: str, interval: np.timedelta64) -> str:
    """An energy means nothing without the time in which it was used."""
    return f"{unit} per {length(interval)}" if UNITS[unit].quantity == "energy" else unit
