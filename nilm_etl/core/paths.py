"""Paths and URLs as users give them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from nilm_etl.core.errors import InputError

Location = str | os.PathLike[str]

# `Path("s3://bucket")` keeps only one of the slashes. A scheme has two letters or more, unlike a drive.
_SCHEME = re.compile(r"([a-z][a-z0-9+]+):/+", re.IGNORECASE)
Other = TypeVar("Other")


def as_location(location: Location) -> str:
    """The path or URL as text, with the slash that `pathlib` drops from a URL put back."""
    text = os.fspath(location)
    scheme = _SCHEME.match(text)
    return f"{scheme[1]}://{text[scheme.end() :]}" if scheme and "://" not in text else text


def local_path(location: Location, what: str) -> Path:
    """A path on this machine. Raises InputError for a URL, with `what` naming the thing that lies there."""
    text = as_location(location)
    if _SCHEME.match(text):
        raise InputError(f"{what} must be a local path, and {without_credentials(text)} is a URL")
    return Path(text).expanduser()


def without_credentials(text: str) -> str:
    """Drop the user, password and query string from every URL in the text."""
    if "://" not in text or ("@" not in text and "?" not in text):
        return text
    text = re.sub(r"(?<=://)(?:[^/\s]*|[^/\s:@]*:(?!:|\d{2,5}/)[^@\s]*)@", "", text)
    return re.sub(r"(://[^\s?]*)\?\S*?(?=::|['\"\s]|$)", r"\1", text)


def as_text(path: str) -> str:
    """A file's name may hold bytes that are no text, which Parquet could not store."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def one_or_many(given: Location | Iterable[Location | Other]) -> list[Location | Other]:
    """A lone path or URL, or several things, as a list."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def in_one_request(filesystem: Any) -> dict[str, int]:
    """Options for `cat_file`. s3fs would first ask for the size, to see whether to fetch in pieces."""
    return {"max_concurrency": 1} if "s3" in filesystem.protocol else {}
