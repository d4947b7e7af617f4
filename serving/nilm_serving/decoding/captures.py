"""One capture or one chunk of mains, from JSON or from the binary form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson
from pydantic import ValidationError

from nilm_etl.core.errors import InputError
from nilm_serving import limits
from nilm_serving.limits import check_limit
from nilm_serving.schemas.captures import CaptureBody, CaptureQuery
from nilm_serving.schemas.common import FORMS
from nilm_serving.schemas.mains import MainsBody, MainsQuery

JSON = "application/json"
BINARY = "application/octet-stream"

_SAMPLE = np.dtype("<f4")
_FAULTS_SHOWN = 5
_MARKS_BESIDE_SAMPLES = 20  # room for the brackets and commas of the other keys

Body = TypeVar("Body", CaptureBody, MainsBody)


class DecodedCapture(NamedTuple):
    voltage: np.ndarray
    current: np.ndarray
    sample_rate: float
    mains_frequency: float | None = None
    site: str | None = None


class DecodedMains(NamedTuple):
    """The samples have a row a channel, but there may be one voltage for all."""

    voltage: np.ndarray
    current: np.ndarray
    options: MainsBody  # without its samples


def read_capture(body: bytes, media_type: str, query: CaptureQuery) -> DecodedCapture:
    if media_type == BINARY:
        rate, (voltage, current) = _rate_of(query), _rows(body, 2)
        return DecodedCapture(voltage, current, rate, query.mains_frequency, query.site)
    given = _from_json(body, query, CaptureBody)
    voltage, current = _floats(given.voltage), _floats(given.current)
    return DecodedCapture(voltage, current, given.sample_rate, given.mains_frequency, given.site)


def read_mains(body: bytes, media_type: str, query: MainsQuery) -> DecodedMains:
    if media_type == BINARY:
        return _binary_mains(body, query)
    given = _from_json(body, query, MainsBody)
    voltage, current = (
        rows if rows and isinstance(rows[0], list) else [rows] for rows in (given.voltage, given.current)
    )
    _check_counts(len(voltage), len(current))
    if len(lengths := sorted({len(row) for row in (*voltage, *current)})) > 1:
        raise InputError(
            f"voltage and current must all be of one length, not {lengths[0]} and {lengths[-1]}."
        )
    if given.channels is not None and len(given.channels) != len(current):
        raise InputError(
            f"channels has {len(given.channels)} name(s), but current has {len(current)} channel(s)."
        )
    with np.errstate(over="ignore"):
        volts, amps = (np.array([_floats(row) for row in rows], np.float32) for rows in (voltage, current))
    return DecodedMains(volts, amps, given.model_copy(update={"voltage": [], "current": []}))


def explain(faults: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's faults in one line, each after the name of its field."""
    return "; ".join(
        f"{'.'.join(str(part) for part in fault['loc'] if part not in FORMS)}: {fault['msg']}"
        for fault in faults[:_FAULTS_SHOWN]
    )


def _binary_mains(body: bytes, query: MainsQuery) -> DecodedMains:
    rate, listed = _rate_of(query), query.channels or "1"
    names = None if listed in ("1", "2", "3") else [name.strip() for name in listed.split(",")]
    count = int(listed) if names is None else len(names)
    _check_counts(voltages := query.voltages or count, count)
    if query.state_bytes > len(body):
        raise InputError(f"state_bytes is {query.state_bytes}, but the body has only {len(body)} bytes.")
    rows = _rows(memoryview(body)[query.state_bytes :], voltages + count)
    options = MainsBody.model_construct(
        **query.model_dump(include={"mains_frequency", "site", "supply", "start_time", "more"}),
        sample_rate=rate,
        channels=names,
        state=body[: query.state_bytes].decode("latin-1") or None,
    )
    return DecodedMains(rows[:voltages], rows[voltages:], options)


def _check_counts(voltages: int, currents: int) -> None:
    if currents > limits.MAX_CHANNELS or voltages not in (1, currents):
        raise InputError(
            f"Send up to {limits.MAX_CHANNELS} channels of current, with one voltage or one for each, "
            f"not {currents} with {voltages}."
        )


def _rate_of(query: CaptureQuery) -> float:
    if query.sample_rate is None:
        raise InputError("The binary form needs its rate in the URL, as in ?sample_rate=30000.")
    return query.sample_rate


def _rows(body: bytes | memoryview, signals: int) -> np.ndarray:
    count, left_over = divmod(len(body), signals * _SAMPLE.itemsize)
    if left_over:
        what = "float32 pairs of volts and amps" if signals == 2 else f"samples of {signals} float32 values"
        raise InputError(f"{len(body)} bytes are not a whole number of {what}.")
    check_limit(count, limits.MAX_SAMPLES, "samples")
    return np.frombuffer(body, _SAMPLE).reshape(count, signals).T


def _floats(samples: Sequence[Any]) -> np.ndarray:
    return np.fromiter(samples, np.float64, len(samples))


def _from_json(body: bytes, query: CaptureQuery, schema: type[Body]) -> Body:
    if misplaced := query.model_dump(exclude_defaults=True, exclude={"site", "show_cycle"}):
        raise InputError(
            f"With JSON, the options go in the body, but the URL has {', '.join(misplaced)}. "
            f"For the binary form, send Content-Type: {BINARY}."
        )
    if len(body) > 2 * limits.MAX_JSON_SAMPLES:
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
        given = schema.model_validate(document)
    except ValidationError as error:
        raise InputError(explain(error.errors(include_input=False))) from None
    if query.site is not None and given.site not in (None, query.site):
        raise InputError("The URL and the body name different sites.")
    given.site = given.site if query.site is None else query.site
    return given
