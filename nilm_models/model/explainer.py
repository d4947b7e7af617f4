"""What a sum of currents is likely to hold: how loads stray from their states, and the odds of each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nilm_models.model.inputs import ORDERS, Harmonics
from nilm_models.model.states import SteadyState, current_parts, noise_amps
from nilm_models.model.subsets import PARTS, UNNAMED, WIDEST_BEAM, SearchSpace, Sensor, explain

_ODD_ORDERS = ORDERS[1::2]


class Freedom(NamedTuple):
    """How far a load strays from a state, as standard deviations: for a resistor, and more for a load whose
    current is all distortion, since electronics draw what their work and the socket's wave make them.
    """

    size: tuple[float, float]  # a share of its current
    wander: float  # times the spread of its size in training
    delay: tuple[float, float]  # radians of the fundamental
    shape: tuple[float, float]  # a share of its current, in each part
    harmonic: float  # a share of each of its own harmonics
    decay: float  # the power of the order by which `shape` falls


_SAME_APPLIANCE = Freedom(
    size=(0.003, 0.06), wander=1.5, delay=(0.001, 0.03), shape=(0.0005, 0.02), harmonic=0.08, decay=0.0
)
# Now and then it is colder or warmer than ever in training, or works harder.
_DRIFTED_APPLIANCE = _SAME_APPLIANCE._replace(size=(0.03, 0.08), wander=7, delay=(0.005, 0.05))
_NEW_APPLIANCE = Freedom(
    size=(0.2, 0.1), wander=1.5, delay=(0.01, 0.06), shape=(0.003, 0.08), harmonic=0.15, decay=1.0
)
# Another range or probe: its gain and delay, and an 8-bit converter's uneven steps.
_SENSOR = Sensor(gain=0.004, coarseness=3.0, delay=0.004, noise=0.001, floor_a=0.001)

# The odds that an appliance of a known site is running as usual, and running adrift.
_KNOWN_ODDS, _DRIFTED_ODDS = 0.5, 0.05
# The same for a new appliance of a known type. They are raised where there are many sites, one of which may
# explain a new site's sum by chance. More than this, and single appliances are taken for sums.
_NEW_ODDS, _MAINS_NEW_ODDS, _MANY_SITES_FACTOR = 0.01, 0.05, 2
# The odds of loads never met, in an appliance's recording and on a mains. They come in all sizes: smooth or
# distorted at any angle, or as a resistor, so that an unmet heating load is not taken for the one known.
_UNNAMED_ODDS, _MAINS_UNNAMED_ODDS = 0.01, 10.0
_UNNAMED_AMPS = 0.05 * 3.0 ** np.arange(7)
_UNNAMED_SHAPES = np.array([np.r_[0.5, 0.5, share / _ODD_ORDERS[1:].repeat(2)] for share in (0.15, 0.6)])
_RESISTOR_AMPS = 0.1 * 1.6 ** np.arange(13)
_RESISTOR_SHAPE = np.array([np.r_[0.25, 0.01, [0.003] * (PARTS - 2)]])
# A new appliance may be of another type than the one that it resembles, and a small load beside it may be no
# more than its quirk. With this trust in its name, a new site's sets alone cannot make that name sure.
_LOW_TRUST = 0.75
# A beam's width times the number of states, which bounds the time of one answer. Most recordings are of one
# appliance, so only those with some chance of a mixture get the thorough search.
_QUICK_SEARCH, _THOROUGH_SEARCH = 300, 3000
_WORTH_A_SECOND_LOOK = 0.1
_NARROWEST_BEAM = 2
_ALIKE = 0.12  # states of a type that differ by less than this share are one, as new appliances


class Explanation(NamedTuple):
    """Arrays of shape (rows, types)."""

    running: np.ndarray  # the chance that the type runs
    in_company: np.ndarray  # that it runs, and another named type too
    largest: np.ndarray  # that it is the largest load
    power_w: np.ndarray  # if it runs


class _StateTable(NamedTuple):
    """Arrays with a row for each state, named as in `SearchSpace`."""

    types: np.ndarray
    log_odds: np.ndarray
    volts: np.ndarray
    voltage_exponent: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray


class Explainer:
    """Explains currents by a model's states, for recordings of appliances or for mains.

    `trust` is the chance that a large load at a new site is of the type that it resembles.
    """

    def __init__(self, states: Sequence[SteadyState], type_count: int, mains: bool, trust: float) -> None:
        self._type_count, self._mains = type_count, mains
        self._quick = _search_space(states, mains, trust, _QUICK_SEARCH)
        self._thorough = _search_space(states, mains, trust, _THOROUGH_SEARCH)

    def __call__(self, harmonics: Harmonics) -> Explanation:
        found = self._search(self._thorough if self._mains else self._quick, harmonics)
        again = found[:, 1].max(axis=1) > _WORTH_A_SECOND_LOOK
        if again.any() and not self._mains:
            found[again] = self._search(self._thorough, harmonics[again])
        return Explanation(found[:, 0], found[:, 1], found[:, 2], found[:, 3] * harmonics.volts[:, None])

    def _search(self, space: SearchSpace, harmonics: Harmonics) -> np.ndarray:
        measured = current_parts(harmonics), harmonics.volts, noise_amps(harmonics)
        return explain(space, _SENSOR, *measured, self._type_count)


def _distortion(parts: np.ndarray) -> np.ndarray:
    """The share of each current that a resistor would not draw, with its lag counted at a quarter."""
    own = np.hypot(np.linalg.norm(parts[:, 2:], axis=1), parts[:, 1] / 4)
    return own / np.linalg.norm(parts, axis=1)


def _covariance(parts: np.ndarray, freedom: Freedom, size_spread: np.ndarray) -> np.ndarray:
    distortion, phasors = _distortion(parts), parts.view(np.complex128)
    size, delay, shape = (
        least + more * distortion for least, more in (freedom.size, freedom.delay, freedom.shape)
    )
    grown = parts * np.hypot(size, freedom.wander * size_spread)[:, None]
    delayed = (1j * _ODD_ORDERS * phasors).view(np.float64) * delay[:, None]
    own = np.abs(phasors).repeat(2, axis=1)
    own[:, :2] = np.abs(parts[:, 1:2])
    anywhere = np.outer(shape * np.linalg.norm(parts, axis=1), _ODD_ORDERS.repeat(2) ** -freedom.decay)
    return _outer(grown) + _outer(delayed) + _diagonal(anywhere**2 + (freedom.harmonic * own) ** 2)


def _outer(rows: np.ndarray) -> np.ndarray:
    return rows[:, :, None] * rows[:, None, :]


def _diagonal(rows: np.ndarray) -> np.ndarray:
    return rows[:, :, None] * np.eye(PARTS)


def _appliance(states: Sequence[SteadyState], freedom: Freedom, odds: float) -> _StateTable:
    given = {name: np.array([getattr(state, name) for state in states]) for name in SteadyState.model_fields}
    mean = given["mean"]
    return _StateTable(
        given["type"],
        np.full(len(states), np.log(odds / len(states))),
        given["volts"],
        1 - 2 * _distortion(mean),  # a resistor's current follows the voltage; electronics hold their power
        mean,
        _covariance(mean, freedom, given["size_spread"]) + _diagonal(given["spread"] ** 2),
    )


def _thinned(appliance: _StateTable) -> _StateTable:
    """Without the states that are much like an earlier one, which gets their odds."""
    kept: list[int] = []
    log_odds = appliance.log_odds.copy()
    for row, mean in enumerate(appliance.mean):
        apart = np.linalg.norm(appliance.mean[kept] - mean, axis=1) / np.linalg.norm(mean)
        apart += np.abs(appliance.volts[kept] / appliance.volts[row] - 1)
        if kept and apart.min() < _ALIKE:
            log_odds[kept[apart.argmin()]] = np.logaddexp(log_odds[kept[apart.argmin()]], log_odds[row])
        else:
            kept.append(row)
    return _StateTable(*(column[kept] for column in appliance._replace(log_odds=log_odds)))


def _unnamed(amps: np.ndarray, shapes: np.ndarray, odds: float) -> _StateTable:
    """Loads never met, of each size and shape. A shape is each part's deviation, as a share of the amps."""
    amps, shares = amps.repeat(len(shapes)), np.tile(shapes, (len(amps), 1))
    ones = np.ones(len(amps))
    mean, covariance = amps[:, None] * np.eye(PARTS)[0], _diagonal((amps[:, None] * shares) ** 2)
    return _StateTable(
        np.full(len(amps), UNNAMED), np.log(odds / len(amps)) * ones, ones, ones, mean, covariance
    )


