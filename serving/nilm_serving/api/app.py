"""The HTTP side of the endpoints: media types, where each call's work runs, and errors."""

import gc
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import anyio.to_thread
import orjson
import pyarrow as pa
from anyio import CapacityLimiter
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from nilm_etl.core.errors import InputError
from nilm_models.model import Model
from nilm_models.scoring.scorer import Scorer
from nilm_serving import limits, metrics
from nilm_serving.answers import Signature, identify
from nilm_serving.api.endpoints import ENDPOINTS, IDENTIFY, Call, Endpoint
from nilm_serving.api.openapi import describe_api
from nilm_serving.batching import Batcher
from nilm_serving.decoding.captures import JSON, validated
from nilm_serving.decoding.tables import TABLE_TYPES, format_of, write_table
from nilm_serving.examples import APPLIANCES, examples_for
from nilm_serving.gate import error_response
from nilm_serving.limits import Refusal, busy

_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/docs": ("docs.html", "text/html"),
    "/docs.js": ("docs.js", "text/javascript"),
}
_DESCRIPTION_PATHS = ("/openapi.json", "/docs.json")
PUBLIC_PATHS = (*_PAGE_FILES, *_DESCRIPTION_PATHS)

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
# What `curl -d` and a browser's `fetch` send unless told otherwise.
_UNSTATED_TYPES = ("", "application/x-www-form-urlencoded", "text/plain")
_QUICK_BODY_BYTES = limits.MIB


def create_app(folder: Path) -> Starlette:
    """The endpoints for the model in `folder`, warm. `state.paths` lists them."""
    scorer = Scorer.of(folder)
    model = scorer.model
    _warm_up(scorer)
    metrics.start_at_zero(model.classes)
    calls = _Calls(scorer)
    routes = [Route(each.path, partial(calls.answer, each), methods=["POST"]) for each in ENDPOINTS]
    routes += [Route(path, partial(_fixed, *content)) for path, content in _fixed_content(model).items()]
    app = Starlette(
        routes=routes, exception_handlers={InputError: _refuse, HTTPException: _wrong_method, 500: _fail}
    )
    app.state.paths = [route.path for route in routes]
    gc.freeze()  # or each full collection walks the libraries' objects, and stalls a request
    return app


class _Calls:
    """One small capture is analysed on the event loop. All else takes turns on one thread."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._batcher = Batcher(partial(identify, scorer.model))
        self._one_thread = CapacityLimiter(1)
        self._long_jobs = 0

    async def answer(self, endpoint: Endpoint, request: Request) -> Response:
        query = validated(endpoint.query, request.query_params)
        call = Call(await request.body(), _media_type(endpoint, request), query)
        if endpoint is IDENTIFY and len(call.body) <= _QUICK_BODY_BYTES:
            result = endpoint.work(self._scorer, call)
        else:
            result = await self._in_turn(
                partial(self._long_job, endpoint, call, request.headers.get("accept", ""))
            )
        if not isinstance(result, Signature):
            return result
        answer = await self._batcher.submit(result)
        metrics.count_answer(answer["predicted"], answer["unknown"])
        if call.query.show_cycle:
            answer["cycle"] = {"voltage": result.wave[0].tolist(), "current": result.wave[1].tolist()}
        return _json(answer)

    async def _in_turn(self, job: partial[Signature | Response]) -> Signature | Response:
        if self._long_jobs > limits.MAX_LONG_JOBS:  # one runs, and the others wait
            raise busy()
        self._long_jobs += 1
        try:
            return await anyio.to_thread.run_sync(job, limiter=self._one_thread)
        finally:
            self._long_jobs -= 1

    def _long_job(self, endpoint: Endpoint, call: Call, accept: str) -> Signature | Response:
        result = endpoint.work(self._scorer, call)
        if isinstance(result, Signature):
            return result
        if isinstance(result, pa.Table):
            return _table(result, _wanted_type(accept) or format_of(call.body))
        return _json(result)


def _table(scores: pa.Table, media_type: str) -> Response:
    for row in scores.select(["predicted", "unknown"]).drop_null().to_pylist():
        metrics.count_answer(**row)
    if media_type == JSON:
        return _json({"items": scores.to_pylist()})
    return Response(write_table(scores, media_type), 200, _HEADERS, media_type)


def _warm_up(scorer: Scorer) -> None:
    """Compile the kernels and load every library, by making each example call."""
    for endpoint in ENDPOINTS:
        for media_type, sample in endpoint.takes.items():
            call = Call(
                examples_for(scorer.model)[sample.example].body, media_type, endpoint.query(**sample.query)
            )
            if isinstance(result := endpoint.work(scorer, call), Signature):
                identify(scorer.model, [result])


def _media_type(endpoint: Endpoint, request: Request) -> str:
    stated = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if stated.startswith("multipart/"):
        raise Refusal(415, "Send the content itself as the body, not in a form: curl --data-binary @FILE.")
    # A file's format is told by its name or its first bytes, whatever a client calls it.
    if stated in _UNSTATED_TYPES or JSON not in endpoint.takes:
        return next(iter(endpoint.takes))
    if stated not in endpoint.takes:
        raise Refusal(415, f"The Content-Type must be {' or '.join(endpoint.takes)}.")
    return stated


def _wanted_type(accept: str) -> str | None:
    offered = (part.partition(";")[0].strip().lower() for part in accept.split(","))
    return next((media_type for media_type in offered if media_type in (JSON, *TABLE_TYPES)), None)


def _fixed_content(model: Model) -> dict[str, tuple[str, bytes]]:
    page, examples = resources.files("nilm_serving") / "page", examples_for(model)
    return {
        **{
            path: (media_type, (page / name).read_bytes()) for path, (name, media_type) in _PAGE_FILES.items()
        },
        **dict.fromkeys(_DESCRIPTION_PATHS, (JSON, orjson.dumps(describe_api(examples)))),
        "/model": (JSON, orjson.dumps(model.card)),
        "/examples": (JSON, orjson.dumps({"examples": list(APPLIANCES)})),
        **{f"/examples/{name}": example for name, example in examples.items()},
    }


async def _fixed(media_type: str, body: bytes, _: Request) -> Response:
    return Response(body, 200, _HEADERS, media_type)


def _json(content: Any) -> Response:
    return Response(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), 200, _HEADERS, JSON)


async def _refuse(_: Request, error: Exception) -> Response:
    return error_response(limits.status_of(error), str(error))


async def _wrong_method(request: Request, error: Any) -> Response:
    response = error_response(error.status_code, f"{error.detail}. /docs lists the endpoints.")
    response.headers.update(error.headers or {})
    return response


async def _fail(_: Request, __: Exception) -> Response:
    return error_response(500, "The service failed. Its log has the cause.")
