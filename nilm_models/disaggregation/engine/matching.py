"""Which open parts an off step ends, or turns down."""

import numpy as np

from nilm_etl.core.jit import scanning_helper
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.book import Book, Record
from nilm_models.disaggregation.engine.booking import open_w
from nilm_models.disaggregation.engine.loads import LARGE_W, may_vary, varies
from nilm_models.disaggregation.engine.runs import ALIKE
from nilm_models.disaggregation.engine.switchings import HALF, distance, likeness, unlikeness
from nilm_models.disaggregation.engine.watching import is_doubted

_COMBINED_PARTS = 12  # the latest, among which two or three may go off together
_ALIKE_TOGETHER = 0.15  # a relative distance between currents
_ALIKE_IN_STAGES = 0.35  # where a doubted stage may hold another load that came on with it
# What each of these is worth, as such a distance.
_NAMESAKE, _EACH_PART, _DOUBTED, _RESIZED = 0.15, 0.08, 0.03, 0.1
_OTHER_LEGS = 0.3  # and that only one of a part and a step lies across legs
_SURE, _SMALL_W = 0.95, 100.0  # small loads are often missed, so two sure names of theirs are two loads
_NOISE_W = 15.0  # which is a large share of a small step
_SAME_SHAPE = 0.95  # the likeness of one load's currents at two powers
_LEAST_REST_W, _LEAST_REST_SHARE = 25.0, 0.025  # of a part, for what its off step leaves to be a load
_MAINS_SHARE = 0.06  # and of the rest of the mains, which wanders
_EXPLAINED = 0.35  # of a difference in power, which may be left over once the mains has explained it

Chosen = tuple[int, int, int]  # places of open parts, or -1. The latest is first: ending it moves no other


@scanning_helper
def is_another(part: Record, step: Record) -> bool:
    """Both have trusted names, and they differ."""
    return part.reason == 0 and step.reason == 0 and part.predicted != step.predicted


@scanning_helper
def is_surely_another(part: Record, step: Record) -> bool:
    is_sure = min(part.confidence, step.confidence) > _SURE and part.power_w < _SMALL_W
    return is_sure and is_another(part, step)


@scanning_helper
def ended_by(book: Book, step: Record) -> Chosen:
    """The part, or the two or three, that this step ends. Of parts alike, the latest."""
    parts, best, least = book.open[: book.state[0].open], (-1, -1, -1), np.inf
    allowed = ALIKE + _NOISE_W / max(abs(step.power_w), 4 * _NOISE_W)
    for index in range(len(parts) - 1, -1, -1):
        part = parts[index]
        if is_surely_another(part, step):
            continue
        apart, bonus = distance(part.amps, step.wave[1]), _NAMESAKE * (part.predicted == step.predicted)
        apart = min(apart if apart <= allowed + bonus else np.inf, _resized_distance(book, part, step))
        cost = apart + _cost(part, step) - bonus
        if cost < least:
            least, best = cost, (index, -1, -1)
    if least > _EACH_PART:
        together, cost = _together(parts, step, book.open[-1].amps)
        if cost < least:
            best = together
    return best


@scanning_helper
def with_hidden(book: Book, step: Record, ending: Chosen) -> Chosen:
    """A small part hardly changes a large step's shape. It ends too if the mains has no room left for it."""
    state, total_w, hidden = book.state[0], 0.0, -1
    if ending[0] < 0 or ending[2] >= 0 or state.first_export_s < step.time_s:
        return ending
    for index in ending:
        total_w += book.open[index].power_w * (index >= 0)
    lack_w, least = state.floor_w + open_w(book) - total_w - step.mains_after_w, _EXPLAINED
    for index, part in enumerate(book.open[: state.open]):
        misfit = abs(lack_w / max(part.power_w, 1.0) - 1)
        is_clear = _LEAST_REST_SHARE * step.mains_after_w < part.power_w / 2 < step.power_w - total_w
        if index != ending[0] and index != ending[1] and is_clear and misfit < least:
            hidden, least = index, misfit
    first, last = max(ending[0], hidden), min(ending[1], hidden)
    return first, ending[0] + ending[1] + hidden - first - last, last


@scanning_helper
def leaves_rest(book: Book, part: Record, step: Record) -> bool:
    """Whether a smaller load came on with the part and stays on, or the part has only warmed up."""
    rest_w, drift_w = part.power_w - step.power_w, _drift_w(book, part, step)
    if rest_w < _LEAST_REST_W or not part.start_seen:
        return False
    is_less_sure = is_another(part, step) and step.confidence < part.confidence
    if is_less_sure and rest_w > _LEAST_REST_SHARE * part.power_w:
        return True  # what goes off lacks something that made the whole recognisable
    if abs(drift_w + rest_w) < 0.5 * rest_w:
        return False
    unlike_w = part.power_w * unlikeness(part.amps, step.wave[1])
    if unlike_w > _LEAST_REST_W + _LEAST_REST_SHARE * part.power_w:
        return rest_w < 0.5 * part.power_w and not varies(book, part)
    return abs(drift_w) < _EXPLAINED * rest_w and rest_w > _MAINS_SHARE * step.mains_after_w


