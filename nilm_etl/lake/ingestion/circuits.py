"""Whether two files of one site, kind and start are one circuit delivered twice, or two circuits."""

import json
import math
import posixpath
import re
from enum import Enum
from functools import lru_cache

from nilm_etl.lake.store.entries import Entry

_CORRECTED = (
    r"correct(?:ed|ions?)?|fix(?:ed|es)?|revis(?:ed|ion)|amended|updated?"
    r"|re-?(?:sent|send|do|done|try|issued?|export(?:ed)?|deliver(?:y|ed))"
)
_SAYS_CORRECTED = re.compile(rf"(?<![a-z])(?:{_CORRECTED}|(?<=[-_ .])(?:v|rev)[2-9])(?![a-z0-9])")
_DATE = r"(?:19|20)\d\d([-_./]?)[01]\d\1[0-3]\d(?:[t_ -]?\d\d[-:]?\d\d(?:[-:]?\d\d)?z?)?"
_NUMBERED = r"(?:night|day|week|delivery|batch|upload|drop)[-_ ]?\d{1,4}"
_WHEN = re.compile(rf"(?<!\d){_DATE}(?!\d)|(?<![a-z]){_NUMBERED}(?!\d)")
# Such words may also name a room or a circuit, so they count only as a folder's whole name.
_DELIVERY_FOLDER = re.compile(
    r"(?:mon|tues|wednes|thurs|fri|satur|sun)day|today|tonight|yesterday|incoming|inbox|done|archive"
    r"|deliver(?:y|ies)|late|later|old|new|orig(?:inal)?|first|second|[nd]\d{1,3}"
)
_CIRCUIT = re.compile(
    r"(?<![a-z])(?:(?:l|ph|ch|ct)[-_ ]?\d\d?"
    r"|(?:phase|leg|line|channel|circuit|clamp|(?:sub)?meter)[-_ ]?(?:\d+|[a-z]))(?![a-z0-9])"
)
_SAME_SAMPLES = 2e-3  # rescaling and rounding a file moves its opening less; sensor noise moves it more


class Circuit(Enum):
    SAME = "same"
    OTHER = "other"
    IN_DOUBT = "in doubt"


def compare(old: Entry, new: Entry) -> Circuit:
    """Unless `channel` is given, one circuit's paths differ only in what tells deliveries apart."""
    stated = [option(entry, "channel") is not None for entry in (old, new)]
    if old.channels != new.channels:
        apart = set(str(old.channels).split(",")).isdisjoint(str(new.channels).split(","))
        return Circuit.OTHER if apart and stated[0] == stated[1] else Circuit.IN_DOUBT
    if old.file == new.file or _differ(old.label, new.label):
        return Circuit.IN_DOUBT if all(stated) else Circuit.OTHER
    columns = (option(entry, "current_column") for entry in (old, new))
    if not all(stated) and (
        _differ(*columns) or _differ(_circuit_words(old.origin), _circuit_words(new.origin))
    ):
        return Circuit.OTHER
    together = old.ingested_at == new.ingested_at
    side_by_side = posixpath.dirname(old.file) == posixpath.dirname(new.file)
    same_samples = not together and not side_by_side and opens_alike(old, new)
    if old.content == new.content or same_samples:
        return Circuit.SAME
    # Side by side, a date or a number may as well tell circuits apart, so one name must say that it corrects.
    named_alike = _undelivered(old) == _undelivered(new) and (not side_by_side or marks(old) != marks(new))
    if new.site is not None and (named_alike or (all(stated) and not (together and side_by_side))):
        return Circuit.SAME
    return Circuit.IN_DOUBT


def supersedes(new: Entry, old: Entry) -> bool:
    """The later arrival is the correction, unless the files themselves say otherwise."""
    if marks(new) != marks(old):
        return marks(new) > marks(old)
    is_older = bool(new.modified_at and old.modified_at and new.modified_at < old.modified_at)
    is_older |= not old.fingerprint  # a repair made that entry, so its arrival is not known
    (new_words, new_numbers), (old_words, old_numbers) = (_words_and_numbers(it.origin) for it in (new, old))
    if old.ingested_at == new.ingested_at:
        return new_numbers > old_numbers if new_words == old_words else not is_older
    return not (is_older and new_words == old_words and new_numbers < old_numbers)


def one_says_corrected(old: Entry, new: Entry) -> bool:
    """Whether the paths are alike, but that one of them calls itself a correction."""
    return marks(old) != marks(new) and _undelivered(old) == _undelivered(new)


def opens_alike(old: Entry, new: Entry) -> bool:
    """Whether the two begin with the same samples, but for a scale."""
    if old.head is not None and old.head == new.head:
        return True
    pairs = list(zip(old.opening, new.opening, strict=False))
    return bool(pairs) and all(math.isclose(*pair, rel_tol=_SAME_SAMPLES, abs_tol=1e-6) for pair in pairs)


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and str(one) != str(other)


def option(entry: Entry, name: str) -> object:
    return _options(entry.options).get(name)


_options = lru_cache(1024)(json.loads)


@lru_cache(1024)
def _circuit_words(path: str) -> str | None:
    return " ".join(re.sub(r"[-_ ]", "", word) for word in _CIRCUIT.findall(path.lower())) or None


def _undelivered(entry: Entry) -> tuple[list[str], str]:
    return _path_words(entry.file), entry.origin.removeprefix(entry.file)


@lru_cache(1024)
def _path_words(file: str) -> list[str]:
    """A path's words, less its type and all that only says when or why it was delivered."""
    *folders, name = _WHEN.sub(" ", posixpath.splitext(file.lower())[0].replace(".zip/", "/")).split("/")
    kept = [folder for folder in folders if not _DELIVERY_FOLDER.fullmatch(folder.strip("-_ "))]
    return re.findall(r"[^\W_]+", _SAYS_CORRECTED.sub(" ", "/".join([*kept, name])))


def marks(entry: Entry) -> int:
    """How often its path says that it is a correction."""
    return len(_SAYS_CORRECTED.findall(entry.origin.lower()))


def _words_and_numbers(path: str) -> tuple[list[str], list[int]]:
    return re.split(r"\d+", path), [int(number) for number in re.findall(r"\d+", path)]
