"""What is concluded of a site's day."""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from nilm_models.health.sensor.memory import SensorMemory


class Verdict(NamedTuple):
    """A span of one recording's channel that cannot be booked just as it was measured."""

    key: str
    channel: str
    start_s: float  # Unix seconds, or the recording's own if it has no start time
    stop_s: float
    gain: float | None  # multiplies the current; None if nothing may be booked
    suspect: bool
    thirds: int = 0  # of a period, by which the clamp's own voltage lags the recorded one
    lacks_leg: bool = False  # another of the site's channels has nothing to book for this time


@dataclass(frozen=True)
class ChannelDay:
    delivered_s: float  # with dead and withdrawn time
    covered_s: float
    clipped_s: float
    untrusted_s: float
    problems: dict[str, str]  # a sentence for each kind of fault
    supply: str | None = None


@dataclass(frozen=True)
class SiteDay:
    day: date
    span_s: tuple[float, float]  # holds all of its samples
    channels: dict[str, ChannelDay]
    verdicts: list[Verdict]
    memory: dict[str, list[SensorMemory]]  # at its end, of each track of every channel that the site has had
    looks_ahead: bool  # it ends in doubt, so the next day has a say
