"""A recording as it is listed: where it lies and what is known of it, without its samples."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from nilm_etl.sources import limits
from nilm_etl.sources.files import File, UnusableFile
from nilm_etl.sources.options import SourceOptions

_LONG_BYTES = 16 * limits.MB


class AssumedKind(str):
    """A kind that neither the user nor the source has stated."""


class LabelledEvent(NamedTuple):
    """A switching that the archive's authors marked.

    Attributes
    ----------
    offset_s : float
        Seconds from the recording's start.
    switch : {"on", "off"}
        Whether the appliance started or stopped.
    label : str
        The appliance type.
    """

    offset_s: float
    switch: str
    label: str


@dataclass(frozen=True, slots=True)
class Recording:
    """Small and picklable, so that it can travel to a worker, which opens it with `open_recording`.

    Attributes
    ----------
    id : str
        The path within the source, or a capture's own id.
    file : File
        Where its samples lie.
    options : SourceOptions
        All that the manifest, the archive and the user say of it.
    events : tuple of LabelledEvent
        The switchings that its archive marks.
    companion : File or None
        The samples of a COMTRADE record, or the current of a COOLL pair.
    part : str or None
        Tells apart the recordings of one file.
    row, row_count : int
        Its row in a capture table, and how many rows the table has.
    usual_sample_rate : float or None
        The archive's, in Hz, for when neither file nor options give one.
    current_lead_s : float
        How far its sensors put the current ahead of the voltage.
    problem : str or None
        Found while listing, and raised on opening.
    """

    id: str
    file: File
    options: SourceOptions
    companion: File | None = None
    part: str | None = None
    row: int | None = None
    row_count: int = 1
    usual_sample_rate: float | None = None
    current_lead_s: float = 0.0
    events: tuple[LabelledEvent, ...] = ()
    problem: str | None = None

    def as_part(self, name: str, problem: str | None = None) -> "Recording":
        part = name if self.part is None else f"{self.part}#{name}"
        return replace(self, id=f"{self.id}#{name}", part=part, problem=problem or self.problem)

    @property
    def label(self) -> str | None:
        return self.options.label

    @property
    def site(self) -> str | None:
        return self.options.site

    @property
    def kind(self) -> str:
        return self.options.kind or "appliance"

    @property
    def states_kind(self) -> bool:
        return self.options.kind is not None and not isinstance(self.options.kind, AssumedKind)

    @property
    def origin(self) -> str:
        """The file's full path or URL, free of credentials, and `#part` if it holds several recordings."""
        return self.file.origin if self.part is None else f"{self.file.origin}#{self.part}"

    @property
    def is_missing(self) -> bool:
        """A manifest names it, and its file is not there."""
        return isinstance(self.file, UnusableFile) and self.file.is_missing

    @property
    def size_bytes(self) -> int:
        """For a capture, its share of the table."""
        return (self.file.size + (self.companion.size if self.companion else 0)) // self.row_count

    @property
    def is_long(self) -> bool:
        """Whether it may be worth splitting between workers, from its size alone."""
        return self.row is None and self.problem is None and self.size_bytes > _LONG_BYTES

    @property
    def file_version(self) -> str:
        """Changes with the files alone."""
        return _digest([(file.size, file.stamp) for file in (self.file, self.companion) if file])

    @property
    def fingerprint(self) -> str:
        """`file_version`, then what changes with the manifest row or the options. A move changes neither."""
        settings = [(name, str(value)) for name, value in vars(self.options).items() if value is not None]
        settings += [("current_lead_s", str(self.current_lead_s))] if self.current_lead_s else []
        return self.file_version + _digest((self.id, settings, self.row, self.problem))


def _digest(state: object) -> str:
    return hashlib.blake2b(ascii(state).encode(), digest_size=8).hexdigest()
