"""Labelled waves, and the groups that must stay together when some are held out."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.core.progress import log
from nilm_models.model.card import name_key
from nilm_models.model.decision import is_off
from nilm_models.model.inputs import Harmonics
from nilm_models.model.runtime import checked_waves

Protocol = Literal["site", "recording", "random"]
NO_SITE = "(no site)"

# A stretch that draws less than this share of its recording's strongest is standby, or the time before.
_LEAST_SHARE_OF_STRONGEST = 0.2


@dataclass(frozen=True)
class Examples:
    """Labelled waves, as arrays with a row for each steady stretch. `Examples.of` makes them.

    Attributes
    ----------
    waves : ndarray
        The averaged cycles, in volts and amps.
    frequency_hz : ndarray
        That of the mains.
    labels, sites, recordings : ndarray
        Their names.
    keys : ndarray
        Tell recordings apart, even where two sources use one name.
    sound : ndarray of bool
        Fit to learn from: switched on, and not clipped or cut.
    signature : ndarray of bool
        The row that stands for its recording.
    """

    waves: np.ndarray
    frequency_hz: np.ndarray
    labels: np.ndarray
    sites: np.ndarray
    recordings: np.ndarray
    keys: np.ndarray
    sound: np.ndarray
    signature: np.ndarray

    @classmethod
    def of(
        cls,
        waves: ArrayLike,
        frequency_hz: ArrayLike,
        labels: Iterable[Any],
        sites: Iterable[Any] | None = None,
        recordings: Iterable[Any] | None = None,
        *,
        keys: Iterable[Any] | None = None,
        flawed: np.ndarray | bool = False,
    ) -> Self:
        """Check and gather labelled waves.

        Parameters
        ----------
        waves : array of shape (rows, 2, 128)
            One cycle a row, in volts and then amps, as `Model.identify` takes them.
        frequency_hz : float, or array of shape (rows,)
            The mains frequency, in hertz.
        labels : iterable
            Each wave's type. A wave without one is not learned.
        sites : iterable, optional
            Each wave's site. Those without one count as one site.
        recordings : iterable, optional
            Each wave's recording. By default each wave is one of its own.
        keys : iterable, optional
            What tells recordings apart, if their site and name do not.
        flawed : bool, or array of shape (rows,)
            Which waves are clipped or cut, and so are not learned.

        Returns
        -------
        Examples

        Raises
        ------
        InputError
            If the lengths differ, or a value is not finite.
        """
        array, frequencies = checked_waves(waves, frequency_hz)
        names = _texts(range(len(array)) if recordings is None else recordings)
        types, site_names = _texts(labels), _texts([None] * len(array) if sites is None else sites)
        if not len(array) == len(types) == len(site_names) == len(names):
            raise InputError(f"{len(array)} waves need as many labels, sites and recordings")
        site_names[site_names == ""] = NO_SITE
        unique = site_names + "/" + names if keys is None else _texts(keys)
        amps = np.sqrt(np.square(array[:, 1], dtype=np.float64).mean(axis=1))
        strongest = _strongest_rows(unique, amps)
        on = (amps >= _LEAST_SHARE_OF_STRONGEST * amps[strongest]) & ~is_off(array, Harmonics.of(array))
        signature = strongest == np.arange(len(array))
        return cls(
            array, frequencies, types, site_names, names, unique, on & np.logical_not(flawed), signature
        )

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.waves)

    def __getitem__(self, rows: Any) -> "Examples":
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def harmonics(self) -> Harmonics:
        return Harmonics.of(self.waves)

    def groups(self, protocol: Protocol) -> np.ndarray:
        """A number for each row, shared by the rows that `protocol` keeps together."""
        if protocol == "random":
            return np.arange(len(self))
        names = self.sites if protocol == "site" else self.recordings + "\n" + self.keys
        return np.unique(names, return_inverse=True)[1]

    def strictest_protocol(self) -> Protocol:
        """Sites can be held out when at least half of the types are found at more than one."""
        site_counts = Counter(label for label, _ in set(zip(self.labels, self.sites, strict=True)))
        return (
            "site"
            if 2 * sum(count > 1 for count in site_counts.values()) >= len(site_counts)
            else "recording"
        )

    def digest(self) -> str:
        digest = hashlib.sha256(self.waves.tobytes())
        digest.update(repr([self.labels.tolist(), self.sites.tolist(), self.keys.tolist()]).encode())
        return digest.hexdigest()

    def tidied(self) -> "Examples":
        """Without unlabelled rows, and with one spelling for each type and site."""
        labelled = self[self.labels != ""]
        return replace(labelled, labels=_one_spelling(labelled.labels), sites=_one_spelling(labelled.sites))


def _texts(values: Iterable[Any]) -> np.ndarray:
    texts = ["" if value is None or value != value else " ".join(str(value).split()) for value in values]
    return np.array(texts, dtype=object)


def _strongest_rows(keys: np.ndarray, amps: np.ndarray) -> np.ndarray:
    """For each row, the row of its recording that draws most current."""
    recording = np.unique(keys, return_inverse=True)[1]
    order = np.lexsort((-amps, recording))
    return order[np.unique(recording[order], return_index=True)[1]][recording]


def _one_spelling(names: np.ndarray) -> np.ndarray:
    commonest: dict[str, str] = {}
    spelling = {}
    for name, _ in sorted(Counter(names).items(), key=lambda item: (-item[1], item[0])):
        spelling[name] = commonest.setdefault(name_key(name), name)
        if spelling[name] != name:
            log.info("Reading %r as %r", name, spelling[name])
    return np.array([spelling[name] for name in names], dtype=object)


def check_trainable(examples: Examples) -> None:
    """Refuse examples from which nothing can be learned, and name the types that are poorly covered."""
    if not len(examples):
        raise InputError("no appliance recording has a label: add a `label` column, or ingest with --label")
    sound = examples[examples.sound]
    counts = Counter(label for label, _ in set(zip(sound.labels, sound.keys, strict=True)))
    lost = sorted(set(examples.labels) - set(counts))
    loss = f"every recording of {', '.join(lost)} is switched off, clipped or cut"
    if len(counts) < 2:
        found = f"only {next(iter(counts))!r}" if counts else "none"
        raise InputError(
            f"training needs at least two types, and found {found}" + (f": {loss}" if lost else "")
        )
    if sum(count > 1 for count in counts.values()) < 2:
        raise InputError("training needs two recordings each of at least two types, so as to hold some out")
    if lost:
        log.warning("Not learned: %s", loss)
    if unused := len(set(examples.keys) - set(sound.keys)):
        log.info("Not learning from %d recordings that are switched off, clipped or cut", unused)
    if once := sorted(label for label, count in counts.items() if count == 1):
        log.warning("Recorded only once, so learned but never tested: %s", ", ".join(once))
