"""A folder with `manifest.csv`, or a workbook of that name: a row for each recording."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import without_credentials
from nilm_etl.core.progress import log
from nilm_etl.parsing.dates import in_one_order, parse_moment
from nilm_etl.parsing.numbers import number
from nilm_etl.parsing.sheets import read_sheet
from nilm_etl.sources.files import File, UnusableFile
from nilm_etl.sources.options import NUMERIC_OPTIONS, RECORDING_OPTIONS, SourceOptions
from nilm_etl.sources.plain import file_recordings
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.tree import Tree, take_sheets

_COLUMNS = ("path", *RECORDING_OPTIONS)
_NOTHING = frozenset({"-", "na", "n/a", "nan", "null"})
_YEAR_LAST = re.compile(r"\d\d?[-/. ]")


def manifest_recordings(tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    """Each manifest speaks for its folder and all below it, which it takes out of the tree."""
    manifests = take_sheets(tree, "manifest")
    if not manifests:
        return
    finder = _Finder(tree)
    used: set[str] = set()
    for manifest in manifests:
        try:
            for recording in _recordings_of(manifest, finder, options):
                used.update(file.path for file in (recording.file, recording.companion) if file)
                yield recording
        except InputError as error:
            if len(manifests) == 1 and "/" not in manifest.path:
                raise
            # One bad delivery must not hold up the others.
            yield Recording(manifest.path, manifest, options, problem=str(error))
    folders = {posixpath.dirname(manifest.path) for manifest in manifests}
    covered = [
        tree.pop(path) for path in list(tree) if path in used or not folders.isdisjoint(folders_above(path))
    ]
    _mention_unnamed(covered, used)


def folders_above(path: str) -> Iterator[str]:
    """The nearest first. The last is the source's own, which is empty."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def _mention_unnamed(files: list[File], used: set[str]) -> None:
    others = [file for file in files if file.path not in used]
    suffixes = {file.suffix for file in files if file.path in used} if others else set()
    if unnamed := [file.path for file in others if file.suffix in suffixes]:
        log.warning("Not in the manifest, so not read: %d file(s), such as %s", len(unnamed), unnamed[0])


def _recordings_of(manifest: File, finder: "_Finder", defaults: SourceOptions) -> Iterator[Recording]:
    rows, decimal_mark = read_sheet(manifest, _COLUMNS, key="path", encoding=defaults.encoding)
    if not rows:
        raise InputError(f"{manifest.origin} has a header but names no recordings: add a row for each")

    @lru_cache(1024)  # most rows differ only in their path
    def options_of(cells: tuple[tuple[str, str], ...]) -> SourceOptions:
        return defaults.overridden(**{name: cell_value(name, text, decimal_mark) for name, text in cells})

    _settle_dates([row for _, row in rows if _YEAR_LAST.match(row.get("start_time", ""))])
    mentions = Counter(row.get("path") for _, row in rows)
    for line, row in rows:
        written = row.pop("path", "")
        try:
            file = finder.find(written, manifest)
            options = options_of(tuple(row.items()))
        except InputError as error:
            file = _unusable(written or f"{manifest.name}#line {line}", manifest, line, error)
            options = defaults
        for recording in file_recordings(file, finder.tree, options):
            if mentions[written] > 1 and "current_column" in row:  # a row for each circuit of one file
                recording = recording.as_part(row["current_column"])
            yield recording


def _settle_dates(rows: list[dict[str, str]]) -> None:
    """A start that can be read alone stays as it is written, since it is part of the fingerprint."""
    for row, stamp in zip(rows, in_one_order([row["start_time"] for row in rows]), strict=True):
        try:
            parse_moment(row["start_time"])
        except InputError:
            row["start_time"] = stamp


def _unusable(written: str, manifest: File, line: int, error: InputError) -> File:
    relative = without_credentials(written).replace("\\", "/").removeprefix("./")
    path = posixpath.normpath(posixpath.join(posixpath.dirname(manifest.path), relative))
    location = f"{posixpath.dirname(manifest.origin)}/{relative}"
    problem = f"{manifest.path}, line {line}: {error}"
    return UnusableFile(path, 0, "", location, problem, is_missing=isinstance(error, _NoSuchFileError))


def cell_value(name: str, text: str, decimal_mark: str) -> str | float | None:
    if name != "site" and text.lower() in _NOTHING:  # a site may well be called NA
        return None
    if name in NUMERIC_OPTIONS:
        return number(name, text, decimal_mark, at_least=1000 if name == "sample_rate" else 0)
    if name.endswith("_column") or name in ("channel", "supply"):
        return re.sub(r"^(\d+)\.0$", r"\1", text)  # pandas writes indices so when a cell is blank
    if text == "#N/A":
        raise InputError(f"{name} is #N/A, a spreadsheet's failed look-up; give a value, or leave it blank")
    return text.lower() if name == "kind" else unicodedata.normalize("NFC", text)


class _NoSuchFileError(InputError):
    pass


class _Finder:
    """Finds a manifest's paths among the source's own files, so that none can lead outside it."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def find(self, written: str, manifest: File) -> File:
        if not written:
            raise InputError("the row has no path; give one, or remove the row")
        if file := self.tree.get(manifest.path.removesuffix(manifest.name) + written):  # as most are written
            return file
        relative = written.replace("\\", "/").removeprefix(posixpath.dirname(manifest.origin) + "/")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(manifest.path), relative))
        if path.startswith(("/", "../")) or re.match(r"[A-Za-z]\w*:/", relative):
            raise InputError("the path leads outside the source; write it relative to the manifest")
        if path in self.tree:
            return self.tree[path]
        alike = self._by_folded_path.get(folded(path), [])
        if len(alike) > 1:
            raise InputError(f"the path fits both {alike[0].path} and {alike[1].path}; write its exact case")
        if not alike:
            raise _NoSuchFileError("the file does not exist; mend the path, or remove the row")
        return alike[0]

    @cached_property
    def _by_folded_path(self) -> dict[str, list[File]]:
        files: dict[str, list[File]] = {}
        for path, file in self.tree.items():
            files.setdefault(folded(path), []).append(file)
        return files


def folded(path: str) -> str:
    """As Windows and macOS compare names."""
    return unicodedata.normalize("NFC", path).casefold()
