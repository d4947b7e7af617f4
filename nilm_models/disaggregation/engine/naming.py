"""Give switchings their names: a model's, or with no model a number for each load."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from nilm_etl.core.jit import kernel
from nilm_etl.core.paths import Location
from nilm_etl.signal import FEATURE_NAMES, POINTS, describe
from nilm_models.answers import SiteAnswers
from nilm_models.disaggregation.engine.switchings import HALF, NAME, POSSIBLE_TYPES, distance
from nilm_models.disaggregation.results import NUMBERED, UNKNOWN

if TYPE_CHECKING:
    from nilm_models.model import Identification, Model

# A numbered load: when it was first seen to come on, and its current then.
LOAD = np.dtype([("first_s", "f8"), ("number", "i8"), ("amps", "f4", POINTS)], align=True)

_SAME_LOAD = 0.15  # the distance between currents: a supply's swings and warming up stay within it
_SAME_VOLTAGE = 0.2  # a share: the voltage across legs is 1.7 times that of one, or more
_LIKELY = 0.15  # the probability of a second guess that the runs under way may make the first
_POSSIBLE = 0.003  # and of one that they may, if the run is also too long for the first
_MOST_LOADS = 1000  # at a site; this bounds the comparisons
_SIZE_STEP, _LEAST_VA, _SIZE_COUNT = 1.5, 10.0, 20
_DISTORTED, _RESISTIVE = 0.4, 0.95  # the THD of electronics, and the power factor of heaters
_NUMBERS_APART = 100  # between loads of one size and shape
_GUESSES = np.dtype([*NAME.descr, ("runner_up", "i4"), ("possible", "i4", POSSIBLE_TYPES)])
TOO_FEW_CYCLES = "too few cycles round the switching"


class Namer:
    """Names nothing. A switching's `predicted` counts in `names`, and its `reason` in `reasons`."""

    version: str | None = None

    def __init__(self, answers: SiteAnswers | None = None) -> None:
        self.answers = answers or SiteAnswers()
        self.names: list[str] = [UNKNOWN]
        self.reasons: list[str | None] = [
            None,
            "it was not recognised when it came on",  # see UNNAMED
            "it may be part of a load across legs",  # see HALF
        ]
        self.loads = np.zeros(0, LOAD)  # those that it has numbered

    def name(self, switchings: np.ndarray) -> None:
        switchings["reason"] = self._code("no model was given")

    def appliances_in(self, wave: np.ndarray, frequency_hz: float) -> list[tuple[int, float]]:
        """The name and the watts of each appliance that is surely in a wave of the whole mains."""
        return []

    def doubt_halves(self, switchings: np.ndarray, rows: np.ndarray) -> None:
        """These may each be one leg's share of a larger load, which a model would take for a smaller one."""

    def _code(self, reason: str | None) -> int:
        if reason not in self.reasons:
            self.reasons.append(reason)
        return self.reasons.index(reason)


class ModelNamer(Namer):
    """Remembers its last call's answers, as each day is worked on together with its neighbours."""

    def __init__(self, model: "Model | Location", answers: SiteAnswers | None = None) -> None:
        from nilm_models.model import load_model

        super().__init__(answers)
        self._model = load_model(model)
        self.version = self._model.version
        self.names += [*self._model.classes, *self.answers.new_types(self._model.classes)]
        self._known: dict[tuple[float, float], tuple[float, int, int, int, list[int]]] = {}

    def name(self, switchings: np.ndarray) -> None:
        keys = list(zip(switchings["time_s"].tolist(), switchings["power_w"].tolist(), strict=True))
        if new := [row for row, key in enumerate(keys) if key not in self._known]:
            waves, *about = (switchings[name][new] for name in ("wave", "frequency_hz", "base", "start_up"))
            found = self._model.identify_steps(waves, *about)
            found = self.answers.apply(found, waves, self._model.classes)
            names, reasons = map(self.names.index, found.predicted), map(self._code, found.unknown_reason)
            answers = zip(found.confidence.tolist(), names, reasons, *self._other_guesses(found), strict=True)
            self._known.update(zip((keys[row] for row in new), answers, strict=True))
        self._known = {key: self._known[key] for key in keys}
        named = np.array([self._known[key] for key in keys], _GUESSES)
        for name in ("predicted", "confidence", "runner_up", "possible"):
            switchings[name] = named[name]
        switchings["reason"] = np.where(switchings["nameable"], named["reason"], self._code(TOO_FEW_CYCLES))
        switchings["follows_run"] = switchings["reason"] != 0

    def appliances_in(self, wave: np.ndarray, frequency_hz: float) -> list[tuple[int, float]]:
        found = self._model.identify(wave[None], frequency_hz, kind="mains")
        found = self.answers.apply(found, wave[None], self._model.classes, self._model)
        return list(zip(map(self.names.index, found.appliances[0]), found.appliance_powers_w[0], strict=True))

    def doubt_halves(self, switchings: np.ndarray, rows: np.ndarray) -> None:
        rows = rows & (switchings["confidence"] < 1)  # the site's answers stand
        for name, value in (("reason", HALF), ("runner_up", 0), ("possible", 0), ("follows_run", True)):
            switchings[name][rows] = value

    def _other_guesses(self, found: "Identification") -> tuple[list[int], list[list[int]]]:
        """Each step's `runner_up` and `possible`: none if it is unfamiliar or the site has named it."""
        from nilm_models.model.decision import UNCLEAR

        padded = np.pad(found.probabilities, [(0, 0), (0, POSSIBLE_TYPES)])
        ranked = np.argsort(-padded, axis=1)[:, 1 : POSSIBLE_TYPES + 1]
        is_open = np.array([reason in (None, UNCLEAR) for reason in found.unknown_reason])
        odds = np.take_along_axis(padded, ranked, axis=1) * (is_open & (found.confidence < 1))[:, None]
        codes = np.take([self.names.index(name) for name in self._model.classes], ranked, mode="clip")
        return (codes * (odds >= _LIKELY))[:, 0].tolist(), (codes * (odds >= _POSSIBLE)).tolist()


