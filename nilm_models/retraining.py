"""Retraining that promotes the new model only if it is no worse on data that it never saw."""

import hashlib
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from nilm_etl.core.compute import Compute
from nilm_etl.core.paths import Location
from nilm_etl.lake import Lake, list_holding, made_from, open_lake
from nilm_etl.lake.redirects import Redirects
from nilm_models.answers.store import read_logs
from nilm_models.evaluation.assessment import Assessment, assess
from nilm_models.model.card import name_key
from nilm_models.model.folder import load_model
from nilm_models.model.promotions import read_registry
from nilm_models.model.runtime import Model
from nilm_models.registry import check_registry, promote
from nilm_models.training.examples import NO_SITE
from nilm_models.training.sampling import Lakes, NoLabelsError, labelled_batches, locations_of
from nilm_models.training.trainer import train

_FEWEST_SITES = 3  # so that training, which holds sites out too, is left with two
# On held-out sites, of a first model that has only answered events to learn from, as it will name every home.
_LEAST_FIRST_F1 = 0.8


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
    forgotten : list of str
        Types of the current model that the new one lacks, though nobody withdrew or erased their examples.
    """

    held_out: str
    candidate: Assessment
    current: Assessment | None
    promoted: bool
    rolled_back: bool
    forgotten: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"On held-out {self.held_out}:", f"New: {self.candidate}"]
        if self.current is not None:
            lines.append(f"Current: {self.current}")
        if self.rolled_back:
            lines.append("The new model is one that was rolled back.")
        if self.forgotten:
            lines.append(
                f"The new model lacks {', '.join(self.forgotten)}. Put examples in the lake with "
                "`nilm label` or `nilm learn --lake`. To do without, use `nilm train` and `nilm promote`."
            )
        if self.current is None and not self.promoted:
            return "\n".join([*lines, "The answers do not yet make a model that other sites can rely on."])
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

    The sites' answers count as labels. A model that lacks a type of the current one is never promoted, unless
    that type's examples were withdrawn, corrected or erased.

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
        trained = train(
            lake, folder, recipe=recipe, exclude_sites=sites, exclude_recordings=recordings, compute=compute
        )
        index = read_registry(registry)  # only now, as someone may have promoted or rolled back meanwhile
        current = load_model(registry) if index.current else None
        if current is not None and held_out == "sites":
            # A model promoted by hand may know some of these sites. If it knows all, it keeps that advantage.
            names = names - set(map(name_key, current.description.sites_among(names))) or names
        new = assess(folder, lake, **{held_out: names})
        old = None if current is None else assess(current, lake, **{held_out: names})
        forgotten = [] if current is None else _forgotten(current, trained.types, lake)
        if old is None:
            promoted = _has_recordings(lake) or (held_out == "sites" and new.macro_f1 >= _LEAST_FIRST_F1)
        else:
            is_new = new.version not in (index.current, *index.rolled_back)
            promoted = new.macro_f1 >= old.macro_f1 and is_new and not forgotten
        if promoted:
            made_from.note(lake, registry)
            promote(folder, registry)
    return Retraining(held_out, new, old, promoted, new.version in index.rolled_back, forgotten)


def _has_recordings(lake: Lakes) -> bool:
    return any(open_lake(location).bundles("appliance") for location in locations_of(lake))


def _forgotten(current: Model, types: list[str], lake: Lakes) -> list[str]:
    """Absence is no proof that examples were taken away: the lake may never have had them, or lost them."""
    if not (lacking := [name for name in current.classes if name_key(name) not in map(name_key, types)]):
        return []
    lakes = [open_lake(location) for location in locations_of(lake)]
    changes = [(Redirects(opened.storage), _taken_back(opened)) for opened in lakes]

    def is_taken_back(name: str, site: str) -> bool:
        return any(
            redirects.is_erased(site) or _pair(redirects.name_for(site), name) in taken_back
            for redirects, taken_back in changes
        )

    if (sites := current.description.training.get("type_sites")) is None:  # release 0.1.0 did not note them
        corrected = {name for _, taken_back in changes for _, name in taken_back}
        return [name for name in lacking if name_key(name) not in corrected]
    return [name for name in lacking if not all(is_taken_back(name, site) for site in sites[name])]


def _taken_back(lake: Lake) -> set[tuple[str, str]]:
    """The site and type of withdrawn answers, and of labels that an answer or a manifest has corrected."""
    answers = [answer for log in read_logs(lake.storage).values() for answer in log]
    overruled = {answer.recording_key for answer in answers if not answer.withdrawn}
    entries = lake.recordings(["recording_key", "site", "label"]).fillna("")
    corrected = entries[entries["recording_key"].isin(overruled)].itertuples()
    withdrawn = (answer for answer in answers if answer.withdrawn and answer.kind != "owns")
    held = list_holding(lake.storage.url).recordings
    return {_pair(it.site, it.label) for it in (*withdrawn, *corrected, *held)}


def _pair(site: str | None, label: str | None) -> tuple[str, str]:
    return name_key(site or NO_SITE), name_key(label or "")


def _held_out(lake: Lakes, share: float) -> tuple[str, set[str]]:
    """Sites, or recordings where sites are too few. A name's hash never changes as the lake grows."""
    site_types, recording_types, examples = defaultdict(set), defaultdict(set), set()
    for batch in labelled_batches(lake):
        for site, recording, label in zip(batch.sites, batch.recordings, batch.labels, strict=True):
            site_types[name_key(site)].add(name_key(label))
            recording_types[recording].add(name_key(label))
            examples.add((name_key(site), recording, name_key(label)))
    sites = _draw(site_types, share) if len(site_types) >= _FEWEST_SITES else set()
    if sites and _are_enough(label for site, _, label in examples if site not in sites):
        return "sites", sites
    recordings = _draw(recording_types, share)
    if recordings and _are_enough(label for _, name, label in examples if name not in recordings):
        return "recordings", recordings
    raise NoLabelsError("the lake has too few labelled recordings and answers to hold any out: add more")


def _are_enough(labels: Iterable[str]) -> bool:
    """Training needs two recordings each of two types."""
    return sum(count > 1 for count in Counter(labels).values()) > 1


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
