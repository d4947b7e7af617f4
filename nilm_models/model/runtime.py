"""Running a model's ONNX graphs."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.signal.columns import POINTS
from nilm_models.model.card import Description, MemberCard
from nilm_models.model.decision import Identification
from nilm_models.model.inputs import Harmonics
from nilm_models.model.mixtures import Mixtures
from nilm_models.model.steps import SeenSteps

# Keeps a network's working memory within the cache for small images, and bounded for large ones.
_PIXELS_AT_ONCE = 2**18
# Another processor's rounding may tip a few of a forest's trees the other way.
_KNOWN_ANSWER_TOLERANCE = 0.05
# No meter reads this many volts or amps, and the square would overflow a member's arithmetic.
_LARGEST_SAMPLE = 1e9
IMPLAUSIBLE = "waves and frequencies must be finite, and in volts, amps and hertz"


def answers_changed(version: str) -> InputError:
    return InputError(f"model {version} no longer gives the answers it was saved with: train it again")


def start_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class Graph:
    """One member, ready to run."""

    def __init__(self, card: MemberCard, content: bytes, threads: int = 1) -> None:
        self._card = card
        self._session = start_session(content, threads)

    def probabilities(self, harmonics: Harmonics) -> np.ndarray:
        step = (
            max(1, _PIXELS_AT_ONCE // self._card.image_size**2) if self._card.image_size else len(harmonics)
        )
        if len(harmonics) <= step:
            return self._session.run(["probabilities"], self._card.inputs(harmonics))[0]
        starts = range(0, len(harmonics), step)
        return np.concatenate([self.probabilities(harmonics[start : start + step]) for start in starts])


class Model:
    """A model, as `load_model` returns it. Threads may share it, and it pickles whole, for workers.

    Parameters
    ----------
    description : Description
        The JSON of its folder.
    graphs : mapping of str to bytes
        Its members' ONNX graphs, by name.
    threads : int
        How many each graph may use.

    Attributes
    ----------
    version : str
        A hash of its content.
    classes : tuple of str
        The types that it knows, in the order of the probabilities.
    member_names : tuple of str
        Its members, in the order of their votes.
    """

    def __init__(self, description: Description, graphs: Mapping[str, bytes], threads: int = 1) -> None:
        self.description, self.graphs, self._threads = description, graphs, threads
        self.version = description.version
        self.classes = tuple(description.decider.types)
        self.member_names = description.member_names
        self._members: list[Graph] | None = None
        self._mixtures = Mixtures(description.decider.types, description.states, description.evaluation)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.description, self.graphs, self._threads)

    @property
    def card(self) -> dict[str, Any]:
        """What the model knows, how it was trained and how well it did, as JSON values."""
        decider = self.description.decider
        shown = {"version", "format_version", "members", "training", "evaluation"}
        return {
            **self.description.model_dump(mode="json", include=shown),
            "types": list(self.classes),
            "weighting": decider.vote.weighting,
            "supplies": [supply.model_dump() for supply in decider.supplies],
        }

    def identify(self, waves: ArrayLike, frequency_hz: ArrayLike, kind: str = "appliance") -> Identification:
        """Name the appliance or appliances behind each wave.

        Parameters
        ----------
        waves : array of shape (rows, 2, 128)
            One cycle a row, in volts and then amps, as `nilm_etl.signal` aligns them.
        frequency_hz : float, or array of shape (rows,)
            The mains frequency, in hertz.
        kind : {"appliance", "mains", "switching"}
            What the waves are of. An appliance's recording may hold several. Mains also holds loads that were
            never met, and never gets one trusted name. The change at a switching is taken as one appliance.

        Returns
        -------
        Identification

        Raises
        ------
        InputError
            If the shapes are wrong, or a value is not finite.
        """
        return self._identify(self._running_members(), waves, frequency_hz, kind)

    def identify_steps(
        self, waves: ArrayLike, frequency_hz: ArrayLike, base_amps: np.ndarray, start_ups: np.ndarray
    ) -> Identification:
        """Name the appliance behind each switching in a mains, by its steady states and by its steps.

        A model that has learned no step answers as `identify` does.

        Parameters
        ----------
        waves, frequency_hz
            As for `identify`: the appliance's own change in current, whichever way it switched.
        base_amps : array of shape (rows, 128)
            The current of all else, whose drift blurs that change.
        start_ups : array of shape (rows, 6)
            As from `nilm_etl.mains.start_ups.start_ups`, with NaN where none was seen.

        Returns
        -------
        Identification

        Raises
        ------
        InputError
            As `identify` does.
        """
        found = self.identify(waves, frequency_hz, "switching")
        if self.description.steps is None or not len(found.predicted):
            return found
        seen = SeenSteps.of(np.asarray(waves, np.float32), base_amps, start_ups)
        return self.description.steps.revise(found, seen, self.classes)

    def started(self) -> Self:
        """Start and check the members now, which a copy in another process does at its first call."""
        self._running_members()
        return self

    def _running_members(self) -> list[Graph]:
        if self._members is None:
            cards = self.description.members
            members = [Graph(card, self.graphs[card.name], self._threads) for card in cards]
            if not self._gives_known_answers(members):
                raise answers_changed(self.version)
            self._members = members
        return self._members

    def _gives_known_answers(self, members: list[Graph]) -> bool:
        if not (known := self.description.known_answers):  # training has yet to record them
            return True
        waves, frequencies = [row.wave for row in known], [row.frequency_hz for row in known]
        found = self._identify(members, waves, frequencies, "switching")  # only the members matter here
        expected = [row.member_probabilities for row in known]
        return np.allclose(found.member_probabilities, expected, atol=_KNOWN_ANSWER_TOLERANCE)

    def _identify(
        self, members: list[Graph], waves: ArrayLike, frequency_hz: ArrayLike, kind: str
    ) -> Identification:
        array, frequencies = checked_waves(waves, frequency_hz)
        harmonics = Harmonics.of(array)
        probabilities = np.empty((len(array), len(members), len(self.classes)))
        for index, member in enumerate(members if len(array) else ()):
            probabilities[:, index] = member.probabilities(harmonics)
        found = self.description.decider.decide(array, frequencies, harmonics, probabilities)
        return self._mixtures.list_appliances(found, harmonics, kind)


def checked_waves(waves: ArrayLike, frequency_hz: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    array, frequencies = np.asarray(waves, dtype=np.float32), np.asarray(frequency_hz, dtype=np.float64)
    if array.shape[1:] != (2, POINTS):
        raise InputError(f"waves must have the shape (rows, 2, {POINTS}), not {array.shape}")
    if frequencies.shape not in ((), (len(array),)):
        raise InputError(f"{len(array)} waves need one frequency each, not {frequencies.size}")
    if not are_plausible(array, frequencies).all():
        raise InputError(IMPLAUSIBLE)
    return array, np.broadcast_to(frequencies, len(array))


def are_plausible(waves: np.ndarray, frequency_hz: np.ndarray) -> np.ndarray:
    return (np.abs(waves) < _LARGEST_SAMPLE).all(axis=(1, 2)) & np.isfinite(frequency_hz)
