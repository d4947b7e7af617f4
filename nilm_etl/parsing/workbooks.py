"""A spreadsheet's sheets as rows of text."""

import io
import zipfile
from datetime import timedelta

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.tables import Row

_MAX_UNPACKED_BYTES = 2**30


def is_workbook(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04")


def read_workbook(content: bytes) -> dict[str, list[Row]]:
    """The rows of each sheet, by its title. Dates are written as in 2024-01-31 18:30:00."""
    import openpyxl

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(part.file_size for part in parts) > _MAX_UNPACKED_BYTES:
            raise InputError("the workbook unpacks to more than 1 GiB; save it as CSV")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        return {sheet.title: [list(map(_as_text, row)) for row in sheet.values] for sheet in book.worksheets}
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError):
        raise InputError("not an xlsx workbook; unpack it, or save it as xlsx or CSV") from None


def _as_text(value: object) -> str:
    if isinstance(value, timedelta):
        return "{}:{:02d}".format(*divmod(round(value.total_seconds() / 60), 60))
    return "" if value is None else str(value).strip()
