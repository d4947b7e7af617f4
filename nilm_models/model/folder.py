"""The model folder: `model.json` beside one ONNX graph for each member.

Object stores cannot rename a folder. So a new model is first written whole to `.incoming/`, where readers
prefer it from the moment that its `model.json` is there, and is then copied into place. A kill at any point
leaves the old model or the new one, and the next writer finishes the copy.
"""

import json

from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_folder
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import DRAFT_SUFFIX, Storage
from nilm_models.model.card import FORMAT_VERSION, READABLE_FORMATS, Description, checksum
from nilm_models.model.promotions import INDEX_FILE, VERSIONS, read_registry, version_folder
from nilm_models.model.readings import ReadingsDescription, ReadingsModel
from nilm_models.model.runtime import Model

DESCRIPTION_FILE = "model.json"
_INCOMING = ".incoming"

AnyModel = Model | ReadingsModel


def load_model(model: Location | Model, *, threads: int = 1) -> Model:
    """Load a model, after checking its files and that it still gives the answers that it gave when saved.

    Parameters
    ----------
    model : path, URL or Model
        A model folder, or a registry, which stands for its current version. A Model is returned as it is.
    threads : int
        The threads that each member may use for one call.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If no model is there, or it is damaged, of another format or for power readings.
    """
    if isinstance(loaded := load_any_model(model, threads), Model):
        return loaded
    raise InputError(
        f"model {loaded.version} is for power readings, and this needs one for waveforms: "
        "give it to `nilm readings disaggregate`, or make the other kind with `nilm train`"
    )


def load_readings_model(model: Location | ReadingsModel, *, threads: int = 1) -> ReadingsModel:
    """Load a model for power readings, with the checks of `load_model`.

    Parameters
    ----------
    model : path, URL or ReadingsModel
        A model folder, or a registry, which stands for its current version.
    threads : int
        The threads that each member may use for one call.

    Returns
    -------
    ReadingsModel

    Raises
    ------
    InputError
        If no model is there, or it is damaged, of another format or for waveforms.
    """
    if isinstance(loaded := load_any_model(model, threads), ReadingsModel):
        return loaded
    raise InputError(
        f"model {loaded.version} is for waveforms, and this needs one for power readings: "
        "make one with `nilm readings train`"
    )


def load_any_model(model: Location | AnyModel, threads: int = 1) -> AnyModel:
    if isinstance(model, AnyModel):
        return model
    folder = Storage.at(model)
    if (current := read_registry(model).current) is not None:
        folder = version_folder(folder, current)
    while True:
        source, text = _newest(folder)
        try:
            description = _parse(text, folder)
            graphs = {name: _read_graph(source, name, description) for name in description.member_names}
            if isinstance(description, ReadingsDescription):
                return ReadingsModel(description, graphs, threads).started()
            return Model(description, graphs, threads).started()
        except InputError:
            if _newest(folder) == (source, text):  # otherwise it was replaced while we read
                raise


def read_description(folder: Storage) -> Description | ReadingsDescription:
    return _parse(_newest(folder)[1], folder)


def holds_model(folder: Storage) -> bool:
    return _newest(folder)[1] is not None


def _newest(folder: Storage) -> tuple[Storage, bytes | None]:
    """Where the whole model lies, and its description."""
    incoming = folder.folder(_INCOMING)
    text = _read(incoming, DESCRIPTION_FILE)
    return (folder, _read(folder, DESCRIPTION_FILE)) if text is None else (incoming, text)


