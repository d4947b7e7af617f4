"""Pair one channel's steps into runs, and book each run when it ends.

A run whose power has left the mains unseen is only doubted: generation can hide a load. Its own off
step still confirms it. Otherwise it ends, in hindsight, at the last second that the mains could carry it.
"""

from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nilm_models.disaggregation.booking import DAY_S, EnergyBook
from nilm_models.disaggregation.results import UNKNOWN
from nilm_models.disaggregation.steps import Step

LONGEST_RUN_S = DAY_S

_MOST_OPEN_RUNS = 64
_COMBINED_RUNS = 12  # the latest, among which two or three may go off together
_ALIKE, _ALIKE_TOGETHER = 0.25, 0.15  # relative distances between currents
_NOISE_W = 15.0
_REMEMBERED_RUNS = 50
_DOUBT_S = 3.0
_WARM_UP_S = 90.0


class Name(NamedTuple):
    predicted: str
    confidence: float
    unknown_reason: str | None

    @property
    def trusted(self) -> bool:
        return self.unknown_reason is None

    @property
    def appliance(self) -> str:
        return self.predicted if self.trusted else UNKNOWN


class EndedRun(NamedTuple):
    appliance: str
    start_s: float
    stop_s: float
    energy_wh: float
    start_seen: bool
    stop_seen: bool


@dataclass(eq=False)
class _OpenRun:
    name: Name
    amps: np.ndarray
    times_s: list[float]
    watts: list[float]
    background_w: float  # what no run explained when this one began
    carried_s: float  # until when the mains was seen to carry it
    start_seen: bool = True

    @property
    def power_w(self) -> float:
        return self.watts[-1]


def distance(amps: np.ndarray, other: np.ndarray) -> float:
    return float(np.sqrt((amps - other) @ (amps - other) / max(amps @ amps, other @ other, 1e-18)))


def likeness(amps: np.ndarray, other: np.ndarray) -> float:
    """The cosine between two currents, whatever their sizes."""
    return float(amps @ other / max(np.linalg.norm(amps) * np.linalg.norm(other), 1e-9))


