"""The walk over a recording of any length, a block at a time. Ingest, scoring and disaggregation share it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nilm_etl.batch.polarity import Polarity
from nilm_etl.batch.samples import SlidingWindow, head_digest, probe, survey_channels
from nilm_etl.core.errors import InputError, ReaderError
from nilm_etl.core.progress import log
from nilm_etl.mains.appliances import Changes, changes_in
from nilm_etl.mains.meter import ChannelMeter
from nilm_etl.mains.rows import Measurement, encode
from nilm_etl.mains.seconds import sound_cycles
from nilm_etl.mains.steps import MIN_STEP_W
from nilm_etl.parsing.dates import HOUR_S
from nilm_etl.signal.columns import NO_SOUND_CYCLE, CycleCount
from nilm_etl.signal.cycles import Cycles, choose_cycles, margin_samples
from nilm_etl.signal.frame import Frame, frame_cycles
from nilm_etl.signal.supply import Supply
from nilm_etl.sources import Recording, open_recording

BLOCK_SAMPLES = 2**20  # over all channels. Smaller blocks are mostly margin, and larger ones leave the cache

_LEAST_LAST_S = 60  # a last bit shorter than this joins the hour before
# Each hour is measured on its own, so that shares agree. The detector needs this much on either side of it.
_WARM_UP_S, _LOOK_AHEAD_S = 20, 8
_SLOWEST_HZ = 45.0

Span = tuple[int, int]


@dataclass(frozen=True)
class Share:
    """Number `index` of `count` equal spans of a recording, so that workers can divide a long one."""

    recording: Recording
    index: int = 0
    count: int = 1

    def span(self, sample_count: int) -> Span:
        return sample_count * self.index // self.count, sample_count * (self.index + 1) // self.count


class Opened(NamedTuple):
    """What the whole recording's header says."""

    start_time: datetime | None
    seconds: float
    channels: tuple[str, ...]
    head: str  # a digest of the first samples


class Block(NamedTuple):
    channel: str
    start_time: datetime | None  # of the recording
    cycles: Cycles


class Changed(NamedTuple):
    """Steps within a block of one appliance's recording."""

    channel: str
    start_time: datetime | None  # of the recording
    changes: Changes


class Measured(NamedTuple):
    """An hour of every channel, as rows of `nilm_etl.mains.SCHEMA`."""

    rows: pa.Table


class Failure(NamedTuple):
    """`lasting` when the recording itself is at fault, so that trying again would not help."""

    reason: str
    lasting: bool


NO_CYCLES = Failure(NO_SOUND_CYCLE, lasting=True)
RETRY_PAUSES_S = (0.2, 1.0)


def analyse_share(
    share: Share,
    cycles: CycleCount | None,
    polarity: Polarity,
    *,
    measure: bool = False,
    min_step_w: float = MIN_STEP_W,
) -> Iterator[Opened | Block | Changed | Measured | Failure]:
    """A share's cycles, in time order for each channel. A failure comes last, and voids what came before.

    With `measure`, `Opened` comes first, an appliance's steps are found, and mains is measured in the same
    pass. Its shares then begin at whole hours from its start, so some may be empty. With `cycles` None, any
    kind is measured, and no more.
    """
    try:
        with open_recording(share.recording) as waveform, closing(SlidingWindow(waveform)) as window:
            walk = _Walk(window, share.recording, cycles, polarity)
            if measure:
                seconds = waveform.sample_count / waveform.sample_rate
                yield Opened(waveform.start_time, seconds, waveform.channels, head_digest(window.read))
            span = share.span(waveform.sample_count)
            if measure and (cycles is None or share.recording.kind == "mains"):
                for hour in _hours(waveform.sample_count, waveform.sample_rate):
                    if span[0] <= hour[0] < span[1]:
                        yield from walk.measure(hour, min_step_w)
            else:
                yield from walk.analyse(span, with_steps=measure)
    except InputError as error:
        yield Failure(str(error), lasting=not isinstance(error, ReaderError))
    except (OSError, MemoryError) as error:
        yield Failure(f"{type(error).__name__}: {error}", lasting=False)
    except Exception as error:  # one recording must not stop the night's run
        yield Failure(str(ReaderError.of(error)), lasting=False)


def _hours(sample_count: int, sample_rate: float) -> Iterator[Span]:
    starts = range(0, max(sample_count - int(_LEAST_LAST_S * sample_rate), 1), round(HOUR_S * sample_rate))
    return pairwise([*starts, sample_count])


class _ChannelBlock(NamedTuple):
    """One channel of a block: the samples that it keeps, and its frame if there is mains in them."""

    channel: int
    keep: Span
    volts: np.ndarray
    amps: np.ndarray
    supply: Supply | None
    frame: Frame | None


