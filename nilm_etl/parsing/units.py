"""Units of measure, by symbol or spelt out."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    symbol: str
    quantity: str
    factor: float  # in volts, amps, seconds, hertz, watts or watt-hours


_PREFIXES = {"n": 1e-9, "μ": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6}
# Where two prefixes differ only in case, the later is meant by a name in one case, such as `load_mw`.
_QUANTITIES = {
    "voltage": ("V", ("m", "", "k")),
    "current": ("A", ("μ", "m", "", "k")),
    "time": ("s", ("n", "μ", "m", "")),
    "frequency": ("Hz", ("", "k", "M")),
    "power": ("W", ("m", "", "k", "M")),
    "energy": ("Wh", ("m", "", "k", "M")),
}
UNITS = {
    prefix + symbol: Unit(prefix + symbol, quantity, _PREFIXES[prefix])
    for quantity, (symbol, prefixes) in _QUANTITIES.items()
    for prefix in prefixes
}
_ANY_CASE = {symbol.casefold(): unit for symbol, unit in UNITS.items()}
_SPELT_OUT = {
    "^kilo": "k",
    "^mega": "M",
    "^milli": "m",
    "^(?:micro|u(?=[as]$))": "μ",
    r"(?<=^[μmk])[-\s_](?=[avws])": "",
    "volts?$": "V",
    "amp(?:ere)?s?$": "A",
    "sec(?:ond)?s?$": "s",
    r"(?<=[mk][AV])[-\s_]?(?:ac|pk)$": "",
    "watts?": "W",
    r"(?<=W)[-\s·*._]*(?:h|hrs?|hours?|stunden?)$": "h",
}


@lru_cache(4096)
def read_unit(text: str) -> Unit | None:
    """The unit that the whole text names, in brackets or not."""
    symbol = unicodedata.normalize("NFKC", text).strip("()[] ")
    for spelling, short in _SPELT_OUT.items():
        symbol = re.sub(spelling, short, symbol, flags=re.IGNORECASE)
    return UNITS.get(symbol) or _ANY_CASE.get(symbol.casefold())
