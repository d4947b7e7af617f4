"""Pair one circuit's switchings into runs, and book each run when it ends.

A run whose power has left the mains unseen is only doubted: generation can hide a load. Its own off
step still confirms it. Otherwise it ends, in hindsight, at the last second that the mains could carry it.
"""

from typing import Any

import numpy as np

from nilm_etl.core.jit import scanning_kernel
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.booking import (
    MOST_OPEN_RUNS,
    REMEMBERED_RUNS,
    Book,
    book_piece,
    unbooked_w,
)
from nilm_models.disaggregation.engine.switchings import distance, likeness

_COMBINED_RUNS = 12  # the latest, among which two or three may go off together
_ALIKE, _ALIKE_TOGETHER = 0.25, 0.15  # relative distances between currents
_NAMESAKE, _EACH_RUN, _DOUBTED = 0.15, 0.15, 0.03  # what these are worth, as such a distance
_OTHER_LEGS = 0.3  # and that only one of a run and a step lies across legs
_NOISE_W = 15.0  # which is a large share of a small step
_DOUBT_S = 3.0  # a switching disturbs up to this many seconds
_MISSING_SHARE = 0.7  # of a run's power: if the mains lacks as much, it does not carry the run
_WARM_UP_S, _WARM_UP_SHARE = 90.0, 0.3  # how long and how far heaters and motors drift after a start
_USUAL_AFTER = 3  # runs of an appliance, from which its longest is judged
_OVERDUE = 1.5  # times an appliance's longest recent run


Record = Any  # a row of one of the book's record arrays, or of the switchings
Chosen = tuple[
    int, int, int
]  # places of open runs, or -1. The latest is first, so that ending it moves no other


def follow(book: Book, switchings: np.ndarray, rows: range, until_s: float, *, ends: bool) -> np.ndarray:
    """Take in these rows of the switchings, and return those that are events. The book must have room.

    Off steps may get their runs' names. Nothing else has switched before `until_s`, and `ends` says that
    the recording stops there.
    """
    events = np.empty(len(rows), np.int64)
    return events[: _follow(book, switchings, rows.start, float(until_s), ends, events)]


@scanning_kernel
def _follow(
    book: Book, switchings: np.ndarray, first: int, until_s: float, ends: bool, events: np.ndarray
) -> int:
    row, stop, count = first, first + len(events), 0
    while row < stop:
        events[count] = row
        row += 1
        while row < stop and switchings[events[count]].on and switchings[row].whole:
            if _is_running(book, switchings[row]):
                break
            events[count] = switchings[row].whole  # that was a start winding, which has dropped out
            row += 1
        _take(book, switchings[events[count]])
        count += 1
    _watch(book, until_s)
    if ends:
        _end(book, until_s)
    return count


@scanning_kernel
def _take(book: Book, step: Record) -> None:
    _watch(book, step.time_s)
    if step.on:
        _start(book, step)
    else:
        _stop(book, step)
    state = book.state[0]
    state.watched = max(state.watched, int(np.ceil(step.steady_s)))
    for run in book.open[: state.open]:
        if not _is_doubted(run, step.time_s):
            run.carried_s = max(run.carried_s, step.steady_s)


@scanning_kernel
def _watch(book: Book, until_s: float) -> None:
    """Note which runs the mains has carried up to this time, and end those that are too old."""
    state = book.state[0]
    while state.open and book.open[0].start_s + state.longest_run_s < until_s:
        _compare(book, book.open[0].start_s + state.longest_run_s)
        _abandon(book, 0, min(book.open[0].carried_s, _due_s(book, book.open[0])))
    _compare(book, until_s)


@scanning_kernel
def _compare(book: Book, until_s: float) -> None:
    state, open_w = book.state[0], _open_w(book)
    first, stop = state.watched, max(int(until_s), state.watched)
    state.watched = stop
    for run in book.open[: state.open]:
        second = _last_second_with(
            book, first, stop, open_w + run.background_w - _MISSING_SHARE * run.power_w
        )
        if second >= first:
            run.carried_s = second + 1
    second = _last_second_with(book, first, stop, -np.inf)
    if state.open and second >= first:
        state.background_w = unbooked_w(book.seconds, second - state.first_second) - open_w


@scanning_kernel
def _last_second_with(book: Book, first: int, stop: int, least_w: float) -> int:
    seconds, origin, second = book.seconds, book.state[0].first_second, stop - 1
    while second >= first and not unbooked_w(seconds, second - origin) >= least_w:
        second -= 1
    return second


