"""What instruments call their settings, in the rows above a text file's samples and in a file's metadata."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import match_stamp, parse_moment
from nilm_etl.parsing.numbers import number
from nilm_etl.parsing.tables import Row
from nilm_etl.parsing.units import read_unit

LOWEST_RATE_HZ = 500  # no waveform is sampled more slowly, so a lower `frequency` is that of the mains


def _key(*spellings: str) -> re.Pattern[str]:
    """A space stands for any mark between words, or none. A colon may follow."""
    return re.compile(f"(?i)(?:{'|'.join(spellings).replace(' ', '[ _.-]?')}):?")


INTERVAL = _key(
    "(?:sampl(?:e|ing)|time|horizontal|[xth]) (?:interval|period|step|inc(?:rement)?|delta|resolution)",
    "sampling|sampl(?:e|ing) time|(?:time|seconds) per (?:sample|point)",
    "delta [xt]|interval|increment|d[xt]|ts|abtastintervall",
)
RATE = _key(
    "(?:sampl(?:e|ing)|scan|acquisition) (?:rate|freq(?:uency)?)(?: hz)?",
    "samples per second|s?rate|fs|abtastrate",
)
UNITS = _key("(?:(?:vertical|signal|channel|[vy]|y axis) )?units?(?: (?:label|string))?|einheit")
TIME_UNIT = _key("(?:horizontal|time|[xh]|x axis) units?(?: (?:label|string))?")
NAMES = _key("(?:trace|channel|signal|waveform|source|ch)s?(?: names?)?|names?|labels?")
_START = _key("start(?: (?:date )?time)?|t0")
_DATE, _TIME, _ORIGIN = _key("date"), _key("time"), _key("x0")

_SAMPLES_A_SECOND = re.compile(r"(?i)([kmg]?)(?:hz|sps|(?:s|sa|samples?|pts)/s(?:ec)?|(?<=k))")
_MULTIPLES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
# A key at the start of a cell, then its number, as in `Sample Interval,1e-4,s` and `# Rate (kHz): 10`.
_SETTING = (
    r'(?i)(?:^|[,;\t|#%])[\s"]*(?P<key>[a-z][a-z _.-]*?)\s*'
    r"(?:[(\[](?P<unit>[^)\]]*)[)\]]|_(?P<suffix>[num]?s|k?hz))?"
    r'[\s":=,;|]+(?:[a-z]\w*:)?\+?(?P<number>\d[\d.{}]*(?: 000)*(?:e[+-]?\d+)?)'
    r'[\s",;|]*(?P<after>[^\W\d][\w/]*)?'
)
_SETTINGS = {True: re.compile(_SETTING.format("")), False: re.compile(_SETTING.format(","))}


def rate_among(attributes: Mapping[str, Any]) -> float | None:
    """The sample rate in a file's own metadata, under any of its usual names."""
    found = [(name, as_number(attributes[name]), "") for name in attributes if _may_give_rate(name)]
    return _rate(found)


def as_number(value: object) -> float:
    """An attribute as one number, or NaN."""
    try:
        return float(np.asarray(value).item())
    except (ValueError, TypeError):
        return np.nan


def rate_in_text(lines: Sequence[str], rows: Sequence[Row], delimiter: str) -> float | None:
    """The sample rate that these lines state. A number stands after its key, or below it."""
    stacked = [
        f"{key}={value}"
        for keys, values in pairwise(rows)
        for key, value in zip(keys, values, strict=False)
        if INTERVAL.fullmatch(key) or RATE.fullmatch(key)
    ]
    found = []
    for line in (*lines, *stacked):
        for setting in _SETTINGS[delimiter == ","].finditer(line[:1000]):
            key, after = setting["key"], setting["after"] or ""
            is_rate = RATE.fullmatch(key)
            if is_rate or INTERVAL.fullmatch(key):
                unit = setting["unit"] or setting["suffix"] or (after if _in_base_unit(key, after) else "")
                with suppress(InputError):
                    least = LOWEST_RATE_HZ if is_rate and _in_base_unit(key, unit) in (None, 1) else 0
                    digits = setting["number"]
                    value = number(key, digits, "," if "," in digits else ".", at_least=least)
                    found.append((key, value, unit or ("" if is_rate else time_unit(rows))))
    return _rate(found)


def time_unit(rows: Sequence[Row]) -> str:
    return next((text for text in _values(rows, TIME_UNIT) if seconds_in(text)), "")


def start_in_text(rows: Sequence[Row]) -> datetime | None:
    """A bare date and time may be a trigger's, or the saving's, so they count only beside an origin, X0."""
    stamps = _values(rows, _START)
    if _values(rows, _ORIGIN):
        stamps += map(" ".join, zip(_values(rows, _DATE), _values(rows, _TIME), strict=False))
    for stamp in stamps:
        with suppress(InputError):
            if (found := match_stamp(stamp)) and found["clock"]:
                return parse_moment(stamp)
    return None


def origin_in_text(rows: Sequence[Row]) -> float:
    """The first sample's place on the time axis, or NaN."""
    return as_number(next(iter(_values(rows, _ORIGIN)), "").replace(",", "."))


def _values(rows: Sequence[Row], key: re.Pattern[str]) -> list[str]:
    """The last comes first, as a channel's settings follow the file's."""
    pairs = (pair for row in reversed(rows) for pair in pairwise(row))
    return [value for name, value in pairs if value and key.fullmatch(name) and not key.fullmatch(value)]


def _may_give_rate(name: str) -> bool:
    return bool(INTERVAL.fullmatch(name) or RATE.fullmatch(name)) or name.lower() == "frequency"


def _rate(found: Sequence[tuple[str, float, str]]) -> float | None:
    """An interval comes first: it is that of the samples saved, and a rate may be that of the converter."""
    for key, value, unit in sorted(found, key=lambda it: not INTERVAL.fullmatch(it[0])):
        amount = value * ((_in_base_unit(key, unit) or np.nan) if unit else 1)
        rate = 1 / amount if INTERVAL.fullmatch(key) and amount else amount
        if LOWEST_RATE_HZ <= rate < np.inf:
            return float(f"{rate:.7g}")  # what lies beyond is the rounding of a single-precision interval
    return None


def _in_base_unit(key: str, unit: str) -> float | None:
    if INTERVAL.fullmatch(key):
        return seconds_in(unit)
    found = _SAMPLES_A_SECOND.fullmatch(unit.strip())
    return _MULTIPLES[found[1].lower()] if found else None


def seconds_in(text: str) -> float | None:
    unit = read_unit(text)
    return unit.factor if unit and unit.quantity == "time" else None
