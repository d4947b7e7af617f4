"""The table `steps`: what ingest found of the switchings within recordings of single appliances."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.batch.blocks import Changed
from nilm_etl.core.storage import Storage
from nilm_etl.core.times import UTC_TIME
from nilm_etl.lake.store.parts import Part, read_rows
from nilm_etl.mains.appliances import STATE, Changes
from nilm_etl.mains.compression import shuffled, unshuffled
from nilm_etl.mains.rows import VERSION
from nilm_etl.mains.steps import STEP
from nilm_etl.sources import Recording

SCHEMA = pa.schema(
    {
        "version": pa.int16(),
        **dict.fromkeys(
            ("recording", "channel", "label", "site", "kind", "source", "recording_key"), pa.string()
        ),
        "offset_s": pa.float64(),  # of the row's first step, as is `start`
        "start": UTC_TIME,
        "steps": pa.binary(),
        "states": pa.binary(),
    }
)


def step_row(recording: Recording, source: str, key: str, found: Changed) -> dict[str, Any]:
    offset_s = float(found.changes.steps["offset_s"][0])
    return {
        "version": VERSION,
        "recording": recording.id,
        "channel": found.channel,
        "label": recording.label,
        "site": recording.site,
        "kind": recording.kind,
        "source": source,
        "recording_key": key,
        "offset_s": offset_s,
        "start": found.start_time and found.start_time + timedelta(seconds=offset_s),
        "steps": shuffled(found.changes.steps, 2),
        "states": found.changes.states.tobytes(),
    }


def read_steps(
    storage: Storage, parts: Sequence[Part], keys: Collection[str]
) -> Iterator[tuple[str, Changes]]:
    """Rows that a later release wrote are passed over: the recording's steady stretches are still learned."""
    wanted = pc.field("recording_key").isin(pa.array(list(keys), pa.string())) & (
        pc.field("version") <= VERSION
    )
    for part in parts:
        rows = read_rows(storage, part, ["version", "recording_key", "steps", "states"]).filter(wanted)
        for row in rows.to_pylist():
            yield (
                row["recording_key"],
                Changes(unshuffled(row["steps"], STEP, 2), np.frombuffer(row["states"], STATE)),
            )
