"""Files in, each meter's readings out."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, chain, pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from nilm_etl.batch.problems import Problem
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import track
from nilm_etl.core.spill import Spill
from nilm_etl.meters.files import Files, MeterFile, list_files
from nilm_etl.meters.large_parquet import read_in_piles
from nilm_etl.meters.loads.restated import once_at_each_interval
from nilm_etl.meters.readings.losses import NoReadingsError
from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.readings.readings import Readings, combine, contradict, shared_columns
from nilm_etl.meters.readings.renamed import under_earlier_names
from nilm_etl.meters.readings.steps import usual_step
from nilm_etl.meters.tables.cells import parquet_table, sheet_table, text_table
from nilm_etl.meters.tables.green_button import green_button_table
from nilm_etl.meters.tables.layouts import Contents, read_table
from nilm_etl.meters.tables.nem12 import is_nem12, read_nem12
from nilm_etl.meters.tables.repeats import DUPLICATE
from nilm_etl.meters.vocabulary.names import label_denies_load, unit_of
from nilm_etl.parsing.text import decoded
from nilm_etl.parsing.workbooks import is_workbook, read_workbook

UNNAMED = "meter"
_FILES_A_TASK = 200


@dataclass(frozen=True)
class Meters:
    """What some files held.

    Parameters
    ----------
    readings : mapping
        Each meter's `Readings`, by its name. They wait on disk until they are asked for.
    unused : Counter
        The rows that were left out, by the reason.
    text_columns : list of str
        The columns that hold no numbers.
    assumed : str or None
        The meter that files were taken to be, when nothing named theirs.
    notes : list of str
        Sentences on what else was left out.
    set_aside : list of Problem
        Files that could not be read, and why.
    """

    readings: Mapping[str, Readings]
    unused: Counter[str]
    text_columns: list[str]
    assumed: str | None
    notes: list[str] = field(default_factory=list)
    set_aside: list[Problem] = field(default_factory=list)


class _FilePart(NamedTuple):
    """What one file or sheet holds of one meter."""

    number: int
    path: PurePosixPath
    meter: str | None


def read_meters(
    files: Files | Sequence[MeterFile],
    options: MeterOptions | None = None,
    *,
    known: Collection[str] = (),
    results: Collection[Location] = (),
    compute: Compute | None = None,
    keep_going: bool = False,
) -> Meters:
    """Read meter exports.

    Parameters
    ----------
    files : path, URL or a sequence of them
        Files, folders, zips and globs.
    options : MeterOptions, optional
        What the files leave open.
    known : collection of str
        The meters that earlier runs have seen.
    results : collection of paths or URLs
        Files that the caller will write, which are not read.
    compute : Compute, optional
        Where more than 200 files are read.
    keep_going : bool
        Set aside the files that cannot be read, if any other can.

    Returns
    -------
    Meters

    Raises
    ------
    InputError
        If a file cannot be read, or more than a few per cent of its readings would be lost.
    """
    options = options or MeterOptions()
    paths = list_files(files, results)
    spill, parts, steps = Spill[_FilePart, Readings](), list[_FilePart](), set()
    unused, text_columns, notes = Counter[str](), dict[str, None](), dict[str, None]()
    set_aside = list[Problem]()
    for file, found in _read_all(paths, options, compute or Compute()):
        if isinstance(found, InputError):
            if not keep_going or len(set_aside) + 1 == len(paths):
                raise found
            set_aside.append(Problem(file.file.origin, str(found)))
            continue
        unused += found.unused
        text_columns |= dict.fromkeys(found.text_columns)
        notes |= dict.fromkeys(found.notes)
        while found.meters:
            readings = found.meters.pop(0)
            steps.add(usual_step(readings.moments[:100]))
            for piece in _column_meters(readings) if options.meter_per == "column" else [readings]:
                parts.append(_FilePart(len(parts), file.path, piece.meter))
                spill[parts[-1]] = piece
    if len(steps) > 1 and len(parts) <= _FILES_A_TASK and options.meter_per is None:
        counted_once = once_at_each_interval([spill[part] for part in parts], unused)
        spill = Spill()
        for part, readings in zip(parts, counted_once, strict=True):
            if len(readings.moments):
                spill[part] = readings
    by_meter, assumed = _by_meter(spill, options, known)
    meters = Spill[str, Readings]()
    for name, own in sorted(by_meter.items()):
        same = list(accumulate((replace(spill[part], meter=name) for part in own), under_earlier_names))
        if options.meter is None and (options.meter_per == "column" or not any(part.meter for part in own)):
            _check_one_meter(name, same)
        meters[name] = whole = combine(same)
        unused[DUPLICATE] += sum(len(piece.moments) for piece in same) - len(whole.moments)
    return Meters(meters, +unused, list(text_columns), assumed, list(notes), set_aside)


def _read_all(
    files: list[MeterFile], options: MeterOptions, compute: Compute
) -> Iterator[tuple[MeterFile, Contents | InputError]]:
    if len(files) <= _FILES_A_TASK:
        each = track(files, "Reading files", len(files))
        return ((file, found) for file in each for found in _read_file(file, options))
    tasks = [files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK)]
    return chain.from_iterable(compute.map(partial(_read_files, options=options), tasks, "Batches of files"))


def _read_files(
    files: list[MeterFile], options: MeterOptions
) -> list[tuple[MeterFile, Contents | InputError]]:
    return [(file, found) for file in files for found in _read_file(file, options)]


def _read_file(file: MeterFile, options: MeterOptions) -> Iterator[Contents | InputError]:
    try:
        yield from _contents_of(file, options)
    except InputError as error:
        yield error


def _contents_of(file: MeterFile, options: MeterOptions) -> Iterator[Contents]:
    piles = read_in_piles(file, options)
    content = b"" if piles else file.read()
    try:
        yield from piles or [_read_content(content, options)]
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
    if text.lstrip().startswith("<"):
        return read_table(green_button_table(text), options)
    return read_nem12(text, options.timezone) if is_nem12(text) else read_table(text_table(text), options)


def _read_workbook(content: bytes, options: MeterOptions) -> Contents:
    """Sheets are one meter's months or circuits, unless they give other readings for the same times."""
    sheets, faults = {}, []
    for title, rows in read_workbook(content).items():
        try:
            sheets[title] = read_table(sheet_table(rows), options)
        except NoReadingsError as error:
            faults.append(error)
    if not sheets:
        raise faults[0] if faults else InputError("the workbook has no sheet")
    unused = sum((sheet.unused for sheet in sheets.values()), Counter[str]())
    notes = [note for sheet in sheets.values() for note in sheet.notes]
    parts = [(title, part) for title, sheet in sheets.items() for part in sheet.meters]
    reasons = {title: _why_not_read(title, sheet) for title, sheet in sheets.items()}
    # A sheet called "Export" may be all that there is, or the first months of it.
    if not all(reasons.values()) and any(_overlap(part, other) for (_, part), (_, other) in pairwise(parts)):
        notes += [f"Sheet {title!r} is left out: {why}." for title, why in reasons.items() if why]
        parts = [(title, part) for title, part in parts if not reasons[title]]
    counted_once = zip(parts, once_at_each_interval([part for _, part in parts], unused), strict=True)
    parts = [(title, part) for (title, _), part in counted_once if len(part.moments)]
    apart = options.meter is None and _disagree([part for _, part in parts if part.meter is None])
    meters = [replace(part, meter=part.meter or title) if apart else part for title, part in parts]
    return Contents(meters, unused, [name for sheet in sheets.values() for name in sheet.text_columns], notes)


