"""Recordings that were set aside, as ingest and scoring report them."""

from collections.abc import Sequence
from typing import NamedTuple

from nilm_etl.core.errors import InputError

_SHOWN = 10


class Problem(NamedTuple):
    recording: str
    reason: str

    def __str__(self) -> str:
        named = self.reason.startswith(self.recording)
        return self.reason if named else f"{self.recording}: {self.reason}"


def list_problems(problems: Sequence[object]) -> str:
    """The first few, a line each."""
    lines = [f"  {problem}" for problem in problems[:_SHOWN]]
    if len(problems) > _SHOWN:
        lines.append(f"  and {len(problems) - _SHOWN:,} more")
    return "\n".join(lines)


def nothing_usable(source: str, problems: Sequence[Problem]) -> InputError:
    if not problems:
        return InputError(f"{source} holds no recordings")
    return InputError(f"no recording in {source} can be used:\n{list_problems(problems)}")
