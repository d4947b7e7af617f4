"""What goes wrong around a lake, on a disk and on an object store alike."""

import errno
from contextlib import contextmanager
from itertools import count

import pytest

from nilm_etl.core.lock import LOCK
from nilm_etl.core.storage import Storage

WRITES = ("put", "writing", "create")
CHANGES = (*WRITES, "move", "remove", "remove_folder", "flush")


class Killed(BaseException):
    pass


@contextmanager
def failing(calls, after, error):
    """Let `after` of these storage calls happen, and no more. The lock is spared, as it would expire."""
    made = count()

    def mortal(real):
        def call(storage, name, *arguments):
            if name != LOCK and next(made) >= after:
                raise error
            return real(storage, name, *arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for call in calls:
            patch.setattr(Storage, call, mortal(getattr(Storage, call)))
        yield


def killed(after):
    return failing(CHANGES, after, Killed())


def killed_at_commit():
    return failing(["create"], 0, Killed())


def full_disk(after):
    return failing(WRITES, after, OSError(errno.ENOSPC, "No space left on device"))


def snapshot(storage, folder=""):
    return {name: storage.read(name) for name in storage.files(folder) if not name.endswith(LOCK)}


def flipped(content, place=0.5):
    at = min(int(len(content) * place), len(content) - 1)
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
