"""What the engine finds, as an array for each column, and from those as `Event`, `Run` and `Energy`."""

import math
from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime, timedelta
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import EPOCH
from nilm_etl.signal import FEATURE_NAMES, describe
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.engine.shares import Shares
from nilm_models.disaggregation.results import ALWAYS_ON, UNKNOWN, Energy, Event, Run

TIME_COLUMNS = ("time", "start", "stop")  # in Unix seconds. NaN is a missing number or time

_REACTIVE = FEATURE_NAMES.index("reactive_power_var")
_AS_THEY_ARE = ("confidence", "inrush_ratio", "settling_time_s", "steepest_change_w_per_s", "settled")

Columns = dict[str, np.ndarray]
Result = TypeVar("Result", Event, Run, Energy)


class RecordingStart(NamedTuple):
    """`timed` is false where the start is made up."""

    name: str | None
    start_s: float
    timed: bool


def event_columns(
    events: np.ndarray,
    namer: Namer,
    channel: str,
    recordings: Sequence[RecordingStart],
    channels: Sequence[str] = (),
) -> Columns:
    """Each event has one of `recordings`. `channels` are the site's, in the order of the bits in `legs`."""
    unix_s, sign, waves = events["time_s"].copy(), np.where(events["on"], 1, -1), events["wave"].copy()
    names, starts_s, timed = np.array(recordings, object).reshape(-1, 3).T
    return {
        "time": np.where(timed.astype(bool), unix_s, np.nan),
        "recording": names,
        "channel": channel_names(events["legs"], channel, channels),
        "offset_s": unix_s - starts_s.astype(float),
        "switch": np.array(["off", "on"], object)[events["on"].astype(int)],
        "delta_power_w": sign * events["power_w"],
        "predicted": np.array(namer.names, object)[events["predicted"]],
        "unknown": events["reason"] != 0,
        "unknown_reason": np.array(namer.reasons, object)[events["reason"]],
        "delta_reactive_var": sign * describe(waves, events["frequency_hz"])[:, _REACTIVE].astype(float),
        **{name: events[name].copy() for name in (*_AS_THEY_ARE, "frequency_hz", "mains_after_w")},
        "unix_s": unix_s,
        "wave": waves,
    }


def run_columns(runs: np.ndarray, namer: Namer, channel: str, channels: Sequence[str] = ()) -> Columns:
    return {
        "channel": channel_names(runs["legs"], channel, channels),
        "appliance": np.array(namer.names, object)[runs["appliance"]],
        "start": runs["start_s"],
        "stop": runs["stop_s"],
        **{name: runs[name] for name in ("energy_wh", "start_seen", "stop_seen")},
    }


def channel_names(legs: np.ndarray, channel: str, channels: Sequence[str]) -> np.ndarray:
    """A load across channels has all their names, as in "L1+L2"."""
    names = np.full(len(legs), channel, object)
    for bits in set(legs.tolist()) - {0}:
        names[legs == bits] = "+".join(name for leg, name in enumerate(channels) if bits >> leg & 1)
    return names


def merged(parts: Sequence[Columns], order_by: str | None = None) -> Columns:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if order_by is None:
        return columns
    order = np.argsort(columns[order_by], kind="stable")
    return {name: values[order] for name, values in columns.items()}


def as_results(kind: type[Result], columns: Columns, site: str | None) -> list[Result]:
    values = [
        repeat(site) if one.name == "site" else _values(one.name, columns[one.name]) for one in fields(kind)
    ]
    return [kind(*row) for row in zip(*values, strict=False)]


def as_time(unix_s: float) -> datetime:
    return EPOCH + timedelta(seconds=unix_s)


def unix_s(time: datetime) -> float:
    if time.tzinfo is None:
        raise InputError(f"The start time {time} needs a time zone, such as tzinfo=datetime.UTC.")
    return time.timestamp()


def energy_columns(circuits: Sequence[Shares], interval_s: int) -> Columns:
    """The circuits' sum: a row for each recorded interval and each name that has energy in it.

    The floor and the unknown rest always have rows. `recorded_s` is that of the circuit that has most.
    """
    names = sorted({name for shares in circuits for name in shares.energy_wh})
    first_s = min((shares.first_s for shares in circuits), default=0)
    starts = [(shares.first_s - first_s) // interval_s for shares in circuits]
    count = max((start + len(one.recorded_s) for start, one in zip(starts, circuits, strict=True)), default=0)
    recorded_s, energy_wh = np.zeros(count), np.zeros((count, len(names)))
    for start, shares in zip(starts, circuits, strict=True):
        span = slice(start, start + len(shares.recorded_s))
        recorded_s[span] = np.maximum(recorded_s[span], shares.recorded_s)
        for name, values in shares.energy_wh.items():
            energy_wh[span, names.index(name)] += values
    always = np.array([name in (ALWAYS_ON, UNKNOWN) for name in names], bool)
    intervals, appliances = np.nonzero(((energy_wh != 0) | always) & (recorded_s > 1e-9)[:, None])
    return {
        "time": first_s + float(interval_s) * intervals,
        "appliance": np.array(names, object)[appliances],
        "energy_wh": energy_wh[intervals, appliances],
        "recorded_s": recorded_s[intervals],
    }


def totals_wh(energy: Columns) -> dict[str, float]:
    names = energy["appliance"]
    return {name: float(energy["energy_wh"][names == name].sum()) for name in sorted(set(names))}


def add_up(totals: dict[str, float], more: dict[str, float]) -> None:
    for name, amount in more.items():
        totals[name] = totals.get(name, 0.0) + amount


def _values(name: str, column: np.ndarray) -> list[Any]:
    if column.ndim > 1:
        return list(column)
    if column.dtype != float:
        return column.tolist()
    convert = as_time if name in TIME_COLUMNS else float
    return [None if math.isnan(value) else convert(value) for value in column.tolist()]
