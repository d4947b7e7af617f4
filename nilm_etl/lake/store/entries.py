"""The table `recordings.parquet`: an entry for each recording, which names the parts that hold its rows."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache, partial, reduce
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake.store.parts import Part, open_parquet

MOST_ENTRIES = 2**14  # in one part, which a correction reads and writes whole
OPENING_COLUMNS = ("offset_s", "crest_factor", "i_thd", "power_factor")  # none depends on a clamp's ratio

Claims = tuple[tuple[str, int], ...]


class Entry(NamedTuple):
    """A recording as it was last read. Only one whose status is "stored" has rows."""

    recording_key: str
    source: str
    recording: str
    origin: str
    file: str  # differs from `origin` where a file holds several recordings
    fingerprint: str  # empty when it is not known which state of the file was read
    options: str
    ingested_at: datetime
    site: str | None = None
    kind: str | None = None
    label: str | None = None
    channels: str | None = None
    dead_channels: str | None = None  # those that gave no rows
    start_time: datetime | None = None
    seconds: float | None = None
    modified_at: datetime | None = None
    feature_version: int | None = None
    content: str | None = None  # a digest of the rows, by which a moved file is known
    head: str | None = None  # a digest of the first samples, by which a file that was cut short is known
    opening: Sequence[float] = ()  # the first row's OPENING_COLUMNS
    status: Literal["stored", "copy", "replaced"] = "stored"
    note: str | None = None
    passed_over: str | None = None  # the fingerprint of a correction that the user has undone
    replaced_by: str | None = None  # the correction's `content`
    held_at: datetime | None = None
    parts: Claims = ()  # each part's name, and how many of its rows are this recording's
    read_from: str | None = None  # the part that holds this entry; not stored

    @property
    def identity(self) -> tuple[str, datetime | None]:
        """The holding folder may have several states of one recording."""
        return self.recording_key, self.held_at

    @property
    def lacks_history(self) -> bool:
        """Release 0.1.0 stored no measurements of a mains."""
        return self.kind == "mains" and self.feature_version == 1 and self.status == "stored"

    def to_read_again(self) -> "Entry":
        """The fingerprint no longer matches, yet still tells whether the file itself has changed."""
        return self._replace(fingerprint=self.fingerprint.removesuffix("?") + "?")

    def lacks_rows(self, parts: Mapping[str, Part]) -> bool:
        """A repair keeps the claim on a part that is lost, so that the part is known if it comes back."""
        return any(name not in parts for name, _ in self.parts)


SCHEMA = pa.schema(
    {
        **dict.fromkeys(Entry._fields[:-1], pa.string()),
        **dict.fromkeys(("ingested_at", "start_time", "modified_at", "held_at"), UTC_TIME),
        "seconds": pa.float64(),
        "feature_version": pa.int32(),
        "opening": pa.list_(pa.float32()),
        "parts": pa.map_(pa.string(), pa.int64()),
    }
)


@lru_cache(1024)
def stated_in(options: str) -> tuple[str | None, ...]:
    """What a mains' measurements hold of an entry's options, though its `content` does not show it."""
    given = json.loads(options)
    offset = re.search(r"[+-]\d\d:?\d\d$", str(given.get("start_time")))  # which stands in for a zone
    return given.get("timezone") or (offset[0] if offset and offset[0][1:].strip("0:") else None), given.get(
        "supply"
    )


def file_version(fingerprint: str) -> str:
    """A fingerprint's first half is that of the file alone, and its second that of the options."""
    return fingerprint[:16]


def as_table(entries: Iterable[Entry]) -> pa.Table:
    columns = list(zip(*entries, strict=True))[:-1] or [()] * len(SCHEMA)
    return pa.table(columns, schema=SCHEMA)


def from_table(table: pa.Table, read_from: str | None = None) -> Iterator[Entry]:
    """Values that repeat become one object, which halves the memory."""
    once = cache(lambda value: value)
    for batch in table.to_batches(2**12):
        columns = {name: batch[name].to_pylist() for name in SCHEMA.names}
        for name in ("source", "options", "ingested_at", "site", "kind", "label", "channels", "status"):
            columns[name] = list(map(once, columns[name]))
        columns["parts"] = [tuple(map(once, claims)) for claims in columns["parts"]]
        yield from (Entry._make((*row, read_from)) for row in zip(*columns.values(), strict=True))


