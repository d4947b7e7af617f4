"""WAV and FLAC. A recording may have a second file, whose channels follow those of the first."""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import soundfile

from nilm_etl.core.errors import InputError
from nilm_etl.core.jit import scanning_kernel
from nilm_etl.sources.columns import Column
from nilm_etl.sources.files import File
from nilm_etl.sources.formats.table import Table
from nilm_etl.sources.recording import Recording

_UNKNOWN_LENGTH = 2**63 - 1
_PIECE_SAMPLES = 2**16  # of a channel: so few stay in the processor's cache until they are scaled


class _Sound(soundfile.SoundFile):
    _position = 0

    def seekable(self) -> bool:
        """Keeps soundfile from seeking after each read, which in FLAC decodes several frames again."""
        return False

    def read_channels(self, start: int, stop: int) -> np.ndarray:
        """A row for each channel. Floats cost libsndfile no more than integers do."""
        if start != self._position:
            self.seek(start)
        frames = np.empty((stop - start, self.channels), np.float32)
        count = self.buffer_read_into(frames, "float32")
        self._position = start + count
        if self.channels != 2:
            return frames[:count].T
        channels = np.empty((2, count), np.float32)
        _split_pairs(frames.ravel(), channels)
        return channels


@scanning_kernel
def _split_pairs(pairs: np.ndarray, channels: np.ndarray) -> None:
    """NumPy reads every other value one at a time, at a quarter of this speed."""
    left, right = channels[0], channels[1]
    for index in range(left.size):
        left[index], right[index] = pairs[np.uint64(2 * index)], pairs[np.uint64(2 * index + 1)]


class AudioTable(Table):
    voltage_leads = True

    def __init__(self, recording: Recording, resources: ExitStack) -> None:
        self._sounds = [_open(file, resources) for file in (recording.file, recording.companion) if file]
        if len({(sound.frames, sound.samplerate) for sound in self._sounds}) > 1:
            raise InputError(
                "the voltage and current files differ in length or in sample rate: check that they are a pair"
            )
        if self._sounds[0].frames == _UNKNOWN_LENGTH:
            raise InputError(
                "the header gives no length, as when recording was cut off; encode the file again"
            )
        self.row_count, self.sample_rate = self._sounds[0].frames, float(self._sounds[0].samplerate)
        self.columns = tuple(
            Column("", factor=1.0 if sound.subtype in ("FLOAT", "DOUBLE") else None)
            for sound in self._sounds
            for _ in range(sound.channels)
        )

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        channels = [channel for sound in self._sounds for channel in sound.read_channels(start, stop)]
        return [channels[column] for column in columns]

    def read_pieces(self, columns: Sequence[int], start: int, stop: int) -> Iterator[list[np.ndarray]]:
        for first in range(start, stop, _PIECE_SAMPLES):
            piece = self.read(columns, first, min(first + _PIECE_SAMPLES, stop))
            yield piece
            if min(map(len, piece)) < _PIECE_SAMPLES:
                return  # the file may end early, and a seek beyond its end would hide that cause


def _open(file: File, resources: ExitStack) -> _Sound:
    stream = resources.enter_context(file.open())
    # By its name, libsndfile reads a file without calling back into Python.
    is_on_disk = isinstance(getattr(stream, "raw", None), io.FileIO) and stream.name == file.origin
    return resources.enter_context(_Sound(file.origin if is_on_disk else stream))
