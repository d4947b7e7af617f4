"""A model for meters that give only power: what its `model.json` holds, and running its graphs."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from nilm_etl.parsing.dates import DAY_S
from nilm_models.model.card import BaseDescription
from nilm_models.model.runtime import answers_changed, start_session

# Readings this much coarser than a network's own still serve it: a plug's 8 s pass for 6 s.
COARSER_BY = 1.5

HISTORY_DAYS = 28  # a run is compared with those of so many days before

_KNOWN_ANSWER_TOLERANCE = 0.01  # of a probability, for another processor's rounding


class ReadingsMember(BaseModel, frozen=True):
    name: str = Field(pattern=r"^[\w-]+$")  # its graph is NAME.onnx
    interval_s: int
    appliance: str | None = None  # of trees. An interval's networks are one member, and answer for all
    known_answer: tuple[float, ...] = ()  # its chances for `_trial_mains`


class Resolution(BaseModel, frozen=True):
    """What the members for one interval have in common."""

    interval_s: int
    stride: int  # they take a multiple of this many readings
    reach: int  # an answer depends on at most this many readings to each side
    pulse_widths: list[int]  # in readings
    on_w: dict[str, float]  # the appliances, in the order of the outputs, and the power at which each is on
    unseen: list[str] = []  # those that cannot be told from other loads at this interval
    cycling: list[str] = Field(default=[], exclude_if=lambda names: not names)  # those that run by themselves

    @property
    def appliances(self) -> list[str]:
        return [name for name in self.on_w if name not in self.unseen]


class ReadingsDescription(BaseDescription, frozen=True):
    members: list[ReadingsMember]
    kind: Literal["readings"] = "readings"
    resolutions: list[Resolution]  # the finest first


class ReadingsModel:
    """A model, as `load_readings_model` returns it. Threads may share it, and it pickles whole, for workers.

    Parameters
    ----------
    description : ReadingsDescription
        The JSON of its folder.
    graphs : mapping of str to bytes
        Its members' ONNX graphs, by name.
    threads : int
        How many each graph may use.

    Attributes
    ----------
    version : str
        A hash of its content.
    """

    def __init__(
        self, description: ReadingsDescription, graphs: Mapping[str, bytes], threads: int = 1
    ) -> None:
        self.description, self.graphs, self._threads = description, graphs, threads
        self.version = description.version
        self._sessions: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadingsModel, (self.description, self.graphs, self._threads)

    @property
    def appliances(self) -> dict[int, list[str]]:
        """The appliances that it reports, for each interval that it knows, in seconds."""
        return {it.interval_s: it.appliances for it in self.description.resolutions}

    @property
    def card(self) -> dict[str, Any]:
        """What the model knows and how it was trained, as JSON values."""
        return self.description.model_dump(mode="json", exclude={"checksums", "members"})

    def resolution_for(self, interval_s: float) -> Resolution | None:
        """The nearest that readings at this interval can serve. None if they are too coarse for all."""
        usable = (it for it in self.description.resolutions if interval_s <= COARSER_BY * it.interval_s)
        return min(usable, key=lambda it: abs(np.log(it.interval_s / interval_s)), default=None)

    def context_s(self, interval_s: float) -> tuple[float, float]:
        """For readings at this interval, the seconds before and after a UTC day that bear on its result."""
        resolution = self.resolution_for(interval_s)
        # A gap is filled from its nearer end, which may lie as far again.
        around_s = max(DAY_S, 2 * resolution.reach * resolution.interval_s if resolution else 0)
        return HISTORY_DAYS * DAY_S + around_s, around_s

    def ask_networks(self, interval_s: int, mains_w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each appliance's chance of being on, and its watts if so, as (networks, appliances, readings)."""
        [networks] = self.members(interval_s)
        on, watts = self._session(networks).run(["on", "watts"], {"mains": mains_w[None]})
        return on, watts

    def ask_trees(self, member: ReadingsMember, features: np.ndarray) -> np.ndarray:
        """For each row, the chance that their appliance is on."""
        return self._session(member).run(["probabilities"], {"features": features})[0][:, 1]

    def members(self, interval_s: int, appliance: str | None = None) -> list[ReadingsMember]:
        """An interval's networks, or its trees for an appliance, if it has any."""
        return [
            it for it in self.description.members if (it.interval_s, it.appliance) == (interval_s, appliance)
        ]

    def known_answer(self, member: ReadingsMember) -> tuple[float, ...]:
        session, mains_w = self._session(member), _trial_mains()
        if member.appliance is None:
            chances = session.run(["on"], {"mains": mains_w[None]})[0].mean(axis=2).ravel()
        else:
            chances = self.ask_trees(member, np.resize(mains_w, (4, session.get_inputs()[0].shape[1])))
        return tuple(chances.astype(float).round(5).tolist())

    def started(self) -> Self:
        """Start the members, and check that they give the answers that they were saved with."""
        for member in self.description.members:
            if not np.allclose(self.known_answer(member), member.known_answer, atol=_KNOWN_ANSWER_TOLERANCE):
                raise answers_changed(self.version)
        return self

    def _session(self, member: ReadingsMember) -> Any:
        if member.name not in self._sessions:
            self._sessions[member.name] = start_session(self.graphs[member.name], self._threads)
        return self._sessions[member.name]


def _trial_mains() -> np.ndarray:
    """Three made-up loads on a floor, so that the folder holds no reading of any home."""
    at = np.arange(512)
    return (100 + 120 * (at % 90 < 35) + 2000 * (at % 61 < 14) + 1200 * (at % 47 < 3)).astype(np.float32)
