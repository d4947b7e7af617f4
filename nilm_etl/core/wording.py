"""Phrases that messages, summaries and pages share."""

from collections.abc import Sequence

_UNITS_S = {"day": 86_400, "hour": 3600, "minute": 60}


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """As in "1 site" and "1,200 sites"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    """As in "a, b and 3 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def in_words(seconds: float) -> str:
    """As in "1 hour" and "90 minutes": in the largest unit that divides it."""
    word, size = next(((word, size) for word, size in _UNITS_S.items() if not seconds % size), ("second", 1))
    return f"{seconds / size:g} {word}" + "s" * (seconds != size)
