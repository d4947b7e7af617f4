"""An appliance has one colour throughout a page."""

from collections import defaultdict
from collections.abc import Iterable

from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, UNKNOWN
from nilm_models.reports.charts import GREY, colour

_RESERVED_COLOURS = {UNKNOWN: GREY, ALWAYS_ON: "#c9cfd8", GENERATION: "#f2c200"}


def appliance_colours(names: Iterable[str]) -> dict[str, str]:
    """The first names get the most distinct colours, and any other name is grey."""
    appliances = (name for name in names if name not in _RESERVED_COLOURS)
    return defaultdict(
        lambda: GREY, _RESERVED_COLOURS | {name: colour(at) for at, name in enumerate(appliances)}
    )
