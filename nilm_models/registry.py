"""Changing a registry's current model."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.outputs import check_folder
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_models.model.folder import AnyModel, load_any_model, read_description, write_model
from nilm_models.model.promotions import (
    INDEX_FILE,
    VERSIONS,
    Promotion,
    Registry,
    read_registry,
    version_folder,
)


def promote(model: Location | AnyModel, registry: Location) -> Registry:
    """Make a model the registry's current one, copying it there if it is new.

    Parameters
    ----------
    model : path, URL, Model or str
        A model folder, another registry, or a version that this registry holds.
    registry : path or URL
        The registry's folder, which is made if need be.

    Returns
    -------
    Registry
        The history, with this model current.

    Raises
    ------
    InputError
        If the model cannot be loaded, or the folder holds another kind or files that are no registry's.
    """
    folder = check_registry(registry)
    if isinstance(model, str) and model in folder.children(VERSIONS) and not Storage.at(model).exists(""):
        model = version_folder(folder, model).url
    loaded = load_any_model(model)
    with _editing(folder) as index:
        _check_kind(loaded, folder, index.current)
        copy = version_folder(folder, loaded.version)
        if not _is_whole(copy, loaded.version):
            write_model(loaded, copy)
        index.rolled_back = [other for other in index.rolled_back if other != loaded.version]
        if index.current != loaded.version:
            index.promotions.append(Promotion(version=loaded.version, time=datetime.now(UTC)))
    return index


def rollback(registry: Location) -> Registry:
    """Make the model before the current one current again.

    Parameters
    ----------
    registry : path or URL
        The registry's folder.

    Returns
    -------
    Registry
        The history, without the model that was current.

    Raises
    ------
    InputError
        If there is no earlier model, or it cannot be loaded.
    """
    folder = Storage.at(registry)
    if not folder.exists(INDEX_FILE):
        raise InputError(
            f"{folder} is not a model registry: it has no {INDEX_FILE}. `nilm promote` makes one"
        )
    with _editing(folder) as index:
        if len(index.promotions) < 2:
            raise InputError(f"{folder} has no earlier model to roll back to: `nilm promote` another")
        load_any_model(version_folder(folder, index.promotions[-2].version).url)
        index.rolled_back.append(index.promotions.pop().version)
    return index


def check_registry(registry: Location) -> Storage:
    """A folder that is a registry, or may become one."""
    folder = check_folder(registry, {})
    if read_registry(registry).current is None:
        names = [name for name in folder.children("") if name != INDEX_FILE and not name.startswith(".")]
        if any(folder.type_of(name) == "file" for name in names):
            raise InputError(f"{folder} holds other files: a registry needs a folder of its own")
    return folder


def _check_kind(model: AnyModel, registry: Storage, current: str | None) -> None:
    """Whatever reads a registry expects one kind of model."""
    try:
        held = read_description(version_folder(registry, current)) if current else model.description
    except InputError:  # a promotion is how a damaged version is replaced
        return
    if type(held) is not type(model.description):
        raise InputError(
            f"{registry} holds another kind of model than {model.version}: "
            "models for waveforms and for power readings need a registry each"
        )


def _is_whole(copy: Storage, version: str) -> bool:
    try:
        return load_any_model(copy.url).version == version
    except InputError:
        return False


@contextmanager
def _editing(folder: Storage) -> Iterator[Registry]:
    """The index is written last, so it never names a version that is not all there."""
    with exclusive(folder):
        index = read_registry(folder.url)
        yield index
        folder.write(INDEX_FILE, index.model_dump_json(indent=2).encode())
