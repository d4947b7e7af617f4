"""A diary that was written to the minute, by a clock that may be a little off.

A minute holds several events, so one entry tells little. But all entries of one appliance mean one load, and
all were read from one clock, and together they single out the load and the clock's error.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nilm_models.disaggregation.learning.labels import Label
from nilm_models.disaggregation.results import Event
from nilm_models.disaggregation.unknown_events import look_alikes
from nilm_models.model.card import name_key

CLOCK_ERROR_S = 180.0  # the most that is looked for
MINUTE_S = (-10.0, 70.0)  # round an entry's time: its minute, and the moment it takes to look at the clock

_ERROR_STEPS = 25
_USUAL_ERROR_S = 45.0
_STRAY_PER_S = 1e-6  # the likelihood of an entry that is of no event of the load, beside 1 / 80 s if it is
_LEAST_CERTAINTY = 0.8


def match_minutes(entries: Sequence[Label], events: Sequence[Event], error_s: float) -> dict[Label, Event]:
    """The event of each entry that has one beyond reasonable doubt. All are of one site."""
    events = sorted(events, key=lambda event: event.unix_s)
    times_s, loads = np.array([event.unix_s for event in events]), look_alikes(events)
    errors_s = np.linspace(-error_s, error_s, _ERROR_STEPS)
    sizes = np.bincount(loads)
    near, left = {}, defaultdict[str, list[Label]](list)
    for entry in entries:
        at_s = entry.unix_s or 0.0
        rows = np.arange(*times_s.searchsorted([at_s - error_s + MINUTE_S[0], at_s + error_s + MINUTE_S[1]]))
        rows = rows[np.array([entry.fits(events[row]) for row in rows], bool)]
        late_s = times_s[rows] - at_s - errors_s[:, None]
        near[entry] = rows, late_s, (late_s >= MINUTE_S[0]) & (late_s < MINUTE_S[1])
        left[name_key(entry.appliance)].append(entry)

    def evidence(own: list[Label]) -> np.ndarray:
        """For each error and load, the log of how much likelier it makes these entries than chance does."""
        total = np.zeros((len(errors_s), len(sizes)))
        for rows, _, inside in map(near.__getitem__, own):
            seen, columns = np.unique(loads[rows], return_inverse=True)
            counts = inside @ np.eye(len(seen))[columns]
            total[:, seen] += np.log1p(counts / (sizes[seen] * np.ptp(MINUTE_S) * _STRAY_PER_S))
        return total

    found, is_free, named = dict[Label, Event](), np.ones(len(sizes), bool), set[str]()
    # A load that is seen often is likelier to be an appliance than a step that is like no other.
    prior = np.log(np.sqrt(sizes) / np.sqrt(sizes).sum())
    clock = -np.abs(errors_s) / _USUAL_ERROR_S
    scores = {name: evidence(own) + prior for name, own in left.items()}
    while scores and is_free.any():
        joint = {name: np.where(is_free, score, -np.inf) for name, score in scores.items()}
        totals = {name: np.logaddexp.reduce(score, axis=1) for name, score in joint.items()}
        belief = clock + sum(totals.values())
        belief = np.exp(belief - np.logaddexp.reduce(belief))
        chances = {name: belief @ np.exp(score - totals[name][:, None]) for name, score in joint.items()}
        name = max(chances, key=lambda name: chances[name].max())
        load = int(chances[name].argmax())
        if chances[name][load] < _LEAST_CERTAINTY:
            break
        likely = scores.pop(name)[:, load]
        error = int((np.log(belief + 1e-300) + likely - totals[name]).argmax())
        hits = {}
        for entry in left[name]:
            rows, late_s, inside = near[entry]
            off_middle_s = np.abs(late_s[error] - np.mean(MINUTE_S))
            if (fitting := inside[error] & (loads[rows] == load)).any():
                hits[entry] = events[rows[np.where(fitting, off_middle_s, np.inf).argmin()]]
        # One entry that is left over is more often a slip than another state of its appliance.
        if len(hits) > (name in named):
            found, clock, is_free[load] = found | hits, clock + likely, False
            named.add(name)
            left[name] = [entry for entry in left[name] if entry not in hits]
            scores |= {name: evidence(left[name]) + prior} if left[name] else {}
    return found
