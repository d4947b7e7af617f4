"""Judges one day of a site: the faults of each channel, and what may be booked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, reduce
from itertools import pairwise

import numpy as np

from nilm_etl.core.spans import true_spans
from nilm_etl.mains.seconds import LEAST_CLIPPED_S, LONGEST_BRIDGED_GAP_S
from nilm_etl.parsing.dates import ONE_DAY
from nilm_etl.signal.legs import LEG_COUNTS
from nilm_models.health import sentences
from nilm_models.health.corrections import Correction, is_withdrawn
from nilm_models.health.moments import day_span_s, named_zone
from nilm_models.health.records import ChannelDay, SiteDay, Verdict
from nilm_models.health.sensor.clamp import Clamp, judge_clamp
from nilm_models.health.sensor.current import fallen_off
from nilm_models.health.sensor.memory import SensorMemory
from nilm_models.health.sensor.overlap import counted_twice
from nilm_models.health.sensor.supply import Leg, legs_of
from nilm_models.health.sensor.tracks import UNDATED, MeasuredHour, Track, tracks_of
from nilm_models.health.stated import Stated

WHOLE_DAY_S = 20 * 3600  # a meter that delivers so much records all the time

_LEAST_DEAD_S = 2.0  # a recloser's interruption is shorter


@dataclass(eq=False)
class _Judged:
    """A track, with a value for each of its seconds."""

    leg: Leg
    gain: np.ndarray  # NaN where nothing may be booked
    is_suspect: np.ndarray
    is_kept: np.ndarray  # not withdrawn
    problems: dict[str, str]
    memory: SensorMemory
    was_turned: bool  # round, either way
    lacks_leg: np.ndarray

    @property
    def track(self) -> Track:
        return self.leg.track


def judge_day(
    day: date,
    hours: Sequence[MeasuredHour],
    earlier: SiteDay | None,
    corrections: Sequence[Correction] = (),
    next_hours: Callable[[], Sequence[MeasuredHour]] = list,
) -> SiteDay | None:
    """None if the day has no samples. `next_hours` is asked for only if the day ends in doubt."""
    by_channel = list(tracks_of(hours, day))
    if not by_channel:
        return None
    memory = dict(earlier.memory) if earlier and earlier.day != UNDATED else {}
    names = {*memory, *(tracks[0].channel for tracks in by_channel)}

    @cache
    def tomorrow() -> dict[str, list[Track]]:
        return {it[0].channel: it for it in tracks_of(next_hours(), day + ONE_DAY)}

    known, stated = {}, {}
    for tracks in by_channel:
        earlier_ones = [*memory.get(tracks[0].channel, []), *[SensorMemory()] * len(tracks)]
        for track, one in zip(tracks, earlier_ones, strict=False):
            known[track], stated[track] = one, Stated(track, corrections)
            track.scale = stated[track].scale
    numbers = {track: number for tracks in by_channel for number, track in enumerate(tracks)}
    is_alone = len(names) == 1 and (len(known) == 1 or day == UNDATED)
    found, looks_ahead = dict[Track, _Judged](), False
    for group in _side_by_side(list(known)):
        legs = legs_of(group, [known[it] for it in group])
        twice = counted_twice(group, memory, legs[0].supply)
        for track, leg in zip(group, legs, strict=True):
            if leg.may_be_opposite and track is not group[0]:
                leg.track.first_leg_flow = _flow_beside(found[group[0]], track)
            clamp = judge_clamp(leg.track, leg.memory)
            if clamp.ends_open and day != UNDATED:
                looks_ahead = True
                for following in tomorrow().get(track.channel, [])[numbers[track] :][:1]:
                    alike = replace(
                        following, thirds=leg.track.thirds, borrows_voltage=leg.track.borrows_voltage
                    )
                    clamp = judge_clamp(leg.track, leg.memory, judge_clamp(alike, clamp.memory).hindsight)
            found[track] = _judge_track(leg, clamp, stated[track], twice[track], is_alone)
        _accept_opposite_legs([found[track] for track in group])
        absent = names - {it.channel for it in group}
        span_s = min(it.second[0] for it in group), max(it.second[-1] for it in group) + 1
        retired = sum(is_withdrawn(channel, span_s, corrections) for channel in absent)
        _mark_lacking_legs({found[it]: stated[it] for it in group}, len(absent), retired)

    channels, verdicts = {}, list[Verdict]()
    for tracks in by_channel:
        channel, judged = tracks[0].channel, [found[track] for track in tracks]
        verdicts += [verdict for one in judged for verdict in _verdicts(one)]
        channels[channel] = _summary(judged)
        memory[channel] = [it.memory for it in judged]
        memory[channel][0] = _with_delivery(memory[channel][0], tracks, channels[channel])
    zones = {
        named_zone(hour.measured.timezone) for it in by_channel for track in it for hour, _ in track.parts
    }
    bounds = [at for zone in zones for at in day_span_s(day, zone)] if day != UNDATED else [0]
    return SiteDay(day, (min(bounds), max(bounds)), channels, verdicts, memory, looks_ahead)


def _side_by_side(tracks: list[Track]) -> list[list[Track]]:
    """With no start times, only one recording's channels are known to be simultaneous."""
    groups = defaultdict(list)
    for track in tracks:
        groups[track.parts[0].hour.key if track.day == UNDATED else None].append(track)
    return list(groups.values())


