"""Read an open recording forward, and find the mains in each of its channels."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import blake2b

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.signal.supply import SURVEY_SECONDS, Supply, survey
from nilm_etl.sources import Waveforms

# A channel without mains is looked at this long and this often, which costs little beside decoding it.
_PROBE_S, _PROBE_EVERY_S = 0.3, 5.0

Signals = np.ndarray  # of shape (2, channels, samples): volts, then amps
_HEAD_SAMPLES = 256


class SlidingWindow:
    """Serves overlapping spans that move forward, and decodes no sample twice."""

    def __init__(self, waveform: Waveforms) -> None:
        self.waveform = waveform
        self._decoder: ThreadPoolExecutor | None = None
        self._start = self._stop = 0
        self._signals: Signals = np.empty((2, len(waveform.channels), 0), np.float32)

    def read(self, start: int, stop: int) -> Signals:
        """The samples, cut off at the recording's end."""
        stop = min(stop, self.waveform.sample_count)
        if start < self._start or stop > self._stop:
            kept = self._signals[:, :, start - self._start if start >= self._start else self._stop :]
            signals = np.empty((*kept.shape[:2], stop - start), np.float32)
            signals[:, :, : kept.shape[2]] = kept
            self.waveform.read_into(signals[:, :, kept.shape[2] :], start + kept.shape[2])
            self._signals, self._start, self._stop = signals, start, stop
        return self._signals[:, :, start - self._start : stop - self._start]

    def read_each(self, spans: Sequence[tuple[int, int]]) -> Iterator[Signals]:
        """Decoders release the GIL, so the next span is decoded while this one is worked on."""
        signals = self.read(*spans[0])
        for span in spans[1:]:
            self._decoder = self._decoder or ThreadPoolExecutor(1)
            following = self._decoder.submit(self.read, *span)
            yield signals
            signals = following.result()
        yield signals

    def close(self) -> None:
        """Wait for the decoder, which must not outlive the open file."""
        if self._decoder:
            self._decoder.shutdown()


def head_digest(read: Callable[[int, int], ArrayLike]) -> str:
    """Of a recording's first samples. It tells a file that was cut short from another of its name."""
    return blake2b(np.array(read(0, _HEAD_SAMPLES)).tobytes(), digest_size=8).hexdigest()


def survey_channels(window: SlidingWindow, kind: str) -> list[Supply | str]:
    """Each channel's supply at the head of the recording, or why it has none there.

    Raises InputError if no channel has mains anywhere.
    """
    waveform = window.waveform
    found: list[Supply | str] = []
    head = window.read(0, int(SURVEY_SECONDS * waveform.sample_rate))
    for channel in range(head.shape[1]):
        try:
            found.append(_survey(head[0, channel], head[1, channel], waveform, kind))
        except InputError as error:
            found.append(str(error))
    if all(isinstance(one, str) for one in found) and not _has_mains_later(waveform, kind):
        raise InputError(f"channel {waveform.channels[0]}: {found[0]}" if len(found) > 1 else found[0])
    return found


def probe(volts: np.ndarray, amps: np.ndarray, waveform: Waveforms, kind: str) -> Supply | None:
    """The supply of the first mains in some of a channel's samples."""
    for start, stop in _probes(len(volts), waveform.sample_rate):
        with suppress(InputError):
            return _survey(volts[start:stop], amps[start:stop], waveform, kind)
    return None


def _has_mains_later(waveform: Waveforms, kind: str) -> bool:
    return waveform.sample_count > SURVEY_SECONDS * waveform.sample_rate and any(
        probe(volts, amps, waveform, kind)
        for span in _probes(waveform.sample_count, waveform.sample_rate)
        for volts, amps in zip(*waveform.read(*span), strict=True)
    )


def _probes(count: int, sample_rate: float) -> Iterator[tuple[int, int]]:
    length, stride = (int(seconds * sample_rate) + 1 for seconds in (_PROBE_S, _PROBE_EVERY_S))
    yield from ((start, start + length) for start in range(0, count - length, stride))
    yield max(count - length, 0), count


def _survey(volts: np.ndarray, amps: np.ndarray, waveform: Waveforms, kind: str) -> Supply:
    return survey(volts, amps, waveform.sample_rate, mains_frequency=waveform.mains_frequency, kind=kind)
