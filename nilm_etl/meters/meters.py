"""Files in, each meter's readings out."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import track
from nilm_etl.core.spill import Spill
from nilm_etl.meters.files import Files, MeterFile, list_files
from nilm_etl.meters.layouts import DUPLICATE, Contents, read_table
from nilm_etl.meters.nem12 import is_nem12, read_nem12
from nilm_etl.meters.options import MeterOptions
from nilm_etl.meters.readings import Readings, combine, contradict, shared_columns
from nilm_etl.meters.tables import parquet_table, text_table, workbook_tables
from nilm_etl.meters.vocabulary import not_a_load, unit_of
from nilm_etl.parsing.text import decoded
from nilm_etl.parsing.workbooks import is_workbook

UNNAMED = "meter"
_FILES_A_TASK = 200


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
    paths = list_files(files, results)
    spill, parts = Spill[_Part, Readings](), list[_Part]()
    unused, text_columns = Counter[str](), dict[str, None]()
    for file, found in zip(paths, _read_all(paths, options, compute or Compute()), strict=True):
        unused += found.unused
        text_columns |= dict.fromkeys(found.text_columns)
        while found.meters:
            readings = found.meters.pop(0)
            for piece in _column_meters(readings) if options.meter_per == "column" else [readings]:
                parts.append(_Part(len(parts), file.path, piece.meter))
                spill[parts[-1]] = piece
    by_meter, assumed = _by_meter(spill, options, known)
    meters = Spill[str, Readings]()
    for name, own in sorted(by_meter.items()):
        same = [replace(spill[part], meter=name) for part in own]
        if options.meter is None and (options.meter_per == "column" or not any(part.meter for part in own)):
            _check_one_meter(name, same)
        meters[name] = whole = combine(same)
        unused[DUPLICATE] += sum(len(piece.moments) for piece in same) - len(whole.moments)
    return Meters(meters, +unused, list(text_columns), assumed)


def _read_all(files: list[MeterFile], options: MeterOptions, compute: Compute) -> Iterator[Contents]:
    if len(files) <= _FILES_A_TASK:
        return (_read_file(file, options) for file in track(files, "Reading files", len(files)))
    tasks = [files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK)]
    return chain.from_iterable(compute.map(partial(_read_files, options=options), tasks, "Batches of files"))


def _read_files(files: list[MeterFile], options: MeterOptions) -> list[Contents]:
    return [_read_file(file, options) for file in files]


def _read_file(file: MeterFile, options: MeterOptions) -> Contents:
    content = file.read()
    try:
        return _read_content(content, options)
    except InputError as error:
        raise InputError(f"{file.file.origin}: {error}") from None


def _read_content(content: bytes, options: MeterOptions) -> Contents:
    if content.startswith(b"PAR1"):
        return read_table(parquet_table(content), options)
    if is_workbook(content):
        return _read_workbook(content, options)
    text = decoded(content, options.encoding)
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
