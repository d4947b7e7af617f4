"""Which meter each file's readings are of."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.readings.readings import Readings, contradict, shared_columns
from nilm_etl.meters.readings.renamed import under_earlier_names
from nilm_etl.meters.vocabulary.names import unit_of

UNNAMED = "meter"


class FilePart(NamedTuple):
    """What one file or sheet holds of one meter."""

    number: int
    path: PurePosixPath
    meter: str | None


def parts_by_meter(
    parts: Mapping[FilePart, Readings], options: MeterOptions, known: Collection[str]
) -> tuple[dict[str, list[FilePart]], str | None]:
    if not parts:
        raise InputError("no column is a load. Name the ones to use with --columns")
    unnamed = [part for part in parts if part.meter is None]
    per = options.meter_per or (None if options.meter else _naming(unnamed, parts, known))
    assumed = _assumed_name(known) if unnamed and per is None and options.meter is None else None
    if options.meter is not None and len({part.meter for part in parts}) == 1:
        return {options.meter: list(parts)}, None
    meters: dict[str, list[FilePart]] = {}
    for part in parts:
        by_place = part.path.parent.name if per == "folder" else part.path.stem
        meters.setdefault(part.meter or options.meter or assumed or by_place, []).append(part)
    return meters, assumed


def _assumed_name(known: Collection[str]) -> str:
    if len(known) > 1 and UNNAMED not in known:
        raise InputError(
            "the state has several meters, and these files name none. Give --meter or --meter-per"
        )
    return next(iter(known)) if len(known) == 1 else UNNAMED


def _naming(
    unnamed: list[FilePart], readings: Mapping[FilePart, Readings], known: Collection[str]
) -> str | None:
    """Files that name no meter are one meter's, unless none of them can be the same meter as the first."""
    if len(known) > 1 and {part.path.stem for part in unnamed} & {*known} - {UNNAMED}:
        return "file"
    if not (others := [part for part in unnamed if part.path != unnamed[0].path]):
        return None
    first = readings[unnamed[0]]
    return "file" if all(are_different_meters(first, readings[part]) for part in others) else None


def are_different_meters(first: Readings, second: Readings) -> bool:
    """Whether two `Readings` share no column, or mostly differ where their times overlap.

    Parameters
    ----------
    first, second : Readings
        Those to compare, in either order.
    """
    second = under_earlier_names(first, second)
    return not shared_columns(first, second)[0] or contradict(first, second)


def disagree(parts: list[Readings]) -> bool:
    return any(contradict(*pair) for pair in pairwise(sorted(parts, key=lambda part: part.moments[0])))


def check_one_meter(name: str, parts: list[Readings]) -> None:
    if disagree(parts):
        raise InputError(
            f"files taken for one meter, {name!r}, give different readings for the same times. If they "
            "are different meters, give --meter-per file or --meter-per folder; if later files correct "
            "earlier ones, give --meter NAME"
        )


def column_meters(part: Readings) -> list[Readings]:
    units = {name: part.units.get(name) or getattr(unit_of(name), "symbol", None) for name in part.names}
    return [
        replace(
            part,
            meter=name if part.meter is None else f"{part.meter} {name}",
            names=("load",),
            values=part.values[:, [at]],
            units={"load": unit} if unit else {},
            labels={},
        )
        for at, (name, unit) in enumerate(units.items())
        if not part.why_no_load(name)
    ]
