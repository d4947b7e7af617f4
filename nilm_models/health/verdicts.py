"""Gives each row of measurements the verdicts that disaggregation obeys."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa

from nilm_etl.mains import decode
from nilm_models.health.measurements import keys_of
from nilm_models.health.records import Verdict

_TYPE = pa.list_(
    pa.struct(
        {
            "start_s": pa.float64(),
            "stop_s": pa.float64(),
            "gain": pa.float64(),
            "suspect": pa.bool_(),
            "thirds": pa.int8(),
            "lacks_leg": pa.bool_(),
        }
    )
)
_Tile = tuple[float, float, float, bool, int, bool]
_SOUND = 1.0, False, 0, False
_SLIVER_S = 1e-4  # left over where times are rounded


def with_verdicts(rows: pa.Table, verdicts: Iterable[Verdict]) -> pa.Table:
    """Add the column `verdicts`: spans that tile the row, in seconds of its recording. NaN books nothing."""
    by_channel = defaultdict[tuple[str, str], list[Verdict]](list)
    for verdict in sorted(verdicts, key=lambda it: it.start_s):
        by_channel[verdict.key, verdict.channel].append(verdict)
    tiles = []
    places = decode(rows.select(["channel", "start", "offset_s", "duration_s"]))
    for key, row in zip(keys_of(rows), places, strict=True):
        began_s = 0.0 if row.start_s is None else row.start_s - row.offset_s
        own = by_channel.get((key, row.channel), [])
        tiles.append(_tiles(own, began_s, row.offset_s, row.offset_s + row.duration_s))
    return rows.append_column("verdicts", pa.array(tiles, _TYPE))


def _tiles(verdicts: Sequence[Verdict], began_s: float, start_s: float, stop_s: float) -> list[_Tile]:
    tiles: list[_Tile] = []

    def extend(until_s: float, finding: tuple[float, bool, int, bool] = _SOUND) -> None:
        from_s = tiles[-1][1] if tiles else start_s
        until_s = stop_s if until_s > stop_s - _SLIVER_S else until_s
        if until_s > from_s + _SLIVER_S or (until_s == stop_s and not tiles):
            if tiles and tiles[-1][2:] == finding:  # in a tuple, `math.nan` is equal to itself
                from_s = tiles.pop()[0]
            tiles.append((from_s, until_s, *finding))

    for verdict in verdicts[bisect_right(verdicts, began_s + start_s, key=lambda it: it.stop_s) :]:
        if verdict.start_s - began_s >= stop_s:
            break
        extend(verdict.start_s - began_s)
        gain = math.nan if verdict.gain is None else verdict.gain
        extend(verdict.stop_s - began_s, (gain, verdict.suspect, verdict.thirds, verdict.lacks_leg))
    extend(stop_s)
    return tiles
