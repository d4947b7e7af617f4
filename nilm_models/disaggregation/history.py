"""Bring one site's energy, events and runs in the lake up to date.

The site's state is removed before its tables are touched, and written after. A site without one is worked
out afresh, so a run that was killed at any moment is mended by the next.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import starmap
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake import Lake
from nilm_etl.lake.meter_readings import is_of_readings, months_of, with_energy_of_readings
from nilm_etl.lake.pending import Span
from nilm_etl.lake.site_tables import (
    month_files,
    read_site,
    read_table,
    replace_span,
    write_table,
)
from nilm_etl.parsing.dates import DAY_S
from nilm_models.answers import read_answers
from nilm_models.answers.awaiting import energy_state_file
from nilm_models.disaggregation.answered import followed_answers
from nilm_models.disaggregation.engine.columns import as_time, merged
from nilm_models.disaggregation.engine.days import REACH_DAYS, days_touched
from nilm_models.disaggregation.engine.naming import LOAD, LoadNumberer, ModelNamer, Namer
from nilm_models.disaggregation.lake_days import by_month, joined, month_start, recorded_days, site_days
from nilm_models.disaggregation.lost import LostMains
from nilm_models.disaggregation.tables import LAKE_COLUMNS, as_table

if TYPE_CHECKING:
    from nilm_models.model import Model

# Raise this whenever the same measurements would give other tables: every site is then worked out afresh.
METHOD_VERSION = 3


@dataclass
class SiteUpdate:
    site: str | None
    days: int = 0
    events: int = 0
    lost_names_of: str | None = None  # the model that had named what is now numbered
    lost_minutes: int = 0  # that keep their rows, as their measurements are lost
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


def numbered_loads(storage: Storage, site: str | None, before_day: int) -> np.ndarray:
    """Those that the site's tables had by then, so that a namer gives them the same numbers."""
    loads = state.loads if (state := _read_state(storage, site)) else np.zeros(0, LOAD)
    return loads[loads["first_s"] < before_day * DAY_S]


def days_to_redo(spans: Iterable[Span]) -> list[range]:
    """The days, counted from 1970, that changes in these spans can reach."""
    touched = (
        days_touched(it.start.timestamp(), it.stop.timestamp()) for it in spans if it.start and it.stop
    )
    return joined(range(days.start - REACH_DAYS, days.stop + REACH_DAYS) for days in touched)


def _is_current(state: _State | None, versions: tuple[str | None, str | None], files: list[str]) -> bool:
    return state is not None and state[:4] == (METHOD_VERSION, *versions, files)


def _update(lake: Lake, model: "Model | None", todo: list[range], update: SiteUpdate) -> None:
    storage, site, answers = lake.storage, update.site, followed_answers(lake, update.site, todo)
    versions = None if model is None else model.version, answers.version
    state, files = _read_state(storage, site), _files(storage, site)
    update.lost_names_of = state.model_version if state and model is None else None
    state = state if _is_current(state, versions, files) else None
    if state and not todo:
        return
    storage.remove(energy_state_file(site))
    lost = LostMains(lake, site)
    update.lost_minutes = round(sum(stop_s - start_s for start_s, stop_s in lost.spans_s) / 60)
    if state is None:
        todo = _whole_months([*recorded_days(lake, site), *starmap(days_touched, lost.spans_s)])
        for name in set(files).difference(*(_files(storage, site, days) for days in todo)):
            _clear(storage, name)

    loads = state.loads if state else np.zeros(0, LOAD)
    namer = LoadNumberer(answers) if model is None else ModelNamer(model, answers)
    while todo:
        days = todo.pop(0)
        namer.loads = loads[loads["first_s"] < days.start * DAY_S]
        for month in by_month(days):
            _work_out(lake, namer, month, lost, update)
        if namer.loads.tobytes() != loads[loads["first_s"] < days.stop * DAY_S].tobytes():
            # Later switchings may be of a load that is new or gone, so they are numbered again.
            todo, loads = joined([*todo, *recorded_days(lake, site, days.stop)]), namer.loads
    if files := _files(storage, site):
        _write_state(storage, site, _State(METHOD_VERSION, *versions, files, loads))


def _work_out(lake: Lake, namer: Namer, days: range, lost: LostMains, update: SiteUpdate) -> None:
    found = site_days(lake, update.site, namer, days)
    span = as_time(days.start * DAY_S), as_time(days.stop * DAY_S)
    for name, types in LAKE_COLUMNS.items():
        table = pa.schema(types).empty_table()
        if found:
            columns = merged([getattr(day, name) for day in found])
            table = as_table(
                columns, types, site=update.site, model_version=namer.version, reading_interval_s=None
            )
        table = lost.with_stored(name, table, *span)
        if name == "energy" and months_of(lake.storage, update.site):
            table = with_energy_of_readings(table, read_site(lake.storage, name, update.site, *span))
        replace_span(lake.storage, name, update.site, table, *span)
    update.days += len(found)
    update.events += sum(len(day.events["time"]) for day in found)
    update.overlapping.update(*(day.beside for day in found))


def _clear(storage: Storage, name: str) -> None:
    """The energy that came of a meter's readings is not ours to remove."""
    with suppress(InputError):
        rows = read_table(storage, name)
        if (kept := is_of_readings(rows)).any():
            write_table(storage, name, rows.filter(kept))
            return
    storage.remove(name)


def _whole_months(spans: Sequence[range]) -> list[range]:
    return joined(range(month_start(days.start), month_start(days[-1], later=1)) for days in spans)


def _files(storage: Storage, site: str | None, days: range | None = None) -> list[str]:
    span = [as_time(day * DAY_S) for day in (days.start, days.stop)] if days else []
    return [name for table in LAKE_COLUMNS for name in month_files(storage, table, site, *span)]


def _read_state(storage: Storage, site: str | None) -> _State | None:
    try:
        [row] = read_table(storage, energy_state_file(site)).to_pylist()
    except (FileNotFoundError, InputError):
        return None
    loads = np.frombuffer(row["loads"] if row["method_version"] == METHOD_VERSION else b"", LOAD)
    return _State(**dict.fromkeys(_State._fields) | row | {"loads": loads})


def _write_state(storage: Storage, site: str | None, state: _State) -> None:
    row = state._asdict() | {"loads": state.loads.tobytes()}
    write_table(storage, energy_state_file(site), pa.Table.from_pylist([row]))
