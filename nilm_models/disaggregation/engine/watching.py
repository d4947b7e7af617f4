"""Compare the open parts with the mains, and end those whose off step was not seen.

The mains must hold its floor and every open part. When it lacks a part's current, that part ends, in
hindsight, where its power left. Generation can hide any load, so there a part is only doubted: its own off
step still confirms it.
"""

import numpy as np

from nilm_etl.core.jit import scanning_helper
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.book import JOULES, Book, Record
from nilm_models.disaggregation.engine.booking import background_w, open_w, unbooked_w
from nilm_models.disaggregation.engine.loads import (
    LARGE_W,
    is_drum,
    is_masked,
    may_vary,
    note_varying,
    varying,
)
from nilm_models.disaggregation.engine.presence import FADED_SHARE, MISSING_SHARE, weigh_parts
from nilm_models.disaggregation.engine.runs import close_part, drop_part, heir_of
from nilm_models.disaggregation.engine.switchings import likeness

_DOUBT_S = 3.0  # a switching disturbs up to this many seconds
_LEAST_LACK_W, _DRIFT_SHARE = 8.0, 0.03  # what the mains may lack with nothing gone: also a share of itself
_ENOUGH_EVIDENCE = 10.0  # against an earlier change: that of 20 calm seconds
_USUAL_AFTER = 3  # runs of an appliance, from which its longest is judged
_OVERDUE = 1.5  # times an appliance's longest recent run
_RIPPLE_SHARE = 0.3  # of a part: a smaller step that never settles is its ripple
_RUN_UP_S, _SAME_SHAPE = 5.0, 0.8  # ripples may seem to settle this soon after a start; their likeness
_GRADUAL_S = 0.12  # for a step at its steepest rate. A switch takes a cycle or two
_SWING_S, _SWING_SHARE = 20, 0.2  # how lately, and how nearly, the mains was where a swing takes it


@scanning_helper
def watch(book: Book, until_s: float) -> None:
    """Note which parts the mains has carried up to this time, and end those that are too old."""
    state = book.state[0]
    while state.open:
        oldest = 0
        for index, part in enumerate(book.open[: state.open]):
            oldest = index if part.start_s < book.open[oldest].start_s else oldest
        part = book.open[oldest]
        last_s = part.start_s + state.longest_run_s
        if last_s >= until_s:
            break
        _compare(book, last_s)
        if part.start_seen or is_doubted(part, last_s):
            abandon(book, oldest, last_s)
        else:  # it was on from the first, and stayed on
            _lift_backgrounds(book, part.start_s, part.power_w)
            drop_part(book, oldest)
    _compare(book, until_s)
    state.decided_s = until_s


@scanning_helper
def check_floor(book: Book, amps: np.ndarray, mains_w: float, time_s: float) -> None:
    """End the parts that this current of the whole mains cannot hold, and learn the floor from it."""
    state = book.state[0]
    if state.first_export_s < time_s:
        return
    above_w, drift_w = mains_w - state.floor_w, _DRIFT_SHARE * state.floor_w
    while True:
        gone = weigh_parts(book, amps, time_s)
        for index, part in enumerate(book.open[: state.open]):
            # Even a load that varies is off when the mains is down at its floor.
            least_w = (1 - FADED_SHARE) * part.power_w + _LEAST_LACK_W / 4 - drift_w / 3
            gone = index if -drift_w - _LEAST_LACK_W < above_w < least_w else gone
        if gone < 0:
            break
        abandon(book, gone, time_s)
    left_w = mains_w - open_w(book)
    unsure_w = _LEAST_LACK_W + _DRIFT_SHARE * (mains_w - 2 / 3 * state.floor_w)
    for part in book.open[: state.open]:
        unsure_w += part.power_w * may_vary(book, part)
    # A lack beside open parts may be one that has gone, and must not wear the floor down.
    is_lower = state.floor_w - left_w > (unsure_w if state.open else 0.0)
    is_blurred = state.open > 0 and (left_w < -unsure_w or above_w > -unsure_w)
    if not state.has_floor or (is_lower and not is_blurred):
        state.floor_w, state.has_floor = max(left_w, 0.0), True
        for point in range(POINTS):
            state.floor_amps[point] = amps[point] * (left_w > 0)
            for part in book.open[: state.open]:
                state.floor_amps[point] -= part.amps[point] * (left_w > 0)


