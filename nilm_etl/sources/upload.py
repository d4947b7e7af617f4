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
UPLOAD_SUFFIXES = (".csv", ".tsv", ".txt", ".wav", ".flac", ".npy")


@dataclass(frozen=True)
class Upload:
    """Volts and amps are float32 (channels, samples)."""

    voltage: np.ndarray
    current: np.ndarray
    sample_rate: float
    mains_frequency: float | None
    channels: tuple[str, ...]


def read_upload(
    content: bytes, name: str, options: SourceOptions | None = None, *, max_samples: int
) -> Upload:
    """Read a file whose type its name tells. `max_samples` counts the samples of all channels together."""
    name = posixpath.basename(name.replace("\\", "/"))
    file = MemoryFile(name, len(content), uuid.uuid4().hex, content)
    if file.suffix not in UPLOAD_SUFFIXES:
        raise InputError(f"{name}: only these types can be uploaded: {' '.join(UPLOAD_SUFFIXES)}")
    if file.suffix in (".csv", ".tsv", ".txt"):
        lines = content.count(b"\n") or content.count(b"\r")
        _check_length(name, lines - 1000, max_samples)  # leaves room for titles and blank rows
    with open_recording(Recording(name, file, options or SourceOptions())) as opened:
        _check_length(name, opened.sample_count * len(opened.channels), max_samples)
        return Upload(*opened.read(), opened.sample_rate, opened.mains_frequency, opened.channels)


def _check_length(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{name}: the recording has more than {limit:,} samples, which is the limit")
