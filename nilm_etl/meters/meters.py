"""Files in, each meter's readings out."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path, PurePosixPath

import fsspec
from fsspec.core import OpenFile

from nilm_etl.compute import Compute
from nilm_etl.errors import InputError
from nilm_etl.meters.layouts import DUPLICATE, Contents, read_table
from nilm_etl.meters.nem12 import is_nem12, read_nem12
from nilm_etl.meters.options import MeterOptions
from nilm_etl.meters.readings import Readings, combine, contradict, shared_columns
from nilm_etl.meters.tables import parquet_table, text_table, workbook_tables
from nilm_etl.meters.vocabulary import not_a_load, unit_of

UNNAMED = "meter"
Files = str | PathLike[str] | Sequence[str | PathLike[str]]

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".csv.gz")
_FILES_A_TASK = 200
_MAX_FILE_BYTES = 2**31


@dataclass(frozen=True)
class Meters:
    readings: dict[str, Readings]
    unused: Counter[str]  # rows, by the reason
    text_columns: list[str]
    assumed: str | None  # the meter that files were taken to be, when nothing named theirs


def read_meters(
    files: Files,
    options: MeterOptions | None = None,
    *,
    known: Collection[str] = (),
    results: Collection[Path] = (),
    compute: Compute | None = None,
) -> Meters:
    """Read files, folders and fsspec URLs.

    `known` names the meters that earlier runs have seen. `results` are files that the caller will write.
    """
    options = options or MeterOptions()
    paths = _list_files([files] if isinstance(files, str | PathLike) else files, results)
    tasks = [paths[start : start + _FILES_A_TASK] for start in range(0, len(paths), _FILES_A_TASK)]
    batches = (compute or Compute()).map(partial(_read_files, options=options), tasks, "Reading files")
    contents = [found for batch in batches for found in batch]
    unused = sum((found.unused for found in contents), Counter[str]())
    parts = [
        (PurePosixPath(file.path), part)
        for file, found in zip(paths, contents, strict=True)
        for part in found.meters
    ]
    by_meter, assumed = _by_meter(parts, options, known)
    readings = {name: combine(same) for name, same in sorted(by_meter.items())}
    if options.meter_per != "column":
        kept = sum(len(meter.moments) for meter in readings.values())
        unused[DUPLICATE] += sum(len(part.moments) for _, part in parts) - kept
    text_columns = dict.fromkeys(name for found in contents for name in found.text_columns)
    return Meters(readings, +unused, list(text_columns), assumed)


def _list_files(sources: Sequence[str | PathLike[str]], results: Collection[Path]) -> list[OpenFile]:
    files, written = [], {path.resolve() for path in results}
    for source in sources:
        system, path = fsspec.url_to_fs(str(source))
        if system.isfile(path):
            if Path(path).resolve() in written:
                raise InputError(f"{path} would be replaced by a result; give another --out")
            found = [path]
        else:
            listed = filter(_is_table, system.find(path)) if system.isdir(path) else system.glob(path)
            found = sorted(name for name in listed if Path(name).resolve() not in written)
        if not found:
            raise InputError(f"{path}: no such file, or no CSV, Parquet or xlsx file in that folder")
        files += [
            OpenFile(system, name, compression="gzip" if name.endswith(".gz") else None) for name in found
        ]
    if not files:
        raise InputError("no meter file was given")
    return files


def _is_table(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) and not PurePosixPath(path).name.startswith((".", "~"))


def _read_files(files: list[OpenFile], options: MeterOptions) -> list[Contents]:
    contents = []
    for file in files:
        try:
            with file as stream:
                contents.append(_read_content(stream.read(_MAX_FILE_BYTES + 1), options))
        except (InputError, EOFError) as error:
            raise InputError(f"{file.path}: {error}") from None
    return contents


def _read_content(content: bytes, options: MeterOptions) -> Contents:
    if len(content) > _MAX_FILE_BYTES:
        raise InputError("larger than 2 GiB; split it by meter or by month")
    if content.startswith(b"PAR1"):
        return read_table(parquet_table(content), options)
    if content.startswith(b"PK\x03\x04"):
        sheets = [read_table(table, options) for table in workbook_tables(content)]
        return Contents(
            [part for sheet in sheets for part in sheet.meters],
            sum((sheet.unused for sheet in sheets), Counter[str]()),
            [name for sheet in sheets for name in sheet.text_columns],
        )
    text = content.decode("utf-8-sig", errors="replace")
    if not text.strip():
        raise InputError("the file is empty")
    return read_nem12(text, options.timezone) if is_nem12(text) else read_table(text_table(text), options)


def _by_meter(
    parts: list[tuple[PurePosixPath, Readings]], options: MeterOptions, known: Collection[str]
) -> tuple[dict[str, list[Readings]], str | None]:
    unnamed = [(path, part) for path, part in parts if part.meter is None]
    per = options.meter_per or (None if options.meter else _naming(unnamed, known))
    assumed = _assumed_name(known) if unnamed and per is None and options.meter is None else None
    meters: dict[str, list[Readings]] = {}
    for path, part in parts:
        for piece in _column_meters(part) if per == "column" else [part]:
            by_place = path.parent.name if per == "folder" else path.stem
            name = piece.meter or options.meter or assumed or by_place
            meters.setdefault(name, []).append(replace(piece, meter=name))
    if not meters:
        raise InputError("no column is a load")
    if options.meter is None:
        for name in meters.keys() - {part.meter for _, part in parts}:
            _check_one_meter(name, meters[name])
    return meters, assumed


def _assumed_name(known: Collection[str]) -> str:
    if len(known) > 1 and UNNAMED not in known:
        raise InputError(
            "the state has several meters, and these files name none. Give --meter or --meter-per"
        )
    return next(iter(known)) if len(known) == 1 else UNNAMED


def _naming(unnamed: list[tuple[PurePosixPath, Readings]], known: Collection[str]) -> str | None:
    """Files that name no meter are one meter's, unless none of them can be the same meter as the first."""
    if len(known) > 1 and {path.stem for path, _ in unnamed} & {*known} - {UNNAMED}:
        return "file"
    others = [part for path, part in unnamed if path != unnamed[0][0]]
    return "file" if others and all(are_different_meters(unnamed[0][1], part) for part in others) else None


def are_different_meters(first: Readings, second: Readings) -> bool:
    return not shared_columns(first, second)[0] or contradict(first, second)


def _check_one_meter(name: str, parts: list[Readings]) -> None:
    by_start = sorted(parts, key=lambda part: part.moments[0])
    if any(map(contradict, by_start, by_start[1:])):
        raise InputError(
            f"files taken for one meter, {name!r}, give different readings for the same times. If they "
            "are different meters, give --meter-per file or --meter-per folder; if later files correct "
            "earlier ones, give --meter NAME"
        )


def _column_meters(part: Readings) -> list[Readings]:
    units = {name: part.units.get(name) or unit_of(name) for name in part.names}
    return [
        replace(
            part,
            meter=name if part.meter is None else f"{part.meter} {name}",
            names=("load",),
            values=part.values[:, [at]],
            units={"load": unit} if unit else {},
        )
        for at, (name, unit) in enumerate(units.items())
        if not not_a_load(name, unit)
    ]
