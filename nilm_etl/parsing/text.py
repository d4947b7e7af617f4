"""Bytes as text, in the encoding that the user names."""

from nilm_etl.core.errors import InputError


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"--encoding {encoding!r} is unknown; use a name such as cp1252 or utf-16") from None


def decoded(content: bytes, encoding: str | None) -> str:
    """The text, without a byte-order mark. With no `encoding` it is UTF-8."""
    check_encoding(encoding)
    try:
        return content.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError:
        raise wrong_encoding(encoding) from None


def wrong_encoding(encoding: str | None) -> InputError:
    return InputError(
        f"not {encoding or 'UTF-8'} text; name its encoding, as in --encoding cp1252 or --encoding utf-16, "
        'or save it as "CSV UTF-8"'
    )
