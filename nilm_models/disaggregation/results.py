"""What disaggregation finds, as plain values. Times are UTC."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

ALWAYS_ON = "always_on"
UNKNOWN = "unknown"
GENERATION = "generation"
RESERVED_NAMES = (ALWAYS_ON, UNKNOWN, GENERATION)

MIN_STEP_W = 20.0  # by default; non-active power counts too


@dataclass(frozen=True)
class Event:
    """One switching on one channel. `time` is None when the recording has no start time."""

    site: str | None
    time: datetime | None
    recording: str | None
    channel: str
    offset_s: float  # from the recording's start
    switch: str  # "on" or "off"; a change of state counts as the one or the other
    delta_power_w: float
    predicted: str  # always the best guess
    confidence: float
    unknown: bool  # true when the guess should not be trusted
    unknown_reason: str | None
    delta_reactive_var: float
    inrush_ratio: float | None  # highest RMS current of a cycle over the settled one; None for "off"
    settling_time_s: float
    steepest_change_w_per_s: float
    settled: bool  # false when time ran out, or the next switching came first
    frequency_hz: float
    mains_after_w: float  # the channel's whole power in the new state
    unix_s: float  # on the clock of runs and energy, which starts in 1970 when there is no start time
    wave: np.ndarray = field(repr=False, compare=False)  # the appliance's own cycle, as the model saw it


@dataclass(frozen=True)
class Run:
    """An appliance from on to off. With no start time, the recording counts as starting in 1970."""

    site: str | None
    channel: str
    appliance: str
    start: datetime
    stop: datetime
    energy_wh: float
    start_seen: bool  # false when it was already on, or its switching was missed
    stop_seen: bool


@dataclass(frozen=True)
class Energy:
    """What an appliance drew in the interval that starts at `time`, over all channels."""

    time: datetime
    appliance: str
    energy_wh: float
