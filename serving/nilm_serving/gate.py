"""The outermost layer: who may call, which paths exist, and how much may be in flight."""

import asyncio
import hmac
import re
from collections.abc import Callable, Collection, Sequence
from urllib.parse import urlsplit

import anyio.to_thread
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nilm_serving import limits
from nilm_serving.limits import Refusal, busy, check_limit
from nilm_serving.metrics import TURNED_AWAY
from nilm_serving.served_lake import Caller
from nilm_serving.settings import HOW_TO_SET_A_KEY, is_loopback

PROBES = frozenset({"/livez", "/healthz", "/readyz"})
CALLER, PATH_SITE = "nilm.caller", "nilm.site"  # what the gate adds to a request's scope
NEXT_CURSOR = "X-Next-Cursor"

_SITE_PATH = re.compile(r"/sites/(?P<site>.+)/(?P<table>[a-z]+)", re.DOTALL)  # a name may hold slashes
_PROXY_HEADER = re.compile(
    r"via|cdn-loop|(x-)?forwarded(-.+)?|x-(original|envoy)-.+|.+-(real|client|connecting)-ip"
)
_NO_STORE = (b"cache-control", b"no-store")
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def error_response(status: int, message: str, **details: object) -> Response:
    return JSONResponse({"error": message, **details}, status, _ADVICE.get(status))


def needs_key() -> Refusal:
    return Refusal(401, "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.")


class Gate:
    """Passes on only listed paths, with their whole body read.

    BentoML labels its metrics by path, so an unlisted path must not reach it: each would cost memory
    for good. For that reason, and for its log, a site's name is taken out of the path.

    `keys` open everything, and once there is one, only `open_paths` need none. `made_key` opens everything
    too, but only sites need it. `find_caller` knows the keys that open certain sites.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        keys: Sequence[str],
        paths: Collection[str],
        open_paths: Collection[str],
        made_key: str = "",
        find_caller: Callable[[bytes], Caller | None] | None = None,
    ) -> None:
        self._app = app
        self._is_keyed = bool(keys)
        self._keys = [key.encode() for key in (*keys, made_key) if key]
        self._find_caller = find_caller
        self._paths = paths  # not copied, since a first model adds its examples
        self._open_paths = open_paths
        self._requests_in_flight = 0
        self._bytes_in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        else:
            send = send if scope["path"] in self._open_paths else _never_stored(send)
            try:
                await self._admit(Request(_without_site(scope), receive), send)
            except Refusal as refusal:
                TURNED_AWAY.labels(refusal.status).inc()
                await error_response(refusal.status, str(refusal))(scope, receive, send)
            except ClientDisconnect:
                pass

    async def _admit(self, request: Request, send: Send) -> None:
        path = request.scope["path"]
        if not self._is_keyed:
            _refuse_proxy(request)
            if path not in PROBES:
                _require_loopback(request)
        is_open = path in PROBES or path in self._open_paths
        if not is_open:
            await self._check_access(request)
        if request.method == "POST" and not is_open:
            await self._pass_body_on(request, send)
        else:  # holds no body, so metrics can be scraped during an overload
            await self._app(request.scope, request.receive, send)

    async def _check_access(self, request: Request) -> None:
        path = request.scope["path"]
        caller = request.scope[CALLER] = await self._caller(request.headers)
        if caller is None and (
            self._is_keyed or f"{path}/".startswith("/sites/") or "site" in request.query_params
        ):
            raise needs_key()
        if path not in self._paths:
            raise Refusal(404, "There is no such path. /docs lists the endpoints.")
        if path == "/metrics" and caller and caller.site_keys is not None:
            raise Refusal(403, "The metrics need the service's own key.")

    async def _caller(self, headers: Headers) -> Caller | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        offered = (token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")).encode(
            "latin-1"
        )
        if any(hmac.compare_digest(offered, key) for key in self._keys):
            return Caller()
        if offered and self._find_caller:
            return await anyio.to_thread.run_sync(self._find_caller, offered)
        return None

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


def _without_site(scope: Scope) -> Scope:
    if not (found := _SITE_PATH.fullmatch(scope["path"])):
        return scope
    path = f"/sites/{{site}}/{found['table']}"
    return {**scope, "path": path, "raw_path": path.encode(), PATH_SITE: found["site"]}


def _never_stored(send: Send) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), _NO_STORE]}
        await send(message)

    return sending


def _refuse_proxy(request: Request) -> None:
    """Unless it is told to, nginx adds no header. But it alone asks to close an HTTP/1.0 connection."""
    as_nginx = request.scope.get("http_version") == "1.0" and request.headers.get("connection") == "close"
    if as_nginx or any(map(_PROXY_HEADER.fullmatch, request.headers)):
        raise Refusal(
            403, f"Without an API key the service answers no call through a proxy. {HOW_TO_SET_A_KEY}"
        )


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
