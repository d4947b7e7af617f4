"""Numbers with their units and nouns. They are filters in every template."""

import math

MISSING = "–"


def fixed(value: float | None, decimals: int = 0) -> str:
    """A dash for a value that is missing, which is not the same as zero."""
    return MISSING if value is None or math.isnan(value) else f"{value:z,.{decimals}f}"


def share(part: float, whole: float) -> float | None:
    """None if there is no whole."""
    return float(part / whole) if whole > 0 else None


def percent(share: float | None, decimals: int = 0) -> str:
    """Never rounds to 0% or 100% what is not."""
    if share is None or math.isnan(share):
        return MISSING
    least = 10 ** -(decimals + 2)
    if 1e-9 < share < least / 2:
        return f"<{least:.{decimals}%}"
    if 1e-9 < 1 - share <= least / 2:
        return f">{1 - least:.{decimals}%}"
    return f"{share:z.{decimals}%}"


def energy(wh: float | None) -> str:
    if wh is None or math.isnan(wh):
        return MISSING
    if abs(wh) >= 1000:
        return f"{fixed(wh / 1000, 0 if abs(wh) >= 1e6 else 1 if abs(wh) >= 1e4 else 2)} kWh"
    return f"{fixed(wh, 0 if abs(wh) >= 100 else 2)} Wh"


def duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.1f} s"
