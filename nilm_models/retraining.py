"""Retraining that promotes the new model only if it is no worse on data that it never saw."""

import hashlib
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.lake import made_from
from nilm_models.evaluation.assessment import Assessment, assess
from nilm_models.model.card import name_key
from nilm_models.model.folder import load_model
from nilm_models.model.promotions import read_registry
from nilm_models.registry import check_registry, promote
from nilm_models.training.sampling import Lakes, labelled_batches
from nilm_models.training.trainer import train

_FEWEST_SITES = 3  # so that training, which holds sites out too, is left with two


@dataclass(frozen=True)
class Retraining:
    """What `retrain` did.

    Attributes
    ----------
    held_out : {"sites", "recordings"}
        What the two models were compared on.
    candidate, current : Assessment
        How the new model did there, and the registry's, which is None if it had none.
    promoted : bool
        Whether the new model is now current.
    rolled_back : bool
        Whether it is one that someone rolled back before.
    """

    held_out: str
    candidate: Assessment
    current: Assessment | None
    promoted: bool
    rolled_back: bool

    def __str__(self) -> str:
        lines = [f"On held-out {self.held_out}:", f"New: {self.candidate}"]
        if self.current is not None:
            lines.append(f"Current: {self.current}")
        if self.rolled_back:
            lines.append("The new model is one that was rolled back.")
        return "\n".join(
            [*lines, "The new model was promoted." if self.promoted else "The current model stays."]
        )


def retrain(
    lake: Lakes,
    registry: Location,
    *,
    recipe: str = "default",
    held_out_share: float = 0.2,
    compute: Compute | None = None,
) -> Retraining:
    """Train without a share of the sites, and promote unless macro-F1 there is below the current model's.

    Parameters
    ----------
    lake : path or URL, or several
        The lake or lakes of labelled recordings.
    registry : path or URL
        The registry's folder, which is made if need be.
    recipe, compute
        As for `train`.
    held_out_share : float
        About what share of the sites to hold out; of the recordings, where there are under three sites.

    Returns
    -------
    Retraining

    Raises
    ------
    InputError
        If too little is labelled, or the folder is no registry.
    """
    check_registry(registry)  # a damaged one should not cost a training
    held_out, names = _held_out(lake, held_out_share)
    with tempfile.TemporaryDirectory(prefix="nilm-candidate-") as work:
        folder = Path(work) / "model"
        sites, recordings = (names, ()) if held_out == "sites" else ((), names)
        train(
            lake, folder, recipe=recipe, exclude_sites=sites, exclude_recordings=recordings, compute=compute
        )
        index = read_registry(registry)  # only now, as someone may have promoted or rolled back meanwhile
        current = load_model(registry) if index.current else None
        if current is not None and held_out == "sites":
            # A model promoted by hand may know some of these sites. If it knows all, it keeps that advantage.
            names = names - set(map(name_key, current.description.sites_among(names))) or names
        new = assess(folder, lake, **{held_out: names})
        old = None if current is None else assess(current, lake, **{held_out: names})
        promoted = old is None or (
            new.macro_f1 >= old.macro_f1 and new.version not in (index.current, *index.rolled_back)
        )
        if promoted:
            made_from.note(lake, registry)
            promote(folder, registry)
    return Retraining(held_out, new, old, promoted, new.version in index.rolled_back)


def _held_out(lake: Lakes, share: float) -> tuple[str, set[str]]:
    """Sites, or recordings where sites are too few. A name's hash never changes as the lake grows."""
    site_types, recording_types = defaultdict(set), defaultdict(set)
    for batch in labelled_batches(lake):
        for site, recording, label in zip(batch.sites, batch.recordings, batch.labels, strict=True):
            site_types[name_key(site)].add(name_key(label))
            recording_types[recording].add(name_key(label))
    if len(site_types) >= _FEWEST_SITES and (sites := _draw(site_types, share)):
        return "sites", sites
    if recordings := _draw(recording_types, share):
        return "recordings", recordings
    raise InputError("the lake has too few labelled recordings to hold any out")


def _draw(types: dict[str, set[str]], share: float) -> set[str]:
    """The names whose hash is under `share`, or else the one with the lowest.

    What alone holds a type stays in training, or that type would never be learned.
    """
    holders = Counter(label for labels in types.values() for label in labels)
    drawn: set[str] = set()
    for name in sorted(filter(None, types), key=_unit_hash):  # recordings without a site make no site
        if drawn and _unit_hash(name) >= share:
            break
        if all(holders[label] > 1 for label in types[name]):
            drawn.add(name)
            holders.subtract(types[name])
    return drawn


def _unit_hash(name: str) -> float:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32
