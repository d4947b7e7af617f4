"""The size of a network and of its training windows, which follow from the interval of its readings."""

import math
from dataclasses import dataclass

import numpy as np

FACTOR = 4  # each level of the network has this many times fewer steps than the one before

_TOP_STEP_S = 1000  # the top level's steps are at most about this long
_WINDOW_STEPS = 32  # of the top level, in a training window: several hours
_BATCH_READINGS = 8192
_WIDEST_PULSE_S = 7680  # whatever stays on for over two hours counts as the floor
_BANDS = 7
# The channels and the dilations of each level, for networks of two, three and four levels.
_LEVELS = {
    2: ((32, (1,)), (64, (1, 2, 4))),
    3: ((32, (1,)), (64, (1, 2)), (96, (1, 2, 4, 8))),
    4: ((24, ()), (48, (1,)), (64, (1, 2)), (96, (1, 2, 4))),
}


@dataclass(frozen=True)
class NetworkLayout:
    """Lengths are in readings."""

    interval_s: int

    @property
    def levels(self) -> tuple[tuple[int, tuple[int, ...]], ...]:
        return _LEVELS[min(max(1 + int(math.log(_TOP_STEP_S / self.interval_s, FACTOR)), 2), 4)]

    @property
    def stride(self) -> int:
        return FACTOR ** (len(self.levels) - 1)

    @property
    def window(self) -> int:
        return _WINDOW_STEPS * self.stride

    @property
    def batch(self) -> int:
        return min(_BATCH_READINGS // self.window, 32)

    @property
    def pulse_widths(self) -> list[int]:
        """The mains is split into the pulses that are shorter than each of these."""
        widest = min(max(_WIDEST_PULSE_S // self.interval_s, 16), self.window // 2)
        return np.unique(np.geomspace(2, widest, _BANDS).round().astype(int)).tolist()

    @property
    def reach(self) -> int:
        """How far to each side a reading bears on the answer."""
        convolved = sum(
            FACTOR**level * (sum(dilations) + 2) for level, (_, dilations) in enumerate(self.levels)
        )
        return convolved + self.pulse_widths[-1]
