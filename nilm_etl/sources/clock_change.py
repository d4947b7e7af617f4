"""Local times on the nights when the clocks change. The times around one tell its hour."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import parse_moment, zone_named
from nilm_etl.sources.recording import Recording

SMALLEST_CHANGE_S = 900.0  # a step in a time column that is shorter than this is no change of the clocks


def local_moment(moment: str | datetime | None) -> datetime | None:
    """The time on the wall clock, if that is all that `moment` gives."""
    with suppress(InputError):
        parsed = parse_moment(moment.strip()) if isinstance(moment, str) else moment
        return parsed if parsed and parsed.tzinfo is None else None
    return None


class WallClock:
    """Follows a column of local times from its start. Times are in seconds on that clock since the start."""

    def __init__(self, start: datetime, timezone: str) -> None:
        self._start, self._zone = start, zone_named(timezone)
        self._has_gone_back = False

    def true_step(self, at_s: float, step_s: float) -> float:
        """The shortest time that can have passed while the clock made this step."""
        if max(abs(at_s), abs(step_s)) > timedelta(days=365).total_seconds():
            return step_s
        before, after = (self._offsets(it) for it in (at_s, at_s + step_s))
        steps = [step_s + one - other for one in before for other in after]
        shortest = min((step for step in steps if step > 0), default=step_s)
        self._has_gone_back |= shortest > step_s
        return shortest

    def start_fold(self, span_s: float) -> int | None:
        """0 if the start lies before the clocks go back, 1 if after, None if the column does not tell."""
        if self._has_gone_back:
            return 0
        leaves_the_hour = span_s > timedelta(days=1).total_seconds() or len(self._offsets(span_s)) == 1
        return 1 if leaves_the_hour else None

    def _offsets(self, at_s: float) -> set[float]:
        return _offsets(self._start + timedelta(seconds=at_s), self._zone)


def _offsets(local: datetime, zone: tzinfo) -> set[float]:
    """The zone's seconds ahead of UTC: two of them in an hour that is repeated or skipped."""
    offsets = (local.replace(tzinfo=zone, fold=fold).utcoffset() for fold in (0, 1))
    return {offset.total_seconds() for offset in offsets if offset is not None}


@dataclass
class _Night:
    """One sensor's starts on one date, in the order of their rows."""

    starts: list[datetime] = field(default_factory=list)
    doubtful: dict[int, Recording] = field(default_factory=dict)  # by their place in `starts`

    def settled(self) -> Iterator[Recording]:
        """The order tells only if it goes back just once, within the repeated hour."""
        backs = [at for at, (one, other) in enumerate(pairwise(self.starts), 1) if other <= one]
        is_told = len(backs) == 1 and {backs[0] - 1, backs[0]} <= self.doubtful.keys()
        for at, recording in self.doubtful.items():
            if is_told and len(set(self.starts)) > 1:
                zone = zone_named(recording.options.timezone or "UTC")
                start = self.starts[at].replace(tzinfo=zone, fold=int(at >= backs[0])).astimezone(UTC)
                yield replace(recording, options=recording.options.overridden(start_time=start.isoformat()))
            else:
                yield recording


def with_settled_starts(recordings: Iterable[Recording]) -> Iterator[Recording]:
    """Those that start in autumn's repeated hour come last, in UTC if the rows' order tells which."""
    nights: dict[tuple[object, ...], _Night] = {}
    for recording in recordings:
        options = recording.options
        start = local_moment(options.start_time) if options.timezone else None
        if start is None or options.timezone is None:
            yield recording
            continue
        sensor = (options.site, options.channel, options.current_column, options.kind)
        night = nights.setdefault((*sensor, start.date()), _Night())
        night.starts.append(start)
        if _is_repeated(start, zone_named(options.timezone)):
            night.doubtful[len(night.starts) - 1] = recording
        else:
            yield recording
    for night in nights.values():
        yield from night.settled()


def _is_repeated(local: datetime, zone: tzinfo) -> bool:
    first, second = (local.replace(tzinfo=zone, fold=fold).utcoffset() or timedelta() for fold in (0, 1))
    return first > second
