"""Columns of text as numbers, whichever way the decimal and the thousands are marked."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.numbers import DECORATION, GROUPING, MISSING_WORDS, WRITTEN_WITH, is_number
from nilm_etl.parsing.units import read_unit

_MISSING = "(?i)|[-?—]+|#.*|unavailable|unknown|" + "|".join(map(re.escape, MISSING_WORDS))
# What loggers write for "no value", beside the largest float32.
_PLACEHOLDERS = (-999.0, -9999.0, -99999.0, -999.9, -9999.9, 2**31 - 1, -(2**31), 2**32 - 1)
_LARGEST = 1e30
# Export passes through -999 W too. So few in a row, beside a value this near to them, are readings.
_MOST_IN_A_ROW, _NEAR = 5, 0.25
_FOOTNOTE = r"\s*(?:\*+|\([eE]\)|\s[eE])$"  # marks an estimate
_SUFFIX = r"^(?P<digits>.*\d[.,]?) ?(?P<unit>[a-zA-Zμ]+)$"
_MANY_VALUES = 10  # beside this many different numbers, a word that recurs stands for "no value"


class Numbers(NamedTuple):
    values: np.ndarray  # NaN where a cell is no finite number
    unit: str | None = None  # where the cells name one
    unread: tuple[str, ...] = ()  # the cells that have digits and yet are no number


def to_numbers(table: pd.DataFrame, *, decimal: str | None, separator: str | None) -> dict[str, Numbers]:
    """The columns that are mostly numbers."""
    suspect = decimal == "comma" or (decimal is None and separator == ";")
    plain: dict[str, np.ndarray] = {}
    spelt: dict[str, _Spelling] = {}
    for name, column in table.items():
        if column.dtype.kind in "iuf":
            plain[name] = column.to_numpy(float, na_value=np.nan)
        elif column.dtype != "str" or _is_all_words(column):
            continue
        elif not suspect and (values := _plain(column)) is not None:
            plain[name] = values
        elif (spelling := _Spelling(column)).is_numeric:
            spelt[name] = spelling
    marks = {spelling.mark for spelling in spelt.values()} - {None}
    if spelt and any((values != values.round()).any(where=np.isfinite(values)) for values in plain.values()):
        marks.add("point")
    usual = next(iter(marks)) if len(marks) == 1 else None
    numbers = {name: Numbers(_without_placeholders(values)) for name, values in plain.items()}
    for name, spelling in spelt.items():
        mark = decimal or spelling.mark or usual or spelling.settle(name, separator)
        numbers[name] = spelling.numbers(name, mark)
    return {name: numbers[name] for name in table if name in numbers}


def _without_placeholders(values: np.ndarray) -> np.ndarray:
    """`values` are in the order of the rows."""
    placeholders = (np.abs(values) > _LARGEST) | np.isin(values, _PLACEHOLDERS)
    if not placeholders.any():
        return values
    cleared, rows = np.where(placeholders, np.nan, values), np.flatnonzero(placeholders)
    if len(others := np.flatnonzero(~np.isnan(cleared))):
        after = others.searchsorted(rows)
        beside = values[others[np.clip([after - 1, after], 0, len(others) - 1)]]
        is_near = np.isclose(beside, values[rows], _NEAR).any(axis=0)
        readings = rows[is_near & (np.bincount(after)[after] <= _MOST_IN_A_ROW)]
        cleared[readings] = values[readings]
    return cleared


def _is_all_words(column: pd.Series) -> bool:
    """A quick way out for a column that names the meter or the unit."""
    if any(map(is_number, column.head(3).dropna())):
        return False
    texts = column.dropna().unique()
    return 0 < len(texts) < _MANY_VALUES and not any(
        is_number(it.rstrip("*")) or re.fullmatch(_MISSING, it) for it in texts
    )


def _plain(column: pd.Series) -> np.ndarray | None:
    try:
        pa.array(column.head(20)).cast(pa.float64())  # failing on a whole column of words is slow
        return np.asarray(pa.array(column).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


class _Spelling:
    """A column's distinct texts, their units, and which decimal mark each can be read with."""

    def __init__(self, column: pd.Series) -> None:
        self.codes, written = pd.factorize(column.fillna(""))
        self.written = pd.Series(written)
        texts = self.written.str.normalize("NFKC").str.replace("−", "-")
        self.texts, self.units = _split_units(texts.str.replace(f"{DECORATION}|{_FOOTNOTE}", "", regex=True))
        self.point, self.comma = (self.texts.str.fullmatch(form).to_numpy() for form in WRITTEN_WITH.values())
        self.uses, fits = np.bincount(self.codes), self.point | self.comma
        words = ~(fits | self.texts.str.fullmatch(_MISSING).to_numpy())
        self.unread = words & self.texts.str.contains(r"\d").to_numpy()
        if fits.sum() >= _MANY_VALUES and (words & ~self.unread).sum() <= 2:
            words = self.unread
        self.is_numeric = self.uses[fits].sum() >= self.uses[words].sum()
        lead = self.uses[self.point & ~self.comma].sum() - self.uses[self.comma & ~self.point].sum()
        self.mark = "point" if lead > 0 else "comma" if lead < 0 else None

    def settle(self, name: str, separator: str | None) -> str:
        """The mark when every value is like 1,234 or 987, which can be read with either."""
        numeric = self.texts[self.point]
        marked = numeric[numeric.str.contains("[.,]")]
        if marked.empty or (separator == "," and len(marked) < len(numeric)):
            return "point"
        if separator != ";" and not marked.str.contains(",").any():
            return "point"
        raise InputError(
            f"{marked.iloc[0]} in column {name!r} may have a decimal mark or a thousands mark, and no other "
            "value settles it. Give --decimal point or --decimal comma"
        )

    def numbers(self, name: str, mark: str) -> Numbers:
        with_comma = self.comma & ~self.point if mark == "point" else self.comma
        as_point, as_comma = (self.texts.str.replace(it, "", regex=True) for it in GROUPING.values())
        plain = as_point.where(~with_comma, as_comma.str.replace(",", "."))
        values = np.asarray(pa.array(plain.where(self.point | self.comma)).cast(pa.float64()))
        factors, unit = in_one_unit(self.units, self.uses, f"column {name!r}")
        if unit is None and self.written.str.contains("[$€£]").any():
            unit = "$"
        unread = tuple(self.written[self.codes[self.unread[self.codes]]])
        scale = np.broadcast_to(factors, len(values))[self.codes]
        return Numbers(_without_placeholders(values[self.codes]) * scale, unit, unread)


def _split_units(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The texts without the units that follow their digits, and those units."""
    parts = pc.extract_regex(pa.array(texts), _SUFFIX)
    digits, units = (pc.struct_field(parts, at).to_pandas() for at in (0, 1))
    has_unit = units.isin([unit for unit in units.dropna().unique() if read_unit(unit)])
    return texts.where(~has_unit, digits), units.where(has_unit)


def in_one_unit(
    units: pd.Series, uses: np.ndarray | None, what: str
) -> tuple[np.ndarray | float, str | None]:
    """The commonest of the cells' units, after the factor that brings each cell to it."""
    codes, texts = pd.factorize(units)
    if not len(texts):
        return 1.0, None
    usual = texts[np.bincount(codes + 1, uses)[1:].argmax()]
    target, found = read_unit(usual), [read_unit(text) for text in texts]
    for text, unit in zip(texts, found, strict=True):
        if (unit.quantity if unit else text.casefold()) != (target.quantity if target else usual.casefold()):
            raise InputError(f"{what} is given in both {usual} and {text}; give each a column of its own")
    if target is None:
        return 1.0, usual
    return np.array([*(unit.factor / target.factor for unit in found if unit), 1.0])[codes], target.symbol
