"""What an arriving recording is to those in the lake: new, a correction, a copy, or the same one moved."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import timedelta
from enum import Enum
from itertools import islice

from nilm_etl.lake.ingestion import circuits
from nilm_etl.lake.ingestion.circuits import Circuit
from nilm_etl.lake.store import entries
from nilm_etl.lake.store.entries import Entry, file_version, stated_in
from nilm_etl.lake.store.parts import FEATURES, RECORDINGS
from nilm_etl.lake.store.writing import LakeWriter
from nilm_etl.signal.columns import FEATURE_VERSION

_MOST_AT_ONCE = 128  # circuits of one site; beyond that, a start time is only a placeholder
_SHORTER_S = 1e-3  # lengths that differ by less are equal
_SAME_OPENING = 2e-5  # ten times what the feature versions differ by, and far less than noise makes
_CLOCK_ERROR = timedelta(hours=15)  # the most by which a wrong time zone moves a start


class Arrival(Enum):
    ADDED = "added"
    CHANGED = "changed"
    MOVED = "moved"
    UNCHANGED = "unchanged"
    CUT_SHORT = "cut short"


def related_entries(writer: LakeWriter, arriving: list[Entry], earlier: list[Entry]) -> list[Entry]:
    """Every entry that the arriving ones may bear on. `earlier` are those of their paths.

    Only the parts that hold recordings of the same start, or of none, are searched. A recording with no start
    bears on none that this run has added, so those parts are passed over too.
    """
    known = arriving + earlier
    starts = {entry.start_time for entry in known}
    dated = sorted(start for start in starts if start)
    mains = [it for it in arriving if it.kind == "mains" and it.start_time]
    corrected_sites = {it.site for it in mains if circuits.marks(it)}  # whose clock may have been any way off
    parts = [
        part
        for part in writer.ledger.of(RECORDINGS)
        if (None in starts and part.has_undated and part.name not in writer.wholly_new)
        or (dated and part.overlaps(dated[0] - _CLOCK_ERROR, dated[-1] + _CLOCK_ERROR))
        or not corrected_sites.isdisjoint(part.sites)
    ]
    return entries.find(
        writer.storage,
        parts,
        start_time=dated,
        content={it.content for it in known if it.start_time is None and it.content},
        recording_key={it.recording_key for it in earlier},
        head={it.head for it in mains},
        feature_version=range(1, FEATURE_VERSION) if None in starts else (),
    )


class Corrections:
    """Enters one round's recordings. `related` is every entry that any of them may bear on."""

    def __init__(
        self, writer: LakeWriter, related: Iterable[Entry], source: str, listed: Collection[str]
    ) -> None:
        self._writer, self._source, self._listed = writer, source, listed
        self._known: dict[str, Entry] = {}
        self._index: dict[object, dict[str, None]] = defaultdict(dict)
        self.doubts: list[Entry] = []
        for entry in related:
            self._remember(entry)

    def enter(self, new: Entry) -> Arrival:
        """`new` has an earlier recording's key if its path, site and start say that it corrects that one."""
        old = self._known.get(new.recording_key)
        if old is None or old.status != "stored":
            return self._enter_beside_others(new)
        if _is_same(old, new) and self._is_complete(old) and not old.fingerprint.endswith("?"):
            kept = (
                "origin",
                "file",
                "fingerprint",
                "options",
                "modified_at",
                "seconds",
                "head",
                "passed_over",
            )
            self._put(old._replace(**{name: getattr(new, name) for name in kept}))
            return Arrival.UNCHANGED
        if self._is_cut_short(old, new):
            return Arrival.CUT_SHORT
        self._give_way(old, new)
        if moment(old) == moment(new):
            self._put(new)
        else:
            self._drop(old)
            self._enter_beside_others(new)
        return Arrival.CHANGED

    def redivide(self, file: str, arrived: list[Entry]) -> None:
        """A manifest may divide a file into other circuits than before."""
        for old in self._find(
            ("file", file), lambda it: it.status == "stored" and it.origin not in self._listed
        ):
            if new := next(
                (it for it in arrived if is_same_file(old, it) or moment(old) == moment(it)), None
            ):
                self._writer.hold(
                    old, f"its file is now divided into other circuits, such as {new.recording}"
                )
                self._drop(old)

    def _enter_beside_others(self, new: Entry) -> Arrival:
        if twin := self._twin(new):
            if twin.status == "stored" and (self._has_left(twin, new) or not self._is_complete(twin)):
                self._drop(twin)
                self._put(new)
                return Arrival.MOVED
            self._put(new._replace(status="replaced" if twin.status == "replaced" else "copy", parts=()))
            return Arrival.UNCHANGED
        for old in self._find(_opening(new), lambda it: self._is_earlier_reading(it, new), most=1):
            return self._correct(old, new)
        rivals = self._simultaneous(new, lambda it: it.status == "stored")
        verdicts = [circuits.compare(old, new) for old in rivals]
        if verdicts.count(Circuit.SAME) == 1:
            return self._correct(rivals[verdicts.index(Circuit.SAME)], new)
        if doubtful := [old for old, it in zip(rivals, verdicts, strict=True) if it is not Circuit.OTHER]:
            new = new._replace(note=f"it has the site, kind and start of {doubtful[0].origin}")
        elif same := self._find(
            _samples(new), lambda it: it.status == "stored" and it.start_time != new.start_time, 2
        ):
            if len(same) == 1 and circuits.one_says_corrected(same[0], new):
                return self._correct(same[0], new)
            advice = "if its clock was wrong, withdraw that span with `nilm correct`"
            new = new._replace(note=f"it has the length and first samples of {same[0].origin}; {advice}")
        if new.note:
            self.doubts.append(new)
        self._put(new)
        return Arrival.ADDED

    def _correct(self, old: Entry, new: Entry) -> Arrival:
        if not circuits.supersedes(new, old):
            old, new, arrival = new, old, Arrival.UNCHANGED
        elif self._is_cut_short(old, new):
            return Arrival.CUT_SHORT
        else:
            arrival = Arrival.CHANGED
        if arrival is Arrival.UNCHANGED and self._is_cut_short(
            old, new
        ):  # the whole file came after its stump
            old, new, arrival = new, old, Arrival.CHANGED
        self._give_way(old, new)
        self._put(old._replace(status="replaced", replaced_by=new.content, parts=()))
        if arrival is Arrival.CHANGED:
            self._put(new)
        return arrival

    def _give_way(self, old: Entry, new: Entry) -> None:
        if not _is_same(old, new):
            self._writer.hold(old, f"corrected by {new.origin}", new.content)
        if not _has_same_cycles(old, new):
            for copy in self._find(("content", old.content), lambda it: it.status == "copy"):
                # With no start, nothing says that the correction is of the copy too.
                self._put(copy._replace(status="replaced") if copy.start_time else copy.to_read_again())

    def _twin(self, new: Entry) -> Entry | None:
        """An entry with the very same rows. With no start, only the same name or a vanished file shows it."""

        def is_twin(old: Entry) -> bool:
            return (
                old.status != "copy"
                and _is_same(old, new)
                and (old.recording_key != new.recording_key or old.status == "replaced")
            )

        found = self._simultaneous(
            new,
            lambda it: is_twin(it) and (it.origin == new.origin or circuits.compare(it, new) is Circuit.SAME),
        )
        if new.start_time is None:
            found = self._find(("named", new.content, new.recording), is_twin)
            found = found or self._find(("gone", new.content), is_twin, most=1)
        return max(found, key=lambda it: it.status == "stored", default=None)

    def _is_earlier_reading(self, old: Entry, new: Entry) -> bool:
        """Another version's features differ in their last digits, so `content` cannot show a twin."""
        is_alike = old.channels == new.channels and all(
            math.isclose(*pair, abs_tol=_SAME_OPENING) for pair in zip(old.opening, new.opening, strict=True)
        )
        return (
            old.status == "stored"
            and is_alike
            and (old.recording == new.recording or self._has_left(old, new))
        )

    def _has_left(self, old: Entry, new: Entry) -> bool:
        """Only a local path is asked: a run contacts no host but those that it was given."""
        if old.source == self._source:
            return old.origin not in self._listed
        return old.recording == new.recording and "://" not in old.source and not os.path.exists(old.source)

    def _is_cut_short(self, old: Entry, new: Entry) -> bool:
        """Shorter with the same beginning, or dead in a channel. With no old length, fewer cycles show it."""
        if is_same_file(old, new):
            return False
        if _names(new.dead_channels) & _names(old.channels) - _names(old.dead_channels):
            return True
        if not circuits.opens_alike(old, new):
            return False
        if old.seconds is None:
            return self._cycle_count(new) < self._cycle_count(old)
        return (new.seconds or 0) < old.seconds - _SHORTER_S

    def _cycle_count(self, entry: Entry) -> int:
        claimed = ((self._writer.part(name), rows) for name, rows in entry.parts)
        return sum(rows for part, rows in claimed if part is None or part.table == FEATURES)

    def _is_complete(self, entry: Entry) -> bool:
        return all(self._writer.part(name) for name, _ in entry.parts) and not entry.lacks_history

    def _simultaneous(self, new: Entry, wanted: Callable[[Entry], bool]) -> list[Entry]:
        if new.start_time is None or len(self._index[moment(new)]) > _MOST_AT_ONCE:
            return []
        return self._find(moment(new), wanted)

    def _find(self, place: object, wanted: Callable[[Entry], bool], most: int | None = None) -> list[Entry]:
        return list(islice(filter(wanted, map(self._known.__getitem__, self._index.get(place, ()))), most))

    def _places(self, entry: Entry) -> list[object]:
        places: list[object] = [
            moment(entry) if entry.start_time else ("named", entry.content, entry.recording)
        ]
        if entry.kind == "mains" and entry.head and entry.start_time:
            places.append(_samples(entry))
        if entry.start_time is None and entry.opening and entry.feature_version != FEATURE_VERSION:
            places.append(_opening(entry))
        if entry.status == "copy":
            places.append(("content", entry.content))
        if entry.source == self._source and entry.origin not in self._listed:
            places.append(("gone", entry.content))
        if entry.origin not in self._listed:
            places.append(("file", entry.file))
        return places

    def _remember(self, entry: Entry) -> None:
        self._forget(entry.recording_key)
        self._known[entry.recording_key] = entry
        for place in self._places(entry):
            self._index[place][entry.recording_key] = None

    def _forget(self, key: str) -> None:
        if old := self._known.pop(key, None):
            for place in self._places(old):
                del self._index[place][key]

    def _put(self, entry: Entry) -> None:
        if old := self._known.get(entry.recording_key):
            entry = entry._replace(read_from=old.read_from)
        self._writer.put(entry)
        self._remember(entry)

    def _drop(self, entry: Entry) -> None:
        self._writer.drop(entry)
        self._forget(entry.recording_key)


