"""Serving a model folder from this process, with no Bento to build first."""

import contextlib
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import log
from nilm_serving.settings import LOOPBACK, read_settings

_MODEL_VARIABLE = "NILM_SERVED_MODEL"
_SECONDS_TO_FINISH = 90  # enough for a body to arrive and be decoded, each at its limit
_SECONDS_TO_ANSWER_SUPERVISOR = 60  # a worker that compiles the kernels is slow to answer, and not dead
_BACKLOG = 2048  # as Uvicorn's own sockets have


def serve(model: Location, *, host: str = LOOPBACK, port: int = 3000, workers: int | None = None) -> None:
    """Serve a model folder, or a registry's current version, until SIGTERM or Ctrl-C.

    This is the service that `package` puts in a Bento.

    Parameters
    ----------
    model : path or URL
        A model's folder, or a registry.
    host : str
        The address to listen on. Any but loopback needs `NILM_API_KEY`.
    port : int
        The TCP port. 0 takes any free one.
    workers : int, optional
        Worker processes, each using one core. The default is `NILM_SERVICE_WORKERS`, or 1.
        Several are spawned, so a script that asks for them needs a `__main__` guard.

    Raises
    ------
    InputError
        If the model or a setting cannot be used, `host` needs a key, or the port is taken.
    """
    settings = read_settings()
    settings.check_host(host)
    with _worker_environment(model) as version, _listen(host, port) as listener, _stopping_quietly():
        config = uvicorn.Config(
            f"{__name__}:create_app",
            factory=True,
            http="nilm_serving.internals:HeaderTimeout",  # by name, so that only workers import BentoML
            lifespan="on",
            workers=workers or settings.service_workers,
            log_level="warning",
            server_header=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
            timeout_worker_healthcheck=_SECONDS_TO_ANSWER_SUPERVISOR,
        )
        log.info("Serving model %s at %s (Ctrl-C stops it)", version, _url(listener))
        if config.workers > 1:
            Multiprocess(config, sockets=[listener]).run()
        else:
            uvicorn.Server(config).run([listener])


def create_app() -> ASGIApp:
    """What each worker runs."""
    from bentoml import server_context
    from prometheus_client import values

    from nilm_serving.service import NAME, create_service

    values.ValueClass = values.get_value_class()  # the caller may have imported it before its folder was set
    server_context.service_name = server_context.bento_name = NAME
    server_context.bento_version = "unpackaged"
    access_log = logging.getLogger("bentoml.access")
    access_log.addHandler(logging.StreamHandler(sys.stdout))
    access_log.setLevel(logging.INFO)
    access_log.propagate = False
    return create_service(Path(os.environ[_MODEL_VARIABLE])).to_asgi()


def _listen(host: str, port: int) -> socket.socket:
    """Listening starts before the warm-up, so an early call waits for its answer and is not refused."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InputError(f"Cannot listen on {host} port {port}: {error.strerror}") from None
    # Without this each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.contextmanager
def _worker_environment(model: Location) -> Iterator[str]:
    """Yields the model's version. Workers load a copy, so one that starts later serves that version too."""
    with tempfile.TemporaryDirectory(prefix="nilm-serve-") as folder:
        copy, metrics = Path(folder, "model"), Path(folder, "metrics")
        version = _copy_model(model, copy)
        metrics.mkdir()
        os.environ.update({_MODEL_VARIABLE: str(copy), "PROMETHEUS_MULTIPROC_DIR": str(metrics)})
        try:
            yield version
        finally:
            del os.environ[_MODEL_VARIABLE], os.environ["PROMETHEUS_MULTIPROC_DIR"]


def _copy_model(model: Location, copy: Path) -> str:
    from nilm_models.model import load_model, save_model

    loaded = load_model(model)
    save_model(loaded, copy)
    return loaded.version


@contextlib.contextmanager
def _stopping_quietly() -> Iterator[None]:
    """Uvicorn raises the signal again once it has finished, which would skip the clean-up."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        yield
