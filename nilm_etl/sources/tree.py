"""Every file of a source by its path, with zips opened up as folders."""

import os
import posixpath
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import as_text, without_credentials
from nilm_etl.core.progress import log
from nilm_etl.parsing.sheets import SHEET_SUFFIXES
from nilm_etl.sources import limits
from nilm_etl.sources.files import (
    File,
    LocalFile,
    MemoryFile,
    RemoteFile,
    UnusableFile,
    ZippedFile,
    open_zip,
    storage_errors,
)

Tree = dict[str, File]

_MANIFEST_NAMES = tuple(f"manifest{suffix}" for suffix in SHEET_SUFFIXES)
_LAKE_MARKER = "lake.json"  # a lake may be kept inside its source
_UTF8_FLAG = 0x800
_HIDDEN = (".", "~$", "__MACOSX", "lost+found")
_VERSION_KEYS = ("ETag", "etag", "md5Hash", "CRC", "mtime", "LastModified", "last_modified", "created")


def source_location(source: str | os.PathLike[str]) -> str:
    """One spelling for a source however it was given.

    Parameters
    ----------
    source : path or URL
        A file, folder, zip or glob of recordings.

    Returns
    -------
    str
        An absolute path with links resolved, or a URL free of credentials. A manifest gives its folder.
    """
    source = os.fspath(source)
    if "://" in source and not source.startswith(("file://", "local://")):
        return without_credentials(source).rstrip("/")
    location = os.path.expanduser(source.split("://")[-1])
    if os.path.isdir(location):
        return os.path.realpath(location)
    folder, name = os.path.split(location)  # a file keeps its name, which tells its type
    folder = os.path.realpath(folder)
    return folder if name.lower() in _MANIFEST_NAMES else os.path.join(folder, name)


def walk(source: str) -> Tree:
    """A manifest stands for its folder, and a COMTRADE file brings its other half."""
    files, is_folder = _remote_files(source) if "://" in source else _local_files(source)
    if not is_folder and files[0].suffix == ".zip":
        files = _members(files[0], prefix="")
    else:
        files = [member for file in files for member in _unzipped(file)]
    return {file.path: file for file in sorted(files, key=lambda file: (_is_link(file), file.path))}


def take_sheets(tree: Tree, stem: str) -> list[File]:
    """Take the tables of this name out of the tree, and return one for each folder: CSV before a workbook."""
    ranks = {stem + suffix: rank for rank, suffix in enumerate(SHEET_SUFFIXES)}
    found = [tree.pop(file.path) for file in list(tree.values()) if file.name.lower() in ranks]
    chosen: dict[str, File] = {}
    for file in sorted(found, key=lambda file: ranks[file.name.lower()]):
        if (first := chosen.setdefault(posixpath.dirname(file.path), file)) is not file:
            log.warning("%s is not read, since %s lies beside it", file.path, first.name)
    return sorted(chosen.values(), key=lambda file: file.path)


def _is_link(file: File) -> bool:
    """Links are listed last, so that a file reached both ways goes by its own name."""
    return isinstance(file, LocalFile) and not file.origin.endswith(file.path)


def single_file(source: str | os.PathLike[str]) -> File:
    """A path or URL that must name one file."""
    source = os.fspath(source)
    files, is_folder = _remote_files(source) if "://" in source else _local_files(source)
    if is_folder:
        raise InputError(f"{without_credentials(source)} is a folder or a manifest, where a file is needed")
    return files[0]


def files_at(source: str | os.PathLike[str]) -> list[File]:
    """The files that a path, folder, zip, URL or glob names. Raises InputError if it does not exist."""
    source = os.fspath(source)
    try:
        return list(walk(source).values())
    except InputError:
        if not (re.search(r"[*?[]", source) and (matching := _matching(source))):
            raise
    return matching


