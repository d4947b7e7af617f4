"""The steps that a model has seen its appliances make, and what they add to its members' answer.

The members know steady states alone. A switching in the mains may also lie between two states, comes with a
start-up, and is blurred by the loads beside it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from nilm_models.model.decision import UNCLEAR, UNFAMILIAR, Identification, listed_alone
from nilm_models.model.inputs import ORDERS, Harmonics

# Standard deviations between two steps of one appliance.
_SIZE_SPREAD = 0.12  # log current
_DELAY_SPREAD = 0.02  # radians of the fundamental
_SHAPE_SPREAD, _HARMONIC_SPREAD = 0.015, 0.03  # in each harmonic: of the whole current, and of itself
_START_UP_SPREAD, _START_UP_SHARE = 0.1, 0.35  # in each of a start-up's numbers: as it is, and of itself
# What the mains adds to each harmonic: the drift of the other loads, as a share of theirs, and sensor noise.
_BASE_DRIFT, _NOISE_VA = 0.005, 0.15
_RIPPLE = 3  # single cycles scatter this many times as far as the mean waves do

# Likelihoods have heavy tails, since a step may be of another unit, or be spoilt by another switching.
_TAIL = 10.0  # a squared distance
_START_UP_STEEPNESS = 4
_LEAST_START_UP_FIT = 0.005  # another load may spoil a start-up, so the wave can still outweigh it
_UNSTARTED_WEIGHT = 0.005  # a start-up counts if the step that it was seen with is at least this likely
# Added to the members' probabilities, so that they veto nothing. Of an unfamiliar load they know little.
_LEAST_VOTE, _LEAST_VOTE_IF_UNFAMILIAR = 0.02, 0.3

# A step within this squared distance of a known one is trusted, though the members find it unfamiliar.
_SAME_STEP = 30.0
_STEADY_TOLERANCE = 0.25  # of the shape's spreads, for a state that they know: they tell finer differences
_MOST_BLUR = 0.03  # of the step, so that a busy mains does not make every load look known
_LEAST_CONFIDENCE = 0.5

_ROWS_AT_ONCE = 128  # bounds the tables of distances


def step_phasors(harmonics: Harmonics) -> np.ndarray:
    """Volt-amps from the fundamental up. The higher orders are the load's own, without the socket's."""
    return harmonics.volts[:, None] * np.where(ORDERS > 1, harmonics.own_current, harmonics.current)[:, 1:]


@dataclass(frozen=True)
class SeenSteps:
    """Steps in a mains: their harmonics, the noise in each of their `phasors`, and their start-ups or NaN."""

    harmonics: Harmonics
    blur: np.ndarray
    start_ups: np.ndarray

    @classmethod
    def of(cls, waves: np.ndarray, base_amps: np.ndarray, start_ups: np.ndarray) -> Self:
        own, base = Harmonics.of(waves), Harmonics.of(np.stack([waves[:, 0], base_amps], axis=1))
        return cls(own, _BASE_DRIFT * np.abs(base.current[:, 1:]) * own.volts[:, None], start_ups)

    def __getitem__(self, rows: Any) -> "SeenSteps":
        return SeenSteps(self.harmonics[rows], self.blur[rows], self.start_ups[rows])

    @cached_property
    def phasors(self) -> np.ndarray:
        return step_phasors(self.harmonics)

    @cached_property
    def size_va(self) -> np.ndarray:
        return np.linalg.norm(self.phasors, axis=1, keepdims=True) + _NOISE_VA


class KnownSteps(BaseModel, frozen=True):
    """A row for each step, in the order of the model's types. Every type has one."""

    types: list[int]
    phasors: list[list[float]]  # the real and the imaginary part of each of `step_phasors`, in turn
    start_ups: list[list[float]]  # as from `nilm_etl.mains.start_ups`, or empty where none was seen
    steady: list[bool]  # whether it is like a state that the members learned
    steepness: float  # how fast a step's likelihood falls with its distance

    def revise(self, found: Identification, seen: SeenSteps, classes: tuple[str, ...]) -> Identification:
        """Multiply the members' probabilities by each type's likelihood, and judge the trust again."""
        batches = (seen[at : at + _ROWS_AT_ONCE] for at in range(0, len(seen.phasors), _ROWS_AT_ONCE))
        least = np.where(found.novelty > 1, _LEAST_VOTE_IF_UNFAMILIAR, _LEAST_VOTE)
        joint = (found.probabilities + least[:, None]) * np.vstack(list(map(self._likelihoods, batches)))
        # Rounded, as a matrix product's last bits depend on the rows beside it.
        probabilities = (joint / joint.sum(axis=1, keepdims=True)).round(7)
        best, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        predicted, reasons = np.array(classes, dtype=object)[best], found.unknown_reason.copy()
        is_open = ~found.unknown | (reasons == UNFAMILIAR) | (reasons == UNCLEAR)
        reasons[~found.unknown & (predicted != found.predicted)] = UNCLEAR
        reasons[is_open & self._are_known(seen, best)] = None
        reasons[~reasons.astype(bool) & (confidence < _LEAST_CONFIDENCE)] = UNCLEAR
        return replace(
            found,
            predicted=predicted,
            confidence=confidence,
            probabilities=probabilities,
            unknown=reasons.astype(bool),
            unknown_reason=reasons,
            **listed_alone(predicted, reasons.astype(bool), seen.harmonics),
        )

    def _likelihoods(self, seen: SeenSteps) -> np.ndarray:
        """(rows, types): that of the type's nearest step, less if the type is known to start otherwise."""
        each = (1 + squared_distances(seen.phasors, seen.blur, self._phasors) / _TAIL) ** -self.steepness
        started, fitting = np.zeros((2, *each.shape))
        started[:, self._started] = each[:, self._started]
        fitting[:, self._started] = each[:, self._started] * self._start_up_fits(seen)
        best, started, fitting = (
            np.maximum.reduceat(it, self._firsts, axis=1) for it in (each, started, fitting)
        )
        return best * (fitting + _UNSTARTED_WEIGHT * best) / (started + _UNSTARTED_WEIGHT * best)

    def _start_up_fits(self, seen: SeenSteps) -> np.ndarray:
        """(rows, known start-ups): up to 1, which is also the fit of a step that has no start-up."""
        ripple = _RIPPLE * np.linalg.norm(seen.blur, axis=1, keepdims=True) / seen.size_va
        squares = np.zeros((len(ripple), len(self._started)))
        for own, known in zip(seen.start_ups.T, self._start_ups, strict=False):  # there may be none
            spread = _START_UP_SPREAD + _START_UP_SHARE * np.abs(known)
            squares += (np.nan_to_num(own)[:, None] - known) ** 2 / (spread**2 + ripple**2)
        squares[np.isnan(seen.start_ups[:, 0])] = 0
        return np.maximum((1 + squares / _TAIL) ** -_START_UP_STEEPNESS, _LEAST_START_UP_FIT)

    def _are_known(self, seen: SeenSteps, types: np.ndarray) -> np.ndarray:
        """Whether each is, within its noise, a step of the type that it is given."""
        blur, known = np.minimum(seen.blur, _MOST_BLUR * seen.size_va), np.zeros(len(types), bool)
        for (index, tolerance), phasors in self._by_type.items():
            rows = np.flatnonzero(types == index)
            for some in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)) if len(rows) else ():
                squares = squared_distances(seen.phasors[some], blur[some], phasors, tolerance)
                known[some] |= squares.min(axis=1) <= _SAME_STEP
        return known

    @cached_property
    def _phasors(self) -> np.ndarray:
        return np.array(self.phasors).view(complex)

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.unique(self.types, return_index=True)[1]

    @cached_property
    def _by_type(self) -> dict[tuple[int, float], np.ndarray]:
        keys = list(zip(self.types, np.where(self.steady, _STEADY_TOLERANCE, 1.0).tolist(), strict=True))
        return {key: self._phasors[[it == key for it in keys]] for key in set(keys)}

    @cached_property
    def _started(self) -> np.ndarray:
        return np.flatnonzero([len(start_up) for start_up in self.start_ups])

    @cached_property
    def _start_ups(self) -> np.ndarray:
        return np.array([start_up for start_up in self.start_ups if start_up]).T


