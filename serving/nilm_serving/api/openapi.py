"""The OpenAPI description, written from the endpoints' own declarations."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import orjson
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from nilm_serving import limits
from nilm_serving.api import schemas
from nilm_serving.api.endpoints import ENDPOINTS, Endpoint, Sample
from nilm_serving.decoding.captures import BINARY, JSON
from nilm_serving.decoding.tables import TABLE_TYPES
from nilm_serving.examples import Example

Json = dict[str, Any]

_API_VERSION = "1"
_REFERENCE = "#/components/schemas/{model}"
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_INTRODUCTION = f"""\
Names appliances from voltage and current. All examples are simulated.

A body may hold {limits.MAX_BODY_BYTES // limits.MIB} MiB, or {limits.MAX_DECOMPRESSED_BYTES // limits.MIB} \
MiB once decompressed. A capture may hold {limits.MAX_SAMPLES:,} samples, or {limits.MAX_JSON_SAMPLES:,} as \
JSON. A table may hold {limits.MAX_CAPTURES:,} recordings, or {limits.MAX_CYCLES:,} cycles."""
_ACCESS_ERRORS = {
    401: "The service has an API key, and the request does not hold it.",
    403: "The service has no API key, and the request was not made to localhost.",
}
_BODY_ERRORS = {
    400: "The input cannot be used.",
    408: "The body took too long to arrive.",
    413: "The request is over a limit.",
    415: "The body's type or encoding is not accepted.",
    503: "The service is busy. Try again after `Retry-After` seconds.",
}


def describe_api(examples: Mapping[str, Example]) -> Json:
    """An example that is not among `examples` is linked to, and not written out."""
    models: list[type[BaseModel]] = [schemas.Capture, schemas.Card, schemas.Examples, schemas.Error]
    models += [endpoint.gives for endpoint in ENDPOINTS]
    _, definitions = models_json_schema([(model, "validation") for model in models], ref_template=_REFERENCE)
    return {
        "openapi": "3.1.0",
        "info": {"title": "NILM service", "version": _API_VERSION, "description": _INTRODUCTION},
        "paths": {
            **{endpoint.path: {"post": _operation(endpoint, examples)} for endpoint in ENDPOINTS},
            **{path: {"get": operation} for path, operation in _readings(examples).items()},
        },
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
            },
        },
        "security": [{}, {"bearer": []}, {"header": []}],
    }


def client_routes() -> list[Json]:
    """The JSON endpoints, as BentoML's `/schema.json` lists them."""
    return [
        {
            "name": _name(endpoint),
            "route": endpoint.path,
            "doc": endpoint.summary,
            "batchable": False,
            "input": schemas.Capture.model_json_schema(),
            "output": {"type": "object"},
        }
        for endpoint in ENDPOINTS
        if JSON in endpoint.takes
    ]


def _name(endpoint: Endpoint) -> str:
    return endpoint.path[1:].replace("/", "_")


def _operation(endpoint: Endpoint, examples: Mapping[str, Example]) -> Json:
    gives = _json_of(endpoint.gives)
    if endpoint.gives is schemas.Items:
        gives |= dict.fromkeys(TABLE_TYPES, _BYTES)
    return {
        "operationId": _name(endpoint),
        "summary": endpoint.summary,
        "description": endpoint.description,
        "parameters": _parameters(endpoint),
        "requestBody": {
            "required": True,
            "content": {
                media_type: _body(media_type, each, examples) for media_type, each in endpoint.takes.items()
            },
        },
        "responses": _responses(gives, _ACCESS_ERRORS | _BODY_ERRORS),
    }


def _parameters(endpoint: Endpoint) -> list[Json]:
    query = endpoint.query.model_json_schema()
    usual = next(iter(endpoint.takes.values())).query
    return [
        {
            "name": name,
            "in": "query",
            "required": name in query.get("required", []),
            "description": schema["description"],
            # A URL cannot say null, so of an optional value's two types only the first applies.
            "schema": schema.get("anyOf", [schema])[0],
            **({"example": usual[name]} if name in usual else {}),
        }
        for name, schema in query["properties"].items()
    ]


def _body(media_type: str, sample: Sample, examples: Mapping[str, Example]) -> Json:
    example = {"externalValue": f"examples/{sample.example}"}
    if media_type == JSON and sample.example in examples:
        example = {"value": orjson.loads(examples[sample.example].body)}
    if sample.query:
        example["summary"] = f"Send with ?{urlencode(sample.query)}"
    schema = _json_of(schemas.Capture)[JSON] if media_type == JSON else _BYTES
    return {**schema, "examples": {sample.example: example}}


def _readings(examples: Mapping[str, Example]) -> dict[str, Json]:
    text = {"text/plain": {"schema": {"type": "string"}}}
    bodies = dict.fromkeys((*TABLE_TYPES, BINARY, "text/csv"), _BYTES) | _json_of(schemas.Capture)
    names = {"type": "string", **({"enum": list(examples)} if examples else {})}
    name = {"name": "name", "in": "path", "required": True, "schema": names}
    return {
        "/model": _reading("model", "The model's card", _json_of(schemas.Card)),
        "/examples": _reading("examples", "The simulated appliances", _json_of(schemas.Examples)),
        "/examples/{name}": {
            **_reading(
                "example", "A simulated body for one of the endpoints", bodies, {404: "No such name."}
            ),
            "parameters": [name],
        },
        "/metrics": _reading("metrics", "Prometheus metrics", text),
        "/readyz": _probe("readyz", "Answers once the model is loaded and warm", text),
        "/livez": _probe("livez", "Answers while the service is alive", text),
    }


def _reading(name: str, summary: str, content: Json, errors: dict[int, str] | None = None) -> Json:
    responses = _responses(content, _ACCESS_ERRORS | (errors or {}))
    return {"operationId": name, "summary": summary, "responses": responses}


def _probe(name: str, summary: str, content: Json) -> Json:
    return {"operationId": name, "summary": summary, "security": [], "responses": _responses(content, {})}


def _responses(content: Json, errors: dict[int, str]) -> Json:
    return {
        "200": {"description": "Success.", "content": content},
        **{
            str(status): {"description": meaning, "content": _json_of(schemas.Error)}
            for status, meaning in sorted(errors.items())
        },
    }


def _json_of(model: type[BaseModel]) -> Json:
    return {JSON: {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}}
