"""A site's events, runs and energy, a UTC day at a time.

No run is longer than a day, so each day is worked out from its own measurements and those of the day on
either side, and from nothing else. The result is then the same in whatever order files came, and a night's
work does not grow with the history.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nilm_etl.core.spans import union
from nilm_etl.mains.seconds import LONGEST_BRIDGED_GAP_S
from nilm_etl.parsing.dates import DAY_S
from nilm_models.disaggregation.engine.book import Book
from nilm_models.disaggregation.engine.circuits import Circuit, sort_into_circuits, wiring_of
from nilm_models.disaggregation.engine.columns import (
    Columns,
    RecordingStart,
    energy_columns,
    event_columns,
    merged,
    run_columns,
)
from nilm_models.disaggregation.engine.hours import Hour, Span
from nilm_models.disaggregation.engine.legs import name_legs, share_names, whole_events, whole_runs
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.engine.openings import stored_opening
from nilm_models.disaggregation.engine.pairing import follow, take_opening
from nilm_models.disaggregation.engine.seams import steps_of
from nilm_models.disaggregation.engine.shares import Shares, share_out
from nilm_models.disaggregation.engine.spanning import may_be_half
from nilm_models.disaggregation.engine.switchings import SWITCHING, in_dropout, switchings_of

REACH_DAYS = 1  # on either side of a day


class Day(NamedTuple):
    """The events in a day, the runs that start in it, and its energy."""

    events: Columns
    runs: Columns
    energy: Columns
    beside: set[str | None]  # recordings taken for another phase, though their channel has the same name


def days_of(
    hours: list[Hour], namer: Namer, *, interval_s: int, min_step_w: float, only: range | None = None
) -> Iterator[Day]:
    """The days that `hours` touch, in order. `only` counts days from 1970."""
    windows, touched = defaultdict(list), set[int]()
    for hour in hours:
        days = days_touched(hour.start_s, hour.stop_s)
        touched.update(days)
        for day in range(days.start - REACH_DAYS, days.stop + REACH_DAYS):
            windows[day].append(hour)
    for day in sorted(touched):
        if only is None or day in only:
            known = len(namer.loads)
            yield _day(day, sort_into_circuits(windows[day]), namer, interval_s, min_step_w)
            # Each load belongs to the day that found it, and those of the next day are that day's to find.
            first_s = namer.loads["first_s"]
            first_s[known:] = np.maximum(first_s[known:], day * DAY_S)
            namer.loads = namer.loads[first_s < (day + 1) * DAY_S]


def days_touched(start_s: float, stop_s: float) -> range:
    """Counted from 1970. Times are stored to the microsecond."""
    return range(int(round(start_s, 6) // DAY_S), math.ceil(round(stop_s, 6) / DAY_S))


def _day(day: int, circuits: list[Circuit], namer: Namer, interval_s: int, min_step_w: float) -> Day:
    steps = [steps_of(circuit, min_step_w) for circuit in circuits]
    found = [switchings_of(own, min_step_w) for own in steps]
    switchings, channels = [own for own, _ in found], [circuit[0].row.channel for circuit in circuits]
    across = name_legs(switchings, namer, wiring_of(circuits) if len(circuits) > 1 else None)
    lacking = [[span for hour in circuit for span in hour.lacks_leg] for circuit in circuits]
    for own, spans in zip(switchings, lacking, strict=True):
        if spans:
            is_inside = np.searchsorted(np.ravel(union(spans)), own["time_s"], "right") % 2 == 1
            namer.doubt_halves(own, is_inside & may_be_half(own))
    # One leg of a 240 V load would pass for a kettle. And what runs as the window opens ends before the day.
    opens_after_s = (day - REACH_DAYS) * DAY_S + 1 if len(circuits) == 1 and not lacking[0] else np.inf
    paired = [
        _pair(circuit, *own, namer, opens_after_s) for circuit, own in zip(circuits, found, strict=True)
    ]
    # One wrong pair misleads a leg about later ones, so the doubted names are handed on first.
    for only_doubted in (True, False) if len(across) else ():
        for leg in share_names(switchings, paired, across, only_doubted=only_doubted):
            paired[leg] = _pair(circuits[leg], *found[leg], namer, opens_after_s)
    events, ended, shares = [], [], []
    for leg, (circuit, (book, own)) in enumerate(zip(circuits, paired, strict=True)):
        own = whole_events(own[own["time_s"] // DAY_S == day], leg, across)
        events.append(event_columns(own, namer, channels[leg], _recordings(circuit, own["time_s"]), channels))
        ended.append(book.take_ended())
        shares.append(share_out(book, day, interval_s, namer.names))
    runs = [
        run_columns(own[own["start_s"] // DAY_S == day], namer, channel, channels)
        for own, channel in zip(whole_runs(ended), channels, strict=True)
    ]
    energy = energy_columns([one for one in shares if one], interval_s)
    energy["trusted"] = _trusted(energy, circuits, shares, interval_s)
    for dropouts_s in filter(len, (own["offset_s"][in_dropout(own)] for own in steps)):
        energy["trusted"] &= ~np.isin(energy["time"], dropouts_s // interval_s * interval_s)
    beside = {
        hour.row.recording
        for earlier, circuit in pairwise(circuits)
        if (earlier[0].row.channel, earlier[0].is_timed) == (circuit[0].row.channel, circuit[0].is_timed)
        for hour in circuit
    }
    return Day(merged(events, "unix_s"), merged(runs, "start"), energy, beside)


def _pair(
    circuit: Circuit, switchings: np.ndarray, count: int, namer: Namer, opens_after_s: float
) -> tuple[Book, np.ndarray]:
    """The circuit's book with all its runs ended, and its events."""
    stop = max(hour.first_second + len(hour.row.recorded_s) for hour in circuit)
    book = Book.empty(len(namer.names)).covering(circuit[0].first_second, stop)
    for hour in circuit:
        book.measure(hour.first_second, *hour.seconds)
    book.note_export(stop)
    events, times_s = [switchings[:0]], switchings["time_s"][:count]
    for span_s in _stretches(circuit):
        book.begin(span_s[0])
        first, stop = times_s.searchsorted(span_s)
        if span_s[0] > opens_after_s:
            book = take_opening(book, stored_opening(circuit, namer, span_s[0]))
        book = book.with_room(stop - first)
        events.append(follow(book, switchings, range(first, stop), span_s[1], ends=True))
    return book, np.concatenate(events, dtype=SWITCHING)


