"""What a step finder needs of the cycles that it has seen: the power of many, and the waves of some.

A step is measured from the cycles just before it, the latest ones, and its highest. Those keep their own
waves, rounded to less than their noise. Any other shares the mean wave of the cycles of about its power.
"""

import numpy as np

from nilm_etl.mains.edges import with_levels
from nilm_etl.mains.pulses import LONGEST_BEFORE
from nilm_etl.mains.steps import PowerSeries, StepFinder
from nilm_etl.mains.windows import HISTORY, LONGEST_TRANSIENT, WINDOW
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.live.packing import Packer, Unpacker, grain_of, require
from nilm_models.disaggregation.live.precision import Precision

_REACH_BACK = LONGEST_BEFORE  # cycles before the cursor that can show the state before a step
_MOST_CYCLES = HISTORY + 2 * LONGEST_TRANSIENT
_PEAKS = 3  # cycles of a transient that may prove to be its highest
_OWN = 255  # in place of a group
_MOST_GROUPS = 8
_SAME_VA, _SAME_SHARE = 8.0, 0.02  # powers this close need no wave each
_SECONDS_GRAIN = 2.0**-22  # as fine as a Unix time can be
_VOLTS_PER_WATT = 2.0**-4  # of the grains: at a few kilowatts they then weigh the same
_FINEST_BITS, _COARSEST_BITS = 18, 7  # where noise is taken to lie below a wave's peak: more is the load


def pack_cycles(packer: Packer, finder: StepFinder, precision: Precision) -> None:
    first, first_wave = (max(finder.cursor - back, 0) for back in (HISTORY, _REACH_BACK))
    series, near = finder.series.cut(first), finder.series.cut(first_wave)
    origin_s = np.floor(near.time_s[0])
    packer.array(series.switching)
    packer.numbers(finder.cursor - first, origin_s)
    packer.changes(np.stack([series.power.real, series.power.imag]), precision.watts, 1)
    packer.changes(near.time_s - origin_s, _SECONDS_GRAIN, 0)
    packer.changes(near.volts, precision.watts * _VOLTS_PER_WATT, 0)

    waves = finder.waves(first_wave, len(finder.series.power))
    is_own = _may_be_measured(near.power, finder.cursor - first_wave) & (precision.noise_bits is not None)
    groups = np.full(len(waves), _OWN, np.uint8)
    groups[~is_own] = _groups(near.power[~is_own])
    packer.array(groups)
    means = [waves[groups == group].mean(axis=0) for group in range(_group_count(groups))]
    packer.waves(np.reshape(means, (-1, 2, POINTS)), precision.step_bits)
    if own := np.flatnonzero(is_own).tolist():
        grain = grain_of(_noise(waves[own]), precision.noise_bits or 0)[:, None]
        packer.changes(waves[own[:1]], grain, -1)
        packer.changes(waves[own] - np.rint(waves[own[0]] / grain) * grain, grain, 0)


def unpack_cycles(unpacker: Unpacker, min_step_w: float, span_s: tuple[float, float]) -> StepFinder:
    """The cycles must lie within `span_s`."""
    switching = unpacker.array(np.uint8, [range(1, _MOST_CYCLES)]) != 0
    count = len(switching)
    cursor, origin_s = int(unpacker.number(0, count)), unpacker.number(span_s[0] - 1, span_s[1])
    first_wave = max(cursor - _REACH_BACK, 0)
    active_w, nonactive_var = unpacker.changes([2, count], (), 1)
    time_s = origin_s + unpacker.changes([count - first_wave], (), 0)
    volts = unpacker.changes([count - first_wave], (), 0)
    require(np.all(np.diff([origin_s - 1, *time_s, span_s[1]]) > 0), "its cycles are out of order")

    groups = unpacker.array(np.uint8, [len(volts)])
    is_own, waves = groups == _OWN, np.empty((len(volts), 2, POINTS), np.float32)
    means = unpacker.waves((_group_count(groups), 2, POINTS))
    with np.errstate(all="ignore"):
        waves[~is_own] = with_levels(means[groups[~is_own]], volts[~is_own], active_w[first_wave:][~is_own])
    if own := int(is_own.sum()):
        waves[is_own] = unpacker.changes([1, 2, POINTS], (2, 1), -1) + unpacker.changes(
            [own, 2, POINTS], (2, 1), 0
        )
    require(np.isfinite(waves).all() and volts.min() > 0, "a cycle has no voltage")

    finder, places = StepFinder(min_step_w), np.maximum(np.arange(count) - first_wave, 0)
    series = PowerSeries(time_s[places], active_w + 1j * nonactive_var, volts[places], switching)
    finder.resume(series, cursor, waves)
    return finder


def _may_be_measured(power: np.ndarray, cursor: int) -> np.ndarray:
    chosen, first = np.zeros(len(power), bool), max(cursor - WINDOW, 0)
    chosen[first : cursor + 3 * WINDOW] = chosen[max(len(power) - 4 * WINDOW, first) :] = True
    chosen[first + np.argsort(np.abs(power[first:] - power[first]))[-_PEAKS:]] = True
    return chosen


def _groups(power: np.ndarray) -> np.ndarray:
    """The cycle that is least like any group begins another, until all are near one."""
    groups, apart = np.zeros(len(power), np.uint8), np.abs(power - power[:1])
    for group in range(1, _MOST_GROUPS if len(power) else 0):
        leader = power[apart.argmax()]
        if apart.max() <= _SAME_VA + _SAME_SHARE * abs(leader):
            break
        groups[np.abs(power - leader) < apart] = group
        apart = np.minimum(apart, np.abs(power - leader))
    return groups


def _group_count(groups: np.ndarray) -> int:
    return int(groups[groups != _OWN].astype(int).max(initial=-1)) + 1


def _noise(waves: np.ndarray) -> np.ndarray:
    """Of the volts and of the amps: how far a cycle usually lies from the one before."""
    peak, moves = np.abs(waves).max(axis=(0, 2)), np.sort(np.abs(np.diff(waves, axis=0)).mean(axis=2), axis=0)
    usual = moves[len(moves) // 2] if len(moves) else 0.0
    return np.clip(usual, peak * 2.0**-_FINEST_BITS, peak * 2.0**-_COARSEST_BITS)
