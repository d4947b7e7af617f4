"""Sentences on what was assumed or left out, each said once for all the sites that it is true of."""

from collections.abc import Mapping, Sequence

from nilm_etl.core.wording import first_few

NOTES_SHOWN = 20  # of those, in a command's output

_SITES_NAMED = 3


def with_sites(sites_by_note: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        f"{first_few(list(dict.fromkeys(sites)), _SITES_NAMED)}: {note}"
        for note, sites in sites_by_note.items()
    ]
