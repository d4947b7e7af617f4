"""What a circuit has shown of its loads. A site's other runs of a current are more evidence than one step."""

import numpy as np

from nilm_etl.core.jit import copy_record, scanning_helper
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.book import REMEMBERED_LOADS, SIGNATURE_ORDERS, Book, Record
from nilm_models.disaggregation.engine.switchings import HALF, distance

LARGE_W = 500.0  # a step of this size is measured well, and may be that of a charger or an inverter

_ANGLES = np.outer(SIGNATURE_ORDERS, 2 * np.pi * np.arange(POINTS) / POINTS)
_BASIS = np.concatenate([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32) / POINTS

_SAME_LOAD, _NOISE_W = 0.15, 6.0  # a relative distance, and what the base adds to it
_MOST_DOUBTED = 12  # times a load's trusted steps. If the model doubts more, those were its mistakes
_MOST_AVERAGED = 10  # steps, so that a signature follows the seasons
_RUN_WEIGHT, _SMALL_W = 0.3, 100.0  # of the latest run, in whether a load varies
_SAME_STAGE = 4.0  # times the power, within which an appliance's loads vary alike
_SURE = 0.95  # a guess that is good enough to say whether a part varies
_LEAST_STAGED, _USUALLY = 2, 0.6  # starts of a load as a stage: their count, and their share
_LEAST_ALONE = 0.25  # of a unit's starts. A stage seems to start alone only when an earlier step was missed


@scanning_helper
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
        place, seen.predicted, seen.power_w = stalest, step.predicted, step.power_w
        copy_record(seen, book.loads[place])
        seen.predicted, seen.power_w = 0, 0.0
    if place >= 0:
        _count(book.loads[place], step, seen.signature)
    return place


@scanning_helper
def note_start(load: Record, is_alone: bool) -> bool:
    """Count a start with or without another run of its name, and say whether the load is a unit."""
    load.alone += is_alone
    load.accompanied += not is_alone
    return load.alone >= _LEAST_ALONE * (load.alone + load.accompanied)


@scanning_helper
def name_as_usual_stage(load: Record, step: Record) -> bool:
    """A heater that has mostly been one appliance's stage is so again, even if that run has been lost."""
    is_usual = load.staged >= max(_LEAST_STAGED, _USUALLY * (load.alone + load.accompanied))
    is_usual &= step.reason == 0 and step.confidence < 1  # the site's answers stand
    step.predicted = load.appliance if is_usual else step.predicted
    return is_usual


@scanning_helper
def varies(book: Book, part: Record) -> bool:
    """Whether its appliance has lately changed its power while on."""
    return varying(book, part) > 0


@scanning_helper
def varying(book: Book, part: Record) -> float:
    """Above 0 if its appliance varies, below if it is steady, and 0 if that is not known."""
    least = most = 0.0
    for load in book.loads:
        if _is_of(load, part):
            least, most = min(least, load.varying), max(most, load.varying)
    # A small load is easily mistaken, so it takes two runs.
    return most if most > max(-least, 1.1 * _RUN_WEIGHT * (part.power_w < _SMALL_W)) else least


@scanning_helper
def may_vary(book: Book, part: Record) -> bool:
    """A large load is not taken for steady until it has been."""
    known = varying(book, part)
    return known > 0 or (known == 0 and part.power_w > LARGE_W)


@scanning_helper
def is_drum(book: Book, part: Record) -> bool:
    """A small load that varies may do so in jerks, which pass for steps."""
    return part.power_w < LARGE_W and varies(book, part)


@scanning_helper
def _is_of(load: Record, part: Record) -> bool:
    """A washer's drum varies, and its heater does not."""
    is_near = part.power_w < _SAME_STAGE * load.power_w and load.power_w < _SAME_STAGE * part.power_w
    return load.predicted == part.predicted and is_near and (part.reason == 0 or part.confidence > _SURE)


@scanning_helper
def is_masked(book: Book, part: Record) -> bool:
    """Another open part varies by as much as this one draws."""
    for other in book.open[: book.state[0].open]:
        if other.start_s != part.start_s and 2 * other.power_w > part.power_w and varies(book, other):
            return True
    return False


@scanning_helper
def note_varying(book: Book, part: Record, has_varied: bool) -> None:
    """A steady load seems to vary when a step beside it is missed, so no one run decides."""
    for load in book.loads:
        if _is_of(load, part):
            load.varying += _RUN_WEIGHT * ((1 if has_varied else -1) - load.varying)


@scanning_helper
def _kept_until_s(load: Record) -> float:
    """Each sighting is worth an hour, so that odd steps do not push out the daily loads, nor the large."""
    return load.seen_s + 3600 * (24 if load.power_w > LARGE_W else min(load.trusted + load.doubted, 24))


@scanning_helper
def _count(load: Record, step: Record, signature: np.ndarray) -> None:
    load.trusted += step.reason == 0
    load.doubted += step.reason != 0
    load.seen_s, weight = step.time_s, 1 / min(load.trusted + load.doubted, _MOST_AVERAGED)
    for row in range(len(signature)):
        load.signature[row] += weight * (signature[row] - load.signature[row])
    # One leg of a 240 V load may draw what a kettle does.
    if step.reason not in (0, HALF) and not step.legs and load.doubted <= _MOST_DOUBTED * load.trusted:
        step.reason = 0
