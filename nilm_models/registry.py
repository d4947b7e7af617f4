"""A folder of model versions, one of them current: promotion, rollback and their history."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from nilm_etl.core.errors import InputError

_INDEX = "registry.json"


class Promotion(BaseModel):
    version: str
    time: datetime


class Registry(BaseModel):
    """`promotions` is a stack: the last is current, and a rollback removes it. Versions stay on disk."""

    format_version: Literal[1] = 1
    promotions: list[Promotion] = []
    rolled_back: list[str] = []  # retraining never promotes these again

    @property
    def current(self) -> str | None:
        return self.promotions[-1].version if self.promotions else None

    def __str__(self) -> str:
        lines = [
            f"{entry.version}  promoted {entry.time:%Y-%m-%d %H:%M} UTC{'  (current)' * (age == 0)}"
            for age, entry in enumerate(reversed(self.promotions))
        ]
        return "\n".join(lines) or "No model has been promoted."


def read_registry(registry: str | Path) -> Registry:
    """The registry's history, which is empty until the first promotion."""
    index = Path(registry).expanduser() / _INDEX
    try:
        return Registry.model_validate_json(index.read_bytes()) if index.exists() else Registry()
    except ValidationError as error:
        raise InputError(f"{index} is damaged, or was written by a newer release") from error


def resolve_model(model: str | Path) -> Path:
    """A registry's current model folder; any other folder as it is."""
    folder, current = Path(model).expanduser(), read_registry(model).current
    return folder if current is None else folder / "versions" / current


def promote(model: str | Path, registry: str | Path) -> Registry:
    """Make a model current. `model` is its folder, or a version that the registry holds."""
    from nilm_models.model import load_model

    registry = Path(registry).expanduser()
    versions = registry / "versions"
    source = resolve_model(
        model if Path(model).exists() or not (versions / model).exists() else versions / model
    )
    version = load_model(source).version
    with _editing(registry) as index:
        try:
            load_model(versions / version)
        except InputError:  # it is new, or the registry's copy is damaged
            _copy_whole(source, versions / version)
        index.rolled_back = [other for other in index.rolled_back if other != version]
        if index.current != version:
            index.promotions.append(Promotion(version=version, time=datetime.now(UTC)))
    return index


def rollback(registry: str | Path) -> Registry:
    """Make the model before the current one current again."""
    from nilm_models.model import load_model

    registry = Path(registry).expanduser()
    if not (registry / _INDEX).exists():
        raise InputError(f"{registry} is not a model registry: it has no {_INDEX}")
    with _editing(registry) as index:
        if len(index.promotions) < 2:
            raise InputError(f"{registry} has no earlier model to roll back to")
        load_model(registry / "versions" / index.promotions[-2].version)
        index.rolled_back.append(index.promotions.pop().version)
    return index


def _copy_whole(source: Path, target: Path) -> None:
    draft = target.with_name(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(source, draft)
    shutil.rmtree(target, ignore_errors=True)
    draft.rename(target)


@contextmanager
def _editing(folder: Path) -> Iterator[Registry]:
    from filelock import FileLock

    from nilm_etl.core.storage import Storage

    if not (folder / _INDEX).exists() and any(path.is_file() for path in folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files: a registry needs a folder of its own")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        index = read_registry(folder)
        yield index
        Storage.at(folder).write(_INDEX, index.model_dump_json(indent=2).encode())
