"""Serving a model folder from this process, with no Bento to build first."""

import contextlib
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_serving.following import follow
from nilm_serving.settings import LOOPBACK, READINGS_FOLDER, check_lake, new_key, read_settings

_MODEL_VARIABLE = "NILM_SERVED_MODEL"
_SECONDS_TO_FINISH = 90  # enough for a body to arrive and be decoded, each at its limit
_SECONDS_TO_ANSWER_SUPERVISOR = 60  # a worker that compiles the kernels is slow to answer, and not dead
_BACKLOG = 2048  # as Uvicorn's own sockets have


def serve(
    model: Location | None = None,
    *,
    readings_model: Location | None = None,
    lake: Location | None = None,
    host: str = LOOPBACK,
    port: int = 3000,
    workers: int | None = None,
) -> None:
    """Serve a model folder, or a registry's current version, until SIGTERM or Ctrl-C.

    This is the service that `package` puts in a Bento. A registry's promotions and rollbacks are taken up
    within seconds.

    Parameters
    ----------
    model : path or URL, optional
        A model's folder, or a registry, for waveforms or for power readings. With a `lake` it may be left
        out, or be a registry that is still empty: history is served meanwhile.
    readings_model : path or URL, optional
        One for power readings, beside a `model` for waveforms.
    lake : path or URL, optional
        The lake whose history and answers are served. The default is `NILM_SERVICE_LAKE`. With no
        `NILM_API_KEY`, a key is made for this run, and printed.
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
        If the model, the lake or a setting cannot be used, `host` needs a key, or the port is taken.
    """
    settings = read_settings()
    settings.check_host(host)
    check_lake(lake := settings.service_lake if lake is None else lake)
    if model is None and readings_model is None and lake is None:
        raise InputError("there is nothing to serve: give --model, --lake or both")
    made_key = new_key() if lake is not None and not settings.keys else ""
    with (
        _worker_environment(model, readings_model, lake, made_key) as version,
        _listen(host, port) as listener,
        _stopping_quietly(),
    ):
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
        served = f"model {version}" if version else "history with no model"
        log.info("Serving %s at %s, once it has warmed up (Ctrl-C stops it)", served, _url(listener))
        if made_key:  # printed, since a log may be kept
            print(
                f"NILM_API_KEY is not set, so the sites need this key until the service stops: {made_key}",
                flush=True,
            )
        if config.workers > 1:
            Multiprocess(config, sockets=[listener]).run()
        else:
            config.load()  # now, since a running server would put Ctrl-C off until after the warm-up
            log.info("Ready")
            uvicorn.Server(config).run([listener])


def create_app() -> ASGIApp:
    """What each worker runs."""
    from bentoml import server_context
    from prometheus_client import values

    from nilm_models.model.folder import DESCRIPTION_FILE
    from nilm_serving.service import NAME, create_service

    values.ValueClass = values.get_value_class()  # the caller may have imported it before its folder was set
    from nilm_serving.api.app import take_up

    server_context.service_name = server_context.bento_name = NAME
    server_context.bento_version = "unpackaged"
    access_log = logging.getLogger("bentoml.access")
    access_log.addHandler(logging.StreamHandler(sys.stdout))
    access_log.setLevel(logging.INFO)
    access_log.propagate = False
    copy = Path(os.environ[_MODEL_VARIABLE])
    folders = (copy, copy.with_name(READINGS_FOLDER))
    stamps = {it: partial(Storage.at(it).stamps, DESCRIPTION_FILE) for it in folders}
    service, served = create_service(copy), {folder: stamp() for folder, stamp in stamps.items()}
    app = service.to_asgi()

    def changed(folder: Path, _: object) -> None:
        take_up(service.endpoints, folder)

    for folder, stamp in stamps.items():
        follow(stamp, partial(changed, folder), served[folder], copy.parent.exists)
    return app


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
def _worker_environment(
    model: Location | None, readings_model: Location | None, lake: Location | None, made_key: str
) -> Iterator[str]:
    """Yields the model's version. Workers load a copy, so one that starts later serves what the others do."""
    from nilm_models.model import load_model, load_readings_model
    from nilm_models.model.folder import load_any_model

    with tempfile.TemporaryDirectory(prefix="nilm-serve-") as folder, contextlib.ExitStack() as stack:
        copy, metrics = Path(folder, "model"), Path(folder, "metrics")
        metrics.mkdir()
        variables = {
            _MODEL_VARIABLE: str(copy),
            "PROMETHEUS_MULTIPROC_DIR": str(metrics),
            "NILM_SERVICE_LAKE": "" if lake is None else Storage.at(lake).url,
            "NILM_MADE_KEY": made_key,
        }
        before = {name: os.environ[name] for name in variables if name in os.environ}
        places = (
            (model, copy, load_any_model if readings_model is None else load_model),
            (readings_model, copy.with_name(READINGS_FOLDER), load_readings_model),
        )
        versions = [
            stack.enter_context(_kept_current(given, place, load, may_wait=lake is not None))
            for given, place, load in places
            if given is not None
        ]
        os.environ.update(variables)
        try:
            yield next(filter(None, versions), "")
        finally:
            for name in variables:
                del os.environ[name]
            os.environ.update(before)


@contextlib.contextmanager
def _kept_current(
    model: Location, copy: Path, load: Callable[[Location], Any], *, may_wait: bool
) -> Iterator[str]:
    """Copy the model, and then each version of its registry that becomes current and that loads."""
    from nilm_models.model import save_model
    from nilm_models.model.promotions import read_registry, version_folder

    def copied(folder: Location) -> str:
        loaded = load(folder)
        save_model(loaded, copy)
        return loaded.version

    def current() -> str:
        return read_registry(model).current or ""

    def take_up(version: str) -> None:
        log.info("Now serving model %s", copied(version_folder(Storage.at(model), version).url))

    if may_wait and _is_empty(Storage.at(model)):
        log.warning("%s has no model yet. The first one promoted there will be served", Storage.at(model))
        version = ""
    else:
        version = copied(model)
    is_registry, stopped = not version or bool(current()), threading.Event()
    follower = follow(current, take_up, version, lambda: is_registry and not stopped.is_set())
    try:
        yield version
    finally:
        stopped.set()
        follower.join()


def _is_empty(folder: Storage) -> bool:
    """On a disk, a missing folder is likelier a slip. An object store has no empty folders."""
    return not folder.children("") and (not folder.is_local or folder.exists(""))


@contextlib.contextmanager
def _stopping_quietly() -> Iterator[None]:
    """Uvicorn raises the signal again once it has finished, which would skip the clean-up."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        yield
