"""The size of a network and of its training windows, which follow from the interval of its readings."""

from typing import NamedTuple, Self

import numpy as np

FACTOR = 4  # each level of the network has this many times fewer steps than the one before

_BATCH_READINGS, _MOST_WINDOWS = 8192, 32
_BANDS = 7


class NetworkLayout(NamedTuple):
    """Lengths are in readings."""

    interval_s: int
    levels: tuple[tuple[int, tuple[int, ...]], ...]  # the channels and the dilations of each
    window: int
    widest_pulse: int  # whatever stays on for longer counts as the floor

    @classmethod
    def at(cls, interval_s: int) -> Self:
        """It sees an hour or more to each side, as a dishwasher's heating phases lie that far apart."""
        if interval_s < 30:
            return cls(interval_s, ((32, (1,)), (64, (1, 2)), (96, (1, 3, 9, 18))), 1024, 512)
        if interval_s < 240:
            return cls(interval_s, ((32, (1,)), (64, (1, 2)), (96, (1, 2, 4, 8))), 512, 128)
        return cls(interval_s, ((32, (1,)), (64, (1, 2, 4))), 128, 32)

    @property
    def stride(self) -> int:
        return FACTOR ** (len(self.levels) - 1)

    @property
    def batch(self) -> int:
        return min(_BATCH_READINGS // self.window, _MOST_WINDOWS)

    @property
    def pulse_widths(self) -> list[int]:
        """The mains is split into the pulses that are shorter than each of these."""
        return np.unique(np.geomspace(2, self.widest_pulse, _BANDS).round().astype(int)).tolist()

    @property
    def reach(self) -> int:
        """How far to each side a reading bears on the answer."""
        convolved = sum(
            FACTOR**level * (sum(dilations) + 2) for level, (_, dilations) in enumerate(self.levels)
        )
        return convolved + self.widest_pulse
