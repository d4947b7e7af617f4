"""`erase`: remove a home from a lake, and say where else it is still known."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake import Lake
from nilm_etl.lake.store.writing import write_lake
from nilm_etl.lake.upkeep import known_backups
from nilm_etl.lake.upkeep.erasure import erase_from_backup, erase_site
from nilm_models.answers.recordings import store_corrected
from nilm_models.traces import TrainedModel, traces_in


@dataclass
class Erasure:
    """What was erased, and what is left to do outside the lake.

    Attributes
    ----------
    site : str
    recordings : int
        How many of the site's recordings the lake had.
    is_done : bool
        False if nothing was removed, as it was only a look.
    models : list of TrainedModel
        Models that learned from the site, and so hold some of its features and waves.
    outputs : list of str
        Files outside the lake that name the site.
    unchecked : list of str
        Places where results of this lake were written that could not be read.
    months_of_readings : int
        In how many months the lake had readings of the site's meter.
    names : list of str
        The site's name, and its former ones.
    backups, missed_backups : list of str
        The lake's backups from which it was erased too, and those that could not be changed.
    """

    site: str
    recordings: int
    is_done: bool
    models: list[TrainedModel] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    months_of_readings: int = 0
    names: list[str] = field(default_factory=list)
    backups: list[str] = field(default_factory=list)
    missed_backups: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        held = counted(self.recordings, "recording")
        held += f", {counted(self.months_of_readings, 'month')} of readings" * bool(self.months_of_readings)
        lines = [
            f"{self.site} is erased: {held} and all that was worked out from them. "
            "Later deliveries for it are skipped."
            if self.is_done
            else f"This would erase {self.site}: {held} and their results."
        ]
        for places, heading in (
            (self.backups, "It is erased from these backups too:"),
            (
                self.missed_backups,
                "These backups could not be changed. Run `nilm backup` on each, or delete it:",
            ),
            (self.models, "These models learned from it. Train them again, and delete the old ones:"),
            (self.outputs, "These files outside the lake name it. Delete them, and write them again:"),
            (self.unchecked, "These were made from the lake, and could not be checked from here:"),
        ):
            lines += [heading, *(f"  {place}" for place in places)] if places else []
        if not (self.models or self.outputs):
            lines.append("No model or result that is known to be made from this lake names it.")
        lines.append("Its source files are not touched: delete them yourself.")
        return "\n".join(lines)


def erase(
    lake: Location,
    site: str,
    *,
    look_in: Sequence[Location] = (),
    only_look: bool = False,
    compute: Compute | None = None,
) -> Erasure:
    """Remove a site for good from a lake and its backups, and skip its later deliveries.

    After a kill, call it again. The next nightly flow deletes the runs that name it from Prefect.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    site : str
        The site's name in the lake.
    look_in : list of paths or URLs
        Models, registries and results to search for the site, beside those that were made from this lake.
        Nothing in them is changed.
    only_look : bool
        Say what would be erased, and remove nothing.
    compute : Compute, optional
        Where the lake's files are rewritten.

    Returns
    -------
    Erasure

    Raises
    ------
    InputError
        If the lake has no such site, or a place to look in does not exist.
    """
    asked = list(map(Storage.at, look_in))
    if missing := [place for place in asked if not place.exists("")]:
        raise InputError(f"{missing[0]} does not exist, so nothing was erased: correct --look-in")
    storage = Storage.at(lake)
    if not only_look:
        _move_answers(storage, compute)
    erased = erase_site(lake, site, compute, only_look=only_look)
    result = Erasure(site, erased.recordings, not only_look, names=erased.names)
    result.months_of_readings = erased.months_of_readings

    def erase_from(backup: Storage) -> None:
        _move_answers(backup, compute, stays_backup=True)
        erase_from_backup(storage, backup, erased.names, compute)

    if not only_look:
        result.backups, result.missed_backups = known_backups.change_backups(storage, erase_from)
    for place in dict.fromkeys([*map(str, asked), *erased.outputs]):
        try:
            models, outputs = traces_in(Storage.at(place), erased.names)
        except (OSError, InputError):
            result.unchecked.append(place)
        else:
            result.models += models
            result.outputs += outputs
    result.models, result.outputs = list(dict.fromkeys(result.models)), sorted(set(result.outputs))
    return result


def _move_answers(storage: Storage, compute: Compute | None, *, stays_backup: bool = False) -> None:
    """Answers go with the site that their recordings have now. A damaged file must not stop an erasure."""
    with write_lake(storage, compute, stays_backup=stays_backup), suppress(InputError):
        store_corrected(Lake(storage))
