"""The score table: a row for each channel of each recording."""

from collections.abc import Iterable, Sequence
from itertools import compress, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from nilm_etl.batch.problems import Problem
from nilm_etl.signal.columns import POINTS, Flag
from nilm_models.answers import SiteAnswers, apply_by_row
from nilm_models.model.runtime import IMPLAUSIBLE, Model, are_plausible

SCORES_VERSION = 2  # raise it when the columns or their meaning change, so that older rows are not reused
_WAVES_AT_ONCE = 1024  # bounds the members' working memory
_FLAG_NAMES = [[str(flag.name).lower() for flag in Flag(bits)] for bits in range(2 ** len(Flag))]


class ChannelWave(NamedTuple):
    """One channel of one recording, and the wave that stands for it."""

    recording: str
    channel: str
    label: str | None
    site: str | None
    kind: str
    source: str
    recording_key: str
    fingerprint: str
    wave: np.ndarray
    frequency_hz: float
    flags: int  # every Flag of the cycles that stand for its steady stretches
    answers: SiteAnswers | None = None  # its site's


def answer_table(
    model: Model,
    waves: ArrayLike,
    frequency_hz: ArrayLike,
    flags: Iterable[int],
    answers: Sequence[SiteAnswers | None] = (),
    kind: str = "appliance",
) -> pa.Table:
    """The scores' columns from `predicted` to `model_version`. `answers` are those of each wave's site."""
    waves = np.reshape(waves, (-1, 2, POINTS))
    found = apply_by_row(model.identify(waves, frequency_hz, kind), waves, model, answers)
    classes = np.array(model.classes, dtype=object)
    columns = {
        "predicted": _text(found.predicted),
        "confidence": found.confidence,
        "unknown": found.unknown,
        "unknown_reason": _text(found.unknown_reason),
        "appliances": pa.array(found.appliances, pa.list_(pa.string())),
        "appliance_powers_w": pa.array(found.appliance_powers_w, pa.list_(pa.float64())),
        "flags": pa.array([_FLAG_NAMES[bits] for bits in flags], pa.list_(pa.string())),
        **{f"probability_{name}": found.probabilities[:, index] for index, name in enumerate(classes)},
    }
    for index, member in enumerate(model.member_names):
        columns[f"{member}_vote"] = _text(classes[found.member_probabilities[:, index].argmax(axis=1)])
        columns[f"{member}_entropy"] = found.entropies[:, index]
        columns[f"{member}_weight"] = found.weights[:, index]
    return pa.table(columns | {"model_version": _text([model.version] * len(found.predicted))})


def score_table(model: Model, channels: Sequence[ChannelWave], kind: str = "appliance") -> pa.Table:
    given = {name: list(map(attrgetter(name), channels)) for name in ChannelWave._fields}
    answers = answer_table(
        model, given["wave"], given["frequency_hz"], given["flags"], given["answers"], kind
    )
    return pa.table(
        {name: _text(given[name]) for name in ("recording", "channel", "label", "site", "kind")}
        | dict(zip(answers.column_names, answers.columns, strict=True))
        | {name: _text(given[name]) for name in ("source", "recording_key", "fingerprint")}
        | {"answers_version": _text([it.version if it else None for it in given["answers"]])}
    )


def score_waves(model: Model, channels: Sequence[ChannelWave]) -> tuple[list[pa.Table], list[Problem]]:
    """Waves that a model refuses are set aside first, as one of them would fail its whole batch."""
    waves = np.reshape([channel.wave for channel in channels], (-1, 2, POINTS))
    sound = are_plausible(waves, np.array([channel.frequency_hz for channel in channels]))
    usable = list(compress(channels, sound))
    problems = [
        Problem(it.recording, f"{IMPLAUSIBLE}: check the scales") for it in compress(channels, ~sound)
    ]
    tables = []
    for start in range(0, len(usable), _WAVES_AT_ONCE):
        for kind, alike in groupby(usable[start : start + _WAVES_AT_ONCE], attrgetter("kind")):
            tables.append(score_table(model, list(alike), kind))
    return tables, problems


def _text(values: Any) -> pa.Array:
    return pa.array(values, pa.string())
