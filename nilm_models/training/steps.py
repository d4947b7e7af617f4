"""Learning the steps within labelled recordings: between any two states, and with their start-ups."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nilm_etl.mains.appliances import Changes
from nilm_etl.mains.start_ups import START_UP_SIZE, start_ups
from nilm_etl.mains.steps import side_waves
from nilm_models.model.inputs import Harmonics
from nilm_models.model.steps import KnownSteps, squared_distances, step_phasors
from nilm_models.training.examples import Examples
from nilm_models.training.sampling import Lakes, locations_of, ranks

_MOST_OF_A_TYPE = 150  # bounds `model.json`, and the time to name an event
_MOST_STEPS_OF_A_BLOCK, _MOST_BLOCKS_OF_A_RECORDING = 12, 20  # or a restless load would take all the time
_MOST_BLOCKS_HELD = 1000  # bounds the memory
_ALIKE = 0.05  # the relative distance within which two waves are one
_LEAST_VA = 10.0  # a smaller difference is no switching
_LEAST_SHARE = 0.15  # of a state's current: a smaller difference may be its drift
_STEADY_WITHIN = 8.0  # the squared distance from a steady example, within which the members know a step
# Members that learned from many sites know other units better than the nearest known step does.
_STEEPNESS = {"site": 1.5, "recording": 6.0}


class Steps(NamedTuple):
    """A row for each step. `examples` is a row of the examples that has its recording's label and site."""

    examples: np.ndarray
    phasors: np.ndarray
    start_ups: np.ndarray  # NaN where none was seen


def recorded_steps(lake: Lakes, examples: Examples) -> Iterator[Steps]:
    """Those of the examples' own recordings, so that a recording that is held out takes its steps along."""
    from nilm_etl.lake import open_lake

    rows = {key: row for row, key in enumerate(examples.keys)}
    blocks = dict.fromkeys(rows, 0)
    for location in locations_of(lake):
        for key, changes in open_lake(location).steps(rows):
            blocks[key] += 1
            if blocks[key] <= _MOST_BLOCKS_OF_A_RECORDING:
                yield _steps_of(changes, rows[key])


def learn_steps(recorded: Iterable[Steps], examples: Examples, types: list[str]) -> KnownSteps | None:
    """Each steady example counts as a step from off. None if no step was recorded."""
    held: list[Steps] = []
    for steps in recorded:
        held.append(steps)
        if len(held) > _MOST_BLOCKS_HELD:
            held = [_sample(held, examples)]
    if not held:
        return None
    steady = Steps(np.arange(len(examples)), step_phasors(examples.harmonics), _no_start_ups(len(examples)))
    steps = _sample([*held, steady], examples)
    labels = examples.labels[steps.examples]
    nearest = [
        squared_distances(steps.phasors[labels == label], 0, steady.phasors[examples.labels == label]).min(
            axis=1
        )
        for label in types
    ]
    return KnownSteps(
        types=[types.index(label) for label in labels],
        phasors=steps.phasors.view(float).round(2).tolist(),
        start_ups=[[] if np.isnan(row[0]) else row.round(2).tolist() for row in steps.start_ups],
        steady=(np.concatenate(nearest) <= _STEADY_WITHIN).tolist(),
        steepness=_STEEPNESS[examples.strictest_protocol()],
    )


def _steps_of(changes: Changes, example: int) -> Steps:
    """The steps that were seen, and then the other differences between states."""
    steps = changes.steps[:: len(changes.steps) // _MOST_STEPS_OF_A_BLOCK + 1]
    before, after, between = (
        step_phasors(Harmonics.of(waves)) for waves in (*side_waves(steps), changes.states["wave"])
    )
    times_s = np.concatenate([steps["offset_s"], steps["steady_s"], changes.states["offset_s"]])
    others = _differences(
        np.vstack([before, after, between]), np.searchsorted(changes.steps["offset_s"], times_s)
    )
    phasors = np.vstack([after - before, *others])
    started = np.vstack([start_ups(steps), _no_start_ups(len(others))])
    kept = np.union1d(np.arange(len(steps)), _distinct(phasors))
    return Steps(np.full(len(kept), example), phasors[kept], started[kept])


def _differences(states: np.ndarray, spells: np.ndarray) -> list[np.ndarray]:
    """Of each state from off, and from each state of another spell between two steps."""
    distinct, sizes = _distinct(states), np.linalg.norm(states, axis=1)
    found = [states[row] for row in distinct if sizes[row] > _LEAST_VA]
    for one, other in combinations(distinct, 2):
        change, least_va = states[one] - states[other], _LEAST_SHARE * max(sizes[one], sizes[other])
        if spells[one] != spells[other] and np.linalg.norm(change) > max(least_va, _LEAST_VA):
            found.append(change)
    return found


def _distinct(phasors: np.ndarray) -> list[int]:
    """The rows that are like no earlier one, whatever their signs."""
    kept: list[int] = []
    for row, one in enumerate(phasors):
        apart = np.linalg.norm([phasors[kept] - one, phasors[kept] + one], axis=2)
        if not (apart <= _ALIKE * max(float(np.linalg.norm(one)), _LEAST_VA)).any():
            kept.append(row)
    return kept


def _no_start_ups(count: int) -> np.ndarray:
    return np.full((count, START_UP_SIZE), np.nan)


def _sample(parts: list[Steps], examples: Examples) -> Steps:
    """In the order of the types. A type's sites take turns, as do steps with a start-up and without."""
    steps = Steps(*map(np.concatenate, zip(*parts, strict=True)))
    labels, sites = examples.labels[steps.examples], examples.sites[steps.examples]
    shuffled = (
        np.abs(steps.phasors[:, 0]) * 1e3 % 1
    )  # as good as random, and the same in any order of reading
    groups = labels + "\n" + sites + np.where(np.isnan(steps.start_ups[:, 0]), "\n", "").astype(object)
    turn = ranks(labels, ranks(groups, shuffled, shuffled), shuffled)
    order = np.lexsort((turn, np.unique(labels, return_inverse=True)[1]))
    return Steps(*(column[order[turn[order] < _MOST_OF_A_TYPE]] for column in steps))
