"""`sites/KEY/answers.parquet`: all that was ever answered for a site, with what was withdrawn."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal
from uuid import uuid4

import numpy as np
import pyarrow as pa

from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake.site_tables import SITES, read_kept, site_key, write_kept
from nilm_etl.signal.columns import POINTS

_NAME = "answers"
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("id", "site", "kind", "label", "recording", "channel"), pa.string()),
        **dict.fromkeys(("recording_key", "fingerprint", "mains_key"), pa.string()),
        "is_overruled": pa.bool_(),
        **dict.fromkeys(("offset_s", "frequency_hz"), pa.float64()),
        **dict.fromkeys(("time", "made", "withdrawn"), UTC_TIME),
        "wave": pa.list_(pa.float32()),
    }
)


def _new_id() -> str:
    return f"a{uuid4().hex[:9]}"


@dataclass(frozen=True, eq=False)
class Answer:
    """A name that a user gave to one recording or event, or a type that a site owns.

    Attributes
    ----------
    site : str or None
        The only site whose names it changes.
    kind : {"recording", "event", "owns"}
        What it is about.
    label : str
        The type.
    recording, channel : str or None
        Where the appliance was measured.
    recording_key, fingerprint : str or None
        Of a recording: as in the lake's `recordings.parquet`, when its wave was taken.
    offset_s : float or None
        Of an event: seconds from its recording's start.
    time : datetime or None
        Of an event, in UTC.
    wave : numpy.ndarray or None
        The appliance's own cycle, in volts and amps. With it, the answer needs no particular model or engine.
    frequency_hz : float or None
        Of the supply.
    id : str
        Names it to `withdraw_answers`.
    made, withdrawn : datetime or None
        When it was given, and when it was withdrawn or replaced, if it was.
    is_overruled : bool
        Whether that was done by its id. A table that still holds the answer then does not bring it back.
    mains_key : str or None
        Of an event: the `recording_key` of its mains, which it follows to another site.
    """

    site: str | None
    kind: Literal["recording", "event", "owns"]
    label: str
    recording: str | None = None
    channel: str | None = None
    recording_key: str | None = None
    fingerprint: str | None = None
    offset_s: float | None = None
    time: datetime | None = None
    wave: np.ndarray | None = field(default=None, repr=False)
    frequency_hz: float | None = None
    id: str = field(default_factory=_new_id)
    made: datetime = field(default_factory=lambda: datetime.now(UTC))
    withdrawn: datetime | None = None
    is_overruled: bool = False
    mains_key: str | None = None

    def named(self, label: str) -> "Answer":
        """A new answer about the same thing."""
        now = datetime.now(UTC)
        return replace(self, label=label, id=_new_id(), made=now, withdrawn=None, is_overruled=False)

    @property
    def subject(self) -> str:
        """What it is about, in words."""
        if self.wave is None:
            return "owns"
        power = f"{np.mean(self.wave[0] * self.wave[1]):,.0f} W"
        if self.kind == "recording":
            return f"{self.recording} ({power})"
        when = f"{self.time:%Y-%m-%d %H:%M:%S} UTC" if self.time else f"{self.offset_s or 0:.1f} s"
        return f"the step of {power} at {when}" + (f" in {self.recording}" if self.recording else "")

    def __str__(self) -> str:
        remark = " (withdrawn)" if self.withdrawn else ""
        return f"{self.id}  {self.site or 'the unnamed site'}, {self.subject}: {self.label}{remark}"


def read_log(storage: Storage, site: str | None) -> list[Answer]:
    """In the order in which they were given."""
    return _read(storage, site_key(site))


def read_logs(storage: Storage) -> dict[str | None, list[Answer]]:
    """Of each site that has any."""
    logs = (_read(storage, key) for key in sorted(answered_keys(storage)))
    return {log[0].site: log for log in logs if log}


def answered_keys(storage: Storage) -> set[str]:
    return {name.split("/")[1] for name in storage.files(SITES) if f"/{_NAME}." in name}


def write_log(storage: Storage, site: str | None, answers: Iterable[Answer]) -> None:
    """Only under the lake's lock."""
    rows = [asdict(it) | {"wave": None if it.wave is None else it.wave.ravel()} for it in answers]
    write_kept(storage, f"{SITES}/{site_key(site)}/{_NAME}.parquet", pa.Table.from_pylist(rows, _SCHEMA))


def _read(storage: Storage, key: str) -> list[Answer]:
    if (table := read_kept(storage, f"{SITES}/{key}/{_NAME}.parquet")) is None:
        return []
    waves = (it if it is None else it.reshape(2, POINTS) for it in table["wave"].to_numpy())
    rows = table.drop_columns("wave").to_pylist()
    answers = (Answer(**row, wave=wave) for row, wave in zip(rows, waves, strict=True))
    return sorted(answers, key=lambda answer: answer.made)
