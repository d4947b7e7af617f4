"""`compact`: merge the small files that many runs leave."""

from dataclasses import dataclass

from nilm_etl.core.compute import Compute
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.core.wording import counted
from nilm_etl.lake.store.entries import MOST_ENTRIES
from nilm_etl.lake.store.ledger import Ledger
from nilm_etl.lake.store.parts import RECORDINGS, Part
from nilm_etl.lake.store.rewriting import SMALL, fullness
from nilm_etl.lake.store.writing import write_lake

_MOST_AT_ONCE = 64  # small files in one commit, which holds all their entries in memory


@dataclass(frozen=True)
class Compaction:
    """The lake's number of Parquet files before and after, not counting the tables of each site."""

    files_before: int
    files_after: int

    def __str__(self) -> str:
        if self.files_before == self.files_after:
            return f"Nothing to merge: {counted(self.files_after, 'file')}"
        return f"Merged {self.files_before:,} files into {self.files_after:,}"


def compact(lake: Location, *, compute: Compute | None = None) -> Compaction:
    """Merge a lake's small files. No row changes, but a plain query that runs meanwhile may miss some.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    compute : Compute, optional
        Where the work runs.

    Returns
    -------
    Compaction
    """
    with write_lake(Storage.at(lake), compute) as writer:
        before = len(writer.ledger.parts)
        folders = {part.folder for part in writer.ledger.parts.values() if not part.is_held}
        for folder in sorted(folders, key=lambda folder: folder == RECORDINGS):
            while len(small := _small_parts(writer.ledger, folder)) > 1:
                log.info("Merging %d small files of %s", min(len(small), _MOST_AT_ONCE), small[0].table)
                writer.merge(small[:_MOST_AT_ONCE])
                writer.commit()
        return Compaction(before, len(writer.ledger.parts))


def _small_parts(state: Ledger, folder: str) -> list[Part]:
    return sorted(
        part
        for part in state.parts.values()
        if part.folder == folder
        and (part.rows / MOST_ENTRIES if part.table == RECORDINGS else fullness(part)) < SMALL
    )
