"""Retraining that promotes the new model only if it is no worse on data that it never saw."""

import hashlib
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from nilm_etl.compute import Compute
from nilm_etl.errors import InputError
from nilm_models.evaluation.assessment import Assessment, assess
from nilm_models.model.folder import load_model
from nilm_models.registry import promote, read_registry, resolve_model
from nilm_models.training.examples import name_key
from nilm_models.training.sampling import Lakes, labelled_batches
from nilm_models.training.trainer import train


@dataclass(frozen=True)
class Retraining:
    held_out: str  # "sites" or "recordings"
    candidate: Assessment
    current: Assessment | None
    promoted: bool

    def __str__(self) -> str:
        lines = [f"On held-out {self.held_out}:", f"New: {self.candidate}"]
        if self.current is not None:
            lines.append(f"Current: {self.current}")
        return "\n".join(
            [*lines, "The new model was promoted." if self.promoted else "The current model stays."]
        )


def retrain(
    lake: Lakes,
    registry: str | Path,
    *,
    recipe: str = "default",
    held_out_share: float = 0.2,
    compute: Compute | None = None,
) -> Retraining:
    """Train without a share of the sites, and promote unless macro-F1 there is below the current model's."""
    index = read_registry(registry)
    current = resolve_model(registry) if index.current else None
    held_out, names = _held_out(lake, held_out_share)
    with tempfile.TemporaryDirectory(prefix="nilm-candidate-") as work:
        folder = Path(work) / "model"
        sites, recordings = (names, ()) if held_out == "sites" else ((), names)
        train(
            lake, folder, recipe=recipe, exclude_sites=sites, exclude_recordings=recordings, compute=compute
        )
        if current is not None and held_out == "sites":
            # A model promoted by hand may know some of these sites. If it knows all, it keeps that advantage.
            known = set(map(name_key, load_model(current).description.training["sites"]))
            names = names - known or names
        new = assess(folder, lake, **{held_out: names})
        old = None if current is None else assess(current, lake, **{held_out: names})
        promoted = old is None or (
            new.macro_f1 >= old.macro_f1 and new.version not in (index.current, *index.rolled_back)
        )
        if promoted:
            promote(folder, registry)
    return Retraining(held_out, new, old, promoted)


def _held_out(lake: Lakes, share: float) -> tuple[str, set[str]]:
    """Sites, or recordings where sites are too few. A name's lot never changes as the lake grows."""
    site_types, recording_types = defaultdict(set), defaultdict(set)
    for batch in labelled_batches(lake):
        for site, recording, label in zip(batch.sites, batch.recordings, batch.labels, strict=True):
            site_types[name_key(site)].add(name_key(label))
            recording_types[recording].add(name_key(label))
    for unit, types in (("sites", site_types), ("recordings", recording_types)):
        drawn = {name for name in types if _lot(name) < share}
        learnable = set().union(*(types[name] for name in types.keys() - drawn))
        # What alone holds a type stays in training, or that type would never be learned.
        if names := {name for name in drawn if types[name] <= learnable}:
            return unit, names
    raise InputError("the lake has too few labelled recordings to hold any out")


def _lot(name: str) -> float:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32
