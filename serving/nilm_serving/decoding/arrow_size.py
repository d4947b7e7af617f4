"""How large an Arrow IPC body is once read, found without decompressing it.

A compressed buffer starts with its full length, which PyArrow allocates and does not show.
Field numbers are those of Message.fbs and File.fbs in the Arrow format.
"""

import struct
from collections.abc import Iterator

import pyarrow as pa
from flatbuffers.table import Table

FILE_MAGIC = b"ARROW1"
_MESSAGE_HEADER, _DICTIONARY_DATA, _BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 1, 2, 3
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3
_BUFFER, _BLOCK = struct.Struct("<qq"), struct.Struct("<qi4xq")


def decompressed_size(body: bytes) -> int:
    messages = _file_messages(body) if body.startswith(FILE_MAGIC) else pa.ipc.MessageReader.open_stream(body)
    return sum(size for message in messages for size in _buffer_sizes(message))


def _file_messages(body: bytes) -> Iterator[pa.ipc.Message]:
    end = len(body) - len(FILE_MAGIC) - 4
    footer = _root(body[end - struct.unpack_from("<i", body, end)[0] : end])
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, _, _ in _structs(footer, field, _BLOCK):
            yield pa.ipc.read_message(pa.py_buffer(body).slice(offset))


def _buffer_sizes(message: pa.ipc.Message) -> Iterator[int]:
    if message.type == "schema":
        return
    batch = _child(_root(message.metadata.to_pybytes()), _MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = _child(batch, _DICTIONARY_DATA)
    compressed = _position(batch, _BATCH_COMPRESSION) != 0
    for offset, length in _structs(batch, _BATCH_BUFFERS, _BUFFER):
        full_length = struct.unpack_from("<q", message.body, offset)[0] if compressed and length else 0
        yield max(length, full_length, 0)


def _root(buffer: bytes) -> Table:
    return Table(buffer, struct.unpack_from("<I", buffer)[0])


def _position(table: Table, field: int) -> int:
    return table.Offset(4 + 2 * field)


def _child(table: Table, field: int) -> Table:
    return Table(table.Bytes, table.Indirect(table.Pos + _position(table, field)))


def _structs(table: Table, field: int, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
    if position := _position(table, field):
        start = table.Vector(position)
        yield from layout.iter_unpack(table.Bytes[start : start + table.VectorLen(position) * layout.size])
