"""The walk over a recording of any length, a block at a time. Ingest and scoring share it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np

from nilm_etl.batch.polarity import Polarity
from nilm_etl.core.errors import InputError, ReaderError
from nilm_etl.signal.cycles import CycleCount, Cycles, analyse_block, margin_samples
from nilm_etl.signal.supply import SURVEY_SECONDS, Supply, survey
from nilm_etl.sources import Recording, Waveforms, open_recording

BLOCK_SAMPLES = 2**21  # over all channels


@dataclass(frozen=True)
class Share:
    """Number `index` of `count` equal spans of a recording, so that workers can divide a long one."""

    recording: Recording
    index: int = 0
    count: int = 1

    def span(self, sample_count: int) -> tuple[int, int]:
        return sample_count * self.index // self.count, sample_count * (self.index + 1) // self.count


class Block(NamedTuple):
    channel: str
    start_time: datetime | None  # of the recording
    cycles: Cycles


class Failure(NamedTuple):
    """`lasting` when the recording itself is at fault, so that trying again would not help."""

    reason: str
    lasting: bool


NO_CYCLES = Failure("no cycle is free of dropouts", lasting=True)
RETRY_PAUSES_S = (0.2, 1.0)


def analyse_share(share: Share, cycles: CycleCount, polarity: Polarity) -> Iterator[Block | Failure]:
    """A share's cycles, in time order for each channel. A failure comes last, and voids what came before."""
    try:
        with open_recording(share.recording) as waveform:
            yield from walk(
                waveform, share.recording.kind, cycles, share.span(waveform.sample_count), polarity
            )
    except InputError as error:
        yield Failure(str(error), lasting=not isinstance(error, ReaderError))
    except (OSError, MemoryError) as error:
        yield Failure(f"{type(error).__name__}: {error}", lasting=False)
    except Exception as error:  # one recording must not stop the night's run
        yield Failure(str(ReaderError.of(error)), lasting=False)


def walk(
    waveform: Waveforms, kind: str, cycles: CycleCount, span: tuple[int, int], polarity: Polarity
) -> Iterator[Block]:
    """The rows of `analyse` whose cycles start within `span`, in bounded memory."""
    window = SlidingWindow(waveform)
    if waveform.sample_count * len(waveform.channels) <= BLOCK_SAMPLES:
        window.read(0, waveform.sample_count)  # in one piece, which saves joining the head to the rest
    supplies = survey_channels(window, kind)
    margin = max(margin_samples(supply, cycles) for supply in supplies)
    step = max(BLOCK_SAMPLES // len(supplies), 2 * margin)
    for start in range(*span, step):
        keep = (start, min(start + step, span[1]))
        first = max(0, start - margin)
        voltage, current = window.read(first, keep[1] + margin)
        for channel, volts, amps, supply in zip(waveform.channels, voltage, current, supplies, strict=True):
            is_reversed = partial(polarity.is_reversed, channel)
            found = analyse_block(
                volts, amps, supply, first_sample=first, keep=keep, cycles=cycles, is_reversed=is_reversed
            )
            if len(found):
                yield Block(channel, waveform.start_time, found)


def survey_channels(window: "SlidingWindow", kind: str) -> list[Supply]:
    """Each channel's supply, measured at the head of the recording."""
    waveform = window.waveform
    voltage, current = window.read(0, int(SURVEY_SECONDS * waveform.sample_rate))
    supplies = []
    for channel, volts, amps in zip(waveform.channels, voltage, current, strict=True):
        try:
            supplies.append(
                survey(volts, amps, waveform.sample_rate, mains_frequency=waveform.mains_frequency, kind=kind)
            )
        except InputError as error:
            if len(waveform.channels) == 1:
                raise
            raise InputError(f"channel {channel}: {error}") from error
    return supplies


class SlidingWindow:
    """Serves overlapping spans that move forward, and decodes no sample twice."""

    def __init__(self, waveform: Waveforms) -> None:
        self.waveform = waveform
        self._start = self._stop = 0
        self._signals: tuple[np.ndarray, ...] = ()

    def read(self, start: int, stop: int) -> tuple[np.ndarray, ...]:
        """Voltage and current, each of shape (channels, samples), cut off at the recording's end."""
        stop = min(stop, self.waveform.sample_count)
        if not self._start <= start < self._stop:
            self._signals = self.waveform.read(start, stop)
            self._start, self._stop = start, stop
        elif stop > self._stop:
            pairs = zip(self._signals, self.waveform.read(self._stop, stop), strict=True)
            self._signals = tuple(np.hstack([old[:, start - self._start :], new]) for old, new in pairs)
            self._start, self._stop = start, stop
        return tuple(signal[:, start - self._start : stop - self._start] for signal in self._signals)
