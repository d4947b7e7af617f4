"""One channel of the mains: cycles in, named steps out, and runs booked on the way."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from nilm_models.disaggregation.framing import Block
from nilm_models.disaggregation.pairing import Name, RunTracker, likeness
from nilm_models.disaggregation.steps import Step, StepFinder

if TYPE_CHECKING:
    from nilm_models.model import Model

Named = tuple[Step, Name]
PowerObserver = Callable[[np.ndarray, np.ndarray], None]

LONGEST_BRIDGED_GAP_S = 5.0

_LONGEST_START_S = 2.0  # a motor's start winding drops out within this time


class Channel:
    def __init__(self, model: "Model | None", least_step: float, observe: PowerObserver | None) -> None:
        self.tracker = RunTracker()
        self.decided_s = 0.0
        self._model, self._least_step, self._observe = model, least_step, observe
        self._finder: StepFinder | None = None
        self._recorded_to_s = -np.inf
        self._starting: Named | None = None

    def add(self, block: Block | None) -> list[Named]:
        """Take in cycles. Those of a time that an earlier recording has covered are left out."""
        if block is None:
            return []
        fresh = np.flatnonzero(block.stop_s > self._recorded_to_s)
        gaps = block.start_s[fresh][1:] - block.stop_s[fresh][:-1] > LONGEST_BRIDGED_GAP_S
        parts = np.split(fresh, np.flatnonzero(gaps) + 1)
        return [named for part in parts if len(part) for named in self._add_unbroken(block, part)]

    def end(self) -> list[Named]:
        """Decide what is left, and end the runs: nothing is known of the time that follows."""
        if self._finder is None:
            return []
        found = self._take(self._finder, self._finder.find(final=True)) + self._release()
        self.tracker.end(self._recorded_to_s)
        self._finder, self.decided_s = None, self._recorded_to_s
        return found

    def _add_unbroken(self, block: Block, part: np.ndarray) -> list[Named]:
        rows, stop_s = block.rows[part], block.stop_s[part]
        start_s, power_w = (
            np.maximum(block.start_s[part], self._recorded_to_s),
            block.frame.active_power_w[rows],
        )
        found = self.end() if start_s[0] - self._recorded_to_s > LONGEST_BRIDGED_GAP_S else []
        if self._finder is None:
            self._finder = StepFinder(self._least_step)
            self.tracker.begin(float(start_s[0]))
        self._recorded_to_s = float(stop_s[-1])
        self.tracker.book.measure(start_s, stop_s, power_w)
        if self._observe is not None:
            self._observe(start_s, power_w)
        found += self._take(self._finder, self._finder.add(block.frame, rows, start_s))
        if self._starting and self._finder.decided_s > self._starting[0].time_s + _LONGEST_START_S:
            found += self._release()
        self.decided_s = self._starting[0].time_s if self._starting else self._finder.decided_s
        self.tracker.watch(self.decided_s)
        return found

    def _take(self, finder: StepFinder, steps: list[Step]) -> list[Named]:
        """An on step is held back for a moment, as it may be only the first stage of a start."""
        found = []
        for step, name in zip(steps, self._identify(steps), strict=True):
            if self._starting and self._ends_start(self._starting[0], step):
                whole = finder.as_one(self._starting[0], step)
                self._starting = whole, self._identify([whole])[0]
                continue
            found += self._release()
            if step.on:
                self._starting = step, name
            else:
                found.append((step, self.tracker.step(step, name)))
        return found

    def _ends_start(self, start: Step, step: Step) -> bool:
        return (
            not step.on
            and step.time_s - start.time_s <= _LONGEST_START_S
            and 0.5 * start.power_w < step.power_w < 0.97 * start.power_w - self._least_step
            and likeness(start.wave[1], step.wave[1]) > 0.9
            and not self.tracker.is_running(step)
        )

    def _release(self) -> list[Named]:
        held, self._starting = self._starting, None
        return [(held[0], self.tracker.step(*held))] if held else []

    def _identify(self, steps: list[Step]) -> list[Name]:
        if self._model is None or not steps:
            return [Name("unknown", 0.0, "no model was given")] * len(steps)
        found = self._model.identify(
            np.stack([step.wave for step in steps]), np.array([step.frequency_hz for step in steps])
        )
        return [
            Name(
                str(predicted),
                float(confidence),
                reason if step.nameable else "too few cycles round the switching",
            )
            for step, predicted, confidence, reason in zip(
                steps, found.predicted, found.confidence, found.unknown_reason, strict=True
            )
        ]
