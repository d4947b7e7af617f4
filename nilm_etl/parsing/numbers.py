"""How numbers are written, whichever way the decimal and the thousands are marked.

The patterns suit both `re` and Arrow, so that a cell and a column are read by the same rules.
"""

import re
import unicodedata

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.units import read_unit

MISSING_WORDS = ("nan", "-nan", "+nan", "na", "n/a", "#n/a", "null", "none", "inf", "-inf", "+inf", "-", "?")
_EXPONENT = r"(?:[eE][-+]?\d+)?"
WRITTEN_WITH = {
    ".": rf"-?(?:(?:\d+|[1-9]\d{{0,2}}(?:[, '’]\d{{2,3}})*[, '’]\d{{3}})(?:\.\d*)?|\.\d+){_EXPONENT}",
    ",": rf"-?(?:(?:\d+|[1-9]\d{{0,2}}(?:[. '’]\d{{3}})+)(?:,\d*)?|,\d+){_EXPONENT}",
}
GROUPING = {".": "[, '’]", ",": "[. '’]"}
# A currency sign, a plus, or what keeps a cell text in a spreadsheet.
DECORATION = r"""\s*[$€£]\s*|^[+'\s]+|^="|["\s]+$"""
_NUMBER = re.compile("|".join(WRITTEN_WITH.values()))
_WITH_UNIT = re.compile(r"(.*\d[.,]?)\s*([^\W\d]+)")


def is_number(cell: str) -> bool:
    """With or without a unit."""
    return _NUMBER.fullmatch(_digits_and_factor(cell)[0]) is not None


def may_be_thousands(cell: str) -> bool:
    """Whether it reads as one number with a decimal point and as another with a decimal comma."""
    return re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell) is not None


def number(name: str, text: str, decimal_mark: str, *, at_least: float = 0.0) -> float:
    """One cell of the column `name`. A unit's prefix scales it, so that 2 kHz is 2000.

    A cell such as 1,500 holds thousands if it would otherwise be below `at_least`. If not, its mark must be
    the table's `decimal_mark`.
    """
    digits, factor = _digits_and_factor(text)
    values = {
        mark: float(re.sub(GROUPING[mark], "", digits).replace(",", ".")) * factor
        for mark, form in WRITTEN_WITH.items()
        if re.fullmatch(form, digits)
    }
    if not values:
        raise InputError(f"{name} is {text!r}, which is not a number; write one such as 0.25")
    low, high = min(values.values(), key=abs), max(values.values(), key=abs)
    if low == high or abs(low) < at_least:
        return high
    if decimal_mark not in digits:
        raise InputError(f"{name} is {text!r}, which may hold thousands or decimals; add a decimal place")
    return low


def _digits_and_factor(cell: str) -> tuple[str, float]:
    digits = re.sub(DECORATION, "", unicodedata.normalize("NFKC", cell).replace("−", "-"))
    if (found := _WITH_UNIT.fullmatch(digits)) and (unit := read_unit(found[2])):
        return found[1], unit.factor
    return digits, 1.0
