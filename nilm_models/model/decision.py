"""From members' probabilities to a name, a confidence, and whether to trust them."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from nilm_models.ensemble.fusion import Vote
from nilm_models.ensemble.novelty import Neighbours, Novelty
from nilm_models.model.inputs import Harmonics

# Below this a clamp shows little but pickup and its own noise.
_OFF_BELOW_VA = 2.0
# The narrowest rectifier pulses still hold a third of their RMS in the fundamental; noise holds about 0.12.
_LEAST_FUNDAMENTAL_SHARE = 0.15
# Sags and swells of a working supply stay within this of the voltages seen in training.
_VOLTAGE_MARGIN = 0.15
_FREQUENCY_MARGIN_HZ = 5  # halfway between 50 and 60
_VOLTAGE_GAP = 1.2  # a ratio: voltages of one nominal level lie closer together than this
_STRAY_SHARE = 0.01  # of a supply's voltages, at each end, so that one wrong scale does not widen it

OFF = "the load is off, or too small to measure"
OTHER_SUPPLY = "the supply is unlike that of the training data"
UNFAMILIAR = "the load is unlike any in the training data"
UNCLEAR = "no one type fits clearly"
SEVERAL = "several appliances seem to be running, so no one name holds"
_REASONS = np.array([OFF, OTHER_SUPPLY, UNFAMILIAR, UNCLEAR], dtype=object)


@dataclass(frozen=True)
class Identification:
    """A model's answers, as arrays with a row for each wave.

    Attributes
    ----------
    predicted : array of str
        The best guess, always given.
    confidence : array of float
        Its probability.
    unknown : array of bool
        True when the guess should not be trusted.
    unknown_reason : array of str or None
        Why not.
    novelty : array of float
        The distance from the examples of its type. Above 1, the load is unfamiliar.
    probabilities : array of shape (rows, classes)
        The fused probabilities, in the order of `Model.classes`.
    member_probabilities : array of shape (rows, members, classes)
        Each member's, after calibration.
    entropies : array of shape (rows, members)
        Each member's uncertainty, in bits.
    weights : array of shape (rows, members)
        Each member's share in the fusion.
    appliances, appliance_powers_w : array of lists
        The types that are surely running, largest first, and the watts of each.
    """

    predicted: np.ndarray
    confidence: np.ndarray
    unknown: np.ndarray
    unknown_reason: np.ndarray
    novelty: np.ndarray
    probabilities: np.ndarray
    member_probabilities: np.ndarray
    entropies: np.ndarray
    weights: np.ndarray
    appliances: np.ndarray
    appliance_powers_w: np.ndarray


class SupplyRange(BaseModel, frozen=True):
    """One kind of mains in the training data."""

    frequency_hz: int
    lowest_v: float
    highest_v: float

    def covers(self, volts: np.ndarray, frequency_hz: np.ndarray) -> np.ndarray:
        return (
            (np.abs(frequency_hz - self.frequency_hz) <= _FREQUENCY_MARGIN_HZ)
            & (volts >= self.lowest_v * (1 - _VOLTAGE_MARGIN))
            & (volts <= self.highest_v * (1 + _VOLTAGE_MARGIN))
        )


class Decider(BaseModel, frozen=True):
    """All that a model does after its members have spoken."""

    types: list[str]
    vote: Vote
    supplies: list[SupplyRange]
    novelty: Novelty
    # From format 2.
    fine_neighbours: Neighbours | None = Field(default=None, exclude_if=lambda value: value is None)

    def decide(
        self, waves: np.ndarray, frequency_hz: np.ndarray, harmonics: Harmonics, members: np.ndarray
    ) -> Identification:
        fused = self.vote.fuse(members)
        distance = self._distance(harmonics, fused.probabilities)
        doubt = self.novelty.doubt(fused.probabilities)
        usual = np.any([supply.covers(harmonics.volts, frequency_hz) for supply in self.supplies], axis=0)
        faults = np.array([is_off(waves, harmonics), ~usual, distance > 1, doubt > 1])
        unknown = np.logical_or.reduce(faults)
        predicted = np.array(self.types, dtype=object)[fused.probabilities.argmax(axis=1)]
        return Identification(
            predicted=predicted,
            confidence=fused.probabilities.max(axis=1),
            unknown=unknown,
            unknown_reason=np.where(unknown, _REASONS[faults.argmax(axis=0)], np.array(None)),
            novelty=distance,  # doubt is as common for known types that resemble each other as for new ones
            probabilities=fused.probabilities,
            member_probabilities=fused.member_probabilities,
            entropies=fused.entropies,
            weights=fused.weights,
            **listed_alone(predicted, unknown, harmonics),
        )

    def _distance(self, harmonics: Harmonics, probabilities: np.ndarray) -> np.ndarray:
        coarse = self.novelty.distance(harmonics.coordinates(), probabilities)
        if self.fine_neighbours is None:
            return coarse
        return np.maximum(coarse, self.fine_neighbours.distance(harmonics.fine_coordinates(), probabilities))


def listed_alone(predicted: np.ndarray, unknown: np.ndarray, harmonics: Harmonics) -> dict[str, np.ndarray]:
    """`appliances` and their powers where each wave is of one appliance: a trusted name has all the power."""
    names, powers = np.empty((2, len(predicted)), object)
    active_w = (harmonics.current * harmonics.voltage.conj()).real.sum(axis=1).tolist()
    for row, doubted in enumerate(unknown.tolist()):
        names[row], powers[row] = ([], []) if doubted else ([predicted[row]], [active_w[row]])
    return {"appliances": names, "appliance_powers_w": powers}


def is_off(waves: np.ndarray, harmonics: Harmonics) -> np.ndarray:
    """Whether the current is next to nothing, or noise that does not follow the mains."""
    fundamental = np.abs(harmonics.current[:, 1])
    whole = np.sqrt(np.square(waves[:, 1], dtype=np.float64).mean(axis=1))
    return (fundamental * harmonics.volts < _OFF_BELOW_VA) | (fundamental < _LEAST_FUNDAMENTAL_SHARE * whole)


def find_supplies(volts: np.ndarray, frequency_hz: np.ndarray) -> list[SupplyRange]:
    """Group by 50 or 60 Hz, and split where voltages leave a gap, as between 120 and 240 V."""
    supplies = []
    nominal = np.round(frequency_hz, -1)
    for hertz in np.unique(nominal):
        levels = np.sort(volts[nominal == hertz])
        for band in np.split(levels, np.flatnonzero(levels[1:] > _VOLTAGE_GAP * levels[:-1]) + 1):
            lowest, highest = np.quantile(band, (_STRAY_SHARE, 1 - _STRAY_SHARE)).round(1)
            supplies.append(SupplyRange(frequency_hz=int(hertz), lowest_v=lowest, highest_v=highest))
    return supplies
