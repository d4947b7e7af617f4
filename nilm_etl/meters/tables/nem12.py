"""Australia's NEM12 interval files, read by nemreader."""

import csv
import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.meters.readings.clock_changes import place
from nilm_etl.meters.readings.readings import Readings, combine
from nilm_etl.meters.tables.layouts import Contents
from nilm_etl.parsing.date_columns import Stamps
from nilm_etl.parsing.number_columns import in_one_unit
from nilm_etl.parsing.tables import numbered_rows

_START = re.compile(
    r'(?m)^[ "]*(?:100(?:\.0)?[ "]*([,;\t|])[ "]*NEM12\b|200(?:\.0)?[ "]*([,;\t|])[ "]*\w{10}\b.*\s+"?300\b)'
)
_HEAD_LETTERS = 4096
_RECORDS = ("100", "200", "300", "400", "500", "900")
_MOST_IN_A_TITLE = 5  # cells. A line with more is a spoilt record, which must not be passed over
_MARKET_OFFSET = np.timedelta64(10, "h")  # the market keeps standard time all year, in every state


def is_nem12(text: str) -> bool:
    return _START.search(text, 0, _HEAD_LETTERS) is not None


def _records(text: str, unused: Counter[str]) -> list[str]:
    """The lines as the standard writes them, whatever a spreadsheet made of them."""
    start, lines = _START.search(text, 0, _HEAD_LETTERS), []
    assert start is not None
    for _, cells in numbered_rows(unicodedata.normalize("NFKC", text), start[1] or start[2]):
        cells = [" ".join(cell.split()).replace(",", ".").removesuffix(".0") for cell in cells]
        if cells and (cells[0] in _RECORDS or sum(map(bool, cells)) > _MOST_IN_A_TITLE):
            lines.append(",".join(cells))
        else:
            unused["not a NEM12 record"] += any(cells)
    return lines


def read_nem12(text: str, timezone: str | None) -> Contents:
    from nemreader import NEMFile

    unused = Counter[str]()
    try:
        lines = _records(text, unused)
        parsed = NEMFile(None).parse_nem_file(lines)
    except (csv.Error, ValueError, IndexError, AttributeError, AssertionError) as error:
        raise InputError(f"not valid NEM12 ({error}). Download it again") from None
    meters = [
        [_channel(meter, suffix, reads, timezone) for suffix, reads in channels.items() if reads]
        for meter, channels in parsed.readings.items()
    ]
    if not any(meters):
        raise InputError("no interval readings in this NEM12 file. Ask for one with 300 records")
    channels = [reads for channels in parsed.readings.values() for reads in channels.values()]
    days = sum(len({read.t_start.date() for read in reads}) for reads in channels)
    unused["cut short or repeated"] += sum(line.startswith("300,") for line in lines) - days
    return Contents([combine(channels) for channels in meters if channels], unused)


def _channel(meter: str, suffix: str, reads: list, timezone: str | None) -> Readings:
    # Quality N is "null": the zero that stands there was never read, and replaces no earlier reading.
    is_null = [str(read.quality_method).startswith("N") for read in reads]
    latest = {read.t_start: None for read in reads} | {
        it.t_start: it for it, null in zip(reads, is_null, strict=True) if not null
    }
    starts = sorted(latest)
    read = [latest[start] for start in starts]
    factors, unit = in_one_unit(
        pd.Series([it and it.uom for it in read], dtype="str"), None, f"channel {suffix}"
    )
    values = (np.array([it and it.read_value for it in read], float) * factors)[:, None]
    values[np.isinf(values)] = np.nan
    stamps = Stamps(np.array(starts, "M8[us]"), np.full(len(starts), _MARKET_OFFSET) if timezone else None)
    # A suffix from A to C is energy sent to the grid.
    name = f"{suffix} export" if suffix[:1] in "ABC" else suffix
    return Readings(
        meter, *place(stamps, values, timezone), timezone, (name,), values, {name: unit or reads[0].uom}
    )