def _why_not_read(title: str, sheet: Contents) -> str | None:
    reasons = [part.why_no_load(name) for part in sheet.meters for name in part.names]
    return label_denies_load(title) or (reasons[0] if reasons and all(reasons) else None)


def _overlap(first: Readings, second: Readings) -> bool:
    return bool(first.moments[0] < second.moments[-1] and second.moments[0] < first.moments[-1])


def _by_meter(
    parts: Mapping[_FilePart, Readings], options: MeterOptions, known: Collection[str]
) -> tuple[dict[str, list[_FilePart]], str | None]:
    if not parts:
        raise InputError("no column is a load")
    unnamed = [part for part in parts if part.meter is None]
    per = options.meter_per or (None if options.meter else _naming(unnamed, parts, known))
    assumed = _assumed_name(known) if unnamed and per is None and options.meter is None else None
    if options.meter is not None and len({part.meter for part in parts}) == 1:
        return {options.meter: list(parts)}, None
    meters: dict[str, list[_FilePart]] = {}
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


def _naming(
    unnamed: list[_FilePart], readings: Mapping[_FilePart, Readings], known: Collection[str]
) -> str | None:
    """Files that name no meter are one meter's, unless none of them can be the same meter as the first."""
    if len(known) > 1 and {part.path.stem for part in unnamed} & {*known} - {UNNAMED}:
        return "file"
    if not (others := [part for part in unnamed if part.path != unnamed[0].path]):
        return None
    first = readings[unnamed[0]]
    return "file" if all(are_different_meters(first, readings[part]) for part in others) else None


def are_different_meters(first: Readings, second: Readings) -> bool:
    """Whether two `Readings` share no column, or mostly differ where their times overlap.

    Parameters
    ----------
    first, second : Readings
        Those to compare, in either order.
    """
    second = under_earlier_names(first, second)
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
    units = {name: part.units.get(name) or getattr(unit_of(name), "symbol", None) for name in part.names}
    return [
        replace(
            part,
            meter=name if part.meter is None else f"{part.meter} {name}",
            names=("load",),
            values=part.values[:, [at]],
            units={"load": unit} if unit else {},
            labels={},
        )
        for at, (name, unit) in enumerate(units.items())
        if not part.why_no_load(name)
    ]
