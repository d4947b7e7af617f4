"""`registry.json`: which of the versions in a registry is current, and which were before it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage

INDEX_FILE = "registry.json"
VERSIONS = "versions"  # holds a model folder for each version, under the version's name


class Promotion(BaseModel):
    version: str
    time: datetime


class Registry(BaseModel):
    """A registry's history.

    Attributes
    ----------
    promotions : list of Promotion
        Each has a `version` and a UTC `time`. The last is current, and a rollback removes it.
    rolled_back : list of str
        Versions that retraining never promotes again. Their files stay.
    """

    format_version: Literal[1] = 1
    promotions: list[Promotion]
    rolled_back: list[str]

    @property
    def current(self) -> str | None:
        return self.promotions[-1].version if self.promotions else None

    def __str__(self) -> str:
        lines = [
            f"{entry.version}  promoted {entry.time:%Y-%m-%d %H:%M} UTC{'  (current)' * (age == 0)}"
            for age, entry in enumerate(reversed(self.promotions))
        ]
        return "\n".join(lines) or "No model has been promoted."


def read_registry(registry: Location) -> Registry:
    """Read a registry's history.

    Parameters
    ----------
    registry : path or URL
        The registry's folder. It need not exist yet.

    Returns
    -------
    Registry
        Its `current` is None until the first promotion.

    Raises
    ------
    InputError
        If its `registry.json` cannot be understood.
    """
    folder = Storage.at(registry)
    try:
        return Registry.model_validate_json(folder.read(INDEX_FILE))
    except (FileNotFoundError, NotADirectoryError):
        return Registry(promotions=[], rolled_back=[])
    except ValidationError as error:
        raise InputError(
            f"{folder}/{INDEX_FILE} is damaged, is another program's, or was written by a newer release"
        ) from error


def version_folder(registry: Storage, version: str) -> Storage:
    return registry.folder(f"{VERSIONS}/{version}")
