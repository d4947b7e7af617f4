"""What FastAPI cannot see when it describes the routes: raw bodies, the gate, and BentoML's own paths."""

from collections.abc import Mapping
from typing import Any

import orjson
from pydantic import BaseModel

from nilm_serving import limits
from nilm_serving.decoding.captures import BINARY, JSON
from nilm_serving.decoding.tables import TABLE_TYPES
from nilm_serving.gate import NEXT_CURSOR
from nilm_serving.schemas.captures import BulkAnswer, CaptureBody
from nilm_serving.schemas.common import ErrorAnswer
from nilm_serving.schemas.mains import MainsBody
from nilm_serving.schemas.readings import ReadingsBody
from nilm_serving.simulated_bodies import TABLE_ENDINGS, SimulatedBody

Json = dict[str, Any]
Responses = dict[int | str, Json]

BYTES = {"schema": {"type": "string", "format": "binary"}}
_JSON_BODIES: dict[str, type[BaseModel]] = {
    "/identify": CaptureBody,
    "/disaggregate": MainsBody,
    "/readings/disaggregate": ReadingsBody,
}


def _errors(meanings: Mapping[int | str, str]) -> Responses:
    return {status: {"model": ErrorAnswer, "description": text} for status, text in meanings.items()}


INTRODUCTION = f"""\
Names appliances from voltage and current, or from a meter's power readings. All examples are simulated.

A body may hold {limits.MAX_BODY_BYTES // limits.MIB} MiB, or {limits.MAX_DECOMPRESSED_BYTES // limits.MIB} \
MiB once decompressed. A capture may hold {limits.MAX_SAMPLES:,} samples, or {limits.MAX_JSON_SAMPLES:,} as \
JSON. A table may hold {limits.MAX_CAPTURES:,} recordings, or {limits.MAX_CYCLES:,} cycles. \
A call may span {limits.MAX_READINGS:,} power readings, gaps included."""
ACCESS_ERRORS = _errors(
    {
        401: "The request lacks a key, and the service has one or the request is about a site.",
        403: "The service has no API key, and the request was not made straight to localhost.",
        "4XX": "Any other refusal.",  # in place of FastAPI's 422, which is never sent
    }
)
BODY_ERRORS = _errors(
    {
        400: "The input cannot be used.",
        408: "The body took too long to arrive.",
        413: "The request is over a limit.",
        404: "The request names a site that is not there, or that its key does not open. "
        "Or the service has no model of the kind that this endpoint needs.",
        415: "The body's type or encoding is not accepted.",
        503: "The service is busy. Try again after `Retry-After` seconds.",
    }
)
NO_MODEL = _errors({404: "The service has no model of this kind."})
SITE_ERRORS = _errors(
    {
        400: "A parameter cannot be used.",
        404: "No lake is served, or it has no such site, or the key does not open it.",
        503: "The service is busy, or the lake cannot be read now. Try again after `Retry-After` seconds.",
    }
)
NEEDS_KEY: Json = {"security": [{"bearer": []}, {"header": []}]}
GIVES_TABLE: Responses = {
    200: {
        "model": BulkAnswer,
        "description": "A table in the body's format, or in the one that `Accept` names. "
        "A bad item has its cause in `error`, and the others are answered.",
        "content": dict.fromkeys(TABLE_TYPES, BYTES),
    }
}
GIVES_BODY: Responses = {
    200: {"model": CaptureBody, "content": dict.fromkeys((*TABLE_TYPES, BINARY, "text/csv"), BYTES)},
    **_errors({404: "No such name."}),
}


def gives_page(model: type) -> Json:
    """A route's options."""
    cursor = {"description": "As `next_cursor`, on all pages but the last.", "schema": {"type": "string"}}
    page = {
        "description": "JSON, or the rows alone as a table if `Accept` names Arrow or Parquet.",
        "content": dict.fromkeys(TABLE_TYPES, BYTES),
        "headers": {NEXT_CURSOR: cursor},
    }
    return {"response_model": model, "responses": {200: page}, "openapi_extra": NEEDS_KEY}


def takes_capture(name: str, sample_rate: int, body: type[BaseModel] = CaptureBody) -> Json:
    """A route's `openapi_extra`. `name` is that of a simulated body."""
    content = {
        JSON: {"schema": {"$ref": f"#/components/schemas/{body.__name__}"}} | _linked(name),
        BINARY: BYTES | _linked(f"{name}.f32", summary=f"Send with ?sample_rate={sample_rate}"),
    }
    binary = (
        "The binary form is little-endian float32 pairs of volts and amps, with `sample_rate` in the URL."
    )
    return {"requestBody": {"required": True, "description": binary, "content": content}}


def takes_files(names: Mapping[str, str]) -> Json:
    content = {media_type: BYTES | _linked(name) for media_type, name in names.items()}
    return {"requestBody": {"required": True, "content": content}}


def takes_shown(media_type: str, schema: Json, example: Any) -> Json:
    """A body whose example is small enough to stand in the description."""
    content = {media_type: {"schema": schema, "examples": {"made-up": {"value": example}}}}
    return {"requestBody": {"required": True, "content": content}}


def takes_table(name: str) -> Json:
    endings = TABLE_ENDINGS | {BINARY: "parquet"}
    return takes_files({media_type: f"{name}.{ending}" for media_type, ending in endings.items()})


def add_outer_layers(description: Json) -> None:
    """The gate's keys, and the paths that BentoML answers."""
    description["security"] = [{}, *NEEDS_KEY["security"]]
    description["components"]["schemas"] |= {
        body.__name__: body.model_json_schema() for body in _JSON_BODIES.values()
    }
    description["components"]["securitySchemes"] = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    }
    text = {"200": {"description": "Success.", "content": {"text/plain": {"schema": {"type": "string"}}}}}
    guarded = {"responses": description["paths"]["/model"]["get"]["responses"] | text}
    probe = {"responses": text, "security": []}
    for name, summary, access in (
        ("metrics", "Prometheus metrics", guarded),
        ("readyz", "Answers once the model is loaded and warm", probe),
        ("livez", "Answers while the service is alive", probe),
    ):
        description["paths"][f"/{name}"] = {"get": {"operationId": name, "summary": summary, **access}}


def write_out_bodies(description: Json, bodies: Mapping[str, SimulatedBody]) -> None:
    """The reference can send only a body that stands in the description."""
    description["paths"]["/examples/{name}"]["get"]["parameters"][0]["schema"]["enum"] = list(bodies)
    for operation in _taking_json(description).values():
        shown = operation["requestBody"]["content"][JSON]["examples"]
        shown |= {name: {"value": orjson.loads(bodies[name].content)} for name in shown if name in bodies}


def client_routes(description: Json) -> list[Json]:
    """The JSON endpoints, as BentoML's `/schema.json` lists them."""
    return [
        {
            "name": operation["operationId"],
            "route": path,
            "doc": operation["summary"],
            "batchable": False,
            "input": _JSON_BODIES[path].model_json_schema(),
            "output": {"type": "object"},
        }
        for path, operation in _taking_json(description).items()
    ]


def _taking_json(description: Json) -> dict[str, Json]:
    posts = {path: methods["post"] for path, methods in description["paths"].items() if "post" in methods}
    return {
        path: operation for path, operation in posts.items() if JSON in operation["requestBody"]["content"]
    }


def _linked(name: str, **details: str) -> Json:
    return {"examples": {name: {"externalValue": f"examples/{name}", **details}}}
