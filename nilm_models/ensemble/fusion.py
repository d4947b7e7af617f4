"""From members' probabilities to one answer. Arrays are (rows, members, classes) unless stated."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat

Weighting = Literal["entropy", "average", "equal", "accuracy", "ranking", "bayesian"]
WEIGHTINGS: tuple[Weighting, ...] = get_args(Weighting)

# Trees and neighbours answer with exact zeros, which no temperature could lift.
_FLOOR = 1e-3
_TIE_BREAK = 1e-6  # far too little to outweigh a vote


def entropies(probabilities: np.ndarray) -> np.ndarray:
    """Entropy in bits over the last axis (eq. 31)."""
    return -(probabilities * np.log2(np.maximum(probabilities, 1e-300))).sum(axis=-1) + 0.0


def softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def temper(probabilities: np.ndarray, temperature: float | np.ndarray) -> np.ndarray:
    """Flatten (above 1) or sharpen (below 1) probabilities, keeping their order."""
    return softmax(np.log(probabilities + _FLOOR / probabilities.shape[-1]) / temperature)


@dataclass(frozen=True)
class Fused:
    probabilities: np.ndarray  # (rows, classes)
    member_probabilities: np.ndarray
    entropies: np.ndarray  # (rows, members)
    weights: np.ndarray  # (rows, members)


class Vote(BaseModel, frozen=True):
    """How members are combined. With no temperatures, probabilities are taken as they come."""

    weighting: Weighting = "entropy"
    member_temperatures: list[PositiveFloat] | None = None
    fixed_weights: list[float] | None = None  # for the weightings that are learned once, not row by row
    temperature: PositiveFloat | None = None
    # The natural log of what each member's entropy weight is divided by. From model format 2.
    discounts: list[float] | None = Field(default=None, exclude_if=lambda discounts: discounts is None)

    def fuse(self, probabilities: np.ndarray) -> Fused:
        """Weigh and sum the members' probabilities (eq. 33 and 34)."""
        members = np.asarray(probabilities, dtype=np.float64)
        if self.member_temperatures is not None:
            members = temper(members, np.array(self.member_temperatures)[:, None])
        bits = entropies(members)
        weights = self._weights(bits)
        ballots = _ballots(members) if self.weighting == "equal" else members
        fused = (weights[:, :, None] * ballots).sum(axis=1)
        if self.temperature is not None:
            fused = temper(fused, self.temperature)
        return Fused(fused, members, bits, weights)

    def _weights(self, bits: np.ndarray) -> np.ndarray:
        if self.weighting == "entropy":  # eq. 32: the surer the member, the larger its weight
            return softmax(-bits if self.discounts is None else -bits - self.discounts)
        if self.fixed_weights is not None:
            return np.tile(self.fixed_weights, (len(bits), 1))
        return np.full(bits.shape, 1 / bits.shape[1])


def _ballots(members: np.ndarray) -> np.ndarray:
    """One vote for each member's favourite; a trace of its probabilities breaks ties."""
    return (1 - _TIE_BREAK) * np.eye(members.shape[-1])[members.argmax(axis=-1)] + _TIE_BREAK * members
