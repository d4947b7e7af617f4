"""Checks the framing of a MATLAB v5 file. SciPy trusts it, and a wrong type tag crashes the whole process."""

import struct
import zlib
from collections.abc import Iterator

from nilm_etl.core.errors import InputError
from nilm_etl.sources import limits

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
# By an array's class, its elements: flags, shape, name, then its values. Other classes hold arrays.
_ELEMENT_COUNTS = {4: 4, 5: 6, **dict.fromkeys(range(6, 16), 4)}
_IS_COMPLEX = 0x800
_DEEPEST = 50


def unpacked(content: bytes) -> bytes:
    """The same file with nothing compressed, so that SciPy need not do that again."""
    order = "<" if content[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"IM" else ">"
    parts, room = [content[:_HEADER_BYTES]], limits.MATLAB_BYTES
    for kind, body in _elements(memoryview(content)[_HEADER_BYTES:], order):
        parts.append(
            _inflated(body, room)
            if kind == _COMPRESSED
            else struct.pack(f"{order}II", kind, len(body)) + body
        )
        if (room := room - len(parts[-1])) < 0:
            raise too_large()
        for _, array in _elements(memoryview(parts[-1]), order):
            _check_array(array, order, 0)
    return b"".join(parts)


def too_large() -> InputError:
    return InputError(
        f"the arrays are over the limit of {limits.MATLAB_BYTES // limits.MB:,} MB for a MATLAB file "
        "that is read whole; save it with -v7.3"
    )


def _inflated(body: memoryview, room: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(body, room + 1)
    except zlib.error as error:
        raise _damaged(str(error)) from None
    if not inflater.eof and len(content) <= room:
        raise _damaged("a compressed array is cut short")
    return content


def _elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """Each has a tag of its type and size. Up to four bytes may lie within the tag."""
    position = 0
    while position + 8 <= len(content):
        kind, size = struct.unpack_from(f"{order}II", content, position)
        if kind >> 16:
            yield kind & 0xFFFF, content[position + 4 : position + 4 + min(kind >> 16, 4)]
            size = 0
        elif position + 8 + size > len(content):
            raise _damaged("an array is cut short")
        else:
            yield kind, content[position + 8 : position + 8 + size]
        position += 8 + size + (0 if kind == _COMPRESSED else -size % 8)


def _check_array(content: memoryview, order: str, depth: int) -> None:
    elements = list(_elements(content, order))
    if not elements:
        return
    if len(elements[0][1]) != 8 or depth > _DEEPEST:
        raise _damaged("an array has no flags, or lies too deep")
    (flags,) = struct.unpack_from(f"{order}I", elements[0][1])
    count = _ELEMENT_COUNTS.get(flags & 0xFF)
    if count and len(elements) != count + bool(flags & _IS_COMPLEX):
        raise _damaged("an array lacks its values")
    for kind, body in elements:
        if kind == _MATRIX and count is None:
            _check_array(body, order, depth + 1)
        elif kind not in _VALUE_TYPES:
            raise _damaged(f"values are of the unknown type {kind}")


def _damaged(cause: str) -> InputError:
    return InputError(f"the file is damaged or is not MAT: {cause}")
