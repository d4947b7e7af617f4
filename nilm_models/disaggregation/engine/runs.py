"""Open a part for each current that comes on, and join the parts of one appliance into one run."""

import numpy as np

from nilm_etl.core.jit import copy_record, scanning_helper
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.signal import POINTS
from nilm_models.disaggregation.engine.book import REMEMBERED_RUNS, Book, Record
from nilm_models.disaggregation.engine.booking import name_of
from nilm_models.disaggregation.engine.loads import is_drum
from nilm_models.disaggregation.engine.switchings import UNNAMED, distance, likeness
from nilm_models.disaggregation.engine.varying import book_part

ALIKE = 0.25  # the relative distance between the currents of one load
STAGE_TIMES = 4.0  # a programme's heater draws at least so much more than its motor

_SAME_SHAPE = 0.9  # the likeness of two units of one type
_PAUSE_S = 5.0  # as of a hob that regulates by switching
_PAUSE_SHARE, _LONGEST_PAUSE_S = 0.1, 300.0  # of a programme so far, as when a dishwasher soaks
_DRUM_PAUSE_S = 120.0  # it may take some turns before one passes for a start
_SAME_POWER = 0.1  # the relative difference across a pause
_RESUMABLE_RUNS = 8  # the latest
# Runs that follow on without end are cut at midnight, as each day knows only its neighbours.
_PAST_MIDNIGHT_S = 6 * 3600


@scanning_helper
def copy_name(source: Record, target: Record) -> None:
    target.predicted, target.confidence, target.reason = source.predicted, source.confidence, source.reason


@scanning_helper
def open_part(book: Book, step: Record, start_s: float) -> int:
    """With the step's current and name, and the background as it is now. Returns its place."""
    state = book.state[0]
    part = book.open[state.open]
    copy_name(step, part)
    part.legs = part.run_legs = step.legs
    for point in range(POINTS):
        part.amps[point] = step.wave[1, point]
    part.start_s, part.power_w, part.background_w = start_s, max(step.power_w, 0.0), state.background_w
    part.carried_s, part.held_s, part.start_seen = step.steady_s, start_s, step.on and not step.is_inferred
    part.run_start_s, part.run_stop_s, part.joules, part.appliance = start_s, start_s, 0.0, 0
    part.stage_w, part.is_stage, part.runs_alone, part.has_stages = 0.0, False, False, False
    state.open += 1
    return state.open - 1


@scanning_helper
def resume(book: Book, part: Record) -> None:
    """If a run of its appliance has only paused, the part carries it on."""
    state = book.state[0]
    for index in range(state.ended - 1, max(state.ended - _RESUMABLE_RUNS, 0) - 1, -1):
        run = book.ended[index]
        fits = run.has_stages or abs(run.power_w - part.power_w) <= _SAME_POWER * part.power_w
        has_paused = (
            run.stop_s <= part.start_s < run.resumes_until_s and state.decided_s < run.resumes_until_s
        )
        is_same = run.appliance == name_of(part) and (run.legs == part.legs or run.has_stages)
        if fits and has_paused and is_same and _may_join(run.start_s, part.start_s):
            part.run_start_s, part.run_stop_s, part.joules = run.start_s, run.stop_s, 3600 * run.energy_wh
            part.appliance, part.start_seen, part.has_stages = run.appliance, run.start_seen, run.has_stages
            part.run_legs, state.ended = part.legs or run.legs, state.ended - 1
            for later in range(index, state.ended):
                copy_record(book.ended[later + 1], book.ended[later])
            return


@scanning_helper
def heir_of(book: Book, index: int) -> int:
    """The open part of the same run, if this one is a stage of it and not another unit; or -1."""
    part = book.open[index]
    for place, other in enumerate(book.open[: book.state[0].open]):
        if place != index and name_of(part) and name_of(part) == name_of(other):
            is_like = likeness(part.amps, other.amps) > _SAME_SHAPE
            if other.start_s < part.start_s:
                is_unit = part.runs_alone or distance(part.amps, other.amps) <= ALIKE
            else:
                is_unit = other.runs_alone or is_like
            if part.is_stage or not is_unit or part.power_w > STAGE_TIMES * other.power_w:
                return place
    return -1