@scanning_kernel
def _end(book: Book, time_s: float) -> None:
    """Doubted runs end early as far as that accounts for the missing power."""
    state = book.state[0]
    while state.first_export_s >= time_s:
        least, chosen = np.inf, -1
        for index, run in enumerate(book.open[: state.open]):
            lacks = (run.background_w - state.background_w) / max(run.power_w, 1.0)
            if _is_doubted(run, time_s) and _MISSING_SHARE < lacks < least:
                least, chosen = lacks, index
        if chosen < 0:
            break
        _abandon(book, chosen, book.open[chosen].carried_s)
    while state.open:
        run = book.open[0]
        _close(
            book,
            0,
            _due_s(book, run) if _is_overdue(book, run, time_s) else time_s,
            run.power_w,
            False,
        )


@scanning_kernel
def _open_w(book: Book) -> float:
    total_w = 0.0
    for run in book.open[: book.state[0].open]:
        total_w += run.power_w
    return total_w


@scanning_kernel
def _is_running(book: Book, step: Record) -> bool:
    """Whether an off step looks like one of the open runs."""
    nearest = np.inf
    for run in book.open[: book.state[0].open]:
        nearest = min(nearest, distance(run.amps, step.wave[1]))
    return nearest <= _ALIKE


@scanning_kernel
def _is_doubted(run: Record, time_s: float) -> bool:
    return time_s - run.carried_s > _DOUBT_S


@scanning_kernel
def _is_another(run: Record, step: Record) -> bool:
    """Both have trusted names, and they differ."""
    return run.reason == 0 and step.reason == 0 and run.predicted != step.predicted


@scanning_kernel
def _due_s(book: Book, run: Record) -> float:
    """When it would end if it were as long as the appliance's longest recent run."""
    lengths_s, longest_s = book.lengths_s[run.predicted], 0.0
    for length_s in lengths_s:
        longest_s = max(longest_s, length_s)
    return run.start_s + (longest_s if lengths_s[_USUAL_AFTER - 1] > 0 else book.state[0].longest_run_s)


@scanning_kernel
def _is_overdue(book: Book, run: Record, time_s: float) -> bool:
    """Generation hides whether the mains still carries a run, so there its age must tell."""
    has_exported = book.state[0].first_export_s < time_s
    return has_exported and time_s - run.start_s > _OVERDUE * (_due_s(book, run) - run.start_s)


@scanning_kernel
def _copy_name(source: Record, target: Record) -> None:
    target.predicted, target.confidence, target.reason = source.predicted, source.confidence, source.reason


@scanning_kernel
def _start(book: Book, step: Record) -> None:
    state = book.state[0]
    for index, run in enumerate(book.open[: state.open]):
        suspect = _is_doubted(run, step.time_s) or _is_overdue(book, run, step.time_s)
        # If it comes on again, it had gone off.
        if suspect and not _is_another(run, step) and distance(run.amps, step.wave[1]) <= _ALIKE:
            _abandon(book, index, min(run.carried_s, _due_s(book, run)))
            break
    if state.open == MOST_OPEN_RUNS:
        stalest = 0
        for index, run in enumerate(book.open[: state.open]):
            stalest = index if run.carried_s < book.open[stalest].carried_s else stalest
        _abandon(book, stalest, book.open[stalest].carried_s)
    state.background_w = step.mains_after_w - max(step.power_w, 0.0) - _open_w(book)
    _open_run(book, step, step.time_s, True)


@scanning_kernel
def _open_run(book: Book, step: Record, start_s: float, start_seen: bool) -> None:
    state = book.state[0]
    run = book.open[state.open]
    state.open += 1
    _copy_name(step, run)
    run.legs = step.legs
    for point in range(POINTS):
        run.amps[point] = step.wave[1, point]
    run.start_s, run.level_s, run.power_w, run.joules = start_s, start_s, max(step.power_w, 0.0), 0.0
    run.background_w, run.carried_s, run.start_seen = state.background_w, step.steady_s, start_seen


@scanning_kernel
def _stop(book: Book, step: Record) -> None:
    ending = _matching(book, step)
    if ending[0] >= 0:
        _switch_off(book, step, ending)
        return
    index = _turned_down(book, step)
    if index < 0:
        _backdate(book, step)
        return
    run = book.open[index]
    book_piece(book, run, step.time_s, run.power_w)
    run.power_w -= max(step.power_w, 0.0)
    for point in range(POINTS):
        run.amps[point] -= step.wave[1, point]
    if step.follows_run and run.reason == 0:
        _copy_name(run, step)


