"""How finely a state is written. The first of these that fits is used."""

from typing import NamedTuple


class Precision(NamedTuple):
    sample_bits: int  # of the samples of the last few cycles
    watts: float  # the grain of each cycle's power
    noise_bits: int | None  # recent cycles' waves, below their noise. With None, cycles share mean waves
    step_bits: int  # below the peak, for the waves of steps that are yet to be named
    run_bits: int  # and for those that only tell runs apart
    recent_s: int  # seconds that are kept as they are: at least this many, and at most twice as many
    # The channels share these. What is merged stays so, and they therefore shrink last.
    spans: int
    levels: int
    level_w: float  # their grain


PRECISIONS = (
    Precision(23, 2.0**-9, 5, 16, 13, 60, 330, 2400, 2.0**-4),
    Precision(18, 2.0**-7, 3, 15, 11, 60, 330, 2400, 2.0**-3),
    Precision(15, 2.0**-5, 2, 14, 9, 60, 330, 2400, 2.0**-2),
    Precision(13, 2.0**-4, 1, 13, 8, 60, 330, 2400, 2.0**-1),
    Precision(12, 2.0**-3, 0, 12, 7, 60, 330, 2400, 1.0),
    Precision(10, 2.0**-2, None, 11, 6, 20, 330, 1500, 1.0),
    Precision(8, 1.0, None, 9, 4, 20, 240, 300, 2.0),
)
