"""A folder with `manifest.csv`: a row for each recording."""

import csv
import io
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from difflib import get_close_matches
from functools import cached_property, lru_cache

from nilm_etl.errors import InputError
from nilm_etl.progress import log
from nilm_etl.sources.files import File, UnusableFile, without_credentials
from nilm_etl.sources.options import NUMERIC_OPTIONS, SourceOptions
from nilm_etl.sources.plain import file_recordings
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.tree import MANIFEST_NAME, Tree

Row = dict[str, str]

_COLUMNS = ("path", *(field.name for field in fields(SourceOptions)))
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_NOTHING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null"})
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:([., '\xa0\u202f])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def manifest_recordings(tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    """Each manifest speaks for its folder and all below it, which it takes out of the tree."""
    manifests = [file for file in tree.values() if file.name.lower() == MANIFEST_NAME]
    if not manifests:
        return
    finder = _Finder(tree)
    used = {manifest.path for manifest in manifests}
    for manifest in manifests:
        for recording in _recordings_of(manifest, finder, options):
            used.update(file.path for file in (recording.file, recording.companion) if file)
            yield recording
    folders = {posixpath.dirname(manifest.path) for manifest in manifests}
    covered = [tree.pop(path) for path in list(tree) if path in used or _lies_in(path, folders)]
    _mention_unnamed(covered, used)


def _lies_in(path: str, folders: set[str]) -> bool:
    while path:
        path = path.rpartition("/")[0]
        if path in folders:
            return True
    return False


def _mention_unnamed(files: list[File], used: set[str]) -> None:
    suffixes = {file.suffix for file in files if file.path in used and file.name.lower() != MANIFEST_NAME}
    unnamed = [file.path for file in files if file.path not in used and file.suffix in suffixes]
    if unnamed:
        log.warning("Not in the manifest, so not read: %d file(s), such as %s", len(unnamed), unnamed[0])


def _recordings_of(manifest: File, finder: "_Finder", defaults: SourceOptions) -> Iterator[Recording]:
    rows, decimal_mark = _read_rows(manifest)

    @lru_cache(1024)  # most rows differ only in their path
    def options_of(cells: tuple[tuple[str, str], ...]) -> SourceOptions:
        return defaults.overridden(**{name: _value(name, text, decimal_mark) for name, text in cells})

    mentions = Counter(row.get("path") for _, row in rows)
    for line, row in rows:
        written = row.pop("path", "")
        try:
            file = finder.find(written, manifest)
            options = options_of(tuple(row.items()))
        except InputError as error:
            file = _unusable(written or f"{manifest.name}#line {line}", manifest, f"line {line}: {error}")
            options = defaults
        for recording in file_recordings(file, finder.tree, options):
            if mentions[written] > 1 and "current_column" in row:  # a row for each circuit of one file
                recording = recording.as_part(row["current_column"])
            yield recording


def _unusable(written: str, manifest: File, problem: str) -> File:
    relative = without_credentials(written).replace("\\", "/")
    path = posixpath.normpath(posixpath.join(posixpath.dirname(manifest.path), relative))
    location = f"{posixpath.dirname(manifest.origin)}/{relative}"
    return UnusableFile(path, 0, "", location, f"{manifest.path}, {problem}")


def _read_rows(manifest: File) -> tuple[list[tuple[int, Row]], str]:
    """The distinct rows with their line numbers, and the decimal mark that goes with the delimiter."""
    text = manifest.read_text()
    header_line, delimiter, names = _find_header(text, manifest)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows: dict[tuple[tuple[str, str], ...], int] = {}
    try:
        for cells in reader:
            if reader.line_num > header_line and _is_entry(cells, names):
                _check_cells(cells, names, f"{manifest.origin}, line {reader.line_num}")
                rows.setdefault(_filled_cells(names, cells), reader.line_num)
    except csv.Error as error:
        raise InputError(f"{manifest.origin}, line {reader.line_num}: {error}") from None
    numbered = [(line, dict(cells)) for cells, line in rows.items() if cells]
    if not numbered:
        raise InputError(f"{manifest.origin} has a header but names no recordings")
    return numbered, "," if delimiter == ";" else "."


def _is_entry(cells: list[str], names: list[str]) -> bool:
    if not cells or (cells[0].startswith("#") and not posixpath.splitext(cells[0])[1][1:].isalnum()):
        return False
    place = names.index("path")
    return place >= len(cells) or cells[place].strip().lower() != "path"  # a header again, from joined files


def _check_cells(cells: list[str], names: list[str], place: str) -> None:
    if any(cell.strip() for cell in cells[len(names) :]):
        raise InputError(f"{place} has more fields than the header; put values that hold a comma in quotes")
    if any("\n" in cell.strip() for name, cell in zip(names, cells, strict=False) if name in _COLUMNS):
        raise InputError(f"{place}: a value runs over several lines; look for a quote that is not closed")


def _filled_cells(names: list[str], cells: list[str]) -> tuple[tuple[str, str], ...]:
    named = ((name, cell.strip()) for name, cell in zip(names, cells, strict=False) if name in _COLUMNS)
    return tuple(
        (name, cell) for name, cell in named if cell and (name == "site" or cell.lower() not in _NOTHING)
    )


def _find_header(text: str, manifest: File) -> tuple[int, str, list[str]]:
    lines = io.StringIO(text[: 1 << 16], newline=None).readlines()[:_TITLE_LINES]
    for number, line in enumerate(lines, start=1):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [_column_name(cell) for cell in cells]
            if "path" in names:
                _check_names(names, manifest)
                return number, delimiter, names
    start = lines[0].strip()[:80] if lines else ""
    raise InputError(f"{manifest.origin} has no column 'path'; it starts with {start!r}")


def _column_name(cell: str) -> str:
    words = re.sub(r"[\W_]+", "", re.sub(r"(?i)[(\[_ ]hz\b", "", cell)).lower()
    return next((name for name in _COLUMNS if name.replace("_", "") == words), cell.strip())


def _check_names(names: list[str], manifest: File) -> None:
    """Other columns are the user's own, unless they look like a slip that would lose a setting."""
    absent = [name for name in _COLUMNS if name not in names]
    for name in names:
        if name in _COLUMNS and names.count(name) > 1:
            raise InputError(f"{manifest.origin} has the column {name!r} twice")
        if name not in _COLUMNS and (meant := get_close_matches(name.lower(), absent, 1, cutoff=0.88)):
            raise InputError(f"{manifest.origin} has a column {name!r}; rename it if it means {meant[0]!r}")


def _value(name: str, text: str, decimal_mark: str) -> str | float:
    if name in NUMERIC_OPTIONS:
        return _number(name, text, decimal_mark)
    if name.endswith("_column"):
        return re.sub(r"^(\d+)\.0$", r"\1", text)  # pandas writes indices so when a cell is blank
    return text.lower() if name == "kind" else unicodedata.normalize("NFC", text)


def _number(name: str, text: str, decimal_mark: str) -> float:
    kilo = text.lower().endswith("khz")
    digits = re.sub(r"(?i)\s*k?hz$", "", text).replace("\u2212", "-")
    if _MAYBE_THOUSANDS.fullmatch(digits):
        if name == "sample_rate" and not kilo:  # no recording has under 1,000 samples a second
            digits = re.sub("[.,]", "", digits)
        elif decimal_mark not in digits:
            raise InputError(f"{name} is {text!r}, which may hold thousands or decimals; add a decimal place")
    elif grouped := _THOUSANDS.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    try:
        return float(digits.replace(",", ".")) * (1000 if kilo else 1)
    except ValueError:
        raise InputError(f"{name} is {text!r}, which is not a number") from None


class _Finder:
    """Finds a manifest's paths among the source's own files, so that none can lead outside it."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def find(self, written: str, manifest: File) -> File:
        if not written:
            raise InputError("the row has no path")
        relative = written.replace("\\", "/").removeprefix(posixpath.dirname(manifest.origin) + "/")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(manifest.path), relative))
        if path.startswith(("/", "../")) or re.match(r"[A-Za-z]\w*:/", relative):
            raise InputError("the path leads outside the source; write it relative to the manifest")
        if path in self.tree:
            return self.tree[path]
        alike = self._by_folded_path.get(_folded(path), [])
        if len(alike) > 1:
            raise InputError(f"the path fits both {alike[0].path} and {alike[1].path}")
        if not alike:
            raise InputError("the file does not exist")
        return alike[0]

    @cached_property
    def _by_folded_path(self) -> dict[str, list[File]]:
        files: dict[str, list[File]] = {}
        for path, file in self.tree.items():
            files.setdefault(_folded(path), []).append(file)
        return files


def _folded(path: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", path).casefold()
