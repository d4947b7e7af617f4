"""Which columns are read as voltage, current and time, their scales, and how they pair into channels."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from nilm_etl.core.errors import InputError
from nilm_etl.sources import limits
from nilm_etl.sources.columns import Column, meaning_of, plain_name, role_of
from nilm_etl.sources.options import SourceOptions, ask_for

_PHASES = {"a", "b", "c", "1", "2", "3"}
_NEUTRAL = {"n", "neutral", "3 0"}
# Units that only the user can turn into amps: a converter's steps or shares of a rating, and multiples.
_STEPS = re.compile(r"(?i)(?<![a-z])(counts?|adc|lsb|digits|p\.?u\.?|a\.u\.)(?![a-z])|%|(?<=[(\[])raw\b")
_MULTIPLE = re.compile(r"(?i)(?<=[(\[]) ?x?(0[.,]\d+ ?a|\d+ ?ma)(?=[)\]])")
_LONGEST_CHOICE = 100  # characters, which a list or a URL holds with ease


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
        seconds_per_unit=None if time is None else meaning_of(columns[time]).multiple,
    )


def _columns_for(role: str, stated: str | int | None, columns: Sequence[Column]) -> list[int]:
    if stated is None:
        named = [index for index, column in enumerate(columns) if role_of(column) == role]
        return [index for index in named if meaning_of(columns[index]).is_spelled_out] or named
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
    wanted = plain_name(wanted).lstrip("/")
    names = [plain_name(column.name) for column in columns]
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
        raise InputError(f"column {both.pop()} is given as both voltage and current; give each its own")
    if len(currents) > limits.CHANNELS:
        raise InputError(
            f"the file has {len(currents)} channels, and the limit is {limits.CHANNELS}; "
            "choose fewer with current_column"
        )


def _pair(
    voltages: list[int], currents: list[int], columns: Sequence[Column], is_stated: bool, is_mains: bool
) -> list[tuple[int, int]]:
    """In a mains one voltage may serve the clamps of all phases, since health finds which each is on."""
    named = {index: meaning_of(columns[index]).phase for index in (*voltages, *currents)}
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
    return re.sub(r"^l(?=\d)|(?<=\w)-?[nge]$", "", plain_name(column.phase))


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
    return column.factor * (meaning_of(column).multiple or 1.0)


def _current_scale(column: Column, options: SourceOptions) -> float:
    """A wrong voltage shows in its level, but any current is plausible, so it is never guessed."""
    if options.current_scale:
        return options.current_scale
    scale, unit_role = _own_scale(column), meaning_of(column).unit_role
    written = f"{column.name} ({column.unit})"
    foreign = _MULTIPLE.search(written) or (None if unit_role else _STEPS.search(written))
    if unit_role == "voltage" or (foreign and column.factor == 1):
        unit = f"{foreign[0].strip()}, not in amps" if foreign else "volts, as from a probe"
        cause = f"the current column {column.name!r} is in {unit}"
        raise ask_for("current_scale", cause=cause, then="; to convert it, ")
    if abs(options.voltage_scale or 1) != 1 and scale == 1 and role_of(column) != "current":
        cause = "the voltage needs a scale, and nothing says that the current is in amps"
        raise ask_for("current_scale", cause=cause, then="; to convert it, or to confirm that with 1, ")
    return scale


def _channel_names(currents: list[Column]) -> tuple[str, ...]:
    if len(currents) == 1:
        return ("1",)
    phases = [meaning_of(column).phase for column in currents]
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
