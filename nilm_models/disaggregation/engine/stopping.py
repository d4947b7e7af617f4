"""What an off step does to the open parts.

It ends those that have its current, or divides one: an appliance has gone to a lower state, or several had
switched in one step. Failing that, it is of a load whose start was missed.
"""

import numpy as np

from nilm_etl.core.jit import scanning_helper
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.book import Book, Record
from nilm_models.disaggregation.engine.booking import name_of, open_w
from nilm_models.disaggregation.engine.matching import (
    Chosen,
    ended_by,
    is_another,
    is_surely_another,
    leaves_rest,
    likeliest_to_hold,
    with_hidden,
)
from nilm_models.disaggregation.engine.runs import (
    close_part,
    copy_name,
    drop_part,
    heir_of,
    open_part,
)
from nilm_models.disaggregation.engine.stages import name_by_motor
from nilm_models.disaggregation.engine.switchings import HALF, UNNAMED, likeness, unlikeness
from nilm_models.disaggregation.engine.watching import (
    lower_floor,
    unseen_start_s,
)

_INHERITED_CONFIDENCE = 0.9  # at most, of what is left of a part: its own off step may know better
_LEAST_STATE = 0.12  # of a part. A smaller rest of the same shape is warming up, or another load
_SURER = 4.0  # times less doubt. Changes of state are far more common than two switchings at once
_LARGE_SHARE = 0.25  # of a part: a step this large is unlikely to be some load that was always on
_SAME_SHAPE = 0.99  # the likeness of two plain heaters
_LEAST_REST_W = 12.0  # a smaller rest is the two steps' error, and no off step would end it
_KNOWN_FLOOR_S = 3600.0  # after so long, few loads are left that were on when the recording began


@scanning_helper
def take_off_step(book: Book, events: np.ndarray) -> int:
    """Take in the first of `events`, and count the events that it makes."""
    step = events[0]
    ending = ended_by(book, step)
    if ending[1] >= 0:
        later, earlier = ending[0], ending[1]
        if book.open[later].start_s < book.open[earlier].start_s:  # it is the rest of a divided part
            later, earlier = earlier, later
        if _was_swap(book.open[earlier], book.open[later], step, ending):
            _undo_swap(book, earlier, later, step)
            ending = later - (later > earlier), -1, -1
    ending = with_hidden(book, step, ending)
    if ending[1] >= 0:
        return _switch_off_together(book, events, ending)
    if ending[0] >= 0 and not leaves_rest(book, book.open[ending[0]], step):
        _switch_off(book, step, ending[0])
        return 1
    index = ending[0]
    if index < 0:
        start_s, index = unseen_start_s(book, step), likeliest_to_hold(book, step)
        if index < 0 or not _is_share_of(book, book.open[index], step, start_s):
            _backdate(book, step, start_s)
            return 1
    _divide(book, step, index)
    return 1


@scanning_helper
def _agree_on_name(part: Record, step: Record) -> None:
    """The surer of a part's two steps names it."""
    if part.legs != step.legs and not part.is_stage:  # one was not seen whole, and has the name of a leg
        if step.legs:
            copy_name(step, part)
            part.legs = step.legs
        else:
            copy_name(part, step)
    elif part.is_stage or (step.follows_run and part.reason == 0):
        copy_name(part, step)
    elif step.reason == 0 and (part.reason != 0 or step.confidence > part.confidence):
        copy_name(step, part)


@scanning_helper
def _switch_off(book: Book, step: Record, index: int) -> None:
    part = book.open[index]
    if not part.is_stage and name_by_motor(book, step, part.start_s):
        copy_name(step, part)
        part.is_stage = True
    _agree_on_name(part, step)
    after_w = step.mains_after_w - open_w(book) + part.power_w
    close_part(book, index, heir_of(book, index), step.time_s, max(step.power_w, 0.0), after_w)


@scanning_helper
def _switch_off_together(book: Book, events: np.ndarray, ending: Chosen) -> int:
    """Stages of one appliance end as one run. Several appliances each get an event."""
    step, total_w, is_one = events[0], 0.0, True
    _vouch_for_stages(book, ending)
    for index in ending:
        if index >= 0:
            total_w += book.open[index].power_w
            is_one &= not is_another(book.open[index], step)
    count = _share_event(book, events, ending, is_one)
    scale, after_w = (
        max(_whole_w(events[:count]), 0.0) / max(total_w, 1e-9),
        step.mains_after_w - open_w(book),
    )
    for place in range(3):
        index, heir = ending[place], -1
        if index >= 0:
            part = book.open[index]
            for other in ending:
                is_same = 0 <= other < index and name_of(book.open[other]) == name_of(part)
                heir = other if is_same and name_of(part) else heir
            heir = heir if heir >= 0 else heir_of(book, index)
            close_part(book, index, heir, step.time_s, scale * part.power_w, after_w + total_w)
    return count


@scanning_helper
def _vouch_for_stages(book: Book, ending: Chosen) -> None:
    """A doubted part that goes off with a trusted one of its own guess was a stage of that appliance.

    Not so if it has the same shape: any unknown heater is guessed to be a known one.
    """
    for index in ending:
        for other in ending:
            part, trusted = book.open[index], book.open[other]
            is_doubted = min(index, other) >= 0 and part.reason != 0 and part.reason != HALF
            is_own = (
                name_of(trusted) != 0 and part.predicted == trusted.predicted and part.legs == trusted.legs
            )
            if is_doubted and is_own and likeness(part.amps, trusted.amps) < _SAME_SHAPE:
                part.reason = 0


@scanning_helper
def _whole_w(events: np.ndarray) -> float:
    total_w = 0.0
    for event in events:
        total_w += event.power_w
    return total_w


