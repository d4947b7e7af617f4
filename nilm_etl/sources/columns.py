"""A column of samples, and what its name and unit say that it holds."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from nilm_etl.parsing.units import Unit, read_unit

_WORDS = {
    "voltage": {"voltage", "volts", "volt", "spannung", "tension", "tensión", "tensão", "voltaje",
                "tensione", "напряжение", "电压", "電圧", "전압", "v", "u"},
    "current": {"current", "amps", "amp", "amperes", "ampere", "strom", "courant", "corriente",
                "corrente", "ток", "电流", "電流", "전류", "i"},
    "time": {"time", "timestamp", "datetime", "zeit", "temps", "tiempo", "tempo", "время", "时间", "t",
             "seconds", "second"},
}  # fmt: skip
_DERIVED = re.compile(r"rms|peak|thd|angle|freq|power|scale|range|zone|\b(min|max|avg|mean)\b")
_FILLER = {"value", "values", "phase", "line", "l", "ac", "in", "raw", "signal", "waveform", "data"}
_JOINED_UNIT = re.compile(r"(?:(?<=[Cc]urrent)|(?<=[Vv]oltage)|(?<=\b[IUViuv]))(?=[mkuμµ][AV]$)")  # ImA
_PARTED_UNIT = re.compile(r"(?i)(?<=[ _-][mk])[ _-](?=[av]$)")  # current_m_a
_LETTER_AND_PHASE = re.compile(r"(?P<letter>[vui])(?P<phase>[abcnl])n?|(?P<before>[abc])(?P<after>[vi])")


class Column(NamedTuple):
    """`factor` turns samples into `unit`; None where that is unknown, as in integer audio."""

    name: str
    unit: str = ""
    factor: float | None = 1.0
    is_clock: bool = False
    holds_times: bool = False  # by its values, though its name does not say so
    phase: str = ""  # where the format has a field for it
    circuit: str = ""  # likewise


class Meaning(NamedTuple):
    role: str | None  # "voltage", "current" or "time"
    phase: str  # the rest of the name, such as "a" or "oven"
    multiple: float | None  # of volts, amps or seconds; None when no unit is named
    unit_role: str | None = None
    is_spelled_out: bool = False  # `current`, as against `i` or a bare unit


def _unit(text: str) -> Unit | None:
    unit = read_unit(text)
    return unit if unit and unit.quantity in _WORDS else None


def role_of(column: Column) -> str | None:
    return meaning_of(column).role


def plain_name(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


@lru_cache(1024)
def meaning_of(column: Column) -> Meaning:
    if column.is_clock:
        return Meaning("time", "", 1.0, is_spelled_out=True)
    words, unit = _words_and_unit(column)
    _, unit_role, multiple = _unit(unit) or (None, None, None)
    if column.holds_times:
        return Meaning("time", "", multiple if unit_role == "time" else None)
    if _DERIVED.search(" ".join(words)):
        return Meaning(None, "", multiple, unit_role)
    naming = [(len(word) > 1, role) for word in words for role, known in _WORDS.items() if word in known]
    is_spelled_out, role = max(naming, key=lambda found: found[0], default=(False, unit_role))
    # The unit overrules a terse name: `T1` in amps is no time. But a current in volts comes from a probe.
    is_terse = bool(column.phase) or not is_spelled_out
    if column.unit and unit_role and is_terse and role not in (unit_role, "current"):
        role, is_spelled_out = unit_role, False
    rest = [word for word in words if word not in _FILLER and not any(word in it for it in _WORDS.values())]
    return Meaning(role, " ".join(rest), multiple, unit_role, is_spelled_out)


def _words_and_unit(column: Column) -> tuple[list[str], str]:
    name, unit = column.name, plain_name(column.unit).strip("()[] ")
    bracketed = re.search(r"[(\[]([^()\[\]]*)[)\]]\s*$", unicodedata.normalize("NFKC", name))
    if bracketed and _unit(bracketed[1]):
        name, unit = bracketed.string[: bracketed.start()], plain_name(bracketed[1])
    name = _PARTED_UNIT.sub("", _JOINED_UNIT.sub(" ", name))
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    words = re.findall(r"ai\d+|\d+|[^\W\d_]+", plain_name(spaced))  # ai0 is an analog input, not a current
    # In `current_A` the letter may be a phase, and is kept as one; in `current_1_A` it is the unit.
    if not unit and words and _unit(words[-1]):
        unit = words[-1]
        if words[-2:-1] == ["in"] and (len(words) > 2 or unit[-1] == "s"):  # as in `C1 in V`, not `In_A`
            words = words[:-2]
        elif unit != "a" or sum(word not in _FILLER for word in words) != 2:
            words = words[:-1]
    return [part for word in words for part in _split_phase(word)], unit


def _split_phase(word: str) -> list[str]:
    """`Va`, `IB`, `UL`, `Van` and `AV` each join a quantity and a phase."""
    joined = _LETTER_AND_PHASE.fullmatch(word)
    if not joined:
        return [word]
    return [joined["letter"] or joined["after"], joined["phase"] or joined["before"]]