@scanning_helper
def lower_floor(book: Book, step: Record) -> None:
    """A load that was on from the first goes off."""
    state = book.state[0]
    if state.floor_w < step.power_w / 2:
        return
    state.floor_w = max(state.floor_w - step.power_w, 0.0)
    for point in range(POINTS):
        state.floor_amps[point] -= step.wave[1, point]


@scanning_helper
def is_doubted(part: Record, time_s: float) -> bool:
    return time_s - part.carried_s > _DOUBT_S


@scanning_helper
def seems_gone(book: Book, part: Record, time_s: float) -> bool:
    """Under generation, where the floor cannot be checked."""
    return book.state[0].first_export_s < time_s and (
        is_doubted(part, time_s) or _is_overdue(book, part, time_s)
    )


@scanning_helper
def is_swing(book: Book, step: Record) -> bool:
    """The step only takes the mains back to where it was a moment ago, as when a drum turns again."""
    has_owner, after_w, count = False, step.mains_after_w - open_w(book), 0
    is_gradual = step.power_w > _GRADUAL_S * abs(step.steepest_change_w_per_s)
    for part in book.open[: book.state[0].open]:
        is_namesake = part.predicted == step.predicted and part.reason == 0
        is_within = is_namesake and step.power_w < (1.5 if step.on else 0.9) * part.power_w
        has_owner |= is_within and varying(book, part) >= 0
        is_ripple, turns = is_namesake and step.power_w < _RIPPLE_SHARE * part.power_w, is_drum(book, part)
        is_own = is_within and step.on and turns
        is_own |= is_ripple and (turns or step.time_s - part.start_s < _RUN_UP_S)
        is_small = max(part.power_w, step.power_w) < LARGE_W
        if is_namesake and is_small and is_gradual and likeness(part.amps, step.wave[1]) > _SAME_SHAPE:
            note_varying(book, part, True)
            return True
        if (is_ripple and not step.settled) or (is_own and likeness(part.amps, step.wave[1]) > _SAME_SHAPE):
            return True
    is_clear = step.power_w > 3 * _DRIFT_SHARE * book.state[0].floor_w
    if not (has_owner and is_clear) or book.state[0].first_export_s < step.time_s:
        return False
    for second in range(int(max(step.time_s - _SWING_S, book.state[0].recorded_from_s)), int(step.time_s)):
        count += abs(background_w(book, second, second + 1) - after_w) < _SWING_SHARE * step.power_w
    return count >= (3 if step.on else 2)


@scanning_helper
def unseen_start_s(book: Book, step: Record) -> float:
    """Since when the mains had room for a load that goes off now."""
    state, after_w = book.state[0], step.mains_after_w - open_w(book)
    # A rising sun or a load that varies seems to make room for anything.
    longest_s = min(_OVERDUE * _usual_s(book, step), state.longest_run_s)
    span_s = max(state.recorded_from_s, step.time_s - longest_s), step.time_s
    # Less than nothing is left only where a part is open that has gone.
    earlier_w = after_w if state.first_export_s < step.time_s else max(after_w, 0.0)
    return _changed_s(book, span_s, earlier_w, max(step.power_w, 1.0))


@scanning_helper
def abandon(book: Book, index: int, time_s: float) -> None:
    """End a part where its power left the mains or, under generation, where its appliance usually stops."""
    part = book.open[index]
    if book.state[0].first_export_s < time_s:
        stop_s = min(part.carried_s, part.start_s + _usual_s(book, part))
    else:
        stop_s = _changed_s(book, (part.held_s, time_s), part.background_w, -max(part.power_w, 1.0))
        stop_s = max(min(stop_s, part.start_s + _OVERDUE * _usual_s(book, part)), part.held_s)
    stop_s, power_w = max(stop_s, part.start_s), part.power_w
    close_part(book, index, heir_of(book, index), stop_s, power_w, np.nan)
    _lift_backgrounds(book, stop_s, power_w)


