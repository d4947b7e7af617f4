"""Answers about events follow corrections of the mains, such as of its scale or its clock."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nilm_etl.lake import Lake
from nilm_etl.parsing.dates import DAY_S
from nilm_models.answers import Answer, SiteAnswers
from nilm_models.answers.store import read_log, write_log
from nilm_models.disaggregation.engine.switchings import distance, likeness
from nilm_models.disaggregation.lake_days import by_month, site_events
from nilm_models.disaggregation.results import Event

SAME_EVENT_S = 0.3  # what another release's detector may make of a step's time

_SAME_SHAPE = 0.9  # the cosine between currents: a corrected step keeps it, whatever its scale or sign
_UNCHANGED = 0.02  # the distance between currents, of which an exported table's rounding is a part


def followed_answers(lake: Lake, site: str | None, changed: Sequence[range]) -> SiteAnswers:
    """The site's answers, after those in the changed days have been measured again. Only under the lock.

    An answer whose event has gone keeps the wave that it had.
    """
    log = read_log(lake.storage, site)
    fitting: dict[Answer, list[Event]] = {
        answer: []
        for answer in log
        if answer.time and not answer.withdrawn
        if any(int(answer.time.timestamp() // DAY_S) in days for days in changed)
    }
    for month in (month for days in changed for month in by_month(days)) if fitting else ():
        events = site_events(lake, site, [month])
        times_s, offsets_s = np.array([(it.unix_s, it.offset_s) for it in events]).reshape(-1, 2).T
        for answer, own in fitting.items():
            at_time = np.abs(times_s - _unix_s(answer)) < SAME_EVENT_S
            at_offset = np.abs(offsets_s - (answer.offset_s or np.nan)) < SAME_EVENT_S
            rows = (row for row in np.flatnonzero(at_time | at_offset))
            own += [events[row] for row in rows if at_time[row] or events[row].recording == answer.recording]
    if (followed := [_measured_again(answer, fitting.get(answer, [])) for answer in log]) != log:
        write_log(lake.storage, site, followed)
    return SiteAnswers(followed)


def _measured_again(answer: Answer, events: list[Event]) -> Answer:
    if answer.wave is None:
        return answer
    amps = np.array(answer.wave[1])
    alike = [event for event in events if abs(likeness(amps, event.wave[1])) > _SAME_SHAPE]
    if not (event := min(alike, key=lambda it: abs(it.unix_s - _unix_s(answer)), default=None)):
        return answer
    if abs(event.unix_s - _unix_s(answer)) < SAME_EVENT_S and distance(amps, event.wave[1]) < _UNCHANGED:
        return answer
    return replace(
        answer, time=event.time, recording=event.recording, offset_s=event.offset_s, wave=event.wave
    )


def _unix_s(answer: Answer) -> float:
    return answer.time.timestamp() if answer.time else np.nan
