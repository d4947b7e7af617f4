"""One meter's readings, and how two sets of them join."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.meters.times import OFFSETS

_LEAST_CONFLICT = 24  # rows; an export's last interval or two are often revised in the next


@dataclass(frozen=True)
class Readings:
    """A row a moment, in order, and every numeric column, load or not. NaN is a missing value."""

    meter: str | None
    moments: np.ndarray  # datetime64[us], distinct; in UTC unless `zone` is None
    clock: np.ndarray  # datetime64[us], the wall-clock time
    zone: str | None
    names: tuple[str, ...]
    values: np.ndarray
    units: dict[str, str] = field(default_factory=dict)  # those given apart from the names
    absent_is_zero: bool = False  # an appliance that used nothing has no row


def combine(parts: Sequence[Readings]) -> Readings:
    """One meter's readings from several. Where two have a value for a moment, the later one's stands."""
    if len(parts) == 1:
        return parts[0]
    moments = np.unique(np.concatenate([part.moments for part in parts]))
    spellings = {name.casefold(): name for part in reversed(parts) for name in part.names}
    folded = list(dict.fromkeys(name.casefold() for part in parts for name in part.names))
    positions = {name: at for at, name in enumerate(folded)}
    clock, values = moments.copy(), np.full((len(moments), len(folded)), np.nan)
    for part in parts:
        rows = moments.searchsorted(part.moments)
        cells = np.ix_(rows, np.array([positions[name.casefold()] for name in part.names]))
        clock[rows], values[cells] = part.clock, np.where(np.isnan(part.values), values[cells], part.values)
    return Readings(
        parts[0].meter,
        moments,
        clock,
        reduce(_common_zone, (part.zone for part in parts)),
        tuple(spellings[name] for name in folded),
        values,
        _common_units(parts, spellings),
        all(part.absent_is_zero for part in parts),
    )


def _common_zone(first: str | None, second: str | None) -> str | None:
    if first != second and None in (first, second):
        raise InputError("some files give their times a zone and others do not. Give --timezone for those")
    return first if first == second else OFFSETS


def _common_units(parts: Sequence[Readings], spellings: dict[str, str]) -> dict[str, str]:
    units: dict[str, str] = {}
    for name, unit in (entry for part in parts for entry in part.units.items()):
        known = units.setdefault(spellings[name.casefold()], unit)
        if known.casefold() != unit.casefold():
            raise InputError(f"{name!r} is in {known} in one file and in {unit} in another")
    return units


def shared_columns(first: Readings, second: Readings) -> tuple[list[int], list[int]]:
    positions = {name.casefold(): at for at, name in enumerate(second.names)}
    ours = [at for at, name in enumerate(first.names) if name.casefold() in positions]
    return ours, [positions[first.names[at].casefold()] for at in ours]


def contradict(first: Readings, second: Readings) -> bool:
    """Whether the two mostly differ where they overlap, as two meters do and two exports of one do not."""
    if first.moments[0] > second.moments[-1] or second.moments[0] > first.moments[-1]:
        return False
    _, ours, theirs = np.intersect1d(first.moments, second.moments, assume_unique=True, return_indices=True)
    our_columns, their_columns = shared_columns(first, second)
    one, other = first.values[ours][:, our_columns], second.values[theirs][:, their_columns]
    differing = int((np.abs(one - other) > 0.01 * np.abs(one)).any(axis=1).sum())
    return differing >= _LEAST_CONFLICT and differing > len(ours) / 2
