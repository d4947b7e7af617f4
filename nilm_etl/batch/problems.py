"""Recordings that were set aside, as ingest and scoring report them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from nilm_etl.core.errors import InputError
from nilm_etl.core.wording import first_few

_SHOWN = 10  # lines
_NAMED = 2  # recordings on one line


class Problem(NamedTuple):
    recording: str
    reason: str

    def __str__(self) -> str:
        named = self.reason.startswith(self.recording)
        return self.reason if named else f"{self.recording}: {self.reason}"

    @property
    def cause(self) -> str:
        """A reader's reason begins with the recording's name, and this does not."""
        return self.reason.removeprefix(f"{self.recording}: ")


def list_problems(problems: Sequence[object]) -> str:
    """The first few, a line each. Many recordings with the same reason share a line."""
    alike: dict[object, list[Any]] = defaultdict(list)
    for number, problem in enumerate(problems):
        alike[problem.cause if isinstance(problem, Problem) else number].append(problem)
    groups = [it for group in alike.values() for it in ([group] if len(group) > _NAMED else zip(group))]
    lines = [f"  {_shared_line(group) if len(group) > 1 else group[0]}" for group in groups[:_SHOWN]]
    if len(groups) > _SHOWN:
        lines.append(f"  and {sum(map(len, groups[_SHOWN:])):,} more")
    return "\n".join(lines)


def _shared_line(problems: Sequence[Problem]) -> str:
    return f"{first_few([it.recording for it in problems], _NAMED)}: {problems[0].cause}"


def nothing_usable(source: str, problems: Sequence[Problem]) -> InputError:
    if not problems:
        return InputError(f"{source} holds no recordings")
    return InputError(f"no recording in {source} can be used:\n{list_problems(problems)}")