@scanning_helper
def end_all(book: Book, time_s: float) -> None:
    """The recording stops. Doubted parts end early as far as that accounts for the missing power."""
    state = book.state[0]
    while state.first_export_s >= time_s:
        least, chosen = np.inf, -1
        for index, part in enumerate(book.open[: state.open]):
            lacks = (part.background_w - state.background_w) / max(part.power_w, 1.0)
            if is_doubted(part, time_s) and MISSING_SHARE < lacks < least and not is_masked(book, part):
                least, chosen = lacks, index
        if chosen < 0:
            break
        abandon(book, chosen, time_s)
    while state.open:
        index = state.open - 1
        part = book.open[index]
        stop_s = part.start_s + _usual_s(book, part) if _is_overdue(book, part, time_s) else time_s
        close_part(book, index, heir_of(book, index), stop_s, part.power_w, np.nan)
    for run in book.ended[: state.ended]:
        run.resumes_until_s = min(run.resumes_until_s, time_s)


@scanning_helper
def _changed_s(book: Book, span_s: tuple[float, float], earlier_w: float, change_w: float) -> float:
    """When in this span the background most likely changed by so much. Busy seconds count less."""
    first_s, time_s = span_s
    changed_s, evidence, most, state = time_s, 0.0, 0.0, book.state[0]
    for second in range(int(time_s) - 1, int(first_s) - 1, -1):
        moved = (background_w(book, second, second + 1) - earlier_w) / change_w
        if not np.isnan(moved):
            unsure = _DRIFT_SHARE * book.seconds[JOULES, second - state.first_second] / change_w
            evidence += (min(max(moved, 0.0), 1.0) - 0.5) / (1 + unsure**2)
            if evidence > most:
                changed_s, most = float(second), evidence
            elif evidence < most - _ENOUGH_EVIDENCE:
                break
    return first_s if changed_s <= first_s + 1 else changed_s


@scanning_helper
def _compare(book: Book, until_s: float) -> None:
    state, total_w = book.state[0], open_w(book)
    first, stop = state.watched, max(int(until_s), state.watched)
    state.watched = stop
    for part in book.open[: state.open]:
        second = _last_second_with(
            book, first, stop, total_w + part.background_w - MISSING_SHARE * part.power_w
        )
        if second >= first:
            part.carried_s = second + 1
    second = _last_second_with(book, first, stop, -np.inf)
    if state.open and second >= first:
        state.background_w = unbooked_w(book.seconds, second - state.first_second) - total_w


@scanning_helper
def _last_second_with(book: Book, first: int, stop: int, least_w: float) -> int:
    seconds, origin, second = book.seconds, book.state[0].first_second, stop - 1
    while second >= first and not unbooked_w(seconds, second - origin) >= least_w:
        second -= 1
    return second


@scanning_helper
def _usual_s(book: Book, named: Record) -> float:
    """The longest recent run of a part's or a step's appliance."""
    lengths_s, longest_s = book.lengths_s[named.predicted], 0.0
    for length_s in lengths_s:
        longest_s = max(longest_s, length_s)
    return longest_s if lengths_s[_USUAL_AFTER - 1] > 0 else book.state[0].longest_run_s


@scanning_helper
def _is_overdue(book: Book, part: Record, time_s: float) -> bool:
    """Generation hides whether the mains still carries a part, so there its age must tell."""
    has_exported = book.state[0].first_export_s < time_s
    return has_exported and time_s - part.start_s > _OVERDUE * _usual_s(book, part)


@scanning_helper
def _lift_backgrounds(book: Book, since_s: float, power_w: float) -> None:
    book.state[0].background_w += power_w
    for part in book.open[: book.state[0].open]:
        part.background_w += power_w * (part.start_s >= since_s)
