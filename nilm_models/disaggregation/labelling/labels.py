"""Users' tables of labels: answered questions, exported events, diaries, and lists of what a site owns."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.parsing.dates import in_one_order, parse_moment, to_utc
from nilm_etl.parsing.numbers import MISSING_WORDS, number
from nilm_etl.parsing.sheets import read_sheet
from nilm_etl.sources import Recording
from nilm_etl.sources.tree import single_file
from nilm_models.disaggregation.results import UNKNOWN, Event, is_named
from nilm_models.disaggregation.unknown_events import decode_wave
from nilm_models.health.moments import clock, named_zone

_COLUMNS = (
    *("label", "owns", "best_guess", "site", "recording", "channel", "question"),
    *("date", "time", "offset_s", "switch", "wave"),
)
_AGREEMENT = ("yes", "y", "ok", "correct", "right", "true")
_NO_NAME = (
    *(*MISSING_WORDS, "no", "n", "wrong", "false", "nothing", "unsure", "dunno", "idk", "maybe"),
    *("don't know", "dont know", "do not know", "i don't know", "not sure", "no idea"),
)
_DOUBT = re.compile(r".*\?.*|(maybe|perhaps|probably|not|not a|not the) .*|.* or .*", re.IGNORECASE)
_BETWEEN_TYPES = re.compile(r"[,;\n]| \+ ")
AND = " + "  # between appliances that run together
_EVENT = re.compile(r"(.*)@(\d{4}-\d\d-\d\dT[\d:.]+Z)", re.IGNORECASE)


@dataclass(frozen=True)
class Label:
    """`place` says where it was written. It holds its event's wave, or says what or when it is about."""

    place: str
    appliance: str  # UNKNOWN takes an answer back
    site: str | None = None
    recording: str | None = None
    channel: str | None = None
    switch: str | None = None
    time: datetime | None = None  # with no zone, if the table gives none
    offset_s: float | None = None
    wave: tuple[np.ndarray, float] | None = None
    question: str | None = None  # the id that `nilm questions` gave the row
    is_exact: bool = False  # its time is the one that we found for the event
    is_owned: bool = False  # it only says that the site owns such an appliance

    @property
    def unix_s(self) -> float | None:
        return None if self.time is None else to_utc(self.time, None).timestamp()

    def in_zone(self, timezone: str | None) -> "Label":
        """`timezone` is a name, or an offset such as +01:00."""
        if self.time is None or self.time.tzinfo:
            return self
        if not named_zone(timezone):
            return replace(self, time=self.time.replace(tzinfo=clock(timezone)))
        try:
            return replace(self, time=to_utc(self.time, timezone))
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None

    def fits(self, event: Event) -> bool:
        channel = event.channel if self.channel in event.channel.split("+") else self.channel
        stated = (self.site, event.site), (channel, event.channel), (self.switch, event.switch)
        return all(not given or not found or given.casefold() == found.casefold() for given, found in stated)


def event_name(recording: str, time: datetime) -> str:
    """Stands for an event in the column `recording`, in a form that a spreadsheet leaves alone."""
    return f"{recording}@{to_utc(time, None):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"


def read_labels(table: Location, encoding: str | None = None, unused: list[str] | None = None) -> list[Label]:
    """The rows that say something of an appliance. Those that fail to name one are added to `unused`."""
    file = single_file(table)
    # In a diary, an appliance may have switched twice in one minute.
    rows, decimal_mark = read_sheet(file, _COLUMNS, ("label", "owns"), encoding, repeats=True)
    if any("wave" in row or "question" in row for _, row in rows):  # ours, perhaps with totals or notes added
        rows = [(line, row) for line, row in rows if row.keys() & {"wave", "switch", "recording", "owns"}]
    _settle_dates([row for _, row in rows if "time" in row and not row.keys() & {"wave", "question"}])
    labels = []
    for line, row in rows:
        place = f"{file.origin}, line {line}"
        labels += owned_labels(place, row.get("site"), [row.get("owns", "")])
        if unused is not None:
            unused += [f"{place}: {reason}" for reason in _why_no_name(row)]
        try:
            labels += [_label(place, name, row, decimal_mark)] if (name := _name(row)) else []
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return labels


def archive_labels(recordings: Sequence[Recording]) -> Iterator[Label]:
    """The switchings that an archive's authors marked."""
    for recording in recordings:
        for offset_s, switch, appliance in recording.events:
            place = f"{recording.id} at {offset_s:.2f} s"
            yield Label(place, appliance, recording=recording.id, switch=switch, offset_s=offset_s)


