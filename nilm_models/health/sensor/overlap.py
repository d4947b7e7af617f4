"""The time for which a channel has two recordings that are neither copies nor two of its usual circuits."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

import numpy as np

from nilm_etl.mains import overlaps
from nilm_etl.signal.legs import LEG_COUNTS
from nilm_models.health.sensor.memory import SensorMemory
from nilm_models.health.sensor.tracks import MeasuredHour, Track

_BRIEF_SHARE = 0.5  # of the day's samples. Circuits that share a channel run side by side for longer

_Pair = tuple[MeasuredHour, MeasuredHour]


def counted_twice(
    tracks: Sequence[Track], memory: Mapping[str, Sequence[SensorMemory]], supply: str | None
) -> dict[Track, np.ndarray]:
    """A flag for each second of a site's tracks. `memory` has an entry for each track of the day before."""
    flags = {track: np.zeros(len(track), bool) for track in tracks}
    counts = Counter(track.channel for track in tracks)
    legs_share_a_name = LEG_COUNTS[supply] > len(counts)
    for one, other in (pair for pair in combinations(tracks, 2) if pair[0].channel == pair[1].channel):
        is_new = counts[one.channel] > len(memory.get(one.channel, ()))
        is_brief = np.isin(one.second, other.second).sum() < _BRIEF_SHARE * max(len(one), len(other))
        for ours, theirs in _rivals(one, other):
            rows = ours.measured, theirs.measured
            is_odd = overlaps.may_be_one_circuit(*rows) or (
                is_new and is_brief and not overlaps.are_out_of_phase(*rows)
            )
            if ours.shift_s != theirs.shift_s or (is_odd and not legs_share_a_name):
                start_s, stop_s = overlaps.shared_span_s(*rows)
                for track in (one, other):
                    flags[track] |= (track.second + 0.5 >= start_s) & (track.second + 0.5 < stop_s)
    return flags


def _rivals(one: Track, other: Track) -> Iterator[_Pair]:
    """The hours that overlap, less copies and what came again in full at another scale: those count once."""
    pairs, rescaled_s = list[_Pair](), Counter[int]()
    for (ours, _), (theirs, _) in product(one.parts, other.parts):
        rows = ours.measured, theirs.measured
        start_s, stop_s = overlaps.shared_span_s(*rows)
        if stop_s - start_s > min(map(overlaps.slack_s, rows)) and not overlaps.repeats(*rows):
            pairs.append((ours, theirs))
            if overlaps.is_rescaled(*rows):
                rescaled_s.update({id(it): round(stop_s - start_s) for it in rows})
    for pair in pairs:
        rows = pair[0].measured, pair[1].measured
        if all(rescaled_s[id(it)] < it.duration_s - overlaps.slack_s(it) for it in rows):
            yield pair
