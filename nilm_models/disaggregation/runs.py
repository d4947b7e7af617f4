"""Pair one channel's steps into runs, and book each run when it ends.

A run whose power has left the mains unseen is only doubted: generation can hide a load. Its own off
step still confirms it. Otherwise it ends, in hindsight, at the last second that the mains could carry it.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nilm_models.disaggregation.ledger import DAY_S, Ledger
from nilm_models.disaggregation.results import UNKNOWN
from nilm_models.disaggregation.steps import Step

LONGEST_RUN_S = DAY_S

_MOST_OPEN_RUNS = 64
_COMBINED_RUNS = 12  # the latest, among which two or three may go off together
_ALIKE, _ALIKE_TOGETHER, _ALIKE_BY_NAME = 0.25, 0.15, 0.45  # relative distances between currents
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
    return float(np.linalg.norm(amps - other) / max(np.linalg.norm(amps), np.linalg.norm(other), 1e-9))


def likeness(amps: np.ndarray, other: np.ndarray) -> float:
    """The cosine between two currents, whatever their sizes."""
    return float(amps @ other / max(np.linalg.norm(amps) * np.linalg.norm(other), 1e-9))


class RunTracker:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.ended: list[EndedRun] = []
        self._open: list[_OpenRun] = []
        self._longest_s: dict[str, float] = {}
        self._recorded_from_s = 0.0
        self._watched = 0  # the first second not yet compared with the open runs
        self._background_w = 0.0

    def begin(self, time_s: float) -> None:
        self._recorded_from_s, self._watched = time_s, int(time_s)

    def watch(self, until_s: float) -> None:
        """Note which runs the mains has carried up to this time, and end those that are too old."""
        while self._open and (deadline_s := self._open[0].times_s[0] + LONGEST_RUN_S) < until_s:
            self._compare(deadline_s)
            run = self._open[0]
            usual_s = self._longest_s.get(run.name.appliance, LONGEST_RUN_S)
            self._abandon(run, min(run.carried_s, run.times_s[0] + usual_s))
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
        while not self.ledger.has_exported(time_s):
            doubted = [run for run in self._open if self._is_doubted(run, time_s) and self._lacks(run) > 0.7]
            if not doubted:
                break
            run = min(doubted, key=self._lacks)
            self._abandon(run, run.carried_s)
        for run in list(self._open):
            self._close(run, time_s, run.power_w, stop_seen=False)

    def _compare(self, until_s: float) -> None:
        first, stop = self._watched, max(int(until_s), self._watched)
        self._watched = stop
        if not self._open:
            return
        background = self.ledger.unbooked_w(first, stop) - self._open_w()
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

    def _start(self, step: Step, name: Name) -> None:
        for run in self._open:
            if self._is_doubted(run, step.time_s) and distance(run.amps, step.wave[1]) <= _ALIKE_TOGETHER:
                self._abandon(run, run.carried_s)  # it switches on again, so it had gone off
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
        if run := self._turned_down(step, name):
            run.times_s += [step.time_s, step.time_s]
            run.watts += [run.power_w, run.power_w - power_w]
            run.amps = run.amps - amps
            return run.name if run.name.trusted and not name.trusted else name
        self._backdate(step, name, power_w)
        return name

    def _matching(self, step: Step, name: Name) -> tuple[_OpenRun, ...]:
        """The run, or the two or three, that this step ends. Of runs alike, the latest."""
        amps, latest = step.wave[1], self._open[::-1]

        def misfit(runs: tuple[_OpenRun, ...]) -> float:
            namesake = name.trusted and runs[0].name.predicted == name.predicted
            allowed = _ALIKE_TOGETHER if len(runs) > 1 else _ALIKE_BY_NAME if namesake else _ALIKE
            return distance(sum(run.amps for run in runs), amps) / allowed

        def cost(runs: tuple[_OpenRun, ...]) -> float:
            return misfit(runs) + sum(0.3 + 0.1 * self._is_doubted(run, step.time_s) for run in runs)

        fitting = [(run,) for run in latest if misfit((run,)) <= 1]
        if not any(distance(run.amps, amps) <= _ALIKE_TOGETHER for (run,) in fitting):
            parts = [run for run in latest if run.power_w < 1.1 * step.power_w][:_COMBINED_RUNS]
            fitting += [runs for size in (2, 3) for runs in combinations(parts, size) if misfit(runs) <= 1]
        if not fitting and name.trusted:  # it may have worked its way up, as inverters do
            fitting = [
                (run,)
                for run in latest
                if run.name.predicted == name.predicted and run.power_w < step.power_w
            ]
        return min(fitting, key=cost, default=())

    def _turned_down(self, step: Step, name: Name) -> _OpenRun | None:
        """The run that has gone to a lower state: a namesake, or any if the background is too small."""
        larger = [run for run in self._open if run.power_w > step.power_w]
        namesakes = [run for run in larger if name.trusted and run.name.predicted == name.predicted]
        overdrawn = step.mains_after_w - self._open_w() < -0.1 * step.power_w
        if not namesakes and (not overdrawn or (name.trusted and self.ledger.has_exported(step.time_s))):
            return None

        def fit(run: _OpenRun) -> float:
            return likeness(run.amps, step.wave[1]) * step.power_w / max(run.power_w, 1e-9)

        return max(namesakes or larger, key=fit, default=None)

    def _backdate(self, step: Step, name: Name, power_w: float) -> None:
        """Something goes off that was not seen to come on. It ran for as long as there was room for it."""
        first = int(max(self._recorded_from_s, step.time_s - LONGEST_RUN_S))
        background = self.ledger.unbooked_w(first, int(step.time_s))
        middles_s = first + 0.5 + np.arange(len(background))
        for run in self._open:
            background -= np.interp(middles_s, run.times_s, run.watts, left=0)
        lacking = background < step.mains_after_w - self._open_w() + 0.5 * power_w
        # A lone second proves nothing: another load may have switched within it.
        lacking = np.flatnonzero(lacking[1:] & lacking[:-1])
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
        energy_wh = self.ledger.book(
            appliance, [*run.times_s, reached_s, stop_s], [*run.watts, last_w, last_w]
        )
        self.ended.append(EndedRun(appliance, start_s, stop_s, energy_wh, run.start_seen, stop_seen))
        if run.start_seen and stop_seen:
            self._longest_s[appliance] = max(self._longest_s.get(appliance, 0.0), stop_s - start_s)
