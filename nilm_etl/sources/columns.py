"""Which columns are voltage, current and time, and which current goes with which voltage."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.units import Unit, read_unit
from nilm_etl.sources import limits
from nilm_etl.sources.options import SourceOptions, ask_for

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
_LETTER_AND_PHASE = re.compile(r"(?P<letter>[vui])(?P<phase>[abcnl])n?|(?P<before>[abc])(?P<after>[vi])")
_PHASES = {"a", "b", "c", "1", "2", "3"}
_NEUTRAL = {"n", "neutral", "3 0"}
_LONGEST_CHOICE = 100  # characters, which a list or a URL holds with ease


class Column(NamedTuple):
    """`factor` turns samples into `unit`; None where that is unknown, as in integer audio."""

    name: str
    unit: str = ""
    factor: float | None = 1.0
    is_clock: bool = False
    holds_times: bool = False  # by its values, though its name does not say so
    phase: str = ""  # where the format has a field for it
    circuit: str = ""  # likewise


@dataclass(frozen=True)
class Selection:
    """For each channel its name, its two columns and their scales."""

    channels: tuple[str, ...]
    voltages: tuple[int, ...]
    currents: tuple[int, ...]
    voltage_scales: tuple[float, ...]
    current_scales: tuple[float, ...]
    time: int | None
    seconds_per_unit: float | None

    @property
    def signals(self) -> tuple[int, ...]:
        return tuple(sorted({*self.voltages, *self.currents}))


class _Meaning(NamedTuple):
    role: str | None
    phase: str
    multiple: float | None  # of volts, amps or seconds; None when no unit is named
    unit_role: str | None = None
    is_spelled_out: bool = False  # `current`, as against `i` or a bare unit


def _unit(text: str) -> Unit | None:
    unit = read_unit(text)
    return unit if unit and unit.quantity in _WORDS else None


def role_of(column: Column) -> str | None:
    return _meaning(column).role


@lru_cache(256)
def select(columns: tuple[Column, ...], options: SourceOptions, voltage_leads: bool) -> Selection:
    """`voltage_leads`: the format's custom for two unnamed columns is voltage, then current."""
    voltages = _columns_for("voltage", options.voltage_column, columns)
    currents = _columns_for("current", options.current_column, columns)
    if options.voltage_column is None:  # a probe's current is in volts too
        voltages = [index for index in voltages if index not in currents] or voltages
    if voltage_leads and len(columns) == 2:
        voltages = voltages or [1 - currents[0] if currents else 0]
        currents = currents or [1 - voltages[0]]
    _check_found(voltages, currents, columns)
    is_stated = options.voltage_column is not None and options.current_column is not None
    pairs = _pair(voltages, currents, columns, is_stated, options.kind == "mains")
    time = _time_column(options.time_column, columns, {*voltages, *currents})
    return Selection(
        channels=_channel_names([columns[current] for _, current in pairs]),
        voltages=tuple(voltage for voltage, _ in pairs),
        currents=tuple(current for _, current in pairs),
        voltage_scales=tuple(options.voltage_scale or _own_scale(columns[voltage]) for voltage, _ in pairs),
        current_scales=tuple(_current_scale(columns[current], options) for _, current in pairs),
        time=time,
        seconds_per_unit=None if time is None else _meaning(columns[time]).multiple,
    )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


@lru_cache(1024)
def _meaning(column: Column) -> _Meaning:
    if column.is_clock:
        return _Meaning("time", "", 1.0, is_spelled_out=True)
    words, unit = _words_and_unit(column)
    _, unit_role, multiple = _unit(unit) or (None, None, None)
    if column.holds_times:
        return _Meaning("time", "", multiple if unit_role == "time" else None)
    if _DERIVED.search(" ".join(words)):
        return _Meaning(None, "", multiple, unit_role)
    naming = [(len(word) > 1, role) for word in words for role, known in _WORDS.items() if word in known]
    is_spelled_out, role = max(naming, key=lambda found: found[0], default=(False, unit_role))
    if (
        column.unit
        and unit_role
        and unit_role != role
        and (column.phase or not is_spelled_out)
        and role != "current"
    ):
        role, is_spelled_out = (
            unit_role,
            False,
        )  # `T1` in amps is no time; a current in volts comes from a probe
    rest = [word for word in words if word not in _FILLER and not any(word in it for it in _WORDS.values())]
    return _Meaning(role, " ".join(rest), multiple, unit_role, is_spelled_out)