def _matching(pattern: str) -> list[File]:
    import fsspec
    from fsspec.implementations.local import LocalFileSystem

    with storage_errors(without_credentials(pattern)):
        filesystem, location = fsspec.core.url_to_fs(pattern)
        found = sorted(filesystem.glob(location, detail=True).items())
    if isinstance(filesystem, LocalFileSystem):
        return [file for path, _ in found for file in walk(path).values()]
    files = (_remote_file(posixpath.basename(at), filesystem, it) for at, it in found if it["type"] == "file")
    return [member for file in files for member in _unzipped(file)]


def _local_files(source: str) -> tuple[list[File], bool]:
    location = source_location(source)
    if not os.path.exists(os.path.expanduser(source)):
        raise InputError(f"{source} does not exist{_near_name(source)}")
    if os.path.isdir(location):
        return list(_scan(location, "", frozenset())), True
    places = [place for place in _with_other_half(location) if os.path.isfile(place)]
    if not places:
        raise InputError(f"{source} is neither a file nor a folder")
    return [_local_file(os.path.basename(it), os.path.realpath(it), os.stat(it)) for it in places], False


def _near_name(path: str) -> str:
    folder, name = os.path.split(os.path.abspath(os.path.expanduser(path)))
    with suppress(OSError):
        if near := get_close_matches(name, os.listdir(folder), n=1, cutoff=0.8):
            return f". Did you mean {os.path.join(os.path.dirname(path.rstrip('/')), near[0])}?"
    return ""


def _with_other_half(location: str) -> list[str]:
    halves = {".cfg": ".dat", ".CFG": ".DAT", ".dat": ".cfg", ".DAT": ".CFG"}
    stem, suffix = posixpath.splitext(location)
    return [location, stem + halves[suffix]] if suffix in halves else [location]


def _scan(folder: str, prefix: str, above: frozenset[str]) -> Iterator[File]:
    if folder in above:  # a link back to a parent
        return
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not entry.name.startswith(_HIDDEN)]
    except (PermissionError, FileNotFoundError) as error:
        if not prefix:
            raise
        yield _unopened(prefix.rstrip("/"), folder, error)
        return
    if prefix and any(entry.name == _LAKE_MARKER for entry in entries):
        return
    for entry in entries:
        try:
            status = entry.stat()
        except OSError as error:  # a broken link, or removed just now
            yield _unopened(prefix + entry.name, entry.path, error)
            continue
        location = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
        if stat.S_ISREG(status.st_mode):
            yield _local_file(prefix + entry.name, location, status)
        elif stat.S_ISDIR(status.st_mode):
            yield from _scan(location, f"{prefix}{entry.name}/", above | {folder})


def _unopened(path: str, location: str, error: OSError) -> File:
    return UnusableFile(as_text(path), 0, "", as_text(location), f"cannot open it: {error.strerror}")


def _local_file(path: str, location: str, status: os.stat_result) -> File:
    return LocalFile(as_text(path), status.st_size, str(status.st_mtime_ns), location, status.st_ctime)


def _remote_files(source: str) -> tuple[list[File], bool]:
    import fsspec
    from fsspec.implementations.local import LocalFileSystem

    origin = without_credentials(source)
    try:
        filesystem, location = fsspec.core.url_to_fs(source)
    except (ValueError, ImportError) as error:
        raise InputError(f"cannot use {origin}: {without_credentials(str(error))}") from None
    if isinstance(filesystem, LocalFileSystem):
        return _local_files(location)
    if "://" not in location and re.match(r"[^/]*:[^@]*@", location):
        raise InputError(f"{origin} takes its keys from the environment or fsspec's settings, not the URL")
    filesystem.invalidate_cache()  # a long-lived process must see tonight's files
    try:
        with storage_errors(origin):
            return _list_remote(filesystem, location)
    except FileNotFoundError:
        raise InputError(f"{origin} does not exist") from None