def _flow_beside(first: _Judged, track: Track) -> np.ndarray:
    """The judged flow of another track, in each of this one's seconds."""
    order = np.argsort(first.track.second, kind="stable")
    flow = first.track.flow * np.sign(np.nan_to_num(first.gain))
    return np.interp(track.second, first.track.second[order], flow[order], left=0, right=0)


def _accept_opposite_legs(judged: list[_Judged]) -> None:
    """On the leg opposite to its voltage, a right clamp reads export. But one leg is the voltage's own."""
    opposite = [
        it for it in judged if it.leg.may_be_opposite and "reversed" in it.problems and not it.was_turned
    ]
    for one in opposite[len(opposite) == len(judged) :]:
        del one.problems["reversed"]


def _mark_lacking_legs(group: dict[_Judged, Stated], absent: int, retired: int) -> None:
    """Mark the seconds with fewer channels to book than the supply has legs, or than the site has had.

    `absent` counts its channels that have nothing today, and `retired` those of them that were withdrawn.
    """
    supply = next(iter(group)).leg.supply
    legs, first = LEG_COUNTS[supply], min(it.track.second.min() for it in group)
    places = {it: it.track.second - first for it in group}
    recorded, booked, withdrawn = np.zeros((3, max(it.max() for it in places.values()) + 1), int)
    for one, own in places.items():
        is_recorded = one.track.recorded_s > 0
        recorded[own[is_recorded]] += 1
        booked[own[is_recorded & ~np.isnan(one.gain)]] += 1
        withdrawn[own[~one.is_kept]] += 1
    names = len({it.track.channel for it in group})
    for one, own in places.items():
        together = int(np.count_nonzero(recorded[own] >= names)) > LONGEST_BRIDGED_GAP_S
        one.memory = replace(one.memory, channels=max(one.memory.channels, names * together))
        needed = np.maximum(legs, one.memory.channels - retired - withdrawn[own])
        lacks = (booked[own] > 0) & (booked[own] < needed) & ~np.isnan(one.gain) & ~group[one].is_trusted
        # Two loggers never begin and end in the same moment.
        one.lacks_leg = _in_runs_of(lacks, min(LONGEST_BRIDGED_GAP_S + 1, len(own)))
        if one.lacks_leg.any() and len(group) + absent < legs and one is next(iter(group)):
            one.problems["missing_leg"] = sentences.missing_leg(supply, len(group) + absent)


