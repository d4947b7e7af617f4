"""A load across two legs or three phases shows in each of them. Here its parts are made one.

Each leg keeps its own book, in which its part is paired and booked under the name of the whole. Only the
events and the runs are then joined.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nilm_models.disaggregation.engine.book import Book
from nilm_models.disaggregation.engine.naming import Namer
from nilm_models.disaggregation.engine.spanning import SpanningLoad, Wiring, spanning_loads, unmatched_halves
from nilm_models.disaggregation.engine.switchings import NAME, SWITCHING

_MOST_LEGS = 62  # a bit for each
_NAME_FIELDS = [*(NAME.names or ()), "runner_up", "possible", "follows_run"]


def name_legs(found: Sequence[np.ndarray], namer: Namer, wiring: Wiring | None = None) -> np.ndarray:
    """Name each channel's switchings in place, and return those of the loads across channels.

    Their parts get `legs`, `across`, the whole's name, and one time.
    """
    if len(found) == 1:
        namer.name(found[0])
        return np.zeros(0, SWITCHING)
    wiring, legs = wiring or Wiring(), found if len(found) <= _MOST_LEGS else []
    loads = list(spanning_loads(legs, wiring)) if legs else []
    across = np.array([_join(load, row) for row, load in enumerate(loads)], SWITCHING)
    alone = [own["legs"] == 0 for own in found]
    named = np.concatenate(
        [*(own[rows] for own, rows in zip(found, alone, strict=True)), across], dtype=SWITCHING
    )
    namer.name(named)
    bounds = np.cumsum([0, *map(np.count_nonzero, alone)])
    across = named[bounds[-1] :]
    for own, rows, (first, stop) in zip(found, alone, pairwise(bounds), strict=True):
        own[rows] = named[first:stop]
        for name in _NAME_FIELDS:
            own[name][~rows] = across[name][own["across"][~rows]]
    for own, rows in zip(legs, unmatched_halves(legs, wiring), strict=True):
        namer.doubt_halves(own, rows)
    return across


def share_names(
    found: Sequence[np.ndarray],
    paired: Sequence[tuple[Book, np.ndarray]],
    across: np.ndarray,
    *,
    only_doubted: bool = False,
) -> list[int]:
    """Hand on what one leg's book and events know, and return the legs that must be paired again with it.

    A dryer's heater is known for one only on the leg that also carries its motor. Where legs differ, one on
    which the step ends a run knows better than one on which it only turns some run down.
    """
    known, ends_run = across.copy(), np.zeros(len(across), bool)
    for book, events in paired:
        parts = events[(events["legs"] != 0) & (events["reason"] == 0)]
        first, ended = across[parts["across"]], book.ended[: book.state["ended"][0]]
        is_renamed = (first["reason"] != 0) | (
            (parts["predicted"] != first["predicted"]) & (not only_doubted)
        )
        renamed = parts[is_renamed & ~ends_run[parts["across"]]]
        for name in _NAME_FIELDS:
            known[name][renamed["across"]] = renamed[name]
        known["follows_run"][renamed["across"]] = False
        ends_run[renamed["across"]] = np.isin(renamed["time_s"], ended["stop_s"])
    is_changed, again = (
        (known["predicted"] != across["predicted"]) | (known["reason"] != across["reason"]),
        [],
    )
    for leg, (switchings, (_, events)) in enumerate(zip(found, paired, strict=True)):
        parts = events[events["legs"] != 0]
        differs = (parts["predicted"] != known["predicted"][parts["across"]]) | (parts["reason"] != 0)
        differing = parts["across"][differs & is_changed[parts["across"]]]
        rows = np.flatnonzero((switchings["legs"] != 0) & np.isin(switchings["across"], differing))
        for name in _NAME_FIELDS:
            switchings[name][rows] = known[name][switchings["across"][rows]]
        again += [leg] * bool(len(rows))
    return again


def whole_events(events: np.ndarray, leg: int, across: np.ndarray) -> np.ndarray:
    """One channel's events. The first leg of a load has its whole event, and the others have none."""
    if not events["legs"].any():
        return events
    events = events[is_first_leg(events["legs"], leg)]
    for row in np.flatnonzero(events["legs"]):
        part, whole = events[row], across[events["across"][row]].copy()
        for name in _NAME_FIELDS:  # pairing may have given it the name of its run
            whole[name] = part[name]
        events[row] = whole
    return events


def whole_runs(ended: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each channel's ended runs, with the parts of a run across channels joined on the first of them."""
    if not any(runs["legs"].any() for runs in ended):
        return list(ended)
    runs, legs = np.concatenate(ended), np.repeat(np.arange(len(ended)), [len(one) for one in ended])
    kept, spanning = np.ones(len(runs), bool), np.flatnonzero(runs["legs"])
    under_way: list[list[int]] = []
    for row in spanning[np.lexsort((-runs["stop_s"][spanning], runs["start_s"][spanning]))]:
        part = runs[row]
        under_way = [rows for rows in under_way if runs["stop_s"][rows[0]] > part["start_s"]]
        fits = [_fit(runs[rows], legs[rows], part, legs[row]) for rows in under_way]
        if not any(fits):
            under_way.append([row])
            continue
        rows = under_way[int(np.argmax(fits))]
        _add_run(runs[rows[0]], part)
        rows.append(row)
        kept[row] = False
    legs[spanning] = [(int(bits) & -int(bits)).bit_length() - 1 for bits in runs["legs"][spanning]]
    return [runs[kept & (legs == leg)] for leg in range(len(ended))]


def is_first_leg(legs: np.ndarray, leg: int) -> np.ndarray:
    """Whether this channel is the one that reports each switching or run that it has a part in."""
    return legs & ((1 << min(leg, _MOST_LEGS)) - 1) == 0


def _fit(parts: np.ndarray, their_legs: np.ndarray, part: np.void, leg: int) -> int:
    """2 if they share a switching, 1 if `part` is a stage of their run, and else 0."""
    is_beside = (their_legs == leg) & (parts["stop_s"] > part["start_s"])
    if parts["legs"][0] != part["legs"] or is_beside.any():
        return 0
    if np.any((parts["start_s"] == part["start_s"]) | (parts["stop_s"] == part["stop_s"])):
        return 2
    return int(parts["appliance"][0] == part["appliance"] and parts["stop_s"][0] > part["stop_s"])


def _add_run(whole: np.void, part: np.void) -> None:
    whole["energy_wh"] += part["energy_wh"]
    if part["stop_s"] > whole["stop_s"]:
        whole["stop_s"], whole["stop_seen"] = part["stop_s"], part["stop_seen"]


def _join(load: SpanningLoad, row: int) -> np.void:
    steps = [part.step for part in load.parts]
    whole = max(steps, key=lambda step: step["power_w"]).copy()  # a motor's inrush shows on the larger leg
    time_s = min(step["time_s"] for step in steps)
    for step in (*steps, whole):
        step["time_s"], step["legs"], step["across"] = time_s, sum(1 << part.leg for part in load.parts), row
    for name in ("power_w", "mains_after_w", "steepest_change_w_per_s"):
        whole[name] = sum(step[name] for step in steps)
    for name in ("settled", "nameable"):
        whole[name] = all(step[name] for step in steps)
    whole["wave"] = load.wave
    return whole