@scanning_helper
def close_part(book: Book, index: int, heir: int, stop_s: float, last_w: float, after_w: float) -> None:
    """Book a part. Its run goes on in `heir`, or ends if that is -1. `after_w` is as in `book_part`."""
    part = book.open[index]
    if part.predicted == 0 and part.reason == UNNAMED and np.isnan(after_w):
        stop_s = part.start_s  # the rest of a divided step, which no step of its own has confirmed
    stop_s, appliance = max(stop_s, part.start_s), name_of(part)
    joules = book_part(book, part, stop_s, last_w, after_w)
    _keep_to(book, part, appliance)
    part.run_stop_s, part.joules, part.appliance = (
        max(stop_s, part.run_stop_s),
        part.joules + joules,
        appliance,
    )
    if heir >= 0 and _may_join(part.run_start_s, book.open[heir].run_start_s):
        _inherit(book, book.open[heir], part)
    elif part.run_stop_s > part.run_start_s:
        _end_run(book, part, not np.isnan(after_w), last_w)
    if part.start_seen and not np.isnan(after_w):
        lengths_s = book.lengths_s[part.predicted]
        for place in range(REMEMBERED_RUNS - 1, 0, -1):
            lengths_s[place] = lengths_s[place - 1]
        lengths_s[0] = stop_s - part.start_s
    drop_part(book, index)


@scanning_helper
def drop_part(book: Book, index: int) -> None:
    state = book.state[0]
    state.open -= 1
    for later in range(index, state.open):
        copy_record(book.open[later + 1], book.open[later])


@scanning_helper
def _may_join(start_s: float, other_s: float) -> bool:
    return start_s // DAY_S == other_s // DAY_S or abs(other_s - start_s) <= _PAST_MIDNIGHT_S


@scanning_helper
def _inherit(book: Book, heir: Record, part: Record) -> None:
    _keep_to(book, heir, part.appliance)
    if part.run_start_s < heir.run_start_s:
        heir.run_start_s, heir.start_seen = part.run_start_s, part.start_seen
    heir.run_stop_s, heir.joules = max(heir.run_stop_s, part.run_stop_s), heir.joules + part.joules
    heir.run_legs = heir.run_legs or part.run_legs or part.legs
    heir.appliance, heir.has_stages = part.appliance, part.appliance != 0


@scanning_helper
def _keep_to(book: Book, part: Record, appliance: int) -> None:
    """Earlier parts that turn out to be another appliance's are a run of their own."""
    if part.joules > 0 and part.appliance != appliance:
        part.has_stages = False
        _end_run(book, part, part.joules > 0, np.inf)
        part.start_seen |= part.run_start_s < part.start_s
        part.run_start_s, part.run_stop_s, part.joules = part.start_s, part.start_s, 0.0
        part.run_legs = part.legs


@scanning_helper
def _end_run(book: Book, part: Record, stop_seen: bool, last_w: float) -> None:
    state = book.state[0]
    run = book.ended[state.ended]
    run.start_s, run.stop_s, run.energy_wh = part.run_start_s, part.run_stop_s, part.joules / 3600
    run.appliance, run.start_seen, run.stop_seen = part.appliance, part.start_seen, stop_seen
    pause_s = min(_PAUSE_SHARE * (run.stop_s - run.start_s), _LONGEST_PAUSE_S) if part.has_stages else 0.0
    turns = is_drum(book, part)  # its pauses pass for its end, seen or not
    pause_s, may_resume = max(pause_s, _DRUM_PAUSE_S * turns), (stop_seen or turns) and last_w < np.inf
    run.resumes_until_s = run.stop_s + max(pause_s, _PAUSE_S) if may_resume else run.stop_s
    run.power_w, run.has_stages = last_w if may_resume else 0.0, part.has_stages or turns
    run.legs = part.run_legs or part.legs
    state.ended += 1
