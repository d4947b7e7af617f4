"""How far apart two waves of one site lie, in a measure that tells its appliances from each other."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.jit import kernel
from nilm_models.model.decision import is_off
from nilm_models.model.inputs import FEATURE_SETS, Harmonics

# In the houses of PLAID that it was chosen on, 99% of the pairs at this distance are of one type; at 1, 75%.
SAME_APPLIANCE = 0.9

# Levels count for more than phasors, of which there are many. A model's own measure of novelty is like this
# one, but may change with its format, while stored answers must go on meaning the same.
_DETAIL_WEIGHTS = {
    "log_va": 1.25,
    **{name: 1.25 if name.startswith("log_") else 0.5 for name in FEATURE_SETS["sizeless"]},
    "root_va": 1 / 6,
}
_LEAST_DISTANCE = 1e-6

# A mains has many loads of one shape, which only their size tells apart. The steps of one heater stay within
# the first of these ratios, and those of one motor within the second. Electronics draw what they need.
_HEATER_RATIO, _MOTOR_RATIO = 1.15, 1.4
_RESISTIVE, _DISTORTED = 0.98, 0.4  # the power factor of heaters, and the THD of electronics
_STEP_NOISE_VA = 30.0  # added to both sizes, so that small steps may differ by more
_OTHER_SIZE = 1.5 * SAME_APPLIANCE  # size alone leaves two steps this similar


class Prints(NamedTuple):
    """What `distances` compares, with a row for each wave."""

    detail: np.ndarray  # magnifies the small harmonics in which loads of one size differ
    current: np.ndarray  # the odd harmonics per volt, as real and imaginary parts
    is_off: np.ndarray
    volts: np.ndarray
    log_size: np.ndarray
    size_limit: np.ndarray  # by how much that differs within one appliance
    is_step: np.ndarray  # on a mains

    @classmethod
    def of(cls, waves: np.ndarray, is_step: ArrayLike = False) -> Self:
        harmonics = Harmonics.of(waves)
        odd = harmonics.current[:, 1::2] / harmonics.volts[:, None]
        detail = harmonics.features(tuple(_DETAIL_WEIGHTS)) * np.array(list(_DETAIL_WEIGHTS.values()))
        power_factor, thd = harmonics.features(("power_factor", "i_thd")).T
        ratio = np.select(
            [power_factor > _RESISTIVE, thd < _DISTORTED], [_HEATER_RATIO, _MOTOR_RATIO], np.inf
        )
        return cls(
            *(detail, np.hstack([odd.real, odd.imag]), is_off(waves, harmonics), harmonics.volts),
            log_size=np.log(np.abs(odd[:, 0]) + _STEP_NOISE_VA / harmonics.volts**2),
            size_limit=np.log(ratio),
            is_step=np.broadcast_to(is_step, len(waves)).astype(bool),
        )


def distances(rows: Prints, columns: Prints) -> np.ndarray:
    """A mean of the distances in detail and in current: noise blurs the first, and size rules the second."""
    found = _distances(rows.detail, rows.current, columns.detail, columns.current)
    if (steps := columns.is_step).any():
        limit = np.maximum(rows.size_limit[:, None], columns.size_limit[steps])
        by_size = SAME_APPLIANCE * np.abs(rows.log_size[:, None] - columns.log_size[steps]) / limit
        found[:, steps] = np.maximum(found[:, steps], np.minimum(by_size, _OTHER_SIZE))
    # All appliances look alike when they are off, so such a wave is like itself alone.
    found[(rows.is_off[:, None] | columns.is_off) & (rows.volts[:, None] != columns.volts)] = np.inf
    return found


@kernel
def _distances(
    detail: np.ndarray, current: np.ndarray, other_detail: np.ndarray, other_current: np.ndarray
) -> np.ndarray:
    found = np.empty((len(detail), len(other_detail)))
    for row in range(len(detail)):
        for column in range(len(other_detail)):
            in_detail = in_current = size = other_size = 0.0
            for at in range(detail.shape[1]):
                in_detail += (detail[row, at] - other_detail[column, at]) ** 2
            for at in range(current.shape[1]):
                in_current += (current[row, at] - other_current[column, at]) ** 2
                size += current[row, at] ** 2
                other_size += other_current[column, at] ** 2
            share = np.sqrt(in_current / max(size, other_size, 1e-30))
            found[row, column] = max(np.cbrt(in_detail * share), _LEAST_DISTANCE)
    return found