class _Walk:
    """Each channel stands alone: one without mains is looked at again in every block."""

    def __init__(
        self, window: SlidingWindow, recording: Recording, cycles: CycleCount | None, polarity: Polarity
    ) -> None:
        self._window, self._waveform, self._recording = window, window.waveform, recording
        self._cycles, self._polarity = cycles, polarity
        count, rate = self._waveform.sample_count, self._waveform.sample_rate
        if count * len(self._waveform.channels) <= BLOCK_SAMPLES:
            window.read(0, count)  # in one piece, which saves joining the head to the rest
        self._at_head = survey_channels(window, recording.kind)
        slowest = Supply(rate, _SLOWEST_HZ, rate / _SLOWEST_HZ, 0.0, 0.0, recording.kind)
        self._margin = margin_samples(slowest, "all" if cycles is None else cycles)

    def analyse(self, span: Span, *, with_steps: bool) -> Iterator[Block | Changed]:
        """The rows of `nilm_etl.signal.analyse` whose cycles start within `span`, in bounded memory."""
        dead = dict(enumerate(self._at_head))
        for piece in self._pieces([span]):
            if piece.frame is not None:
                dead.pop(piece.channel, None)
                yield from self._blocks(piece.channel, piece.frame, piece.keep)
                if with_steps:
                    yield from self._changes(piece.channel, piece.frame, piece.keep)
        for channel, reason in dead.items() if span[0] == 0 else ():
            log.warning("%s, channel %s: %s", self._recording.id, self._waveform.channels[channel], reason)

    def measure(self, hour: Span, min_step_w: float) -> Iterator[Block | Measured]:
        count, rate = self._waveform.sample_count, self._waveform.sample_rate
        meters = [
            ChannelMeter(self._row(channel, hour), min_step_w, shares_voltage=self._waveform.shares_voltage)
            for channel in self._waveform.channels
        ]
        first, stop = (
            max(hour[0] - int(_WARM_UP_S * rate), 0),
            min(hour[1] + int(_LOOK_AHEAD_S * rate), count),
        )
        for channel, keep, volts, amps, supply, frame in self._pieces(
            [(first, hour[0]), hour, (hour[1], stop)]
        ):
            if supply is not None and frame is not None:
                meters[channel].add(sound_cycles(frame, keep, supply.period, is_last=keep[1] == count))
                if hour[0] <= keep[0] < hour[1]:
                    yield from self._blocks(channel, frame, keep)
            meters[channel].add_samples(volts, amps, keep[0] / rate, rate)
        rows = [meter.finish(is_last=hour[1] == count) for meter in meters]
        for row, found in zip(rows, self._at_head, strict=True):
            if not len(row.unbroken_s):
                row.problem = found if isinstance(found, str) else NO_CYCLES.reason
        yield Measured(encode(rows))

    def _pieces(self, spans: list[Span]) -> Iterator[_ChannelBlock]:
        supplies = [None if isinstance(found, str) else found for found in self._at_head]
        kind, margin = self._recording.kind, self._margin
        step = max(BLOCK_SAMPLES // len(supplies), 2 * margin)
        keeps = [(start, min(start + step, span[1])) for span in spans for start in range(*span, step)]
        reads = [(max(start - margin, 0), stop + margin) for start, stop in keeps]
        for keep, (first, _), signals in zip(keeps, reads, self._window.read_each(reads), strict=False):
            kept = slice(keep[0] - first, keep[1] - first)
            for channel in range(len(supplies)):
                volts, amps = signals[0, channel], signals[1, channel]
                supply = supplies[channel] = supplies[channel] or probe(volts, amps, self._waveform, kind)
                frame = None if supply is None else frame_cycles(volts, amps, supply, first_sample=first)
                if frame is not None and kind == "appliance":
                    energy = frame.clear_energy(frame.starting_within(keep))
                    if self._polarity.is_reversed(self._waveform.channels[channel], energy):
                        frame.reverse_probe()
                yield _ChannelBlock(channel, keep, volts[kept], amps[kept], supply, frame)

    def _blocks(self, channel: int, frame: Frame, keep: Span) -> Iterator[Block]:
        if self._cycles is not None and len(found := choose_cycles(frame, keep=keep, cycles=self._cycles)):
            yield Block(self._waveform.channels[channel], self._waveform.start_time, found)

    def _changes(self, channel: int, frame: Frame, keep: Span) -> Iterator[Changed]:
        for changes in changes_in(frame, keep):
            yield Changed(self._waveform.channels[channel], self._waveform.start_time, changes)

    def _row(self, channel: str, hour: Span) -> Measurement:
        start = self._waveform.start_time
        offset_s, stop_s = (sample / self._waveform.sample_rate for sample in hour)
        return Measurement(
            channel=channel,
            start_s=None if start is None else round(start.timestamp() + offset_s, 6),
            stop_s=None if start is None else round(start.timestamp() + stop_s, 6),
            offset_s=offset_s,
            duration_s=stop_s - offset_s,
            timezone=self._waveform.timezone,
            supply=self._recording.options.supply,
            current_scale=self._recording.options.current_scale,
        )
