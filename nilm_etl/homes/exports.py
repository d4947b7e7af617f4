"""A meter export's readings as a home: which column is the mains, which are appliances, and their watts."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.homes.home import Home
from nilm_etl.homes.series import MeterPower, usual_interval_s
from nilm_etl.meters import OFFSETS, Loads, Readings, choose_loads
from nilm_etl.meters.loads.columns import stated_unit
from nilm_etl.meters.loads.export import export_beside
from nilm_etl.meters.readings.intervals import spacing
from nilm_etl.meters.vocabulary import terms
from nilm_etl.meters.vocabulary.names import is_plain, unit_of
from nilm_etl.parsing.units import read_unit

# With a column of this name, those that name no unit are in watts.
_MAINS = re.compile(r"\b(?:mains|aggregate)\b")
# A home's peak lies within these. Outside them, a unit that was assumed is wrong.
_LEAST_PEAK_W, _MOST_PEAK_W, _PEAK = 30, 100_000, 0.999
_CHANGING_OFFSET = "The offset from UTC changes, so days are those of UTC. For local days, give --timezone."
_REPEATED_HOUR = (
    "The times name no zone, so the hour that autumn repeats holds the energy of both. Give --timezone."
)
_WIDE_BRACKETS = str.maketrans("（）", "()")
_UNIT_AT_END = re.compile(r"[\s_-]*(?:[(\[][^()\[\]]*[)\]]|(?<=[\s_-])\w+)\s*$")


def home_of(site: str, readings: Readings) -> Home:
    loads = [name for name in readings.names if not readings.why_no_load(name)]
    whole = [name for name in loads if is_plain(name) and terms.says(name, terms.WHOLE_SITE)]
    is_assumed = not readings.usual_unit and not any(stated_unit(readings, name) for name in whole or loads)
    if in_watts := is_assumed and any(terms.says(name, _MAINS) for name in whole):
        readings = replace(readings, usual_unit="W")
    try:
        home = _from_power(site, readings, whole, loads) or _from_loads(site, readings)
    except InputError as error:
        raise InputError(f"{site}: {error}") from None
    peak_w = float(np.quantile(np.abs(home.mains_w), _PEAK))
    # An empty home draws a few watts too, but kilowatts would have decimals.
    may_be_kilowatts = in_watts and peak_w < _LEAST_PEAK_W and (home.mains_w % 1).any()
    if may_be_kilowatts or (is_assumed and peak_w > _MOST_PEAK_W):
        raise InputError(
            f"{site} names no unit, and in the usual one its peak would be {peak_w:,.4g} W, which is no "
            "home's. Give --unit"
        )
    return _with_clock(home, readings)


def _with_clock(home: Home, readings: Readings) -> Home:
    offsets_min = np.round((readings.clock - readings.moments) / np.timedelta64(1, "m")).astype(int)
    if readings.zone == OFFSETS and np.ptp(offsets_min):
        return replace(home, zone="UTC", notes=[*home.notes, _CHANGING_OFFSET])
    if readings.zone == OFFSETS:
        hours, minutes = divmod(abs(offsets_min[0]), 60)
        return replace(home, zone=f"{'-' if offsets_min[0] < 0 else '+'}{hours:02}:{minutes:02}")
    is_folded = readings.zone is None and (readings.clock != readings.moments).any()
    return replace(home, notes=[*home.notes, _REPEATED_HOUR]) if is_folded else home


def _folded(moments: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since 1970, and the values. With no zone, autumn's two hours share their times, and add up."""
    again = np.flatnonzero(np.diff(moments) == np.timedelta64(1, "us")) + 1
    if len(again):
        values, both = values.copy(), values[[again - 1, again]]
        values[again - 1] = np.where(np.isnan(both).all(axis=0), np.nan, np.nansum(both, axis=0))
        moments, values = np.delete(moments, again), np.delete(values, again, axis=0)
    return moments.astype(np.int64) / 1e6, values


