"""Running a model's ONNX graphs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.signal.columns import POINTS
from nilm_models.model.card import Description, MemberCard
from nilm_models.model.decision import Identification
from nilm_models.model.inputs import Harmonics

# Keeps a network's working memory within the cache for small images, and bounded for large ones.
_PIXELS_AT_ONCE = 2**18


class Graph:
    """One member, ready to run."""

    def __init__(self, card: MemberCard, content: bytes, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        self._card = card
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def probabilities(self, harmonics: Harmonics) -> np.ndarray:
        step = (
            max(1, _PIXELS_AT_ONCE // self._card.image_size**2) if self._card.image_size else len(harmonics)
        )
        if len(harmonics) <= step:
            return self._session.run(["probabilities"], self._card.inputs(harmonics))[0]
        starts = range(0, len(harmonics), step)
        return np.concatenate([self.probabilities(harmonics[start : start + step]) for start in starts])


class Model:
    """A loaded model folder. Safe to share between threads."""

    def __init__(self, description: Description, graphs: Mapping[str, bytes], threads: int = 1) -> None:
        self.description = description
        self.version = description.version
        self.classes = tuple(description.decider.types)
        self.member_names = tuple(member.name for member in description.members)
        self._graphs = [Graph(member, graphs[member.name], threads) for member in description.members]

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

    def identify(self, waves: ArrayLike, frequency_hz: ArrayLike) -> Identification:
        """Name each of `waves` (rows, 2, 128), volts then amps, as `nilm_etl.signal` aligns them."""
        array, frequencies = checked_waves(waves, frequency_hz)
        harmonics = Harmonics.of(array)
        members = np.empty((len(array), len(self._graphs), len(self.classes)))
        for index, graph in enumerate(self._graphs if len(array) else ()):
            members[:, index] = graph.probabilities(harmonics)
        return self.description.decider.decide(array, frequencies, harmonics, members)


def checked_waves(waves: ArrayLike, frequency_hz: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    array, frequencies = np.asarray(waves, dtype=np.float32), np.asarray(frequency_hz, dtype=np.float64)
    if array.shape[1:] != (2, POINTS):
        raise InputError(f"waves must have the shape (rows, 2, {POINTS}), not {array.shape}")
    if frequencies.shape not in ((), (len(array),)):
        raise InputError(f"{len(array)} waves need one frequency each, not {frequencies.size}")
    # No meter reads this much, and its square would overflow a member's arithmetic.
    if not ((np.abs(array) < 1e9).all() and np.isfinite(frequencies).all()):
        raise InputError("waves and frequencies must be finite, and in volts, amps and hertz")
    return array, np.broadcast_to(frequencies, len(array))
