"""One uploaded file, read as `nilm score` reads it."""

from nilm_etl.core.errors import InputError
from nilm_etl.sources import SourceOptions, read_upload
from nilm_serving import limits
from nilm_serving.decoding.captures import DecodedCapture
from nilm_serving.decoding.isolation import isolated
from nilm_serving.schemas import RecordingQuery


def read_recording(body: bytes, query: RecordingQuery) -> DecodedCapture:
    options = SourceOptions(**query.model_dump(exclude={"name", "show_cycle", "site"}))
    return isolated(_read_recording, body, query.name, options)


def _read_recording(body: bytes, name: str, options: SourceOptions) -> DecodedCapture:
    upload = read_upload(body, name, options, max_samples=limits.MAX_SAMPLES)
    if len(upload.channels) > 1:
        raise InputError(
            f"{name} has the channels {', '.join(upload.channels)}: "
            "choose one with voltage_column and current_column"
        )
    return DecodedCapture(upload.voltage[0], upload.current[0], upload.sample_rate, upload.mains_frequency)