def _from_power(site: str, readings: Readings, whole: list[str], loads: list[str]) -> Home | None:
    """One mains and its sub-meters, all as power, keep their own times and their gaps."""
    if len(whole) != 1 or readings.absent_is_zero or readings.ends:
        return None
    usual = read_unit(readings.usual_unit or "") or stated_unit(readings, whole[0])
    units = {name: stated_unit(readings, name) or usual for name in loads}
    factors = {name: unit.factor for name, unit in units.items() if unit and unit.quantity == "power"}
    if _repeats_uneven_hour(readings):
        return None
    start_s, values = _folded(readings.moments, readings.values)
    columns = dict(zip(readings.names, values.T, strict=True))
    if len(factors) < len(loads) or _changes_interval(start_s[~np.isnan(columns[whole[0]])]):
        return None

    def series(name: str) -> MeterPower:
        return MeterPower.of(start_s, columns[name] * factors[name])

    appliances = ((_without_unit(name), series(name)) for name in loads if not is_plain(name))
    left_out = {name: readings.why_no_load(name) for name in readings.names if name not in loads}
    return Home.of(site, series(whole[0]), appliances, zone=readings.zone, notes=_left_out_notes(left_out))


def _repeats_uneven_hour(readings: Readings) -> bool:
    """With no zone, such an hour's two runs of readings lie among each other, and not at the same times."""
    if readings.zone is not None:
        return False
    again = readings.moments != readings.clock
    return bool(again.any() and not np.isin(readings.clock[again], readings.clock[~again]).all())


def _changes_interval(start_s: np.ndarray) -> bool:
    """As against a logger that polls a little faster or slower."""
    found = spacing(start_s)
    return found.changes and found.step >= 2 * usual_interval_s(start_s)


def _from_loads(site: str, readings: Readings) -> Home:
    """Energy, registers, phases and changing intervals are as `nilm patterns` reads them."""
    loads = choose_loads(readings, most_w=_MOST_PEAK_W)
    parts = loads.weights > 0
    appliances = (
        (_without_unit(name), _power(loads, loads.values[:, at] * loads.factors[at]))
        for at, name in enumerate(loads.names)
        if not parts[at] and not is_plain(name)
    )
    mains, register_wh, notes = _whole_power(loads), loads.register_wh, loads.notes
    left_out = loads.left_out
    if sent := export_beside(readings, loads, most_w=_MOST_PEAK_W):  # the import alone would hide the loads
        sent_w = np.nan_to_num(_whole_power(sent).over(mains.start_s, mains.start_s + mains.duration_s)[0])
        mains = mains._replace(watts=mains.watts - sent_w)
        counts_wh = register_wh and sent.register_wh and np.subtract(register_wh, sent.register_wh)
        register_wh = None if counts_wh is None else tuple(counts_wh)
        notes = [f"The mains is the import less {' and '.join(map(repr, sent.names))}.", *notes]
        left_out = {name: why for name, why in left_out.items() if name not in sent.names}
    notes = _left_out_notes(left_out) + notes
    return Home.of(site, mains, appliances, zone=readings.zone, notes=notes, register_wh=register_wh)


def _whole_power(loads: Loads) -> MeterPower:
    parts = loads.weights > 0
    return _power(loads, loads.values[:, parts] @ loads.weights[parts])


def _power(loads: Loads, values: np.ndarray) -> MeterPower:
    """`values` are in the unit of the whole load."""
    interval_s, (start_s, values) = loads.interval / np.timedelta64(1, "s"), _folded(loads.moments, values)
    read = ~np.isnan(values)
    spells = np.minimum(np.diff(start_s[read], append=np.inf), interval_s)
    return MeterPower(start_s[read], spells, values[read] * loads.kwh_per_unit * 3.6e6 / interval_s)


def _without_unit(name: str) -> str:
    """As "Kettle" of "Kettle (W)" and "Kettle_kWh"."""
    name = name.translate(_WIDE_BRACKETS)
    ending = _UNIT_AT_END.search(name)
    return name[: ending.start()] if ending and ending.start() and unit_of(ending[0]) else name


def _left_out_notes(left_out: Mapping[str, str | None]) -> list[str]:
    return [f"{name!r} is left out: {why}." for name, why in left_out.items()]
