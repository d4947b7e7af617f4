"""Bytes as text, in the encoding that the user names."""

import codecs
from typing import IO

from nilm_etl.core.errors import InputError, MissingOptions

_BLOCK_BYTES = 1 << 20


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(
            f"the encoding {encoding!r} is unknown; use a name such as cp1252 or utf-16"
        ) from None


def codec_for(start: bytes, encoding: str | None) -> str:
    """Python's name for the encoding. One run may read a manifest in UTF-16 and files of plain digits."""
    name = codecs.lookup(encoding or "utf-8").name
    return "utf-8" if name.startswith(("utf-16", "utf-32")) and b"\0" not in start else name


def decoded(content: bytes, encoding: str | None) -> str:
    """The text, without a byte-order mark. With no `encoding` it is UTF-8."""
    check_encoding(encoding)
    try:
        return content.decode(codec_for(content, encoding)).removeprefix("\ufeff")
    except UnicodeError:
        raise wrong_encoding(encoding) from None


def copy_as_utf8(source: IO[bytes], target: IO[bytes], encoding: str) -> None:
    """For text that is too long to decode whole."""
    blocks = iter(lambda: source.read(_BLOCK_BYTES), b"")
    try:
        target.writelines(text.encode() for text in codecs.iterdecode(blocks, encoding))
    except UnicodeError:
        raise wrong_encoding(encoding) from None


def wrong_encoding(encoding: str | None) -> InputError:
    cause = f"not {encoding or 'UTF-8'} text"
    fix = 'name its encoding, as in --encoding cp1252 or --encoding utf-16, or save it as "CSV UTF-8"'
    return MissingOptions(f"{cause}; {fix}", f"the file is {cause}", ("encoding",))
