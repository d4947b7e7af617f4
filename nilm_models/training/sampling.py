"""Reading examples from lakes of any size, evenly across types and sites, in bounded memory."""

import hashlib
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, one_or_many
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.signal.columns import Flag
from nilm_models.model.card import name_key
from nilm_models.training.examples import Examples

Lakes = Location | Sequence[Location]

MAX_EXAMPLES = 20_000  # of a kilobyte each
_FLAWS = int(Flag.CLIPPED | Flag.DROPOUT | Flag.VOLTAGE_DIP)
_MOST_STRETCHES_OF_A_RECORDING = 50  # or one long recording of a restless load would fill the sample


class NoLabelsError(InputError):
    """The lakes hold too few labelled recordings and answers, as when a fleet delivers only mains."""


def read_examples(
    lake: Lakes,
    *,
    max_examples: int = MAX_EXAMPLES,
    seed: int = 0,
    exclude_sites: Collection[str] = (),
    exclude_recordings: Collection[str] = (),
) -> Examples:
    """Read the labelled recordings of single appliances.

    Parameters
    ----------
    lake : path or URL, or several
        The lake or lakes of labelled recordings.
    max_examples : int
        More steady stretches than this are sampled down to it, evenly across types and sites.
    seed : int
        Seeds that sample.
    exclude_sites, exclude_recordings : collection of str
        Names to leave out.

    Returns
    -------
    Examples

    Raises
    ------
    InputError
        If no labelled recording is left, or none is from a site to exclude.
    """
    held: list[Examples] = []
    seen, met = 0, set()
    for batch in labelled_batches(lake):
        met |= {name_key(site) for site in set(batch.sites)}
        batch = without(batch, exclude_sites, exclude_recordings)
        seen += len(batch)
        held.append(batch)
        if sum(map(len, held)) > 2 * max_examples:
            held = [_thin(Examples.join(held), max_examples, seed)]
    if absent := [site for site in exclude_sites if name_key(site) not in met]:
        raise InputError(f"no labelled recording is from the site {absent[0]!r}, so it cannot be left out")
    if not seen:
        raise InputError("no labelled recording is left once the excluded ones are set aside")
    examples = _thin(Examples.join(held), max_examples, seed)
    if len(examples) < seen:
        log.info("Sampled %d of %d steady stretches, evenly across types and sites", len(examples), seen)
    return examples[np.lexsort((~examples.signature, examples.labels, examples.sites, examples.recordings))]


def labelled_batches(lake: Lakes) -> Iterator[Examples]:
    """Each recording's signature, and a bounded number of its other sound stretches."""
    from nilm_etl.lake import open_lake
    from nilm_models.answers.recordings import answered_stretches

    locations = locations_of(lake)
    unlabelled, found = 0, False
    for location in locations:
        for rows in answered_stretches(open_lake(location)):
            batch = Examples.of(
                *(rows.waves, rows.frequency_hz, rows.label, rows.site, rows.recording),
                keys=rows.recording_key,
                flawed=rows.flags & _FLAWS != 0,
            )
            unlabelled += int((batch.signature & (batch.labels == "")).sum())
            batch = batch[(batch.labels != "") & (batch.sound | batch.signature)]
            found |= len(batch) > 0
            shuffled = np.random.default_rng(0).random(len(batch))
            yield batch[ranks(batch.keys, ~batch.signature, shuffled) < _MOST_STRETCHES_OF_A_RECORDING]
    if not found:
        lakes = ", ".join(str(Storage.at(location)) for location in locations)
        raise NoLabelsError(
            f"{lakes} holds no labelled recording of a single appliance: add a `label` column to the "
            "manifest, or ingest with --label"
        )
    if unlabelled:
        log.info("Left out %d recordings that have no label", unlabelled)


def locations_of(lake: Lakes) -> list[Location]:
    return list(dict.fromkeys(one_or_many(lake)))


def without(examples: Examples, sites: Collection[str], recordings: Collection[str]) -> Examples:
    return examples[~(at_sites(examples, sites) | of_recordings(examples, recordings))]


def at_sites(examples: Examples, sites: Collection[str]) -> np.ndarray:
    keys = {name_key(site) for site in sites}
    return np.array([name_key(site) in keys for site in examples.sites], dtype=bool)


def of_recordings(examples: Examples, recordings: Collection[str]) -> np.ndarray:
    names = set(recordings)
    return np.array([recording in names for recording in examples.recordings], dtype=bool)


def _thin(examples: Examples, count: int, seed: int) -> Examples:
    """Types take turns, as do a type's sites. A site gives each recording's signature before other rows."""
    if len(examples) <= count:
        return examples
    hashes = np.array([hashlib.sha1(f"{seed} {name}".encode()).digest()[:8] for name in examples.recordings])
    turn_at_site = ranks(examples.labels + "\n" + examples.sites, ~examples.signature, hashes)
    turn_in_type = ranks(examples.labels, turn_at_site, hashes)
    return examples[np.sort(np.lexsort((hashes, turn_in_type))[:count])]


def ranks(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each row's place within its group, when ordered by `first` and then `second`."""
    codes = np.unique(groups, return_inverse=True)[1]
    order = np.lexsort((second, first, codes))
    ranks = np.empty(len(groups), dtype=int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(codes[order], codes[order])
    return ranks
