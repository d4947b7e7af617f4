"""Running plain functions as the steps of a Prefect flow."""

import logging
import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import APILogHandler

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import without_credentials
from nilm_etl.core.processes import own_this_process
from nilm_etl.core.progress import log
from nilm_flows.prefect_server import running_server

Steps = Mapping[str, Callable[[], Any]]


def run_as_flow(name: str, steps: Steps) -> dict[str, Any]:
    """Run the steps as a new flow, and return their results by name.

    The flow has no parameters, so Prefect never stores a URL that holds credentials.
    """

    @flow(name=name, persist_result=False)
    def recorded() -> dict[str, Any]:
        return run_steps(steps, summary_key=name)

    with _silent_console(), running_server():
        return recorded()


def run_steps(
    steps: Steps,
    *,
    summary_key: str,
    headline: str | None = None,
    keep_going: bool = False,
    **task_options: Any,
) -> dict[str, Any]:
    """Run each step as a task of the current flow, and show the results as a table in Prefect's UI.

    The result of the step named in `headline` stands first, a row for each of its lines.
    With `keep_going`, a step's error is raised only once the later steps have run.
    """
    if "PREFECT__FLOW_RUN_ID" in os.environ:  # a worker has started this process for the run
        own_this_process()
    results: dict[str, Any] = dict.fromkeys(steps, "Did not finish: see the log.")
    errors = []
    say = log.info if len(steps) > 1 else log.debug  # a single command prints its own result
    with _forwarded_log():
        try:
            for number, (name, work) in enumerate(steps.items(), start=1):
                say("\n[%d/%d] %s", number, len(steps), name.capitalize())
                try:
                    results[name] = _run_task(name, work, task_options)
                    say("%s", results[name])
                except Exception as error:
                    errors.append(error)
                    if not keep_going:
                        break
        finally:
            _publish_summary(summary_key, results, headline)
    if errors:
        raise errors[0]
    return results


def _publish_summary(key: str, results: dict[str, Any], headline: str | None) -> None:
    """A table, unlike Markdown, keeps users' names as text."""
    rows = [(headline, line) for line in str(results[headline]).splitlines()] if headline else []
    rows += [(name, str(result)) for name, result in results.items() if name != headline]
    create_table_artifact([{"step": name, "result": result} for name, result in rows], key=key)


def _run_task(name: str, work: Callable[[], Any], options: dict[str, Any]) -> Any:
    """The lake's ledger makes work incremental, so Prefect caches nothing."""

    @task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retry_condition_fn=_may_pass_next_time,
        **options,
    )
    def step() -> Any:
        with _errors_without_credentials():
            return work()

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


@contextmanager
def _forwarded_log() -> Iterator[None]:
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
