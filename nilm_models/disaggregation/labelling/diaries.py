"""A diary that was written to the minute, by a clock that may be a little off.

A minute holds several events, so one entry tells little. But all entries of one appliance mean one load, and
all were read from one clock, and together they single out the load and the clock's error.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from nilm_etl.parsing.dates import MINUTE_S
from nilm_models.disaggregation.labelling.labels import Label
from nilm_models.disaggregation.results import Event
from nilm_models.disaggregation.unknown_events import look_alikes
from nilm_models.model.card import name_key

CLOCK_ERROR_S = 180.0  # the most that is looked for

_SLACK_S = 15.0  # round an entry's minute: the moment that it takes to look at the clock
_ERROR_STEPS = 73
_USUAL_ERROR_S = 45.0
_STRAY = 0.2  # the odds of an entry that is of no event of its load
_UNSEEN = 0.1  # the chance that an appliance makes no event, as when it is too small
_QUIET_S = 1800.0  # a longer wait between events may be a gap in the recording
_LEAST_CERTAINTY = 0.8

_Noted = Counter[
    tuple[float, tuple[str, ...]]
]  # entries, by their minute and the directions that they may mean


def match_minutes(entries: Sequence[Label], events: Sequence[Event], error_s: float) -> dict[Label, Event]:
    """The event of each entry that has one beyond reasonable doubt. All are of one site.

    The surest appliance takes its load first, which leaves fewer for the others, and tells of the clock.
    """
    minutes, left = _Minutes(events, error_s), defaultdict[str, list[Label]](list)
    for entry in entries:
        left[name_key(entry.appliance)].append(entry)
    scores = {name: minutes.evidence(own) for name, own in left.items()}
    clock = -np.abs(minutes.errors_s) / _USUAL_ERROR_S  # the log of each error's chance
    found, taken, named = dict[Label, Event](), list[int](), set[str]()
    while scores:
        for score in scores.values():
            score[:, taken] = -np.inf
        totals = {name: np.logaddexp.reduce(score, axis=1) for name, score in scores.items()}
        belief = clock + sum(totals.values())
        belief -= np.logaddexp.reduce(belief)
        joint = {
            name: np.exp(score + (belief - totals[name])[:, None])[:, :-1] for name, score in scores.items()
        }
        name = max(joint, key=lambda name: joint[name].sum(axis=0).max())
        load = int(joint[name].sum(axis=0).argmax())
        if joint[name][:, load].sum() < _LEAST_CERTAINTY:
            break
        hits, score = minutes.hits(left[name], load, int(joint[name][:, load].argmax())), scores.pop(name)
        # One entry that is left over is more often a slip than another state of its appliance.
        if len(hits) > (name in named):
            found, clock, taken, named = found | hits, clock + score[:, load], [*taken, load], named | {name}
            left[name] = [entry for entry in left[name] if entry not in hits]
            scores |= {name: minutes.evidence(left[name])} if left[name] else {}
    return found


class _Minutes:
    """A site's events, counted by the minutes of the diary's clock, for each error of that clock."""

    def __init__(self, events: Sequence[Event], error_s: float) -> None:
        self.errors_s = np.linspace(-error_s, error_s, _ERROR_STEPS)
        self._events = sorted(events, key=lambda event: event.unix_s)
        self._times_s = np.array([event.unix_s for event in self._events])
        self._switches = np.array([event.switch for event in self._events])
        self._loads = look_alikes(self._events)
        self._count = 1 + np.minimum(np.diff(self._times_s), _QUIET_S).sum() / MINUTE_S

    def evidence(self, entries: list[Label]) -> np.ndarray:
        """For each error and load, the log of the chance that these entries are of that load.

        The last column is for no load at all. A fridge that switches in most minutes does no better.
        """
        from scipy.special import gammaln

        if all(entry.switch for entry in entries):
            noted = _Noted((entry.unix_s or 0.0, (entry.switch or "",)) for entry in entries)
            likelihood = self._likelihood(noted)
        else:  # it may note when things come on, or each switching
            ways = (_Noted((it.unix_s or 0.0, way) for it in entries) for way in (("on",), ("on", "off")))
            likelihood = np.logaddexp(*map(self._likelihood, ways)) - np.log(2)
            noted = _Noted((entry.unix_s or 0.0, ("",)) for entry in entries)
        cells = self._count * len({switches for _, switches in noted})
        at_random = gammaln(len(entries)) - sum(gammaln(it + 1) + it * np.log(cells) for it in noted.values())
        # A load that is seen often is likelier to be an appliance than a step that is like no other.
        prior = np.sqrt(np.bincount(self._loads))
        unseen = np.full(len(self.errors_s), at_random + np.log(_UNSEEN))
        return np.column_stack([likelihood + np.log(prior / prior.sum()), unseen])

    def hits(self, entries: list[Label], load: int, error: int) -> dict[Label, Event]:
        """Each entry's own event of that load. Those that lie well within their minutes are taken first."""
        own, pairs = np.flatnonzero(self._loads == load), []
        for place, entry in enumerate(entries):
            middle_s = (entry.unix_s or 0.0) + self.errors_s[error] + MINUTE_S / 2
            apart_s = np.abs(self._times_s[own] - middle_s)
            pairs += [
                (apart_s[at], place, own[at]) for at in np.flatnonzero(apart_s < MINUTE_S / 2 + _SLACK_S)
            ]
        found: dict[int, int] = {}
        for _, place, row in sorted(pairs):
            if place not in found and row not in found.values() and entries[place].fits(self._events[row]):
                found[place] = row
        return {entries[place]: self._events[row] for place, row in found.items()}

    def _likelihood(self, noted: _Noted) -> np.ndarray:
        """Of these counts by minute and direction, if a load's events are noted with one unknown chance."""
        from scipy.special import betaln, binom

        sizes = np.bincount(self._loads, np.isin(self._switches, [it for _, own in noted for it in own]))
        hits, ways = np.zeros((2, len(self.errors_s), len(sizes)))
        for (unix_s, switches), count in noted.items():
            starts_s = unix_s + self.errors_s[:, None]
            rows = np.arange(*self._times_s.searchsorted([starts_s.min(), starts_s.max() + MINUTE_S]))
            inside = ((self._times_s[rows] - starts_s) // MINUTE_S == 0) & np.isin(
                self._switches[rows], switches
            )
            seen, columns = np.unique(self._loads[rows], return_inverse=True)
            present = inside @ np.eye(len(seen))[columns]
            hits[:, seen] += np.minimum(present, count)
            ways[:, seen] += np.log(binom(present, np.minimum(present, count)))
        strays = noted.total() - hits
        return ways + betaln(hits + 1, sizes - hits + 1) + strays * np.log(_STRAY / self._count)
