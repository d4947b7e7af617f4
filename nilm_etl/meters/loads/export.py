"""What a site sent to the grid. The loads leave it out, and a net figure takes it off their import."""

from collections.abc import Callable
from itertools import compress

import numpy as np

from nilm_etl.meters.loads.choice import choose_loads
from nilm_etl.meters.loads.loads import Loads
from nilm_etl.meters.readings.readings import Readings
from nilm_etl.meters.vocabulary.names import GENERATED, is_export, is_import

_IDLE_SHARE = 0.1  # of the intervals with export. A load that is zero in more of them is the import


def export_beside(readings: Readings, loads: Loads, *, most_w: float = np.inf) -> Loads | None:
    """The columns of export, if the whole load is the import. Consumption has no export to take off."""

    def is_named(name: str, fits: Callable[[str], bool]) -> bool:
        return any(map(fits, (name, *readings.labels.get(name, ()))))

    exports = [name for name, why in loads.left_out.items() if why == GENERATED and is_named(name, is_export)]
    if not exports:
        return None
    sent = choose_loads(readings, exports, most_w=most_w, beside=loads)
    if all(is_named(name, is_import) for name in compress(loads.names, loads.weights)):
        return sent
    # Import is zero while the sun shines, and consumption never is.
    during = (sent.moments.searchsorted(loads.moments, "right") - 1).clip(0)
    is_sending = _whole(sent)[during] > 0
    is_idle = _whole(loads)[is_sending] == 0
    return sent if is_idle.sum() > _IDLE_SHARE * is_sending.sum() else None


def below_zero_kwh(loads: Loads) -> float:
    """What went out in the rows whose whole load is below zero, as a net meter's is while it exports."""
    if not (loads.values < 0).any():
        return 0.0
    return float(-np.minimum(_whole(loads), 0).sum() * loads.kwh_per_unit)


def _whole(loads: Loads) -> np.ndarray:
    return np.nan_to_num(loads.values) @ loads.weights
