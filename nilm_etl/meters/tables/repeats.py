"""One series' rows in order of time, without the rows that repeat, correct or add up the others."""

from collections import Counter

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.meters.readings.clock_changes import may_come_twice, place
from nilm_etl.meters.readings.losses import is_too_many
from nilm_etl.meters.tables.rows import Rows
from nilm_etl.parsing.date_columns import Stamps

DUPLICATE = "duplicate"

_ROUNDING = 0.01  # of a total, against the sum of its rounded parts
_LEAST_PARTS = 4  # a closing total is this many times any reading, or more


def in_order(
    rows: Rows, positions: np.ndarray, measures: list[int], timezone: str | None, unused: Counter[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The moments, clock times and values at these positions. Counts in `unused` the rows left out."""
    stamps, columns = rows.stamps.take(positions), rows.values.T.take(positions, axis=1)
    if (totals := _totals(stamps, np.nansum(columns[measures], axis=0))).any():
        unused["totals of other rows"] += int(totals.sum())
        positions, stamps, columns = positions[~totals], stamps.take(~totals), columns[:, ~totals]
    values = columns.T
    moments, clock = place(stamps, values, timezone)
    if (np.diff(moments) > np.timedelta64(0, "s")).all() and not np.isnat(moments[0]):
        return moments, clock, values
    existing = np.flatnonzero(~np.isnat(moments))
    unused["at a time that the zone skips"] += len(moments) - len(existing)
    rank = np.zeros(len(positions)) if rows.rank is None else rows.rank[positions]
    order = existing[np.lexsort((rank[existing], moments[existing]))]
    moments, clock, values, rank = moments[order], clock[order], values[order], rank[order]
    last = np.append(moments[1:] != moments[:-1], True)[: len(order)]
    if last.all():
        return moments, clock, values
    # Of rows for one moment, each column keeps its last value.
    group = last.cumsum() - last
    merged = pd.DataFrame(values).groupby(group).last().to_numpy()
    differs = (np.abs(values - merged[group])[:, measures] > 0).any(axis=1)
    unexplained = differs & (rank == rank[last][group])
    if is_too_many(unexplained.sum(), len(order)):
        raise InputError(
            f"{unexplained.sum():,} of {len(order):,} rows share a time with another, such as "
            f"{pd.Timestamp(clock[unexplained][0])}, and differ in their values. If a column tells "
            "the meters apart, name it with --meter-column; if one holds the whole time, with --time-column"
        )
    unused["replaced by another value for the same time"] += int(differs.sum())
    unused[DUPLICATE] += int((~last & ~differs & ~_fill_gaps(values, merged[group], last)).sum())
    return moments[last], clock[last], merged


def _fill_gaps(values: np.ndarray, merged: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The rows that hold what the last row for their time lacks, as in tables with different columns."""
    of_last = values[last][last.cumsum() - last]
    return (~np.isnan(values) & np.isnan(of_last)).any(axis=1)


def _totals(stamps: Stamps, amounts: np.ndarray) -> np.ndarray:
    """Which rows are the sum of all the others, or of those up to the next such row."""
    clock = stamps.clock if stamps.offset is None else stamps.clock - stamps.offset
    totals = np.zeros(len(amounts), bool)
    for end in (0, -1):
        rest = np.delete(amounts, end)
        if len(rest) and amounts[end] >= _LEAST_PARTS * rest.max() > 0:
            totals[end] = abs(amounts[end] - rest.sum()) <= _ROUNDING * amounts[end]
    if (np.diff(clock) > np.timedelta64(0, "s")).all():
        return totals
    order = np.lexsort((amounts, clock))
    order = order[~totals[order]]
    times, sizes = clock[order], amounts[order]
    is_largest = np.append(times[1:] != times[:-1], True)
    above = np.flatnonzero(
        np.append(False, (times[1:] == times[:-1]) & (sizes[1:] > sizes[:-1])) & is_largest
    )
    if len(above) and stamps.offset is None:
        above = above[~may_come_twice(times[above], None) | (times[above] == times[above].astype("M8[D]"))]
    if not len(above):
        return totals
    parts = np.delete(np.arange(len(order)), above)
    for side in ("left", "right"):  # a total may be stamped with its first part, or with its last
        cuts = times[parts].searchsorted(times[above], side)
        edges = np.append(cuts, len(parts)) if side == "left" else np.append(0, cuts)
        sums = np.diff(np.append(0, sizes[parts].cumsum())[edges])
        fits = (np.abs(sums - sizes[above]) <= _ROUNDING * sizes[above]) & (np.diff(edges) > 1)
        if 2 * fits.sum() > len(above):
            totals[order[above]] = True
    return totals
