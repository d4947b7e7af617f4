"""What disaggregation finds, as plain values. Times are UTC."""

import re
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

ALWAYS_ON = "always_on"
UNKNOWN = "unknown"
GENERATION = "generation"
RESERVED_NAMES = (ALWAYS_ON, UNKNOWN, GENERATION)
NUMBERED = "load {}"  # with no model


OVERLAP_NOTE = (
    "with other power than another of the same site, channel and time: they are taken for other phases or "
    "circuits, and their energy is added. Where two switch together, one may be a correction, and the sum is "
    "marked as untrusted. Give each circuit its own `channel`, or withdraw the wrong recording."
)


def is_named(appliance: str) -> bool:
    """Whether this is a type of appliance: neither a numbered load nor one of the reserved names."""
    return appliance not in RESERVED_NAMES and not re.fullmatch(NUMBERED.format(r"\d+"), appliance)


@dataclass(frozen=True)
class Event:
    """One switching of one load.

    Attributes
    ----------
    site, recording, channel : str or None
        Where it was measured. A load across legs or phases has all their channels, as in "L1+L2".
    time : datetime or None
        None when the recording has no start time.
    offset_s : float
        Seconds from the recording's start.
    switch : str
        "on" or "off". A change of state counts as the one or the other.
    delta_power_w, delta_reactive_var : float
        The appliance's own step, negative for "off".
    predicted : str
        Always the best guess.
    confidence : float
        From 0 to 1.
    unknown : bool
        True when the guess should not be trusted.
    unknown_reason : str or None
        Why not.
    inrush_ratio : float or None
        The highest RMS current of a cycle over the settled one; None for "off".
    settling_time_s : float
        Seconds until the power stays near its new level.
    steepest_change_w_per_s : float
        The largest change from one cycle to the next.
    settled : bool
        False when time ran out, or the next switching came first.
    frequency_hz : float
        Of the supply.
    mains_after_w : float
        The whole power of its channels in the new state.
    unix_s : float
        On the clock of runs and energy, which starts in 1970 when there is no start time.
    wave : numpy.ndarray
        The appliance's own cycle as the model saw it: volts and amps, of shape (2, 128).
    """

    site: str | None
    time: datetime | None
    recording: str | None
    channel: str
    offset_s: float
    switch: str
    delta_power_w: float
    predicted: str
    confidence: float
    unknown: bool
    unknown_reason: str | None
    delta_reactive_var: float
    inrush_ratio: float | None
    settling_time_s: float
    steepest_change_w_per_s: float
    settled: bool
    frequency_hz: float
    mains_after_w: float
    unix_s: float
    wave: np.ndarray = field(repr=False, compare=False)


@dataclass(frozen=True)
class Run:
    """An appliance from on to off.

    Attributes
    ----------
    site, channel, appliance : str or None
        Where it ran, and its name or "unknown".
    start, stop : datetime
        With no start time, the recording counts as starting in 1970.
    energy_wh : float
        What it drew, in watt-hours.
    start_seen, stop_seen : bool
        False where that end was inferred: it was already on, or its switching was missed.
    """

    site: str | None
    channel: str
    appliance: str
    start: datetime
    stop: datetime
    energy_wh: float
    start_seen: bool
    stop_seen: bool


@dataclass(frozen=True)
class Energy:
    """What an appliance drew in one interval, over all channels.

    Attributes
    ----------
    time : datetime
        The interval's start.
    appliance : str
        A type, or "always_on", "unknown" or "generation".
    energy_wh : float
        Watt-hours; negative only for generation.
    """

    time: datetime
    appliance: str
    energy_wh: float
