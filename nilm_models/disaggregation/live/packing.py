"""Arrays as a short text, and back.

The reader is told each array's type and the bounds of its shape, so the text decides nothing but numbers.
Those that are rounded go to multiples of a power of two: packing them again then changes nothing.
"""

import base64
import json
import math
import struct
import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from nilm_etl.core.errors import InputError
from nilm_etl.mains.compression import shuffled, unshuffled
from nilm_etl.signal import POINTS

MOST_CHARACTERS = 63_000
LARGEST = 1e30  # of any number but a sample: sums and squares of these stay finite

_MOST_BYTES = 1 << 20  # once decompressed
_COUNT, _NUMBER = struct.Struct("<i"), struct.Struct("<d")
_FLOAT32_BITS = 23
_MOST_GRAINS = 2.0**60  # so that twice a difference is still a 64-bit integer

Shape = Sequence[int | range]  # each length, or the lengths that are allowed


def require(condition: object, what: str) -> None:
    if not condition:
        raise InputError(
            f"The state is damaged ({what}). Send it back as it came, or start afresh with null."
        )


def grain_of(size: np.ndarray | float, bits: int) -> np.ndarray:
    """The power of two that lies this many bits below each size."""
    return np.ldexp(1.0, np.frexp(np.maximum(size, 1e-9))[1] - bits)


class Packer:
    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def text(self, version: str) -> str:
        squeezer = zlib.compressobj(1, strategy=zlib.Z_RLE)  # as small as any other here, and the fastest
        body = base64.urlsafe_b64encode(squeezer.compress(b"".join(self._parts)) + squeezer.flush())
        return f"{version}.{zlib.crc32(body):08x}.{body.decode()}"

    def numbers(self, *values: float) -> None:
        self._parts += map(_NUMBER.pack, values)

    def words(self, words: Sequence[str]) -> None:
        self.array(np.frombuffer(json.dumps(list(words)).encode(), np.uint8))

    def array(self, values: np.ndarray) -> None:
        self._parts += [*map(_COUNT.pack, values.shape), shuffled(values, values.itemsize)]

    def floats(self, values: np.ndarray, bits: int) -> None:
        """As float32 with this many bits after the first. Any value will do, NaN too."""
        dropped, words = _FLOAT32_BITS - min(bits, _FLOAT32_BITS), values.astype("<f4").view("<u4")
        self.array(np.where(np.isfinite(values), words + (1 << dropped >> 1), words) >> dropped << dropped)

    def changes(self, values: np.ndarray, grain: np.ndarray | float, axis: int) -> None:
        """In whole grains, each less the one before it on this axis."""
        counts = np.rint(values / grain).clip(-_MOST_GRAINS, _MOST_GRAINS).astype(np.int64).swapaxes(0, axis)
        counts[1:] -= counts[:-1].copy()
        folded = ((counts << 1) ^ (counts >> 63)).swapaxes(0, axis)  # the sign is the lowest bit
        width = np.min_scalar_type(int(folded.max(initial=0))).itemsize
        self.numbers(width)
        self.array(np.log2(np.ravel(grain)).astype(np.int8))
        self.array(folded.astype(f"<u{width}"))

    def waves(self, waves: np.ndarray, bits: int) -> None:
        """Each to this many bits below its peak."""
        grain = grain_of(np.abs(waves).max(axis=-1, keepdims=True), bits)
        self.changes(waves, np.maximum(grain, waves.dtype.kind == "i"), -1)

    def records(self, records: np.ndarray, wave_bits: int) -> None:
        """Exactly, but for their waves."""
        rest = np.zeros(records.shape, records.dtype)  # whose padding is zero too
        if len(records):
            for name in _fields(records.dtype, waves=False):
                rest[name] = records[name]
        self.array(rest)
        for name in _fields(records.dtype, waves=True) if len(records) else ():
            self.waves(records[name], wave_bits)