@scanning_kernel
def _switch_off(book: Book, step: Record, ending: Chosen) -> None:
    is_single = ending[1] < 0
    total_w, is_one_appliance = 0.0, is_single
    for index in ending:
        if index >= 0:
            total_w += book.open[index].power_w
            is_one_appliance |= book.open[index].predicted == step.predicted
    for index in ending:
        if index >= 0:
            run = book.open[index]
            surer = run.reason != 0 or (is_single and step.confidence > run.confidence)
            if is_single and run.legs != step.legs:  # one was not seen whole, so its name is that of a part
                if step.legs:
                    _copy_name(step, run)
                    run.legs = step.legs
                else:
                    _copy_name(run, step)
            elif is_one_appliance and surer and not step.follows_run:
                _copy_name(step, run)
            elif is_single and step.follows_run and run.reason == 0:
                _copy_name(run, step)
            _close(book, index, step.time_s, max(step.power_w, 0.0) * run.power_w / max(total_w, 1e-9), True)


@scanning_kernel
def _matching(book: Book, step: Record) -> Chosen:
    """The run, or the two or three, that this step ends. Of runs alike, the latest."""
    runs, best, least, nearest = book.open[: book.state[0].open], (-1, -1, -1), np.inf, np.inf
    allowed = _ALIKE + _NOISE_W / max(abs(step.power_w), 4 * _NOISE_W)
    for index in range(len(runs) - 1, -1, -1):
        apart = distance(runs[index].amps, step.wave[1])
        bonus = _NAMESAKE * (runs[index].predicted == step.predicted)
        cost = apart + _cost(runs[index], step) - bonus
        if apart <= allowed + bonus:
            nearest = min(nearest, apart)
            if cost < least:
                least, best = cost, (index, -1, -1)
    if nearest > _ALIKE_TOGETHER or _is_another(runs[best[0]], step):
        together, cost = _together(runs, step, book.open[len(runs)].amps)
        if cost < least:
            best = together
    return (_worked_up(runs, step), -1, -1) if best[0] < 0 and step.reason == 0 else best


@scanning_kernel
def _cost(run: Record, step: Record) -> float:
    return _EACH_RUN + _DOUBTED * _is_doubted(run, step.time_s) + _OTHER_LEGS * (run.legs != step.legs)


@scanning_kernel
def _together(runs: np.ndarray, step: Record, amps: np.ndarray) -> tuple[Chosen, float]:
    """The two or three runs whose currents best add up to the step's, and their cost. `amps` is scratch."""
    best, least, most_w, oldest, count = (-1, -1, -1), np.inf, 1.1 * step.power_w, len(runs), 0
    while oldest and count < _COMBINED_RUNS:
        oldest -= 1
        count += runs[oldest].power_w < most_w
    for first in range(len(runs) - 1, oldest, -1):
        for second in range(first - 1, oldest - 1, -1):
            for third in range(second - 1, oldest - 2, -1):
                chosen = first, second, third if third >= oldest else -1
                cost = _cost_together(runs, chosen, step, most_w, amps)
                if cost < least:
                    best, least = chosen, cost
    return best, least


@scanning_kernel
def _cost_together(runs: np.ndarray, chosen: Chosen, step: Record, most_w: float, amps: np.ndarray) -> float:
    cost, count, namesakes = 0.0, 0, 0
    for index in chosen:
        if index >= 0:
            count, namesakes = count + 1, namesakes + (runs[index].predicted == step.predicted)
            cost += _cost(runs[index], step) if runs[index].power_w < most_w else np.inf
    if cost == np.inf:
        return cost
    if namesakes == count and step.reason == 0:  # one appliance that came on in stages
        cost -= (count - 1) * _EACH_RUN + _NAMESAKE
    for point in range(POINTS):
        amps[point] = runs[chosen[0]].amps[point] + runs[chosen[1]].amps[point]
        amps[point] += runs[chosen[2]].amps[point] if chosen[2] >= 0 else 0
    apart = distance(amps, step.wave[1])
    return cost + apart if apart <= _ALIKE_TOGETHER else np.inf


