"""What a user asks a correction to do, checked and in numbers."""

import math
import re
from datetime import timedelta

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import DAY_S
from nilm_models.health.corrections import Action

_UNITS_S = {"d": DAY_S, "h": 3600, "min": 60, "m": 60, "s": 1}
_AMOUNT = rf"(\d+(?:\.\d+)?)\s*({'|'.join(_UNITS_S)})\s*"
_LONGEST_SHIFT_S = 100 * 366 * DAY_S  # from a clock that was reset to 1970


def chosen_action(
    scale: float | None, polarity: str | None, shift: str | timedelta | None, withdraw: bool, trust: bool
) -> tuple[Action, float | None]:
    if sum(it is not None for it in (scale, polarity, shift)) + withdraw + trust != 1:
        raise InputError("give one of --scale, --polarity, --shift, --withdraw and --trust")
    if scale is not None:
        if not 0 < scale < math.inf:
            raise InputError(f"the scale is {scale:g}, and must be above 0; a sign is set with --polarity")
        return "scale", float(scale)
    if polarity is not None:
        if polarity not in ("normal", "reversed"):
            raise InputError(f"the polarity is {polarity!r}; it must be 'normal' or 'reversed'")
        return "polarity", 1.0 if polarity == "normal" else -1.0
    if shift is not None:
        return "shift", _shift_s(shift)
    return "withdraw" if withdraw else "trust", None


def _shift_s(shift: str | timedelta) -> float:
    if isinstance(shift, timedelta):
        seconds = shift.total_seconds()
    elif found := re.fullmatch(rf"\s*([-+]?)((?:{_AMOUNT})+)", shift.lower().replace("−", "-")):
        amounts = (float(count) * _UNITS_S[unit] for count, unit in re.findall(_AMOUNT, found[2]))
        seconds = sum(amounts) * (-1 if found[1] == "-" else 1)
    else:
        raise InputError(f"the shift is {shift!r}; write it like -1h, 90s or 2d 30min")
    if not 0 < abs(seconds) <= _LONGEST_SHIFT_S:
        raise InputError(f"the shift is {shift}; it must be more than nothing, and at most 100 years")
    return round(seconds, 3)
