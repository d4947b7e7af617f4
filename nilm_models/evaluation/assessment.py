"""Scoring a saved model against labels, as when a candidate is compared with the model in service."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_models.ensemble.measures import confusion, summarise
from nilm_models.model.card import name_key
from nilm_models.model.folder import load_model
from nilm_models.model.runtime import Model
from nilm_models.training.sampling import Lakes, at_sites, labelled_batches, of_recordings


@dataclass(frozen=True)
class Assessment:
    """How a saved model did.

    Attributes
    ----------
    version : str
        The model's.
    recordings : int
        How many were scored.
    accuracy, macro_f1 : float
        Of its best guesses.
    unknown_share : float
        The share of the recordings that it marked unknown.
    trained_sites : list of str
        Those of the scored sites that it learned from, which flatter it.
    """

    version: str
    recordings: int
    accuracy: float
    macro_f1: float
    unknown_share: float
    trained_sites: list[str]

    def __str__(self) -> str:
        seen = f" It was trained on {len(self.trained_sites)} of their sites." if self.trained_sites else ""
        return (
            f"Model {self.version}: accuracy {self.accuracy:.3f} and macro-F1 {self.macro_f1:.3f} on "
            f"{self.recordings} recordings.{seen}"
        )


def assess(
    model: Location | Model,
    lake: Lakes,
    *,
    sites: Collection[str] | None = None,
    recordings: Collection[str] | None = None,
) -> Assessment:
    """Score a model on a lake's labelled recordings. A type that it never learned counts as a mistake.

    Parameters
    ----------
    model : path, URL or Model
        As for `load_model`.
    lake : path or URL, or several
        The lake or lakes of labelled recordings.
    sites, recordings : collection of str, optional
        The names to score. By default, all.

    Returns
    -------
    Assessment

    Raises
    ------
    InputError
        If the model cannot be loaded, or no such recording has a label.
    """
    loaded = load_model(model)
    labels: list[str] = []
    predicted: list[str] = []
    unknown, met = [], set()
    for batch in labelled_batches(lake):
        wanted = batch.signature.copy()
        if sites is not None:
            wanted &= at_sites(batch, sites)
        if recordings is not None:
            wanted &= of_recordings(batch, recordings)
        answers = loaded.identify(batch.waves[wanted], batch.frequency_hz[wanted])
        labels += map(name_key, batch.labels[wanted])
        predicted += map(name_key, answers.predicted)
        unknown += answers.unknown.tolist()
        met |= set(batch.sites[wanted])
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
        trained_sites=loaded.description.sites_among(met),
    )
