"""COMTRADE records of fault recorders: `.cfg` with `.dat`, or both in one `.cff`.

The library reads the description. It would read the samples whole and one by one, so that is done here.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from typing import IO

import comtrade
import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.text import codec_for
from nilm_etl.sources import limits
from nilm_etl.sources.columns import Column
from nilm_etl.sources.formats import text_rows
from nilm_etl.sources.formats.table import Table
from nilm_etl.sources.formats.text_blocks import Text, TextBlocks
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.selection import Selection

_SECTION = re.compile(rb"--- *file type: *(\w+)", re.IGNORECASE)
_UTC_OFFSET = re.compile(
    r"^([+-]?)([01]?\d)(?:h([0-5]\d))?,(?:[+-]?\d{1,2}(?:h\d\d)?|x)\s*\n\w,\d\W*\Z", re.MULTILINE
)
_BINARY_TYPES = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}
# The values that mark a missing sample. In text of 2013 it is an empty field, and 99999 is a value.
_MISSING_IN_TEXT = {"1991": 999_999, "1999": 99_999, "2001": 99_999}
_MISSING_IN_BINARY = {"<i2": -(2**15), "<i4": -(2**31), "<f4": np.finfo(np.float32).min}
_MISSING_STAMP = 0xFFFF_FFFF
_NOISE_STEPS = 8  # of the converter: a sample this near its neighbours' trend is no jump
_CONTEXT_ROWS = 256  # read on each side, to see how a run of doubtful samples starts and ends
_BYTES_AT_ONCE = 4 * limits.MB
_TIMES = Column("time stamp", "s")
_STAMP_FIELD = 1  # a row of text holds its number and its time, then the channels


class ComtradeTable(Table):
    """Values are those of the primary side, in the units that the record names."""

    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        description, self._samples, self._offset = _halves(recording, resources)
        self._settings = settings = _read_settings(description)
        self._channels = settings.analog_channels
        self.sample_rate, self.row_count = _rate_and_count(settings)
        self.start_time = _start_time(settings.start_timestamp, description)
        self.columns = tuple(
            Column(it.name, it.uu, _to_primary(it), phase=it.ph, circuit=it.ccbm) for it in self._channels
        )
        if self.sample_rate is None:
            self.columns += (_TIMES,)

    def choices(self, options: SourceOptions) -> SourceOptions:
        """A record states its own times, so no channel is taken for them."""
        return replace(options, time_column="" if self.sample_rate else _TIMES.name)

    def select(self, selection: Selection) -> None:
        super().select(selection)
        if selection.signals[-1] >= len(self._channels):
            raise InputError("the time stamps are given as a voltage or a current; choose a channel")
        is_text = self._settings.ft.upper() == "ASCII"
        self._rows = (_TextRows if is_text else _BinaryRows)(
            self._settings, self._samples, self._offset, selection
        )
        if (found := self._rows.count()) < self.row_count:
            raise InputError(
                f"the record is cut short: it has {found:,} of its {self.row_count:,} samples; "
                "copy or export it again"
            )

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        found = self._rows.read(columns, start, min(stop, self.row_count))
        with np.errstate(over="ignore", invalid="ignore"):
            for column, values in zip(columns, found, strict=True):
                values *= np.float32(self._channels[column].a)
                values += np.float32(self._channels[column].b)
        return found

    def skew_s(self, voltage: int, current: int) -> float:
        return (self._channels[current].skew - self._channels[voltage].skew) * 1e-6

    def read_times(self, start: int, stop: int) -> np.ndarray:
        stamps = self._rows.read_stamps(start, max(min(stop, self.row_count), start))
        return stamps * (self._settings.time_base * self._settings.timemult)


class _TextRows:
    def __init__(self, settings: comtrade.Cfg, samples: Text, offset: int, selection: Selection) -> None:
        uses = [text_rows.UNUSED] * (_STAMP_FIELD + 1 + settings.analog_count + settings.status_count)
        uses[0] = text_rows.KEY  # so that a title is not taken for a row of missing samples
        for place, column in enumerate(selection.signals):
            uses[_STAMP_FIELD + 1 + column] = place
        if selection.time is not None:
            uses[_STAMP_FIELD] = text_rows.TIME
        self._blocks = TextBlocks(samples, offset, text_rows.Dialect(ord(","), -1, False), uses)
        self._missing = _MISSING_IN_TEXT.get(settings.rev_year, np.nan)
        self.count, self.read_stamps = self._blocks.count_rows, self._blocks.read_times

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        found = self._blocks.read([_STAMP_FIELD + 1 + column for column in columns], start, stop)
        return [np.where(values == self._missing, np.nan, values) for values in found]


class _BinaryRows:
    def __init__(self, settings: comtrade.Cfg, samples: Text, offset: int, selection: Selection) -> None:
        kind = _BINARY_TYPES[settings.ft.upper()]
        status = ("status", "<u2", (math.ceil(settings.status_count / 16),))
        self._row = np.dtype(
            [("number", "<u4"), ("stamp", "<u4"), ("values", kind, (settings.analog_count,)), status]
        )
        self._samples, self._offset, self._missing = samples, offset, _MISSING_IN_BINARY[kind]
        self._doubts_minus_one = settings.rev_year == "1991" and kind == "<i2"
        self._are_signed = [channel.cmin < 0 for channel in settings.analog_channels]

    def count(self) -> int:
        return (self._samples.size - self._offset) // self._row.itemsize

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        context = _CONTEXT_ROWS * self._doubts_minus_one
        first, last = max(start - context, 0), min(stop + context, self.count())
        found = np.empty((len(columns), last - first), np.float32)
        for at, rows in self._parts(first, last):
            for values, column in zip(found[:, at : at + len(rows)], columns, strict=True):
                values[:] = rows["values"][:, column]
                if not values.min() > self._missing:
                    values[rows["values"][:, column] == self._missing] = np.nan
        if self._doubts_minus_one:
            for values, column in zip(found, columns, strict=True):
                _blank_minus_ones(values, self._are_signed[column])
        return list(found[:, start - first : stop - first])

    def read_stamps(self, start: int, stop: int) -> np.ndarray:
        stamps = np.concatenate(
            [np.empty(0), *(rows["stamp"].astype(float) for _, rows in self._parts(start, stop))]
        )
        return np.where(stamps == _MISSING_STAMP, np.nan, stamps)

    def _parts(self, start: int, stop: int) -> Iterator[tuple[int, np.ndarray]]:
        """A row may hold hundreds of channels that are not wanted."""
        size, stream = self._row.itemsize, self._samples.stream
        stream.seek(self._offset + start * size)
        for at in range(0, stop - start, step := _BYTES_AT_ONCE // size + 1):
            wanted = min(step, stop - start - at) * size
            if len(content := stream.read(wanted)) < wanted:
                raise InputError("the file became shorter while it was read; run again")
            yield at, np.frombuffer(content, self._row)


def _blank_minus_ones(values: np.ndarray, is_signed: bool) -> None:
    """The 1991 revision marks a missing sample as FFFF, which in a signed channel is also the value -1.

    There it is missing only where the wave jumps both into and out of a run of them.
    """
    if not is_signed:
        values[values == -1] = np.nan
        return
    starts, stops = np.flatnonzero(np.diff(values == -1, prepend=False, append=False)).reshape(-1, 2).T
    padded = np.pad(values, 2, constant_values=np.nan)
    sides = (padded[starts + 1], padded[starts]), (padded[stops + 2], padded[stops + 3])
    excess = [abs(2 * near - far + 1) - np.maximum(abs(near - far), _NOISE_STEPS) for near, far in sides]
    is_missing = np.fmin(*excess) > 0
    for start, stop in zip(starts[is_missing], stops[is_missing], strict=True):
        values[start:stop] = np.nan


def _halves(recording: Recording, resources: ExitStack) -> tuple[str, Text, int]:
    """The description, the file of the samples, and where they start in it."""
    file = recording.file if recording.file.suffix == ".cff" else recording.companion
    if file is None:
        raise InputError(
            "the .dat file of the same name, which holds the samples, is missing; put it beside this"
        )
    stream = resources.enter_context(file.open())
    description = _description_section(stream) if file is recording.file else recording.file.read_bytes()
    text = description.decode(codec_for(description, recording.options.encoding), errors="replace")
    return re.sub("\r\n?", "\n", text.removeprefix("\ufeff")), Text(file, stream, file.size), stream.tell()


def _description_section(stream: IO[bytes]) -> bytes:
    """Leaves the stream at the samples, which come last."""
    section, lines = b"", []
    while (
        section != b"DAT" and stream.tell() < limits.METADATA_BYTES and (line := stream.readline(limits.MB))
    ):
        if found := _SECTION.search(line):
            section = found[1].upper()
        elif section == b"CFG":
            lines.append(line)
    if section != b"DAT" or not lines:
        raise InputError("the file lacks COMTRADE's CFG or DAT section; copy or export it again")
    return b"".join(lines)


def _read_settings(description: str) -> comtrade.Cfg:
    lines = description.split("\n")
    if any(float(count) > len(lines) for line in lines[1:2] for count in re.findall("[0-9]+", line)):
        raise InputError(
            "the description has fewer lines than its second line counts channels; export it again"
        )
    settings = comtrade.Cfg(ignore_warnings=True)
    settings.read(description)
    if settings.ft.upper() not in ("ASCII", *_BINARY_TYPES):
        raise InputError(f"the type of the samples is {settings.ft[:20]!r}, which COMTRADE does not have")
    if min(settings.analog_count, settings.status_count) < 0 or not settings.sample_rates:
        raise InputError(
            "the description has a negative count of channels or of rates; copy or export it again"
        )
    return settings


def _rate_and_count(settings: comtrade.Cfg) -> tuple[float | None, int]:
    """With no rate, each sample's own time counts."""
    rates = sorted({rate for rate, _ in settings.sample_rates})
    if len(rates) > 1:
        raise InputError(
            f"the sample rate changes within the record, from {rates[-1]:g} to {rates[0]:g} Hz; "
            "export it at one rate"
        )
    has_rate = 0 < rates[0] < math.inf and not settings.timestamp_critical
    return rates[0] if has_rate else None, max(settings.sample_rates[-1][1], 0)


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
