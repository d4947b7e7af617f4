"""The meter files at some paths, folders, globs and URLs, and their bytes."""

import gzip
import io
import os
import zlib
from collections.abc import Collection, Sequence
from glob import has_magic
from pathlib import PurePosixPath
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, as_location, one_or_many, without_credentials
from nilm_etl.sources.files import File
from nilm_etl.sources.tree import files_at, source_location

Files = Location | Sequence[Location]

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xls", ".ods", ".xml", ".csv.gz")
_NOTES = ("readme.txt", "simulated.txt")
_MAX_FILE_BYTES, _BLOCK_BYTES = 2**31, 2**20


class MeterFile(NamedTuple):
    file: File
    path: PurePosixPath  # as the user knows it, where `file.origin` follows links

    def read(self) -> bytes:
        content = self.file.read_bytes(_MAX_FILE_BYTES)
        return _gunzipped(content, self.file.origin) if self.file.suffix == ".gz" else content


def list_files(sources: Files | Sequence[MeterFile], results: Collection[Location]) -> list[MeterFile]:
    """`results` are files that the caller will write, which may lie among the others."""
    listed = (
        [it]
        if isinstance(it, MeterFile)
        else meter_files(as_location(it), files_at(as_location(it)), results)
        for it in one_or_many(sources)
    )
    files = [file for found in listed for file in found]
    if not files:
        raise InputError("no meter file was given. Name at least one file or folder")
    return files


def meter_files(source: str, listed: Sequence[File], results: Collection[Location] = ()) -> list[MeterFile]:
    """Those that may hold readings, of the files that were `listed` at one source."""
    place = PurePosixPath(source_location(source))
    written = {source_location(as_location(path)) for path in results}
    if source_location(source) in written:
        raise InputError(f"{without_credentials(source)} would be replaced by a result; give another --out")
    found = [file for file in listed if file.origin not in written]
    if [file.path for file in found] == [place.name] and not os.path.isdir(place):
        return [MeterFile(found[0], place)]  # a file that is named is read whatever its type
    is_glob = has_magic(source) and not os.path.isdir(place)
    files = [
        MeterFile(file, PurePosixPath(file.origin) if is_glob else place / file.path)
        for file in found
        if is_glob or _may_hold_readings(file.name.lower())
    ]
    if not files:
        raise InputError(
            f"{without_credentials(source)} holds no CSV, Parquet, XML or spreadsheet file. "
            "To read a file with another ending, name it"
        )
    return files


def _may_hold_readings(name: str) -> bool:
    return name.endswith(_SUFFIXES) and not name.startswith("~") and name not in _NOTES


def _gunzipped(content: bytes, origin: str) -> bytes:
    whole = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while whole.write(stream.read(_BLOCK_BYTES)):
                if whole.tell() > _MAX_FILE_BYTES:
                    raise InputError(f"{origin} unpacks to more than 2 GiB; split it by meter or by month")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{origin} is not a whole gzip file ({error}). Copy or download it again") from None
    return whole.getvalue()
