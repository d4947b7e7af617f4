"""Running inside Prefect: on the configured server, or on an embedded one that starts and stops quietly."""

import logging
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler, APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import without_credentials
from nilm_etl.core.progress import log

Result = TypeVar("Result")

# The first start creates a database, and Prefect's 20 s is too short on a busy machine.
_STARTUP_SECONDS = 300
_DRAIN_SECONDS = 30


def run_as_flow(name: str, body: Callable[[], Result]) -> Result:
    """Run `body` as a flow. It has no parameters, so Prefect never stores a URL that holds credentials."""

    @flow(name=name, persist_result=False)
    def recorded() -> Result:
        with forwarded_log(), _errors_without_credentials():
            return body()

    with _silent_console(), _server():
        return recorded()


def run_task(
    name: str,
    work: Callable[[], Result],
    *,
    retries: int = 0,
    delay_seconds: float = 0,
    timeout_seconds: float | None = None,
) -> Result:
    """One coarse step. The lake's ledger makes work incremental, so Prefect caches nothing."""

    @task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=retries,
        retry_delay_seconds=delay_seconds,
        timeout_seconds=timeout_seconds,
        retry_condition_fn=_may_pass_next_time,
    )
    def step() -> Result:
        with _errors_without_credentials():
            result = work()
        log.info("%s", result)
        return result

    return step()


@contextmanager
def _errors_without_credentials() -> Iterator[None]:
    """Prefect stores an error's text, repr and causes, where a client library puts its URL and headers."""
    try:
        yield
    except Exception as error:
        if "://" not in "".join([repr(error), *traceback.format_exception(error)]):
            raise
        kind = InputError if isinstance(error, InputError) else OSError
        message = str(error) if isinstance(error, kind) else f"{type(error).__name__}: {error}"
        raise kind(without_credentials(message)).with_traceback(error.__traceback__) from None


def _may_pass_next_time(task: Any, task_run: Any, state: Any) -> bool:
    return not isinstance(state.result(raise_on_failure=False), InputError)


def publish_summary(key: str, results: dict[str, object]) -> None:
    """Show each step's result in Prefect's UI. A table, unlike Markdown, keeps users' names as text."""
    create_table_artifact(
        [{"step": step, "result": str(result)} for step, result in results.items()], key=key
    )


@contextmanager
def forwarded_log() -> Iterator[None]:
    """Send our progress lines to the flow run's log."""
    handler, level = APILogHandler(), log.level
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def _silent_console() -> Iterator[None]:
    """Errors reach the caller as exceptions; Prefect would print each of them again, with a traceback."""

    def ours(record: logging.LogRecord) -> bool:
        return not record.name.startswith(("prefect", "distributed", "EventsWorker", "APILogWorker"))

    consoles = [handler for handler in logging.getLogger().handlers if handler.name == "console"]
    for console in consoles:
        console.addFilter(ours)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(ours)


@contextmanager
def _server() -> Iterator[None]:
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
        with _children_deaf_to_ctrl_c():
            server.start(timeout=_STARTUP_SECONDS)
        with temporary_settings({PREFECT_API_URL: server.api_url}):
            yield


@contextmanager
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """A terminal interrupts every process, but the server must live to record the run as interrupted."""
    with ExitStack() as restore:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            restore.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def check_server() -> None:
    """Raise `InputError` unless the configured Prefect API answers, and lets us in."""
    import httpx
    from prefect.client.orchestration import get_client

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
                f"the Prefect API in PREFECT_API_URL does not answer ({type(error).__name__})"
            ) from None
