"""One meter's readings, and how two sets of them join."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.meters.vocabulary.names import label_denies_load, not_a_load, without_phase_marks
from nilm_etl.parsing.units import read_unit

# The zone of a file that gives each time's offset from UTC but not the zone's name.
OFFSETS = "offsets"
MAX_LOADS = 300
_LEAST_CONFLICT = 24  # rows; an export's last interval or two are often revised in the next


@dataclass(frozen=True)
class Readings:
    """One meter's numbers as its files give them, loads or not.

    Parameters
    ----------
    meter : str or None
        Its name, if it has one.
    moments : datetime64[us] array
        Distinct and in order. In UTC unless `zone` is None.
    clock : datetime64[us] array
        The wall-clock time of each moment.
    zone : str or None
        A zone's name, or `OFFSETS` where the file gives only offsets from UTC.
    names : tuple of str
        Those of the columns of `values`.
    values : array (moments, names)
        NaN is a missing value.
    units : dict
        The unit of each name that has one.
    absent_is_zero : bool
        A table of appliances, in which one that used nothing has no row.
    ends : bool
        The files show that each moment is its interval's end.
    labels : dict
        What other columns of a long table say about each name, such as "solar".
    usual_unit : str or None
        What the user gave for the columns that name no unit.
    """

    meter: str | None
    moments: np.ndarray
    clock: np.ndarray
    zone: str | None
    names: tuple[str, ...]
    values: np.ndarray
    units: dict[str, str] = field(default_factory=dict)
    absent_is_zero: bool = False
    ends: bool = False
    labels: dict[str, list[str]] = field(default_factory=dict)
    usual_unit: str | None = None

    def why_no_load(self, name: str) -> str | None:
        """What the column's name, unit or labels say against its being a load."""
        by_name = not_a_load(without_phase_marks(name, self.names), self.units.get(name))
        reasons = (by_name, *map(label_denies_load, self.labels.get(name, ())))
        return next(filter(None, reasons), None)

    def take(self, rows: np.ndarray) -> "Readings":
        return replace(self, moments=self.moments[rows], clock=self.clock[rows], values=self.values[rows])


def check_load_count(count: int) -> None:
    if count > MAX_LOADS:
        raise InputError(
            f"{count:,} loads are more than the {MAX_LOADS} that one meter may have. If each column is "
            "a meter, give --meter-per column; if each row names its meter, --meter-column; or choose "
            "some with --columns"
        )


def combine(parts: Sequence[Readings]) -> Readings:
    """Join readings of one meter.

    Parameters
    ----------
    parts : sequence of Readings
        Where two have a value for a moment, the later one's stands.

    Returns
    -------
    Readings
        In the units of the first part that names one.

    Raises
    ------
    InputError
        If only some parts have a zone, or one gives as power what another gives as energy.
    """
    if len(parts) == 1:
        return parts[0]
    moments = np.unique(np.concatenate([part.moments for part in parts]))
    spellings = {name.casefold(): name for part in reversed(parts) for name in part.names}
    folded = list(dict.fromkeys(name.casefold() for part in parts for name in part.names))
    positions = {name: at for at, name in enumerate(folded)}
    clock, values = moments.copy(), np.full((len(moments), len(folded)), np.nan)
    units = {spellings[it.casefold()]: unit for part in reversed(parts) for it, unit in part.units.items()}
    for part in parts:
        rows = moments.searchsorted(part.moments)
        cells = np.ix_(rows, np.array([positions[name.casefold()] for name in part.names]))
        own = part.values * [
            _factor(it, part.units.get(it), units.get(spellings[it.casefold()])) for it in part.names
        ]
        clock[rows], values[cells] = part.clock, np.where(np.isnan(own), values[cells], own)
    return Readings(
        parts[0].meter,
        moments,
        clock,
        reduce(_common_zone, (part.zone for part in parts)),
        tuple(spellings[name] for name in folded),
        values,
        units,
        all(part.absent_is_zero for part in parts),
        any(part.ends for part in parts),  # a file of a few hours has no hour 24 to show it
        {spellings[name.casefold()]: texts for part in parts for name, texts in part.labels.items()},
        next((part.usual_unit for part in reversed(parts) if part.usual_unit), None),
    )


def _common_zone(first: str | None, second: str | None) -> str | None:
    if first != second and None in (first, second):
        raise InputError("some files give their times a zone and others do not. Give --timezone for those")
    return first if first == second else OFFSETS


def _factor(name: str, unit: str | None, wanted: str | None) -> float:
    if unit is None or wanted is None or unit == wanted:
        return 1.0
    ours, theirs = read_unit(unit), read_unit(wanted)
    if ours and theirs and ours.quantity == theirs.quantity:
        return ours.factor / theirs.factor
    if unit.casefold() != wanted.casefold():
        raise InputError(
            f"{name!r} is in {wanted} in one file and in {unit} in another. Export all in one unit, or give "
            "--meter-per file if they are different meters"
        )
    return 1.0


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
