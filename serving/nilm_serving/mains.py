"""One chunk of mains and the last state in; events, energy, what is running and the next state out."""

from typing import Any

from nilm_models.answers import SiteAnswers
from nilm_models.disaggregation.engine.columns import RecordingStart, as_time
from nilm_models.disaggregation.live.standing import RunningLoad
from nilm_models.disaggregation.live.stream import LiveStream
from nilm_models.disaggregation.results import UNKNOWN
from nilm_models.disaggregation.stream import default_names
from nilm_models.model import Model
from nilm_serving.decoding.captures import DecodedMains
from nilm_serving.schemas.mains import MainsEvent


def events_and_energy(
    model: Model, mains: DecodedMains, answers: SiteAnswers | None = None
) -> dict[str, Any]:
    """In the form of `MainsAnswer`."""
    voltage, current, options = mains
    stream = LiveStream(
        model,
        options.sample_rate,
        options.channels or default_names(len(current)),
        state=options.state,
        start_time=options.start_time,
        site=options.site,
        mains_frequency=options.mains_frequency,
        supply=options.supply,
        answers=answers,
    )
    events = stream.take(voltage, current, options.start_time)
    problems = stream.problems
    last_events, state = stream.write() if options.more else (stream.stop(), None)
    standing = stream.standing()
    return {
        "events": [
            {name: getattr(event, name) for name in MainsEvent.model_fields} for event in events + last_events
        ],
        "energy": [{"appliance": name, "energy_wh": wh} for name, wh in standing.energy_wh.items()],
        "running": [_running(load, stream.start) for load in standing.running],
        "power_w": standing.power_w,
        "always_on_w": standing.always_on_w,
        "duration_s": stream.duration_s,
        "repeated_s": stream.repeated_s,
        "problems": problems + stream.clamp_problems,
        "state": state,
        "model_version": model.version,
    }


def _running(load: RunningLoad, first: RecordingStart) -> dict[str, Any]:
    return {
        "appliance": load.appliance,
        "predicted": load.predicted,
        "confidence": load.confidence,
        "unknown": load.appliance == UNKNOWN,
        "power_w": load.power_w,
        "start": as_time(load.start_s) if first.timed else None,
        "offset_s": load.start_s - first.start_s,
        "start_seen": load.start_seen,
        "channel": load.channel,
    }
