"""The meter files at some paths, folders, globs and URLs, and their bytes."""

import gzip
import io
import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from glob import has_magic
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, as_location, without_credentials
from nilm_etl.sources.files import File, storage_errors
from nilm_etl.sources.tree import source_location, walk

Files = Location | Sequence[Location]

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".csv.gz")
_MAX_FILE_BYTES, _BLOCK_BYTES = 2**31, 2**20


class MeterFile(NamedTuple):
    file: File
    path: PurePosixPath  # as the user knows it, where `file.origin` follows links

    def read(self) -> bytes:
        content = self.file.read_bytes(_MAX_FILE_BYTES)
        return _gunzipped(content, self.file.origin) if self.file.suffix == ".gz" else content


def list_files(sources: Files, results: Collection[Path]) -> list[MeterFile]:
    """`results` are files that the caller will write, which may lie among the others."""
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    written = {str(path.resolve()) for path in results}
    files = [file for source in given for file in _files_at(as_location(source), written)]
    if not files:
        raise InputError("no meter file was given")
    return files


def _files_at(source: str, written: set[str]) -> list[MeterFile]:
    if source_location(source) in written:
        raise InputError(f"{source} would be replaced by a result; give another --out")
    files = [it for match in _matches(source) for it in _listed(match) if it.file.origin not in written]
    if not files:
        shown = without_credentials(source)
        raise InputError(f"{shown}: no such file, or no CSV, Parquet or xlsx file in that folder")
    return files


def _matches(source: str) -> list[str]:
    if os.path.exists(os.path.expanduser(source)) or source.startswith("http"):
        return [source]
    if "://" in source and not has_magic(source):
        return [source]
    import fsspec

    with storage_errors(without_credentials(source)):
        system, pattern = fsspec.url_to_fs(source)
        return [system.unstrip_protocol(path) for path in sorted(system.glob(pattern))]


def _listed(source: str) -> Iterator[MeterFile]:
    place = PurePosixPath(source_location(source))
    for path, file in walk(source).items():
        if path == place.name and not os.path.isdir(place):  # a file that is named is read whatever its type
            yield MeterFile(file, place)
        elif path.lower().endswith(_SUFFIXES) and not file.name.startswith("~"):
            yield MeterFile(file, place / path)


def _gunzipped(content: bytes, origin: str) -> bytes:
    whole = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while whole.write(stream.read(_BLOCK_BYTES)):
                if whole.tell() > _MAX_FILE_BYTES:
                    raise InputError(f"{origin} unpacks to more than 2 GiB; split it by meter or by month")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{origin} is not a whole gzip file: {error}") from None
    return whole.getvalue()