@scanning_helper
def likeliest_to_hold(book: Book, step: Record) -> int:
    """The larger part that the step would best be a share of: a namesake first. Or -1."""
    best, chosen = (False, -np.inf), -1
    for index, part in enumerate(book.open[: book.state[0].open]):
        fit = likeness(part.amps, step.wave[1]) * step.power_w / max(part.power_w, 1e-9)
        rank = step.reason == 0 and part.predicted == step.predicted, fit
        if part.power_w > step.power_w and rank > best:
            best, chosen = rank, index
    return chosen


@scanning_helper
def _drift_w(book: Book, part: Record, step: Record) -> float:
    """How far the mains had moved without a step, from the part's start until just before this one."""
    return step.mains_after_w + step.power_w - open_w(book) - part.background_w


@scanning_helper
def _resized_distance(book: Book, part: Record, step: Record) -> float:
    """A load may have risen or fallen without a step, as inverters and chargers do, and kept its shape."""
    change_w, drift_w = step.power_w - part.power_w, _drift_w(book, part, step)
    is_namesake, cosine = part.predicted == step.predicted, likeness(part.amps, step.wave[1])
    if is_another(part, step) or (cosine < _SAME_SHAPE and not (is_namesake and step.reason == 0)):
        return np.inf
    if is_namesake and not part.start_seen:  # its current and its power are estimates
        return _RESIZED if 0.5 < step.power_w / max(part.power_w, 1.0) < 2 else np.inf
    if step.reason != 0 and change_w < 0 and step.power_w > LARGE_W and may_vary(book, part):
        # The model has not met it at this power, and other loads that vary blur the drift.
        fits = drift_w < change_w / 3
    elif not is_namesake:
        fits = abs(drift_w - change_w) < _EXPLAINED * abs(change_w)
    elif change_w > 0:
        fits = part.reason == step.reason == 0 or varies(book, part) or drift_w > change_w / 2
    elif book.state[0].first_export_s < step.time_s:
        fits = varies(book, part) and cosine >= _SAME_SHAPE
    else:
        fits = drift_w < change_w / (5 if varies(book, part) else 2) and cosine >= _SAME_SHAPE
    if not fits:
        return np.inf
    unexplained = min(abs(drift_w - change_w) / max(part.power_w, step.power_w, 1.0), ALIKE)
    return _RESIZED + unlikeness(part.amps, step.wave[1]) + (0.0 if varies(book, part) else unexplained)


@scanning_helper
def _cost(part: Record, step: Record) -> float:
    has_other_legs = part.legs != step.legs and step.reason != HALF
    return _EACH_PART + _DOUBTED * is_doubted(part, step.time_s) + _OTHER_LEGS * has_other_legs


@scanning_helper
def _together(parts: np.ndarray, step: Record, amps: np.ndarray) -> tuple[Chosen, float]:
    """The two or three parts whose currents best add up to the step's, and their cost. `amps` is scratch."""
    best, least, most_w, oldest, count = (-1, -1, -1), np.inf, 1.1 * step.power_w, len(parts), 0
    while oldest and count < _COMBINED_PARTS:
        oldest -= 1
        count += parts[oldest].power_w < most_w
    for first in range(len(parts) - 1, oldest, -1):
        for second in range(first - 1, oldest - 1, -1):
            for third in range(second - 1, oldest - 2, -1):
                chosen = first, second, third if third >= oldest else -1
                cost = _cost_together(parts, chosen, step, amps)
                if cost < least:
                    best, least = chosen, cost
    return best, least


@scanning_helper
def _cost_together(parts: np.ndarray, chosen: Chosen, step: Record, amps: np.ndarray) -> float:
    cost, total_w, count, namesakes, is_blurred = 0.0, 0.0, 0, 0, False
    for index in chosen:
        if index >= 0:
            count, namesakes = count + 1, namesakes + (parts[index].predicted == step.predicted)
            cost, total_w = cost + _cost(parts[index], step), total_w + parts[index].power_w
            is_blurred |= parts[index].reason != 0
    is_staged = namesakes == count and step.reason == 0  # one appliance that came on in stages
    allowed = _ALIKE_IN_STAGES if is_staged and is_blurred else _ALIKE_TOGETHER
    if abs(total_w - step.power_w) > 1.5 * allowed * abs(step.power_w) + _NOISE_W:
        return np.inf
    if is_staged:
        cost -= (count - 1) * _EACH_PART + _NAMESAKE
    for point in range(POINTS):
        amps[point] = parts[chosen[0]].amps[point] + parts[chosen[1]].amps[point]
        amps[point] += parts[chosen[2]].amps[point] if chosen[2] >= 0 else 0
    apart = distance(amps, step.wave[1])
    return cost + apart if apart <= allowed else np.inf
