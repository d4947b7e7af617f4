"""Homes' mains, from JSON or from a meter's export. Only a service with a readings model imports this."""

from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
from pydantic import ValidationError

from nilm_etl.core.errors import InputError
from nilm_etl.homes import Home
from nilm_etl.homes.reading import read_exports
from nilm_etl.homes.series import MeterPower
from nilm_etl.meters import MeterOptions
from nilm_etl.meters.files import MeterFile
from nilm_etl.sources.files import MemoryFile
from nilm_serving import limits
from nilm_serving.decoding.captures import explain
from nilm_serving.decoding.isolation import isolated
from nilm_serving.schemas.readings import ReadingsBody, ReadingsFileQuery

_OTHER_MARKS = 20  # room for the brackets and commas of the other keys
_FIRST_S, _LAST_S = 0, 2**32  # from 1970 to 2106


def read_json(body: bytes) -> tuple[Home, str | None]:
    """The home, and the interval that is asked for."""
    limits.check_limit((sum(map(body.count, b",[{")) - _OTHER_MARKS) // 2, limits.MAX_READINGS, "readings")
    try:
        given = ReadingsBody.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise InputError(explain(error.errors(include_input=False))) from None
    watts, zone = np.array(given.mains, float), MeterOptions(timezone=given.timezone).timezone or "UTC"
    if given.time is None and given.start_time and given.interval_s:
        start_s, read = (
            given.start_time.timestamp() + given.interval_s * np.arange(len(watts)),
            ~np.isnan(watts),
        )
        mains = MeterPower(start_s[read], np.full(read.sum(), given.interval_s), watts[read])
    elif given.time is not None and given.start_time is None and given.interval_s is None:
        start_s = np.array([time.timestamp() for time in given.time])
        if len(start_s) != len(watts) or len(watts) < 2 or (np.diff(start_s) <= 0).any():
            raise InputError("time and mains must be of one length, at least two, and time must rise.")
        mains = MeterPower.of(start_s, watts)
    else:
        raise InputError("Give time, or else start_time and interval_s.")
    if not ((start_s >= _FIRST_S) & (start_s < _LAST_S)).all():
        raise InputError("The times must lie between 1970 and 2106.")
    home = Home.of("home", mains, (), zone=zone)
    return replace(home, interval_s=given.interval_s or home.interval_s), given.interval


def read_export(body: bytes, query: ReadingsFileQuery) -> tuple[list[Home], list[str]]:
    """The homes, and sentences on what was left out."""
    options = MeterOptions(**query.model_dump(exclude={"name", "interval"}))
    return isolated(_read_export, body, query.name, options)


def _read_export(body: bytes, name: str, options: MeterOptions) -> tuple[list[Home], list[str]]:
    found = read_exports([MeterFile(MemoryFile(name, len(body), "", body), PurePosixPath(name))], options)
    limits.check_limit(len(found), limits.MAX_HOMES, "homes")
    homes = [replace(read(), appliances_w={}) for read in found.readers.values()]
    limits.check_limit(sum(len(home.time) for home in homes), limits.MAX_READINGS, "readings")
    return homes, [*found.notes, *(f"Rows left out, {why}: {count:,}" for why, count in found.unused.items())]
