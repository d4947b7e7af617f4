"""One site's recordings, in order of time, through the streaming class."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nilm_etl.errors import InputError
from nilm_etl.lake.problems import Problem
from nilm_etl.progress import log, track
from nilm_etl.signal import SURVEY_SECONDS, survey
from nilm_etl.sources import Recording, Waveforms, open_recording
from nilm_models.disaggregation.channel import LONGEST_BRIDGED_GAP_S
from nilm_models.disaggregation.results import Energy, Event, Run
from nilm_models.disaggregation.stream import Disaggregator
from nilm_models.disaggregation.trace import Trace

if TYPE_CHECKING:
    from nilm_models.model import Model

_READ_SAMPLES = 1 << 19


class _Header(NamedTuple):
    recording: Recording
    start: datetime | None
    seconds: float
    sample_rate: float
    setup: tuple[tuple[str, ...], str, float | None]  # channels, kind and stated frequency
    first_samples: bytes


@dataclass
class SiteResult:
    site: str | None
    recordings: int = 0
    untimed: int = 0
    overlapping: int = 0
    seconds: float = 0.0
    events: list[Event] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    # For each appliance, arrays whose rows are an interval's start in Unix seconds, and watt-hours.
    energy: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    traces: list[tuple[str, Trace]] = field(default_factory=list)
    set_aside: list[Problem] = field(default_factory=list)

    def add_energy(self, energy: list[Energy]) -> None:
        rows = defaultdict(list)
        for row in energy:
            rows[row.appliance].append((row.time.timestamp(), row.energy_wh))
        for appliance, pairs in rows.items():
            self.energy[appliance].append(np.array(pairs))

    @property
    def energy_wh(self) -> dict[str, float]:
        return {name: sum(float(part[:, 1].sum()) for part in parts) for name, parts in self.energy.items()}


def by_site(recordings: Iterator[Recording]) -> list[list[Recording]]:
    """Where a site has mains, its submetered recordings are left out, as their energy would count twice."""
    sites = defaultdict(list)
    for recording in recordings:
        sites[recording.site].append(recording)
    kept = [[one for one in site if one.kind == "mains"] or site for site in sites.values()]
    if left_out := sum(map(len, sites.values())) - sum(map(len, kept)):
        log.info("Leaving out %d recording(s) of single appliances, at sites that have mains", left_out)
    return kept


def disaggregate_site(
    recordings: list[Recording], model: "Model | None", *, interval_s: int, min_step_w: float
) -> SiteResult:
    result = SiteResult(recordings[0].site)
    for lane in _lanes(_without_copies(_headers(recordings, result.set_aside)), result):
        _follow(lane, model, interval_s, min_step_w, result)
    result.events.sort(key=lambda event: event.unix_s)
    return result


def _headers(recordings: list[Recording], set_aside: list[Problem]) -> Iterator[_Header]:
    for recording in recordings:
        try:
            with open_recording(recording) as opened:
                setup = opened.channels, recording.kind, opened.mains_frequency
                seconds = opened.sample_count / opened.sample_rate
                first_samples = np.array(opened.read(0, 256)).tobytes() if opened.start_time else b""
                yield _Header(recording, opened.start_time, seconds, opened.sample_rate, setup, first_samples)
        except (InputError, OSError) as error:
            set_aside.append(Problem(recording.id, str(error)))


def _without_copies(headers: Iterator[_Header]) -> list[_Header]:
    kept: dict[object, _Header] = {}
    for header in headers:
        first = kept.setdefault(header[1:] if header.start else header.recording.origin, header)
        if first is not header:
            log.info("Leaving out %s, a copy of %s", header.recording.id, first.recording.id)
    return list(kept.values())


def _lanes(headers: list[_Header], result: SiteResult) -> list[list[_Header]]:
    """Recordings that can follow one another. Those made at the same time are of other circuits."""
    lanes: list[list[_Header]] = []
    for header in sorted(headers, key=lambda header: header.start.timestamp() if header.start else -np.inf):
        alike = [
            lane for lane in lanes if (lane[0].setup, not lane[0].start) == (header.setup, not header.start)
        ]
        if free := [lane for lane in alike if _follows(header, lane[-1])]:
            free[0].append(header)
        else:
            lanes.append([header])
        result.overlapping += bool(alike) and (not free or free[0] is not alike[0])
    return lanes


def _follows(header: _Header, last: _Header) -> bool:
    if header.start is None or last.start is None:
        return True
    # A sample clock that runs a little fast makes files seem to overlap.
    overlap_s = min(LONGEST_BRIDGED_GAP_S, last.seconds / 2)
    return header.start >= last.start + timedelta(seconds=last.seconds - overlap_s)


def _follow(
    lane: list[_Header], model: "Model | None", interval_s: int, min_step_w: float, result: SiteResult
) -> None:
    first = lane[0]
    channels, kind, mains_frequency = first.setup
    traces = {channel: Trace() for channel in channels}
    stream = Disaggregator(
        model,
        first.sample_rate,
        mains_frequency=mains_frequency,
        start_time=first.start,
        site=result.site,
        channels=channels,
        kind=kind,
        interval_s=interval_s,
        min_step_w=min_step_w,
        observe_power=lambda channel, time_s, power_w: traces[channel].add(time_s, power_w),
    )
    for header in track(lane, f"Disaggregating {result.site or 'the mains'}, recordings", len(lane)):
        try:
            _feed(stream, header, result)
        except (InputError, OSError) as error:
            result.set_aside.append(Problem(header.recording.id, str(error)))
        result.add_energy(stream.take_energy())
    result.events += stream.finish()
    result.add_energy(stream.take_energy())
    result.runs += stream.take_runs()
    result.traces += [(channel, trace) for channel, trace in traces.items() if len(trace.low_w)]


def _feed(stream: Disaggregator, header: _Header, result: SiteResult) -> None:
    with open_recording(header.recording) as opened, ThreadPoolExecutor(1) as decoder:
        for index, (volts, amps) in enumerate(_read_ahead(opened, decoder)):
            if index == 0:
                _check_for_mains(volts, amps, header)
                result.events += stream.next_recording(
                    header.recording.id, start_time=header.start, sample_rate=header.sample_rate
                )
            result.events += stream.feed(volts, amps)
            result.seconds += volts.shape[1] / header.sample_rate
    result.recordings += 1
    result.untimed += header.start is None


def _read_ahead(opened: Waveforms, decoder: ThreadPoolExecutor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Decoders release the GIL, so the next piece is decoded while this one is worked on."""
    first_stop = max(_READ_SAMPLES, int(SURVEY_SECONDS * opened.sample_rate))
    piece = opened.read(0, first_stop)
    for start in range(first_stop, opened.sample_count, _READ_SAMPLES):
        following = decoder.submit(opened.read, start, start + _READ_SAMPLES)
        yield piece
        piece = following.result()
    yield piece


def _check_for_mains(volts: np.ndarray, amps: np.ndarray, header: _Header) -> None:
    """A stream that is running takes samples without mains for an outage; a whole file of them is a fault."""
    channels, kind, mains_frequency = header.setup
    for channel, voltage, current in zip(channels, volts, amps, strict=True):
        try:
            survey(voltage, current, header.sample_rate, mains_frequency=mains_frequency, kind=kind)
        except InputError as error:
            raise InputError(f"channel {channel}: {error}" if len(channels) > 1 else str(error)) from None
