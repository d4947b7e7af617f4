"""All that a day needs to know of the days before, so that a night's work does not grow with the history."""

from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class SensorMemory:
    """The margins are log odds, as in `evidence`. They are bounded, so a late file's effect soon dies out."""

    delivered_to_s: float | None = None  # Unix seconds, as are the other times
    timezone: str | None = None
    last_whole_day: date | None = None
    last_current_s: int | None = None
    last_va: tuple[float, float] = (0.0, 0.0)  # active and reactive power in that second
    polarity: float = 0.0  # positive when the clamp is the right way round
    is_open: bool = False  # its last import may have been the sun, misread
    phase: float = 0.0  # positive when it is on its voltage's phase
    phase_odds: tuple[float, float, float] = (0.0, 0.0, 0.0)  # for each phase, where one voltage serves all
    channels: int = 1  # the most that have been recorded at one time, with this one
    has_other_leg: bool = False  # which a load has shown, though it was never recorded
    generates: bool = False
    has_floor: bool | None = None  # whether some current always flows; None until that shows
    is_off: bool = False
    idles: bool = False  # whether its own loads at times draw as little as a fallen clamp picks up
