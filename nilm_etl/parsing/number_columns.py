"""Columns of text as numbers, whichever way the decimal and the thousands are marked."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.numbers import DECORATION, GROUPING, MISSING_WORDS, WRITTEN_WITH

_MISSING = "(?i)|[-?—]+|#.*|" + "|".join(map(re.escape, MISSING_WORDS))
_SENTINELS = (-999.0, -9999.0, -99999.0, -999.9, -9999.9)
_LARGEST = 1e30  # loggers write the largest float32 for "no value"
_ENERGY_UNIT = r"\s*[km]?wh?$"


def to_numbers(table: pd.DataFrame, *, decimal: str | None, separator: str | None) -> dict[str, np.ndarray]:
    """The columns that are mostly numbers. A cell that is none, or is not finite, becomes NaN."""
    suspect = decimal == "comma" or (decimal is None and separator == ";")
    numbers: dict[str, np.ndarray] = {}
    spelt: dict[str, _Spelling] = {}
    for name, column in table.items():
        if column.dtype.kind in "iuf":
            numbers[name] = column.to_numpy(float, na_value=np.nan)
        elif column.dtype != "str":
            continue
        elif not suspect and (plain := _plain(column)) is not None:
            numbers[name] = plain
        elif (spelling := _Spelling(column)).is_numeric:
            spelt[name] = spelling
    marks = {spelling.mark for spelling in spelt.values()} - {None}
    if spelt and any(
        (values != values.round()).any(where=np.isfinite(values)) for values in numbers.values()
    ):
        marks.add("point")
    for name, spelling in spelt.items():
        usual = next(iter(marks)) if len(marks) == 1 else None
        numbers[name] = spelling.values(decimal or spelling.mark or usual or spelling.settle(name, separator))
    return {name: _without_placeholders(numbers[name]) for name in table if name in numbers}


def _without_placeholders(values: np.ndarray) -> np.ndarray:
    placeholders = (np.abs(values) > _LARGEST) | np.isin(values, _SENTINELS)
    return np.where(placeholders, np.nan, values) if placeholders.any() else values


def _plain(column: pd.Series) -> np.ndarray | None:
    try:
        pa.array(column.head(20)).cast(pa.float64())  # failing on a whole column of words is slow
        return np.asarray(pa.array(column).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


class _Spelling:
    """A column's distinct texts, and which decimal mark each can be read with."""

    def __init__(self, column: pd.Series) -> None:
        self.codes, texts = pd.factorize(column.fillna(""))
        texts = pd.Series(texts).str.normalize("NFKC").str.replace("−", "-")
        self.texts = texts.str.replace(f"{DECORATION}|{_ENERGY_UNIT}", "", regex=True, case=False)
        self.fits = {mark: self.texts.str.fullmatch(form).to_numpy() for mark, form in WRITTEN_WITH.items()}
        point, comma = self.fits.values()
        uses = np.bincount(self.codes)
        words = ~(point | comma | self.texts.str.fullmatch(_MISSING).to_numpy())
        self.is_numeric = uses[point | comma].sum() >= uses[words].sum()
        lead = uses[point & ~comma].sum() - uses[comma & ~point].sum()
        self.mark = "point" if lead > 0 else "comma" if lead < 0 else None

    def settle(self, name: str, separator: str | None) -> str:
        """The mark when every value is like 1,234 or 987, which can be read with either."""
        numeric = self.texts[self.fits["."]]
        marked = numeric[numeric.str.contains("[.,]")]
        if marked.empty or (separator == "," and len(marked) < len(numeric)):
            return "point"
        if separator != ";" and not marked.str.contains(",").any():
            return "point"
        raise InputError(
            f"{marked.iloc[0]} in column {name!r} may have a decimal mark or a thousands mark, and no other "
            "value settles it. Give --decimal point or --decimal comma"
        )

    def values(self, mark: str) -> np.ndarray:
        point, comma = self.fits.values()
        with_comma = comma & ~point if mark == "point" else comma
        as_point, as_comma = (self.texts.str.replace(it, "", regex=True) for it in GROUPING.values())
        plain = as_point.where(~with_comma, as_comma.str.replace(",", "."))
        return np.asarray(pa.array(plain.where(point | comma)).cast(pa.float64()))[self.codes]
