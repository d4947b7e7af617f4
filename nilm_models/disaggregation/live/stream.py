"""The stream of a live feed, which any process can take up from its state."""

import hashlib
import zlib
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.mains.steps import STEP
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.signal.supply import check_settings
from nilm_models.answers import SiteAnswers
from nilm_models.disaggregation.engine.book import LONGEST_RUN_S, Book
from nilm_models.disaggregation.engine.columns import RecordingStart, add_up, as_time, unix_s
from nilm_models.disaggregation.engine.switchings import UNNAMED
from nilm_models.disaggregation.live.channels import LiveChannel, pack_framer, unpack_framer
from nilm_models.disaggregation.live.checks import EARLIER_REASON, Bounds
from nilm_models.disaggregation.live.decimation import Decimator
from nilm_models.disaggregation.live.packing import MOST_CHARACTERS, Packer, Unpacker, require
from nilm_models.disaggregation.live.precision import PRECISIONS, Precision
from nilm_models.disaggregation.live.standing import Standing, standing_of
from nilm_models.disaggregation.results import UNKNOWN, Event
from nilm_models.disaggregation.stream import Disaggregator

if TYPE_CHECKING:
    from nilm_models.model import Model

# Raise the number when a state is written otherwise. A change of the engine's records shows by itself.
_LAYOUT = [STEP.descr, *((array.dtype.descr, array.shape) for array in Book.empty(1))]
VERSION = f"2-{zlib.crc32(repr(_LAYOUT).encode()):08x}"

_JITTER_S = 0.05  # a chunk that is stamped this near to the last one's end follows straight on
_LATEST_S = 2.0**33  # in the year 2242
_AFRESH = "Start afresh with a state of null."


