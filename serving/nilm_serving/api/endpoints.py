"""Each endpoint that takes a body, declared once. Routes, OpenAPI and the warm-up come from this list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic import BaseModel

from nilm_models.scoring.scorer import Scorer
from nilm_serving import bulk
from nilm_serving.answers import Signature, signature_of
from nilm_serving.api import schemas
from nilm_serving.decoding.captures import BINARY, JSON, read_capture
from nilm_serving.decoding.recordings import read_recording
from nilm_serving.decoding.tables import TABLE_TYPES
from nilm_serving.examples import MAINS_SAMPLE_RATE, SAMPLE_RATE, TABLE_ENDINGS
from nilm_serving.mains import events_and_energy


class Call(NamedTuple):
    body: bytes
    media_type: str
    query: Any


class Sample(NamedTuple):
    """A call that works: the body's name under `/examples/`, and the query to send with it."""

    example: str
    query: dict[str, Any] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Endpoint:
    path: str
    summary: str
    description: str
    work: Callable[[Scorer, Call], Any]
    takes: dict[str, Sample]
    gives: type[BaseModel]
    query: type[schemas.Query] = schemas.Query


def _one_capture(_: Scorer, call: Call) -> Signature:
    return signature_of(read_capture(*call))


def _one_recording(_: Scorer, call: Call) -> Signature:
    return signature_of(read_recording(call.body, call.query))


def _many_captures(scorer: Scorer, call: Call) -> pa.Table:
    return bulk.score_items(scorer, bulk.capture_items(call.body))


def _many_cycles(scorer: Scorer, call: Call) -> pa.Table:
    return bulk.score_items(scorer, bulk.cycle_items(call.body))


def _mains(scorer: Scorer, call: Call) -> dict[str, Any]:
    return events_and_energy(scorer.model, read_capture(*call))


def _tables(name: str) -> dict[str, Sample]:
    by_type = {media_type: Sample(f"{name}.{TABLE_ENDINGS[media_type]}") for media_type in TABLE_TYPES}
    return {**by_type, BINARY: Sample(f"{name}.parquet")}


_BINARY_FORM = (
    "The binary form is little-endian float32 pairs of volts and amps, with `sample_rate` in the URL."
)
_TABLE_OUT = (
    "The answer is a table in the body's format, or in the one that `Accept` names. "
    "A bad item has its cause in `error`, and the others are answered."
)

IDENTIFY = Endpoint(
    "/identify",
    "Name the appliance in one capture",
    f"The answer is the one that `nilm score` gives for the same samples. {_BINARY_FORM}",
    _one_capture,
    {JSON: Sample("kettle"), BINARY: Sample("kettle.f32", {"sample_rate": SAMPLE_RATE})},
    schemas.Answer,
    schemas.IdentifyQuery,
)
ENDPOINTS = (
    IDENTIFY,
    Endpoint(
        "/identify/recording",
        "Name the appliance in one file",
        "The body is a CSV, TSV, WAV, FLAC or NPY file as it stands. The options are those of a manifest.",
        _one_recording,
        {BINARY: Sample("kettle.csv", {"name": "kettle.csv"})},
        schemas.Answer,
        schemas.RecordingQuery,
    ),
    Endpoint(
        "/identify/bulk",
        "Name the appliances in many captures",
        "The body is a capture table: `sample_rate`, the list columns `voltage` and `current`, "
        f"and optionally `recording` and `mains_frequency`. {_TABLE_OUT}",
        _many_captures,
        _tables("captures"),
        schemas.Items,
    ),
    Endpoint(
        "/identify/cycles",
        "Name the appliances in rows read from the lake",
        "The body is the lake's feature rows, each with its aligned cycle in the list column `cycle`: "
        "128 volts, then 128 amps, in one list or in two. `recording`, `channel`, `stretch_start_s` and "
        f"`frequency_hz` are required too. An item is one channel of one recording. {_TABLE_OUT}",
        _many_cycles,
        _tables("cycles"),
        schemas.Items,
    ),
    Endpoint(
        "/disaggregate",
        "Find events and energy in a stretch of mains",
        f"One channel of a building's mains. Nothing is remembered between calls. {_BINARY_FORM}",
        _mains,
        {JSON: Sample("mains"), BINARY: Sample("mains.f32", {"sample_rate": MAINS_SAMPLE_RATE})},
        schemas.Disaggregation,
        schemas.CaptureQuery,
    ),
)