def _list_remote(filesystem: Any, location: str) -> tuple[list[File], bool]:
    folder, name = posixpath.split(location.partition("?")[0] if "://" in location else location)
    if name.lower() in _MANIFEST_NAMES:
        location = folder
    elif name and (details := filesystem.info(location))["type"] == "file":
        halves = [place for place in _with_other_half(location)[1:] if filesystem.exists(place)]
        others = [_remote_file(posixpath.basename(it), filesystem, filesystem.info(it)) for it in halves]
        return [_remote_file(name, filesystem, details), *others], False
    root = location.rstrip("/")
    found = filesystem.find(location, detail=True)
    lakes = tuple(it.removesuffix(_LAKE_MARKER) for it in found if it.endswith(f"/{_LAKE_MARKER}"))
    paths = ((it[len(root) :].lstrip("/"), found[it]) for it in found if not it.startswith(lakes))
    return [_remote_file(path, filesystem, details) for path, details in paths if _is_shown(path)], True


def _remote_file(path: str, filesystem: Any, details: dict[str, Any]) -> File:
    if details.get("size") is None:
        return _downloaded(path, filesystem, details["name"])
    stamp = next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), "")
    return RemoteFile(path, details["size"], stamp, filesystem, details["name"])


def _downloaded(path: str, filesystem: Any, location: str) -> File:
    """A portal makes its export as it sends it, and so tells no size."""
    content = bytearray()
    with filesystem.open(location, block_size=0) as stream:
        while block := stream.read(limits.MB):
            content += block
            if len(content) > limits.METADATA_BYTES:
                raise InputError(f"the server does not tell the size of {path}; download it first")
    return MemoryFile(path, len(content), str(zlib.crc32(content)), bytes(content))


def _is_shown(path: str) -> bool:
    return not path.endswith("/") and not any(part.startswith(_HIDDEN) for part in path.split("/"))


def _unzipped(file: File, depth: int = 1, expansion: float = 1.0) -> list[File]:
    if file.suffix != ".zip":
        return [file]
    try:
        return _members(file, f"{file.path}/", depth, expansion)
    except InputError as error:
        return [UnusableFile(file.path, file.size, file.stamp, file.origin, str(error))]


def _members(file: File, prefix: str, depth: int = 1, expansion: float = 1.0) -> list[File]:
    if depth > limits.ZIP_DEPTH:
        raise InputError(
            f"{file.origin} lies in more than {limits.ZIP_DEPTH} zips, which is the limit: unzip it"
        )
    with open_zip(file) as archive:
        entries = archive.infolist()
    expansion = _checked_expansion(file, entries, expansion)
    members = [
        ZippedFile(prefix + path, entry.file_size, str(entry.CRC), file, entry.filename)
        for entry in entries
        if not entry.is_dir() and _is_shown(path := _member_path(entry))
    ]
    return [inner for member in members for inner in _unzipped(member, depth + 1, expansion)]


def _member_path(entry: zipfile.ZipInfo) -> str:
    """Members are never written out under their names, so `..` and `/` only need tidying."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without saying so
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


def _checked_expansion(file: File, entries: list[zipfile.ZipInfo], so_far: float) -> float:
    """Nested ratios multiply. zipfile never yields more than an entry declares, so sizes can be trusted."""
    if len(entries) > limits.ZIP_MEMBERS:
        raise InputError(
            f"{file.origin} holds {len(entries):,} files; the limit is {limits.ZIP_MEMBERS:,}. Unzip it"
        )
    expanded = sum(entry.file_size for entry in entries)
    ratio = expanded / max(file.size, 1) * so_far
    if ratio > limits.ZIP_EXPANSION and expanded * so_far > limits.ZIP_EXPANSION_FREE_BYTES:
        raise InputError(
            f"{file.origin} would expand {ratio:,.0f} times, to {expanded / limits.MB:,.0f} MB; "
            f"the limit is {limits.ZIP_EXPANSION} times. Unzip it yourself if you trust it"
        )
    return ratio
