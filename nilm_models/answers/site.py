"""A site's answers at work: they correct a model's names, with no training."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.storage import Storage
from nilm_etl.signal.columns import POINTS
from nilm_models.answers.likeness import SAME_APPLIANCE, Prints, distances
from nilm_models.model.card import name_key
from nilm_models.model.decision import SEVERAL, UNCLEAR, Identification, listed_alone
from nilm_models.model.inputs import Harmonics

if TYPE_CHECKING:
    from nilm_models.answers.store import Answer
    from nilm_models.model import Model

# Raise this whenever the same answers would give other names: their sites are then named again.
_METHOD_VERSION = 2

DISPUTED = "the site's answers give it two names"
_UNSUPPORTED = "the model's guess does not agree with the site's answers"

# These were chosen on every other house of PLAID, and the results change little around them.
_OTHER_STATE = 2.5  # at this distance an answer doubles the odds of its type, as another state might lie here
_STEEPNESS = 8  # how fast an answer overrules the model, as a power of the distance
# What stands in for the model's probability of a type that it never learned, if it trusts its guess or not.
_NEW_TYPE, _NEW_TYPE_IF_UNKNOWN = 0.02, 0.2
_NOT_OWNED = 1e-9  # not zero, so that there is a best guess where the model knows nothing that the site owns
_CLEARLY_NEARER = 3  # times: repeats of one appliance differ by less in their distances from each other
_LEAST_SUPPORT = 0.2  # from the model, for a trusted name: a list of what is owned may lack something
_LEAST_CONFIDENCE = 0.5
_SAME_WAVE = 1e-3  # the distance of the very recording that was answered
_SAME_POWER = 0.25  # the share by which an appliance's part of a mixture may differ from its power alone


class SiteAnswers:
    """One site's answers. It is false if there are none. Threads may share it, and it pickles.

    Parameters
    ----------
    answers : iterable of Answer
        Those that were withdrawn are left out.

    Attributes
    ----------
    answers : list of Answer
        Those in force.
    version : str or None
        Changes whenever their effect does. None if there are no answers.
    """

    def __init__(self, answers: Iterable["Answer"] = ()) -> None:
        self.answers = [answer for answer in answers if not answer.withdrawn]
        self._named = [answer for answer in self.answers if answer.wave is not None]
        self._lists_all = any(answer.kind == "owns" for answer in self.answers)
        self.waves = np.array([answer.wave for answer in self._named], np.float32).reshape(-1, 2, POINTS)
        self.labels = [answer.label for answer in self._named]
        said = repr([_METHOD_VERSION, [(answer.kind, answer.label) for answer in self.answers]]).encode()
        self.version = hashlib.sha256(said + self.waves.tobytes()).hexdigest()[:12] if self.answers else None
        self._by_model: dict[str, Identification] = {}  # what each model makes of the answers' own waves

    def __bool__(self) -> bool:
        return bool(self.answers)

    def new_types(self, classes: Sequence[str] = ()) -> list[str]:
        """The types that answers name beyond a model's `classes`, however those are spelt."""
        spellings = {name_key(name): name for name in classes}
        for label in self.labels:
            spellings.setdefault(name_key(label), label)
        return [name for name in spellings.values() if name not in classes]

    def settled(self, waves: ArrayLike, classes: Sequence[str] = ()) -> np.ndarray:
        """For each wave, the name of the answered appliance that it is, spelt as in `classes`, or None."""
        types = [*classes, *self.new_types(classes)]
        nearest = self._nearest(waves, types)
        rows = np.flatnonzero(_contenders(nearest) == 1)
        names = np.full(len(nearest), None, object)
        names[rows] = [types[column] for column in (nearest[row].argmin() for row in rows)]
        return names

    def unanswered(self, waves: ArrayLike) -> np.ndarray:
        """Which of the waves are of no appliance that has an answer."""
        return _contenders(self._nearest(waves, self.new_types())) == 0

    def apply(
        self, found: Identification, waves: ArrayLike, classes: Sequence[str], model: "Model | None" = None
    ) -> Identification:
        """Correct a model's names for this site. Each row's result depends on that row alone.

        Parameters
        ----------
        found : Identification
            What the model made of `waves`.
        waves : array of shape (rows, 2, 128)
            In volts and amps.
        classes : sequence of str
            The model's.
        model : Model, optional
            With it, an answered appliance is also found, and renamed, among several that run together.

        Returns
        -------
        Identification
            `predicted` may be one of `new_types`. `probabilities` has no column for those, and so may add up
            to less than 1. The members' votes stay the model's own.
        """
        if not self or not len(found.predicted):
            return found
        types = [*classes, *self.new_types(classes)]
        nearest, support = self._nearest(waves, types), _support(found, len(types))
        contenders, owned = _contenders(nearest), self._owned(types)
        probabilities = _probabilities(support, nearest, owned, len(classes))
        best, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        predicted = np.array(types, object)[best]

        reason = found.unknown_reason.copy()
        reason[(reason == UNCLEAR) & (confidence >= _LEAST_CONFIDENCE)] = None
        is_weak = (support[np.arange(len(best)), best] < _LEAST_SUPPORT) | (confidence < _LEAST_CONFIDENCE)
        reason[~reason.astype(bool) & (((predicted != found.predicted) & is_weak) | ~owned[best])] = (
            _UNSUPPORTED
        )
        reason[contenders == 1], reason[contenders > 1] = None, DISPUTED
        # A name that is only the best of what a site owns is no likelier than the model finds it.
        is_default = reason.astype(bool) & (contenders == 0) & (predicted != found.predicted)
        most = np.where(is_default, support[np.arange(len(best)), best], 1).clip(max=confidence)
        probabilities, confidence = probabilities * (most / confidence)[:, None], most

        lists = listed_alone(predicted, reason.astype(bool), Harmonics.of(np.asarray(waves)))
        for row in np.flatnonzero(found.unknown_reason == SEVERAL):
            parts, powers_w = found.appliances[row], found.appliance_powers_w[row]
            given = self._given_names(model, parts, powers_w, types) if model else {}
            # A small load beside an answered one leaves its wave nearly the same.
            if len(parts) > 1 and predicted[row] in given.values() and nearest[row].min() > _SAME_WAVE:
                reason[row] = SEVERAL
            if reason[row] == SEVERAL:
                listed = self._listed([given.get(part, part) for part in parts], powers_w)
                lists["appliances"][row], lists["appliance_powers_w"][row] = [*listed], [*listed.values()]
                if (largest := found.predicted[row]) in given:
                    predicted[row], confidence[row] = given[largest], found.confidence[row]
                    probabilities[row] = _moved(found.probabilities[row], types, largest, given[largest])
        return replace(
            found,
            predicted=predicted,
            confidence=np.minimum(confidence, 1 / contenders.clip(1)),
            unknown=reason.astype(bool),
            unknown_reason=reason,
            novelty=np.where(contenders == 1, np.minimum(found.novelty, 1), found.novelty),
            probabilities=probabilities[:, : len(classes)],
            **lists,
        )

    def disputes(self) -> "list[tuple[Answer, Answer]]":
        """For each answer, the nearest earlier one that gives what looks like its appliance another name."""
        keys = np.array([name_key(label) for label in self.labels], object)
        apart = np.where(keys[:, None] == keys, np.inf, distances(self._prints, self._prints))
        return [
            (self._named[apart[row, :row].argmin()], self._named[row])
            for row in range(1, len(keys))
            if apart[row, :row].min() < SAME_APPLIANCE
        ]

    @cached_property
    def _prints(self) -> Prints:
        return Prints.of(self.waves, [answer.kind == "event" for answer in self._named])

    def _given_names(
        self, model: "Model", parts: list[str], powers_w: list[float], types: Sequence[str]
    ) -> dict[str, str]:
        """The site's name for each part of a mixture that has an answer, by the model's name for it."""
        if model.version not in self._by_model:
            hertz = [answer.frequency_hz or 0 for answer in self._named]
            self._by_model[model.version] = model.identify(self.waves, hertz)
        alone, spellings = self._by_model[model.version], {name_key(it): it for it in types}
        given = dict[str, str]()
        for part, power_w in zip(parts, powers_w, strict=True):
            names = {
                spellings[name_key(self.labels[row])]
                for row in np.flatnonzero(~alone.unknown & (alone.predicted == part))
                if np.isclose(power_w, alone.appliance_powers_w[row][0], rtol=_SAME_POWER)
            }
            given |= {part: names.pop()} if len(names) == 1 else {}
        return given

    def _listed(self, names: list[str], powers_w: list[float]) -> dict[str, float]:
        """The watts of each name that the site owns, largest first."""
        listed = defaultdict[str, float](float)
        for name, power_w in compress(zip(names, powers_w, strict=True), self._owned(names)):
            listed[name] += power_w
        return dict(sorted(listed.items(), key=lambda item: -item[1]))

    def _owned(self, types: Sequence[str]) -> np.ndarray:
        """What a site has named it owns, whether its list says so or not."""
        owned = {name_key(answer.label) for answer in self.answers}
        return np.array([not self._lists_all or name_key(name) in owned for name in types], bool)

    def _nearest(self, waves: ArrayLike, types: Sequence[str]) -> np.ndarray:
        """For each wave and type, the distance to the nearest answer of that type."""
        array = np.asarray(waves, np.float32).reshape(-1, 2, POINTS)
        nearest = np.full((len(array), len(types)), np.inf)
        if self._named:
            columns = {name_key(name): column for column, name in enumerate(types)}
            own = np.array([columns[name_key(label)] for label in self.labels])
            apart = distances(Prints.of(array), self._prints)
            for column in np.unique(own):
                nearest[:, column] = apart[:, own == column].min(axis=1)
        return nearest


