"""Measurements as the lake stores them, and as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.core.times import UTC_TIME
from nilm_etl.mains.compression import shuffled, unshuffled
from nilm_etl.mains.edges import Edge
from nilm_etl.mains.steps import STEP, joined

VERSION = 1  # these rows outlive the samples, so every earlier version must stay readable
HARMONIC_ORDERS = (1, 3, 5)

_FLOATS = pa.list_(pa.float32())
SCHEMA = pa.schema(
    {
        "version": pa.int16(),
        "channel": pa.string(),
        "start": UTC_TIME,
        "stop": UTC_TIME,
        "offset_s": pa.float64(),
        "duration_s": pa.float64(),
        "timezone": pa.string(),
        "supply": pa.string(),
        "current_scale": pa.float64(),
        "problem": pa.string(),
        "crossing_s": pa.float64(),
        "frequency_hz": pa.float64(),
        "unbroken_s": pa.list_(pa.float64()),
        "recorded_s": _FLOATS,
        "clipped_s": _FLOATS,
        "power_w": _FLOATS,
        "reactive_var": _FLOATS,
        "v_rms": _FLOATS,
        "i_rms": _FLOATS,
        "harmonics": _FLOATS,
        "steps": pa.binary(),
        "head": pa.binary(),
        "tail": pa.binary(),
    }
)

_UNREAD: Any = None


@dataclass(eq=False)
class Measurement:
    """One channel of an hour of a recording, with the sensor's own sign. What was not read is None.

    Attributes
    ----------
    site, recording, recording_key, channel : str or None
        Where it was measured.
    start_s, stop_s : float or None
        Unix seconds; None if the recording has no start time.
    offset_s, duration_s : float
        Its start within the recording, and its length. The other times count from the recording's start too.
    timezone, supply : str or None
        As the source states them.
    current_scale : float or None
        As the source states it. It has been applied.
    problem : str or None
        Why the channel has no mains here.
    crossing_s, frequency_hz : float or None
        A rising zero of the voltage, and the frequency there.
    unbroken_s : numpy.ndarray
        A start and a stop for each span in which no gap is longer than 5 s.
    recorded_s, clipped_s : numpy.ndarray
        For each second from `first_second`, how much of it has sound cycles, and how much clipped ones.
    power_w, reactive_var, v_rms, i_rms : numpy.ndarray
        For each second. The reactive power is that of one cycle's fundamental or, for a clamp that shares its
        voltage with others, the mean. Where there is no sound cycle the powers are 0, and the RMS values
        are those of the raw samples, or NaN.
    harmonics : numpy.ndarray
        For each minute from `first_second`, the complex RMS amps of orders 1, 3 and 5; NaN without cycles.
    steps : numpy.ndarray
        Records of the type `nilm_etl.mains.steps.STEP`.
    resumptions : numpy.ndarray
        The same, with no cycles before: the wave after each gap. They are stored after the steps.
    head, tail : nilm_etl.mains.edges.Edge or None
        The cycles at the recording's ends, in its first and last hour.
    """

    site: str | None = None
    recording: str | None = None
    recording_key: str | None = None
    channel: str = _UNREAD
    start_s: float | None = None
    stop_s: float | None = None
    offset_s: float = _UNREAD
    duration_s: float = _UNREAD
    timezone: str | None = None
    supply: str | None = None
    current_scale: float | None = None
    problem: str | None = None
    crossing_s: float | None = None
    frequency_hz: float | None = None
    unbroken_s: np.ndarray = _UNREAD
    recorded_s: np.ndarray = _UNREAD
    clipped_s: np.ndarray = _UNREAD
    power_w: np.ndarray = _UNREAD
    reactive_var: np.ndarray = _UNREAD
    v_rms: np.ndarray = _UNREAD
    i_rms: np.ndarray = _UNREAD
    harmonics: np.ndarray = _UNREAD
    steps: np.ndarray = _UNREAD
    resumptions: np.ndarray = _UNREAD
    head: Edge | None = None
    tail: Edge | None = None

    @property
    def first_second(self) -> int:
        """The Unix second of the series' first values, or without a start time the recording's own second."""
        return int((self.offset_s if self.start_s is None else self.start_s) // 1)


def encode(measurements: Sequence[Measurement]) -> pa.Table:
    return pa.Table.from_pylist([_row(measurement) for measurement in measurements], SCHEMA)


def decode(rows: pa.Table) -> list[Measurement]:
    """Turn stored measurements into arrays.

    Parameters
    ----------
    rows : pyarrow.Table
        Any of the columns of `SCHEMA`, with `site` and `recording` if they are known. Others are ignored.

    Returns
    -------
    list of Measurement
        One for each row, in order.

    Raises
    ------
    InputError
        If a later release wrote them.
    """
    if "version" in rows.column_names and max(rows["version"].to_pylist(), default=0) > VERSION:
        raise InputError("a later release measured this mains: upgrade to read it")
    names = [
        name
        for name in ("site", "recording", "recording_key", *SCHEMA.names[1:])
        if name in rows.column_names
    ]
    fields = [f"{name}_s" if name in ("start", "stop") else name for name in names]
    columns = [_values(name, rows[name]) for name in names]
    found = [Measurement(**dict(zip(fields, values, strict=True))) for values in zip(*columns, strict=True)]
    for row in found if "steps" in names else ():
        count = np.count_nonzero(row.steps["before_cycles"])
        row.steps, row.resumptions = row.steps[:count], row.steps[count:]
    return found


def _row(measurement: Measurement) -> dict[str, Any]:
    start_s, stop_s, head, tail = measurement.start_s, measurement.stop_s, measurement.head, measurement.tail
    return vars(measurement) | {
        "version": VERSION,
        "start": start_s and round(start_s * 1e6),
        "stop": stop_s and round(stop_s * 1e6),
        "unbroken_s": measurement.unbroken_s.ravel(),
        "harmonics": measurement.harmonics.astype(np.complex64).view(np.float32).ravel(),
        "steps": shuffled(
            joined([steps for steps in (measurement.steps, measurement.resumptions) if steps is not None]), 2
        ),
        "head": head and head.packed,
        "tail": tail and tail.packed,
    }


def _values(name: str, column: pa.ChunkedArray) -> list[Any]:
    if name in ("start", "stop"):
        return [micro and micro / 1e6 for micro in column.cast(pa.int64()).to_pylist()]
    if name == "steps":
        return [unshuffled(packed, STEP, 2) for packed in column.to_pylist()]
    if name in ("head", "tail"):
        return [packed and Edge(packed) for packed in column.to_pylist()]
    if not pa.types.is_list(column.type):
        return column.to_pylist()
    arrays = [array for chunk in column.chunks for array in _arrays(chunk)]
    if name == "harmonics":
        return [array.view(np.complex64).reshape(-1, len(HARMONIC_ORDERS)) for array in arrays]
    return [array.reshape(-1, 2) for array in arrays] if name == "unbroken_s" else arrays


def _arrays(lists: pa.ListArray) -> list[np.ndarray]:
    values, offsets = lists.values.to_numpy(), lists.offsets.to_pylist()
    return [values[offsets[row] : offsets[row + 1]] for row in range(len(lists))]
