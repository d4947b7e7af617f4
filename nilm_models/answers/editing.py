"""Adding, listing, correcting and withdrawing answers. Nothing is deleted: an old answer is marked."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location
from nilm_etl.core.storage import Storage
from nilm_etl.lake import open_lake
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.site_tables import unknown_site
from nilm_etl.lake.store.writing import write_lake
from nilm_models.answers.store import Answer, read_log, read_logs, write_log
from nilm_models.model.card import name_key

_SAME_MOMENT_S, _SAME_CURRENT = 0.5, 0.1  # between two releases' measures of one step


@dataclass
class AnswerChanges:
    added: list[Answer] = field(default_factory=list)
    replaced: list[Answer] = field(default_factory=list)  # by another name for the same thing
    withdrawn: list[Answer] = field(default_factory=list)
    unchanged: int = 0


class Subjects:
    """Finds the answers that are about the same recording or event as another."""

    def __init__(self, answers: Iterable[Answer]) -> None:
        self._answers = defaultdict[Hashable, list[Answer]](list)
        for answer in answers:
            for key in _keys(answer, (0,)):
                self._answers[key].append(answer)

    def like(self, answer: Answer) -> list[Answer]:
        near = (other for key in _keys(answer, (-1, 0, 1)) for other in self._answers.get(key, ()))
        return [other for other in dict.fromkeys(near) if _is_same_subject(answer, other)]


def add_answers(
    storage: Storage, given: Sequence[Answer], taken_back: Sequence[Answer] = (), *, by_id: bool = False
) -> AnswerChanges:
    """Only under the lake's lock. A list of what a site owns replaces its earlier list."""
    changes, by_site = AnswerChanges(), defaultdict[str | None, list[Answer]](list)
    for answer in (*given, *taken_back):
        by_site[answer.site].append(answer)
    retracted = set(taken_back)
    for site, answers in by_site.items():
        log = read_log(storage, site)
        in_force = [answer for answer in log if not answer.withdrawn]
        subjects, added, ended = Subjects(in_force), [], set[Answer]()
        for answer in answers:
            earlier = subjects.like(answer)
            others = [it for it in earlier if answer in retracted or it.label != answer.label]
            (changes.withdrawn if answer in retracted else changes.replaced).extend(others)
            ended.update(others)
            changes.unchanged += len(others) < len(earlier)
            added += [answer] if answer not in retracted and len(others) == len(earlier) else []
        if owned := {name_key(answer.label) for answer in answers if answer.kind == "owns"}:
            dropped = [it for it in in_force if it.kind == "owns" and name_key(it.label) not in owned]
            changes.withdrawn += dropped
            ended.update(dropped)
        if added or ended:
            write_log(storage, site, [*_with_withdrawn(log, ended, by_id), *added])
        changes.added += added
    return changes


def list_answers(lake: Location, site: str | None = None, *, withdrawn: bool = False) -> list[Answer]:
    """List a lake's answers, by site and in the order in which they were given.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    site : str, optional
        Only this site's.
    withdrawn : bool
        Also those that were withdrawn, or replaced by another name.

    Returns
    -------
    list of Answer

    Raises
    ------
    InputError
        If there is no such lake or site, or a site's answers are damaged.
    """
    opened = open_lake(lake)
    storage, name = opened.storage, site and Redirects(opened.storage).name_for(site)
    logs = [read_log(storage, name)] if site else list(read_logs(storage).values())
    if site and not logs[0] and name not in (sites := opened.sites()):
        raise unknown_site(storage, site, sites)
    answers = sorted((answer for log in logs for answer in log), key=lambda answer: answer.site or "")
    return [answer for answer in answers if withdrawn or not answer.withdrawn]


def withdraw_answers(lake: Location, ids: str | Sequence[str]) -> list[Answer]:
    """Take answers back. The next `score_lake` and `disaggregate_lake` name their sites without them.

    Parameters
    ----------
    lake : path or URL
        The lake's folder.
    ids : str, or several
        From `list_answers`.

    Returns
    -------
    list of Answer
        Those that were withdrawn.

    Raises
    ------
    InputError
        If an id is that of no answer in force. Nothing is then changed.
    """
    storage, wanted = Storage.at(lake), {ids} if isinstance(ids, str) else set(ids)
    with write_lake(storage, None):
        chosen = [it for log in read_logs(storage).values() for it in log if it.id in wanted]
        if missing := sorted(wanted - {answer.id for answer in chosen if not answer.withdrawn}):
            raise InputError(
                f"no answer in force has the id {missing[0]!r}: `nilm answers --lake LAKE` lists them"
            )
        for site in {answer.site for answer in chosen}:
            log = read_log(storage, site)
            write_log(storage, site, _with_withdrawn(log, {it for it in log if it.id in wanted}, True))
    return _with_withdrawn(chosen, set(chosen), True)


def _with_withdrawn(log: list[Answer], ended: set[Answer], by_id: bool) -> list[Answer]:
    now = datetime.now(UTC)
    return [replace(it, withdrawn=now, is_overruled=by_id) if it in ended else it for it in log]


def _keys(answer: Answer, seconds: Sequence[int]) -> list[Hashable]:
    if answer.wave is None:
        return [(answer.site, name_key(answer.label))]
    if answer.recording_key:
        return [(answer.recording_key, answer.channel), (answer.site, answer.wave.tobytes())]
    moments = [(answer.site, int(answer.time.timestamp()) + it) for it in seconds] if answer.time else []
    return [(answer.site, answer.wave.tobytes()), *moments]


def _is_same_subject(answer: Answer, other: Answer) -> bool:
    """For two answers that share a key."""
    if answer.wave is None or other.wave is None or not (answer.time and other.time):
        return True
    apart = np.linalg.norm(answer.wave[1] - other.wave[1]) / np.linalg.norm(answer.wave[1])
    return bool(apart < _SAME_CURRENT) and abs((answer.time - other.time).total_seconds()) < _SAME_MOMENT_S
