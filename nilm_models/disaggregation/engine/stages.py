"""Heaters all look alike, so one that is a stage of a programme is named by the runs under way."""

from nilm_etl.core.jit import scanning_helper
from nilm_models.disaggregation.engine.book import Book, Record
from nilm_models.disaggregation.engine.booking import name_of
from nilm_models.disaggregation.engine.matching import (
    is_another,
)
from nilm_models.disaggregation.engine.runs import (
    STAGE_TIMES,
    copy_name,
)

_SAME_STAGE = 0.05  # the relative difference in power when a stage comes on again
_TOO_LONG, _LEAST_SHORTER_RUNS = 2.0, 2  # times a name's recent runs, and so many more of them than not
_LEAST_HEATING_S = 300.0  # a programme heats for minutes. The length of a briefer run tells nothing


@scanning_helper
def name_as_stage(book: Book, step: Record) -> bool:
    """A dryer's element, alone, looks like any heater's. It is known by the run that it left."""
    parts = book.open[: book.state[0].open]
    for host in parts:
        is_free = name_of(host) != 0
        for part in parts:
            is_free &= not (part.is_stage and part.predicted == host.predicted)
        is_answered = step.confidence >= 1 and is_another(host, step)
        if is_free and not is_answered and abs(step.power_w - host.stage_w) < _SAME_STAGE * host.stage_w:
            copy_name(host, step)
            return True
    return name_by_motor(book, step, step.time_s)


@scanning_helper
def name_by_motor(book: Book, step: Record, start_s: float) -> bool:
    """A heater that may be a dishwasher's is one if that dishwasher's pump was running as it came on.

    It may be so by the model's close second guess, or by any guess if it ran far too long for the first.
    """
    shorter = 0
    for length_s in book.lengths_s[step.predicted]:
        shorter += (length_s > 0) * (1 if step.time_s - start_s > _TOO_LONG * length_s else -1)
    shorter *= step.time_s - start_s > _LEAST_HEATING_S
    for host in book.open[: book.state[0].open]:
        # One that has shown its heater is known by that.
        is_motor = host.start_s < start_s and not host.stage_w and STAGE_TIMES * host.power_w < step.power_w
        is_likely = step.runner_up != 0 and host.predicted in (step.predicted, step.runner_up)
        for guess in step.possible:
            is_likely |= shorter >= _LEAST_SHORTER_RUNS and guess == host.predicted
        if is_motor and is_likely and name_of(host):
            copy_name(host, step)
            return True
    return False
