"""Columns of text as dates and times of day. Each distinct text is parsed once."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.parsing.dates import REWRITES, STAMP, offset_minutes, read_dates, seconds_of_day

_DAY = np.timedelta64(1, "D")


class Stamps(NamedTuple):
    clock: np.ndarray  # datetime64[us] as written; NaT where there is none
    offset: np.ndarray | None  # timedelta64 ahead of UTC, where the file says; NaT for a stamp that does not

    def take(self, rows: np.ndarray) -> "Stamps":
        return Stamps(self.clock[rows], None if self.offset is None else self.offset[rows])


def are_stamps(column: pd.Series) -> np.ndarray:
    codes, texts = pd.factorize(column.fillna(""))
    return np.asarray(_parts(pa.array(texts)).is_valid())[codes]


def parse_stamps(column: pd.Series, date_order: str | None) -> Stamps:
    codes, texts = pd.factorize(column.fillna(""))
    parts = _parts(pa.array(texts))
    days, clocks, tails, hours = (pc.struct_field(parts, at).fill_null("").to_pandas() for at in range(4))
    day_codes, day_texts = pd.factorize(days)
    dates = np.array(read_dates(list(day_texts), date_order), "M8[D]")[day_codes]
    times = parse_clocks((clocks + hours).replace("", "0"))
    tail_codes, tail_texts = pd.factorize(tails)
    offset = np.array([offset_minutes(tail) for tail in tail_texts], "m8[m]")[tail_codes]
    stated = ~np.isnat(offset)
    # In 00:00-00:15, 00:15-00:30 and so on, what looks like an offset is the interval's end.
    are_ends = (
        np.ptp(offset[stated]) and len(np.unique((times + offset)[stated] % _DAY)) == 1
        if stated.any()
        else True
    )
    return Stamps((dates + times)[codes], None if are_ends else offset[codes])


def _parts(texts: pa.Array) -> pa.StructArray:
    parts = pc.extract_regex(texts, STAMP)
    if not parts.null_count:
        return parts
    rest = pc.if_else(parts.is_null(), texts, pa.scalar(None, texts.type))
    for pattern, replacement in REWRITES:
        rest = pc.replace_substring_regex(rest, pattern, replacement)
    return pc.coalesce(parts, pc.extract_regex(rest, STAMP))


def parse_clocks(column: pd.Series) -> np.ndarray:
    """The time since midnight, to the second. NaT where there is none."""
    codes, texts = pd.factorize(column.fillna(""))
    seconds = np.array([seconds_of_day(text) for text in texts], float).round()
    return seconds.astype("m8[s]").astype("m8[us]")[codes]
