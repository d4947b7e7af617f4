"""From captures to answers, along the path that `nilm score` takes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nilm_etl.signal import FEATURE_NAMES, Flag, analyse, describe
from nilm_models.answers import SiteAnswers, apply_by_row
from nilm_models.model import Identification, Model
from nilm_models.model.runtime import checked_waves
from nilm_serving.decoding.captures import DecodedCapture
from nilm_serving.schemas.captures import CycleMeasurements

_MEASURED = tuple(CycleMeasurements.model_fields)
_MEASURED_COLUMNS = [FEATURE_NAMES.index(name) for name in _MEASURED]


class Signature(NamedTuple):
    """The one averaged cycle that the model is shown, and what was wrong with the cycles behind it."""

    wave: np.ndarray
    frequency_hz: float
    flags: int | None  # None where a table of cycles does not say
    answers: SiteAnswers | None = None  # of the site that the request names


def signature_of(capture: DecodedCapture) -> Signature:
    cycles = analyse(
        capture.voltage, capture.current, capture.sample_rate, mains_frequency=capture.mains_frequency
    )
    wave, frequency_hz = cycles.signature()
    checked_waves([wave], frequency_hz)  # now, while it has no neighbours to fail with it
    return Signature(wave, frequency_hz, int(np.bitwise_or.reduce(cycles.flags)))


def identify(model: Model, signatures: Sequence[Signature]) -> list[dict[str, Any]]:
    """An answer for each signature, in the form of `IdentifyAnswer`."""
    waves = np.stack([signature.wave for signature in signatures])
    frequency_hz = np.array([signature.frequency_hz for signature in signatures])
    answers = [signature.answers for signature in signatures]
    found = apply_by_row(model.identify(waves, frequency_hz), waves, model, answers)
    measured = describe(waves, frequency_hz)[:, _MEASURED_COLUMNS].tolist()
    return [
        {
            "predicted": str(found.predicted[row]),
            "confidence": float(found.confidence[row]),
            "unknown": bool(found.unknown[row]),
            "unknown_reason": found.unknown_reason[row],
            "appliances": found.appliances[row],
            "appliance_powers_w": found.appliance_powers_w[row],
            "probabilities": dict(zip(model.classes, found.probabilities[row].tolist(), strict=True)),
            "members": _members(model, found, row),
            "measurements": dict(zip(_MEASURED, measured[row], strict=True)),
            "flags": [str(flag.name).lower() for flag in Flag(signature.flags or 0)],
            "model_version": model.version,
        }
        for row, signature in enumerate(signatures)
    ]


def _members(model: Model, found: Identification, row: int) -> list[dict[str, Any]]:
    votes = found.member_probabilities[row].argmax(axis=1)
    return [
        {"name": name, "vote": model.classes[vote], "entropy": entropy, "weight": weight}
        for name, vote, entropy, weight in zip(
            model.member_names,
            votes.tolist(),
            found.entropies[row].tolist(),
            found.weights[row].tolist(),
            strict=True,
        )
    ]