def _words_and_unit(column: Column) -> tuple[list[str], str]:
    name, unit = column.name, _folded(column.unit).strip("()[] ")
    bracketed = re.search(r"[(\[]([^()\[\]]*)[)\]]\s*$", unicodedata.normalize("NFKC", name))
    if bracketed and _unit(bracketed[1]):
        name, unit = bracketed.string[: bracketed.start()], _folded(bracketed[1])
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    words = re.findall(r"ai\d+|\d+|[^\W\d_]+", _folded(spaced))  # ai0 is an analog input, not a current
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


def _columns_for(role: str, stated: str | int | None, columns: Sequence[Column]) -> list[int]:
    if stated is None:
        named = [index for index, column in enumerate(columns) if role_of(column) == role]
        return [index for index in named if _meaning(columns[index]).is_spelled_out] or named
    whole = _index_of(str(stated), columns)
    if whole is not None:
        return [whole]
    found = [(part, _index_of(part, columns)) for part in re.split("[,;|]", str(stated))]
    for part, index in found:
        if index is None:
            raise InputError(f"there is no {role} column {part.strip()!r}; {_describe(columns)}")
    return [index for _, index in found if index is not None]


def _index_of(wanted: str, columns: Sequence[Column]) -> int | None:
    """A name comes before an index, as channels are often named 1, 2 and so on."""
    wanted = _folded(wanted).lstrip("/")
    names = [_folded(column.name) for column in columns]
    without_units = [re.sub(r"\s*[(\[].*|(?<=\d)[ _]?[mk]?[va]$", "", name) for name in names]
    without_groups = [name.rpartition("/")[2] for name in names]
    groups = [name.rpartition("/")[0].rpartition("/")[2] for name in names]
    for spellings in (names, without_units, without_groups, groups):
        if wanted and spellings.count(wanted) > 1 and not wanted.isdecimal():
            raise InputError(f"several columns are named {wanted!r}; give an index from 0")
        if wanted and spellings.count(wanted) == 1:
            return spellings.index(wanted)
    if re.fullmatch("[0-9]{1,9}", wanted) and int(wanted) < len(columns):
        # Where channel 3 stands second, 2 is more likely a channel that was not saved than an index.
        name = without_units[int(wanted)]
        return None if name.isdecimal() and without_units.count(name) == 1 else int(wanted)
    return None


def choice_for(index: int, columns: Sequence[Column]) -> str:
    """The value of an option that means this column: its name where that will do, or else its index."""
    name = columns[index].name
    with suppress(InputError):
        if 0 < len(name) <= _LONGEST_CHOICE and _index_of(name, columns) == index:
            return name
    return str(index)


def _describe(columns: Sequence[Column]) -> str:
    names = [column.name[:40] for column in columns if column.name]
    if not names:
        return f"the file has {len(columns)} unnamed column(s), counted from 0"
    return "the columns are " + ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def _check_found(voltages: list[int], currents: list[int], columns: Sequence[Column]) -> None:
    missing = [role for role, found in (("voltage", voltages), ("current", currents)) if not found]
    if missing:
        cause = f"found no {' or '.join(missing)} column; {_describe(columns)}"
        raise ask_for(*(f"{role}_column" for role in missing), cause=cause, then=". To name it, ")
    if both := set(voltages) & set(currents):
        raise InputError(f"column {both.pop()} is given as both voltage and current")
    if len(currents) > limits.CHANNELS:
        raise InputError(f"the file has {len(currents)} channels; the limit is {limits.CHANNELS}")


