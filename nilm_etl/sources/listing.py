"""Turns a source into recordings. Each layout takes the files that it recognises; the rest are plain."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import without_credentials
from nilm_etl.parsing.dates import to_utc
from nilm_etl.sources.archives import ARCHIVES
from nilm_etl.sources.clock_change import with_settled_starts
from nilm_etl.sources.files import File, UnusableFile
from nilm_etl.sources.formats import READERS
from nilm_etl.sources.manifest import manifest_recordings
from nilm_etl.sources.options import SourceOptions
from nilm_etl.sources.path_pattern import path_pattern
from nilm_etl.sources.plain import file_recordings
from nilm_etl.sources.recording import AssumedKind, Recording
from nilm_etl.sources.sites import SiteDefaults
from nilm_etl.sources.tree import Tree, walk

_PAPERWORK = re.compile(
    r"(read_?me|licen[cs]e|notes?|changelog|citation|\w*sums)\b.*\.txt|simulated\.txt", re.IGNORECASE
)


def list_recordings(
    source: str | os.PathLike[str], options: SourceOptions | None = None, *, default_kind: str | None = None
) -> Iterator[Recording]:
    """List a source's recordings in a stable order, decoding no samples.

    Parameters
    ----------
    source : path or URL
        A file, folder, zip or fsspec URL.
    options : SourceOptions, optional
        What the files and their manifest do not say.
    default_kind : {"appliance", "mains"}, optional
        The kind of recordings that are given none. By default that is "appliance", but "mains" for one
        with no label whose path pattern names a start time, as a fleet's deliveries do.

    Yields
    ------
    Recording
        A bad one is listed all the same, and raises when it is opened.

    Raises
    ------
    InputError
        If the source as a whole cannot be used.
    """
    source = os.fspath(source)
    options = options or SourceOptions()
    is_fleet = default_kind is None and _is_dated_by_path(options)
    options = options.overridden(kind=options.kind or AssumedKind(default_kind or "appliance"))
    if options.start_time is not None:
        to_utc(options.start_time, options.timezone)
    tree = walk(source)
    nothing_found = _describe_emptiness(without_credentials(source), tree)
    recording = None
    for recording in _distinct(_recordings(tree, options)):
        yield _as_delivery(recording) if is_fleet else recording
    if recording is None:
        raise InputError(nothing_found)


def _is_dated_by_path(options: SourceOptions) -> bool:
    return options.path_pattern is not None and "start_time" in path_pattern(options.path_pattern).columns


def _as_delivery(recording: Recording) -> Recording:
    """A mains that is taken for an appliance leaves no history, and its file may then be deleted."""
    if recording.states_kind or recording.label is not None:
        return recording
    return replace(recording, options=recording.options.overridden(kind=AssumedKind("mains")))


def _recordings(tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    defaults = SiteDefaults(tree, options)
    for layout in (manifest_recordings, *ARCHIVES, _plain_recordings):
        recordings = layout(tree, options)
        if defaults:
            # An archive looks in the options for what its metadata lacks. The others say only what they know.
            base = defaults.options if layout in ARCHIVES else SourceOptions(encoding=options.encoding)
            recordings = (defaults.complete(recording, base) for recording in layout(tree, base))
        yield from with_settled_starts(recordings) if layout is manifest_recordings else recordings


def _plain_recordings(tree: Tree, options: SourceOptions) -> Iterator[Recording]:
    for file in tree.values():
        if _holds_samples(file, tree):
            yield from file_recordings(file, tree, options)


def _holds_samples(file: File, tree: Tree) -> bool:
    if file.suffix == ".dat":
        stem = posixpath.splitext(file.path)[0]
        return f"{stem}.cfg" not in tree and f"{stem}.CFG" not in tree
    return isinstance(file, UnusableFile) or (file.suffix in READERS and not _PAPERWORK.fullmatch(file.name))


def _distinct(recordings: Iterable[Recording]) -> Iterator[Recording]:
    """No two share an id or an origin. A link to a file that is already listed adds nothing."""
    seen: dict[str, int] = {}
    origins: set[str] = set()
    for recording in recordings:
        count = seen[recording.id] = seen.get(recording.id, 0) + 1
        if count > 1:
            problem = f"{recording.file.path} repeats the name {recording.id!r} of an earlier recording"
            recording = recording.as_part(f"repeat {count}", problem)
        if (origin := recording.origin) not in origins:
            origins.add(origin)
            yield recording


def _describe_emptiness(origin: str, tree: Tree) -> str:
    if not tree:
        return f"{origin} is empty: it holds no recordings"
    return (
        f"{origin} holds no recordings, only files such as {next(iter(tree))}. "
        f"Recordings are read from these types: {' '.join(READERS)}. Meter readings go to `nilm patterns`"
    )
