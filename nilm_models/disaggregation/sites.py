"""One site's recordings, in order of time, through the streaming class."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from nilm_etl.batch.problems import Problem
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log, track
from nilm_etl.signal import SURVEY_SECONDS, survey
from nilm_etl.sources import Recording, Waveforms, open_recording
from nilm_models.disaggregation.circuits import READ_SAMPLES, Circuit, Header, sort_into_circuits
from nilm_models.disaggregation.report.trace import Trace
from nilm_models.disaggregation.results import Energy, Event, Run
from nilm_models.disaggregation.stream import Disaggregator

if TYPE_CHECKING:
    from nilm_models.model import Model

_PROBE_S, _PROBE_EVERY_S = 0.5, 5.0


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
    circuits, result.overlapping = sort_into_circuits(recordings, result.set_aside)
    for circuit in circuits:
        _follow(circuit, model, interval_s, min_step_w, result)
    result.events.sort(key=lambda event: event.unix_s)
    return result


def _follow(
    circuit: Circuit, model: "Model | None", interval_s: int, min_step_w: float, result: SiteResult
) -> None:
    first = circuit[0]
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
    for header in track(circuit, f"Disaggregating {result.site or 'the mains'}, recordings", len(circuit)):
        try:
            _feed(stream, header, result)
        except (InputError, OSError) as error:
            result.set_aside.append(Problem(header.recording.id, str(error)))
        result.add_energy(stream.take_energy())
    result.events += stream.finish()
    result.add_energy(stream.take_energy())
    result.runs += stream.take_runs()
    result.traces += [(channel, trace) for channel, trace in traces.items() if len(trace.low_w)]


def _feed(stream: Disaggregator, header: Header, result: SiteResult) -> None:
    rate = header.sample_rate
    with open_recording(header.recording) as opened, ThreadPoolExecutor(1) as decoder:
        first = _outage_samples(opened, header)
        result.events += stream.next_recording(
            header.recording.id, start_time=header.start, sample_rate=rate, from_s=first / rate
        )
        for volts, amps in _read_ahead(opened, first, decoder):
            result.events += stream.feed(volts, amps)
            result.seconds += volts.shape[1] / rate
    result.recordings += 1
    result.untimed += header.start is None


def _read_ahead(
    opened: Waveforms, first: int, decoder: ThreadPoolExecutor
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Decoders release the GIL, so the next piece is decoded while this one is worked on."""
    piece = opened.read(first, first + READ_SAMPLES)
    for start in range(first + READ_SAMPLES, opened.sample_count, READ_SAMPLES):
        following = decoder.submit(opened.read, start, start + READ_SAMPLES)
        yield piece
        piece = following.result()
    yield piece


def _outage_samples(opened: Waveforms, header: Header) -> int:
    """How much to pass over in a file that begins in a power cut. One with no mains at all is a fault."""
    probe, stride = (int(np.ceil(seconds * header.sample_rate)) for seconds in (_PROBE_S, _PROBE_EVERY_S))
    for start in range(0, opened.sample_count, stride):
        volts, amps = opened.read(start, start + probe)
        with suppress(InputError):
            _check_for_mains(volts, amps, header)
            return max(start - stride, 0)
    _check_for_mains(*opened.read(0, int(SURVEY_SECONDS * header.sample_rate)), header)
    return 0


def _check_for_mains(volts: np.ndarray, amps: np.ndarray, header: Header) -> None:
    channels, kind, mains_frequency = header.setup
    for channel, voltage, current in zip(channels, volts, amps, strict=True):
        try:
            survey(voltage, current, header.sample_rate, mains_frequency=mains_frequency, kind=kind)
        except InputError as error:
            raise InputError(f"channel {channel}: {error}" if len(channels) > 1 else str(error)) from None
