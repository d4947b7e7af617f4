"""What `ingest` reports."""

from dataclasses import dataclass, field

from nilm_etl.batch.problems import Problem, list_problems
from nilm_etl.lake import rejections
from nilm_etl.lake.store.expiry import HOLDING_DAYS


@dataclass
class IngestSummary:
    """What a run did.

    Attributes
    ----------
    lake : str
        The lake's folder or URL.
    added, changed, moved, unchanged : int
        Recordings that were new; that replaced earlier rows; that were found under another path; and that
        the lake already had, copies included.
    erased : int
        Recordings that were skipped because their site has been erased.
    cycles : int
        Rows of features written.
    set_aside, set_aside_earlier : list of Problem
        The recordings that this run could not use, and the unchanged ones that earlier runs could not.
    in_doubt : list of Problem
        Recordings that were added beside another of the same site, kind and start, which they may correct.
    """

    lake: str
    added: int = 0
    changed: int = 0
    moved: int = 0
    unchanged: int = 0
    erased: int = 0
    cycles: int = 0
    set_aside: list[Problem] = field(default_factory=list)
    set_aside_earlier: list[Problem] = field(default_factory=list)
    in_doubt: list[Problem] = field(default_factory=list)

    def __str__(self) -> str:
        counts = {name: getattr(self, name) for name in ("added", "changed", "moved", "unchanged")}
        counts["of erased sites skipped"] = self.erased
        shown = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "added")
        lines = [f"Recordings: {shown}. {self.cycles:,} cycles written to {self.lake}"]
        if self.changed:
            lines.append(
                f"For {HOLDING_DAYS} days, `nilm restore` can bring back the rows that were replaced."
            )
        if self.in_doubt:
            lines += [
                f"{len(self.in_doubt):,} may be other circuits or corrections, so both files are kept. "
                "For files of one start, giving each its `channel` settles it:",
                list_problems(self.in_doubt),
            ]
        if self.set_aside:
            lines += [f"{len(self.set_aside):,} set aside:", list_problems(self.set_aside)]
        if self.set_aside_earlier:
            lines.append(f"{len(self.set_aside_earlier):,} set aside by earlier runs have not changed.")
        if self.set_aside or self.set_aside_earlier:
            lines.append(f"All reasons are in {self.lake}/{rejections.FILE}")
        return "\n".join(lines)
