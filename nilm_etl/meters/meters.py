"""Files in, each meter's readings out."""

import io
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import fsspec
from fsspec.core import OpenFile

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import without_credentials
from nilm_etl.core.progress import track
from nilm_etl.meters.layouts import DUPLICATE, Contents, read_table
from nilm_etl.meters.nem12 import is_nem12, read_nem12
from nilm_etl.meters.options import MeterOptions
from nilm_etl.meters.readings import Readings, combine, contradict, shared_columns
from nilm_etl.meters.shelf import Shelf
from nilm_etl.meters.tables import parquet_table, text_table, workbook_tables
from nilm_etl.meters.vocabulary import not_a_load, unit_of
from nilm_etl.sources.files import storage_errors

UNNAMED = "meter"
Files = str | PathLike[str] | Sequence[str | PathLike[str]]

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".csv.gz")
_FILES_A_TASK = 200
_MAX_FILE_BYTES, _BLOCK_BYTES = 2**31, 2**20


@dataclass(frozen=True)
class Meters:
    readings: Mapping[str, Readings]
    unused: Counter[str]  # rows, by the reason
    text_columns: list[str]
    assumed: str | None  # the meter that files were taken to be, when nothing named theirs


class _Part(NamedTuple):
    """What one file or sheet holds of one meter."""

    number: int
    path: PurePosixPath
    meter: str | None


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
    shelf, parts = Shelf[_Part, Readings](), list[_Part]()
    unused, text_columns = Counter[str](), dict[str, None]()
    for file, found in zip(paths, _read_all(paths, options, compute or Compute()), strict=True):
        unused += found.unused
        text_columns |= dict.fromkeys(found.text_columns)
        while found.meters:
            readings = found.meters.pop(0)
            for piece in _column_meters(readings) if options.meter_per == "column" else [readings]:
                parts.append(_Part(len(parts), PurePosixPath(without_credentials(file.path)), piece.meter))
                shelf[parts[-1]] = piece
    by_meter, assumed = _by_meter(shelf, options, known)
    meters = Shelf[str, Readings]()
    for name, own in sorted(by_meter.items()):
        same = [replace(shelf[part], meter=name) for part in own]
        if options.meter is None and (options.meter_per == "column" or not any(part.meter for part in own)):
            _check_one_meter(name, same)
        meters[name] = whole = combine(same)
        unused[DUPLICATE] += sum(len(piece.moments) for piece in same) - len(whole.moments)
    return Meters(meters, +unused, list(text_columns), assumed)


def _list_files(sources: Sequence[str | PathLike[str]], results: Collection[Path]) -> list[OpenFile]:
    files, written = [], {path.resolve() for path in results}
    for source in sources:
        with storage_errors(without_credentials(str(source))):
            files += _files_at(str(source), written)
    if not files:
        raise InputError("no meter file was given")
    return files


def _files_at(source: str, written: set[Path]) -> list[OpenFile]:
    system, path = fsspec.url_to_fs(source)
    if system.isfile(path):
        if Path(path).resolve() in written:
            raise InputError(f"{path} would be replaced by a result; give another --out")
        found = [path]
    else:
        listed = filter(_is_table, system.find(path)) if system.isdir(path) else system.glob(path)
        found = sorted(name for name in listed if Path(name).resolve() not in written)
    if not found:
        shown = without_credentials(path)
        raise InputError(f"{shown}: no such file, or no CSV, Parquet or xlsx file in that folder")
    return [
        OpenFile(system, name, compression="gzip" if without_credentials(name).endswith(".gz") else None)
        for name in found
    ]


def _is_table(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) and not PurePosixPath(path).name.startswith((".", "~"))


def _read_all(files: list[OpenFile], options: MeterOptions, compute: Compute) -> Iterator[Contents]:
    if len(files) <= _FILES_A_TASK:
        return (_read_file(file, options) for file in track(files, "Reading files", len(files)))
    tasks = [files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK)]
    return chain.from_iterable(compute.map(partial(_read_files, options=options), tasks, "Batches of files"))


