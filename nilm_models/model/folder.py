"""The model folder: `model.json` beside one ONNX graph for each member."""

import json
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_models.model.card import FORMAT_VERSION, Description, KnownAnswer, checksum
from nilm_models.model.runtime import Model

DESCRIPTION_FILE = "model.json"
# Another processor's rounding may tip a few of a forest's trees the other way.
_KNOWN_ANSWER_TOLERANCE = 0.05


def load_model(folder: str | Path, *, threads: int = 1) -> Model:
    """Load a model, after checking its files and that it still gives the answers that it gave when saved."""
    path = Path(folder).expanduser()
    description = _read_description(path)
    graphs = {member.name: _read_graph(path, member.name, description) for member in description.members}
    model = Model(description, graphs, threads)
    known = description.known_answers
    answers = model.identify([answer.wave for answer in known], [answer.frequency_hz for answer in known])
    expected = [answer.member_probabilities for answer in known]
    if not np.allclose(answers.member_probabilities, expected, atol=_KNOWN_ANSWER_TOLERANCE):
        raise InputError(f"the model in {path} no longer gives the answers it was saved with: train it again")
    return model


def _read_description(path: Path) -> Description:
    if not (path / DESCRIPTION_FILE).is_file():
        cause = f"it has no {DESCRIPTION_FILE}" if path.is_dir() else "there is no such folder"
        raise InputError(f"{path} is not a model: {cause}. `nilm train` makes one")
    try:
        content = json.loads((path / DESCRIPTION_FILE).read_bytes())
        written_as = content["format_version"]
        description = Description.model_validate(content) if written_as == FORMAT_VERSION else None
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path, f"{DESCRIPTION_FILE} cannot be read") from error
    if description is None:
        raise InputError(
            f"the model in {path} has format {written_as}, and this release reads format {FORMAT_VERSION}"
        )
    if description.version != description.fingerprint():
        raise _damaged(path, f"{DESCRIPTION_FILE} was changed after training")
    return description


def _read_graph(path: Path, name: str, description: Description) -> bytes:
    file = path / f"{name}.onnx"
    if not file.is_file():
        raise _damaged(path, f"{file.name} is missing")
    content = file.read_bytes()
    if checksum(content) != description.checksums.get(name):
        raise _damaged(path, f"{file.name} does not match its checksum")
    return content


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"the model in {path} is damaged: {cause}. Restore it, or train it again")


def check_destination(folder: Path) -> None:
    """Refuse to replace anything but an empty folder or a model with nothing else in it."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    ours = _own_files(folder)
    if not ours:
        raise InputError(f"{folder} exists and is not a model: name a new folder")
    others = sorted(
        file.name for file in folder.iterdir() if file.name not in ours and file.name != ".DS_Store"
    )
    if others:
        raise InputError(f"{folder} holds {others[0]} beside its model, which replacing it would delete")


def _own_files(folder: Path) -> set[str]:
    try:
        checksums = json.loads((folder / DESCRIPTION_FILE).read_bytes())["checksums"]
        return {DESCRIPTION_FILE, *(f"{name}.onnx" for name in checksums)}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def save_model(
    folder: Path, description: Description, graphs: Mapping[str, bytes], waves: np.ndarray, hertz: np.ndarray
) -> Description:
    """Write under a work name and rename, with the answers to `waves` to check at each load."""
    answers = Model(description, graphs).identify(waves, hertz).member_probabilities
    known = [
        KnownAnswer(wave=wave.tolist(), frequency_hz=frequency, member_probabilities=answer.round(5).tolist())
        for wave, frequency, answer in zip(waves, hertz, answers, strict=True)
    ]
    description = description.model_copy(update={"known_answers": known})
    description = description.model_copy(update={"version": description.fingerprint()})
    check_destination(folder)
    work = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
    new, old = work / "new", work / "old"
    new.mkdir(parents=True)
    try:
        (new / DESCRIPTION_FILE).write_text(description.model_dump_json(), encoding="utf-8")
        for name, content in graphs.items():
            (new / f"{name}.onnx").write_bytes(content)
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(work)
    return description