def _search_space(states: Sequence[SteadyState], mains: bool, trust: float, steps: int) -> SearchSpace:
    new_odds, unnamed_odds = (_MAINS_NEW_ODDS, _MAINS_UNNAMED_ODDS) if mains else (_NEW_ODDS, _UNNAMED_ODDS)
    by_site: dict[int, dict[int, list[SteadyState]]] = defaultdict(lambda: defaultdict(list))
    by_type = defaultdict(list)
    for state in states:
        by_site[state.site][state.type].append(state)
        by_type[state.type].append(state)
    new_odds *= 1 if mains or len(by_site) == 1 else _MANY_SITES_FACTOR
    anything = _unnamed(_UNNAMED_AMPS, _UNNAMED_SHAPES, unnamed_odds)
    resistor = _unnamed(_RESISTOR_AMPS, _RESISTOR_SHAPE, new_odds)
    width = np.clip(steps // len(states), _NARROWEST_BEAM, WIDEST_BEAM)
    sites = []
    for site in by_site.values():
        usual = [_appliance(some, _SAME_APPLIANCE, _KNOWN_ODDS) for some in site.values()]
        if mains or width > _NARROWEST_BEAM:  # the narrowest beam has no room for what is seldom so
            drifted = [_appliance(some, _DRIFTED_APPLIANCE, _DRIFTED_ODDS) for some in site.values()]
            sites.append([anything, *_largest_first(map(_joined, zip(usual, drifted, strict=True)))])
        else:
            sites.append(_largest_first(usual))
    new = [_thinned(_appliance(some, _NEW_APPLIANCE, new_odds)) for some in by_type.values()]
    sites.append([anything, *_largest_first([resistor, *new])])
    # A model of many sites is meant for new ones. Held-out sums ask for the square, unless a mains' higher
    # limit guards against the sets that fit by chance.
    known = len(by_site)
    new_site_odds = known if mains else known**2
    shares = np.r_[np.full(known, 1 / known), new_site_odds] / (1 + new_site_odds)
    # Odds become probabilities, given that something runs.
    totals = np.array([np.prod([1 + np.exp(each.log_odds).sum() for each in site]) - 1 for site in sites])
    appliances = [appliance for site in sites for appliance in site]
    columns = _joined(appliances)
    later_mean, later_variance = np.concatenate([_later(site) for site in sites], axis=1)
    return SearchSpace(
        trust=(max(trust, _LOW_TRUST), _LOW_TRUST),
        site_starts=np.cumsum([0, *map(len, sites)]),
        site_log_prior=np.log(shares / totals),
        beam_widths=np.full(len(sites), width),
        appliance_starts=np.cumsum([0, *(len(appliance.types) for appliance in appliances)]),
        amps=np.linalg.norm(columns.mean, axis=1),
        later_mean=later_mean,
        later_variance=later_variance,
        variance=columns.covariance.diagonal(axis1=1, axis2=2).copy(),
        **columns._asdict(),
    )


def _joined(tables: Sequence[_StateTable]) -> _StateTable:
    return _StateTable(*map(np.concatenate, zip(*tables, strict=True)))


def _largest_first(appliances: Iterable[_StateTable]) -> list[_StateTable]:
    return sorted(appliances, key=lambda appliance: -np.linalg.norm(appliance.mean, axis=1).max())


def _later(site: Sequence[_StateTable]) -> np.ndarray:
    """The mean and variance of what the appliances after each one add."""
    moments = np.zeros((2, len(site), PARTS))
    for index, appliance in enumerate(site):
        odds = np.exp(appliance.log_odds)
        chances = odds / (1 + odds.sum())
        mean = chances @ appliance.mean
        squares = chances @ (appliance.mean**2 + appliance.covariance.diagonal(axis1=1, axis2=2))
        moments[:, :index] += np.array([mean, squares - mean**2])[:, None]
    return moments
