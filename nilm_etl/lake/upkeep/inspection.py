"""Reading one part through, as a worker does for `verify`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nilm_etl.core.compute import Session
from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import rewriting
from nilm_etl.lake.store.arrays import CHUNK_ROWS
from nilm_etl.lake.store.parts import FEATURES, DamagedPartError, Part, read_array, read_rows

_BLOCK_ROWS = 8 * CHUNK_ROWS
_BRIEF_PARTS = 4  # full ones; fewer are read before workers would have started


class Finding(NamedTuple):
    problem: str | None
    rows: Counter[str]  # by recording key; empty if the Parquet file cannot be read


def inspect_all(storage: Storage, chosen: Sequence[Part], session: Session) -> Iterator[Finding]:
    brief = sum(map(rewriting.fullness, chosen)) < _BRIEF_PARTS
    return session.map(partial(inspect, storage), chosen, "Verifying, files", brief=brief)


def inspect(storage: Storage, part: Part) -> Finding:
    rows = Counter[str]()
    try:
        rows.update(read_rows(storage, part, ["recording_key"])[0].to_pylist())
        if part.table == FEATURES and not _arrays_agree(storage, part):
            return Finding(f"the images or cycles of {part.published} are out of step with it", rows)
    except DamagedPartError as error:
        return Finding(error.finding, rows)
    return Finding(None, rows)


def _arrays_agree(storage: Storage, part: Part) -> bool:
    from nilm_etl.signal.images import draw

    for first in range(0, part.rows, _BLOCK_ROWS):
        rows = slice(first, first + _BLOCK_ROWS)
        waves, images = (read_array(storage, part, name, rows) for name in ("cycles", "images"))
        if len(waves) != min(_BLOCK_ROWS, part.rows - first) or not np.array_equal(draw(waves), images):
            return False
    return True
