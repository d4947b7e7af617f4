"""What `model.json` holds."""

import hashlib
import json
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from nilm_models.model.decision import Decider
from nilm_models.model.inputs import Harmonics

# Raise this whenever a folder's files, or what members are shown of a wave, change their meaning.
FORMAT_VERSION = 1


class MemberCard(BaseModel, frozen=True):
    name: str = Field(pattern=r"^[\w-]+$")  # its graph is NAME.onnx
    kind: Literal["numeric", "image"]
    library: str
    features: tuple[str, ...] = ()
    image_size: int | None = None

    def inputs(self, harmonics: Harmonics) -> dict[str, np.ndarray]:
        """The graph's inputs, by name."""
        inputs = {"features": harmonics.features(self.features)} if self.features else {}
        if self.image_size is not None:
            inputs["images"] = harmonics.images(self.image_size)
        return inputs


class KnownAnswer(BaseModel, frozen=True):
    wave: list[list[float]]
    frequency_hz: float
    member_probabilities: list[list[float]]


class Description(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    version: str = ""
    members: list[MemberCard]
    checksums: dict[str, str]  # SHA-256 of each member's graph
    training: dict[str, Any]
    evaluation: dict[str, Any]
    decider: Decider
    known_answers: list[KnownAnswer] = []

    def fingerprint(self) -> str:
        """The model's version: it changes with any graph, setting or figure."""
        # Python writes a float the same way in every release, which pydantic does not promise.
        return checksum(json.dumps(self.model_dump(mode="json", exclude={"version"})).encode())[:12]


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
