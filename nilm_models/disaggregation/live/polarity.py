"""Which way round a feed's clamp is, from the signs that `health` uses, but with no hindsight.

A channel that imports is taken to be right, unless its first steps all deny that. One that first exports at a
step, or after a gap, is in doubt until the signs tell a reversed clamp from generation.
"""

from dataclasses import dataclass

import numpy as np

from nilm_etl.mains.steps import side_waves
from nilm_models.disaggregation.live.packing import Unpacker, require
from nilm_models.health.sensor.breaks import LIKE_RESIDUE, are_alike, is_load
from nilm_models.health.sensor.evidence import (
    BOTH_WAYS,
    DECISIVE,
    MOST,
    ONLY_IMPORTS,
    SKEWED_VAR_SHARE,
    inrush_odds,
    rectifier_odds,
    sag_odds,
)
from nilm_models.health.sensor.steps import step_traits
from nilm_models.health.sensor.tracks import flow_of


@dataclass
class ClampSign:
    """Its methods take currents that already have `sign`.

    Each returns the times from which all that was measured is to be turned round.
    """

    sign: float = 1.0
    margin: float = DECISIVE  # log odds that the sign is right
    generates: bool = False
    untested_from_s: float = np.inf  # the last gap's end, until a step shows the sign to be right
    doubted_from_s: float = np.inf
    turned_s: float = np.inf  # when the sign last changed

    @classmethod
    def unpacked(cls, unpacker: Unpacker, latest_s: float) -> "ClampSign":
        sign, margin, generates = (unpacker.number(-most, most) for most in (1, MOST, 1))
        times_s = [unpacker.number(-1, np.inf) for _ in range(3)]
        require(abs(sign) == 1 and all(at <= latest_s or at == np.inf for at in times_s), "a clamp is wrong")
        return cls(sign, margin, bool(generates), *times_s)

    @property
    def is_doubted(self) -> bool:
        return self.doubted_from_s < np.inf

    def take_opening(self, wave: np.ndarray, time_s: float) -> list[float]:
        """The mean of the first cycles of the feed, or of those after a gap."""
        if _flow(wave) < 0:
            self._doubt(time_s)
        self.untested_from_s = time_s
        return self._weigh(self.is_doubted * _rectifiers(wave), wave, time_s)

    def take_step(self, step: np.ndarray, *, has_own_voltage: bool) -> tuple[list[float], bool]:
        """An array of one. Also return whether it is a load's step, and not the clamp's own."""
        traits, time_s = step_traits(step, np.zeros(1, int)), float(step["offset_s"][0])
        [before], [after] = side_waves(step)
        flows, [trait] = (_flow(before), _flow(after)), traits
        before_w, after_w = (step[side][0].real for side in ("before_va", "after_va"))
        is_mirrored = flows[0] * flows[1] < 0 and are_alike(before_w, -after_w)
        if is_mirrored and trait["residue_likeness"] < -LIKE_RESIDUE and not is_load(trait):
            was_put_right = self.is_doubted and flows[1] > 0
            return (self._turn(self.doubted_from_s) if was_put_right else []) + self._turn(time_s), False
        if flows[1] < 0 <= flows[0]:  # a clamp cannot move while it measures
            self._doubt(min(self.untested_from_s, time_s) if flows[0] and not is_mirrored else time_s)
        odds = inrush_odds(traits) + has_own_voltage * sag_odds(traits, np.std(after[:1], axis=1))
        if odds > 0:
            self.untested_from_s = np.inf
        if self.is_doubted or (odds <= -DECISIVE and self.untested_from_s < np.inf):
            odds += _rectifiers(after) + BOTH_WAYS * (flows[0] < 0 < flows[1])
        return self._weigh(odds, after if flows[1] < 0 else before, time_s), True

    def _doubt(self, time_s: float) -> None:
        if not (self.generates or self.is_doubted):
            self.margin, self.doubted_from_s = 0.0, time_s

    def _weigh(self, odds: float, wave: np.ndarray, time_s: float) -> list[float]:
        self.margin, exports = float(np.clip(self.margin + odds, -MOST, MOST)), _flow(wave) < 0
        if self.margin >= DECISIVE:
            self.generates, self.doubted_from_s = self.generates or exports, np.inf
        elif not exports and self.untested_from_s == np.inf:
            self.margin = max(self.margin, 0.0)  # the neighbours' steps must never make it a generator
        elif self.margin <= -DECISIVE:
            if not self.is_doubted:
                self.doubted_from_s = min(self.untested_from_s, time_s)
            if (exports or self.margin <= -ONLY_IMPORTS) and not _is_skewed(wave):
                return self._turn(self.doubted_from_s)
        return []

    def _turn(self, time_s: float) -> list[float]:
        self.sign, self.turned_s = -self.sign, time_s
        self.margin = max(abs(self.margin), DECISIVE)
        self.untested_from_s = self.doubted_from_s = np.inf
        return [time_s]


def _harmonics(wave: np.ndarray) -> np.ndarray:
    """The current's first and third, as RMS values with phases from the voltage's peak."""
    volts, amps = np.fft.rfft(wave, norm="forward") * np.sqrt(2)
    return amps[[1, 3]] * np.exp(-1j * np.angle(volts[1]) * np.array([1, 3]))


def _flow(wave: np.ndarray) -> int:
    return int(flow_of(_harmonics(wave)[0] * np.std(wave[0])))


def _rectifiers(wave: np.ndarray) -> float:
    return rectifier_odds(*_harmonics(wave)[:, None])


def _is_skewed(wave: np.ndarray) -> bool:
    """As on another phase than its voltage, for which turning it round is no cure."""
    first = _harmonics(wave)[0]
    return bool(abs(first.imag) > SKEWED_VAR_SHARE * abs(first.real))