def owned_labels(place: str, site: str | None, types: Sequence[str]) -> list[Label]:
    names = (type_name(name) for cell in types for name in _BETWEEN_TYPES.split(cell))
    return [Label(place, name, site, is_owned=True) for name in names if name]


def type_name(cell: str) -> str:
    """Empty for what names no type, such as a numbered load, a question mark or a doubtful name."""
    name = _tidied(cell)
    return "" if _is_shrug(name) or _objection(name) else name


def _tidied(cell: str) -> str:
    printable = re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f]", "", cell)
    return " ".join(printable.strip().removeprefix("'").rstrip(".,;!").split())


def _is_shrug(name: str) -> bool:
    return name.lower().replace("’", "'") in (*_NO_NAME, UNKNOWN) or not any(map(str.isalnum, name))


def _objection(name: str) -> str | None:
    if not is_named(name.lower()):
        return f"{name!r} is no type of appliance: write what the appliance is"
    if AND in name:
        return f"{name!r} is several appliances, and an answer names one"
    return f"{name!r} is in doubt: write the name alone, or nothing" if _DOUBT.fullmatch(name) else None


def _why_no_name(row: dict[str, str]) -> list[str]:
    """Nothing is said of a row that declines to answer."""
    if not _said(row) and _tidied(row.get("label", "")):
        return ["it agrees, but there is no `best_guess`: write what the appliance is"]
    names = _said(row), *map(_tidied, _BETWEEN_TYPES.split(row.get("owns", "")))
    return [reason for name in names if not _is_shrug(name) and (reason := _objection(name))]


def _settle_dates(rows: list[dict[str, str]]) -> None:
    """Put each row's `date` in its `time`. One date such as 13/03/2024 tells how to read them all."""
    stamps = in_one_order([f"{row.get('date', '')} {row['time']}".strip() for row in rows])
    for row, stamp in zip(rows, stamps, strict=True):
        row["time"] = stamp


def _name(row: dict[str, str]) -> str:
    return UNKNOWN if _tidied(row.get("label", "")).lower() == UNKNOWN else type_name(_said(row))


def _said(row: dict[str, str]) -> str:
    name = _tidied(row.get("label", ""))
    return _tidied(row.get("best_guess", "")) if name.lower() in _AGREEMENT else name


def _label(place: str, name: str, row: dict[str, str], decimal_mark: str) -> Label:
    recording = row.get("recording", "").replace("\\", "/") or None
    channel = (
        re.sub(r"^(\d+)[.,]0$", r"\1", row.get("channel", "")) or None
    )  # as pandas writes 1 beside a blank
    label = Label(place, name, row.get("site"), recording, channel, question=row.get("question"))
    if "wave" in row:
        return _exported(label, row, decimal_mark)
    if event := _EVENT.fullmatch(recording or ""):
        return replace(
            label, recording=event[1], channel=None, time=parse_moment(event[2].upper()), is_exact=True
        )
    if label.question:
        return label
    switch = row.get("switch", "").lower() or None
    if switch not in (None, "on", "off"):
        raise InputError(f"switch is {row['switch']!r}; it must be on, off or blank")
    if "offset_s" in row and (recording or "time" not in row):
        return replace(label, switch=switch, offset_s=_offset_s(row, decimal_mark))
    if "time" in row:
        return replace(label, switch=switch, time=parse_moment(row["time"]))
    if recording is None:
        raise InputError("a label needs a `recording` or a `time`. List what a site has in a column `owns`")
    return label


def _exported(label: Label, row: dict[str, str], decimal_mark: str) -> Label:
    """The wave is all that it needs, so a time or an offset that a spreadsheet has spoilt is left out."""
    site, recording = (it and it.removeprefix("'") for it in (label.site, label.recording))
    label = replace(label, site=site, recording=recording, wave=decode_wave(row["wave"]))
    with suppress(InputError, KeyError):
        label = replace(label, offset_s=_offset_s(row, decimal_mark))
    with suppress(InputError, KeyError):
        time = parse_moment(row["time"])
        label = replace(label, time=time if time.tzinfo else None)
    return label


def _offset_s(row: dict[str, str], decimal_mark: str) -> float:
    offset_s = number("offset_s", row["offset_s"], decimal_mark)
    if not 0 <= offset_s < np.inf:
        raise InputError(f"offset_s is {row['offset_s']!r}; it must be seconds from the recording's start")
    return offset_s
