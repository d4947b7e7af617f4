"""One home's mains, split into parts that add up to it."""

from dataclasses import replace

import numpy as np

from nilm_etl.core.wording import in_words
from nilm_etl.homes import Home
from nilm_etl.homes.series import MeterPower
from nilm_etl.parsing.dates import DAY_S
from nilm_models.disaggregation.results import ALWAYS_ON, GENERATION, UNKNOWN
from nilm_models.model.readings import ReadingsModel
from nilm_models.readings.estimation import estimate

_FLOOR_SHARE = 0.02  # of a day's readings may lie below its floor: half an hour of power cut or dropouts
_WHOLE_DAY_S = 18 * 3600
_COARSEST_FLOOR_S = 3 * 3600  # no longer reading is of the floor alone
_EXPORT_W = 20.0  # less than this below zero is a meter's offset


def split_power(model: ReadingsModel, home: Home, interval_s: float = 60) -> Home:
    """Estimate the power of each appliance in a home's mains.

    Readings are averaged to the nearest of the model's intervals that they can serve. If they are too coarse
    for all, no appliance is named. `model.context_s` gives the readings that bear on a day's result.

    Parameters
    ----------
    model : ReadingsModel
        From `load_readings_model`.
    home : Home
        Its sub-meters, if it has any, are not looked at.
    interval_s : float
        The seconds of each row of the result.

    Returns
    -------
    Home
        On a regular grid, with NaN in gaps. Its `appliances_w` add up to its `mains_w`. They are those that
        can be seen at the readings' interval, `always_on`, `unknown` and, if the mains is ever negative,
        `generation`, which alone is negative. Its `notes` say what could not be seen.
    """
    home = replace(home, appliances_w={})
    result, resolution = home.on_grid(interval_s), model.resolution_for(home.interval_s)
    # The floor and the exports are judged on the readings that the networks see, whatever `interval_s` is.
    own_s = resolution.interval_s if resolution else home.interval_s
    edges_s, first = home.sharp_edges_s(own_s)
    is_round = np.array_equal(edges_s, (first + np.arange(len(edges_s))) * own_s)
    own = result if is_round and own_s == interval_s else home.between(edges_s, own_s)
    parts = {}
    if resolution and resolution.appliances:
        estimates = estimate(model, resolution, own.mains_w, first)
        parts = {name: estimates[name] for name in resolution.appliances}
    floor_w, exporting = _daily_floor(own)
    parts = _balanced(own.mains_w, parts, floor_w, exporting)
    if own is not result:
        nested = is_round and interval_s % own_s == 0
        parts = _on_grid_of(result, own, parts, None if nested else np.diff(edges_s))
    return replace(result, appliances_w=parts, notes=[*home.notes, *_unseen(model, home)])


def _daily_floor(home: Home) -> tuple[np.ndarray, np.ndarray]:
    """For each reading, the floor of its UTC day, and whether the home exports on that day or beside it."""
    mains_w, days = home.mains_w, (home.start_s // DAY_S).astype(int)
    exports = np.unique(days[mains_w < -_EXPORT_W])
    exporting = np.isin(days, np.concatenate([exports - 1, exports, exports + 1]))
    floor_w, read = np.zeros(len(mains_w), np.float32), np.flatnonzero(~np.isnan(mains_w))
    read_days = days[read]
    for day in np.unique(read_days) if home.interval_s <= _COARSEST_FLOOR_S else ():
        before, first, stop, after = read_days.searchsorted(day + np.arange(-1, 3))
        # A few hours, such as the evening on which a file begins, may never come down to the floor.
        is_whole = (stop - first) * home.interval_s > _WHOLE_DAY_S
        rows, watts = read[first:stop], mains_w[read[first:stop] if is_whole else read[before:after]]
        if exporting[rows[0]]:  # the sun takes the mains through zero, so the floor shows only at night
            floor_w[rows] = _steadiest_level(watts[watts > 0])
        else:
            rank = int(_FLOOR_SHARE * len(watts))
            floor_w[rows] = max(np.partition(watts, rank)[rank], 0)
    return floor_w, exporting


def _steadiest_level(watts: np.ndarray) -> float:
    """The lowest level at which the readings crowd: the start of the narrowest tenth of their lower half."""
    lower = np.sort(watts)[: -(-len(watts) // 2)]
    width = len(lower) // 5
    return float(lower[(lower[width:] - lower[: len(lower) - width]).argmin()]) if len(lower) else 0.0


def _balanced(
    mains_w: np.ndarray, parts: dict[str, np.ndarray], floor_w: np.ndarray, exporting: np.ndarray
) -> dict[str, np.ndarray]:
    """Appliances share the mains above its floor, or exceed it under export. The rest is unknown."""
    drawn_w = mains_w.clip(0)
    floor_w = np.where(exporting, floor_w + 0 * mains_w, np.minimum(floor_w, drawn_w))
    named_w = sum(parts.values(), np.zeros_like(mains_w))
    share = np.where(exporting, 1, np.minimum((drawn_w - floor_w) / np.maximum(named_w, 1e-6), 1))
    parts = {name: watts * share for name, watts in parts.items()} | {ALWAYS_ON: floor_w}
    rest_w = mains_w - sum(parts.values())
    parts[UNKNOWN] = rest_w.clip(0)
    if exporting.any() or (mains_w < 0).any():
        parts[GENERATION] = np.minimum(rest_w, 0)
    return parts


def _on_grid_of(
    result: Home, own: Home, parts: dict[str, np.ndarray], lengths_s: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Means over the result's rows.

    Where those cut the rows of `own`, give the lengths of these. The parts then shrink to fit the mains.
    """
    read, start_s = ~np.isnan(own.mains_w), result.start_s
    spells = own.start_s[read], (own.duration_s if lengths_s is None else lengths_s)[read]
    moved = {
        name: MeterPower(*spells, watts[read]).over(start_s, start_s + result.interval_s)[0]
        + 0 * result.mains_w
        for name, watts in parts.items()
    }
    # Sums over a long series round, so a part that is off could come out just beside zero.
    moved = {name: np.minimum(it, 0) if name == GENERATION else it.clip(0) for name, it in moved.items()}
    if lengths_s is None:
        return moved
    exporting = moved.pop(GENERATION, np.zeros(len(start_s))) < 0
    floor_w, _ = moved.pop(ALWAYS_ON), moved.pop(UNKNOWN)
    return _balanced(result.mains_w, moved, floor_w, exporting)


def _unseen(model: ReadingsModel, home: Home) -> list[str]:
    resolution = model.resolution_for(home.interval_s)
    known = dict.fromkeys(name for it in model.description.resolutions for name in it.on_w)
    unseen = [name for name in known if not resolution or name not in resolution.appliances]
    every = in_words(round(home.interval_s, 1))
    note = f"Not reported, as the model cannot see them in a reading every {every}: {', '.join(unseen)}."
    return [note] if unseen else []
