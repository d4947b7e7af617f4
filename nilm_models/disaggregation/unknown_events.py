"""The table in which a user names unknown events. Each row holds its wave, so the file stands alone."""

import base64
import csv
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.naming import group_alike
from nilm_models.disaggregation.results import Event

TABLE_NAME = "unknown-events.csv"
SEAL_NAME = ".unknown-events.sha256"
ENCODING = "utf-8-sig"  # the mark tells Excel that it is UTF-8

_COLUMNS = (
    *("label", "group", "site", "time", "switch", "delta_power_w", "best_guess"),
    *("recording", "channel", "offset_s", "wave"),
)
_WAVE_FORMAT = "w1:"
# Half precision reaches 65,504, so volts are stored in hundreds and a medium-voltage supply fits.
_UNITS = np.array([[100], [1]], np.float32)


@contextmanager
def naming_table(path: Path) -> Iterator[Callable[[list[Event]], None]]:
    """Yield a function that appends one site's unknown events, with look-alikes together."""
    with path.open("w", newline="", encoding=ENCODING) as file:
        table, groups = csv.writer(file), 0
        table.writerow(_COLUMNS)

        def append(events: list[Event]) -> None:
            nonlocal groups
            for group in _grouped([event for event in events if event.unknown]):
                groups += 1
                table.writerows(_row(event, groups) for event in group)

        yield append
    path.with_name(SEAL_NAME).write_bytes(seal(path.read_bytes()))


def is_table(file: IO[bytes]) -> bool:
    """Whether this is an exported table, however a spreadsheet has saved it since."""
    return _WAVE_FORMAT.encode() in (head := file.read(2**16)) or b"best_guess" in head


def seal(table: bytes) -> bytes:
    """Kept beside an exported table, to tell later whether anything in it was edited."""
    return hashlib.sha256(table).hexdigest().encode()


def decode_wave(text: str) -> tuple[np.ndarray, float]:
    """The wave and the frequency in a cell of the column `wave`."""
    try:
        packed = base64.urlsafe_b64decode(text.removeprefix(_WAVE_FORMAT))
        values = np.frombuffer(packed[:-4], "<f2", 2 * POINTS + 1).astype(np.float32)
        if packed[-4:] == _checksum(packed[:-4]):
            return values[1:].reshape(2, POINTS) * _UNITS, float(values[0])
    except ValueError:
        pass
    raise InputError("the cell `wave` has been changed or cut; copy it again from the exported table")


def _encode_wave(event: Event) -> str:
    packed = np.append(event.frequency_hz, event.wave / _UNITS).astype("<f2").tobytes()
    return _WAVE_FORMAT + base64.urlsafe_b64encode(packed + _checksum(packed)).decode()


def _checksum(packed: bytes) -> bytes:
    return zlib.crc32(packed).to_bytes(4, "little")


def look_alikes(events: Sequence[Event]) -> np.ndarray:
    """A number from 0 for each event, shared by those with about the same current."""
    amps = np.array([event.wave[1] for event in events], np.float32).reshape(-1, POINTS)
    groups = group_alike(amps, np.arange(len(amps)), amps[:0])[0]
    return np.unique(np.where(groups < 0, -1 - np.arange(len(amps)), groups), return_inverse=True)[1]


def _grouped(events: list[Event]) -> list[list[Event]]:
    """Events with about the same current, the commonest first."""
    groups = defaultdict(list)
    for event, group in zip(events, look_alikes(events).tolist(), strict=True):
        groups[group].append(event)
    return sorted(groups.values(), key=len, reverse=True)


def _row(event: Event, group: int) -> list[object]:
    time = event.time.isoformat(timespec="milliseconds") if event.time else ""
    site, guess, recording, channel = map(
        as_text, (event.site, event.predicted, event.recording, event.channel)
    )
    power_w, offset_s = round(event.delta_power_w), f"{event.offset_s:.2f}"
    return [
        "",
        group,
        site,
        time,
        event.switch,
        power_w,
        guess,
        recording,
        channel,
        offset_s,
        _encode_wave(event),
    ]


def as_text(text: str | None) -> str:
    """A spreadsheet runs a cell that starts like a formula, and may split cells at semicolons or tabs."""
    text = " ".join((text or "").replace(";", " ").split())
    return "'" + text if text.startswith(("=", "+", "-", "@")) else text
