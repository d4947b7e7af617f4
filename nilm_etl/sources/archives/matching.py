"""Finding an archive's files in a source."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nilm_etl.core.errors import InputError
from nilm_etl.sources.files import File
from nilm_etl.sources.tree import Tree


def named(tree: Tree, pattern: re.Pattern[str]) -> list[tuple[File, re.Match[str]]]:
    return [(file, match) for file in tree.values() if (match := pattern.fullmatch(file.name))]


def take(tree: Tree, pattern: re.Pattern[str]) -> list[tuple[File, re.Match[str]]]:
    """Remove the files whose names fit from the tree."""
    return [(tree.pop(file.path), match) for file, match in named(tree, pattern)]


def nearest(candidates: Sequence[File], file: File) -> File | None:
    """The metadata that shares most folders with this file, since a source may hold several copies."""
    return max(candidates, key=lambda it: len(posixpath.commonpath([it.path, file.path])), default=None)


@contextmanager
def metadata_errors(file: File, archive: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{file.origin} is not laid out as {archive} publishes it: {cause}. Download it again"
        ) from None
