"""Finding the models and results that know a site."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from markupsafe import escape

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import track
from nilm_etl.core.storage import Storage
from nilm_etl.lake.store.ledger import MARKER
from nilm_etl.lake.upkeep.erasure import whole_word
from nilm_models.model.folder import DESCRIPTION_FILE, holds_model, read_description
from nilm_models.model.promotions import VERSIONS, read_registry, version_folder

_SITE_COLUMNS = ("site", "meter")
_TEXT_SUFFIXES = (".html", ".json", ".csv")


@dataclass(frozen=True)
class TrainedModel:
    """A stored model that learned from a site, or that may have.

    Attributes
    ----------
    folder : str
        Its path or URL, without credentials.
    version : str or None
        None if its `model.json` cannot be read, so that nothing rules it out.
    current : bool
        Whether it is its registry's current model.
    """

    folder: str
    version: str | None
    current: bool = False

    def __str__(self) -> str:
        if self.version is None:
            return f"{self.folder} (its sites cannot be read)"
        return f"model {self.version} in {self.folder}{' (current)' * self.current}"


def models_trained_on(site: str | Iterable[str], models: Location) -> list[TrainedModel]:
    """Find the models that learned from a site, and so hold some of its features and waves.

    Parameters
    ----------
    site : str, or several
        The site's name, or all the names that it has had. As in training, case and spaces do not matter.
    models : path or URL
        A model folder, or a registry, of which every version is looked at, rolled back or not.

    Returns
    -------
    list of TrainedModel

    Raises
    ------
    InputError
        If `models` is neither a model folder nor a registry.
    """
    names, root = [site] if isinstance(site, str) else list(site), Storage.at(models)
    current = read_registry(models).current
    folders = [root, *(version_folder(root, version) for version in root.children(VERSIONS))]
    if not (folders := list(filter(holds_model, folders))):
        raise InputError(f"{root} is neither a model folder nor a registry")
    found = []
    for folder in folders:
        try:
            description = read_description(folder)
        except InputError:
            found.append(TrainedModel(str(folder), None))
        else:
            if description.sites_among(names):
                found.append(TrainedModel(str(folder), description.version, description.version == current))
    return found


def traces_in(place: Storage, names: list[str]) -> tuple[list[TrainedModel], list[str]]:
    """The models below a folder that learned from a site, and the other files that name it."""
    if place.type_of("") == "file":
        place, name = Storage.of_file(place.url)
        files = {name}
    else:
        files = place.files("")
    models, lakes = (
        tuple(file.removesuffix(marker) for file in files if file.rpartition("/")[2] == marker)
        for marker in (DESCRIPTION_FILE, MARKER)
    )
    registries = (it.rpartition(f"{VERSIONS}/")[0] if f"{VERSIONS}/" in it else it for it in models)
    trained = [
        it for name in dict.fromkeys(registries) for it in models_trained_on(names, place.folder(name).url)
    ]
    others = sorted(file for file in files if not file.startswith(models + lakes))
    naming = (
        file
        for file in track(others, "Searching results, files", len(others))
        if _names_site(place, file, names)
    )
    return trained, [str(place.folder(file)) for file in naming]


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
