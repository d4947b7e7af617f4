"""Bring one site's energy, events and runs in the lake up to date.

The site's state is removed before its tables are touched, and written after. A site without one is worked
out afresh, so a run that was killed at any moment is mended by the next.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nilm_etl.core.errors import InputError
from nilm_etl.core.spans import union
from nilm_etl.core.storage import Storage
from nilm_etl.lake import Lake
from nilm_etl.lake.pending import Span
from nilm_etl.lake.site_tables import month_files, read_table, replace_span, site_folder, write_table
from nilm_etl.mains.steps import MIN_STEP_W
from nilm_etl.parsing.dates import DAY_S
from nilm_models.answers import read_answers
from nilm_models.disaggregation.engine import hours
from nilm_models.disaggregation.engine.circuits import without_corrected
from nilm_models.disaggregation.engine.columns import as_time, merged
from nilm_models.disaggregation.engine.days import REACH_DAYS, days_of, days_touched
from nilm_models.disaggregation.engine.naming import LOAD, LoadNumberer, ModelNamer, Namer
from nilm_models.disaggregation.tables import LAKE_COLUMNS, as_table
from nilm_models.health import checked_measurements

if TYPE_CHECKING:
    from nilm_models.model import Model

# Raise this whenever the same measurements would give other tables: every site is then worked out afresh.
METHOD_VERSION = 1

_INTERVAL_S = 60


@dataclass
class SiteUpdate:
    site: str | None
    days: int = 0
    events: int = 0
    lost_names_of: str | None = None  # the model that had named what is now numbered
    overlapping: set[str | None] = field(default_factory=set)
    undated: list[str] = field(default_factory=list)
    failure: str | None = None


class _State(NamedTuple):
    """What a site's tables were worked out with, and their files."""

    method_version: int
    model_version: str | None
    answers_version: str | None
    files: list[str]
    loads: np.ndarray


def update_site(lake: Lake, model: "Model | None", task: tuple[str | None, list[Span]]) -> SiteUpdate:
    """`task` is the site, and the spans in which its mains has changed."""
    site, spans = task
    update = SiteUpdate(site)
    try:
        _update(lake, model, days_to_redo(spans), update)
        if any(span.start is None for span in spans):
            undated = lake.measurements(site, columns=["recording"], undated=True)
            update.undated = undated["recording"].unique().to_pylist()
    except InputError as error:  # one damaged file must not stop the other sites
        update.failure = str(error)
    return update


def is_current(storage: Storage, site: str | None, model_version: str | None) -> bool:
    """Whether the site's tables are whole, and were named by this model and the site's present answers."""
    versions = model_version, read_answers(storage, site).version
    return _is_current(_read_state(storage, site), versions, _files(storage, site))


def days_to_redo(spans: Iterable[Span]) -> list[range]:
    """The days, counted from 1970, that changes in these spans can reach."""
    touched = (
        days_touched(it.start.timestamp(), it.stop.timestamp()) for it in spans if it.start and it.stop
    )
    return _union(range(days.start - REACH_DAYS, days.stop + REACH_DAYS) for days in touched)


def _is_current(state: _State | None, versions: tuple[str | None, str | None], files: list[str]) -> bool:
    return state is not None and state[:4] == (METHOD_VERSION, *versions, files)


def _update(lake: Lake, model: "Model | None", todo: list[range], update: SiteUpdate) -> None:
    storage, site, answers = lake.storage, update.site, read_answers(lake.storage, update.site)
    versions = None if model is None else model.version, answers.version
    state, files = _read_state(storage, site), _files(storage, site)
    update.lost_names_of = state.model_version if state and model is None else None
    state = state if _is_current(state, versions, files) else None
    if state and not todo:
        return
    storage.remove(_state_file(site))
    if state is None:
        todo = _whole_months(_recorded_days(lake, site))
        for name in set(files).difference(*(_files(storage, site, days) for days in todo)):
            storage.remove(name)

    loads = state.loads if state else np.zeros(0, LOAD)
    namer = LoadNumberer(answers) if model is None else ModelNamer(model, answers)
    while todo:
        days = todo.pop(0)
        namer.loads = loads[loads["first_s"] < days.start * DAY_S]
        for month in _by_month(days):
            _work_out(lake, namer, month, update)
        if namer.loads.tobytes() != loads[loads["first_s"] < days.stop * DAY_S].tobytes():
            # Later switchings may be of a load that is new or gone, so they are numbered again.
            todo, loads = _union([*todo, *_recorded_days(lake, site, days.stop)]), namer.loads
    if files := _files(storage, site):
        _write_state(storage, site, _State(METHOD_VERSION, *versions, files, loads))


