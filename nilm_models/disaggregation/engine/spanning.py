"""Which switchings of a site's channels are the parts of one load, and that load's own wave.

A load between two legs draws one current through both, so each clamp shows the other's mirror image. A
three-phase load draws the same from each phase, a third of a period apart. Both switch within a cycle.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from nilm_etl.signal.legs import (
    FUNDAMENTAL,
    HIGHEST_LEG_V,
    MOST_LEG_A,
    OPPOSITE,
    THIRDS,
    delayed,
    nominal_lag,
)

ONE_LOAD_S = 0.5  # on one clock, the parts of a load never lie further apart

_ONSET_CYCLES = 1.6  # each leg's cycles begin at its own zero, and a switch closes anywhere in them
_RISE_SHARE = 0.3  # of a soft start's length, by which two legs may date it differently
_CLAMP_ERROR = 0.06  # between two clamps on one wire, in ratio and in phase
_BLUR_W, _BLUR_SHARE = 10.0, 0.02  # what the other loads add to a step: in watts, and as a share of theirs
_MOST_ERROR = 0.15
_SLOW_S, _SLOW_SIZES = 0.2, 0.75  # the legs measure a load that settles slowly at different moments
_LEAST_ELEMENT_W, _MOST_MOTOR_SHARE = 1500.0, 0.3  # a dryer's heater on each leg, and its motor on one
_MOTOR_LAG, _MOTOR_DISTORTION = np.radians([20, 80]), 0.35
_ELEMENT_DISTORTION = 0.07
# Three unrelated loads never switch within a cycle, so the phases need only be roughly alike.
_BALANCED_SIZES, _BALANCED_ANGLE, _CLEAN_DISTORTION = 0.55, np.radians(45), 0.02
_LEAST_UNTIMED_VA = 500.0  # between two clocks, smaller loads are too often alike by chance
_LEAST_HALF_VA = 400.0  # smaller loads are seldom wired across legs
_MERGED_CYCLES = 8  # within so many, two switchings on one leg may be measured as one
_FARTHEST_CLOCKS_S, _SAME_OFFSET_S = 600.0, 0.1  # between two loggers: at most, and from one step to another
_MOST_COMPARED = 200  # steps, to find that offset


class Wiring(NamedTuple):
    """What is known of a site's channels, beyond their switchings."""

    supply: str | None = None  # as stated
    # For each two channels: 0 if they were sampled together, and NaN if they cannot be legs of one supply.
    clock_errors_s: np.ndarray | None = None

    def errors_s(self, channels: int) -> np.ndarray:
        return np.zeros((channels, channels)) if self.clock_errors_s is None else self.clock_errors_s


class _LegStep(NamedTuple):
    leg: int
    step: np.void  # a view of its switching


class SpanningLoad(NamedTuple):
    parts: tuple[_LegStep, ...]  # in the order of their legs
    wave: np.ndarray
    error: float


def spanning_loads(found: Sequence[np.ndarray], wiring: Wiring) -> Iterator[SpanningLoad]:
    """Among each channel's switchings. Starts that stand for several steps are matched with each other."""
    errors_s = wiring.errors_s(len(found))
    depths = [_depths(own) for own in found]
    for depth in range(max(own.max(initial=0) for own in depths) + 1):
        parts = [
            _LegStep(leg, own[row])
            for leg, own in enumerate(found)
            for row in np.flatnonzero(depths[leg] == depth)
        ]
        parts.sort(key=lambda part: part.step["time_s"])
        times_s = np.array([part.step["time_s"] for part in parts])
        stops = times_s.searchsorted(times_s + ONE_LOAD_S + np.nanmax(errors_s), "right")
        taken: set[int] = set()
        for first in np.flatnonzero(stops > np.arange(len(parts)) + 1).tolist():
            if first in taken:
                continue
            near = [
                at
                for at in range(first + 1, stops[first])
                if at not in taken and _coincide(parts[first], parts[at], errors_s)
            ]
            candidates = (
                (load, others)
                for count in (1, 2)
                for others in combinations(near, count)
                if (load := _as_load([parts[at] for at in (first, *others)], wiring.supply, errors_s))
            )
            if best := min(candidates, key=lambda found: found[0].error, default=None):
                taken.update(best[1])
                yield best[0]


def may_be_half(switchings: np.ndarray) -> np.ndarray:
    """Whether each is large enough to be one leg's share of a load, and is not known for one."""
    sizes_va = np.sqrt(np.mean(switchings["wave"] ** 2, axis=2).prod(axis=1))
    return (switchings["legs"] == 0) & (sizes_va >= _LEAST_HALF_VA)


