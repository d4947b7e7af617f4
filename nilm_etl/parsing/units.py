"""Units of measure, by symbol or spelt out."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    symbol: str
    quantity: str
    factor: float  # in volts, amps, seconds, hertz, watts or watt-hours


_PREFIXES = {"n": 1e-9, "μ": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}
# Where two prefixes differ only in case, the later is meant by a name in one case, such as `load_mw`.
_QUANTITIES = {
    "voltage": ("V", ("m", "", "k")),
    "current": ("A", ("μ", "m", "", "k")),
    "time": ("s", ("n", "μ", "m", "")),
    "frequency": ("Hz", ("", "k", "M")),
    "power": ("W", ("m", "", "k", "M", "G")),
    "energy": ("Wh", ("m", "", "k", "M", "G")),
}
UNITS = {
    prefix + symbol: Unit(prefix + symbol, quantity, _PREFIXES[prefix])
    for quantity, (symbol, prefixes) in _QUANTITIES.items()
    for prefix in prefixes
}
_JOULES = {"Ws": 1, "kWs": 1e3, "Wmin": 60, "kWmin": 6e4, "J": 1, "kJ": 1e3, "MJ": 1e6, "GJ": 1e9}
UNITS |= {symbol: Unit(symbol, "energy", joules / 3600) for symbol, joules in _JOULES.items()}
_ANY_CASE = {symbol.casefold(): unit for symbol, unit in UNITS.items()}
_SPELT_OUT = {
    "^kilo": "k",
    "^mega": "M",
    "^giga": "G",
    "^milli": "m",
    "^(?:micro|u(?=[as]$))": "μ",
    r"(?<=^[μmk])[-\s_](?=[avws])": "",
    "volts?$": "V",
    "amp(?:ere)?s?$": "A",
    "watt(?:s(?!ec|tunde))?": "W",
    "sec(?:ond)?s?$": "s",
    r"(?<=[mk][AV])[-\s_]?(?:ac|pk)$": "",
    r"(?<=W)[-\s·*._]*(?:h|hrs?|hours?|stunden?)$": "h",
    r"(?<=W)[-\s·*._]*min(?:utes?)?$": "min",
    r"(?<=W)[-\s·*._]+s$": "s",
    "(?<=W)h ?/ ?h$": "",
    "joules?$": "J",
}


@lru_cache(4096)
def read_unit(text: str) -> Unit | None:
    """The unit that the whole text names, in brackets or not."""
    symbol = unicodedata.normalize("NFKC", text).strip("()[] ")
    for spelling, short in _SPELT_OUT.items():
        symbol = re.sub(spelling, short, symbol, flags=re.IGNORECASE)
    return UNITS.get(symbol) or _ANY_CASE.get(symbol.casefold())