class LiveStream(Disaggregator):
    """One call's view of a feed: made from the last state, given one chunk, and written down again.

    `Disaggregator` describes the parameters. `start_time` is that of the first chunk, and is not read once
    there is a state. A state has room for three channels.
    """

    def __init__(
        self,
        model: "Model | None",
        sample_rate: float,
        channels: Sequence[str],
        *,
        state: str | None = None,
        start_time: datetime | None = None,
        site: str | None = None,
        mains_frequency: float | None = None,
        supply: str | None = None,
        answers: SiteAnswers | None = None,
    ) -> None:
        check_settings(sample_rate, mains_frequency, "mains")
        if len(set(channels) - {""}) < len(channels):
            raise InputError("Each channel needs a name of its own.")
        self._sent_rate, self._decimator = float(sample_rate), Decimator(sample_rate, len(channels))
        rate = sample_rate / self._decimator.factor
        super().__init__(
            model, rate, mains_frequency=mains_frequency, site=site, supply=supply, answers=answers
        )
        self._sampling.holds_back = False  # the state has no room for samples
        self._sampling.start_s = self._stamped_to_s = 0.0 if start_time is None else _checked_s(start_time)
        self._recordings = [RecordingStart(None, self._sampling.start_s, start_time is not None)]
        self._namer.reasons.insert(EARLIER_REASON, self._namer.reasons[UNNAMED])
        self.repeated_s = 0.0  # of the last chunk
        self._live: dict[str, LiveChannel] = {}
        if state is None:
            self._open(channels)
        else:
            with np.errstate(all="ignore"):
                self._unpack(Unpacker(state, VERSION), channels)

    @property
    def start(self) -> RecordingStart:
        return self._recordings[0]

    @property
    def duration_s(self) -> float:
        """From the first sample to the last, gaps included."""
        return self._sampling.start_s - self.start.start_s + self._decimator.count / self._sent_rate

    @property
    def problems(self) -> list[str]:
        problems = []
        for (name, channel), framer in zip(self._live.items(), self._sampling.framers, strict=False):
            if framer.problem:
                problems.append(f"Channel {name} is passed over: {framer.problem}.")
            elif framer.supply and channel.finder is None:
                problems.append(f"Channel {name} has lost its mains or its samples.")
        return problems

    @property
    def clamp_problems(self) -> list[str]:
        problems = []
        for name, channel in self._live.items():
            if channel.polarity.is_doubted:
                problems.append(
                    f"Channel {name} exports from {self._when(channel.polarity.doubted_from_s)}, and nothing "
                    "shows yet whether it generates or its clamp is reversed. That time is left out."
                )
            elif channel.polarity.sign < 0:
                problems.append(
                    f"Channel {name} has a reversed clamp from {self._when(channel.polarity.turned_s)}. "
                    "Its sign is corrected."
                )
            if channel.clipped_at_s:
                problems.append(
                    f"Channel {name} was clipped at times until {self._when(channel.clipped_at_s)}, "
                    "so its energy is too low."
                )
        return problems

    def take(self, volts: np.ndarray, amps: np.ndarray, start_time: datetime | None) -> list[Event]:
        """A chunk, as for `feed` but never flat. Without its time, it follows straight on."""
        first = 0 if start_time is None else self._place(_checked_s(start_time), volts.shape[1])
        self.repeated_s = first / self._sent_rate
        self._stamped_to_s += (volts.shape[1] - first) / self._sent_rate
        for channel in list(self._live.values())[1:]:
            channel.has_own_voltage = len(volts) == len(amps) or self._supply == "single"
        return self.feed(*self._decimator.feed(volts[:, first:], amps[:, first:]))

    def write(self) -> tuple[list[Event], str]:
        """Any events that had to be decided early to make it fit, and the state."""
        for is_last_resort in (False, True):
            if is_last_resort:  # as at a gap: a run that goes on is dated back when it ends
                self._flush(end_runs=True)
                self._restart(self.start.start_s + self.duration_s)
            for precision in PRECISIONS[len(self._live) - 1 :]:
                self._let_go(precision)
                if len(state := self._pack(precision)) <= MOST_CHARACTERS:
                    return self._decided(), state
        raise InputError("The names of the appliances are too many and too long for a state.")

    def stop(self) -> list[Event]:
        """No chunk will follow. Return the last events."""
        self._flush(end_runs=False)
        for channel in self._live.values():
            channel.stop()
        self._decide(is_all=True)
        self._check_for_mains()
        if not self.duration_s:
            raise InputError("The samples are shorter than one mains period.")
        return self._decided()

    def standing(self) -> Standing:
        return standing_of(self._live, self._namer.names, self._settlement.totals_wh, self._min_step_w)

    def _when(self, time_s: float) -> str:
        if self.start.timed:
            return f"{as_time(time_s):%Y-%m-%d %H:%M:%S} UTC"
        return f"{max(time_s - self.start.start_s, 0):,.0f} s into the feed"

    def _open(self, channels: Sequence[str]) -> None:
        self._live = {
            name: LiveChannel(self._namer, self._is_alone(len(channels)), self._min_step_w)
            for name in channels
        }
        self._channels = dict(self._live)

    def _place(self, stamp_s: float, count: int) -> int:
        """Allow for a gap before a chunk, and return how many of its samples came before."""
        if not self.start.timed:
            raise InputError(f"The first chunk had no start_time, so no later one can have one. {_AFRESH}")
        early_s, jitter_s = self._stamped_to_s - stamp_s, min(_JITTER_S, count / self._sent_rate / 2)
        if early_s > DAY_S + count / self._sent_rate:
            raise InputError(
                f"The start_time is over a day before the feed's end. Check the clock. {_AFRESH}"
            )
        repeated = min(round(early_s * self._sent_rate), count) if early_s > jitter_s else 0
        if repeated < count:
            self._stamped_to_s = stamp_s + repeated / self._sent_rate
            has_drifted = abs(self._stamped_to_s - self.start.start_s - self.duration_s) > _JITTER_S
            if -early_s > jitter_s or has_drifted:
                self._flush(end_runs=False)
                self._restart(self._stamped_to_s)
        return repeated

    def _restart(self, start_s: float) -> None:
        self._decimator = Decimator(self._sent_rate, len(self._live))
        self._jump_to(start_s, self._sampling.rate)
        self._let_go(PRECISIONS[0])

    def _settle(self) -> None:
        """Nothing is let go of until the state is written, so a feed of one chunk is worked out exactly."""

    def _let_go(self, precision: Precision) -> None:
        for channel in self._live.values():
            channel.keep_only(precision, len(self._live))
            for day in channel.past.days:
                if (day + 1) * DAY_S + LONGEST_RUN_S + 1 < channel.decided_s:
                    past, book = channel.without_doubt(channel.past, channel.book)
                    add_up(self._settlement.totals_wh, past.share_out(book, day, self._namer.names)[0])
                    channel.past = channel.past.since(day + 1)

    def _pack(self, precision: Precision) -> str:
        packer, names = Packer(), self._namer.names
        packer.words([_digest(self._site), _digest(list(self._live))])
        packer.numbers(self._sent_rate, len(self._live), self.start.timed, self.start.start_s)
        packer.numbers(self._sampling.start_s, self._decimator.count, self._stamped_to_s)
        packer.array(self._decimator.sums)
        packer.array(self._sampling.signs < 0)
        packer.words(names)
        packer.words(list(self._settlement.totals_wh))
        packer.numbers(*self._settlement.totals_wh.values())
        for channel in self._live.values():
            channel.pack(packer, precision)
        for framer in self._sampling.framers:
            pack_framer(packer, framer, precision)
        return packer.text(VERSION)

    def _unpack(self, unpacker: Unpacker, channels: Sequence[str]) -> None:
        self._check_identity(unpacker, channels)
        timed, start_s = bool(unpacker.number(0, 1)), unpacker.number(0, _LATEST_S)
        self._recordings = [RecordingStart(None, start_s, timed)]
        self._sampling.start_s = unpacker.number(start_s - 1, _LATEST_S)
        self._decimator.count = int(unpacker.number(0, min(_LATEST_S * self._sent_rate, 2.0**53)))
        self._sampling.count, now_s = self._decimator.given, start_s + self.duration_s
        self._stamped_to_s = unpacker.number(now_s - DAY_S, now_s + DAY_S)
        self._decimator.sums = unpacker.array("<f8", self._decimator.sums.shape)
        self._sampling.signs = np.where(
            unpacker.array(np.uint8, [range(0, len(channels) + 1, len(channels))]), -1, 1
        )

        # The books count in the names that they had, whatever the order of today's model.
        names = unpacker.words()
        require(names[:1] == [UNKNOWN], "its names are wrong")
        self._namer.names = names + [name for name in self._namer.names if name not in names]
        self._settlement.totals_wh = {name: unpacker.number(-1e30, 1e30) for name in unpacker.words()}
        self._open(channels)
        for channel in self._live.values():
            channel.unpack(unpacker, Bounds(self._sampling.now_s, len(self._namer.names), len(channels)))
        if self._sampling.count:
            self._sampling.start_framing(len(channels))
        for framer in self._sampling.framers:
            unpack_framer(unpacker, framer, self._sampling.rate, self._sampling.count)
            self._sampling.no_mains = framer.problem or self._sampling.no_mains
        unpacker.finish()

    def _check_identity(self, unpacker: Unpacker, channels: Sequence[str]) -> None:
        digests, rate, count = unpacker.words(), unpacker.number(0, np.inf), unpacker.number(1, np.inf)
        if digests[:1] != [_digest(self._site)]:
            raise InputError(f"The state is of another site. Give every chunk the same site. {_AFRESH}")
        if rate != self._sent_rate:
            raise InputError(
                f"The state is of a sample rate of {rate:.10g} Hz, not {self._sent_rate:.10g}. {_AFRESH}"
            )
        if count != len(channels):
            raise InputError(
                f"The state has {count:g} channel(s), but this chunk has {len(channels)}. {_AFRESH}"
            )
        if digests[1:] != [_digest(list(channels))]:
            raise InputError(f"The state's channels have other names, or another order. {_AFRESH}")


def _digest(names: Any) -> str:
    """Of one length, however long the names are."""
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]


def _checked_s(time: datetime) -> float:
    if not 0 <= (time_s := unix_s(time)) < _LATEST_S - DAY_S:
        raise InputError(f"The start_time must lie between 1970 and 2240, not in {time.year}.")
    return time_s