def exceeds_one_leg(switchings: np.ndarray) -> np.ndarray:
    """Whether each draws more than any load on one leg of a split supply does."""
    volts = switchings["wave"][:, 0].std(axis=1)
    return (volts < HIGHEST_LEG_V) & (switchings["power_w"] > MOST_LEG_A * volts)


def unmatched_halves(found: Sequence[np.ndarray], wiring: Wiring) -> list[np.ndarray]:
    """For each channel, the switchings that were not joined, though another leg had one in the same moment.

    A third load may have switched with them, or the two clocks may be too far apart to join them by.
    """
    errors_s = wiring.errors_s(len(found))
    doubted, large = [np.zeros(len(own), bool) for own in found], [may_be_half(own) for own in found]
    for one, other in permutations(range(len(found)), 2):
        ours, theirs, error_s = found[one], found[other], errors_s[one, other]
        if np.isnan(error_s) or not large[one].any():
            continue
        rows, alone = np.flatnonzero(large[one]), np.flatnonzero(theirs["legs"] == 0)
        alone = alone[np.argsort(theirs["time_s"][alone])]
        times_s, within_s = ours["time_s"][rows], _MERGED_CYCLES / ours["frequency_hz"][rows] + error_s
        if error_s > ONE_LOAD_S and not np.any(ours["legs"] >> other & 1):
            times_s += _clock_offset_s(ours[rows[-_MOST_COMPARED:]], theirs[large[other]])
        firsts, stops = theirs["time_s"][alone].searchsorted([times_s - within_s, times_s + within_s])
        for row, first, stop in np.transpose([rows, firsts, stops])[firsts < stops].tolist():
            for near in alone[first:stop]:
                if _lags(_LegStep(one, ours[row]), _LegStep(other, theirs[near]), wiring.supply, errors_s):
                    doubted[one][row] = doubted[other][near] = True
    return doubted


def _clock_offset_s(ours: np.ndarray, theirs: np.ndarray) -> float:
    """By how much the other's clock is ahead, if an on and an off step of one size both show that; else 0."""
    pairs = []
    for time_s, power_w, is_on in ours[["time_s", "power_w", "on"]].tolist():
        is_like = (np.abs(theirs["power_w"] - power_w) < _CLAMP_ERROR * power_w) & (theirs["on"] == is_on)
        is_like &= np.abs(theirs["time_s"] - time_s) < _FARTHEST_CLOCKS_S
        pairs += [(it - time_s, is_on) for it in theirs["time_s"][is_like].tolist()]
    offsets_s, are_on = np.array(sorted(pairs)).reshape(-1, 2).T
    stops, ons = offsets_s.searchsorted(offsets_s + _SAME_OFFSET_S), np.append(0, np.cumsum(are_on))
    on_counts = ons[stops] - ons[:-1]
    uses = np.minimum(on_counts, stops - np.arange(len(stops)) - on_counts)
    return float(offsets_s[uses.argmax()]) if uses.any() else 0.0


def _depths(switchings: np.ndarray) -> np.ndarray:
    """How many later steps each switching takes in."""
    depths, wholes = np.zeros(len(switchings), int), switchings["whole"]
    for row in np.flatnonzero(wholes).tolist():
        depths[wholes[row]] = 1 + depths[wholes[row - 1]]
    return depths


def _coincide(one: _LegStep, other: _LegStep, errors_s: np.ndarray) -> bool:
    if one.leg == other.leg or one.step["on"] != other.step["on"]:
        return False
    rise_s = min(
        abs(it["power_w"]) / max(abs(it["steepest_change_w_per_s"]), 1.0) for it in (one.step, other.step)
    )
    within_s = min(_ONSET_CYCLES / one.step["frequency_hz"] + _RISE_SHARE * rise_s, ONE_LOAD_S)
    if min(_size_va(one.step["wave"]), _size_va(other.step["wave"])) >= _LEAST_UNTIMED_VA:
        within_s += errors_s[one.leg, other.leg]
    return (
        not np.isnan(errors_s[one.leg, other.leg])
        and abs(one.step["time_s"] - other.step["time_s"]) <= within_s
    )


def _as_load(parts: list[_LegStep], supply: str | None, errors_s: np.ndarray) -> SpanningLoad | None:
    parts = sorted(parts, key=lambda part: part.leg)
    if len(parts) == 3:
        pairs = list(combinations(parts, 2))
        fits = all(
            _coincide(*pair, errors_s) and {*_lags(*pair, supply, errors_s)} & {*THIRDS} for pair in pairs
        )
        return _on_three_phases(parts) if fits else None
    loads = (_between(parts[0], parts[1], lag) for lag in _lags(parts[0], parts[1], supply, errors_s))
    return min(filter(None, loads), key=lambda load: load.error, default=None)


