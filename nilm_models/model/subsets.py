"""The search for the sets of states whose currents add up to a measured one.

A beam search proposes sets, one appliance at a time, with those still to come standing in as a Gaussian. The
best are then judged with full covariances, which know that a load's harmonics grow and shrink together.
"""

from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import inline_helper, scanning_helper, scanning_kernel

PARTS = 16  # of a current: the real and imaginary part of each odd harmonic up to the 15th
_SEARCHED_PARTS = 8  # enough to propose sets by
UNNAMED = -1  # the type of a state that stands for loads never met
WIDEST_BEAM = 64
_MOST_ON = 12  # states in one set
_TAILS = 8  # Student's degrees of freedom: sensors and loads stray further than a Gaussian allows
_BEAM_DEPTH = 14.0  # in log odds: a set this far behind the best is not followed
_MOST_DEVIATIONS = 6  # by which a set may draw more than was measured
_SMALL_SHARE = 0.5  # of a set's largest current: new appliances of one type differ by as much
_VOLTAGE_REACH = 0.2  # of a state's own voltage: beyond it, its current cannot be foretold
# How many sets are judged: of the sites' own appliances, of one new appliance, and of several new ones.
_KNOWN, _NEW_ALONE, _NEW_TOGETHER = 24, 6, 24
_JUDGED = _KNOWN + _NEW_ALONE + _NEW_TOGETHER


class Sensor(NamedTuple):
    """A sensor's errors, as standard deviations."""

    gain: float  # a share of the current
    coarseness: float  # the fundamental's error, as a multiple of the noise that was measured
    delay: float  # radians of the fundamental
    noise: float  # a share of the current, in each part
    floor_a: float


class SearchSpace(NamedTuple):
    """Sites hold appliances, which hold states. The last site stands for any that was never met."""

    trust: tuple[float, float]  # in the name of a new site's large loads, and of its small ones
    site_starts: np.ndarray  # the first appliance of each site, and then the end
    site_log_prior: np.ndarray
    beam_widths: np.ndarray
    appliance_starts: np.ndarray  # the first state of each appliance, and then the end
    later_mean: np.ndarray  # what the site's later appliances add, for each appliance
    later_variance: np.ndarray
    types: np.ndarray  # from here on, for each state
    log_odds: np.ndarray  # of being in this state against being off
    volts: np.ndarray
    voltage_exponent: np.ndarray
    amps: np.ndarray  # the size of the mean
    mean: np.ndarray
    variance: np.ndarray
    covariance: np.ndarray


class _Sets(NamedTuple):
    """Sets of states, a row each. A row with a score of minus infinity is free."""

    scores: np.ndarray
    log_priors: np.ndarray
    counts: np.ndarray
    states: np.ndarray
    left: np.ndarray  # the current that a set leaves unexplained
    variance: np.ndarray


def explain(
    space: SearchSpace,
    sensor: Sensor,
    currents: np.ndarray,
    volts: np.ndarray,
    noise_a: np.ndarray,
    type_count: int,
) -> np.ndarray:
    """For each current and type: the chances that it runs, runs beside another named type and is the largest
    load, and its amps in phase with the voltage.
    """
    found, matrices = np.zeros((len(currents), 4, type_count)), np.empty((2, PARTS, PARTS))
    sets = map(_free_sets, (WIDEST_BEAM, WIDEST_BEAM, _JUDGED))
    _explain(space, sensor, currents, volts, noise_a, found, np.empty(len(space.types)), *matrices, *sets)
    return found


@scanning_kernel
def _explain(
    space: SearchSpace,
    sensor: Sensor,
    currents: np.ndarray,
    volts: np.ndarray,
    noise_a: np.ndarray,
    found: np.ndarray,
    sizes: np.ndarray,
    noise: np.ndarray,
    covariance: np.ndarray,
    beam: _Sets,
    spare: _Sets,
    best: _Sets,
) -> None:
    """The arguments after `found` are room to work in. Allocating them here would take long to compile."""
    for row in range(len(currents)):
        _sensor_covariance(sensor, currents[row], noise_a[row], noise)
        for state in range(len(sizes)):
            excess = 0.0 if space.types[state] == UNNAMED else volts[row] / space.volts[state] - 1
            sizes[state] = (abs(excess) < _VOLTAGE_REACH) * (1 + space.voltage_exponent[state] * excess)
        for place in range(_JUDGED):
            best.scores[place] = -np.inf
        for site in range(len(space.beam_widths)):
            _search_site(space, site, currents[row], noise, sizes, beam, spare, best)
        _weigh(space, best, currents[row], sizes, noise, covariance, found[row])


