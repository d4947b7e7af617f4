"""The time for which a channel has two recordings that are neither copies nor two of its usual circuits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from nilm_etl.mains import overlaps
from nilm_models.health.sensor.tracks import UNDATED, MeasuredHour, Track

_BRIEF_SHARE = 0.5  # of the day's samples. Circuits that share a channel run side by side for longer

_Pair = tuple[MeasuredHour, MeasuredHour]


def counted_twice(tracks: Sequence[Track], usual_tracks: int) -> list[np.ndarray]:
    """A flag for each second of each of a channel's tracks. It had `usual_tracks` the day before."""
    flags = {track: np.zeros(len(track), bool) for track in tracks}
    for one, other in combinations(tracks, 2) if tracks[0].day != UNDATED else ():
        shared_s = np.isin(one.second, other.second).sum()
        is_brief = len(tracks) > usual_tracks and shared_s < _BRIEF_SHARE * max(len(one), len(other))
        for ours, theirs in _rivals(one, other):
            rows = ours.measured, theirs.measured
            if (
                ours.shift_s != theirs.shift_s
                or overlaps.may_be_one_circuit(*rows)
                or (is_brief and not overlaps.are_out_of_phase(*rows))
            ):
                start_s, stop_s = overlaps.shared_span_s(*rows)
                for track in (one, other):
                    flags[track] |= (track.second + 0.5 >= start_s) & (track.second + 0.5 < stop_s)
    return list(flags.values())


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
