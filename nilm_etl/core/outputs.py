"""A command replaces only what it can tell is its own earlier output, and finds out before it starts work."""

import json
import posixpath
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import IO

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage

# Tells from a file's content whether we wrote it. One that raises ValueError says no.
Recogniser = Callable[[IO[bytes]], bool]

_HEAD_BYTES = 2**16  # holds any title of ours
_FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    ".csv": "CSV",
    **dict.fromkeys((".tsv", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".html", ".gz", ".zip"), "another"),
}


def parquet_with(*columns: str) -> Recogniser:
    def recognise(file: IO[bytes]) -> bool:
        import pyarrow.parquet as pq

        try:
            return set(columns) <= set(pq.read_schema(file).names)
        except OSError:  # how Arrow reports a footer that it cannot parse
            return False

    return recognise


def json_with(*keys: str) -> Recogniser:
    return lambda file: isinstance(content := json.load(file), dict) and set(keys) <= set(content)


def page_titled(start: str) -> Recogniser:
    return lambda file: f"<title>{start}".encode() in file.read(_HEAD_BYTES)


def check_file(location: Location, recognise: Recogniser, format: str | None = None) -> tuple[Storage, str]:
    """The folder and name of a file that may be written.

    Raises InputError if something else is there, or the name promises another format.
    """
    folder, name = Storage.of_file(location)
    _check_is_folder(folder)
    _check(folder, name, recognise)
    stem, suffix = posixpath.splitext(name)
    if format and _FORMATS.get(suffix.lower(), format) != format:
        raise InputError(f"{name} would hold {format}, despite its name: call it {stem}.{format.lower()}")
    return folder, name


def check_folder(location: Location, outputs: Mapping[str, Recogniser]) -> Storage:
    """A folder in which `outputs` may be written. Raises InputError if one of them is someone else's.

    A name may lie in a subfolder, and its last part may hold `*`. Files of other names do not matter.
    """
    folder = Storage.at(location)
    _check_is_folder(folder)
    for pattern, recognise in outputs.items():
        parent, last = posixpath.split(pattern)
        _check_is_folder(folder.folder(parent) if parent else folder)
        names = (
            [name for name in folder.children(parent) if fnmatchcase(name, last)] if "*" in last else [last]
        )
        for name in names:
            _check(folder, posixpath.join(parent, name), recognise)
    return folder


def _check_is_folder(folder: Storage) -> None:
    if folder.type_of("") == "file":
        raise InputError(f"{folder} is a file, where a folder is needed: write elsewhere")
    # On a disk, a file anywhere above the folder keeps it from being made.
    if folder.is_local and not folder.exists(""):
        _check_is_folder(Storage(posixpath.dirname(folder.url)))


def _check(folder: Storage, name: str, recognise: Recogniser) -> None:
    found, path = folder.type_of(name), folder.folder(name)
    if found == "directory":
        raise InputError(f"{path} is a folder, where a file is to be written: move it, or write elsewhere")
    if found is None:
        return
    with folder.filesystem.open(folder.path(name)) as file:
        if not file.read(1):  # as `mktemp` leaves it, with nothing to lose
            return
        file.seek(0)
        try:
            ours = recognise(file)
        except ValueError:
            ours = False
    if not ours:
        raise InputError(
            f"{path} is not an earlier output of this command, which will not overwrite it: "
            "move it, or write elsewhere"
        )