@scanning_helper
def _sensor_covariance(sensor: Sensor, current: np.ndarray, noise_a: float, covariance: np.ndarray) -> None:
    apart = sensor.floor_a**2 + noise_a**2
    for part in range(PARTS):
        apart += (sensor.noise * current[part]) ** 2
    for part in range(PARTS):
        for other in range(PARTS):
            covariance[part, other] = sensor.gain**2 * current[part] * current[other]
            covariance[part, other] += sensor.delay**2 * _delayed(current, part) * _delayed(current, other)
        covariance[part, part] += apart
    covariance[0, 0] += (sensor.coarseness * noise_a) ** 2


@scanning_helper
def _delayed(current: np.ndarray, part: int) -> float:
    """How fast a part changes as the current is moved in time, by the radian of the fundamental."""
    return part * current[part - 1] if part % 2 else -(part + 1) * current[part + 1]


def _free_sets(rows: int) -> _Sets:
    counts, states = np.empty(rows, np.int64), np.empty((rows, _MOST_ON + 1), np.int64)
    parts = (rows, PARTS)
    return _Sets(np.empty(rows), np.empty(rows), counts, states, np.empty(parts), np.empty(parts))


@scanning_helper
def _search_site(
    space: SearchSpace,
    site: int,
    current: np.ndarray,
    noise: np.ndarray,
    sizes: np.ndarray,
    beam: _Sets,
    spare: _Sets,
    best: _Sets,
) -> None:
    """Offer the site's likeliest sets to `best`."""
    first, end = space.site_starts[site], space.site_starts[site + 1]
    is_new, held = site == len(space.beam_widths) - 1, 1
    beam.scores[0], beam.log_priors[0], beam.counts[0] = 0, space.site_log_prior[site], 0
    for part in range(PARTS):
        beam.left[0, part], beam.variance[0, part] = current[part], noise[part, part]
    if is_new:  # one new appliance is what a false split must beat, so none is left to the beam's luck
        for state in range(space.appliance_starts[first], len(sizes)):
            score = _score(space, beam, 0, state, sizes[state], end - 1) if sizes[state] else -np.inf
            _offer(space, beam, 0, state, sizes[state], score, best, _KNOWN, _KNOWN + _NEW_ALONE)
    for appliance in range(first, end):
        held = _extend(space, appliance, sizes, beam, held, spare, space.beam_widths[site])
        beam, spare = spare, beam
    start, stop = (_KNOWN + _NEW_ALONE, _JUDGED) if is_new else (0, _KNOWN)
    for row in range(held):
        if beam.counts[row] > is_new:
            _offer(space, beam, row, 0, 0.0, beam.scores[row], best, start, stop)


@scanning_helper
def _extend(
    space: SearchSpace, appliance: int, sizes: np.ndarray, beam: _Sets, held: int, into: _Sets, width: int
) -> int:
    """Try each set with the appliance off and in each state. Returns how many rows of `into` are filled."""
    first, end = space.appliance_starts[appliance], space.appliance_starts[appliance + 1]
    filled, place, top, least = 0, 0, -np.inf, -np.inf
    for row in range(held):
        for option in range(first - 1, end if beam.counts[row] < _MOST_ON else first):
            state = max(option, first)
            size = sizes[state] * (option >= first)
            if option >= first and not size:
                continue
            score = _score(space, beam, row, state, size, appliance)
            if score > max(top - _BEAM_DEPTH, least):
                _join(space, beam, row, state, size, score, into, place)
                filled, top = min(filled + 1, width), max(top, score)
                place = filled if filled < width else _worst(into, 0, width)
                if filled == width:
                    least = into.scores[place]
    return filled


@inline_helper
def _score(space: SearchSpace, sets: _Sets, row: int, state: int, size: float, appliance: int) -> float:
    """A set's log probability, with a state added unless its size is 0, and the later appliances to come."""
    beyond, on = size * space.mean[state, 0] - sets.left[row, 0], size > 0
    if beyond > 0 and beyond**2 > _MOST_DEVIATIONS**2 * (sets.variance[row, 0] + space.variance[state, 0]):
        return -np.inf
    distance, determinant = 0.0, 1.0
    for part in range(_SEARCHED_PARTS):
        variance = sets.variance[row, part] + space.later_variance[appliance, part]
        variance += on * space.variance[state, part]
        misfit = sets.left[row, part] - space.later_mean[appliance, part] - size * space.mean[state, part]
        distance += misfit**2 / variance
        determinant *= variance
    return (
        sets.log_priors[row]
        + on * space.log_odds[state]
        + _log_density(distance, determinant, _SEARCHED_PARTS)
    )


@inline_helper
def _log_density(squared_distance: float, determinant: float, parts: int) -> float:
    return -0.5 * np.log(determinant * (1 + squared_distance / _TAILS) ** (_TAILS + parts))


@inline_helper
def _worst(sets: _Sets, start: int, stop: int) -> int:
    worst = start
    for row in range(start + 1, stop):
        if sets.scores[row] < sets.scores[worst]:
            worst = row
    return worst


