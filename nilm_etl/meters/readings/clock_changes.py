"""Which moment a wall-clock time means, across the changes of spring and autumn."""

import numpy as np
import pandas as pd

from nilm_etl.meters.readings.steps import longest_hold_s, usual_step
from nilm_etl.parsing.date_columns import Stamps
from nilm_etl.parsing.dates import HOUR_S

SECOND, HOUR, DAY = np.timedelta64(1, "s"), np.timedelta64(1, "h"), np.timedelta64(1, "D")
_MOST_OUT_OF_ORDER = 0.1  # of the rows. With more, the file's order says nothing of the clocks
# One zone for each set of dates and hours at which clocks change.
_ZONES = (
    *("America/New_York", "America/Mexico_City", "America/Santiago", "America/Sao_Paulo"),
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki", "Asia/Jerusalem", "Africa/Cairo"),
    *("Australia/Sydney", "Pacific/Auckland"),
)


def count_since_1970(clock: np.ndarray, unit: np.timedelta64) -> np.ndarray:
    """In whole units, such as days. It is many times as fast as a change of type."""
    return clock.astype("M8[us]", copy=False).view(np.int64) // (unit // np.timedelta64(1, "us"))


def place(stamps: Stamps, values: np.ndarray, timezone: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The moment and the wall-clock time of each row of one series. Both are NaT if the zone skips it.

    With no zone and no offsets, a moment is the wall-clock time, and a microsecond more in a repeated hour.
    """
    if stamps.offset is not None:
        moments = stamps.clock - stamps.offset
    else:
        repeated = _second_time_round(stamps.clock, values, timezone)
        if timezone is None:
            return stamps.clock + repeated.astype("m8[us]"), stamps.clock
        moments = localise(stamps.clock, repeated, timezone)
    if timezone is None:
        return moments, stamps.clock
    return moments, pd.DatetimeIndex(moments, tz="UTC").tz_convert(timezone).tz_localize(None).to_numpy()


def may_come_twice(clock: np.ndarray, timezone: str | None) -> np.ndarray:
    """Which times autumn repeats. One may label the end of its interval, so the second before counts too."""
    zones = (timezone,) if timezone else _ZONES
    return np.any([_is_ambiguous(clock - lag, zone) for zone in zones for lag in (0 * SECOND, SECOND)], 0)


def _is_ambiguous(clock: np.ndarray, zone: str) -> np.ndarray:
    return pd.DatetimeIndex(clock).tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()


def _second_time_round(clock: np.ndarray, values: np.ndarray, timezone: str | None) -> np.ndarray:
    """Which rows repeat a time because the clocks went back, as opposed to being duplicates."""
    if (np.diff(clock) > 0 * SECOND).all():
        return np.zeros(len(clock), bool)
    onwards = slice(None, None, -1 if clock[0] > clock[-1] else 1)
    repeated = _after_setting_back(clock[onwards], timezone)[onwards]
    times, counts = np.unique(clock, return_counts=True)
    twice = times[counts > 1]
    for time in twice[may_come_twice(twice, timezone)] if len(twice) else ():
        rows = np.flatnonzero(clock == time)[onwards]
        copies = np.median(counts[np.abs(times - time) <= 3 * HOUR])
        if len(rows) >= 2 * copies:
            differs = (np.nan_to_num(values[rows]) != np.nan_to_num(values[rows[0]])).any(axis=1)
            repeated[rows[differs] if differs.any() else rows[-1]] = True
    return repeated


def _after_setting_back(clock: np.ndarray, timezone: str | None) -> np.ndarray:
    """The rest of autumn's hour, from where the times jump back in it. Uneven times show it only so."""
    repeated, steps = np.zeros(len(clock), bool), np.diff(clock) / SECOND
    jumps = np.flatnonzero(steps < 0)
    if not 0 < len(jumps) <= max(_MOST_OUT_OF_ORDER * len(clock), 1):
        return repeated
    hours = clock.astype("M8[h]")
    # Two rows that only swapped places would have most of an hour between them.
    is_step = steps[jumps] + HOUR_S <= max(longest_hold_s(steps[steps > 0]), HOUR_S / 2)
    jumps = jumps[is_step & (hours[jumps] == hours[jumps + 1])]
    for jump in jumps[may_come_twice(hours[jumps] + np.timedelta64(30, "m"), timezone)] if len(jumps) else ():
        repeated[jump + 1 :] |= np.logical_and.accumulate(hours[jump + 1 :] == hours[jump])
    return repeated


def localise(clock: np.ndarray, repeated: np.ndarray, zone: str) -> np.ndarray:
    lag = np.zeros(len(clock), "m8[s]")
    twice = np.isin(clock, clock[repeated])
    lag[twice] = np.where(_is_ambiguous(clock[twice], zone), 0, 1)
    local = pd.DatetimeIndex(clock - lag)
    moments = local.tz_localize(zone, ambiguous=~repeated, nonexistent=pd.Timedelta(HOUR))
    moments = moments.tz_convert(None).to_numpy("M8[us]") + lag
    # Some exports call the hour after the spring change 02:00 and leave out 03:00; others have both.
    skipped = local.tz_localize(zone, ambiguous=~repeated, nonexistent="NaT").isna()
    moments[skipped & np.isin(moments, moments[~skipped])] = np.datetime64("NaT")
    return moments


def numbered_intervals(days: np.ndarray, before: np.ndarray, a_day: int, timezone: str | None) -> np.ndarray:
    """The wall-clock start of each day's interval that has `before` others before it.

    Where a day has an hour's intervals more or fewer than `a_day`, and the clocks change, they count on.
    """
    step = np.timedelta64(DAY, "us") // a_day
    since_midnight = before * step
    clock = days + since_midnight
    lengths = (pd.Series(before).groupby(days).max() + 1) * step
    for day, length in lengths[(lengths - DAY).abs() == HOUR].items():
        for zone in (timezone,) if timezone else _ZONES:
            start, stop = (it.tz_localize(zone, True, "shift_forward") for it in (day, day + DAY))
            if stop - start == length:
                rows = days == day
                clock[rows] = (start + pd.TimedeltaIndex(since_midnight[rows])).tz_localize(None)
                break
    return clock


def elapsed(moments: np.ndarray, clock: np.ndarray, zone: str | None) -> np.ndarray:
    """Times that run evenly through the clock changes, also for readings that have no zone."""
    if zone is not None:
        return moments
    even, again = clock.copy(), moments != clock
    for day in np.unique((clock[again] + 3 * HOUR).astype("M8[D]")):  # some clocks go back at midnight
        that_night = again & ((clock + 3 * HOUR).astype("M8[D]") == day)
        last = pd.Timestamp(clock[that_night].max())
        even[that_night | ((clock > last) & (clock >= last.ceil("h")))] += HOUR
    steps = np.diff(clock)
    jumps = np.flatnonzero((steps > HOUR) & (steps <= 2 * HOUR))
    if len(jumps):  # spring's hour lies within what would be an ordinary step without it
        rest, usual = steps[jumps] - HOUR, usual_step(clock)
        longest = longest_hold_s(steps / SECOND) if (steps % max(usual, SECOND)).any() else usual / SECOND
        jumps = jumps[(rest / SECOND <= longest) & (usual <= HOUR)]
    for jump in jumps[_is_skipped(clock[jumps + 1] - HOUR)] if len(jumps) else ():
        even[jump + 1 :] -= HOUR
    return even


def _is_skipped(clock: np.ndarray) -> np.ndarray:
    local, first = pd.DatetimeIndex(clock), np.ones(len(clock), bool)
    return np.any([local.tz_localize(zone, ambiguous=first, nonexistent="NaT").isna() for zone in _ZONES], 0)