def _read(folder: Storage, name: str) -> bytes | None:
    try:
        return folder.read(name)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _parse(text: bytes | None, folder: Storage) -> Description | ReadingsDescription:
    if text is None:
        is_folder = folder.type_of("") == "directory"
        cause = f"it has no {DESCRIPTION_FILE}" if is_folder else "there is no such folder"
        raise InputError(
            f"{folder} is not a model: {cause}. `nilm train` makes one, as does `nilm readings train`"
        )
    try:
        content = json.loads(text)
        written_as = content["format_version"]
        kind = ReadingsDescription if "resolutions" in content else Description
        description = kind.model_validate(content) if written_as in READABLE_FORMATS else None
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, f"{DESCRIPTION_FILE} cannot be read") from error
    if description is None:
        raise InputError(
            f"the model in {folder} has format {written_as}, and this release reads up to {FORMAT_VERSION}"
        )
    if description.version != description.fingerprint():
        raise _damaged(folder, f"{DESCRIPTION_FILE} was changed after training")
    return description


def _read_graph(folder: Storage, member: str, description: Description | ReadingsDescription) -> bytes:
    name = _graph_file(member)
    if (content := _read(folder, name)) is None:
        raise _damaged(folder, f"{name} is missing")
    if checksum(content) != description.checksums.get(member):
        raise _damaged(folder, f"{name} does not match its checksum")
    return content


def _damaged(folder: Storage, cause: str) -> InputError:
    return InputError(f"the model in {folder} is damaged: {cause}. Restore it, or train it again")


def _graph_file(member: str) -> str:
    return f"{member}.onnx"


def save_model(model: AnyModel, folder: Location) -> None:
    """Write a model folder. Readers, and a kill, see the earlier model or this one, never a mix.

    Parameters
    ----------
    model : Model or ReadingsModel
        From `load_model` or `load_readings_model`.
    folder : path or URL
        A new or empty folder, or one that holds a model and nothing else.

    Raises
    ------
    InputError
        If the folder holds anything else.
    """
    write_model(model, check_destination(folder))


def check_destination(location: Location) -> Storage:
    """A folder that is new, or holds a model and nothing else. Hidden files are left alone."""
    folder = check_folder(location, {})
    ours = {*_own_files(folder), *_own_files(folder.folder(_INCOMING))}
    others = [name for name in folder.children("") if name not in ours and not name.startswith(".")]
    registry, _, _ = folder.url.rpartition(f"/{VERSIONS}/")
    if INDEX_FILE in others or (registry and Storage(registry).exists(INDEX_FILE)):
        raise InputError(f"{folder} belongs to a registry: name a new folder, and then `nilm promote` it")
    if others and not ours:
        raise InputError(f"{folder} exists and is not a model: name a new folder")
    if others:
        raise InputError(
            f"{folder} holds {others[0]} beside its model, and a model needs a folder of its own"
        )
    return folder


def write_model(model: AnyModel, folder: Storage) -> None:
    """As `save_model`, whatever the folder holds. One writer at a time."""
    _move_in(folder)
    incoming = folder.folder(_INCOMING)
    for member, graph in model.graphs.items():
        incoming.write(_graph_file(member), graph)
    incoming.write(DESCRIPTION_FILE, model.description.model_dump_json().encode())
    _move_in(folder)


def _move_in(folder: Storage) -> None:
    """Put the incoming model in place if it is whole, and drop it if not."""
    incoming = folder.folder(_INCOMING)
    if new := _own_files(incoming):
        outdated = set(_own_files(folder)) - set(new)
        for name in folder.children(""):
            if name in outdated or (name.startswith(".") and name.endswith(DRAFT_SUFFIX)):
                folder.remove(name)
        for name in new:
            folder.write(name, incoming.read(name))
        incoming.remove(DESCRIPTION_FILE)
        incoming.flush([])
    folder.remove_folder(_INCOMING)


def _own_files(folder: Storage) -> list[str]:
    """The files that the folder's description names, and then itself."""
    try:
        content = json.loads(_read(folder, DESCRIPTION_FILE) or "")
        members = content["checksums"] if "decider" in content or "resolutions" in content else None
        return [*map(_graph_file, members), DESCRIPTION_FILE] if members else []
    except (ValueError, KeyError, TypeError):
        return []
