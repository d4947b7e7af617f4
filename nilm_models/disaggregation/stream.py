"""The streaming disaggregator."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import log
from nilm_etl.mains.steps import MIN_STEP_W
from nilm_etl.signal import SURVEY_SECONDS
from nilm_etl.signal.legs import LEG_COUNTS
from nilm_etl.sources.options import SUPPLIES
from nilm_models.disaggregation.engine.channel import NO_SWITCHINGS, Channel, decidable_s
from nilm_models.disaggregation.engine.columns import (
    RecordingStart,
    as_results,
    event_columns,
    unix_s,
)
from nilm_models.disaggregation.engine.legs import name_legs, share_names, whole_events
from nilm_models.disaggregation.engine.naming import ModelNamer, Namer
from nilm_models.disaggregation.engine.sampling import Sampling, checked_rate, checked_samples
from nilm_models.disaggregation.engine.settling import Settlement
from nilm_models.disaggregation.engine.spanning import Wiring, exceeds_one_leg, may_be_half
from nilm_models.disaggregation.engine.switchings import switchings_of
from nilm_models.disaggregation.results import Energy, Event, Run

if TYPE_CHECKING:
    from nilm_models.answers import SiteAnswers
    from nilm_models.model import Model

DELAY_S = 10.0  # the most samples, in seconds, that can follow a switching before its event is given

_PIECE_SAMPLES = 1 << 19
_SEAMLESS_S = 0.0015  # start times are often rounded to the millisecond
_REMEMBERED_RECORDINGS = 1024


class Disaggregator:
    """Feed one site's mains in chunks of any size, and get the events that the whole would give.

    Parameters
    ----------
    model : Model, str, Path or None
        A loaded model, its folder or a registry. With None, events are found but not named.
    sample_rate : float
        In hertz.
    mains_frequency : float, optional
        50 or 60 Hz. By default it is measured.
    start_time : datetime, optional
        Of the first sample, with a time zone. Without it, runs and energy count from 1970.
    site, recording : str, optional
        Names for the events.
    channels : sequence of str, optional
        Names of the phases. Default: "1", "2" and so on.
    supply : {"single", "split", "two", "three"}, optional
        How the channels are wired. By default their voltages tell.
    kind : str
        "mains", or "appliance" for a load that cannot export, whose probe may be reversed.
    interval_s : int
        Seconds of each row of energy. It divides an hour.
    min_step_w : float
        The least change in power that is an event, in watts. Non-active power counts too.
    answers : SiteAnswers, optional
        The site's own answers, which correct the model's names.
    observe_power : callable, optional
        Called as `observe_power(channel, unix_seconds, watts)` with arrays for every cycle.

    Raises
    ------
    InputError
        If an option is out of range, or the model cannot be read.
    """

    def __init__(
        self,
        model: "Model | Location | None",
        sample_rate: float,
        *,
        mains_frequency: float | None = None,
        start_time: datetime | None = None,
        site: str | None = None,
        recording: str | None = None,
        channels: Sequence[str] | None = None,
        supply: str | None = None,
        kind: str = "mains",
        interval_s: int = 60,
        min_step_w: float = MIN_STEP_W,
        answers: "SiteAnswers | None" = None,
        observe_power: Callable[[str, np.ndarray, np.ndarray], None] | None = None,
    ) -> None:
        if interval_s < 1 or interval_s != int(interval_s) or 3600 % interval_s:
            raise InputError(f"The interval must be whole seconds that divide an hour, not {interval_s:g} s.")
        if not 0 < min_step_w < np.inf:
            raise InputError(f"The least step must be above 0 W, not {min_step_w:g}.")
        if supply not in (None, *SUPPLIES):
            raise InputError(f"The supply must be one of {', '.join(SUPPLIES)}, not {supply!r}.")
        self._namer = Namer() if model is None else ModelNamer(model, answers)
        self._site, self._names, self._observe = site, channels, observe_power
        self._supply, self._min_step_w = supply, float(min_step_w)
        start_s = 0.0 if start_time is None else unix_s(start_time)
        self._sampling = Sampling(sample_rate, start_s, mains_frequency, kind, supply)
        self._settlement = Settlement(self._namer, site, int(interval_s))
        self._channels: dict[str, Channel] = {}
        self._recordings = [RecordingStart(recording, start_s, start_time is not None)]
        self._events: list[Event] = []
        self._finished = False

    def feed(self, voltage: ArrayLike, current: ArrayLike) -> list[Event]:
        """Take the next samples.

        Parameters
        ----------
        voltage, current : array_like
            Volts and amps, each flat or of shape (channels, samples). One voltage may serve all channels.

        Returns
        -------
        list of Event
            Those now decided, in order of time.

        Raises
        ------
        InputError
            If the arrays do not fit each other or the stream, or the stream has finished.
        """
        if self._finished:
            raise InputError("The stream has finished. Make a new Disaggregator for more samples.")
        sampling, (volts, amps) = self._sampling, checked_samples(voltage, current)
        self._open_channels(len(amps))
        if amps.size:
            sampling.start_framing(len(amps))
            volts = sampling.voltage_of_each(volts[0], amps) if len(volts) < len(amps) else volts
        earlier_count = sampling.count
        for first in range(0, volts.shape[1], _PIECE_SAMPLES):
            piece = slice(first, first + _PIECE_SAMPLES)
            sampling.feed(list(self._channels.values()), volts[:, piece], amps[:, piece])
            self._decide()
        for name, framer in zip(self._channels, sampling.framers, strict=False):
            if framer.problem and earlier_count < SURVEY_SECONDS * sampling.rate <= sampling.count:
                log.warning("Channel %s is passed over while %s", name, framer.problem)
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

        Parameters
        ----------
        recording : str, optional
            Its name, for the events.
        start_time : datetime, optional
            Without it nothing carries on, and its energy is placed right after the last one's.
        sample_rate : float, optional
            In hertz, if it changes.
        from_s : float
            How many seconds into the recording the samples begin.

        Returns
        -------
        list of Event
            Those now decided.

        Raises
        ------
        InputError
            If it starts before the last recording did.
        """
        now_s, rate = self._sampling.now_s, checked_rate(sample_rate or self._sampling.rate)
        start_s = from_s + (now_s if start_time is None else unix_s(start_time))
        if start_s < self._recordings[-1].start_s:
            raise InputError(f"Recordings must come in order of time, but one starts back at {start_time}.")
        if start_time is not None and rate == self._sampling.rate and abs(start_s - now_s) <= _SEAMLESS_S:
            start_s = now_s
        else:
            self._flush(end_runs=start_time is None)
            self._jump_to(start_s, rate)
        self._recordings.append(RecordingStart(recording, start_s - from_s, start_time is not None))
        del self._recordings[:-_REMEMBERED_RECORDINGS]
        return self._decided()

    def finish(self) -> list[Event]:
        """End the stream. All energy and runs are then settled.

        Returns
        -------
        list of Event
            The last ones.

        Raises
        ------
        InputError
            If samples came, but none of them held mains.
        """
        self._flush(end_runs=True)
        self._finished = True
        self._settlement.settle(self._channels.values(), is_all=True)
        self._check_for_mains()
        return self._decided()

    def take_energy(self) -> list[Energy]:
        """Intervals not yet taken that can no longer change: a day's, once the next day is over."""
        energy, self._settlement.energy = self._settlement.energy, []
        return energy

    def take_runs(self) -> list[Run]:
        """Runs that have ended and have not yet been taken."""
        return self._settlement.take_runs(self._channels)

    def energy_wh(self) -> dict[str, float]:
        """Each appliance's watt-hours so far. Until `finish`, those of the last two days are an estimate."""
        return self._settlement.estimate_wh(self._channels.values())

    def _open_channels(self, count: int) -> None:
        for name in () if self._channels else self._names or default_names(count):
            observe = partial(self._observe, name) if self._observe else None
            self._channels[name] = Channel(self._namer, self._is_alone(count), self._min_step_w, observe)
        if count != len(self._channels):
            raise InputError(
                f"The stream has {len(self._channels)} channel(s), but this chunk has {count}. "
                "Give a row of NaN for a channel that has no samples."
            )

    def _check_for_mains(self) -> None:
        if self._sampling.no_mains and all(it.recorded_to_s == -np.inf for it in self._channels.values()):
            raise InputError(self._sampling.no_mains)

    def _flush(self, *, end_runs: bool) -> None:
        self._sampling.flush(list(self._channels.values()))
        if end_runs:
            for channel in self._channels.values():
                channel.end()
            self._decide(is_all=True)

    def _is_alone(self, channels: int) -> bool:
        """Whether one channel carries the whole of every load."""
        return max(channels, LEG_COUNTS[self._supply]) == 1

    def _jump_to(self, start_s: float, sample_rate: float) -> None:
        self._sampling.rate, self._sampling.start_s, self._sampling.count = sample_rate, start_s, 0
        for channel in self._channels.values():
            channel.skip_to(start_s)
        self._decide()

    def _decide(self, *, is_all: bool = False) -> None:
        """Name and book the steps that nothing to come can change, on all channels up to one time."""
        channels = list(self._channels.values())
        if not channels:
            return
        time_s = decidable_s(channels, self._sampling.now_s - DELAY_S)
        steps = [one.take_steps(np.inf if is_all else one.decidable_s(time_s)) for one in channels]
        found = [switchings_of(own, self._min_step_w) if len(own) else (NO_SWITCHINGS, 0) for own in steps]
        across, events = NO_SWITCHINGS, []
        if any(count for _, count in found):
            across = name_legs([switchings for switchings, _ in found], self._namer, Wiring(self._supply))
            if len(channels) < LEG_COUNTS[self._supply]:
                for switchings, _ in found:
                    self._namer.doubt_halves(switchings, may_be_half(switchings))
            elif len(channels) == 1 and self._supply is None:
                self._namer.doubt_halves(found[0][0], exceeds_one_leg(found[0][0]))
        if len(across):
            tried = [one.if_followed(*own) for one, own in zip(channels, found, strict=True)]
            share_names([switchings for switchings, _ in found], tried, across)
        for leg, (name, channel) in enumerate(self._channels.items()):
            if len(own := whole_events(channel.follow(*found[leg]), leg, across)):
                events += self._as_events(name, own)
        self._events += sorted(events, key=lambda event: event.unix_s)
        self._settle()

    def _decided(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _as_events(self, channel: str, events: np.ndarray) -> list[Event]:
        places = np.searchsorted([one.start_s for one in self._recordings[1:]], events["time_s"], "right")
        recordings = [self._recordings[at] for at in places]
        columns = event_columns(events, self._namer, channel, recordings, list(self._channels))
        return as_results(Event, columns, self._site)

    def _settle(self) -> None:
        self._settlement.settle(self._channels.values())


def default_names(channel_count: int) -> list[str]:
    return [str(index + 1) for index in range(channel_count)]
