"""Score tables into one Parquet file, which appears only when it is whole."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nilm_etl.batch.problems import Problem
from nilm_etl.core.outputs import check_file, parquet_with
from nilm_etl.core.paths import Location

COUNTED_COLUMNS = ("label", "predicted", "unknown")
_ROW_GROUP_ROWS = 2**16  # large enough to compress well, and bounds what the client holds
_MADE_WITH = b"made_with"


@dataclass
class ScoreSummary:
    """What a scoring wrote.

    Attributes
    ----------
    out : str
        The file.
    scored : int
        Its rows: one for each channel of each recording.
    reused : int
        Those that were kept from an earlier run.
    unknown : int
        Those whose guess should not be trusted.
    labelled, correct : int
        Those that have a label, and those that were given it.
    set_aside : list of Problem
        The recordings that could not be used, with the reasons.
    """

    out: str
    scored: int = 0
    reused: int = 0
    unknown: int = 0
    labelled: int = 0
    correct: int = 0
    set_aside: list[Problem] = field(default_factory=list)

    def count(self, table: pa.Table) -> None:
        self.scored += table.num_rows
        self.unknown += pc.sum(table["unknown"], min_count=0).as_py()
        self.labelled += pc.count(table["label"]).as_py()
        self.correct += pc.sum(pc.equal(table["label"], table["predicted"]), min_count=0).as_py()

    def __str__(self) -> str:
        lines = [f"{self.scored:,} scored, {self.unknown:,} of them unknown, written to {self.out}"]
        if not self.scored:
            lines.append("The lake has no recording of a single appliance. Mains is for `nilm disaggregate`.")
        if self.reused:
            lines.append(f"{self.reused:,} were already there, from the same model, and have not changed.")
        if self.labelled:
            lines.append(f"{self.correct:,} of the {self.labelled:,} with a label were given that label.")
        if self.set_aside:
            lines += [f"{len(self.set_aside):,} set aside:", *(f"  {problem}" for problem in self.set_aside)]
        return "\n".join(lines)


class ScoreFile:
    def __init__(self, out: Location) -> None:
        self._folder, self._name = check_file(out, _holds_scores, "Parquet")
        self.summary = ScoreSummary(str(self._folder.folder(self._name)))

    @contextmanager
    def earlier(self, made_with: str) -> Iterator[pq.ParquetFile | None]:
        """The file as it is now, if it was written with the same `made_with`."""
        filesystem, path = self._folder.filesystem, self._folder.path(self._name)
        if not (self._folder.exists(self._name) and filesystem.size(path)):
            yield None
            return
        with filesystem.open(path) as file:
            scores = pq.ParquetFile(file)
            yield scores if scores.metadata.metadata[_MADE_WITH] == made_with.encode() else None

    def write(self, tables: Iterable[pa.Table], made_with: str = "") -> None:
        """With no tables, nothing is written, and an earlier file stays."""
        groups = _row_groups(tables)
        if (first := next(groups, None)) is None:
            return
        with (
            self._folder.writing(self._name) as file,
            pq.ParquetWriter(file, first.schema, compression="zstd") as writer,
        ):
            for table in chain([first], groups):
                writer.write_table(table)
                self.summary.count(table)
            writer.add_key_value_metadata({_MADE_WITH: made_with})


def _holds_scores(file: IO[bytes]) -> bool:
    """A copy that a user has edited and saved keeps the columns, but not our key in the footer."""
    has_columns = parquet_with("recording", *COUNTED_COLUMNS, "model_version")
    return has_columns(file) and _MADE_WITH in (pq.read_metadata(file).metadata or {})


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
