"""One capture, from JSON or from the binary form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic import ValidationError

from nilm_etl.core.errors import InputError
from nilm_serving import limits, schemas
from nilm_serving.limits import check_limit

JSON = "application/json"
BINARY = "application/octet-stream"
PAIR = np.dtype(("<f4", 2))

_FAULTS_SHOWN = 5
_MARKS_BESIDE_SAMPLES = 10  # room for the brackets and commas of the other keys


class DecodedCapture(NamedTuple):
    voltage: np.ndarray
    current: np.ndarray
    sample_rate: float
    mains_frequency: float | None = None
    site: str | None = None


def read_capture(body: bytes, media_type: str, query: schemas.CaptureQuery) -> DecodedCapture:
    if media_type == BINARY:
        return _from_binary(body, query)
    if query.sample_rate or query.mains_frequency:
        raise InputError(
            "With JSON, sample_rate and mains_frequency go in the body. "
            f"For the binary form, send Content-Type: {BINARY}."
        )
    capture = _from_json(body)
    if query.site is not None and capture.site not in (None, query.site):
        raise InputError("The URL and the body name different sites.")
    return capture if query.site is None else capture._replace(site=query.site)


def explain(faults: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's faults in one line, each after the name of its field."""
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults[:_FAULTS_SHOWN]
    )


def _from_binary(body: bytes, query: schemas.CaptureQuery) -> DecodedCapture:
    if query.sample_rate is None:
        raise InputError("The binary form needs its rate in the URL, as in ?sample_rate=30000.")
    count, left_over = divmod(len(body), PAIR.itemsize)
    if left_over:
        raise InputError(f"{len(body)} bytes are not a whole number of float32 pairs of volts and amps.")
    check_limit(count, limits.MAX_SAMPLES, "samples")
    pairs = np.frombuffer(body, PAIR)
    return DecodedCapture(pairs[:, 0], pairs[:, 1], query.sample_rate, query.mains_frequency, query.site)


def _from_json(body: bytes) -> DecodedCapture:
    if len(body) > limits.MAX_JSON_SAMPLES:
        values_in_each = (body.count(b",") + body.count(b"[") + body.count(b"{")) // 2
        check_limit(
            values_in_each - _MARKS_BESIDE_SAMPLES,
            limits.MAX_JSON_SAMPLES,
            "samples for JSON (use the binary form)",
        )
    try:
        document = orjson.loads(body.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"The body is not JSON in UTF-8 (write NaN as null): {error}") from None
    if not isinstance(document, dict):
        raise InputError("The body must be a JSON object with voltage, current and sample_rate.")
    try:
        given = schemas.CaptureBody.model_validate(document)
    except ValidationError as error:
        raise InputError(explain(error.errors(include_input=False))) from None
    voltage, current = (np.fromiter(each, np.float64, len(each)) for each in (given.voltage, given.current))
    return DecodedCapture(voltage, current, given.sample_rate, given.mains_frequency, given.site)
