"""What a column's name says about it: its unit, whether it is a load, and whether it is the whole site's."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

from nilm_etl.core.errors import InputError
from nilm_etl.meters.vocabulary import terms as known
from nilm_etl.meters.vocabulary.terms import measures, says, says_only, words
from nilm_etl.parsing.units import Unit, read_unit

GENERATED, NOT_ELECTRICITY, NOT_ACTIVE = "generation", "not electricity", "not active power"

_PREFIX = r"(?:kilo|mega|giga|milli|[km]|(?-i:G))?"
_WATTS = _PREFIX + r"(?:watts?(?:[- ]?(?:hours?|stunden?))?|w(?:[ ·*-]?h(?:rs?)?)?)"
_UNIT = re.compile(rf"(?i)(?:(?<![^\W\d_])|(?=kwh?\b))({_WATTS})(?:(?<=h)s|age)?(?![^\W\d_])")
# "WS" is as likely the wind's speed and "J" a circuit, so a name must also say that it is of energy.
_RARE_UNIT = re.compile(
    r"(?i)(?<![^\W\d_])(k?w[ ·*-]?(?:s|sec|min)|(?:kilo)?watt[-_ ]?(?:seconds?|minutes?)"
    r"|[kmg]?j|(?:kilo|mega|giga)?joules?)(?=\s*(?:[)\]]|$))"
)
_PER_HOUR = re.compile(r"(?i)(?<=w)h ?(?:/ ?h|per hour)\b")  # kWh/h is kW
_OTHER_UNITS = {
    NOT_ACTIVE: re.compile(r"[(\[](?:k?V|m?A|VA)[)\]]"),
    "weather": re.compile(r"[°º] ?[CF]\b|[(\[][CF][)\]]|/m[2²]"),
    "cost": re.compile(r"[$€£¥]|(?i:\b(?:p|c|ct|kr|[øö]re)\s*/\s*[km]?wh|\(p\))"),
    "not in watts or watt-hours": re.compile(
        r"(?i)[(\[](?:l|lit(?:re|er)s?|k?gal(?:lons)?|[mg]j|[kmg]cal|k?ah|pulses?|kg|%)(?:/\w+)?[)\]]|/\s*[km]?wh"
        r"|(?<![a-z])(?:(?-i:[SN]?m3|(?<=[(\[])M3)|m³|ft[3³]|[cm]cf|(?:k|mm)?btu)(?!\w)(?:\)|\]|/|$)"
    ),
}
_LETTER = re.compile(r"[(\[]([A-F])[)\]]")  # a phase or a circuit, unless it is amps or degrees
_PHASE = re.compile(r"[(\[-]([AC])\b[)\]]?")
_SCALED_UNIT = re.compile(
    r"(?i)(?<![a-z])[km]?wh? ?\(?[x×*/] ?(?:10+|1,000|0[.,]0*1)(?![\d.,]| ?[a-z])"
    r"|(?:(?<![a-z\d])[x×*] ?10+|(?<![\d.,])0[.,]0*1|\b1/10+) ?[km]?wh?\b"
)
# IEC 62056-61: medium-channel:quantity.processing.tariff
_OBIS = re.compile(r"(?<![\d.])(?:(\d)-\d+:)?([1-9]\d?)[._]([4-9]|29|2(?=[._][13]))[._]\d{1,3}(?![\d.])")
_OBIS_IMPORT, _OBIS_EXPORT = (1, 21, 41, 61, 15, 16, 36, 56, 76), (2, 22, 42, 62)
_MARKS = re.compile(r"\d+|\b(?:[a-z]|north|south|east|west|left|right)\b")
_SIGNED = re.compile(r"(?<![\w+-])(?:([-+])([APRQ])[ic]?(?![^\W\d])|([APRQ])[ic]?([-+])(?!\w))")


@lru_cache(4096)
def unit_of(name: str) -> Unit | None:
    """The unit of power or energy in a name. One in brackets comes first, and then the last."""
    if rare := _rare_unit(name):
        return rare
    name = _PER_HOUR.sub("", unicodedata.normalize("NFKC", name))
    name = re.sub(
        r"(?<![^\W_])([kKM])[ _](?=Wh?(?![^\W_]))|(?<![^\W_])(k)[ _](?=wh?(?![^\W_]))", r"\1\2", name
    )  # K Wh
    spaced = re.sub(r"(?<=[a-z]{2})(?<![kK]ilo)(?=k?W|[KM][Ww])|(?<=Wh)(?=[A-Z])", " ", name)
    # A lone W amid other words is as likely the west wing.
    found = [
        (spaced[it.end() :].lstrip()[:1] in (")", "]"), it.start(), it[1])
        for it in _UNIT.finditer(spaced)
        if len(it[0]) > 1 or re.match(r"\s*(?:[()\[\]]|$)", spaced[it.end() :])
    ]
    return read_unit(max(found)[2]) if found else None


def _rare_unit(name: str) -> Unit | None:
    """Watt-seconds, watt-minutes or joules."""
    if not (found := _RARE_UNIT.search(name)) or (says(name, known.POWER) and not says(name, known.ENERGY)):
        return None  # "Demand (kWs)" has a plural
    is_alone = name.strip("()[] ") == found[1] != "WS"
    is_named = says(name, known.ENERGY) or says(name, known.USE)
    is_doubtful = found[1] in ("WS", "ws", "J", "j") or found[1].upper() in ("MJ", "GJ")
    return read_unit(found[1]) if is_alone or is_named or not is_doubtful else None


def is_named_as_power(name: str) -> bool:
    code = _OBIS.search(name)
    return code[3] in "4567" if code else says(name, known.POWER) and not says(name, known.REGISTER)


@lru_cache(4096)
def not_a_load(name: str, unit: str | None = None) -> str | None:
    """Why a column of this name and unit is not a load, if it is not."""
    if unit_of(f"{name} ({unit})") and not says(name, known.TEMPERATURE):
        name = _LETTER.sub(r" \1 ", name)
    written = f"{name} ({unit})" if unit else name
    has_unit, is_equipment = unit_of(written) is not None, says(name, known.EQUIPMENT)
    if measures(name, known.COST) if has_unit else says(name, known.COST):
        return "cost"
    if says(name, known.ELECTRICITY):  # megajoules are otherwise gas or heat
        written = re.sub(r"(?i)\b[mg]j\b", "kWh", written)
    for reason, pattern in _OTHER_UNITS.items():
        if pattern.search(written) and not (has_unit and reason == NOT_ACTIVE):
            return reason
    if not is_equipment and (coded := _by_code(name)):
        return coded
    findings = [
        ("not a reading", says(name, known.MULTIPLIER)),
        ("weather", measures(name, known.SUNSHINE)),
        (NOT_ACTIVE, measures(written, known.REACTIVE)),
        (GENERATED, measures(name, known.EXPORT) and not says(name, known.FROM_GRID)),
        (GENERATED, says(name, known.GENERATION) and not is_equipment),
        ("storage", says(name, known.STORAGE) and not is_equipment),
        (NOT_ELECTRICITY, (says(written, known.GAS) or says(name, known.HEAT)) and not is_equipment),
        (NOT_ELECTRICITY, says(name, known.WATER) and not has_unit and _only(name, known.WATER)),
        *((why, not has_unit and says(written, pattern)) for why, pattern in known.UNLIKELY_LOADS.items()),
    ]
    return next((why for why, applies in findings if applies), None)


def without_phase_marks(name: str, names: Collection[str]) -> str:
    """Beside a phase B, "Power (A)" is not in amps, nor "Power (C)" in degrees, nor "Phase -A" export."""
    namesake = _PHASE.sub(lambda it: it[0].replace(it[1], "B"), name)
    return _PHASE.sub(r" \1 ", name) if namesake != name and namesake in names else name


def is_other_version(name: str) -> bool:
    """As "Expected consumption" and "Raw kWh" are, beside the reading itself."""
    return says(name, known.OTHER_VERSION) and _only(name, known.OTHER_VERSION, known.IMPORT)


def has_scaled_unit(name: str) -> bool:
    """As "kWh x 1000" has, which some write for thousands and others for thousandths."""
    return bool(_SCALED_UNIT.search(name))


def _by_code(name: str) -> str | None:
    if code := _OBIS.search(name):
        if (code[1] or "1") != "1" or (code[2] == "24" and code[3] == "2"):
            return NOT_ELECTRICITY
        if code[3] != "2" and int(code[2]) not in _OBIS_IMPORT:
            return GENERATED if int(code[2]) in _OBIS_EXPORT else NOT_ACTIVE
        return "a highest or lowest value" if code[3] == "6" else None
    if signed := _SIGNED.search(name):
        sign, letter = signed[1] or signed[4], signed[2] or signed[3]
        return NOT_ACTIVE if letter in "RQ" else GENERATED if sign == "-" else None
    return None


def _only(name: str, *patterns: re.Pattern[str]) -> bool:
    return says_only(name, known.FILLER, known.PART, *patterns)


@lru_cache(4096)
def is_plain(name: str) -> bool:
    """Whether it names no equipment, as "Usage (kWh)", "Mains L1" and "Import T2" do not."""
    return _only(name, known.IMPORT, known.WHOLE_SITE) and not says(name, known.EQUIPMENT)


def is_numbered(name: str) -> bool:
    """As "Meter 2" is, which is one among others. "Tariff 2" is part of one, and a long number a code."""
    has_number = any(word.isdecimal() and len(word) < 3 for word in words(name).split()[1:])
    return has_number and not says(name, known.PART) and not _OBIS.search(name)


def are_siblings(names: Iterable[str]) -> bool:
    """Whether they differ only in a number, a letter or a side, as "CT1" and "CT2" do."""
    return len({_MARKS.sub("", words(name)).replace(" ", "") for name in names}) == 1


def may_be_generated(name: str) -> bool:
    """As "Warehouse PV" may, and "Export warehouse" too. "Solar pump" is a load all the same."""
    return (says(name, known.EXPORT) or says(name, known.GENERATION)) and not says(name, known.MACHINE)


def may_be_department(name: str) -> bool:
    """Whether a name has a real word beside those for export or generation, and none for a power plant."""
    others = (word for word in words(name).split() if word.isalpha() and len(word) > 3)
    has_other = not all(_only(word, known.EXPORT, known.GENERATION, known.IMPORT) for word in others)
    return has_other and may_be_generated(name) and not says(name, known.POWER_PLANT) and not _by_code(name)


def names_a_quantity(text: str) -> bool:
    """Whether a cell such as "Gas" or "Solar production" says what is measured, and nothing else."""
    kinds = (known.IMPORT, known.EXPORT, known.GENERATION, known.GAS, known.WATER, known.REACTIVE)
    return bool(re.search(r"[^\W\d]|\d\.\d+\.", text)) and _only(text, *kinds, known.TEMPERATURE)


def label_denies_load(text: str) -> str | None:
    """Why a row with this label is no load. "Peak rate" and "Weekend" are reasons only in a name."""
    reason = not_a_load(text, None if names_a_quantity(text) else "kWh")
    return None if reason == "not a reading" or (reason == "cost" and not says(text, known.COST)) else reason


def is_import(name: str) -> bool:
    code = _OBIS.search(name)
    return (says(name, known.IMPORT) or bool(code and code[2] == "1")) and not says(name, known.EQUIPMENT)


def is_export(name: str) -> bool:
    """As against what was generated, some of which the site uses."""
    return _by_code(name) == GENERATED or (says(name, known.EXPORT) and not says(name, known.FROM_GRID))


def find_column(wanted: str, names: Iterable[str], option: str) -> str:
    """The column that a user named, whatever the case and the spaces around it."""
    names = list(names)
    for name in [wanted] if wanted in names else names:
        if name.casefold() == wanted.strip().casefold():
            return name
    raise InputError(f"{option} names {wanted!r}, but the columns are: {', '.join(names[:60])}")


def without_unit(name: str) -> str:
    """What is left of a name once its unit and the words for any quantity are gone."""
    return " ".join(word for word in words(name).split() if word.isdecimal() or not says(word, known.FILLER))
