"""What `model.json` holds."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from nilm_models.model.decision import Decider
from nilm_models.model.inputs import Harmonics
from nilm_models.model.states import SteadyState
from nilm_models.model.steps import KnownSteps

# Raise this whenever a folder's files, or what members are shown of a wave, change their meaning.
# A later format's fields are not written while at their defaults, so an earlier model keeps its version.
FORMAT_VERSION = 2
READABLE_FORMATS = range(1, FORMAT_VERSION + 1)


class MemberCard(BaseModel, frozen=True):
    name: str = Field(pattern=r"^[\w-]+$")  # its graph is NAME.onnx
    kind: Literal["numeric", "image"]
    library: str
    features: tuple[str, ...] = ()
    image_size: int | None = None
    colour: bool = Field(default=False, exclude_if=lambda colour: not colour)  # from format 2

    def inputs(self, harmonics: Harmonics) -> dict[str, np.ndarray]:
        """The graph's inputs, by name."""
        inputs = {"features": harmonics.features(self.features)} if self.features else {}
        if self.image_size is not None:
            draw = harmonics.colour_images if self.colour else harmonics.images
            inputs["images"] = draw(self.image_size)
        return inputs


class KnownAnswer(BaseModel, frozen=True):
    wave: list[list[float]]
    frequency_hz: float
    member_probabilities: list[list[float]]


class BaseDescription(BaseModel, frozen=True):
    """What models of waveforms and of readings have in common."""

    format_version: int = FORMAT_VERSION
    version: str = ""
    members: list[Any]  # each has a name
    checksums: dict[str, str]  # SHA-256 of each member's graph
    training: dict[str, Any]
    evaluation: dict[str, Any]

    @property
    def member_names(self) -> tuple[str, ...]:
        return tuple(member.name for member in self.members)

    def sites_among(self, names: Iterable[str]) -> list[str]:
        """Those of the sites that it learned from that have one of these names, however spelt."""
        keys = set(map(name_key, names))
        return [site for site in self.training["sites"] if name_key(site) in keys]

    def fingerprint(self) -> str:
        """The model's version: it changes with any graph, setting or figure."""
        # Python writes a float the same way in every release, which pydantic does not promise.
        return checksum(json.dumps(self.model_dump(mode="json", exclude={"version"})).encode())[:12]


class Description(BaseDescription, frozen=True):
    members: list[MemberCard]
    decider: Decider
    states: list[SteadyState] = Field(default=[], exclude_if=lambda states: not states)  # from format 2
    steps: KnownSteps | None = Field(default=None, exclude_if=lambda steps: steps is None)  # from format 2
    known_answers: list[KnownAnswer] = []


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def name_key(name: str) -> str:
    """What names that differ only in case, spaces or Unicode form have in common."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())
