"""The outermost layer: who may call, which paths exist, and how much may be in flight."""

import asyncio
import hmac
from collections.abc import Collection, Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nilm_serving import limits
from nilm_serving.limits import Refusal, busy, check_limit
from nilm_serving.metrics import TURNED_AWAY
from nilm_serving.settings import HOW_TO_SET_A_KEY, is_loopback

PROBES = frozenset({"/livez", "/healthz", "/readyz"})
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def error_response(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status, _ADVICE.get(status))


class Gate:
    """Passes on only listed paths, with their whole body read.

    BentoML labels its metrics by path, so an unlisted path must not reach it: each would cost memory
    for good. `open_paths` need no key, as they show nothing of the model.
    """

    def __init__(
        self, app: ASGIApp, *, keys: Sequence[str], paths: Collection[str], open_paths: Collection[str]
    ) -> None:
        self._app = app
        self._keys = [key.encode() for key in keys]
        self._paths = {*paths, *open_paths}
        self._open_paths = open_paths
        self._requests_in_flight = 0
        self._bytes_in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "lifespan" or scope["path"] in PROBES:
            await self._app(scope, receive, send)
        else:
            try:
                await self._admit(Request(scope, receive), send)
            except Refusal as refusal:
                TURNED_AWAY.labels(refusal.status).inc()
                await error_response(refusal.status, str(refusal))(scope, receive, send)
            except ClientDisconnect:
                pass

    async def _admit(self, request: Request, send: Send) -> None:
        path = request.scope["path"]
        if not self._keys:
            _require_loopback(request)
        elif path not in self._open_paths:
            self._require_key(request.headers)
        if path not in self._paths:
            raise Refusal(404, "There is no such path. /docs lists the endpoints.")
        if request.method == "POST" and path not in self._open_paths:
            await self._pass_body_on(request, send)
        else:  # holds no body, so metrics can be scraped during an overload
            await self._app(request.scope, request.receive, send)

    def _require_key(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        if not any(hmac.compare_digest(offered.encode("latin-1"), key) for key in self._keys):
            raise Refusal(401, "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.")

    async def _pass_body_on(self, request: Request, send: Send) -> None:
        _check_announced_body(request.headers)
        if self._requests_in_flight >= limits.MAX_REQUESTS_IN_FLIGHT:
            raise busy()
        self._requests_in_flight += 1
        body = bytearray()
        try:
            await self._read_body(request, body)
            await self._app(request.scope, _replay(body, request.receive), send)
        finally:
            self._requests_in_flight -= 1
            self._bytes_in_flight -= len(body)

    async def _read_body(self, request: Request, body: bytearray) -> None:
        """Bytes count as they arrive, since a chunked body announces no size."""
        try:
            async with asyncio.timeout(limits.SECONDS_TO_SEND_BODY):
                async for chunk in request.stream():
                    check_limit(len(body) + len(chunk), limits.MAX_BODY_BYTES, "bytes in the body")
                    if self._bytes_in_flight + len(chunk) > limits.MAX_BYTES_IN_FLIGHT:
                        raise busy()
                    body += chunk
                    self._bytes_in_flight += len(chunk)
        except TimeoutError:
            raise Refusal(408, f"The body took over {limits.SECONDS_TO_SEND_BODY:g} s to arrive.") from None


def _require_loopback(request: Request) -> None:
    """Holds however the server was started. The Host header stops a web page that rebinds its DNS name."""
    address, _ = request.scope.get("server") or ("", None)
    if not is_loopback(address) or not is_loopback(_host_name(request.headers)):
        raise Refusal(403, f"Without an API key the service answers only at localhost. {HOW_TO_SET_A_KEY}")


def _host_name(headers: Headers) -> str:
    try:
        return urlsplit("//" + headers.get("host", "localhost")).hostname or ""
    except ValueError:
        return ""


def _check_announced_body(headers: Headers) -> None:
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(415, "A compressed body is not accepted. Use the binary form, or Parquet.")
    check_limit(int(headers.get("content-length", 0)), limits.MAX_BODY_BYTES, "bytes in the body")


def _replay(body: bytearray, afterwards: Receive) -> Receive:
    """The body, and then the server's word that the client has gone."""
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def receive() -> Message:
        return unread.pop() if unread else await afterwards()

    return receive