class Unpacker:
    """Each method undoes the packer's of that name, and raises `InputError` unless the result is sane."""

    def __init__(self, text: str, version: str) -> None:
        require(len(text) <= MOST_CHARACTERS and text.isascii() and text.count(".") == 2, "it is not a state")
        stated, checksum, body = text.split(".")
        require(checksum == f"{zlib.crc32(body.encode()):08x}", "its checksum is wrong")
        if stated != version:
            raise InputError("The state is of another format version. Start afresh with a state of null.")
        inflater = zlib.decompressobj()
        try:
            self._bytes, self._at = inflater.decompress(base64.urlsafe_b64decode(body), _MOST_BYTES), 0
        except (ValueError, zlib.error):
            require(False, "it cannot be unpacked")
        require(inflater.eof, "it unpacks to too much")

    def finish(self) -> None:
        require(self._at == len(self._bytes), "it is too long")

    def number(self, least: float, most: float) -> float:
        [value] = _NUMBER.unpack(self._take(_NUMBER.size))
        require(least <= value <= most, "a number is out of range")
        return value

    def words(self) -> list[str]:
        packed = self.array(np.uint8, [range(_MOST_BYTES)]).tobytes()
        try:
            words = json.loads(packed)
            "".join(words).encode()
        except (ValueError, TypeError, RecursionError):
            words = None
        require(isinstance(words, list), "a name is not text")
        return words

    def array(self, dtype: DTypeLike, shape: Shape) -> np.ndarray:
        dtype, lengths = (
            np.dtype(dtype),
            struct.unpack(f"<{len(shape)}i", self._take(_COUNT.size * len(shape))),
        )
        for length, allowed in zip(lengths, shape, strict=True):
            require(
                length in allowed if isinstance(allowed, range) else length == allowed, "a count is wrong"
            )
        packed = self._take(math.prod(lengths) * dtype.itemsize)
        if dtype.names:
            planes = np.frombuffer(packed, np.uint8).reshape(dtype.itemsize, -1)
            return planes.T.copy().view(dtype).reshape(lengths)
        return (unshuffled(packed, dtype, dtype.itemsize) if packed else np.zeros(0, dtype)).reshape(lengths)

    def floats(self, shape: Shape) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return _sane(self.array("<f4", shape).astype(float))

    def changes(self, shape: Shape, grain_shape: Sequence[int], axis: int) -> np.ndarray:
        width = self.number(1, 8)
        require(width in (1, 2, 4, 8), "a count is wrong")
        grain = np.ldexp(1.0, self.array(np.int8, [math.prod(grain_shape)])).reshape(grain_shape)
        folded = self.array(f"<u{width:.0f}", shape).astype(np.int64)
        return _sane(np.cumsum((folded >> 1) ^ -(folded & 1), axis) * grain)

    def waves(self, shape: Sequence[int]) -> np.ndarray:
        return self.changes(shape, (*shape[:-1], 1), -1)

    def records(self, dtype: np.dtype, most: int) -> np.ndarray:
        """Only their waves are checked."""
        records = self.array(dtype, [range(most + 1)])
        for name in _fields(dtype, waves=True) if len(records) else ():
            kind = dtype[name].base
            largest = np.iinfo(kind).max if kind.kind == "i" else float(np.finfo(kind).max)
            records[name] = self.waves(records[name].shape).clip(-largest, largest)
        return records

    def _take(self, size: int) -> bytes:
        self._at += size
        require(self._at <= len(self._bytes), "it is too short")
        return self._bytes[self._at - size : self._at]


@cache
def _fields(dtype: np.dtype, *, waves: bool) -> list[str]:
    return [name for name in dtype.names or () if (dtype[name].shape[-1:] == (POINTS,)) == waves]


def _sane(values: np.ndarray) -> np.ndarray:
    require(np.abs(values).max(initial=0) < LARGEST, "a number is out of range")
    return values
