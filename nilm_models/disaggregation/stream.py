"""The streaming disaggregator, which the batch run and the service use too."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.signal import FEATURE_NAMES, describe
from nilm_models.disaggregation.booking import DAY_S, EnergyBook
from nilm_models.disaggregation.channel import Channel, Named
from nilm_models.disaggregation.framing import Framer
from nilm_models.disaggregation.pairing import LONGEST_RUN_S
from nilm_models.disaggregation.results import MIN_STEP_W, Energy, Event, Run

if TYPE_CHECKING:
    from nilm_models.model import Model

DELAY_S = 10.0  # the most samples, in seconds, that can follow a switching before its event is given
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_PIECE_SAMPLES = 1 << 19
_SEAMLESS_S = 0.0015  # start times are often rounded to the millisecond
_REMEMBERED_RECORDINGS = 1024


class _Recording(NamedTuple):
    name: str | None
    start_s: float
    timed: bool


class Disaggregator:
    """Feed one site's mains in chunks of any size, and get the events that the whole would give.

    `model` is a loaded model or its folder; with None, events are found but not named. `channels` names the
    phases. `observe_power(channel, unix_seconds, watts)` is shown the power of every cycle.
    """

    def __init__(
        self,
        model: "Model | str | Path | None",
        sample_rate: float,
        *,
        mains_frequency: float | None = None,
        start_time: datetime | None = None,
        site: str | None = None,
        recording: str | None = None,
        channels: Sequence[str] | None = None,
        kind: str = "mains",
        interval_s: int = 60,
        min_step_w: float = MIN_STEP_W,
        observe_power: Callable[[str, np.ndarray, np.ndarray], None] | None = None,
    ) -> None:
        if isinstance(model, str | Path):
            from nilm_models.model import load_model

            model = load_model(model)
        if interval_s < 1 or interval_s != int(interval_s) or 3600 % interval_s:
            raise InputError(f"The interval must be whole seconds that divide an hour, not {interval_s:g} s.")
        if not 0 < min_step_w < np.inf:
            raise InputError(f"The least step must be above 0 W, not {min_step_w:g}.")
        self._model, self._site, self._names, self._observe = model, site, channels, observe_power
        self._mains_frequency, self._kind = mains_frequency, kind
        self._interval_s, self._min_step_w = int(interval_s), float(min_step_w)
        # The stream's clock counts from a midnight, so that its days and intervals are those of UTC.
        self._origin = _utc(start_time or EPOCH).replace(hour=0, minute=0, second=0, microsecond=0)
        self._channels: dict[str, Channel] = {}
        self._framers: list[Framer] = []
        self._rate, self._samples = _checked_rate(sample_rate), 0
        self._unbroken_from_s = self._clock(start_time or EPOCH)
        self._recordings = [_Recording(recording, self._unbroken_from_s, start_time is not None)]
        self._waiting: list[tuple[float, int, Event]] = []
        self._energy: list[Energy] = []
        self._settled_wh: dict[str, float] = defaultdict(float)
        self._finished = False

    def feed(self, voltage: ArrayLike, current: ArrayLike) -> list[Event]:
        """Take volts and amps, flat or of shape (channels, samples), and return the events now decided."""
        volts, amps = self._checked(voltage, current)
        if not self._framers and volts.size:
            arguments = self._rate, self._mains_frequency, self._kind, self._unbroken_from_s
            self._framers = [Framer(*arguments) for _ in self._channels]
        for first in range(0, volts.shape[1], _PIECE_SAMPLES):
            piece = slice(first, first + _PIECE_SAMPLES)
            self._samples += volts[:, piece].shape[1]
            self._advance(volts[:, piece], amps[:, piece], final=False)
        return self._decided()

    def next_recording(
        self,
        recording: str | None = None,
        *,
        start_time: datetime | None = None,
        sample_rate: float | None = None,
        from_s: float = 0.0,
    ) -> list[Event]:
        """The samples that follow are another recording's. Runs carry on if it starts where the last ended.

        Without a start time nothing carries on, and its energy is placed right after the last one's.
        `from_s` is how far into the recording the samples begin.
        """
        now_s, rate = (
            self._unbroken_from_s + self._samples / self._rate,
            _checked_rate(sample_rate or self._rate),
        )
        start_s = from_s + (now_s if start_time is None else self._clock(start_time))
        if start_s < self._recordings[-1].start_s:
            raise InputError(f"Recordings must come in order of time, but one starts back at {start_time}.")
        if start_time is not None and rate == self._rate and abs(start_s - now_s) <= _SEAMLESS_S:
            start_s = now_s
        else:
            self._flush(end_runs=start_time is None)
            self._rate, self._unbroken_from_s, self._samples = rate, start_s, 0
        self._recordings.append(_Recording(recording, start_s - from_s, start_time is not None))
        del self._recordings[:-_REMEMBERED_RECORDINGS]
        return self._decided()

    def finish(self) -> list[Event]:
        """End the stream and return the last events. All energy and runs are then settled."""
        self._flush(end_runs=True)
        self._finished = True
        self._settle(np.inf)
        return self._decided()

    def take_energy(self) -> list[Energy]:
        """Intervals not yet taken that can no longer change: a day's, once the next day is over."""
        energy, self._energy = self._energy, []
        return energy

    def take_runs(self) -> list[Run]:
        """Runs that have ended and have not yet been taken."""
        runs = []
        for name, channel in self._channels.items():
            for run in channel.tracker.ended:
                times = self._time(run.start_s), self._time(run.stop_s)
                runs.append(
                    Run(self._site, name, run.appliance, *times, run.energy_wh, run.start_seen, run.stop_seen)
                )
            channel.tracker.ended.clear()
        return runs

    def energy_wh(self) -> dict[str, float]:
        """Each appliance's total so far. Until `finish`, that of the last two days is an estimate."""
        totals = defaultdict(float, self._settled_wh)
        for channel in () if self._finished else self._channels.values():
            tracker = deepcopy(channel.tracker)
            tracker.end(channel.decided_s)
            for _, appliance, energy_wh in self._close_days(tracker.book, np.inf):
                totals[appliance] += energy_wh
        return dict(totals)

    def _checked(self, voltage: ArrayLike, current: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        if self._finished:
            raise InputError("The stream has finished. Make a new Disaggregator for more samples.")
        try:
            with np.errstate(over="ignore"):
                volts, amps = (np.atleast_2d(np.asarray(signal, np.float32)) for signal in (voltage, current))
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"Voltage and current must be arrays of numbers: {error}") from error
        if volts.ndim != 2 or volts.shape != amps.shape or len(volts) > 64:
            raise InputError(
                "Voltage and current must both be flat, or both (channels, samples), "
                f"but have shapes {volts.shape} and {amps.shape}."
            )
        self._names = self._names or [str(index + 1) for index in range(len(volts))]
        if len(volts) != len(self._names):
            raise InputError(
                f"The stream has {len(self._names)} channel(s), but this chunk has {len(volts)}."
            )
        for name in () if self._channels else self._names:
            observe = partial(self._show_power, name) if self._observe else None
            self._channels[name] = Channel(self._model, self._min_step_w, observe)
        return volts, amps

    def _show_power(self, channel: str, time_s: np.ndarray, power_w: np.ndarray) -> None:
        if self._observe is not None:
            self._observe(channel, self._origin.timestamp() + time_s, power_w)

    def _advance(self, volts: np.ndarray, amps: np.ndarray, *, final: bool) -> None:
        for index, (framer, channel) in enumerate(zip(self._framers, self._channels.values(), strict=False)):
            self._hold(index, channel.add(framer.feed(volts[index], amps[index], final=final)))
        self._settle(min(channel.decided_s for channel in self._channels.values()) - LONGEST_RUN_S - 1)

    def _flush(self, *, end_runs: bool) -> None:
        if self._framers:
            nothing = np.empty((len(self._framers), 0), np.float32)
            try:
                self._advance(nothing, nothing, final=True)
            finally:
                self._framers = []
        for index, channel in enumerate(self._channels.values() if end_runs else ()):
            self._hold(index, channel.end())

    def _hold(self, index: int, found: list[Named]) -> None:
        self._waiting += [(step.time_s, index, self._event(index, (step, name))) for step, name in found]

    def _decided(self) -> list[Event]:
        """Events in order of time, once no channel can still find an earlier one."""
        if not self._waiting:
            return []
        now_s = self._unbroken_from_s + self._samples / self._rate
        decided_s = max(min(channel.decided_s for channel in self._channels.values()), now_s - DELAY_S)
        self._waiting.sort(key=lambda waiting: waiting[:2])
        events = [event for time_s, _, event in self._waiting if self._finished or time_s < decided_s]
        del self._waiting[: len(events)]
        return events

    def _event(self, index: int, named: Named) -> Event:
        step, name = named
        started = [recording for recording in self._recordings if recording.start_s <= step.time_s]
        recording, sign = (started or self._recordings[:1])[-1], 1 if step.on else -1
        features = describe(step.wave[None], np.array([step.frequency_hz]))[0]
        return Event(
            site=self._site,
            time=self._time(step.time_s) if recording.timed else None,
            recording=recording.name,
            channel=list(self._channels)[index],
            offset_s=step.time_s - recording.start_s,
            switch="on" if step.on else "off",
            delta_power_w=sign * step.power_w,
            predicted=name.predicted,
            confidence=name.confidence,
            unknown=not name.trusted,
            unknown_reason=name.unknown_reason,
            delta_reactive_var=sign * float(features[FEATURE_NAMES.index("reactive_power_var")]),
            inrush_ratio=step.inrush_ratio,
            settling_time_s=step.settling_time_s,
            steepest_change_w_per_s=step.steepest_change_w_per_s,
            settled=step.settled,
            frequency_hz=step.frequency_hz,
            mains_after_w=step.mains_after_w,
            unix_s=self._origin.timestamp() + step.time_s,
            wave=step.wave,
        )

    def _settle(self, until_s: float) -> None:
        totals: dict[tuple[int, str], float] = defaultdict(float)
        for channel in self._channels.values():
            for start_s, appliance, energy_wh in self._close_days(channel.tracker.book, until_s):
                totals[start_s, appliance] += energy_wh
        for (start_s, appliance), energy_wh in sorted(totals.items()):
            self._energy.append(Energy(self._time(start_s), appliance, energy_wh))
            self._settled_wh[appliance] += energy_wh

    def _close_days(self, book: EnergyBook, until_s: float) -> list[tuple[int, str, float]]:
        days = [day for day in book.days if (day + 1) * DAY_S <= until_s]
        return [row for day in days for row in book.close_day(day, self._interval_s)]

    def _clock(self, time: datetime) -> float:
        return (_utc(time) - self._origin).total_seconds()

    def _time(self, clock_s: float) -> datetime:
        return self._origin + timedelta(seconds=clock_s)


def _utc(time: datetime) -> datetime:
    if time.tzinfo is None:
        raise InputError(f"The start time {time} needs a time zone.")
    return time.astimezone(UTC)


def _checked_rate(sample_rate: float) -> float:
    if not 1 <= sample_rate < np.inf:
        raise InputError(f"The sample rate must be a positive number of hertz, not {sample_rate:g}.")
    return float(sample_rate)