def _judge_track(leg: Leg, clamp: Clamp, stated: Stated, is_twice: np.ndarray, is_alone: bool) -> _Judged:
    track = leg.track
    is_off, memory = fallen_off(track, clamp.memory, is_alone=is_alone)
    is_kept = ~stated.is_withdrawn
    is_doubted = is_kept & ~stated.is_trusted
    is_off &= is_doubted
    is_measured = (track.recorded_s > 0) & ~is_off
    is_unplaced = is_doubted & is_measured & leg.is_phase_open
    is_wrong = clamp.is_on_wrong_phase & is_doubted & is_measured & ~is_unplaced
    is_unstated = is_doubted & (stated.sign == 0) & ~is_unplaced
    is_reversed, is_open = clamp.is_reversed & is_unstated, clamp.is_open & is_unstated & is_measured
    is_clipped = _in_runs_of(track.series("clipped_s"), LEAST_CLIPPED_S) & is_doubted
    is_twice = is_twice & is_doubted
    # Where the samples themselves are missing, the voltage is NaN.
    is_dead = _in_runs_of(track.delivered_s * ((track.recorded_s == 0) & (track.v_rms >= 0)), _LEAST_DEAD_S)

    gain = stated.scale * np.where(stated.sign != 0, stated.sign, np.where(is_reversed, -1, 1))
    gain[is_off | is_unplaced | is_wrong | is_open | ~is_kept | (clamp.is_blurred & is_unstated)] = np.nan
    found = {
        "no_voltage": is_dead & is_doubted,
        "no_current": is_off,
        "wrong_phase": is_wrong,
        "unknown_phase": is_unplaced & track.has_current,
        "reversed": is_reversed & is_measured,
        "unknown_polarity": is_open,
        "clipped": is_clipped,
        "overlap": is_twice,
    }
    turned_at = [place for place in clamp.turned_at if is_reversed[place]]
    problems = {
        fault: sentences.of_track(fault, track, when, turned_at)
        for fault, when in found.items()
        if when.any()
    }
    if leg.is_contradicted and is_doubted.any():
        problems["wrong_supply"] = sentences.wrong_supply(track, leg.supply)
    was_turned = bool(turned_at) or (leg.may_be_opposite and bool(np.any(is_reversed[:-1] & (gain[1:] > 0))))
    is_suspect = is_clipped | is_twice
    return _Judged(leg, gain, is_suspect, is_kept, problems, memory, was_turned, np.zeros(len(track), bool))


def _in_runs_of(amounts_s: np.ndarray, least_s: float) -> np.ndarray:
    """The seconds of each unbroken run whose amounts add up to enough."""
    chosen = np.zeros(len(amounts_s), bool)
    for first, stop in true_spans(amounts_s > 0):
        chosen[first:stop] = amounts_s[first:stop].sum() >= least_s
    return chosen


def _verdicts(judged: _Judged) -> Iterator[Verdict]:
    track, gain = judged.track, np.nan_to_num(judged.gain)
    changes = (np.diff(gain) != 0) | np.diff(judged.is_suspect) | np.diff(judged.lacks_leg)
    for first, stop in pairwise(np.union1d(np.flatnonzero(changes) + 1, track.bounds)):
        is_suspect, lacks_leg = bool(judged.is_suspect[first]), bool(judged.lacks_leg[first])
        if gain[first] != 1 or is_suspect or track.thirds or lacks_leg:
            key = track.parts[np.searchsorted(track.bounds, first, "right") - 1].hour.key
            span_s = float(track.second[first]), float(track.second[stop - 1] + 1)
            yield Verdict(
                key, track.channel, *span_s, float(gain[first]) or None, is_suspect, track.thirds, lacks_leg
            )


def _summary(judged: list[_Judged]) -> ChannelDay:
    def seconds(amounts: Callable[[_Judged], np.ndarray]) -> float:
        """A second that several files hold counts once."""
        values = [amounts(it) for it in judged]
        if judged[0].track.day == UNDATED or not any(map(np.any, values)):
            return round(float(sum(it.sum(dtype=float) for it in values)), 3)
        by_second = [np.bincount(*pair, count) for pair in zip(places, values, strict=True)]
        return round(float(np.minimum(reduce(np.maximum, by_second), 1).sum()), 3)

    first = min(it.track.second.min() for it in judged)
    places = [it.track.second - first for it in judged]
    count = max(it.max() for it in places) + 1
    problems: dict[str, str] = {}
    for one in judged:
        problems = one.problems | problems
    return ChannelDay(
        delivered_s=seconds(lambda it: it.track.delivered_s),
        covered_s=seconds(lambda it: it.track.recorded_s * it.is_kept),
        clipped_s=seconds(lambda it: it.track.series("clipped_s") * it.is_kept),
        untrusted_s=seconds(
            lambda it: it.track.recorded_s * (it.is_kept & (np.isnan(it.gain) | it.is_suspect))
        ),
        problems=problems,
        supply=judged[0].leg.supply,
    )


def _with_delivery(memory: SensorMemory, tracks: list[Track], summary: ChannelDay) -> SensorMemory:
    return replace(
        memory,
        delivered_to_s=max(min(it.parts[-1].hour.span_s[1], float(it.second[-1] + 1)) for it in tracks),
        timezone=named_zone(tracks[0].timezone),
        last_whole_day=tracks[0].day if summary.delivered_s >= WHOLE_DAY_S else memory.last_whole_day,
    )
