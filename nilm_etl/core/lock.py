"""One run at a time writes a folder. The others wait or refuse, but not for a run that has died."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from uuid import uuid4

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage

LOCK = ".lock"
HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 30.0


def exclusive(storage: Storage, *, wait: bool = True) -> AbstractContextManager[None]:
    """Hold a folder's lock, making the folder if need be. Unless told to `wait`, refuse a folder in use."""
    return _file_lock(storage, wait) if storage.is_local else _lease(storage, wait)


def _meet_holder(storage: Storage, wait: bool) -> None:
    if not wait:
        raise InputError(f"another run is using {storage}: wait for it, or write elsewhere") from None
    log.info("Waiting for another run that is writing %s", storage)


@contextmanager
def _file_lock(storage: Storage, wait: bool) -> Iterator[None]:
    """The operating system releases this lock when its holder dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(storage.path(LOCK))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        _meet_holder(storage, wait)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(storage: Storage, wait: bool) -> Iterator[None]:
    """An object that its holder keeps rewriting. If a stalled holder wakes, the ledger refuses its commit."""
    holder = {"run": uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}
    _acquire(storage, holder, wait)
    released = threading.Event()
    heart = threading.Thread(target=_beat, args=(storage, holder, released), daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        if _is_held_by(storage, holder):
            storage.remove(LOCK)


def _acquire(storage: Storage, holder: dict[str, object], wait: bool) -> None:
    while True:
        try:
            return storage.create(LOCK, json.dumps(holder).encode())
        except FileExistsError:
            if _is_held_by(storage, holder):  # the store took the write, lost its answer, and was asked again
                return None
            _outwait_holder(storage, wait)


def _outwait_holder(storage: Storage, wait: bool) -> None:
    """Return once the lock is gone. Only this machine's clock is read, so clocks need not agree."""
    seen, since, beats = None, time.monotonic(), 0
    while (current := _read(storage)) is not None:
        if current != seen:
            seen, since, beats = current, time.monotonic(), beats + 1
            if beats == 2:  # only a second beat shows that the holder lives
                _meet_holder(storage, wait)
        if time.monotonic() - since > LEASE_SECONDS or _has_died_here(current):
            storage.remove(LOCK)
            return
        time.sleep(HEARTBEAT_SECONDS / 4)


def _has_died_here(holder: dict[str, object]) -> bool:
    import psutil

    return holder["host"] == socket.gethostname() and not psutil.pid_exists(holder["pid"])


def _beat(storage: Storage, holder: dict[str, object], released: threading.Event) -> None:
    for beat in count():
        if released.wait(HEARTBEAT_SECONDS):
            return
        with suppress(OSError):  # the next beat tries again
            if _is_held_by(storage, holder):
                storage.write(LOCK, json.dumps({**holder, "beat": beat}).encode())


def _is_held_by(storage: Storage, holder: dict[str, object]) -> bool:
    return (_read(storage) or {}).get("run") == holder["run"]


def _read(storage: Storage) -> dict[str, object] | None:
    try:
        return json.loads(storage.read(LOCK))
    except FileNotFoundError:
        return None
