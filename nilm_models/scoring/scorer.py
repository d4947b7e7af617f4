"""A model that can travel to workers, and that answers with rows of the score table."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nilm_etl.batch.problems import Problem
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_models.model import Model, load_model
from nilm_models.model.runtime import checked_waves
from nilm_models.registry import resolve_model

_BATCH = 1024


class Subject(NamedTuple):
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


class Scorer:
    """Pickles as the model's files, since a worker on another machine cannot see the folder."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self._files = files

    @classmethod
    def of(cls, folder: Location) -> "Scorer":
        root = resolve_model(Path(folder))
        model = load_model(root)
        paths = (path for path in root.rglob("*") if path.is_file())
        scorer = cls({path.relative_to(root).as_posix(): path.read_bytes() for path in paths})
        scorer.model = model
        return scorer

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self._files,)

    @cached_property
    def model(self) -> Model:
        with TemporaryDirectory(prefix="nilm-model-") as folder:
            for name, content in self._files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            return load_model(folder)

    def score(self, subjects: Sequence[Subject]) -> list[pa.Table]:
        return [self._table(subjects[first : first + _BATCH]) for first in range(0, len(subjects), _BATCH)]

    def _table(self, subjects: Sequence[Subject]) -> pa.Table:
        given = dict(zip(Subject._fields, zip(*subjects, strict=True), strict=True))
        found = self.model.identify(np.stack(given["wave"]), np.array(given["frequency_hz"]))
        classes = np.array(self.model.classes, dtype=object)
        columns = {
            **{name: _text(given[name]) for name in ("recording", "channel", "label", "site", "kind")},
            "predicted": _text(found.predicted),
            "confidence": found.confidence,
            "unknown": found.unknown,
            "unknown_reason": _text(found.unknown_reason),
            **{f"probability_{name}": found.probabilities[:, index] for index, name in enumerate(classes)},
        }
        for index, member in enumerate(self.model.member_names):
            columns[f"{member}_vote"] = _text(classes[found.member_probabilities[:, index].argmax(axis=1)])
            columns[f"{member}_entropy"] = found.entropies[:, index]
            columns[f"{member}_weight"] = found.weights[:, index]
        columns["model_version"] = _text([self.model.version] * len(subjects))
        return pa.table(
            columns | {name: _text(given[name]) for name in ("source", "recording_key", "fingerprint")}
        )


def sift(subjects: Iterable[Subject]) -> tuple[list[Subject], list[Problem]]:
    """Set aside the waves that a model refuses, as one of them would fail its whole batch."""
    usable, problems = [], []
    for subject in subjects:
        try:
            checked_waves(subject.wave[None], subject.frequency_hz)
            usable.append(subject)
        except InputError as error:
            problems.append(Problem(subject.recording, f"{error}: check the scales"))
    return usable, problems


def _text(values: Any) -> pa.Array:
    return pa.array(values, pa.string())
