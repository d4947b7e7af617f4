"""One capture, from JSON or from the binary form."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson
from pydantic import BaseModel, ValidationError

from nilm_etl.core.errors import InputError
from nilm_serving import limits
from nilm_serving.api import schemas
from nilm_serving.limits import check_limit

JSON = "application/json"
BINARY = "application/octet-stream"
PAIR = np.dtype(("<f4", 2))

Schema = TypeVar("Schema", bound=BaseModel)


class Capture(NamedTuple):
    voltage: np.ndarray
    current: np.ndarray
    sample_rate: float
    mains_frequency: float | None = None


def read_capture(body: bytes, media_type: str, query: schemas.CaptureQuery) -> Capture:
    if media_type == BINARY:
        return _from_binary(body, query)
    if query.sample_rate or query.mains_frequency:
        raise InputError(
            "With JSON, sample_rate and mains_frequency go in the body. "
            f"For the binary form, send Content-Type: {BINARY}."
        )
    return _from_json(body)


def validated(schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)[:5]
        raise InputError(
            "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
        ) from None


def _from_binary(body: bytes, query: schemas.CaptureQuery) -> Capture:
    if query.sample_rate is None:
        raise InputError("The binary form needs its rate in the URL, as in ?sample_rate=30000.")
    count, left_over = divmod(len(body), PAIR.itemsize)
    if left_over:
        raise InputError(f"{len(body)} bytes are not a whole number of float32 pairs of volts and amps.")
    check_limit(count, limits.MAX_SAMPLES, "samples")
    pairs = np.frombuffer(body, PAIR)
    return Capture(pairs[:, 0], pairs[:, 1], query.sample_rate, query.mains_frequency)


def _from_json(body: bytes) -> Capture:
    if len(body) > limits.MAX_JSON_SAMPLES:
        values_in_each = (body.count(b",") + body.count(b"[") + body.count(b"{")) // 2
        check_limit(values_in_each - 10, limits.MAX_JSON_SAMPLES, "samples for JSON (use the binary form)")
    try:
        document = orjson.loads(body.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"The body is not JSON in UTF-8 (write NaN as null): {error}") from None
    if not isinstance(document, dict):
        raise InputError("The body must be a JSON object with voltage, current and sample_rate.")
    given = validated(schemas.Capture, document)
    voltage, current = (np.fromiter(each, np.float64, len(each)) for each in (given.voltage, given.current))
    return Capture(voltage, current, given.sample_rate, given.mains_frequency)
