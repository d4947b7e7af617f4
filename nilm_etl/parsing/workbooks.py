"""A spreadsheet's sheets as rows of text: xlsx, xls or ods, read by calamine."""

import io
import zipfile
from datetime import date, datetime, timedelta

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.tables import Row

_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # a zip, and the container of xls
_MAX_UNPACKED_BYTES = 2**30
_MAX_CELLS = 30_000_000  # from the first filled cell to the last; each takes about 100 bytes
_DAY_ONE = ("1899-12-31", "1900-01-01")  # what a spreadsheet makes of the time 24:00


def is_workbook(content: bytes) -> bool:
    return content.startswith(_SIGNATURES)


def read_workbook(content: bytes) -> dict[str, list[Row]]:
    """The rows of each sheet, by its title. Dates are written as in 2024-01-31 18:30:00."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    try:
        if content.startswith(b"PK"):
            parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
            if sum(part.file_size for part in parts) > _MAX_UNPACKED_BYTES:
                raise InputError("the workbook unpacks to more than 1 GiB; save it as CSV")
        book, sheets = CalamineWorkbook.from_filelike(io.BytesIO(content)), {}
        for title in (it.name for it in book.sheets_metadata if it.typ == SheetTypeEnum.WorkSheet):
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            if sheet.total_height * sheet.total_width > _MAX_CELLS:
                raise InputError(f"sheet {title!r} spans more than {_MAX_CELLS:,} cells; save it as CSV")
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            sheets[title] = [list(map(_as_text, row)) for row in rows]
    except (zipfile.BadZipFile, CalamineError) as error:
        raise InputError(f"not an xlsx workbook that can be read ({error}); save it as xlsx or CSV") from None
    return sheets


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
    if isinstance(value, date) and not isinstance(value, datetime) and str(value) in _DAY_ONE:
        return "24:00"
    return str(getattr(value, "value", value)).strip()  # an error such as #N/A has a `value`
