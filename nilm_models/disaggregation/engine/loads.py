"""What a circuit has shown of its loads. A site's other runs of a current are more evidence than one step."""

import numpy as np

from nilm_etl.core.jit import scanning_kernel
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.booking import REMEMBERED_LOADS, SIGNATURE_ORDERS, Book, Record
from nilm_models.disaggregation.engine.switchings import HALF, distance

_ANGLES = np.outer(SIGNATURE_ORDERS, 2 * np.pi * np.arange(POINTS) / POINTS)
_BASIS = np.concatenate([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32) / POINTS

_SAME_LOAD, _NOISE_W = 0.15, 6.0  # a relative distance, and what the base adds to it
_MOST_DOUBTED = 12  # times a load's trusted steps. If the model doubts more, those were its mistakes
_MOST_AVERAGED = 10  # steps, so that a signature follows the seasons
_LEAST_ALONE = 0.25  # of a unit's starts. A stage seems to start alone only when an earlier step was missed


@scanning_kernel
def recognise(book: Book, step: Record) -> int:
    """The place of the step's load in `book.loads`, or -1. A doubted step of a well-known load is trusted."""
    seen = book.loads[REMEMBERED_LOADS]
    for row in range(len(_BASIS)):
        total = np.float32(0)
        for point in range(POINTS):
            total += _BASIS[row, point] * step.wave[1, point]
        seen.signature[row] = total
    place, nearest, stalest = -1, _SAME_LOAD + _NOISE_W / max(abs(step.power_w), 4 * _NOISE_W), 0
    for index, load in enumerate(book.loads[:REMEMBERED_LOADS]):
        stalest = index if _kept_until_s(load) < _kept_until_s(book.loads[stalest]) else stalest
        if load.trusted and load.predicted == step.predicted:
            apart = distance(load.signature, seen.signature)
            if apart < nearest:
                place, nearest = index, apart
    if place < 0 and step.reason == 0:
        place, seen.predicted = stalest, step.predicted
        book.loads[place] = seen
        seen.predicted = 0
    if place >= 0:
        _count(book.loads[place], step, seen.signature)
    return place


@scanning_kernel
def note_start(load: Record, is_alone: bool) -> bool:
    """Count a start with or without another run of its name, and say whether the load is a unit."""
    load.alone += is_alone
    load.accompanied += not is_alone
    return load.alone >= _LEAST_ALONE * (load.alone + load.accompanied)


@scanning_kernel
def varies(book: Book, part: Record) -> bool:
    """Whether its appliance has been seen to change its power while on."""
    found = False
    for load in book.loads:
        found |= load.varies and load.predicted == part.predicted
    return found and part.reason == 0


@scanning_kernel
def is_masked(book: Book, part: Record) -> bool:
    """Another open part varies by as much as this one draws."""
    for other in book.open[: book.state[0].open]:
        if other.start_s != part.start_s and 2 * other.power_w > part.power_w and varies(book, other):
            return True
    return False


@scanning_kernel
def note_varying(book: Book, part: Record) -> None:
    for load in book.loads:
        load.varies |= load.trusted > 0 and load.predicted == part.predicted and part.reason == 0


@scanning_kernel
def _kept_until_s(load: Record) -> float:
    """Each sighting is worth an hour, so that odd steps do not push out the daily loads."""
    return load.seen_s + 3600 * min(load.trusted + load.doubted, 24)


@scanning_kernel
def _count(load: Record, step: Record, signature: np.ndarray) -> None:
    load.trusted += step.reason == 0
    load.doubted += step.reason != 0
    load.seen_s, weight = step.time_s, 1 / min(load.trusted + load.doubted, _MOST_AVERAGED)
    for row in range(len(signature)):
        load.signature[row] += weight * (signature[row] - load.signature[row])
    # One leg of a 240 V load may draw what a kettle does.
    if step.reason not in (0, HALF) and not step.legs and load.doubted <= _MOST_DOUBTED * load.trusted:
        step.reason = 0