def _work_out(lake: Lake, namer: Namer, days: range, update: SiteUpdate) -> None:
    first, stop = (as_time(day * DAY_S) for day in (days.start - REACH_DAYS, days.stop + REACH_DAYS))
    read = hours.read_hours(partial(checked_measurements, lake, update.site, first, stop))
    current = without_corrected(read, lambda hour: _arrivals(lake)[hour.row.recording_key])
    found = list(days_of(current, namer, interval_s=_INTERVAL_S, min_step_w=MIN_STEP_W, only=days))
    for name, types in LAKE_COLUMNS.items():
        table = pa.schema(types).empty_table()
        if found:
            columns = merged([getattr(day, name) for day in found])
            table = as_table(columns, types, site=update.site, model_version=namer.version)
        replace_span(
            lake.storage, name, update.site, table, as_time(days.start * DAY_S), as_time(days.stop * DAY_S)
        )
    update.days += len(found)
    update.events += sum(len(day.events["time"]) for day in found)
    update.overlapping.update(*(day.beside for day in found))


@lru_cache(maxsize=1)
def _arrivals(lake: Lake) -> dict[str | None, float]:
    """When each recording was ingested. It is read only if some circuit was delivered twice."""
    recordings = lake.recordings()
    return dict(
        zip(recordings["recording_key"], (at.timestamp() for at in recordings["ingested_at"]), strict=True)
    )


def _recorded_days(lake: Lake, site: str | None, first: int | None = None) -> list[range]:
    """The days, from `first` on, in which the site has mains."""
    start = None if first is None else as_time(first * DAY_S)
    rows = checked_measurements(lake, site, start, None, columns=["start", "stop"])
    rows = rows.filter(pc.is_valid(rows["start"]))
    starts_s, stops_s = (rows[name].cast(pa.int64()).to_numpy() / 1e6 for name in ("start", "stop"))
    touched = set(map(days_touched, starts_s.tolist(), stops_s.tolist()))
    return _union(days if first is None else range(max(days.start, first), days.stop) for days in touched)


def _union(spans: Iterable[range]) -> list[range]:
    return [range(*span) for span in union((days.start, days.stop) for days in spans if days)]


def _month_start(day: int, later: int = 0) -> int:
    month = np.datetime64(day, "D").astype("datetime64[M]") + later
    return int(month.astype("datetime64[D]").astype(int))


def _whole_months(spans: Sequence[range]) -> list[range]:
    return _union(range(_month_start(days.start), _month_start(days[-1], later=1)) for days in spans)


def _by_month(days: range) -> Iterator[range]:
    """A month's measurements fit in memory, and each table has a file for it."""
    while days:
        count = _month_start(days.start, later=1) - days.start
        yield days[:count]
        days = days[count:]


def _files(storage: Storage, site: str | None, days: range | None = None) -> list[str]:
    span = [as_time(day * DAY_S) for day in (days.start, days.stop)] if days else []
    return [name for table in LAKE_COLUMNS for name in month_files(storage, table, site, *span)]


def _state_file(site: str | None) -> str:
    return f"{site_folder(site)}/state-energy.parquet"


def _read_state(storage: Storage, site: str | None) -> _State | None:
    try:
        [row] = read_table(storage, _state_file(site)).to_pylist()
    except (FileNotFoundError, InputError):
        return None
    loads = np.frombuffer(row["loads"] if row["method_version"] == METHOD_VERSION else b"", LOAD)
    return _State(**dict.fromkeys(_State._fields) | row | {"loads": loads})


def _write_state(storage: Storage, site: str | None, state: _State) -> None:
    row = state._asdict() | {"loads": state.loads.tobytes()}
    write_table(storage, _state_file(site), pa.Table.from_pylist([row]))
