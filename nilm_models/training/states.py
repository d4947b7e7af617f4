"""Finding each appliance's steady states, from which a model explains several at once."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from nilm_models.model.states import SteadyState, current_parts, noise_amps
from nilm_models.training.examples import Examples

_STATE_WIDTH = 0.3  # two currents of one state differ by less than this share, in size and shape together
_LEAST_HARMONIC = 4  # times the sensor's error
_MOST_STATES_OF_AN_APPLIANCE = 8
_MOST_ROWS_OF_AN_APPLIANCE = 300  # clustering takes the square of this
_MOST_STATES = 600  # bounds the size of `model.json` and the time of one answer


def fit_states(examples: Examples, types: Sequence[str]) -> list[SteadyState]:
    """The states of each type at each site. Past the limit, sites that add a type are kept first."""
    parts, volts = current_parts(examples.harmonics), examples.harmonics.volts
    noise = noise_amps(examples.harmonics)
    rows_of: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (site, label) in enumerate(zip(examples.sites, examples.labels, strict=True)):
        rows_of[site][label].append(row)
    states: list[SteadyState] = []
    for number, site in enumerate(sorted(rows_of)):
        met = {state.type for state in states}
        for label, all_rows in sorted(rows_of[site].items()):
            if len(states) >= _MOST_STATES and types.index(label) in met:
                continue
            rows = np.array(all_rows[:: 1 + len(all_rows) // _MOST_ROWS_OF_AN_APPLIANCE])
            for some in (rows[cluster] for cluster in _clusters(parts[rows])):
                states.append(_state(types.index(label), number, parts[some], volts[some], noise[some]))
    return states


def _clusters(parts: np.ndarray) -> list[np.ndarray]:
    if len(parts) == 1:
        return [np.array([True])]
    amps = np.linalg.norm(parts, axis=1, keepdims=True)
    tree = linkage(np.column_stack([np.log(amps), parts / amps]), "complete")
    numbers = fcluster(tree, _STATE_WIDTH, "distance")
    if numbers.max() > _MOST_STATES_OF_AN_APPLIANCE:
        numbers = fcluster(tree, _MOST_STATES_OF_AN_APPLIANCE, "maxclust")
    return [numbers == number for number in np.unique(numbers)]


def _state(type_: int, site: int, parts: np.ndarray, volts: np.ndarray, noise: np.ndarray) -> SteadyState:
    mean = parts.mean(axis=0)
    sizes = parts @ mean / (mean @ mean)
    spread = np.maximum((parts - sizes[:, None] * mean).std(axis=0), noise.mean())
    # A harmonic that is lost in the sensor's error may be no more than that, and absent in a sum.
    doubtful = mean / (1 + (mean / (_LEAST_HARMONIC * noise.mean() + 1e-9)) ** 4)
    doubtful[:2] = 0
    return SteadyState(
        type=type_,
        site=site,
        volts=volts.mean().round(2),
        mean=(mean - doubtful / 2).round(5).tolist(),
        size_spread=sizes.std().round(5),
        spread=np.hypot(spread, doubtful / 2).round(5).tolist(),
    )