def apply_by_row(
    found: Identification, waves: ArrayLike, model: "Model", answers: Sequence[SiteAnswers | None]
) -> Identification:
    """As `SiteAnswers.apply`, for waves of several sites.

    Parameters
    ----------
    found, waves, model
        As for `SiteAnswers.apply`.
    answers : sequence of SiteAnswers or None
        Those of each wave's site. Rows that have none stay exactly as they are.

    Returns
    -------
    Identification
    """
    if not (sites := set(filter(None, answers))):
        return found
    columns = {field.name: getattr(found, field.name).copy() for field in fields(found)}
    for site in sites:
        rows = np.flatnonzero([it is site for it in answers])
        own = site.apply(rows_of(found, rows), np.asarray(waves)[rows], model.classes, model)
        for name, values in columns.items():
            values[rows] = getattr(own, name)
    return Identification(**columns)


def rows_of(found: Identification, rows: np.ndarray) -> Identification:
    return Identification(**{field.name: getattr(found, field.name)[rows] for field in fields(found)})


def _support(found: Identification, type_count: int) -> np.ndarray:
    """The model's probabilities, and what stands in for those of new types."""
    support = np.where(found.unknown, _NEW_TYPE_IF_UNKNOWN, _NEW_TYPE)[:, None].repeat(type_count, axis=1)
    support[:, : found.probabilities.shape[1]] = found.probabilities
    return support