def _pair(
    voltages: list[int], currents: list[int], columns: Sequence[Column], is_stated: bool, is_mains: bool
) -> list[tuple[int, int]]:
    """In a mains one voltage may serve the clamps of all phases, since health finds which each is on."""
    named = {index: _meaning(columns[index]).phase for index in (*voltages, *currents)}
    if not is_stated:
        is_neutral = {it: _NEUTRAL & {named[it], _stated_phase(columns[it])} for it in currents}
        currents = [index for index in currents if not is_neutral[index]] or currents
    has_fields = all(columns[index].phase for index in (*voltages, *currents))
    phases = {index: _stated_phase(columns[index]) for index in named} if has_fields else named
    suits_any = not has_fields and (len(currents) == 1 or phases[voltages[0]] not in _PHASES)
    if len(voltages) == 1 and (is_stated or suits_any or (is_mains and len(currents) > 1)):
        return [(voltages[0], current) for current in currents]
    if is_stated and len(voltages) == len(currents):
        return list(zip(voltages, currents, strict=True))
    fitting = [[voltage for voltage in voltages if phases[voltage] == phases[it]] for it in currents]
    for marks in ({index: columns[index].circuit for index in named}, named):  # of several on one phase
        fitting = [
            [voltage for voltage in found if marks[voltage] == marks[current]] or found
            for found, current in zip(fitting, currents, strict=True)
        ]
    if all(len(found) == 1 for found in fitting):
        return [(found[0], current) for found, current in zip(fitting, currents, strict=True)]
    has_one_voltage = len(voltages) == 1 < len(currents)
    as_mains = ". If it is a mains, state that `kind`, and one voltage serves all" if has_one_voltage else ""
    raise ask_for(
        "voltage_column",
        "current_column",
        cause=f"cannot tell which voltage goes with which current; {_describe(columns)}",
        then=f"{as_mains}. To list them in pairs, as in U1,U2 and I1,I2, ",
    )


def _stated_phase(column: Column) -> str:
    """`L1`, `AN` and `A-G` are phases to neutral. `AB` stays as it is, and fits no current."""
    return re.sub(r"^l(?=\d)|(?<=\w)-?[nge]$", "", _folded(column.phase))


def _time_column(stated: str | int | None, columns: Sequence[Column], taken: set[int]) -> int | None:
    """An empty name stands for none."""
    if stated == "":
        return None
    found = _columns_for("time", stated, columns)
    if stated is not None and (len(found) > 1 or found[0] in taken):
        raise InputError(f"time_column is {stated!r}; it must be one column, other than voltage and current")
    free = [index for index in found if index not in taken]
    # Beside a clock to the second, a count of seconds is the finer of the two.
    return min(free, key=lambda index: columns[index].is_clock, default=None)


def _own_scale(column: Column) -> float:
    if column.factor is None:
        cause = "audio samples lie between -1 and 1, so the volts and amps at full scale are needed"
        raise ask_for("voltage_scale", "current_scale", cause=cause)
    return column.factor * (_meaning(column).multiple or 1.0)


def _current_scale(column: Column, options: SourceOptions) -> float:
    """A wrong voltage shows in its level, but any current is plausible, so it is never guessed."""
    if options.current_scale:
        return options.current_scale
    scale = _own_scale(column)
    if _meaning(column).unit_role == "voltage":
        cause = f"the current column {column.name!r} is in volts, as from a probe"
        raise ask_for("current_scale", cause=cause, then="; to convert it, ")
    if abs(options.voltage_scale or 1) != 1 and scale == 1 and role_of(column) != "current":
        cause = "the voltage needs a scale, and nothing says that the current is in amps"
        raise ask_for("current_scale", cause=cause, then="; to convert it, or to confirm that with 1, ")
    return scale


def _channel_names(currents: list[Column]) -> tuple[str, ...]:
    if len(currents) == 1:
        return ("1",)
    phases = [_meaning(column).phase for column in currents]
    firsts, stated = [it.partition(" ")[0] for it in phases], list(map(_stated_phase, currents))
    for names in (
        firsts if set(firsts) <= _PHASES else stated,
        stated,
        firsts,
        phases,
        [it.name for it in currents],
    ):
        if all(names) and len(set(names)) == len(names):
            return tuple(name.upper() if len(name) == 1 else name for name in names)
    return tuple(str(number) for number in range(1, len(currents) + 1))
