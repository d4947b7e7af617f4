"""Energy by appliance for homes' readings. Only a service with a readings model imports this."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from nilm_etl.homes import Home
from nilm_etl.parsing.intervals import interval_seconds
from nilm_models.model import ReadingsModel
from nilm_models.readings import energy_table
from nilm_models.readings.rows import row_interval_s, split_by
from nilm_serving import limits

_OWN_PARTS = 3  # always_on, unknown and generation
_LEAST_STEP_S = 900  # days are summed from quarters of an hour


def split_homes(
    model: ReadingsModel,
    homes: list[Home],
    interval: str | None,
    most_rows: int,
    between_homes: Callable[[], None],
) -> tuple[pa.Table, list[dict[str, Any]]]:
    """The rows of `energy.parquet`, and each site's totals."""
    interval_s = None if interval is None else interval_seconds(interval)
    _check_size(model, homes, interval_s, most_rows)
    tables, sites = [], []
    for home in homes:
        between_homes()
        split, rows = split_by(model, home, interval_s)
        tables.append(energy_table(rows))
        totals = {
            name: float(np.nansum(it * split.duration_s)) / 3600 for name, it in split.appliances_w.items()
        }
        sites.append(
            {"site": home.site, "interval_s": home.interval_s, "energy_wh": totals, "notes": split.notes}
        )
    energy = pa.concat_tables(tables)
    if homes[0].zone is None:  # the file's own clock must not pass for UTC
        energy = energy.set_column(1, "time", energy["time"].cast(pa.timestamp("us")))
    return energy, sites


def _check_size(model: ReadingsModel, homes: list[Home], interval_s: int | None, most_rows: int) -> None:
    """Gaps take room too, so a few readings that lie years apart are as much work as all between them."""
    steps = rows = 0.0
    for home in homes:
        resolution, row_s = model.resolution_for(home.interval_s), row_interval_s(home, interval_s)
        span_s = np.ptp(home.start_s) + home.duration_s[-1]
        steps += span_s / min(resolution.interval_s if resolution else home.interval_s, row_s, _LEAST_STEP_S)
        rows += span_s / row_s * (_OWN_PARTS + len(resolution.appliances if resolution else ()))
    limits.check_limit(int(steps), limits.MAX_READINGS, "readings, with those of the gaps")
    limits.check_limit(int(rows), most_rows, "rows in the answer (ask for a longer interval, or for Parquet)")