def _stretches(circuit: Circuit) -> list[Span]:
    """The spans over which runs carry on. Without a start time, each recording stands alone."""
    stretches: list[Span] = []
    for earlier, hour in pairwise([circuit[0], *circuit]):
        carries_on = hour.is_timed or hour.row.recording == earlier.row.recording
        for start_s, stop_s in hour.unbroken:
            if stretches and carries_on and start_s - stretches[-1][1] <= LONGEST_BRIDGED_GAP_S:
                stretches[-1] = stretches[-1][0], max(stop_s, stretches[-1][1])
            else:
                stretches.append((start_s, stop_s))
            carries_on = True
    return stretches


def _recordings(circuit: Circuit, times_s: np.ndarray) -> list[RecordingStart]:
    places = np.searchsorted([hour.start_s for hour in circuit[1:]], times_s, "right")
    starts = [RecordingStart(hour.row.recording, hour.origin_s, hour.is_timed) for hour in circuit]
    return [starts[at] for at in places.tolist()]


def _trusted(
    energy: Columns, circuits: list[Circuit], shares: list[Shares | None], interval_s: int
) -> np.ndarray:
    """False where a circuit is suspect or may be counted twice, or where one lacks time that another has."""
    time_s, trusted = energy["time"], np.ones(len(energy["time"]), bool)
    for circuit, own in zip(circuits, shares, strict=True):
        marked = (span for hour in circuit for span in (*hour.suspect, *hour.doubled, *hour.lacks_leg))
        for start_s, stop_s in marked:
            trusted[time_s.searchsorted(start_s - interval_s, "right") : time_s.searchsorted(stop_s)] = False
        if any(
            other is not circuit and _overlap_s(circuit, other) > LONGEST_BRIDGED_GAP_S for other in circuits
        ):
            own_s = np.zeros(len(time_s))
            if own is not None:
                starts_s = own.first_s + interval_s * np.arange(len(own.recorded_s))
                own_s = np.interp(time_s, starts_s, own.recorded_s, left=0, right=0)
            trusted &= own_s >= energy["recorded_s"] - np.minimum(
                LONGEST_BRIDGED_GAP_S, energy["recorded_s"] / 2
            )
    return trusted


def _overlap_s(circuit: Circuit, other: Circuit) -> float:
    return min(circuit[-1].stop_s, other[-1].stop_s) - max(circuit[0].start_s, other[0].start_s)
