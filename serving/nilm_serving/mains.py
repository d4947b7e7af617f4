"""Events and energy from one stretch of mains, by the disaggregator that `nilm disaggregate` runs."""

from typing import Any

from nilm_etl.signal import survey
from nilm_models.disaggregation import Disaggregator
from nilm_models.model import Model
from nilm_serving.decoding.captures import DecodedCapture
from nilm_serving.schemas import MainsEvent


def events_and_energy(model: Model, mains: DecodedCapture) -> dict[str, Any]:
    """In the form of `schemas.MainsAnswer`."""
    voltage, current, sample_rate, mains_frequency, _ = mains
    # A stream may start empty or in an outage. A request with nothing to measure is an error.
    survey(voltage, current, sample_rate, mains_frequency=mains_frequency, kind="mains")
    stream = Disaggregator(model, sample_rate, mains_frequency=mains_frequency)
    events = stream.feed(voltage, current) + stream.finish()
    return {
        "events": [{name: getattr(event, name) for name in MainsEvent.model_fields} for event in events],
        "energy": [{"appliance": name, "energy_wh": wh} for name, wh in sorted(stream.energy_wh().items())],
        "duration_s": len(voltage) / sample_rate,
        "model_version": model.version,
    }
