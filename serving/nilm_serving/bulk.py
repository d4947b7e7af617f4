"""Tables in, a row an item out. A bad item gets its own error and leaves the others alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.lake.columns import FLAG_COLUMNS
from nilm_etl.signal import POINTS, signature
from nilm_models.answers import SiteAnswers
from nilm_models.model.runtime import Model, checked_waves
from nilm_models.scoring.table import answer_table
from nilm_serving import limits
from nilm_serving.decoding.captures import DecodedCapture
from nilm_serving.decoding.tables import Kind, is_list, numbers, read_table, require_columns, samples, texts
from nilm_serving.identification import Signature, signature_of

CAPTURE_COLUMNS: dict[str, Kind] = {
    "recording": "text",
    "sample_rate": "numbers",
    "mains_frequency": "numbers",
    "voltage": "lists of numbers",
    "current": "lists of numbers",
}
CYCLE_COLUMNS: dict[str, Kind] = {
    "source": "text",
    "recording": "text",
    "channel": "text",
    "frequency_hz": "numbers",
    "stretch_start_s": "numbers",
    **dict.fromkeys(FLAG_COLUMNS, "booleans"),
    "cycle": "cycles",
}
_ITEMS_AT_ONCE = 256  # bounds the model's working memory
_LOWEST_HZ, _HIGHEST_HZ = 40, 70  # no grid strays this far, so the column holds something else


class BulkItem(NamedTuple):
    names: dict[str, str | None]  # the columns that say which item an answer is for
    signature: Callable[[], Signature]


def capture_items(body: bytes) -> list[BulkItem]:
    """A capture table's rows. One without a name is named by its number, from 0."""
    table = read_table(body, CAPTURE_COLUMNS, limits.MAX_CAPTURES)
    require_columns(table, "sample_rate", "voltage", "current")
    rows = zip(
        texts(table, "recording"),
        table["voltage"],
        table["current"],
        numbers(table, "sample_rate"),
        numbers(table, "mains_frequency"),
        strict=True,
    )
    return [
        BulkItem(
            {"recording": str(number) if name is None else name, "channel": None},
            partial(_capture_signature, *cells),
        )
        for number, (name, *cells) in enumerate(rows)
    ]


def cycle_items(body: bytes) -> list[BulkItem]:
    """The lake's feature rows with their cycles, gathered by recording and channel."""
    table = read_table(body, CYCLE_COLUMNS, limits.MAX_CYCLES)
    if "cycle" not in table.column_names:
        raise InputError(
            "The table lacks cycle. The model is shown the waves, so feature rows are not enough: add "
            "them with rows['cycle'] = lake.cycles()[rows.index.to_numpy()].compute().tolist()."
        )
    # Without these, other channels or an appliance's off and on would be averaged into one wave.
    require_columns(table, "recording", "channel", "stretch_start_s", "frequency_hz", "cycle")
    rows_of: dict[tuple[str | None, ...], list[int]] = defaultdict(list)
    for row, key in enumerate(
        zip(*(texts(table, name) for name in ("source", "recording", "channel")), strict=True)
    ):
        rows_of[key].append(row)
    limits.check_limit(len(rows_of), limits.MAX_CAPTURES, "recordings")
    columns = (
        np.array(numbers(table, "stretch_start_s"), np.float64),
        np.array(numbers(table, "frequency_hz"), np.float64),
        # NaN where a row does not say.
        np.array([*FLAG_COLUMNS.values()])
        @ np.array([numbers(table, name) for name in FLAG_COLUMNS], np.float64),
    )
    return [
        BulkItem(
            {"recording": name or "", "channel": channel, "source": source},
            partial(_cycles_signature, table["cycle"], *columns, np.array(rows)),
        )
        for (source, name, channel), rows in rows_of.items()
    ]


