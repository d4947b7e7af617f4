"""The life of what lies in the holding folder."""

import re
from datetime import UTC, datetime, timedelta
from typing import cast

from nilm_etl.lake.store import entries
from nilm_etl.lake.store.parts import RECORDINGS
from nilm_etl.lake.store.publishing import UNCLAIMED
from nilm_etl.lake.store.writing import LakeWriter

HOLDING_DAYS = 30  # a monthly bill or report is the usual way to notice a wrong correction


def delete_expired(writer: LakeWriter) -> None:
    storage, oldest = writer.storage, datetime.now(UTC) - timedelta(days=HOLDING_DAYS)
    for day in storage.children(UNCLAIMED):
        if re.fullmatch(r"\d{4}-\d\d-\d\d", day) and day < f"{oldest:%Y-%m-%d}":
            storage.remove_folder(f"{UNCLAIMED}/{day}")
    held = writer.ledger.of(RECORDINGS, held=True)
    due = [
        part
        for part in held
        if min(entries.read_columns(storage, [part], ["held_at"])[0].to_pylist()) < oldest
    ]
    for entry in entries.read_entries(storage, due):
        if cast(datetime, entry.held_at) < oldest:
            writer.drop(entry)
    if due:
        writer.commit()
