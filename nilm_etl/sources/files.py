"""One file, wherever it lies: on disk, in object storage, in a zip or in memory."""

import errno
import io
import shutil
import sys
import tempfile
import traceback
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import IO, Any

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import as_text, in_one_request, without_credentials
from nilm_etl.parsing.text import decoded
from nilm_etl.sources import limits
from nilm_etl.sources.caching import per_thread_cache

_HELD_IN_MEMORY_BYTES = 32 * limits.MB
_REMOTE_BUFFER_BYTES = 2 * limits.MB
_DECODERS = {"comtrade", "h5py", "nptdms", "numpy", "pyarrow", "scipy", "soundfile", "zipfile"}


class StorageError(OSError):
    """The storage failed, which says nothing about the recording: a later run may succeed."""


def is_failure_of_machine(error: Exception) -> bool:
    """As against a fault of the file. Decoders raise OSError too, but with no error number of their own."""
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return True
    return isinstance(error, StorageError | MemoryError | ImportError)


def raised_by_decoder(error: Exception) -> bool:
    """A format's library blames the file. What our own code raises, other than InputError, is our fault."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = [name.partition(".")[0] for name in modules]
    return (
        next(name for name in reversed(packages) if name not in sys.stdlib_module_names - _DECODERS)
        in _DECODERS
    )


@dataclass(frozen=True, slots=True)
class File:
    """`path` is its place within the source, and `stamp` changes when its content may have."""

    path: str
    size: int
    stamp: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return "." + self.name.rpartition(".")[2].lower()

    @property
    def origin(self) -> str:
        """Where the file lies, free of credentials."""
        return self.path

    def open(self) -> AbstractContextManager[IO[bytes]]:
        """A seekable stream at the file's start."""
        raise NotImplementedError

    def read_bytes(self, limit: int = limits.METADATA_BYTES) -> bytes:
        """All of a file that is read whole, such as a manifest."""
        if self.size > limit:
            raise InputError(f"{self.origin} is over the limit of {limit // limits.MB:,} MB; split it")
        return self._content()

    def read_text(self, encoding: str | None = None) -> str:
        """Each line ends in a line feed, whatever the file has."""
        content = self.read_bytes()
        try:
            return io.StringIO(decoded(content, encoding), newline=None).read()
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None

    def _content(self) -> bytes:
        with self.open() as stream:
            return stream.read()


@dataclass(frozen=True, slots=True)
class LocalFile(File):
    location: str
    touched_s: float = 0.0  # Unix time of its last change of any kind, which no copying tool can set back

    @property
    def origin(self) -> str:
        return as_text(self.location)

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return open(self.location, "rb")


@dataclass(frozen=True, slots=True)
class UnusableFile(File):
    """Stands for a missing file or a bad zip, so that it is set aside while the rest go on."""

    location: str
    problem: str
    is_missing: bool = False

    @property
    def origin(self) -> str:
        return self.location

    def open(self) -> AbstractContextManager[IO[bytes]]:
        raise InputError(self.problem)


@dataclass(frozen=True, slots=True)
class MemoryFile(File):
    content: bytes = field(repr=False, compare=False)

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return io.BytesIO(self.content)


@dataclass(frozen=True, slots=True)
class RemoteFile(File):
    filesystem: Any = field(repr=False, compare=False)
    location: str = field(repr=False)

    @property
    def origin(self) -> str:
        return without_credentials(self.filesystem.unstrip_protocol(self.location))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.size <= _REMOTE_BUFFER_BYTES:
            yield io.BytesIO(self.fetch(None, None))
            return
        ranges = _RangeReader(self)
        try:
            yield io.BufferedReader(ranges, _REMOTE_BUFFER_BYTES)
        finally:
            if ranges.failure:
                raise ranges.failure

    def _content(self) -> bytes:
        return self.fetch(None, None)  # in one request, as not every server takes ranges

    def fetch(self, start: int | None, stop: int | None) -> bytes:
        with storage_errors(self.origin):
            return self.filesystem.cat_file(
                self.location, start=start, end=stop, **in_one_request(self.filesystem)
            )


@contextmanager
def storage_errors(origin: str) -> Iterator[None]:
    """Each storage library has its own errors, and their text may quote a URL in full."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, f"{origin} does not exist") from None
    except Exception as error:
        cause = without_credentials(str(error)) or type(error).__name__
        raise StorageError(f"cannot read {origin}: {cause}") from None


class _RangeReader(io.RawIOBase):
    """Keeps a failure for its owner to raise, since C decoders would report it as a damaged file."""

    def __init__(self, file: RemoteFile, raising: bool = False) -> None:
        self._file = file
        self._raising = raising
        self._position = 0
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._file.size)
        if stop <= self._position or self.failure:
            return 0
        try:
            content = self._file.fetch(self._position, stop)
        except OSError as error:
            if self._raising:
                raise
            self.failure = error
            return 0
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


@dataclass(frozen=True, slots=True)
class ZippedFile(File):
    container: File
    member: str

    @property
    def origin(self) -> str:
        return f"{self.container.origin}/{self.member}"

    def open(self) -> AbstractContextManager[IO[bytes]]:
        if self.size > _HELD_IN_MEMORY_BYTES:
            stream = _extracted(self)
            stream.seek(0)
            return nullcontext(stream)
        return self.extract_to(io.BytesIO())

    def extract_to(self, stream: IO[bytes]) -> IO[bytes]:
        """Decoders seek, and seeking in a compressed member would start it over each time."""
        with open_zip(self.container) as archive, archive.open(self.member) as member:
            shutil.copyfileobj(member, stream, limits.MB)
        stream.seek(0)
        return stream


@per_thread_cache(2)
def _extracted(file: ZippedFile) -> IO[bytes]:
    return file.extract_to(tempfile.TemporaryFile())


@contextmanager
def open_zip(file: File) -> Iterator[zipfile.ZipFile]:
    """The zip stays open for the next member, since reading its directory takes time."""
    try:
        yield _held_zip(file)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        if isinstance(error.__context__, OSError) and is_failure_of_machine(error.__context__):
            raise error.__context__ from None  # zipfile takes a failed read for a bad zip
        raise InputError(
            f"{file.origin} cannot be unzipped: {error}. Copy it again, or unzip it yourself"
        ) from None


@per_thread_cache(limits.ZIP_DEPTH + 1)
def _held_zip(file: File) -> zipfile.ZipFile:
    return zipfile.ZipFile(open_kept(file))


def open_kept(file: File) -> IO[bytes]:
    """A stream of its own for a cache to keep. It closes when the cache drops it."""
    if isinstance(file, ZippedFile):
        return file.extract_to(tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY_BYTES))
    if isinstance(file, RemoteFile):
        return io.BufferedReader(_RangeReader(file, raising=True), _REMOTE_BUFFER_BYTES)
    return file.open().__enter__()
