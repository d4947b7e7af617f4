"""How many of a file's readings may be left out before the file is refused."""

from nilm_etl.core.errors import InputError

_MOST_LOST = 0.03
_ALWAYS_ALLOWED = 2  # a short file's cut last line, and a total


class NoReadingsError(InputError):
    """A table has no dated numbers at all, as a workbook's cover sheet has none."""


def is_too_many(lost: float, readings: int) -> bool:
    return lost > max(_ALWAYS_ALLOWED, _MOST_LOST * readings)
