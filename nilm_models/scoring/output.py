"""Score tables into one Parquet file, which appears only when it is whole."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nilm_etl.batch.problems import Problem
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage

_ROW_GROUP_ROWS = 2**16


@dataclass
class ScoreSummary:
    """`scored` counts rows: one for each channel of each recording. `correct` is out of `labelled`."""

    out: str
    scored: int = 0
    reused: int = 0
    unknown: int = 0
    labelled: int = 0
    correct: int = 0
    set_aside: list[Problem] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{self.scored:,} scored, {self.unknown:,} of them unknown, written to {self.out}"]
        if self.reused:
            lines.append(f"{self.reused:,} were already there, from the same model, and have not changed.")
        if self.labelled:
            lines.append(f"{self.correct:,} of the {self.labelled:,} with a label were given that label.")
        if self.set_aside:
            lines += [f"{len(self.set_aside):,} set aside:", *(f"  {problem}" for problem in self.set_aside)]
        return "\n".join(lines)


class Output:
    def __init__(self, out: Location) -> None:
        self.file = Storage.at(out)
        if self.file.type_of("") == "directory":
            raise InputError(f"{self.file} is a folder: name a file for the scores, such as scores.parquet")
        self.summary = ScoreSummary(str(self.file))

    def holds_other_data(self) -> bool:
        """Whether a file is there that is not a table of scores."""
        try:
            with self.file.filesystem.open(self.file.path("")) as file:
                return b"made_with" not in (pq.read_metadata(file).metadata or {})
        except FileNotFoundError:
            return False
        except pa.ArrowInvalid:
            return True

    def earlier_rows(self, made_with: str) -> Iterator[pa.Table]:
        """The rows now in the file, if it was written with the same `made_with`."""
        with (
            suppress(FileNotFoundError, pa.ArrowInvalid),
            self.file.filesystem.open(self.file.path("")) as file,
        ):
            earlier = pq.ParquetFile(file)
            if (earlier.metadata.metadata or {}).get(b"made_with") == made_with.encode():
                for batch in earlier.iter_batches():
                    yield pa.table(batch).replace_schema_metadata()

    def write(self, tables: Iterable[pa.Table], made_with: str = "") -> None:
        """With no rows, nothing is written, and an earlier file stays."""
        groups = _row_groups(tables)
        if (first := next(groups, None)) is None:
            return
        folder, _, name = self.file.url.rpartition("/")
        with (
            Storage(folder or "/").writing(name) as file,
            pq.ParquetWriter(file, first.schema, compression="zstd") as writer,
        ):
            for table in chain([first], groups):
                writer.write_table(table)
                self._count(table)
            writer.add_key_value_metadata({"made_with": made_with})

    def _count(self, table: pa.Table) -> None:
        self.summary.scored += table.num_rows
        self.summary.unknown += pc.sum(table["unknown"]).as_py()
        self.summary.labelled += pc.count(table["label"]).as_py()
        self.summary.correct += pc.sum(pc.equal(table["label"], table["predicted"]), min_count=0).as_py()


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, rows = [], 0
    for table in tables:
        held.append(table)
        rows += table.num_rows
        if rows >= _ROW_GROUP_ROWS:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)