def _read_files(files: list[OpenFile], options: MeterOptions) -> list[Contents]:
    return [_read_file(file, options) for file in files]


def _read_file(file: OpenFile, options: MeterOptions) -> Contents:
    origin, content = without_credentials(file.path), io.BytesIO()
    with storage_errors(origin), file as stream:
        # In blocks, as one read would set aside the whole limit for the smallest file.
        blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
        content.writelines(islice(blocks, _MAX_FILE_BYTES // _BLOCK_BYTES + 1))
    try:
        return _read_content(content.getvalue(), options)
    except UnicodeDecodeError:
        raise InputError(f'{origin} is not UTF-8 text; save it as "CSV UTF-8", xlsx or Parquet') from None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def _read_content(content: bytes, options: MeterOptions) -> Contents:
    if len(content) > _MAX_FILE_BYTES:
        raise InputError("larger than 2 GiB; split it by meter or by month")
    if content.startswith(b"PAR1"):
        return read_table(parquet_table(content), options)
    if content.startswith(b"PK\x03\x04"):
        return _read_workbook(content, options)
    text = content.decode("utf-8-sig")
    if not text.strip():
        raise InputError("the file is empty")
    return read_nem12(text, options.timezone) if is_nem12(text) else read_table(text_table(text), options)


def _read_workbook(content: bytes, options: MeterOptions) -> Contents:
    """Sheets are one meter's months or circuits, unless they give other readings for the same times."""
    sheets = {title: read_table(table, options) for title, table in workbook_tables(content).items()}
    parts = [(title, part) for title, sheet in sheets.items() for part in sheet.meters]
    apart = options.meter is None and _disagree([part for _, part in parts if part.meter is None])
    return Contents(
        [replace(part, meter=part.meter or title) if apart else part for title, part in parts],
        sum((sheet.unused for sheet in sheets.values()), Counter[str]()),
        [name for sheet in sheets.values() for name in sheet.text_columns],
    )


def _by_meter(
    parts: Mapping[_Part, Readings], options: MeterOptions, known: Collection[str]
) -> tuple[dict[str, list[_Part]], str | None]:
    if not parts:
        raise InputError("no column is a load")
    unnamed = [part for part in parts if part.meter is None]
    per = options.meter_per or (None if options.meter else _naming(unnamed, parts, known))
    assumed = _assumed_name(known) if unnamed and per is None and options.meter is None else None
    meters: dict[str, list[_Part]] = {}
    for part in parts:
        by_place = part.path.parent.name if per == "folder" else part.path.stem
        meters.setdefault(part.meter or options.meter or assumed or by_place, []).append(part)
    return meters, assumed


def _assumed_name(known: Collection[str]) -> str:
    if len(known) > 1 and UNNAMED not in known:
        raise InputError(
            "the state has several meters, and these files name none. Give --meter or --meter-per"
        )
    return next(iter(known)) if len(known) == 1 else UNNAMED


def _naming(unnamed: list[_Part], readings: Mapping[_Part, Readings], known: Collection[str]) -> str | None:
    """Files that name no meter are one meter's, unless none of them can be the same meter as the first."""
    if len(known) > 1 and {part.path.stem for part in unnamed} & {*known} - {UNNAMED}:
        return "file"
    if not (others := [part for part in unnamed if part.path != unnamed[0].path]):
        return None
    first = readings[unnamed[0]]
    return "file" if all(are_different_meters(first, readings[part]) for part in others) else None


def are_different_meters(first: Readings, second: Readings) -> bool:
    return not shared_columns(first, second)[0] or contradict(first, second)


def _disagree(parts: list[Readings]) -> bool:
    return any(contradict(*pair) for pair in pairwise(sorted(parts, key=lambda part: part.moments[0])))


def _check_one_meter(name: str, parts: list[Readings]) -> None:
    if _disagree(parts):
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