class LoadNumberer(Namer):
    """A switching is of the earliest load that it resembles, so later loads never change its number.

    A number comes from the load's size and shape, not from its turn, so that a late file moves no others.
    """

    def name(self, switchings: np.ndarray) -> None:
        order = np.argsort(switchings["time_s"], kind="stable")
        amps, usable = np.ascontiguousarray(switchings["wave"][order, 1]), switchings["nameable"][order]
        amps[switchings["legs"][order] != 0] *= -1  # loads across legs then resemble only each other
        founders = np.flatnonzero(switchings["on"][order] & usable)
        groups, apart, leaders = group_alike(amps, founders, np.ascontiguousarray(self.loads["amps"]))
        if len(leaders):
            self._add_loads(switchings[order[leaders]])
        types = self.answers.new_types()
        self.names = [UNKNOWN, *types, *map(NUMBERED.format, self.loads["number"].tolist())]
        predicted = np.where(groups < 0, 0, groups + 1 + len(types))
        if types:
            answered = self._answered(switchings["wave"][order], groups)
            predicted = np.where(answered > 0, answered, predicted)
            apart[(answered > 0) & (groups < 0)] = _SAME_LOAD
        reasons = np.where(predicted == 0, self._code("it is like no load that was seen to come on"), 0)
        switchings["predicted"][order], switchings["confidence"][order] = predicted, 1 - apart
        switchings["reason"][order] = np.where(usable, reasons, self._code(TOO_FEW_CYCLES))
        switchings["follows_run"] = True

    def _answered(self, waves: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each wave's name by the site's answers, or 0. One name for a numbered load holds for all of it."""
        codes = {name: code for code, name in enumerate(self.names)} | {None: 0}
        named, given = (
            np.array([codes[name] for name in self.answers.settled(own)], int)
            for own in (waves, self.answers.waves)
        )
        amps, known = (np.ascontiguousarray(it) for it in (self.answers.waves[:, 1], self.loads["amps"]))
        volts, given_volts = (np.linalg.norm(it[:, 0], axis=1) for it in (waves, self.answers.waves))
        names = defaultdict[int, set[int]](set)
        for sign in (1, -1):  # an answer tells only by its voltage whether it is of a load across legs
            loads = group_alike(sign * amps, np.zeros(0, int), known)[0]
            for load, name, voltage in zip(loads.tolist(), given.tolist(), given_volts, strict=True):
                if load >= 0 and np.isclose(volts[groups == load], voltage, rtol=_SAME_VOLTAGE).any():
                    names[load].add(name)
        for load, own in names.items():
            named[(groups == load) & (named == 0)] = own.pop() if len(own) == 1 else 0
        return named

    def _add_loads(self, firsts: np.ndarray) -> None:
        features = describe(firsts["wave"], firsts["frequency_hz"])
        apparent_va, thd, power_factor = (
            features[:, FEATURE_NAMES.index(name)] for name in ("apparent_power_va", "i_thd", "power_factor")
        )
        sizes = np.log(np.maximum(apparent_va, _LEAST_VA) / _LEAST_VA) // np.log(_SIZE_STEP)
        shapes = np.select([thd > _DISTORTED, power_factor < _RESISTIVE], [3, 2], 1)
        new, taken = np.zeros(len(firsts), LOAD), set(self.loads["number"].tolist())
        new["first_s"], new["amps"] = firsts["time_s"], firsts["wave"][:, 1]
        new["amps"][firsts["legs"] != 0] *= -1
        for row, number in enumerate((3 * np.minimum(sizes, _SIZE_COUNT).astype(int) + shapes).tolist()):
            while number in taken:
                number += _NUMBERS_APART
            new["number"][row] = number
            taken.add(number)
        self.loads = np.concatenate([self.loads, new])


@kernel
def group_alike(
    amps: np.ndarray, founders: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each current's group or -1, its distance from the group's first, and the rows that began a group.

    `known` holds the first current of each group so far. Only the rows in `founders` may begin one.
    """
    groups, apart, may_begin = np.full(len(amps), -1), np.ones(len(amps)), np.zeros(len(amps), np.bool_)
    leaders, count = np.zeros(len(founders), np.int64), 0
    for row in founders:
        may_begin[row] = True
    for row in range(len(amps)):
        for group in range(len(known) + count):
            first = known[group] if group < len(known) else amps[leaders[group - len(known)]]
            found = distance(first, amps[row])
            if found <= _SAME_LOAD:
                groups[row], apart[row] = group, found
                break
        if groups[row] < 0 and may_begin[row] and len(known) + count < _MOST_LOADS:
            groups[row], apart[row], leaders[count] = len(known) + count, 0.0, row
            count += 1
    return groups, apart, leaders[:count]
