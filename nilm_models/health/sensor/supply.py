"""The supply that a site's channels show, and how each clamp lies to the voltage recorded with it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nilm_etl.mains import Measurement
from nilm_etl.signal.legs import HIGHEST_LEG_V, MOST_LEG_A, OPPOSITE, THIRDS, nominal_lag
from nilm_models.health.sensor.evidence import DECISIVE
from nilm_models.health.sensor.memory import SensorMemory
from nilm_models.health.sensor.phases import find_phases
from nilm_models.health.sensor.tracks import Track

_MOST_CYCLES_APART = 3  # over more, the error in a cycle's frequency adds up
_SAME_CURRENT = 0.1  # the share by which two clamps may differ on one load's step
# Fewer phases may be measured than there are.
_FITTING_STATEMENTS = {"single": {"single"}, "split": {"split"}, "two": {"two", "three"}, "three": {"three"}}


class Leg(NamedTuple):
    """One of the tracks that were recorded side by side."""

    track: Track  # as beside its own phase's voltage
    memory: SensorMemory
    supply: str | None  # None if nothing shows it
    is_contradicted: bool = False  # the stated supply is not that
    is_phase_open: bool = False
    may_be_opposite: bool = False  # to the voltage, so that either sign is right


def legs_of(tracks: Sequence[Track], memories: Sequence[SensorMemory]) -> list[Leg]:
    stated = next((it for track in tracks if (it := track.parts[-1].hour.measured.supply)), None)
    legs = [Leg(*pair, stated) for pair in zip(tracks, memories, strict=True)]
    lags = _voltage_lags(tracks) if len(tracks) > 1 else set()
    if not lags:  # the other clamps' files may be missing
        legs = [_as_remembered(leg) for leg in legs]
    if len(legs) == 1:
        return legs if stated else [_with_other_leg(legs[0])]
    has_legs = stated == "split" or all(np.nanmax(it.v_rms, initial=0) < HIGHEST_LEG_V for it in tracks)
    if lags <= {0.0} and not (has_legs or stated) and len({it.channel for it in tracks}) == 1:
        return legs  # one circuit, delivered twice
    _count_partners([leg.track for leg in legs])
    legs, shown = _on_one_voltage(legs, stated, has_legs) if lags == {0.0} else (legs, _supply(lags))
    if shown is None or stated in _FITTING_STATEMENTS[shown]:
        return legs
    return [leg._replace(supply=shown, is_contradicted=bool(stated) and leg is legs[0]) for leg in legs]


def _with_other_leg(leg: Leg) -> Leg:
    """A lone channel is half of a split supply once a load too large for one leg has come on and gone off."""
    steps, volts = leg.track.steps, leg.track.v_rms[leg.track.steps["place"]]
    large_w = steps["change_w"][(volts < HIGHEST_LEG_V) & (np.abs(steps["change_w"]) > MOST_LEG_A * volts)]
    is_shown = np.isclose(large_w[large_w > 0, None], -large_w, rtol=_SAME_CURRENT).any()
    if not (is_shown or leg.memory.has_other_leg):
        return leg
    return leg._replace(supply="split", memory=replace(leg.memory, has_other_leg=True))


def _as_remembered(leg: Leg) -> Leg:
    odds = leg.memory.phase_odds
    if odds[0] > -DECISIVE or leg.supply == "single":
        return leg
    return leg._replace(track=_turned(leg.track, odds.index(max(odds)), borrows_voltage=True))


def _on_one_voltage(legs: list[Leg], stated: str | None, has_legs: bool) -> tuple[list[Leg], str | None]:
    """The legs as their currents place them, and the supply that those show."""
    tracks, supply = [leg.track for leg in legs], None if stated == "single" else stated
    if supply is None and len(legs) == 2 and not has_legs:
        supply = "single"  # as a home and its solar are
    phases = find_phases(tracks, [leg.memory.phase_odds for leg in legs], supply, has_legs=has_legs)
    is_settled, is_one_phase = all(it.is_settled for it in phases), not any(it.thirds for it in phases)
    shown = _supply({0.0, *(it.thirds / 3 for it in phases if it.is_settled)})
    if is_settled and is_one_phase:
        is_contrary = supply in ("two", "three")
        shown = (
            "split"
            if has_legs and _show_legs(tracks[0], tracks[1], stated)
            else "single"
            if is_contrary
            else None
        )
    if stated == "single" and shown not in ("split", "three"):
        return legs, None
    may_be_opposite = has_legs and is_one_phase
    return [
        leg._replace(
            track=_turned(leg.track, phase.thirds, borrows_voltage=has_legs or not is_one_phase),
            memory=replace(leg.memory, phase_odds=phase.odds),
            is_phase_open=not phase.is_settled,
            may_be_opposite=may_be_opposite,
        )
        for leg, phase in zip(legs, phases, strict=True)
    ], shown


def _show_legs(one: Track, other: Track, stated: str | None) -> bool:
    """Whether a load lies across the two. A clamp that is only reversed shares no step with another."""
    ours, theirs = (it.steps["change_w"][it.steps["partners"] > 0] for it in (one, other))
    if len(ours) and len(theirs):  # with one sign, the second may be on a circuit of the first
        return stated != "single" or ours[0] * theirs[0] < 0
    return stated != "single" and int(one.flow.sum()) * int(other.flow.sum()) < 0


def _turned(track: Track, thirds: int, *, borrows_voltage: bool) -> Track:
    if thirds:
        measured, track = track, replace(track, thirds=thirds)
        track.scale = measured.scale
        track.steps["partners"] = measured.steps["partners"]
    track.borrows_voltage = borrows_voltage
    return track


def _supply(lags: set[float]) -> str | None:
    if lags == {0.0, OPPOSITE}:
        return "split"
    return {2: "two", 3: "three"}.get(len(lags)) if lags <= {0.0, *THIRDS} else None


def _voltage_lags(tracks: Sequence[Track]) -> set[float]:
    """The lags among the voltages. There are none if files that begin together do not share a clock."""
    together = defaultdict[float, list[Measurement]](list)
    for hour, _ in (part for track in tracks for part in track.parts):
        if hour.measured.crossing_s is not None:
            together[round(hour.span_s[0], 3)].append(hour.measured)
    found = defaultdict[int, set[frozenset[float | None]]](set)  # by the count of voltages
    for first, *others in together.values():
        periods = [
            ((it.crossing_s or 0) - (first.crossing_s or 0)) * (first.frequency_hz or 0) for it in others
        ]
        if lags := [nominal_lag(it) for it in periods if abs(it) < _MOST_CYCLES_APART]:
            found[len(lags)].add(frozenset([0.0, *lags]))
    fullest = found[max(found, default=0)]
    agreed = fullest.pop() if len(fullest) == 1 else {None}
    return set() if None in agreed else {it for it in agreed if it is not None}


def _count_partners(tracks: Sequence[Track]) -> None:
    """For each step, how many other channels have one of its size in the same moment."""
    seconds = np.concatenate([it.second[it.steps["place"]] for it in tracks])
    sizes = np.concatenate([np.abs(it.steps["change_va"]) for it in tracks])
    owners = np.repeat(np.arange(len(tracks)), [len(it.steps) for it in tracks])
    order, partners = np.argsort(seconds, kind="stable"), np.zeros(len(seconds), int)
    for apart in range(1, 2 * len(tracks)):
        one, other = order[:-apart], order[apart:]
        alike = np.abs(sizes[one] - sizes[other]) < _SAME_CURRENT * sizes[one]
        alike &= (seconds[other] - seconds[one] <= 1) & (owners[one] != owners[other])
        partners[one] += alike
        partners[other] += alike
    for number, track in enumerate(tracks):
        track.steps["partners"] = partners[owners == number]