def moment(entry: Entry) -> tuple[object, ...]:
    """What a correction shares with the recording that it corrects."""
    return entry.site, entry.kind, entry.start_time


def _samples(entry: Entry) -> tuple[object, ...]:
    return "samples", entry.site, entry.head, entry.seconds


def _opening(entry: Entry) -> tuple[object, ...]:
    return "opening", *moment(entry), entry.label, *(round(it, 3) for it in entry.opening[:2])


def _is_same(old: Entry, new: Entry) -> bool:
    return _has_same_cycles(old, new) and not _is_restated(old, new)


def _is_restated(old: Entry, new: Entry) -> bool:
    """A mains' measurements hold what is stated of it. A copy that only leaves that out corrects nothing."""
    return new.kind == "mains" and any(
        now != before and (now or is_same_file(old, new))
        for before, now in zip(stated_in(old.options), stated_in(new.options), strict=True)
    )


def _has_same_cycles(old: Entry, new: Entry) -> bool:
    """A steady mains has the same few rows however long it runs, so its length is compared too."""
    same_length = old.seconds is None or abs(old.seconds - (new.seconds or 0)) < _SHORTER_S
    return old.content == new.content and old.channels in (None, new.channels) and same_length


def is_same_file(old: Entry, new: Entry) -> bool:
    return old.file == new.file and file_version(old.fingerprint) == file_version(new.fingerprint)


def _names(channels: str | None) -> set[str]:
    return set(channels.split(",")) if channels else set()
