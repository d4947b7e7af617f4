"""Every use of a library's private names. Each has no public equal, an upper bound, and a test."""

import asyncio
from collections.abc import Mapping
from typing import Any

import bentoml
import uvicorn.config
from bentoml._internal import configuration
from bentoml._internal.bento.build_config import BentoBuildConfig, BentoEnvSchema
from bentoml._internal.server.http.traffic import TimeoutMiddleware
from bentoml._internal.utils.analytics.usage_stats import do_not_track
from starlette.applications import Starlette
from uvicorn.protocols.http.h11_impl import H11Protocol

from nilm_serving import limits


class HeaderTimeout(H11Protocol):
    """Closes a connection that brings no request in time.

    Uvicorn's only timer starts after an answer and ends at the next byte, and no application sees a request
    before its header is whole.
    """

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive = limits.SECONDS_TO_KEEP_ALIVE  # BentoML takes no option for it
        self._close_if_idle_after(limits.SECONDS_TO_SEND_HEADER)

    def on_response_complete(self) -> None:
        # A client that was refused early reads the answer only once it has sent its body.
        seconds = limits.SECONDS_TO_SEND_BODY if self.cycle.more_body else limits.SECONDS_TO_SEND_HEADER
        self._close_if_idle_after(self.timeout_keep_alive + seconds)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _close_if_idle_after(self, seconds: float) -> None:
        self._stop_timer()
        if not self.transport.is_closing():
            self._timer = self.loop.call_later(seconds, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()


def make_header_timeout_the_default() -> None:
    """BentoML's workers configure Uvicorn themselves, and take no option for its protocol."""
    uvicorn.config.HTTP_PROTOCOLS["auto"] = f"{__name__}:{HeaderTimeout.__name__}"


def remove_timeout(app: Starlette) -> None:
    """BentoML's timeout holds each finished request for a minute, and no setting turns it off."""
    app.user_middleware = [each for each in app.user_middleware if each.cls is not TimeoutMiddleware]


def reread_telemetry_setting() -> None:
    """`bentoml serve` reads it before this package can turn telemetry off."""
    do_not_track.cache_clear()


def build_unsaved(version: str, environment: Mapping[str, str], **options: Any) -> bentoml.Bento:
    """`bentoml.build` saves at once, so an earlier Bento would have to go before its replacement exists."""
    # BentoML would install uv into the user's environment to lock requirements that are pinned already.
    configuration.get_uv_command = list
    envs = [BentoEnvSchema(name, value) for name, value in environment.items()]
    return bentoml.Bento.create(BentoBuildConfig(envs=envs, **options), version=version)