@scanning_kernel
def _worked_up(runs: np.ndarray, step: Record) -> int:
    """A smaller run of the same name may have risen without a step, as inverters do."""
    best, least = -1, np.inf
    for index in range(len(runs) - 1, -1, -1):
        run = runs[index]
        cost = distance(run.amps, step.wave[1]) + _cost(run, step)
        if (
            run.reason == 0
            and run.predicted == step.predicted
            and run.power_w < step.power_w
            and cost < least
        ):
            best, least = index, cost
    return best


@scanning_kernel
def _turned_down(book: Book, step: Record) -> int:
    """The run that has gone to a lower state: a namesake, or any if the background is too small."""
    best, chosen, trusted = (False, -np.inf), -1, step.reason == 0
    for index, run in enumerate(book.open[: book.state[0].open]):
        fit = likeness(run.amps, step.wave[1]) * step.power_w / max(run.power_w, 1e-9)
        rank = trusted and run.predicted == step.predicted, fit
        if run.power_w > step.power_w and rank > best:
            best, chosen = rank, index
    overdrawn = step.mains_after_w - _open_w(book) < -0.1 * step.power_w
    has_exported = book.state[0].first_export_s < step.time_s
    return chosen if best[0] or (overdrawn and not (trusted and has_exported)) else -1


@scanning_kernel
def _backdate(book: Book, step: Record) -> None:
    """Something goes off that was not seen to come on. It ran for as long as there was room for it."""
    state, runs, seconds, power_w = (
        book.state[0],
        book.open[: book.state[0].open],
        book.seconds,
        max(step.power_w, 0.0),
    )
    first = int(max(state.recorded_from_s, step.time_s - state.longest_run_s))
    start_s, least_w = max(first, state.recorded_from_s), step.mains_after_w - _open_w(book) + 0.5 * power_w
    was_low = False
    for second in range(int(step.time_s) - 1, first - 1, -1):
        background_w = unbooked_w(seconds, second - state.first_second)
        for index in range(len(runs)):
            background_w -= runs[index].power_w * (second + 0.5 >= runs[index].level_s)
        if was_low and background_w < least_w:  # a lone second proves nothing: another load may have switched
            start_s = second + 2.0
            break
        was_low = background_w < least_w
    _lift_backgrounds(book, start_s, -power_w)
    _open_run(book, step, start_s, False)
    _close(book, state.open - 1, step.time_s, power_w, True)


@scanning_kernel
def _abandon(book: Book, index: int, stop_s: float) -> None:
    power_w = book.open[index].power_w
    _close(book, index, stop_s, power_w, False)
    _lift_backgrounds(book, stop_s, power_w)


@scanning_kernel
def _lift_backgrounds(book: Book, since_s: float, power_w: float) -> None:
    book.state[0].background_w += power_w
    for run in book.open[: book.state[0].open]:
        run.background_w += power_w * (run.start_s >= since_s)


@scanning_kernel
def _close(book: Book, index: int, stop_s: float, last_w: float, stop_seen: bool) -> None:
    """A small difference between the steps is taken for warming up, and a large one for a slow change."""
    state, run = book.state[0], book.open[index]
    stop_s, warmed_up = max(stop_s, run.level_s), abs(last_w - run.power_w) < _WARM_UP_SHARE * run.power_w
    appliance, first_piece = (
        run.predicted * (run.reason == 0),
        state.pieces if run.level_s == run.start_s else 0,
    )
    book_piece(book, run, min(run.level_s + _WARM_UP_S, stop_s) if warmed_up else stop_s, last_w)
    book_piece(book, run, stop_s, last_w)
    for piece in book.pieces[first_piece : state.pieces]:
        if piece.run_start_s == run.start_s and piece.appliance < 0:
            piece.appliance = appliance
    ended = book.ended[state.ended]
    ended.start_s, ended.stop_s, ended.energy_wh = run.start_s, stop_s, run.joules / 3600
    ended.appliance, ended.start_seen, ended.stop_seen = appliance, run.start_seen, stop_seen
    ended.legs = run.legs
    if run.start_seen and stop_seen:
        lengths_s = book.lengths_s[run.predicted]
        for place in range(REMEMBERED_RUNS - 1, 0, -1):
            lengths_s[place] = lengths_s[place - 1]
        lengths_s[0] = stop_s - run.start_s
    state.ended, state.open = state.ended + 1, state.open - 1
    for later in range(index, state.open):
        book.open[later] = book.open[later + 1]
