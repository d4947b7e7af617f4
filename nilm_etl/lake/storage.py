"""The few file operations that the lake needs, each all-or-nothing on a disk and on an object store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from nilm_etl.errors import InputError
from nilm_etl.sources import without_credentials

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Storage:
    """A folder, here or behind an fsspec URL. Names are relative to it, and are never read as globs."""

    url: str

    @classmethod
    def at(cls, location: Location) -> "Storage":
        """A local folder becomes absolute, as workers have a current directory of their own."""
        url = os.fspath(location)
        try:
            filesystem, path = fsspec.url_to_fs(url)
        except (ValueError, ImportError) as error:
            raise InputError(without_credentials(f"cannot use {url}: {error}")) from None
        return cls(path if isinstance(filesystem, LocalFileSystem) else url.rstrip("/"))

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
        return f"{self._root}/{name}".rstrip("/")

    def zarr_store(self, name: str) -> Any:
        """Given a URL, Zarr would open a connection of its own for each array, and never close it."""
        from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.path(name), read_only=True)
        filesystem = AsyncFileSystemWrapper(self.filesystem, asynchronous=True)
        return FsspecStore(filesystem, read_only=True, path=self.path(name))

    def _call(self, operation: str, name: str, *arguments: Any, **options: Any) -> Any:
        """Each store's library has errors of its own, whose text may quote a URL in full."""
        try:
            return getattr(self.filesystem, operation)(self.path(name), *arguments, **options)
        except (FileNotFoundError, FileExistsError, NotADirectoryError):
            raise
        except Exception as error:
            raise OSError(without_credentials(f"cannot use {self}: {error}")) from None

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
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def files(self, folder: str) -> set[str]:
        """Every file below a folder, by its name from the root."""
        return {path.removeprefix(f"{self._root}/") for path in self._call("find", folder)}

    def read(self, name: str) -> bytes:
        return self._call("cat_file", name)

    def put(self, name: str, content: bytes) -> None:
        """For files that nobody reads yet: on a disk, a kill may leave this one partial."""
        self._make_parent(name)
        self._call("pipe_file", name, content)

    def write(self, name: str, content: bytes) -> None:
        if self.is_local:
            with self.writing(name) as file:
                file.write(content)
        else:
            self.put(name, content)

    def create(self, name: str, content: bytes) -> None:
        """Write, or raise FileExistsError. On a disk only the holder of the lake's lock may rely on that."""
        if not self.is_local:
            self._call("pipe_file", name, content, mode="create")
        elif self.exists(name):
            raise FileExistsError(self.path(name))
        else:
            self.write(name, content)

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        """A file that appears under its name only once it is whole."""
        folder, slash, base = name.rpartition("/")
        draft = f"{folder}{slash}.{base}.{uuid4().hex[:8]}.draft"
        self._make_parent(name)
        try:
            with self.filesystem.open(self.path(draft), "wb") as file:
                yield file
            self.move(draft, name)
        except BaseException:
            self.remove(draft)
            raise

    def move(self, old: str, new: str) -> None:
        if self.is_local:
            self._make_parent(new)
            os.replace(self.path(old), self.path(new))
        else:
            self._call("cp_file", old, self.path(new))
            self.remove(old)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call("rm_file", name)

    def remove_folder(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call("rm", name, recursive=True)

    def _make_parent(self, name: str) -> None:
        if self.is_local:
            os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