class RunTracker:
    def __init__(self) -> None:
        self.book = EnergyBook()
        self.ended: list[EndedRun] = []
        self._open: list[_OpenRun] = []
        self._lengths_s: dict[str, deque[float]] = defaultdict(partial(deque, maxlen=_REMEMBERED_RUNS))
        self._recorded_from_s = 0.0
        self._watched = 0  # the first second not yet compared with the open runs
        self._background_w = 0.0

    def begin(self, time_s: float) -> None:
        self._recorded_from_s, self._watched = time_s, int(time_s)

    def watch(self, until_s: float) -> None:
        """Note which runs the mains has carried up to this time, and end those that are too old."""
        while self._open and (deadline_s := self._open[0].times_s[0] + LONGEST_RUN_S) < until_s:
            self._compare(deadline_s)
            self._abandon(self._open[0], min(self._open[0].carried_s, self._due_s(self._open[0])))
        self._compare(until_s)

    def step(self, step: Step, name: Name) -> Name:
        """Take in a step, and return its name: an off step that the model doubts has that of its run."""
        self.watch(step.time_s)
        if step.on:
            self._start(step, name)
        else:
            name = self._stop(step, name)
        self._watched = max(self._watched, int(np.ceil(step.steady_s)))
        for run in self._open:
            if not self._is_doubted(run, step.time_s):
                run.carried_s = max(run.carried_s, step.steady_s)
        return name

    def is_running(self, step: Step) -> bool:
        """Whether an off step looks like one of the open runs."""
        return any(distance(run.amps, step.wave[1]) <= _ALIKE for run in self._open)

    def end(self, time_s: float) -> None:
        """The recording stops. Doubted runs end early as far as that accounts for the missing power."""
        self.watch(time_s)
        while not self.book.has_exported(time_s):
            doubted = [run for run in self._open if self._is_doubted(run, time_s) and self._lacks(run) > 0.7]
            if not doubted:
                break
            run = min(doubted, key=self._lacks)
            self._abandon(run, run.carried_s)
        for run in list(self._open):
            stop_s = self._due_s(run) if self._is_overdue(run, time_s) else time_s
            self._close(run, stop_s, run.power_w, stop_seen=False)

    def _compare(self, until_s: float) -> None:
        first, stop = self._watched, max(int(until_s), self._watched)
        self._watched = stop
        if not self._open:
            return
        background = self.book.unbooked_w(first, stop) - self._open_w()
        for run in self._open:
            carried = np.flatnonzero(background >= run.background_w - 0.7 * run.power_w)
            run.carried_s = first + int(carried[-1]) + 1 if len(carried) else run.carried_s
        self._background_w = float(np.append(self._background_w, background[~np.isnan(background)])[-1])

    def _open_w(self) -> float:
        return sum(run.power_w for run in self._open)

    def _lacks(self, run: _OpenRun) -> float:
        """The power that has gone missing since the run began, in units of the run's own."""
        return (run.background_w - self._background_w) / max(run.power_w, 1.0)

    def _is_doubted(self, run: _OpenRun, time_s: float) -> bool:
        return time_s - run.carried_s > _DOUBT_S

    def _due_s(self, run: _OpenRun) -> float:
        """When it would end if it were as long as the appliance's longest recent run."""
        lengths_s = self._lengths_s[run.name.predicted]
        return run.times_s[0] + (max(lengths_s) if len(lengths_s) >= 3 else LONGEST_RUN_S)

    def _is_overdue(self, run: _OpenRun, time_s: float) -> bool:
        """Generation hides whether the mains still carries a run, so there its age must tell."""
        return self.book.has_exported(time_s) and time_s - run.times_s[0] > 1.5 * (
            self._due_s(run) - run.times_s[0]
        )

    def _start(self, step: Step, name: Name) -> None:
        for run in self._open:
            suspect = self._is_doubted(run, step.time_s) or self._is_overdue(run, step.time_s)
            if (
                suspect and distance(run.amps, step.wave[1]) <= _ALIKE
            ):  # it comes on again, so it had gone off
                self._abandon(run, min(run.carried_s, self._due_s(run)))
                break
        if len(self._open) == _MOST_OPEN_RUNS:
            stalest = min(self._open, key=lambda run: run.carried_s)
            self._abandon(stalest, stalest.carried_s)
        power_w = max(step.power_w, 0.0)
        self._background_w = step.mains_after_w - power_w - self._open_w()
        self._open.append(
            _OpenRun(name, step.wave[1], [step.time_s], [power_w], self._background_w, step.steady_s)
        )

    def _stop(self, step: Step, name: Name) -> Name:
        power_w, amps = max(step.power_w, 0.0), step.wave[1]
        if runs := self._matching(step, name):
            share = power_w / max(sum(run.power_w for run in runs), 1e-9)
            is_one_appliance = len(runs) == 1 or any(run.name.predicted == name.predicted for run in runs)
            for run in runs:
                surer = not run.name.trusted or (len(runs) == 1 and name.confidence > run.name.confidence)
                run.name = name if name.trusted and is_one_appliance and surer else run.name
                self._close(run, step.time_s, share * run.power_w, stop_seen=True)
            return runs[0].name if len(runs) == 1 and not name.trusted and runs[0].name.trusted else name
        if lowered := self._turned_down(step, name):
            lowered.times_s += [step.time_s, step.time_s]
            lowered.watts += [lowered.power_w, lowered.power_w - power_w]
            lowered.amps = lowered.amps - amps
            return lowered.name if lowered.name.trusted and not name.trusted else name
        self._backdate(step, name, power_w)
        return name

    def _matching(self, step: Step, name: Name) -> tuple[_OpenRun, ...]:
        """The run, or the two or three, that this step ends. Of runs alike, the latest."""

        def apart(runs: tuple[_OpenRun, ...]) -> float:
            return distance(np.add.reduce([run.amps for run in runs]), step.wave[1])

        def cost(runs: tuple[_OpenRun, ...]) -> float:
            namesake = len(runs) == 1 and runs[0].name.predicted == name.predicted
            doubted = sum(self._is_doubted(run, step.time_s) for run in runs)
            return apart(runs) + 0.15 * len(runs) + 0.03 * doubted - 0.15 * namesake

        latest = self._open[::-1]
        # Noise of a few watts is a large share of a small step.
        allowed = _ALIKE + _NOISE_W / max(abs(step.power_w), 4 * _NOISE_W)
        fitting: list[tuple[_OpenRun, ...]] = [
            (run,)
            for run in latest
            if apart((run,)) <= allowed + 0.15 * (run.name.predicted == name.predicted)
        ]
        if all(apart(runs) > _ALIKE_TOGETHER for runs in fitting):
            parts = [run for run in latest if run.power_w < 1.1 * step.power_w][:_COMBINED_RUNS]
            fitting += [
                runs
                for size in (2, 3)
                for runs in combinations(parts, size)
                if apart(runs) <= _ALIKE_TOGETHER
            ]
        if not fitting and name.trusted:  # it may have worked its way up, as inverters do
            fitting = [
                (run,)
                for run in latest
                if run.name.appliance == name.predicted and run.power_w < step.power_w
            ]
        return min(fitting, key=cost, default=())

    def _turned_down(self, step: Step, name: Name) -> _OpenRun | None:
        """The run that has gone to a lower state: a namesake, or any if the background is too small."""
        larger = [run for run in self._open if run.power_w > step.power_w]
        namesakes = [run for run in larger if name.trusted and run.name.predicted == name.predicted]
        overdrawn = step.mains_after_w - self._open_w() < -0.1 * step.power_w
        if not namesakes and (not overdrawn or (name.trusted and self.book.has_exported(step.time_s))):
            return None

        def fit(run: _OpenRun) -> float:
            return likeness(run.amps, step.wave[1]) * step.power_w / max(run.power_w, 1e-9)

        return max(namesakes or larger, key=fit, default=None)

    def _backdate(self, step: Step, name: Name, power_w: float) -> None:
        """Something goes off that was not seen to come on. It ran for as long as there was room for it."""
        first = int(max(self._recorded_from_s, step.time_s - LONGEST_RUN_S))
        background = self.book.unbooked_w(first, int(step.time_s))
        middles_s = first + 0.5 + np.arange(len(background))
        for run in self._open:
            background -= np.interp(middles_s, run.times_s, run.watts, left=0)
        low = background < step.mains_after_w - self._open_w() + 0.5 * power_w
        # A lone second proves nothing: another load may have switched within it.
        lacking = np.flatnonzero(low[1:] & low[:-1])
        start_s = first + int(lacking[-1]) + 2.0 if len(lacking) else max(first, self._recorded_from_s)
        self._lift_backgrounds(start_s, -power_w)
        self._open.append(_OpenRun(name, step.wave[1], [start_s], [power_w], 0.0, start_s, start_seen=False))
        self._close(self._open[-1], step.time_s, power_w, stop_seen=True)

    def _abandon(self, run: _OpenRun, stop_s: float) -> None:
        self._close(run, stop_s, run.power_w, stop_seen=False)
        self._lift_backgrounds(stop_s, run.power_w)

    def _lift_backgrounds(self, since_s: float, power_w: float) -> None:
        self._background_w += power_w
        for run in self._open:
            run.background_w += power_w * (run.times_s[0] >= since_s)

    def _close(self, run: _OpenRun, stop_s: float, last_w: float, *, stop_seen: bool) -> None:
        """A small difference between the steps is taken for warming up, and a large one for a slow change."""
        self._open.remove(run)
        start_s, stop_s = run.times_s[0], max(stop_s, run.times_s[-1])
        warmed_up = abs(last_w - run.power_w) < 0.3 * run.power_w
        reached_s = min(run.times_s[-1] + _WARM_UP_S, stop_s) if warmed_up else stop_s
        appliance = run.name.appliance
        energy_wh = self.book.book(appliance, [*run.times_s, reached_s, stop_s], [*run.watts, last_w, last_w])
        self.ended.append(EndedRun(appliance, start_s, stop_s, energy_wh, run.start_seen, stop_seen))
        if run.start_seen and stop_seen:
            self._lengths_s[run.name.predicted].append(stop_s - start_s)
