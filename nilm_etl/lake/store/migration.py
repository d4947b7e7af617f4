"""Lakes of format 1, whose ledger held the entries and said nothing of sites or times."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import parts
from nilm_etl.lake.store.entries import Entry, describe_rows, with_description
from nilm_etl.lake.store.ledger import Ledger
from nilm_etl.lake.store.parts import Part


def read_format_1(storage: Storage, state: Ledger) -> tuple[dict[str, Part], list[Entry]]:
    """The parts and entries as today's format has them, filled in from the rows themselves."""
    found = {entry.recording_key: entry for entry in bare_entries(state.format_1_entries)}
    described, polarities = {}, set[tuple[str, str, bool]]()
    for name, part in state.parts.items():
        rows = parts.read_rows(storage, part)
        described[name] = parts.describe(name, part.folder, rows, parts.read_bytes(storage, part))
        for entry in describe_rows(rows):
            found[entry.recording_key] = with_description(found[entry.recording_key], entry)
        signs = rows.filter(pc.invert(rows["dropout"])).group_by(
            ["recording_key", "channel", "reversed_probe"]
        )
        polarities.update(zip(*signs.aggregate([]).to_pydict().values(), strict=True))
    # Feature version 1 could change a channel's polarity part way.
    for key in {key for key, channel, sign in polarities if (key, channel, not sign) in polarities}:
        found[key] = found[key].to_read_again()
    return described, list(found.values())


def bare_entries(table: pa.Table) -> Iterator[Entry]:
    """Those that were only set aside are left out, and so are tried again."""
    for batch in table.to_batches(2**12):
        for row in batch.to_pylist():
            claims, _ = tuple(row.pop("parts")), row.pop("reason")
            if row["content"] is not None:
                file = row["origin"].rpartition("#")[0] if "#" in row["recording"] else row["origin"]
                yield Entry(
                    **row, file=file, feature_version=1, status="stored" if claims else "copy", parts=claims
                )


def retired_names(state: Ledger, published: dict[str, str]) -> set[str]:
    """What a killed run of format 1 had still to take away. A name begins with its ledger's version."""
    return {
        name
        for name in published.values()
        if name not in state.parts and parts.version_of(name) <= state.version
    }