def _lags(one: _LegStep, other: _LegStep, supply: str | None, errors_s: np.ndarray) -> list[float]:
    """By how much the other's voltage may lag. A switching is dated at a rising zero of its voltage."""
    periods = (other.step["time_s"] - one.step["time_s"]) * one.step["frequency_hz"]
    measured = nominal_lag(periods)
    if measured is None:  # a voltage's leads may be swapped, for which its current has been inverted
        measured = nominal_lag(periods + OPPOSITE)
    has_legs = supply == "split" or (supply is None and _rms(one.step["wave"][0]) < HIGHEST_LEG_V)
    lags = [] if measured is None or (measured == 0 and not has_legs) else [measured]
    if errors_s[one.leg, other.leg] and supply != "single":
        lags += [*THIRDS, *[OPPOSITE] * has_legs]
    return lags


def _between(one: _LegStep, other: _LegStep, lag: float) -> SpanningLoad | None:
    """With no lag, the two clamps share one voltage, and the second has been given the sign of its own."""
    ours, theirs = one.step["wave"], delayed(other.step["wave"], lag) if lag else -other.step["wave"]
    volts, out, back = ours[0] - theirs[0], ours[1], -theirs[1]
    small, large = sorted((out, back), key=_rms)
    steps, size_va = (one.step, other.step), _rms(ours[0]) * _rms(large)
    blur_w = _BLUR_W + _BLUR_SHARE * max(_rms(it["base"]) for it in steps) * _rms(ours[0])
    is_slow = max(it["settling_time_s"] for it in steps) > _SLOW_S or not all(it["settled"] for it in steps)
    gain = min(_rms(large) / max(_rms(small), 1e-9), 1 / _SLOW_SIZES) if is_slow else 1.0
    error = _rms(large - gain * small) / max(_rms(large), 1e-9)
    if error > min(_CLAMP_ERROR + blur_w / max(size_va, 1e-9), _MOST_ERROR):
        leg_volts = ours[0] if large is out else -theirs[0]
        if not _is_element_and_motor(volts, small, leg_volts, large - small):
            return None
    turn = np.angle(_fundamental(volts) / _fundamental(ours[0])) / (2 * np.pi)
    return SpanningLoad((one, other), delayed(np.stack([volts, (out + back) / 2]), turn), error)


def _is_element_and_motor(
    volts: np.ndarray, element: np.ndarray, leg_volts: np.ndarray, motor: np.ndarray
) -> bool:
    lag = np.angle(_fundamental(leg_volts) / _fundamental(motor))
    return bool(
        np.mean(volts * element) >= 2 * _LEAST_ELEMENT_W
        and _rms(element - volts * np.mean(volts * element) / np.mean(volts**2))
        < _ELEMENT_DISTORTION * _rms(element)
        and _rms(motor) < _MOST_MOTOR_SHARE * _rms(element)
        and _MOTOR_LAG[0] < lag < _MOTOR_LAG[1]
        and _distortion(motor) < _MOTOR_DISTORTION
    )


def _on_three_phases(parts: list[_LegStep]) -> SpanningLoad | None:
    """Its wave has the line voltage, and the current that gives its whole power."""
    waves = np.array([part.step["wave"] for part in parts])
    sizes, amps = [_size_va(wave) for wave in waves], _fundamental(waves[:, 1])
    distortions = [_distortion(wave[1]) for wave in waves]
    if (
        min(sizes) < _BALANCED_SIZES * max(sizes)
        or np.ptp(np.angle(amps / amps[0])) > _BALANCED_ANGLE
        or _BALANCED_SIZES * max(distortions) > min(distortions) + _CLEAN_DISTORTION + _BLUR_W / min(sizes)
    ):
        return None
    return SpanningLoad(tuple(parts), np.sqrt(3) * waves.mean(axis=0), 0.0)


def _rms(wave: np.ndarray) -> float:
    return float(np.sqrt(wave @ wave / len(wave)))


def _size_va(wave: np.ndarray) -> float:
    return _rms(wave[0]) * _rms(wave[1])


def _fundamental(waves: np.ndarray) -> np.ndarray:
    """Its complex RMS value."""
    return waves @ FUNDAMENTAL


def _distortion(amps: np.ndarray) -> float:
    """The share of a current that is not its fundamental."""
    return float(np.sqrt(max(1 - abs(_fundamental(amps)) ** 2 / max(amps.var(), 1e-18), 0)))
