"""The length of a row of results, as users write it."""

import re

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import DAY_S

_INTERVAL = re.compile(r"(\d{0,5}) ?(s|sec|second|m|min|minute|h|hour|d|day)s?")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": DAY_S}


def interval_seconds(interval: str) -> int:
    written = _INTERVAL.fullmatch(interval.strip().lower())
    seconds = int(written[1] or 1) * _UNIT_S[written[2][0]] if written else 0
    if not seconds or (seconds != DAY_S and 3600 % seconds):
        raise InputError(
            f"the interval is {interval!r}; it must divide an hour, as 10s or 15min do, or be 1d"
        )
    return seconds
