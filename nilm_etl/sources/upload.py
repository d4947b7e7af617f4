"""One recording that arrives as bytes, as from a web form."""

import posixpath
import uuid
from dataclasses import dataclass

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.sources.files import MemoryFile
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.waveforms import open_recording

# The formats whose length is known before they are decoded, and that refer to no other file.
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".lvm")
UPLOAD_SUFFIXES = (*_TEXT_SUFFIXES, ".wav", ".flac", ".npy")
_EXPORT_SUFFIXES = (".xlsx", ".xls", ".ods", ".zip", ".parquet", ".dat")  # in which readings come too

_SPARE_LINES = 1000  # of a text file, for titles and blank rows


@dataclass(frozen=True)
class Upload:
    """A recording that was read whole.

    Attributes
    ----------
    voltage, current : ndarray of shape (channels, samples)
        Volts and amps, as float32.
    sample_rate : float
        Samples a second.
    mains_frequency : float or None
        In Hz, if the file or the options give it.
    channels : tuple of str
        Their names.
    """

    voltage: np.ndarray
    current: np.ndarray
    sample_rate: float
    mains_frequency: float | None
    channels: tuple[str, ...]


def read_upload(
    content: bytes, name: str, options: SourceOptions | None = None, *, max_samples: int
) -> Upload:
    """Read one text, audio or NumPy file from bytes.

    Parameters
    ----------
    content : bytes
        The whole file.
    name : str
        The file's name, whose suffix tells its type.
    options : SourceOptions, optional
        What the file does not say.
    max_samples : int
        The limit on the samples of all channels together.

    Returns
    -------
    Upload

    Raises
    ------
    InputError
        If the file cannot be used, or is over the limit.
    """
    recording = uploaded_recording(content, name, options or SourceOptions())
    if recording.file.suffix in _TEXT_SUFFIXES:
        lines = content.count(b"\n") or content.count(b"\r")
        _check_length(recording.id, lines - _SPARE_LINES, max_samples)
    with open_recording(recording) as opened:
        _check_length(recording.id, opened.sample_count * len(opened.channels), max_samples)
        return Upload(*opened.read(), opened.sample_rate, opened.mains_frequency, opened.channels)


def uploaded_recording(content: bytes, name: str, options: SourceOptions) -> Recording:
    """Refuses a type that cannot be uploaded."""
    name = posixpath.basename(name.replace("\\", "/"))
    file = MemoryFile(name, len(content), uuid.uuid4().hex, content)
    if file.suffix not in UPLOAD_SUFFIXES:
        advice = ". If it holds a meter's readings, give it to `nilm patterns` or `nilm readings`"
        raise InputError(
            f"{name}: only these types can be uploaded: {' '.join(UPLOAD_SUFFIXES)}"
            + (advice if file.suffix in _EXPORT_SUFFIXES else "")
        )
    return Recording(name, file, options)


def _check_length(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"{name}: the recording has more than {limit:,} samples, which is the limit; send a part"
        )
