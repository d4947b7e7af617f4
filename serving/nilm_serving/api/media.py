"""The media types of bodies and answers.

Routes read their own bodies, and write their own answers. FastAPI's parser would take neither the binary
form nor curl's default type, and would parse a large body on the event loop.
"""

from typing import Any

import orjson
from fastapi import Request, Response

from nilm_serving.decoding.captures import BINARY, JSON
from nilm_serving.decoding.tables import TABLE_TYPES
from nilm_serving.limits import Refusal

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
# What `curl -d` and a browser's `fetch` send unless told otherwise.
_UNSTATED_TYPES = ("", "application/x-www-form-urlencoded", "text/plain")


async def file_body(request: Request) -> bytes:
    """A file's format is told by its name or its first bytes, whatever a client calls it."""
    if _stated_type(request).startswith("multipart/"):
        raise Refusal(415, "Send the content itself as the body, not in a form: curl --data-binary @FILE.")
    return await request.body()


async def capture_body(request: Request) -> tuple[bytes, str]:
    """The body, and whether it is JSON or BINARY."""
    body, stated = await file_body(request), _stated_type(request)
    if stated not in (JSON, BINARY, *_UNSTATED_TYPES):
        raise Refusal(415, f"The Content-Type must be {JSON} or {BINARY}.")
    return body, BINARY if stated == BINARY else JSON


def accepted_table_type(request: Request) -> str | None:
    offered = map(_bare, request.headers.get("accept", "").split(","))
    return next((media_type for media_type in offered if media_type in (JSON, *TABLE_TYPES)), None)


def respond(media_type: str, content: bytes) -> Response:
    return Response(content, 200, _HEADERS, media_type)


def respond_json(content: Any) -> Response:
    return respond(JSON, orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY))


def _stated_type(request: Request) -> str:
    return _bare(request.headers.get("content-type", ""))


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()
