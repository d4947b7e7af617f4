"""The few file operations that we need, each all-or-nothing on a disk and on an object store."""

import os
import posixpath
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from tempfile import NamedTemporaryFile
from typing import IO, Any, TypeVar
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, as_location, in_one_request, without_credentials

Item = TypeVar("Item")
Result = TypeVar("Result")

DRAFT_SUFFIX = ".draft"
_REQUESTS_AT_ONCE = 10  # as many connections as botocore keeps
_CONFLICT_PAUSES_S = (0.05, 0.2, 1.0, 3.0)  # a rival's write to the same name ends within a request's time
_ERRORS_BY_STATUS: dict[int | None, type[OSError]] = {
    HTTPStatus.PRECONDITION_FAILED: FileExistsError,
    HTTPStatus.CONFLICT: BlockingIOError,
}


@dataclass(frozen=True)
class Storage:
    """A folder, here or behind an fsspec URL. Names are relative to it, and are never read as globs."""

    url: str

    @classmethod
    def at(cls, location: Location) -> "Storage":
        """A local folder becomes absolute, as workers have a current directory of their own."""
        url = as_location(location)
        try:
            filesystem, path = fsspec.url_to_fs(url)
        except (ValueError, ImportError) as error:
            raise InputError(without_credentials(f"cannot use {url}: {error}")) from None
        return cls(path if isinstance(filesystem, LocalFileSystem) else url.rstrip("/"))

    @classmethod
    def of_file(cls, location: Location) -> tuple["Storage", str]:
        """The folder that holds a file, and the file's name in it."""
        folder, name = posixpath.split(cls.at(location).url)
        if folder.endswith(":"):
            raise InputError(f"{cls.at(location)} names a bucket, where a file in it is needed: add its name")
        return cls(folder), name

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.url,)  # workers bring their own credentials

    def __str__(self) -> str:
        return self._root if self.is_local else without_credentials(self.url)

    @cached_property
    def filesystem(self) -> Any:
        return fsspec.url_to_fs(self.url, use_listings_cache=False)[0]

    @cached_property
    def _root(self) -> str:
        return fsspec.url_to_fs(self.url, use_listings_cache=False)[1]

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}".rstrip("/") or "/"

    def folder(self, name: str) -> "Storage":
        return Storage(f"{self.url.rstrip('/')}/{name}")

    def zarr_store(self, name: str) -> Any:
        """Given a URL, Zarr would open a connection of its own for each array, and never close it."""
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.path(name), read_only=True)
        filesystem = AsyncFileSystemWrapper(self.filesystem, asynchronous=True)
        return FsspecStore(filesystem, read_only=True, path=self.path(name))

    def _call(self, operation: str, name: str, *arguments: Any, **options: Any) -> Any:
        with self._errors():
            return getattr(self.filesystem, operation)(self.path(name), *arguments, **options)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Each store's library has errors of its own, whose text may quote a URL in full."""
        try:
            yield
        except (FileNotFoundError, FileExistsError, NotADirectoryError):
            raise
        except Exception as error:
            kind = _ERRORS_BY_STATUS.get(_http_status(error), OSError)
            raise kind(without_credentials(f"cannot use {self}: {error}")) from None

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of each item. On an object store several run at once, as each waits for the network."""
        if self.is_local:
            return list(map(function, items))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return list(threads.map(function, items))

    def type_of(self, name: str) -> str | None:
        """Either "file" or "directory", if it exists."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._call("info", name)["type"]
        return None

    def exists(self, name: str) -> bool:
        return self.type_of(name) is not None

    def children(self, folder: str) -> list[str]:
        """The names directly in a folder, sorted; none if it is missing."""
        try:
            paths = self._call("ls", folder, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def files(self, folder: str) -> set[str]:
        """Every file below a folder, by its name from the root."""
        return {path.removeprefix(f"{self._root}/") for path in self._call("find", folder)}

    def stamps(self, folder: str) -> dict[str, str]:
        """As `files`, each with a text that changes when the file does."""
        return {
            path.removeprefix(f"{self._root}/"): str([about.get(key) for key in ("size", "mtime", "ETag")])
            for path, about in self._call("find", folder, detail=True).items()
        }

    def open(self, name: str) -> IO[bytes]:
        """A stream that fetches only what is asked of it."""
        return open(self.path(name), "rb") if self.is_local else self._call("open", name, cache_type="none")

    def read(self, name: str) -> bytes:
        return self._call("cat_file", name, **in_one_request(self.filesystem))

    def put(self, name: str, content: bytes) -> None:
        """For files that nobody reads yet: on a disk this one may be partial until it is flushed."""
        self._make_parent(name)
        self._call("pipe_file", name, content)

    def uncache(self, name: str) -> None:
        """Have the system start writing a local file out, and free the memory of what it has written."""
        if self.is_local and hasattr(os, "posix_fadvise"):
            with suppress(OSError), open(self.path(name), "rb", buffering=0) as file:  # it is only advice
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def write(self, name: str, content: bytes) -> None:
        """Write a file that appears whole or not at all, and that outlasts a power cut."""
        if self.is_local:
            with self.writing(name) as file:
                file.write(content)
        else:
            self.put(name, content)

    def create(self, name: str, content: bytes) -> None:
        """Write, or raise FileExistsError. On a disk only the holder of the folder's lock may rely on that.

        S3 answers 412 if the name is taken, and 409 if the write met a rival's and should be tried again.
        """
        if self.is_local:
            if self.exists(name):
                raise FileExistsError(self.path(name))
            return self.write(name, content)
        for pause_s in _CONFLICT_PAUSES_S:
            with suppress(BlockingIOError):
                return self._call("pipe_file", name, content, mode="create")
            time.sleep(pause_s)
        return self._call("pipe_file", name, content, mode="create")

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        """As `write`, from a stream."""
        if not self.is_local:
            with NamedTemporaryFile() as spool:
                yield spool
                spool.flush()
                with self._errors():
                    self.filesystem.put_file(spool.name, self.path(name))
            return
        folder, base = posixpath.split(name)
        draft = posixpath.join(folder, f".{base}.{uuid4().hex[:8]}{DRAFT_SUFFIX}")
        self._make_parent(name)
        try:
            with open(self.path(draft), "wb") as file:
                yield file
            _flush(self.path(draft))
            self.move(draft, name)
        except BaseException:
            self.remove(draft)
            raise
        self.flush([folder])

    def flush(self, names: Iterable[str]) -> None:
        """Make files or folders outlast a power cut, along with the folders that lead to them."""
        if not self.is_local:
            return
        flushed = {""}
        for name in names:
            while name not in flushed:
                flushed.add(name)
                _flush(self.path(name))
                name = posixpath.dirname(name)
        _flush(self.path(""))

    def move(self, old: str, new: str) -> None:
        if self.is_local:
            self._make_parent(new)
            os.replace(self.path(old), self.path(new))
        else:
            self._call("cp_file", old, self.path(new))
            self.remove(old)

    def move_folder(self, old: str, new: str) -> None:
        """File by file, so that a move that was cut off can be made again."""
        moved = {name: new + name.removeprefix(old) for name in sorted(self.files(old))}
        for name, target in moved.items():
            self.move(name, target)
        self.flush(map(posixpath.dirname, moved.values()))
        self.remove_folder(old)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call("rm_file", name)

    def remove_folder(self, name: str) -> None:
        if not self.is_local:  # fsspec's own would read the name as a glob
            self.each(self.remove, self.files(name))
            return
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path(name))

    def _make_parent(self, name: str) -> None:
        if self.is_local:
            os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)


def writing(location: Location) -> AbstractContextManager[IO[bytes]]:
    """A stream to a path or URL. The file appears whole or not at all."""
    folder, name = Storage.of_file(location)
    return folder.writing(name)


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _http_status(error: Exception) -> int | None:
    """s3fs turns botocore's error into an OSError that has lost the status, but keeps it as the cause."""
    response = getattr(error.__cause__, "response", None)
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
