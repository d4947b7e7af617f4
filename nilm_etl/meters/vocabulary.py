"""What a column's name says about it."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.units import UNITS, read_unit

WATTS = {symbol: unit.factor for symbol, unit in UNITS.items() if unit.quantity == "power"}
WATT_HOURS = {symbol: unit.factor for symbol, unit in UNITS.items() if unit.quantity == "energy"}


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^ ])(?:{'|'.join(phrases)})(?![^ ])")


TIME = _any_of(r"\w*date|\w*time|timestamp|stamp|ts|epoch|unix|datum|zeit\w*|fecha|data|day|start")
END = _any_of("end|ending|to|until|stop|bis|fin")
UTC = _any_of("utc|gmt")
IDENTIFIER = _any_of(r"id|lclid|nmi|mpan|mprn|serial|number|no|nr|code|ref|name")
METER = _any_of(
    "meter|site|building|customer|household|house|home|account|premises?|dataid|lclid|nmi|mpan|id"
)
SERIES = _any_of("appliance|circuit|channel|load|end use|variable|sensor|device|register|category|series")
UNIT = _any_of("units?|uom")
TEMPERATURE = _any_of(r"oat|temp|temperatur[ae]?|t ?out|t ?air|dry ?bulb|deg ?[cf]|celsius|fahrenheit")
# "Total building (kW)" is a total, and "Total lighting (kW)" a load.
_OF_EVERYTHING = (
    "building|site|facility|grand|load|power|energy|consumption|usage|use|demand|electric\\w*|[km]?wh?"
)
TOTAL = re.compile(
    rf"(?:(?:{_OF_EVERYTHING}) )*(?:totals?|subtotal|sum|summe|gesamt)(?: (?:{_OF_EVERYTHING}))*"
)
WHOLE_SITE = _any_of(
    "global|mains|aggregate|whole|incomer|main (?:meter|feed|supply)|^main(?: [km]?wh?)?$|utility meter"
)
# Another figure for the same load. "15 min" is an interval, and "peak" often a tariff's hours.
EXTREME = _any_of(r"max|maximum|(?<!\d )min|minimum|peak demand")

# Even in kW or kWh, these are not loads.
NEVER_LOADS = {
    "cost": _any_of(r"costs?|prices?|tariff|kosten|preis|usd|eur|gbp|aud|currency"),
    "generation": _any_of(
        r"pv|solar(?! (?:pump|radiation|irradiance))|gg|generation|generated|production(?= k?wh?$)",
        r"export|exported|feed in|photovoltaic",
    ),
    "weather": _any_of("irradiance|radiation|ghi|dni|dhi"),
    "not active power": _any_of("reactive|apparent|[km]?varh?|[km]?vah?|power factor"),
}
# These words also turn up in the names of loads, such as "Low temp freezer (kW)", so a unit overrules them.
UNLIKELY_LOADS = {
    "weather": _any_of(
        TEMPERATURE.pattern,
        r"humidity|rh|dew ?point|wet ?bulb|wind|windspeed|pressure|rain|rainfall|precip\w*|clouds?",
        "visibility|weather|hdd|cdd",
    ),
    "cost": _any_of("rate|charge|charges|bill|amount"),
    "not active power": _any_of(r"voltage|volts?|current|amps|amperes|intensity|frequency|hz|pf|thd"),
    "emissions": _any_of("t?co ?2e?|carbon|emissions?"),
    "not a reading": _any_of(
        "^(?:hour|minute|day|week|month|year|period|interval)$",
        "weekday|weekend|holiday|day of|hour of|hour ending|nsm|duration|epoch|unix|timestamp",
        "id|index|row|serial|flag|quality|status|occupancy|occupants|count|capacity|postcode|latitude|longitude",
    ),
}
NET = _any_of("net")
_BRACKETED_UNITS = {
    "not active power": re.compile(r"[(\[](?:k?V|m?A)[)\]]"),
    "weather": re.compile(r"[°º] ?[CF]\b|[(\[][CF][)\]]|/m[2²]"),
    "cost": re.compile(r"[$€£¥]"),
    "not in watts or watt-hours": re.compile(
        r"(?i)[(\[](?:m[3³]|l|lit(?:re|er)s?|k?gal(?:lons)?|[cm]cf|therms?|(?:k|mm)?btu|[mg]j|kg|%)(?:/\w+)?[)\]]"
    ),
}


@lru_cache(maxsize=4096)
def words(name: str) -> str:
    """The name as lower-case words: "Global_activePower(kW)" is "global active power kw"."""
    plain = re.sub(r"(?i:[km]?(?:Wh?|VAr?h?))(?![a-z])", lambda unit: unit[0].capitalize(), name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])", " ", plain)
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", spaced).casefold()))


def says(name: str, pattern: re.Pattern[str]) -> bool:
    return pattern.search(words(name)) is not None


def unit_of(name: str) -> str | None:
    """The unit of power or energy that a name ends with or brackets."""
    bracketed = [words(inner) for inner in re.findall(r"[(\[]([^)\]]*)", name)]
    # A lone W elsewhere is as likely the west wing.
    inside = [word for word in words(name).split() if len(word) > 1]
    units = filter(None, map(read_unit, (*bracketed, *words(name).split()[-1:], *inside)))
    return next((unit.symbol for unit in units if unit.quantity in ("power", "energy")), None)


def not_a_load(name: str, unit: str | None) -> str | None:
    """Why a column of this name and unit is not a load, if it is not."""
    written = f"{name} ({unit})" if unit else name
    for reason, pattern in _BRACKETED_UNITS.items():
        if pattern.search(written) and (not reason.startswith("not") or unit_of(written) is None):
            return reason
    patterns = [*NEVER_LOADS.items(), *([] if unit_of(written) else UNLIKELY_LOADS.items())]
    return next((why for why, pattern in patterns if says(name, pattern) or says(written, pattern)), None)


def find_column(wanted: str, names: Iterable[str], option: str) -> str:
    """The column that a user named, whatever the case and the spaces around it."""
    names = list(names)
    for name in [wanted] if wanted in names else names:
        if name.casefold() == wanted.strip().casefold():
            return name
    raise InputError(f"{option} names {wanted!r}, but the columns are: {', '.join(names[:60])}")
