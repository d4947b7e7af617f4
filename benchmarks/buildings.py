"""Simulated buildings that never change, with the noise of real ones, and a change to plant in them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from nilm_etl.meters import Readings
from nilm_models.patterns.meter.analysis import MeterJob, MeterResult, analyse_meter
from nilm_models.patterns.meter.settings import PatternSettings
from nilm_models.patterns.report.findings import dated_transitions

# The days of the week on which each kind of building is in use, from Monday.
OPEN_DAYS = {"office": 5, "shop": 6, "factory": 5, "home": 7, "plant room": 7}
# Loads that keep a schedule or a level. The others vary by more than 15% from month to month by chance.
REGULAR = ("scheduled", "flat", "cycling")
_MIXES = {
    "office": ("scheduled", "scheduled", "scheduled", "flat", "weather", "occasional", "idle"),
    "shop": ("scheduled", "scheduled", "cycling", "weather", "flat"),
    "factory": ("scheduled", "scheduled", "flat", "occasional", "cycling"),
    "home": ("cycling", "scheduled", "occasional", "occasional", "weather", "idle"),
    "plant room": ("flat", "flat", "flat", "cycling", "weather", "idle"),
}


@dataclass(frozen=True)
class Planted:
    readings: pd.DataFrame
    load: str
    day: pd.Timestamp


def unchanging_building(seed: int, days: int = 365) -> pd.DataFrame:
    """`Time` and 1 to 10 loads in kW, every 15, 30 or 60 minutes, from any day.

    It has spells of weather but no seasons, since a season is a change in the readings. Some buildings
    close on holidays, lose readings for days on end, or have one meter for everything.
    """
    random = np.random.default_rng(seed)
    kind, minutes = random.choice(list(OPEN_DAYS)), random.choice([15, 30, 60, 60])
    start = pd.Timestamp("2022-01-01") + pd.Timedelta(days=int(random.integers(365)))
    times = pd.date_range(start, periods=days * 1440 // minutes, freq=f"{minutes}min")
    day, hour = np.asarray((times - start).days), np.asarray(times.hour + times.minute / 60)
    in_use = np.asarray(times.day_of_week < OPEN_DAYS[kind])
    if kind != "plant room" and random.random() < 0.6:
        holiday = random.random(days) < 10 / 365
        holiday[(away := random.integers(days)) : away + random.integers(0, 8)] = True
        in_use = in_use & ~holiday[day]
    mix = _MIXES[kind]
    kinds = [mix[0], *random.choice(mix, random.integers(0, 10))]
    loads = {
        f"{each.capitalize()} {number} (kW)": _load(random, each, day, hour, in_use, minutes)
        for number, each in enumerate(kinds, start=1)
    }
    table = pd.DataFrame({"Time": times, **loads}).round(dict.fromkeys(loads, random.choice([2, 3])))
    if random.random() < 0.3:
        gap = random.integers(days)
        table.loc[(day >= gap) & (day < gap + random.integers(1, 25)), random.choice(list(loads))] = np.nan
    return table[random.random(len(table)) >= random.choice([0, 0, 0.01])].reset_index(drop=True)


def changed_building(seed: int, days: int = 365, *, on_the_first: bool = True) -> Planted:
    """Such a building, in which one regular load rises or falls by 15% for good, after six weeks or more."""
    table, random = unchanging_building(seed, days), np.random.default_rng([seed, 1])
    load = random.choice([name for name in table if name.lower().startswith(REGULAR)])
    dates = pd.date_range(table["Time"].iloc[0].normalize(), periods=days)[42:-42]
    day = random.choice(list(dates[dates.day == 1] if on_the_first else dates))
    table.loc[table["Time"] >= day, load] *= random.choice([0.85, 1.15])
    return Planted(table, str(load), day)


def _wander(random: np.random.Generator, count: int, memory: float) -> np.ndarray:
    """Noise of unit variance, each value of which keeps `memory` of the last."""
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=count + 200))[200:]


def _load(
    random: np.random.Generator,
    kind: str,
    day: np.ndarray,
    hour: np.ndarray,
    in_use: np.ndarray,
    minutes: int,
) -> np.ndarray:
    count, days, size = len(day), day[-1] + 1, np.exp(random.uniform(np.log(1), np.log(30)))
    if kind == "idle":
        return 0.01 * random.integers(0, 2, count)
    if kind == "occasional":
        used = (random.random(days) < random.uniform(0.05, 0.9))[day] & in_use
        since = hour - random.normal(random.uniform(8, 19), 2, days)[day]
        return size * used * ((since >= 0) & (since < random.lognormal(0.6, 0.5, days)[day]))
    if kind == "weather":
        outdoors = _wander(random, days, random.uniform(0.5, 0.85))[day] + 0.5 * np.cos(hour * np.pi / 12)
        shape = 0.05 + 0.3 * np.maximum(outdoors + random.uniform(0, 2), 0)
    elif kind == "cycling":
        turns = np.cumsum(random.gamma(8, 1 / 8, count + 1)) * minutes / random.uniform(40, 200)
        duty = random.uniform(0.35, 0.7)
        on = turns // 1 * duty + np.minimum(turns % 1, duty)  # a meter averages over its interval
        shape = 0.1 + np.diff(on) / np.diff(turns)
    elif kind == "scheduled":
        opens, closes, edge = random.uniform(5, 10), random.uniform(15, 22), random.choice([0.01, 0.5, 1.5])
        late = random.normal(0, random.uniform(0, 0.4), days)[day]
        busy = (np.tanh((hour - opens) / edge) - np.tanh((hour - closes - late) / edge)) / 2
        shape = random.uniform(0.05, 0.6) + busy * in_use
    else:
        shape = np.ones(count)
    by_reading = random.uniform(0.01, 0.15) * _wander(random, count, random.choice([0, 0.5, 0.8]))
    by_day = random.uniform(0, 0.04) * _wander(random, days, random.choice([0, 0, 0.5]))[day]
    return size * shape * np.exp(by_reading + by_day)


def analysed(readings: pd.DataFrame, **settings: str) -> MeterResult:
    """What `nilm patterns` finds in such readings, without the files on either side."""
    times, loads = readings["Time"].to_numpy("M8[us]"), readings.drop(columns="Time")
    source = Readings("meter", times, times, None, tuple(loads), loads.to_numpy())
    result = analyse_meter(MeterJob("meter", source, PatternSettings(columns=tuple(loads), **settings)))
    assert isinstance(result, MeterResult), result
    return result


def months_late(planted: Planted, result: MeterResult) -> int | None:
    """After how many months the first transition names the planted load; None if it names another first."""
    for dated in dated_transitions(result):
        if (late := (pd.Period(dated.period) - planted.day.to_period("M")).n) >= 0:
            named = [result.loads.names[change.load] for change in dated.changes[:1]]
            return late if named == [planted.load] else None
    return None


def days_off(planted: Planted, result: MeterResult) -> int | None:
    """How far the ranking's lasting step is from the planted day; None if it names another load, or none."""
    step = result.main_step
    if step is None or result.loads.names[(step.causes or [0])[0]] != planted.load:
        return None
    return abs((pd.Timestamp(step.day) - planted.day).days)
