"""What is known of each cycle, declared once."""

from enum import IntFlag
from typing import Literal, NamedTuple

# Raise this whenever the same samples would give other rows. A lake keeps it for each recording.
FEATURE_VERSION = 2

CycleCount = int | Literal["all"]

POINTS = 128
HARMONICS = 11
LARGEST_READING = 1e9  # no sensor reads this much; loggers write such values for "missing"
NO_SOUND_CYCLE = "no cycle is free of dropouts: check the logger for missing samples"


class Feature(NamedTuple):
    name: str
    unit: str
    meaning: str


def _harmonic(order: int) -> tuple[Feature, Feature]:
    return (
        Feature(f"i_h{order}_rms", "A", f"RMS of the current's harmonic {order}"),
        Feature(
            f"i_h{order}_phase", "rad", f"Its phase less {order} times that of the voltage's fundamental"
        ),
    )


FEATURES = (
    Feature("frequency_hz", "Hz", "One over the cycle's length"),
    Feature("v_rms", "V", "RMS voltage"),
    Feature("i_rms", "A", "RMS current"),
    Feature("i_peak_to_peak", "A", "Highest less lowest current"),
    Feature("crest_factor", "ratio", "Peak over RMS current"),
    Feature("active_power_w", "W", "Mean of voltage times current"),
    Feature("apparent_power_va", "VA", "RMS voltage times RMS current"),
    Feature(
        "nonactive_power_var", "var", "What the apparent power holds beyond the active, distortion included"
    ),
    Feature("reactive_power_var", "var", "Reactive power of the fundamental, positive when inductive"),
    Feature("power_factor", "ratio", "Active over apparent power"),
    Feature("i_thd", "ratio", "RMS of the current's harmonics from the second up, over the fundamental"),
    *(feature for order in range(1, HARMONICS + 1) for feature in _harmonic(order)),
)
FEATURE_NAMES = tuple(feature.name for feature in FEATURES)


class Flag(IntFlag):
    """What was wrong with a cycle as it was recorded. docs/signal.md says when each is set."""

    CLIPPED = 1
    DROPOUT = 2
    VOLTAGE_DIP = 4
    REVERSED_PROBE = 8
