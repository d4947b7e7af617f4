"""The Prefect server that a flow reports to: the configured one, or an embedded one that stops quietly.

Prefect promises no interface for stopping its embedded server cleanly, so all such calls are in this file.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import httpx
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from nilm_etl.core.errors import InputError
from nilm_etl.core.processes import ctrl_c_deferred
from nilm_etl.core.progress import log

_STARTUP_SECONDS = 300  # the first start creates a database, which a busy machine takes over 20 s to do
_DRAIN_SECONDS = 30  # far more than a run's last logs take, yet a dead server cannot hold up the exit


@contextmanager
def running_server() -> Iterator[None]:
    """Check the configured server, or run an embedded one meanwhile."""
    if get_current_settings().api.url:
        check_server()
        yield
        return
    from prefect.server.api.server import SubprocessASGIServer

    log.info("Starting Prefect's embedded server")
    server = SubprocessASGIServer()
    with ExitStack() as clean_up:
        if threading.current_thread() is threading.main_thread():
            # By default SIGTERM skips all clean-up, and the server would run on for good.
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            clean_up.callback(signal.signal, signal.SIGTERM, before)
        clean_up.callback(server.stop)
        # Stopped with logs or events in flight, the server would print tracebacks.
        clean_up.callback(EventsWorker.drain_all, timeout=_DRAIN_SECONDS)
        clean_up.callback(APILogWorker.drain_all, timeout=_DRAIN_SECONDS)
        with ctrl_c_deferred():  # the server must live to record a run as interrupted
            server.start(timeout=_STARTUP_SECONDS)
        with temporary_settings({PREFECT_API_URL: server.api_url}):
            yield


def check_server() -> None:
    """Raise `InputError` unless the configured Prefect API answers, and lets us in."""
    if not get_current_settings().api.url:
        raise InputError("no Prefect API is configured: run `prefect server start` and set PREFECT_API_URL")
    with get_client(sync_client=True) as client:
        try:
            client.hello()  # the health check passes without a login
        except httpx.HTTPStatusError as error:
            raise InputError(
                f"the Prefect API answers {error.response.status_code}: check that PREFECT_API_URL ends "
                "in /api, and the login in PREFECT_API_AUTH_STRING or PREFECT_API_KEY"
            ) from None
        except httpx.TransportError as error:
            raise InputError(
                f"the Prefect API in PREFECT_API_URL does not answer ({type(error).__name__}): "
                "start the server, or correct the address"
            ) from None