@scanning_helper
def _share_event(book: Book, events: np.ndarray, ending: Chosen, is_one: bool) -> int:
    """Give each other appliance its own event, and leave the rest of the step to the largest part."""
    step, largest, count, is_named_so = events[0], book.open[ending[0]], 1, False
    for index in ending:
        if index >= 0:
            largest = book.open[index] if book.open[index].power_w > largest.power_w else largest
            is_named_so |= book.open[index].predicted == step.predicted
    is_surer = step.reason == 0 and not step.follows_run and step.confidence > largest.confidence
    if (
        is_surer
        and largest.confidence == _INHERITED_CONFIDENCE
        and largest.power_w > (1 - _LARGE_SHARE) * step.power_w
    ):
        copy_name(step, largest)
    for index in ending:
        if index >= 0 and book.open[index].reason != 0 and is_one and is_named_so and not step.follows_run:
            copy_name(step, book.open[index])
    for index in ending:
        if index >= 0 and name_of(book.open[index]) != name_of(largest) and not step.legs:
            part, event = book.open[index], events[count]
            events[count] = step
            copy_name(part, event)
            event.power_w, step.power_w, count = part.power_w, step.power_w - part.power_w, count + 1
            for point in range(POINTS):
                event.wave[1, point] = part.amps[point]
                step.wave[1, point] -= part.amps[point]
    if count > 1 or (step.reason != 0 and largest.reason == 0):
        copy_name(largest, step)
    return count


@scanning_helper
def _was_swap(earlier: Record, later: Record, step: Record, ending: Chosen) -> bool:
    """One appliance had gone off just as this one came on, so the later part is only their difference."""
    is_odd = later.reason != 0 or (later.predicted != step.predicted and later.confidence < step.confidence)
    return ending[2] < 0 and is_another(earlier, step) and is_odd and not step.follows_run


@scanning_helper
def _undo_swap(book: Book, index: int, later_index: int, step: Record) -> None:
    earlier, later = book.open[index], book.open[later_index]
    power_w = earlier.power_w
    for point in range(POINTS):
        later.amps[point] += earlier.amps[point]
    later.power_w += power_w
    copy_name(step, later)
    close_part(book, index, -1, later.start_s, power_w, later.background_w)


@scanning_helper
def _is_share_of(book: Book, part: Record, step: Record, start_s: float) -> bool:
    """Whether an off step that ends nothing is of this part, or of a load that was on from `start_s`."""
    state, trusted = book.state[0], step.reason == 0
    if trusted and part.predicted == step.predicted:
        return True
    if (state.first_export_s < step.time_s and trusted) or is_surely_another(part, step):
        return False
    if step.mains_after_w - open_w(book) < -0.5 * step.power_w:
        return True
    if start_s > max(state.recorded_from_s, step.time_s - state.longest_run_s):
        return False
    is_joint = (part.reason != 0 or not trusted) and step.power_w > _LARGE_SHARE * part.power_w
    return is_joint or part.start_s - state.recorded_from_s > _KNOWN_FLOOR_S


@scanning_helper
def _divide(book: Book, step: Record, index: int) -> None:
    """Some of a part goes off. Whichever step has the surer name tells what had been running."""
    state, part, power_w = book.state[0], book.open[index], max(step.power_w, 0.0)
    after_w = step.mains_after_w - open_w(book) + power_w
    is_own_load = not step.follows_run and 1 - step.confidence < (1 - part.confidence) / _SURER
    is_turned_down = part.reason == 0 and not is_own_load and name_of(step) != part.predicted
    rest_w, unlike_w = part.power_w - power_w, part.power_w * unlikeness(part.amps, step.wave[1])
    is_state = step.predicted == part.predicted and (
        rest_w > _LEAST_STATE * part.power_w or unlike_w > rest_w / 2
    )
    is_stage = part.reason == 0 and (is_turned_down or is_state)
    if is_stage:
        copy_name(part, step)
    state.background_w = after_w if is_turned_down else part.background_w
    place = open_part(book, step, step.time_s if is_turned_down else part.start_s)
    rest = book.open[place]
    copy_name(part, rest)
    for point in range(POINTS):
        rest.amps[point], part.amps[point] = part.amps[point] - step.wave[1, point], step.wave[1, point]
    rest.power_w, rest.start_seen = part.power_w - power_w, part.start_seen
    rest.confidence, rest.stage_w = min(part.confidence, _INHERITED_CONFIDENCE), power_w * is_turned_down
    rest.legs = rest.run_legs = part.legs * is_stage
    if not is_turned_down:
        part.power_w, part.is_stage, part.legs, part.run_legs = power_w, False, step.legs, step.legs
        if part.reason == 0 and not is_stage:
            # That name was of two loads together.
            rest.predicted, rest.confidence, rest.reason = 0, 0.0, UNNAMED
        copy_name(step, part)
    has_rest = rest_w > _LEAST_REST_W
    close_part(book, index, place if is_stage and has_rest else -1, step.time_s, part.power_w, after_w)
    if not has_rest:
        drop_part(book, place - 1)


@scanning_helper
def _backdate(book: Book, step: Record, start_s: float) -> None:
    """Something goes off that was not seen to come on."""
    state = book.state[0]
    state.background_w = step.mains_after_w - open_w(book)
    for later in book.open[: state.open]:
        later.background_w -= max(step.power_w, 0.0) * (later.start_s >= start_s)
    if start_s <= state.recorded_from_s:
        lower_floor(book, step)
    index = open_part(book, step, start_s)
    close_part(book, index, heir_of(book, index), step.time_s, book.open[index].power_w, state.background_w)
