"""One meter's power over time. A reading stands for a spell, and time outside all spells is a gap."""

from typing import NamedTuple, Self

import numpy as np

from nilm_etl.meters.readings.steps import longest_hold_s, usual_step_s

_ON_THE_CLOCK = 0.99  # of the steps are whole intervals, where readings keep to a clock
_LEAST_COVER_S = 1e-3  # above the rounding of seconds since 1970


class MeterPower(NamedTuple):
    start_s: np.ndarray  # since 1970, rising
    duration_s: np.ndarray  # no spell runs into the next
    watts: np.ndarray  # none is missing

    @classmethod
    def of(cls, start_s: np.ndarray, watts: np.ndarray, hold_s: float | None = None) -> Self:
        """Each reading lasts until the next, if that comes within `hold_s`, and else for the usual interval.

        By default, readings that keep to a clock are never held: one that is missing is a gap.
        """
        present = np.isfinite(watts)
        start_s, watts = start_s[present], watts[present]
        steps, usual = np.diff(start_s), usual_interval_s(start_s)
        if hold_s is None:
            hold_s = _hold_s(steps, usual)
        return cls(start_s, np.append(np.where(steps <= hold_s, steps, usual), usual)[: len(watts)], watts)

    def over(self, start_s: np.ndarray, stop_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean power in each of these spells, NaN if none of it was read, and the seconds that were."""
        if not len(self.watts):
            return np.full(len(start_s), np.nan, np.float32), np.zeros(len(start_s))
        if np.array_equal(start_s, self.start_s) and np.array_equal(stop_s, start_s + self.duration_s):
            return self.watts.astype(np.float32), self.duration_s
        seconds = np.concatenate([[0], self.duration_s.cumsum()])
        joules = np.concatenate([[0], (self.duration_s * self.watts).cumsum()])

        def up_to(time_s: np.ndarray) -> np.ndarray:
            row = (self.start_s.searchsorted(time_s, "right") - 1).clip(0)
            part = (time_s - self.start_s[row]).clip(0, self.duration_s[row])
            return np.array([seconds[row] + part, joules[row] + part * self.watts[row]])

        read_s, energy = up_to(stop_s) - up_to(start_s)
        read_s[read_s < _LEAST_COVER_S] = 0
        return (energy / np.where(read_s > 0, read_s, np.nan)).astype(np.float32), read_s


def usual_interval_s(start_s: np.ndarray) -> float:
    return usual_step_s(start_s, single_s=60.0)


def _hold_s(steps: np.ndarray, usual: float) -> float:
    multiples = steps / usual
    is_regular = (
        not len(steps) or (np.abs(multiples - multiples.round().clip(1)) < 0.1).mean() > _ON_THE_CLOCK
    )
    return 1.5 * usual if is_regular else longest_hold_s(steps)
