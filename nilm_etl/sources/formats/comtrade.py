"""COMTRADE records of fault recorders: `.cfg` with `.dat`, or both in one `.cff`. They are read whole."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone

import comtrade
import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.text import codec_for
from nilm_etl.sources import limits
from nilm_etl.sources.columns import Column
from nilm_etl.sources.files import File
from nilm_etl.sources.formats.table import Table
from nilm_etl.sources.recording import Recording

_SECTION = re.compile(rb"--- *file type: *(\w+)[^\n]*\n", re.IGNORECASE)
_UTC_OFFSET = re.compile(
    r"^([+-]?)(\d{1,2})(?:h(\d\d))?,(?:[+-]?\d{1,2}(?:h\d\d)?|x)\s*\n\w,\d\W*\Z", re.MULTILINE
)
_BYTES_PER_VALUE = {"BINARY": 2, "BINARY32": 4, "FLOAT32": 4}
_READING = {"ignore_warnings": True, "use_numpy_arrays": True, "use_double_precision": True}


class ComtradeTable(Table):
    """Values are those of the primary side, in the units that the record names."""

    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        description, samples = _halves(recording)
        settings = comtrade.Cfg(**_READING)
        settings.read(description)
        _check(settings, samples)
        record = comtrade.Comtrade(**_READING)
        record.read(description, samples)
        self.row_count = record.total_samples
        self.columns = tuple(Column(it.name, it.uu, _to_primary(it)) for it in settings.analog_channels)
        self._values = list(record.analog)
        self.start_time = _start_time(settings.start_timestamp, description)
        if settings.timestamp_critical:
            self.columns += (Column("time", "s"),)
            self._values.append(record.time)
        else:
            self.sample_rate = settings.sample_rates[0][0]

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        return [self._values[column][start:stop] for column in columns]


def _halves(recording: Recording) -> tuple[str, bytes]:
    if recording.size_bytes > limits.COMTRADE_BYTES:
        raise InputError(f"the record is over COMTRADE's limit of {limits.COMTRADE_BYTES // limits.MB} MB")
    description = _content(recording.file)
    if recording.file.suffix == ".cff":
        _, *parts = _SECTION.split(description)
        sections = {name.upper(): body for name, body in zip(parts[::2], parts[1::2], strict=True)}
        if b"CFG" not in sections or b"DAT" not in sections:
            raise InputError("the file lacks COMTRADE's CFG or DAT section")
        description, samples = sections[b"CFG"], sections[b"DAT"]
    elif recording.companion:
        samples = _content(recording.companion)
    else:
        raise InputError("the .dat file of the same name, which holds the samples, is missing")
    text = description.decode(codec_for(description, recording.options.encoding), errors="replace")
    return text.removeprefix("\ufeff").replace("\r\n", "\n"), samples


def _content(file: File) -> bytes:
    with file.open() as stream:
        return stream.read()


def _check(settings: comtrade.Cfg, samples: bytes) -> None:
    """The library would fill a short file with zeros."""
    rates = sorted({rate for rate, _ in settings.sample_rates})
    if len(rates) > 1:
        raise InputError(f"the sample rate changes within the record, from {rates[-1]:g} to {rates[0]:g} Hz")
    declared = settings.sample_rates[-1][1]
    if value_bytes := _BYTES_PER_VALUE.get(settings.ft.upper()):
        row_bytes = 8 + value_bytes * settings.analog_count + 2 * math.ceil(settings.status_count / 16)
        found = len(samples) // row_bytes
    else:
        found = samples.count(b",") // (1 + settings.analog_count + settings.status_count)
    if found < declared:
        raise InputError(f"the record is cut short: it has {found:,} of its {declared:,} samples")


def _to_primary(channel: comtrade.AnalogChannel) -> float:
    is_secondary = channel.pors.strip().lower() == "s" and channel.primary and channel.secondary
    return channel.primary / channel.secondary if is_secondary else 1.0


def _start_time(moment: datetime, description: str) -> datetime | None:
    """The 2013 revision ends with the offset from UTC; that of 1991 has years of two digits."""
    if moment.date() == datetime.min.date():
        return None
    if moment.year < 100:
        moment = moment.replace(year=datetime.strptime(f"{moment.year:02}", "%y").year)
    if stated := _UTC_OFFSET.search(description):
        offset = timedelta(hours=int(stated[2]), minutes=int(stated[3] or 0))
        return moment.replace(tzinfo=timezone(-offset if stated[1] == "-" else offset))
    return moment