def squared_distances(
    phasors: np.ndarray, blur: np.ndarray | float, known: np.ndarray, tolerance: float = 1.0
) -> np.ndarray:
    """(rows, known), in standard deviations, once each known step is scaled and delayed to fit best."""
    squares, orders = np.abs(phasors) ** 2, ORDERS[1:]
    variance = _SHAPE_SPREAD**2 * squares.sum(axis=1, keepdims=True) + _HARMONIC_SPREAD**2 * squares
    weights = 1 / (tolerance**2 * variance + blur**2 + _NOISE_VA**2)
    size, slope = ((weights * orders**power) @ (np.abs(known) ** 2).T for power in (0, 2))
    along, across = np.zeros((2, *size.shape))
    # A step has no sign, and a plug that is turned round negates the even orders alone.
    for alike in (orders % 2 == 1, orders % 2 == 0):
        weighted, others = (weights * phasors)[:, alike], known[:, alike].conj().T
        product = (weighted @ others).real
        along += np.abs(product)
        across += np.sign(product) * ((weighted * orders[alike]) @ others).imag
    scale = (along + _SIZE_SPREAD**-2) / (size + _SIZE_SPREAD**-2)
    scaled = (weights * squares).sum(axis=1, keepdims=True) - 2 * scale * along + scale**2 * size
    delayed = scaled - across**2 / (slope + (scale * _DELAY_SPREAD) ** -2)
    return np.maximum(delayed, 0) + (np.log(scale) / _SIZE_SPREAD) ** 2
