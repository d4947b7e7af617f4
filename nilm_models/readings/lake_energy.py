"""Bring a site's energy in the lake up to date with its stored readings.

Its state is written last, and holds a stamp of each file. So a killed run, a repair and a waveform sensor's
work all show as files that differ, and what depends on those is worked out again.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nilm_etl.homes import Home
from nilm_etl.lake import meter_readings
from nilm_etl.lake.meter_readings import is_of_readings, spells_us, with_energy_of_readings
from nilm_etl.lake.site_tables import month_files, read_site, replace_span, site_folder, site_key
from nilm_etl.parsing.dates import DAY_S
from nilm_models.disaggregation.engine.columns import as_time
from nilm_models.disaggregation.lake_days import by_month, joined
from nilm_models.disaggregation.results import ALWAYS_ON
from nilm_models.disaggregation.tables import LAKE_COLUMNS
from nilm_models.health.corrections import SpanS, read_corrections
from nilm_models.health.meter import MeterHistory
from nilm_models.model.readings import ReadingsModel
from nilm_models.readings.energy_rows import energy_table
from nilm_models.readings.splitting import split_power

# Raise this whenever the same readings and model would give other rows: every site is then worked out afresh.
METHOD_VERSION = 2

_COARSE_S, _COARSE_MONTHS = 50, 4  # of readings so far apart, so many months are held at once
_SCHEMA = pa.schema(LAKE_COLUMNS["energy"])


class EnergyState(NamedTuple):
    made_with: str
    readings: dict[str, str]
    energy: dict[str, str]

    @classmethod
    def now(cls, history: MeterHistory, model: ReadingsModel) -> "EnergyState":
        folders = meter_readings.folder_of(history.site), f"energy/{site_key(history.site)}"
        stamps = map(history.storage.stamps, folders)
        files = ({name: it for name, it in each.items() if name.endswith(".parquet")} for each in stamps)
        made_with = [str(METHOD_VERSION), model.version, *(it.id for it in history.corrections)]
        return cls(" ".join(made_with), *files)


def save_state(history: MeterHistory, model: ReadingsModel) -> None:
    state = EnergyState.now(history, model)
    history.storage.write(_state_file(history.site), json.dumps(state._asdict()).encode())


def outdated_days(history: MeterHistory, model: ReadingsModel) -> list[range] | None:
    """Counted from 1970. None stands for all."""
    try:
        saved = EnergyState(**json.loads(history.storage.read(_state_file(history.site))))
    except (FileNotFoundError, ValueError, TypeError):
        return None
    now = EnergyState.now(history, model)
    if saved[:2] != now[:2]:
        return None
    differing = {name for name, _ in saved.energy.items() ^ now.energy.items()}
    return [_days_of(_month_of(name)) for name in differing]


def update_energy(
    history: MeterHistory, model: ReadingsModel, outdated: list[range] | None, changed_s: Sequence[SpanS]
) -> tuple[int, list[str]]:
    """Returns how many days were worked out, and sentences on what could not be seen in them."""
    storage, site = history.storage, history.site
    if outdated is None:  # a month's last reading may run into the next
        outdated = [range(it.start, it.stop + 1) for it in map(_days_of, history.months())]
        outdated += map(_days_of, _months_left(history))
    before_s, after_s = np.max([model.context_s(it) for it in (*model.appliances, DAY_S)], axis=0)
    reached = [
        range(int((first_s - after_s) // DAY_S), int((last_s + before_s) // DAY_S) + 1)
        for first_s, last_s in changed_s
    ]
    due = joined([*outdated, *reached])
    count, notes = 0, dict[str, None]()
    for days, readings in (it for span in due for it in _pieces(history, span, before_s, after_s)):
        tables = [_SCHEMA.empty_table()]
        for own_days, interval_s in _days_by_interval(readings, days, model):
            split = split_power(model, _as_home(site, readings, interval_s))
            tables.append(_lake_rows(split, own_days, interval_s, model.version or None))
            count, notes = count + len(own_days), notes | dict.fromkeys(split.notes)
        start, stop = as_time(days.start * DAY_S), as_time(days.stop * DAY_S)
        stored = read_site(storage, "energy", site, start, stop) or _SCHEMA.empty_table()
        rows = with_energy_of_readings(stored.filter(~is_of_readings(stored)), pa.concat_tables(tables))
        if not rows.equals(stored):
            replace_span(storage, "energy", site, rows, start, stop)
    return count, list(notes)


def _pieces(
    history: MeterHistory, days: range, before_s: float, after_s: float
) -> Iterator[tuple[range, pa.Table]]:
    """Some months at a time, each with the readings that bear on them.

    The weeks before a piece are worked out with it, so pieces are long where readings are few.
    """
    months, count = list(by_month(days)), 1
    while months:
        piece, months = range(months[0].start, months[:count][-1].stop), months[count:]
        readings = history.read(piece.start * DAY_S - before_s, piece.stop * DAY_S + after_s)
        yield piece, readings
        is_coarse = len(readings) and readings["interval_s"].to_numpy().min() >= _COARSE_S
        count = _COARSE_MONTHS if is_coarse else 1


def _days_by_interval(
    readings: pa.Table, days: range, model: ReadingsModel
) -> Iterator[tuple[np.ndarray, float]]:
    """Meters are exchanged. A day goes to the members that its coarsest readings can serve."""
    starts_us, stops_us = spells_us(readings)
    coarsest_s = np.zeros(len(days))
    for at_us in (starts_us, stops_us - 1):
        day = at_us // (DAY_S * 10**6) - days.start
        own = (day >= 0) & (day < len(days))
        np.maximum.at(coarsest_s, day[own], readings["interval_s"].to_numpy()[own].astype(float))
    read = np.flatnonzero(coarsest_s)
    served_s = np.array([getattr(model.resolution_for(it), "interval_s", it) for it in coarsest_s[read]])
    for interval_s in np.unique(served_s):
        own = read[served_s == interval_s]
        yield days.start + own, float(coarsest_s[own].max())


def _as_home(site: str, readings: pa.Table, interval_s: float) -> Home:
    starts_us, stops_us = spells_us(readings)
    time, duration_s = starts_us.view("M8[us]").astype("M8[ns]"), (stops_us - starts_us) / 1e6
    return Home(site, time, interval_s, readings["power_w"].to_numpy(), duration_s=duration_s)


def _lake_rows(split: Home, days: np.ndarray, interval_s: float, version: str | None) -> pa.Table:
    """As for a waveform sensor, an appliance that drew nothing has no row."""
    wanted = np.isin(split.start_s // DAY_S, days)
    parts = {name: watts[wanted] for name, watts in split.appliances_w.items()}
    rows = energy_table(
        Home(split.site, split.time[wanted], 60, split.mains_w[wanted], parts, split.duration_s[wanted])
    )
    is_floor = np.resize([name == ALWAYS_ON for name in parts], len(rows))
    rows = rows.filter(is_floor | (rows["energy_wh"].to_numpy() != 0))
    constants = {"trusted": True, "model_version": version, "reading_interval_s": interval_s}
    for name, value in constants.items():
        rows = rows.append_column(name, pa.repeat(pa.scalar(value, _SCHEMA.field(name).type), len(rows)))
    return rows.select(_SCHEMA.names)


def _months_left(history: MeterHistory) -> list[np.datetime64]:
    """Those that may hold energy which a shift, or the undoing of one, has moved away."""
    if not any(it.action == "shift" for it in read_corrections(history.storage, history.site)):
        return []
    return [_month_of(name) for name in month_files(history.storage, "energy", history.site)]


def _month_of(file: str) -> np.datetime64:
    return np.datetime64(PurePosixPath(file).stem)


def _days_of(month: np.datetime64) -> range:
    return range(*(month + np.arange(2)).astype("M8[D]").astype(int).tolist())


def _state_file(site: str) -> str:
    return f"{site_folder(site)}/{meter_readings.STATE}"
