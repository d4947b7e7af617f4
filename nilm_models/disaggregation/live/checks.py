"""The records of a state are checked by their types, field by field, before any kernel sees them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nilm_etl.parsing.dates import DAY_S
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.live.packing import LARGEST, require

REACH_S = 4 * DAY_S  # nothing that is still unsettled is this old
EARLIER_REASON = len(Namer().reasons)  # stands for any that is not fixed, as their codes last for one call


class Bounds(NamedTuple):
    """What the rest of a state allows a channel to hold."""

    now_s: float
    name_count: int
    channel_count: int

    @property
    def recent_s(self) -> tuple[float, float]:
        return self.now_s - REACH_S, self.now_s + 2

    def check(self, records: np.ndarray, counts: Mapping[str, int] | None = None) -> None:
        """An integer may be an index or a loop's end, so each has its range here or its value in `counts`."""
        seconds, names = (0, self.now_s + 2), (0, self.name_count - 1)
        ranges: dict[str, tuple[float, float]] = {
            **dict.fromkeys(("first_second", "watched", "checked"), seconds),
            **dict.fromkeys(("before_cycles", "after_cycles"), (0, 255)),
            **{name: (count, count) for name, count in (counts or {}).items()},
            "predicted": names,
            "appliance": names,
            "reason": (0, EARLIER_REASON),
            **dict.fromkeys(("legs", "run_legs"), (0, 2**self.channel_count - 1)),
        }
        for name in records.dtype.names or () if len(records) else ():
            values, kind = records[name], records.dtype[name].base.kind
            if kind == "b":
                values, least, most = values.view(np.uint8), 0.0, 1.0
            elif kind in "iu" and values.ndim == 1:
                least, most = ranges[name]
            elif kind == "f" and name.endswith("_s") and not name.endswith("_per_s"):
                values = values[values != np.inf] if name == "first_export_s" else values
                least, most = -REACH_S, self.now_s + REACH_S
            elif kind in "fc":
                values, least, most = np.abs(values.astype(complex if kind == "c" else float)), 0, LARGEST
            else:
                continue
            require(
                least <= values.min(initial=most) and values.max(initial=least) <= most,
                f"{name} is out of range",
            )