def read_columns(storage: Storage, parts: Iterable[Part], columns: Sequence[str] | None = None) -> pa.Table:
    """All entries of the parts."""
    tables = [SCHEMA.empty_table().select(columns or SCHEMA.names)]
    for part in parts:
        with open_parquet(storage, part) as file:
            tables.append(file.read(columns))
    return pa.concat_tables(tables)


def read_entries(storage: Storage, parts: Iterable[Part]) -> Iterator[Entry]:
    for part in parts:
        yield from from_table(read_columns(storage, [part]), part.name)


def find(storage: Storage, parts: Sequence[Part], **wanted: Collection[object]) -> list[Entry]:
    """The entries that have a wanted value in any of these columns. Only those columns are scanned."""
    if not parts or not any(wanted.values()):
        return []
    values = {name: pa.array(list(found), SCHEMA.field(name).type) for name, found in wanted.items() if found}
    with ThreadPoolExecutor() as threads:
        return [entry for found in threads.map(partial(_matching, storage, values), parts) for entry in found]


def _matching(storage: Storage, values: dict[str, pa.Array], part: Part) -> list[Entry]:
    with open_parquet(storage, part) as file:
        keys = file.read(list(values), use_threads=False)
        found = reduce(pc.or_, (pc.is_in(keys[name], wanted) for name, wanted in values.items()))
        if not pc.any(found).as_py():
            return []
        return list(from_table(file.read(use_threads=False).filter(found), part.name))


def describe_rows(rows: pa.Table) -> Iterator[Entry]:
    """Entries with no claims, from what rows of features or of measurements say of themselves."""
    keys, are_features = rows["recording_key"], "time" in rows.column_names
    ordered = pc.sort_indices(rows, [("offset_s", "ascending")])
    firsts = ordered.take(pc.index_in(keys.unique(), keys.take(ordered)))
    grouped = rows.group_by("recording_key", use_threads=False).aggregate([("channel", "distinct")])
    channels = dict(zip(*grouped.to_pydict().values(), strict=True))
    names = {
        "recording_key",
        "source",
        "recording",
        "site",
        "kind",
        "label",
        "time",
        "start",
        *OPENING_COLUMNS,
    }
    for row in rows.select([name for name in rows.column_names if name in names]).take(firsts).to_pylist():
        time, origin = row.get("time") or row.get("start"), _origin(row["source"], row["recording"])
        yield Entry(
            **{name: row.get(name) for name in ("recording_key", "source", "recording", "site", "label")},
            origin=origin,
            file=origin,
            fingerprint="",
            options="{}",
            ingested_at=datetime.now(UTC),
            kind=row.get("kind", "mains"),
            channels=",".join(sorted(channels[row["recording_key"]])),
            start_time=time and time - timedelta(microseconds=round(row["offset_s"] * 1e6)),
            opening=opening_of(row) if are_features else (),
        )


def opening_of(row: Mapping[str, float | None]) -> list[float]:
    """Without a sign, since a reversed clamp is the same circuit."""
    return [
        abs(value) if (value := row[name]) is not None and value == value else 0.0 for name in OPENING_COLUMNS
    ]


def _origin(source: str, recording: str) -> str:
    is_one_file = source.endswith("/" + recording.partition("#")[0])
    return f"{source.rpartition('/')[0] if is_one_file else source}/{recording}"


def with_description(entry: Entry, described: Entry) -> Entry:
    """Fill in what rows say of a recording. It may lie in several parts, of which the earliest opens it."""
    channels = {*(entry.channels or "").split(","), *str(described.channels).split(",")} - {""}
    if not entry.source:
        entry = described._replace(
            **{name: getattr(entry, name) for name in ("held_at", "note", "parts", "read_from")}
        )
    elif described.opening and (not entry.opening or described.opening[0] < entry.opening[0]):
        names = ("site", "kind", "label", "start_time", "opening")
        entry = entry._replace(**{name: getattr(described, name) for name in names})
    return entry._replace(channels=",".join(sorted(channels)))
