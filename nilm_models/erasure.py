"""`erase`: remove a home from a lake, and say where else it is still known."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq
from markupsafe import escape

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import Lake
from nilm_etl.lake.store.ledger import MARKER
from nilm_etl.lake.store.writing import write_lake
from nilm_etl.lake.upkeep.erasure import erase_site, whole_word
from nilm_models.answers.recordings import store_corrected
from nilm_models.model.folder import DESCRIPTION_FILE
from nilm_models.registry import TrainedModel, models_trained_on

_SITE_COLUMNS = ("site", "meter")
_TEXT_SUFFIXES = (".html", ".json", ".csv")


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
    """

    site: str
    recordings: int
    is_done: bool
    models: list[TrainedModel] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    months_of_readings: int = 0

    def __str__(self) -> str:
        held = f"{self.recordings:,} recording(s)"
        held += f", {self.months_of_readings:,} month(s) of readings" * bool(self.months_of_readings)
        lines = [
            f"{self.site} is erased: {held} and all that was worked out from them. "
            "Later deliveries for it are skipped."
            if self.is_done
            else f"This would erase {self.site}: {held} and their results."
        ]
        for places, heading in (
            (self.models, "These models learned from it. Train them again, and delete the old ones:"),
            (self.outputs, "These files outside the lake name it. Delete them, and write them again:"),
            (self.unchecked, "These were made from the lake, and could not be checked from here:"),
        ):
            lines += [heading, *(f"  {place}" for place in places)] if places else []
        if not (self.models or self.outputs):
            lines.append("No model or result that is known to be made from this lake names it.")
        lines.append(
            "Source files and Prefect's logs are not touched. A backup loses it at the next `nilm backup`."
        )
        return "\n".join(lines)


def erase(
    lake: Location,
    site: str,
    *,
    look_in: Sequence[Location] = (),
    only_look: bool = False,
    compute: Compute | None = None,
) -> Erasure:
    """Remove a site from a lake for good, and skip its later deliveries. After a kill, call it again.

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
        raise InputError(f"{missing[0]} does not exist, so nothing was erased")
    if not only_look:
        with (
            write_lake(storage := Storage.at(lake), compute),
            suppress(InputError),
        ):  # damage must not stop it
            store_corrected(Lake(storage))  # answers go with the site that their recordings have now
    erased = erase_site(lake, site, compute, only_look=only_look)
    result = Erasure(site, erased.recordings, not only_look, months_of_readings=erased.months_of_readings)
    for place in dict.fromkeys([*map(str, asked), *erased.outputs]):
        try:
            _search(Storage.at(place), erased.names, result)
        except (OSError, InputError):
            result.unchecked.append(place)
    result.models, result.outputs = list(dict.fromkeys(result.models)), sorted(set(result.outputs))
    return result


def _search(place: Storage, names: list[str], result: Erasure) -> None:
    if place.type_of("") == "file":
        place, name = Storage.of_file(place.url)
        files = {name}
    else:
        files = place.files("")
    models, lakes = (
        tuple(file.removesuffix(marker) for file in files if file.rpartition("/")[2] == marker)
        for marker in (DESCRIPTION_FILE, MARKER)
    )
    for folder in models:
        registry = folder.rpartition("versions/")[0] if "versions/" in folder else folder
        result.models += models_trained_on(names, place.folder(registry).url)
    for file in sorted(files):
        if not file.startswith(models + lakes) and _names_site(place, file, names):
            result.outputs.append(str(place.folder(file)))


def _names_site(place: Storage, file: str, names: list[str]) -> bool:
    if file.endswith(_TEXT_SUFFIXES):
        text = place.read(file).decode(errors="replace")
        return any(whole_word(spelling).search(text) for spelling in _spellings(names))
    if not file.endswith((".parquet", ".pq")):
        return False
    with place.open(file) as stream:
        try:
            table = pq.ParquetFile(stream)
            columns = table.read([name for name in _SITE_COLUMNS if name in table.schema_arrow.names]).columns
        except pa.ArrowException:
            return False
    return any(not {*names}.isdisjoint(column.unique().to_pylist()) for column in columns)


def _spellings(names: list[str]) -> Iterator[str]:
    for name in names:
        yield from {name, str(escape(name)), json.dumps(name)[1:-1]}
