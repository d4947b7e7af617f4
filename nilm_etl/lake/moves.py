"""Recordings that were moved, renamed or copied. They give the same rows as before, and take those over."""

from collections import Counter

from nilm_etl.core.storage import Storage
from nilm_etl.lake.ledger import Entry, Ledger


def holders(ledger: Ledger) -> dict[tuple[str, str | None], Entry]:
    """The entry that holds the rows of each name and content."""
    return {(entry.recording, entry.content): entry for entry in ledger.entries.values() if entry.parts}


def renamed(gone: list[Entry], present: list[Entry]) -> list[Entry]:
    """Of the entries whose files are gone, those whose rows the source now holds under another name."""
    contents = {entry.content for entry in present if entry.parts}
    return [entry for entry in gone if entry.parts and entry.content in contents]


def take_over(ledger: Ledger, arrivals: list[Entry]) -> int:
    """Release the rows that the arriving entries would duplicate. Returns how many recordings that is."""
    by_content = holders(ledger)
    twins = [
        twin
        for entry in arrivals
        if (twin := by_content.get((entry.recording, entry.content)))
        and twin.recording_key != entry.recording_key
    ]
    for twin in twins:
        # The entry stays, so that ingesting both copies in turn does not pass the rows back and forth.
        ledger.entries[twin.recording_key] = twin._replace(parts=())
    for source, twin_count in Counter(twin.source for twin in twins).items():
        _drop_if_moved(ledger, source, twin_count, {entry.recording for entry in arrivals})
    return len(twins)


def _drop_if_moved(ledger: Ledger, source: str, twin_count: int, arrived: set[str]) -> None:
    """If most namesakes are twins and the old place is gone, the rest were changed after the move."""
    namesakes = [
        entry for entry in ledger.entries.values() if entry.source == source and entry.recording in arrived
    ]
    if 2 * twin_count > sum(entry.reason is None for entry in namesakes) and _is_gone(source):
        for entry in namesakes:
            del ledger.entries[entry.recording_key]


def _is_gone(source: str) -> bool:
    """Only a local path is asked: a run contacts no host but those that it was given."""
    return "://" not in source and not Storage(source).exists("")
