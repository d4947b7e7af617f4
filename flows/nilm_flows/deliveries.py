"""Noticing that a whole fleet has stopped delivering.

A meter counts as silent up to the lake's newest sample, so when all stop at once, none does. This goes by the
clock instead: by how long ago the lake last grew. The samples' own age would not do, as a team may be loading
an archive.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from nilm_etl.batch.identity import digest
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake import open_lake

LONGEST_PAUSE = timedelta(hours=36)  # one late delivery is no alarm, and the second night without any is
_FILE = "deliveries.json"


def stalled_deliveries(lake: str, notes: Storage) -> list[str]:
    """A sentence for each kind of meter that has all stopped. `notes` keeps when each last delivered."""
    try:
        opened = open_lake(lake)
    except InputError:  # the step that should have made it has said why
        return []
    sensors, spans = set(opened.mains_sites()), opened.history_spans()
    kinds = {
        "mains recordings": {site: last for site, (_, last) in spans.items() if last and site in sensors},
        "meter readings": {site: last for site, (_, last) in spans.items() if last and site not in sensors},
    }
    earlier, seen, sentences, now = {}, {}, [], datetime.now(UTC)
    with suppress(FileNotFoundError, ValueError):
        earlier = json.loads(notes.read(_FILE))
    for kind, lasts in kinds.items():
        if lasts:
            # Of every site, as one whose clock is far ahead would hide that the others go on.
            state = digest(repr([kind, *sorted(lasts.values())]))
            seen[state] = earlier.get(state, now.isoformat())
            if now - (since := datetime.fromisoformat(seen[state])) > LONGEST_PAUSE:
                sentences.append(
                    f"No site has delivered newer {kind} since the run of {since:%Y-%m-%d %H:%M} UTC. "
                    "Check what brings the files to the source, and the run's list of files set aside."
                )
    if seen != earlier:
        notes.write(_FILE, json.dumps(seen).encode())
    return sentences