@scanning_helper
def _offer(
    space: SearchSpace,
    sets: _Sets,
    row: int,
    state: int,
    size: float,
    score: float,
    into: _Sets,
    start: int,
    stop: int,
) -> None:
    place = _worst(into, start, stop)
    if score > into.scores[place]:
        _join(space, sets, row, state, size, score, into, place)


@inline_helper
def _join(
    space: SearchSpace, sets: _Sets, row: int, state: int, size: float, score: float, into: _Sets, place: int
) -> None:
    """Copy a set, with a state added unless its size is 0."""
    count, on = sets.counts[row], size > 0
    for index in range(count):
        into.states[place, index] = sets.states[row, index]
    into.states[place, count], into.counts[place], into.scores[place] = state, count + on, score
    into.log_priors[place] = sets.log_priors[row] + on * space.log_odds[state]
    for part in range(_SEARCHED_PARTS):
        into.left[place, part] = sets.left[row, part] - size * space.mean[state, part]
        into.variance[place, part] = sets.variance[row, part] + on * space.variance[state, part]


@scanning_helper
def _weigh(
    space: SearchSpace,
    sets: _Sets,
    current: np.ndarray,
    sizes: np.ndarray,
    noise: np.ndarray,
    covariance: np.ndarray,
    found: np.ndarray,
) -> None:
    """Add up what each set says, by its probability."""
    likeliest, top, total = -np.inf, -np.inf, 0.0
    for row in range(_JUDGED):
        likeliest = max(likeliest, sets.scores[row])
    for row in range(_JUDGED):
        if sets.scores[row] > likeliest - _BEAM_DEPTH:
            for part in range(PARTS):
                sets.left[row, part] = current[part]
                for other in range(PARTS):
                    covariance[part, other] = noise[part, other]
                for state in sets.states[row, : sets.counts[row]]:
                    sets.left[row, part] -= sizes[state] * space.mean[state, part]
                    for other in range(PARTS):
                        covariance[part, other] += space.covariance[state, part, other]
            sets.scores[row] = sets.log_priors[row] + _solve(covariance, sets.left[row])
            top = max(top, sets.scores[row])
        else:
            sets.scores[row] = -np.inf
    for row in range(_JUDGED):
        if sets.scores[row] > top - _BEAM_DEPTH:
            weight = np.exp(sets.scores[row] - top)
            total += weight
            _count(space, sets.states[row, : sets.counts[row]], sizes, sets.left[row], weight, found)
    for kind in range(found.shape[1]):
        if found[0, kind] > 0:
            found[3, kind] /= found[0, kind]
            for chance in range(3):
                found[chance, kind] /= total


@scanning_helper
def _count(
    space: SearchSpace,
    states: np.ndarray,
    sizes: np.ndarray,
    pull: np.ndarray,
    weight: float,
    found: np.ndarray,
) -> None:
    """Add one set. `pull` is its solved misfit, which each state takes up as far as it is free to vary."""
    named, largest, most, largest_new_a = 0, UNNAMED, -np.inf, 0.0
    for state in states:
        named += space.types[state] != UNNAMED
        if state >= space.appliance_starts[space.site_starts[-2]]:
            largest_new_a = max(largest_new_a, space.amps[state])
    for state in states:
        kind, amps = space.types[state], sizes[state] * space.mean[state, 0]
        for part in range(PARTS):
            amps += space.covariance[state, 0, part] * pull[part]
        if amps > most:
            largest, most = kind, amps
        if kind != UNNAMED:
            is_small = space.amps[state] < _SMALL_SHARE * largest_new_a
            share = weight * (space.trust[int(is_small)] if largest_new_a else 1.0)
            found[0, kind] += share
            found[1, kind] += weight * (named > 1)
            found[3, kind] += share * amps
    if largest != UNNAMED:
        found[2, largest] += weight


@scanning_helper
def _solve(covariance: np.ndarray, misfit: np.ndarray) -> float:
    """The misfit's log density. The misfit becomes the covariance's inverse times it, and both are spent."""
    distance, determinant = 0.0, 1.0
    for pivot in range(PARTS):
        determinant *= covariance[pivot, pivot]
        distance += misfit[pivot] ** 2 / covariance[pivot, pivot]
        for row in range(pivot + 1, PARTS):
            factor = covariance[pivot, row] / covariance[pivot, pivot]
            misfit[row] -= factor * misfit[pivot]
            for column in range(row, PARTS):
                covariance[row, column] -= factor * covariance[pivot, column]
    for pivot in range(PARTS - 1, -1, -1):
        for column in range(pivot + 1, PARTS):
            misfit[pivot] -= covariance[pivot, column] * misfit[column]
        misfit[pivot] /= covariance[pivot, pivot]
    return _log_density(distance, determinant, PARTS)