def _probabilities(support: np.ndarray, nearest: np.ndarray, owned: np.ndarray, learned: int) -> np.ndarray:
    """The first `learned` types are the model's. The others count only near their answers."""
    pull = (np.arange(len(owned)) < learned) + (_OTHER_STATE / nearest) ** 2
    own_appliance = (SAME_APPLIANCE / nearest) ** _STEEPNESS
    odds = (support * pull + own_appliance + np.sqrt(_NOT_OWNED)) * np.where(owned, 1, _NOT_OWNED)
    # An answer that is near enough to settle the name leaves the model no say.
    is_near = nearest < SAME_APPLIANCE
    odds = np.where(is_near.any(axis=1, keepdims=True), is_near * own_appliance, odds)
    return odds / odds.sum(axis=1, keepdims=True)


def _moved(probabilities: np.ndarray, types: list[str], old: str, new: str) -> np.ndarray:
    """The model's probabilities for all `types`, with that of one name given to another."""
    moved = np.pad(probabilities, (0, len(types) - len(probabilities)))
    share, moved[types.index(old)] = moved[types.index(old)], 0
    moved[types.index(new)] += share
    return moved


def _contenders(nearest: np.ndarray) -> np.ndarray:
    """How many types have an answer that may be of each wave's own appliance."""
    least = nearest.min(axis=1, keepdims=True, initial=np.inf)
    return (nearest < np.minimum(_CLEARLY_NEARER * least, SAME_APPLIANCE)).sum(axis=1)


def read_answers(storage: Storage, site: str | None) -> SiteAnswers:
    """Read a site's answers, which lie in one small file.

    Parameters
    ----------
    storage : Storage
        The lake's folder.
    site : str or None
        The site's name in the lake. None is the recordings that have no site.

    Returns
    -------
    SiteAnswers

    Raises
    ------
    InputError
        If the file and its spare are both damaged.
    """
    from nilm_models.answers.store import read_log  # which needs Arrow, as a stream does not

    return SiteAnswers(read_log(storage, site))
