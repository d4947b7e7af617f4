"""What one file holds, read whole: text, a workbook, Parquet, Green Button or NEM12."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

from nilm_etl.core.errors import InputError
from nilm_etl.meters.loads.restated import once_at_each_interval
from nilm_etl.meters.naming import disagree
from nilm_etl.meters.readings.losses import NoReadingsError
from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.readings.readings import Readings
from nilm_etl.meters.tables.cells import parquet_table, sheet_table
from nilm_etl.meters.tables.green_button import green_button_table
from nilm_etl.meters.tables.layouts import Contents, read_table
from nilm_etl.meters.tables.nem12 import is_nem12, read_nem12
from nilm_etl.meters.tables.text import text_table
from nilm_etl.meters.vocabulary.names import label_denies_load
from nilm_etl.parsing.text import decoded
from nilm_etl.parsing.workbooks import is_workbook, read_workbook


def read_content(content: bytes, options: MeterOptions) -> Contents:
    if content.startswith(b"PAR1"):
        return read_table(parquet_table(content), options)
    if is_workbook(content):
        return _read_workbook(content, options)
    text = decoded(content, options.encoding)
    if not text.strip():
        raise InputError("the file is empty. Export it again, or leave it out")
    if text.lstrip().startswith("<"):
        return read_table(green_button_table(text), options)
    return read_nem12(text, options.timezone) if is_nem12(text) else read_table(text_table(text), options)


def _read_workbook(content: bytes, options: MeterOptions) -> Contents:
    """Sheets are one meter's months or circuits, unless they give other readings for the same times."""
    sheets, faults = {}, []
    for title, rows in read_workbook(content).items():
        try:
            sheets[title] = read_table(sheet_table(rows), options)
        except NoReadingsError as error:
            faults.append(error)
    if not sheets:
        raise (
            faults[0]
            if faults
            else InputError("the workbook has no sheet of cells. Export the readings again")
        )
    unused = sum((sheet.unused for sheet in sheets.values()), Counter[str]())
    notes = [note for sheet in sheets.values() for note in sheet.notes]
    parts = [(title, part) for title, sheet in sheets.items() for part in sheet.meters]
    reasons = {title: _why_not_read(title, sheet) for title, sheet in sheets.items()}
    # A sheet called "Export" may be all that there is, or the first months of it.
    if not all(reasons.values()) and any(_overlap(part, other) for (_, part), (_, other) in pairwise(parts)):
        notes += [f"Sheet {title!r} is left out: {why}." for title, why in reasons.items() if why]
        parts = [(title, part) for title, part in parts if not reasons[title]]
    counted_once = zip(parts, once_at_each_interval([part for _, part in parts], unused), strict=True)
    parts = [(title, part) for (title, _), part in counted_once if len(part.moments)]
    apart = options.meter is None and disagree([part for _, part in parts if part.meter is None])
    meters = [replace(part, meter=part.meter or title) if apart else part for title, part in parts]
    return Contents(meters, unused, [name for sheet in sheets.values() for name in sheet.text_columns], notes)


def _why_not_read(title: str, sheet: Contents) -> str | None:
    reasons = [part.why_no_load(name) for part in sheet.meters for name in part.names]
    return label_denies_load(title) or (reasons[0] if reasons and all(reasons) else None)


def _overlap(first: Readings, second: Readings) -> bool:
    return bool(first.moments[0] < second.moments[-1] and second.moments[0] < first.moments[-1])
