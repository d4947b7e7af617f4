"""Files in, each meter's readings out."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, chain

from nilm_etl.batch.problems import Problem
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import track
from nilm_etl.core.spill import Spill
from nilm_etl.meters.files import Files, MeterFile, list_files
from nilm_etl.meters.loads.restated import once_at_each_interval
from nilm_etl.meters.long_files import LongFile, read_in_piles
from nilm_etl.meters.naming import FilePart, check_one_meter, column_meters, parts_by_meter
from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.readings.readings import Readings, combine
from nilm_etl.meters.readings.renamed import under_earlier_names
from nilm_etl.meters.readings.steps import usual_step
from nilm_etl.meters.tables.layouts import Contents
from nilm_etl.meters.tables.repeats import DUPLICATE
from nilm_etl.meters.whole_files import read_content

_FILES_A_TASK = 200
_Found = tuple[MeterFile, Contents | InputError]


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


@dataclass(frozen=True, eq=False)
class _ByName(Mapping[str, Readings]):
    """Most meters have one part, which need not be written to disk a second time."""

    spill: Mapping[FilePart, Readings]
    parts: dict[str, FilePart]

    def __getitem__(self, name: str) -> Readings:
        return replace(self.spill[self.parts[name]], meter=name)

    def __contains__(self, name: object) -> bool:
        return name in self.parts

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)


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
    found = _read_all(paths, options, compute or Compute())
    return _gather(found, options, known, most_set_aside=len(paths) - 1 if keep_going else 0)


def read_in_turn(
    files: Files, options: MeterOptions, results: Collection[Location], compute: Compute
) -> tuple[int, Iterator[Meters]]:
    """About how many meters there are, and the meters, as `read_meters` gives them.

    Those of one long file come a few at a time, so that work on them can begin before the rest are read.
    """
    file, *others = paths = list_files(files, results)
    if others or options.meter or options.meter_per:
        meters = _gather(_read_all(paths, options, compute), options)
    elif long_file := read_in_piles(file, options):
        return long_file.meters, (_gather([found], options) for found in _contents(file, long_file, options))
    else:
        meters = _gather(_contents(file, None, options), options)
    return len(meters.readings), iter([meters])


def _gather(
    contents: Iterable[_Found], options: MeterOptions, known: Collection[str] = (), *, most_set_aside: int = 0
) -> Meters:
    spill, parts, steps = Spill[FilePart, Readings](), list[FilePart](), set()
    unused, text_columns, notes = Counter[str](), dict[str, None](), dict[str, None]()
    set_aside = list[Problem]()
    for file, found in contents:
        if isinstance(found, InputError):
            if len(set_aside) == most_set_aside:
                raise found
            set_aside.append(Problem(file.file.origin, str(found)))
            continue
        unused += found.unused
        text_columns |= dict.fromkeys(found.text_columns)
        notes |= dict.fromkeys(found.notes)
        while found.meters:
            readings = found.meters.pop(0)
            steps.add(usual_step(readings.moments[:100]))
            for piece in column_meters(readings) if options.meter_per == "column" else [readings]:
                parts.append(FilePart(len(parts), file.path, piece.meter))
                spill[parts[-1]] = piece
    if len(steps) > 1 and len(parts) <= _FILES_A_TASK and options.meter_per is None:
        counted_once = once_at_each_interval([spill[part] for part in parts], unused)
        spill = Spill()
        for part, readings in zip(parts, counted_once, strict=True):
            if len(readings.moments):
                spill[part] = readings
    by_meter, assumed = parts_by_meter(spill, options, known)
    kept = {}
    for name, own in sorted(by_meter.items()):
        kept[name] = own[0]
        if len(own) == 1:
            continue
        same = list(accumulate((replace(spill[part], meter=name) for part in own), under_earlier_names))
        if options.meter is None and (options.meter_per == "column" or not any(part.meter for part in own)):
            check_one_meter(name, same)
        spill[own[0]] = whole = combine(same)
        unused[DUPLICATE] += sum(len(piece.moments) for piece in same) - len(whole.moments)
    return Meters(_ByName(spill, kept), +unused, list(text_columns), assumed, list(notes), set_aside)


def _read_all(files: list[MeterFile], options: MeterOptions, compute: Compute) -> Iterator[_Found]:
    if len(files) <= _FILES_A_TASK:
        return (
            found for file in track(files, "Reading files", len(files)) for found in _read_file(file, options)
        )
    tasks = [files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK)]
    return chain.from_iterable(compute.map(partial(_read_files, options=options), tasks, "Batches of files"))


def _read_files(files: list[MeterFile], options: MeterOptions) -> list[_Found]:
    return [found for file in files for found in _read_file(file, options)]


def _read_file(file: MeterFile, options: MeterOptions) -> Iterator[_Found]:
    try:
        long_file = read_in_piles(file, options)
        found = _contents(file, long_file, options)
        yield from track(found, "Parts of the file read", long_file.parts) if long_file else found
    except InputError as error:
        yield file, error


def _contents(file: MeterFile, long_file: LongFile | None, options: MeterOptions) -> Iterator[_Found]:
    content = b"" if long_file else file.read()
    try:
        for contents in long_file.piles if long_file else [read_content(content, options)]:
            yield file, contents
    except InputError as error:
        raise InputError(f"{file.file.origin}: {error}") from None