def score_items(
    model: Model,
    items: Sequence[BulkItem],
    between: Callable[[], None] = lambda: None,
    answers: SiteAnswers | None = None,
) -> pa.Table:
    """The columns of `nilm score`, and `error`. They are the same whatever the rows hold.

    `between` is called before each item, and may raise to stop the work.
    """
    parts = []
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        some = items[start : start + _ITEMS_AT_ONCE]
        parts.append(_rows(model, some, [_attempt(item, between) for item in some], answers))
    return pa.concat_tables(parts)


def _rows(
    model: Model, items: Sequence[BulkItem], outcomes: Sequence[Signature | str], answers: SiteAnswers | None
) -> pa.Table:
    good = [outcome for outcome in outcomes if isinstance(outcome, Signature)]
    scores = answer_table(
        model,
        [each.wave for each in good],
        [each.frequency_hz for each in good],
        [each.flags or 0 for each in good],
        [answers] * len(good),
    )
    columns = dict(zip(scores.column_names, scores.columns, strict=True))
    columns["flags"] = _spread(
        columns["flags"], [each.flags is not None for each in good], np.arange(len(good))
    )
    answered = [isinstance(outcome, Signature) for outcome in outcomes]
    told_here = {
        **{column: [item.names[column] for item in items] for column in items[0].names},
        "error": [outcome if isinstance(outcome, str) else None for outcome in outcomes],
    }
    return pa.table(
        {name: pa.array(values, pa.string()) for name, values in told_here.items()}
        | {name: _spread(column, answered, np.cumsum(answered) - 1) for name, column in columns.items()}
    )


def _spread(column: pa.ChunkedArray, present: Sequence[bool], places: np.ndarray) -> pa.ChunkedArray:
    """The column's values at `places`, and null where none is `present`."""
    return column.take(pa.array(places, mask=~np.array(present, bool)))


def _attempt(item: BulkItem, first: Callable[[], None]) -> Signature | str:
    first()
    try:
        return item.signature()
    except InputError as error:
        return str(error)


def _capture_signature(
    voltage: pa.ListScalar, current: pa.ListScalar, sample_rate: float | None, mains_frequency: float | None
) -> Signature:
    if sample_rate is None:
        raise InputError("the sample_rate is empty")
    if mains_frequency is not None and np.isnan(mains_frequency):  # as pandas writes an empty cell
        mains_frequency = None
    return signature_of(
        DecodedCapture(samples(voltage, "voltage"), samples(current, "current"), sample_rate, mains_frequency)
    )


def _cycles_signature(
    cycles: pa.ChunkedArray,
    stretch_start_s: np.ndarray,
    frequency_hz: np.ndarray,
    flags: np.ndarray,
    rows: np.ndarray,
) -> Signature:
    rows = rows[np.isfinite(stretch_start_s[rows])]
    if not len(rows):
        raise InputError("no row has a stretch_start_s, so none of these cycles stands for a steady stretch")
    rows = rows[np.argsort(stretch_start_s[rows], kind="stable")]
    if not ((frequency_hz[rows] > _LOWEST_HZ) & (frequency_hz[rows] < _HIGHEST_HZ)).all():
        raise InputError("frequency_hz must be near 50 or 60")
    with np.errstate(over="ignore"):
        waves, frequencies = checked_waves([_wave(cycles[row]) for row in rows], frequency_hz[rows])
    bits = int(np.bitwise_or.reduce(flags[rows].astype(int))) if np.isfinite(flags[rows]).all() else None
    return Signature(*signature(stretch_start_s[rows], waves, frequencies), bits)


def _wave(cell: pa.ListScalar) -> np.ndarray:
    is_pair = cell.is_valid and is_list(cell.type.value_type)
    parts = [samples(part, "cycle") for part in (cell.values[:3] if is_pair else [cell])]
    if list(map(len, parts)) not in ([2 * POINTS], [POINTS, POINTS]):
        raise InputError(f"a cycle must be {POINTS} volts, then {POINTS} amps")
    return np.reshape(parts, (2, POINTS))
