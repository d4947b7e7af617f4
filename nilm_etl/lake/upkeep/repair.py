"""`verify --repair`: work out the ledger again from the files that are there. Nothing is deleted."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from nilm_etl.core.compute import Session
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake import pending, site_tables
from nilm_etl.lake.store import entries, ledger, migration, parts, publishing
from nilm_etl.lake.store.entries import Entry
from nilm_etl.lake.store.ledger import FORMAT_VERSION, LakeSettings, Ledger, LostLedgerError
from nilm_etl.lake.store.parts import ARRAYS, FEATURES, MEASUREMENTS, RECORDINGS, STAGED, Part
from nilm_etl.lake.store.publishing import DAMAGED, UNCLAIMED
from nilm_etl.lake.store.writing import LakeWriter
from nilm_etl.lake.upkeep.inspection import inspect_all
from nilm_etl.lake.upkeep.salvage import salvage
from nilm_etl.lake.upkeep.site_files import repair_site_files
from nilm_etl.signal.steadiness import WINDOW

SITES_FILE = "sites.json"  # beside a damaged file: digests of the sites in it, for `erase`


class Repair:
    """Make it and run it under the lake's lock."""

    def __init__(self, storage: Storage, session: Session) -> None:
        self._done: list[str] = []
        self._storage, self._session = storage, session
        self._state = self._read_ledger()
        self._writer = LakeWriter(storage, session, self._state)
        self._counts: dict[str, Counter[str]] = {}  # of each sound part, its rows by recording key
        self._salvaged: dict[str, Part] = {}  # by the name of the damaged part
        self._taken_in: set[str] = set()

    def run(self) -> list[str]:
        """Returns what was done, a sentence each."""
        state, writer = self._state, self._writer
        format_1_entries = self._format_1_entries()
        self._take_in_unknown_files()
        self._inspect()
        if self._done or format_1_entries:
            self._reconcile(format_1_entries)
            writer.upgrade_settings()
            writer.commit()
        writer.recover()
        return self._done + repair_site_files(self._storage, state)

    def _read_ledger(self) -> Ledger:
        storage, found = self._storage, ledger.versions(self._storage)
        try:
            state = ledger.read_ledger(storage)
        except LostLedgerError:
            # The damaged version stays until a later one is committed, so that no run trusts an older one.
            state = Ledger(version=max(found, default=0))
            self._done.append("The ledger was rebuilt from the lake's files.")
        self._ledger_is_lost = bool(self._done)
        try:
            state.settings = ledger.read_settings(storage)
        except LostLedgerError:
            state.settings = state.settings or LakeSettings(FORMAT_VERSION, WINDOW, None)
            self._done.append(f"{ledger.MARKER} was written again.")
        return state

    def _format_1_entries(self) -> list[Entry]:
        """That format kept a copy of its entries in one file, which outlives its ledger."""
        table = self._state.format_1_entries
        if table is not None:
            self._state.retired = migration.retired_names(self._state, self._writer.published)
        elif self._storage.type_of(RECORDINGS) == "file" and self._ledger_is_lost:
            with suppress(InputError):
                table = site_tables.read_table(self._storage, RECORDINGS)
        return [] if table is None else list(migration.bare_entries(table))

    def _take_in_unknown_files(self) -> None:
        state, published = self._state, self._writer.published
        self._bring_back_halves()
        for path, name in sorted(published.items()):
            known = state.parts.get(name)
            if name not in state.retired and (known is None or known.published not in published):
                self._take_in(
                    Part(name, path.rpartition("/")[0], 0, 0)
                    if known is None
                    else known._replace(folder=path.rpartition("/")[0])
                )
            elif known is not None and known.published != path:
                self._set_aside_copy(path, known)
        if self._ledger_is_lost or self._taken_in:
            self._take_in_staged()
        state.version = max([state.version, *map(parts.version_of, state.parts)])
        if self._taken_in and not self._ledger_is_lost:
            self._done.append(f"Took in {counted(len(self._taken_in), 'file')} that the ledger did not know.")

    def _bring_back_halves(self) -> None:
        """A part set aside for want of its Parquet file or its arrays is tried again if they return."""
        storage, state, published = self._storage, self._state, self._writer.published
        present = {*published.values(), *publishing.names_in(storage, ARRAYS), *state.parts} - state.retired
        for name in sorted(publishing.names_in(storage, DAMAGED) & present):
            aside, arrays = f"{DAMAGED}/{name}/{name}", parts.arrays_of(name)
            if name not in published.values() and storage.exists(f"{aside}.parquet"):
                part = state.parts.get(name) or parts.described_by_file(storage, name, f"{aside}.parquet")
                if part is not None:
                    storage.move(f"{aside}.parquet", part.published)
                    published[part.published] = name
            if name not in published.values() and name not in state.parts:
                storage.move_folder(arrays, f"{aside}.zarr")
                continue
            for file in storage.files(f"{aside}.zarr"):
                if not storage.exists(place := arrays + file.removeprefix(f"{aside}.zarr")):
                    storage.move(file, place)
            if storage.files(f"{DAMAGED}/{name}") <= {f"{DAMAGED}/{name}/{SITES_FILE}"}:
                storage.remove_folder(f"{DAMAGED}/{name}")

    def _take_in(self, part: Part) -> None:
        found = (
            part
            if part.rows
            else parts.described_by_file(self._storage, part.name, part.published, part.folder)
        )
        self._state.parts[part.name] = found or part
        self._taken_in.add(part.name)

    def _set_aside_copy(self, path: str, part: Part) -> None:
        self._storage.move(path, f"{publishing.unclaimed_folder(part.name)}/{part.name}.parquet")
        del self._writer.published[path]
        self._done.append(f"{path} is a second copy of {part.published}, and was moved to {UNCLAIMED}.")

    def _take_in_staged(self) -> None:
        """The lost version of the ledger may have named files that were not yet in place."""
        storage, state = self._storage, self._state
        waiting = publishing.names_in(storage, STAGED) - state.parts.keys() - state.retired
        staged = {
            name: part
            for name in waiting
            if (part := parts.described_by_file(storage, name, f"{STAGED}/{name}"))
        }
        newest = max(map(parts.version_of, state.parts), default=0)
        for part in staged.values():
            if part.table == RECORDINGS and parts.version_of(part.name) >= newest:
                self._take_in(part)
        claimed = {name for part in state.parts.values() for name in part.claims}
        for name in claimed & staged.keys():
            self._take_in(staged[name])

    def _inspect(self) -> None:
        storage, state, writer = self._storage, self._state, self._writer
        known, damaged = list(state.parts.values()), []
        for part, finding in zip(known, inspect_all(storage, known, self._session), strict=True):
            if finding.problem:
                damaged.append(part)
            else:
                self._counts[part.name] = finding.rows
        put_back_sound = publishing.names_in(storage, DAMAGED) & self._counts.keys()
        for name in put_back_sound:
            storage.move_folder(f"{DAMAGED}/{name}", publishing.unclaimed_folder(name))
        tasks = [(writer.new_name(), part) for part in damaged]
        saved = self._session.map(partial(salvage, storage), tasks, "Mending, files", brief=True)
        for part, (sound, rows) in zip(damaged, saved, strict=True):
            del state.parts[part.name]
            if sound is not None:
                self._salvaged[part.name], self._counts[sound.name] = sound, rows
                writer.add_parts([sound] * (sound.table != RECORDINGS))
            if rows.total() == part.rows > 0:
                state.retired.add(part.name)
                self._done.append(f"{part.published} and its images were written again, with all their rows.")
            else:
                self._set_aside(part, rows.total())

    def _set_aside(self, part: Part, saved_rows: int) -> None:
        folder, published = f"{DAMAGED}/{part.name}", self._writer.published
        sites = [site_tables.site_key(site) for site in part.sites] or None
        self._storage.write(f"{folder}/{SITES_FILE}", json.dumps(sites).encode())
        place = part.published if published.pop(part.published, None) else part.staged
        publishing.move_part(self._storage, part.name, place, folder)
        kept = f"{saved_rows:,} of its {part.rows:,} rows stay, and what" if saved_rows else "What"
        self._done.append(
            f"Part {part.name} has a damaged or missing file. {kept} is left of it is in {folder}."
        )

    def _reconcile(self, format_1_entries: list[Entry]) -> None:
        """Make the entries claim just the rows that the sound parts hold."""
        state, writer = self._state, self._writer
        self._parts = state.parts | {part.name: part for part in self._salvaged.values()}
        stored = list(
            entries.read_entries(
                self._storage, sorted(it for it in self._parts.values() if it.table == RECORDINGS)
            )
        )
        newest = {entry.identity: entry for entry in chain(format_1_entries, stored)}
        found = {identity: self._with_true_claims(entry) for identity, entry in newest.items()}
        found |= {entry.identity: entry for entry in self._claim_the_rest(found)}
        self._describe(found, {entry.recording_key for entry in format_1_entries})
        lacking = {it.content for it in found.values() if it.held_at is None and it.lacks_rows(self._parts)}
        in_place = {entry.identity: entry for entry in stored if entry.read_from in state.parts}
        outdated = {entry.identity for entry in stored if entry is not newest[entry.identity]}
        for identity, entry in found.items():
            if entry.status == "copy" and entry.content in lacking:
                found[identity] = entry.to_read_again()
        for entry in stored:
            if entry.read_from in state.parts and (
                entry != found[entry.identity] or entry.identity in outdated
            ):
                writer.drop(entry)
        for identity, entry in found.items():
            if (entry != in_place.get(identity) or identity in outdated) and (
                entry.parts or not entry.held_at
            ):
                writer.put(entry._replace(read_from=None))
        self._rewrite_mixed(list(found.values()))

    def _with_true_claims(self, entry: Entry) -> Entry:
        claims: Counter[str] = Counter()
        for name, rows in entry.parts:
            sound = self._salvaged[name].name if name in self._salvaged else name
            present = self._counts.get(sound, Counter())[entry.recording_key]
            if name in self._salvaged or present == rows:
                claims[sound] += min(present, rows)
                rows -= min(present, rows)
            if name not in self._state.parts:
                claims[name] += rows
            elif rows:  # the part is not as the entry says, so its rows count as unclaimed
                entry = entry.to_read_again()
        return entry._replace(parts=tuple((+claims).items()))

    def _claim_the_rest(self, found: dict[tuple[str, datetime | None], Entry]) -> Iterator[Entry]:
        """Rows that no entry claims get one. They are held if the lake has other rows of their recording."""
        claimed = {(name, entry.recording_key) for entry in found.values() for name, _ in entry.parts}
        now, unclaimed = datetime.now(UTC), defaultdict(list)
        for name, rows in self._counts.items():
            for key in (
                key for key in rows if (name, key) not in claimed and self._parts[name].table != RECORDINGS
            ):
                live = found.get((key, None))
                has_rows = live is not None and any(part in self._parts for part, _ in live.parts)
                is_held = (
                    self._parts[name].is_held or has_rows or (live is not None and live.status != "stored")
                )
                unclaimed[key, now if is_held else None].append((name, rows[key]))
        for (key, held_at), claims in unclaimed.items():
            note = "found by a repair, with no entry" if held_at else None
            yield Entry(key, "", "", "", "", "", "{}", now, held_at=held_at, note=note, parts=tuple(claims))

    def _describe(self, found: dict[tuple[str, datetime | None], Entry], of_format_1: set[str]) -> None:
        """Fill in, from their rows, the entries that say nothing of their recording."""
        wanting = defaultdict(list)
        for identity, entry in found.items():
            for name, _ in entry.parts if not entry.source or entry.recording_key in of_format_1 else ():
                wanting[name].append(identity)
        for name in sorted(wanting.keys() & self._parts.keys(), key=lambda name: self._parts[name].table):
            part = self._parts[name]
            rows = parts.read_rows(self._storage, part)
            if name in self._state.parts and not part.sites:
                self._state.parts[name] = parts.describe(
                    name, part.folder, rows, parts.read_bytes(self._storage, part)
                )
            described = {entry.recording_key: entry for entry in entries.describe_rows(rows)}
            for identity in wanting[name]:
                found[identity] = entries.with_description(found[identity], described[identity[0]])

        for identity, entry in found.items():
            tables = {self._parts[name].table for name, _ in entry.parts if name in self._parts}
            if entry.kind == "mains" and entry.feature_version is None and tables == {FEATURES}:
                found[identity] = entry._replace(feature_version=1)  # every later version measures a mains

    def _rewrite_mixed(self, found: list[Entry]) -> None:
        """Rows follow their entry into the holding folder or out. Mains that came back is worked on."""
        for entry in found:
            chosen = [self._parts[name] for name, _ in entry.parts if name in self._parts]
            self._writer.rewrite(part for part in chosen if part.is_held != (entry.held_at is not None))
        returned = [self._state.parts[name] for name in self._taken_in & self._state.parts.keys()]
        if not self._ledger_is_lost:
            measured = (part for part in returned if part.table == MEASUREMENTS)
            pending.note(self._storage, [(site, it.first, it.last) for it in measured for site in it.sites])
