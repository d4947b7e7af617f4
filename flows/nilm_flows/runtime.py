"""Running inside Prefect: on the configured server, or on an embedded one that starts and stops quietly."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler, APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from nilm_etl.errors import InputError
from nilm_etl.progress import log

Result = TypeVar("Result")

_STARTUP_SECONDS = (
    300  # the first start creates a database, and Prefect's 20 s is too short on a busy machine
)
_DRAIN_SECONDS = 30


def run_as_flow(name: str, body: Callable[[], Result]) -> Result:
    """Run `body` as a flow. It has no parameters, so Prefect never stores a URL that holds credentials."""

    @flow(name=name, persist_result=False)
    def recorded() -> Result:
        with forwarded_log():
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
        result = work()
        log.info("%s", result)
        return result

    return step()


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
        return not record.name.startswith(("prefect", "distributed"))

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
    try:
        server.start(timeout=_STARTUP_SECONDS)
        with temporary_settings({PREFECT_API_URL: server.api_url}):
            yield
    finally:
        # Stopped with logs or events in flight, the server would print tracebacks.
        APILogWorker.drain_all(timeout=_DRAIN_SECONDS)
        EventsWorker.drain_all(timeout=_DRAIN_SECONDS)
        server.stop()


def check_server() -> None:
    """Raise `InputError` unless the configured Prefect API answers."""
    from prefect.client.orchestration import get_client

    if not get_current_settings().api.url:
        raise InputError("no Prefect API is configured: run `prefect server start` and set PREFECT_API_URL")
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(f"the Prefect API in PREFECT_API_URL does not answer ({type(error).__name__})")
