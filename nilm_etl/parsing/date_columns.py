"""Columns of text as dates and times of day. Each distinct text is parsed once."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.parsing.date_order import YEARS, read_dates
from nilm_etl.parsing.dates import REWRITES, STAMP, offset_minutes, seconds_of_day

_DAY, _NO_TIME = np.timedelta64(1, "D"), np.datetime64("NaT", "us")


class Stamps(NamedTuple):
    clock: np.ndarray  # datetime64[us] as written; NaT where there is none
    offset: np.ndarray | None  # timedelta64 ahead of UTC, where the file says; NaT for a stamp that does not

    def take(self, rows: np.ndarray) -> "Stamps":
        return Stamps(self.clock[rows], None if self.offset is None else self.offset[rows])


def are_stamps(column: pd.Series) -> np.ndarray:
    found = np.array(pc.match_substring_regex(pa.array(column.fillna("")), STAMP))
    rest = pa.array(column[~found].fillna(""))
    found[~found] = pc.match_substring_regex(_rewritten(rest), STAMP) if len(rest) else []
    return found


def parse_stamps(column: pd.Series, date_order: str | None) -> Stamps:
    with suppress(pa.ArrowInvalid):  # most are ISO 8601 to the second, which Arrow reads ten times as fast
        pa.array(column.head(20)).cast(pa.timestamp("s"))
        clock = np.asarray(pa.array(column).cast(pa.timestamp("s"))).astype("M8[us]")
        return Stamps(
            np.where(np.isin(clock.astype("M8[Y]").astype(int) + 1970, YEARS), clock, _NO_TIME), None
        )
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
    varies = len(np.unique(offset[stated])) > 1
    are_ends = varies and len(np.unique((times + offset)[stated] % _DAY)) == 1
    return Stamps((dates + times)[codes], offset[codes] if stated.any() and not are_ends else None)


def _parts(texts: pa.Array) -> pa.StructArray:
    parts = pc.extract_regex(texts, STAMP)
    if not parts.null_count:
        return parts
    rest = pc.if_else(parts.is_null(), texts, pa.scalar(None, texts.type))
    return pc.coalesce(parts, pc.extract_regex(_rewritten(rest), STAMP))


def _rewritten(texts: pa.Array) -> pa.Array:
    for pattern, replacement in REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def parse_clocks(column: pd.Series) -> np.ndarray:
    """The time since midnight, to the second. NaT where there is none."""
    codes, texts = pd.factorize(column.fillna(""))
    seconds = np.array([seconds_of_day(text) for text in texts], float).round()
    return seconds.astype("m8[s]").astype("m8[us]")[codes]
