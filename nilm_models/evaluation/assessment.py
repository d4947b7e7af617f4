"""Scoring a saved model against labels, as when a candidate is compared with the model in service."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_models.evaluation.measures import confusion, summarise
from nilm_models.model.folder import load_model
from nilm_models.registry import resolve_model
from nilm_models.training.examples import name_key
from nilm_models.training.sampling import Lakes, at_sites, labelled_batches, named


@dataclass(frozen=True)
class Assessment:
    version: str
    recordings: int
    accuracy: float
    macro_f1: float
    unknown_share: float
    trained_sites: list[str]  # those of the scored sites that the model learned from, which flatter it

    def __str__(self) -> str:
        seen = f" It was trained on {len(self.trained_sites)} of their sites." if self.trained_sites else ""
        return (
            f"Model {self.version}: accuracy {self.accuracy:.3f} and macro-F1 {self.macro_f1:.3f} on "
            f"{self.recordings} recordings.{seen}"
        )


def assess(
    model: str | Path,
    lake: Lakes,
    *,
    sites: Collection[str] | None = None,
    recordings: Collection[str] | None = None,
) -> Assessment:
    """Score a model on a lake's labelled recordings: all of them, or those of `sites` and `recordings`.

    A recording of a type that the model never learned counts as a mistake.
    """
    loaded = load_model(resolve_model(model))
    labels: list[str] = []
    predicted: list[str] = []
    unknown, met = [], set()
    for batch in labelled_batches(lake):
        wanted = batch.signature.copy()
        if sites is not None:
            wanted &= at_sites(batch, sites)
        if recordings is not None:
            wanted &= named(batch, recordings)
        answers = loaded.identify(batch.waves[wanted], batch.frequency_hz[wanted])
        labels += map(name_key, batch.labels[wanted])
        predicted += map(name_key, answers.predicted)
        unknown += answers.unknown.tolist()
        met |= set(map(name_key, batch.sites[wanted]))
    if not labels:
        raise InputError("the lake holds no labelled recording of the sites or recordings to assess")
    types, codes = np.unique(labels + predicted, return_inverse=True)
    scores = summarise(confusion(codes[: len(labels)], codes[len(labels) :], len(types)))
    return Assessment(
        version=loaded.version,
        recordings=len(labels),
        accuracy=float(scores["accuracy"]),
        macro_f1=float(scores["macro_f1"]),
        unknown_share=float(np.mean(unknown)),
        trained_sites=[site for site in loaded.description.training["sites"] if name_key(site) in met],
    )
