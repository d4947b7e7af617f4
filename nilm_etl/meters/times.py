"""Which columns hold the time, and which moment each row means across the clock changes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.meters.options import MeterOptions
from nilm_etl.meters.vocabulary import END, TIME, UTC, find_column, says, words
from nilm_etl.parsing.date_columns import Stamps, parse_clocks, parse_stamps
from nilm_etl.parsing.dates import CLOCK, STAMP, unix_unit

# The zone of a file that gives each time's offset from UTC but not the zone's name.
OFFSETS = "offsets"

_SECOND, _HOUR, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "h"), np.timedelta64(1, "D")
# One zone for each set of dates and hours at which clocks go back.
_CLOCK_CHANGES = (
    *("America/New_York", "America/Mexico_City", "America/Santiago", "America/Sao_Paulo"),
    *("Europe/London", "Europe/Berlin", "Europe/Helsinki", "Asia/Jerusalem", "Africa/Cairo"),
    *("Australia/Sydney", "Pacific/Auckland"),
)


class Times(NamedTuple):
    stamps: Stamps
    zone: str | None
    columns: list[str]


def find_times(table: pd.DataFrame, options: MeterOptions) -> Times:
    names = list(table)
    if options.time_column is not None:
        names = [find_column(options.time_column, names, "--time-column")]
    heads = {name: table[name].head(2000).dropna() for name in names}
    dated = [name for name in names if _holds_dates(name, heads[name], named=len(names) == 1)]
    if not dated:
        return _from_calendar_columns(table)
    name = max(
        dated, key=lambda name: (heads[name].nunique() > 1, _has_clock(heads[name]), not says(name, END))
    )
    stamps, zone = _stamps(table[name], options)
    if zone is None and says(name, UTC):
        stamps, zone = Stamps(stamps.clock, np.zeros(len(table), "m8[m]")), "UTC"
    if _at_midnight(stamps.clock) and (found := _time_of_day(table)):
        return Times(stamps._replace(clock=stamps.clock + found[1]), zone, [*dated, *found[0]])
    return Times(stamps._replace(clock=_close_days(stamps.clock)), zone, dated)


def _holds_dates(name: str, head: pd.Series, *, named: bool) -> bool:
    if head.dtype.kind == "M" or head.empty:
        return head.dtype.kind == "M" and not head.empty
    texts = head.head(50).astype(str)
    if texts.str.fullmatch(r"\d+(?:\.\d+)?").mean() < 0.5:
        return texts.str.match(STAMP).mean() >= 0.5
    serial = texts.str.fullmatch(r"(?:[3-6]\d{4}|[12]\d{9}(?:\d{3}){0,3})(?:\.\d+)?")
    is_time = named or (says(name, TIME) and len(words(name).split()) <= 3 and "data " not in words(name))
    return is_time and (serial | texts.str.match(STAMP)).mean() >= 0.5


def _has_clock(head: pd.Series) -> bool:
    return bool(head.head(50).astype(str).str.contains(":").any())


def _stamps(column: pd.Series, options: MeterOptions) -> tuple[Stamps, str | None]:
    if column.dtype.kind == "M":
        clock = column.dt.tz_localize(None).to_numpy("M8[us]")
        if column.dt.tz is None:
            return Stamps(clock, None), None
        zone = getattr(column.dt.tz, "key", "UTC" if str(column.dt.tz) == "UTC" else OFFSETS)
        return Stamps(clock, clock - column.dt.tz_convert(None).to_numpy("M8[us]")), zone
    if column.dropna().head(50).astype(str).str.match(STAMP).mean() < 0.5:
        return _from_serials(pd.to_numeric(column, errors="coerce"))
    stamps = parse_stamps(column.astype("str"), options.date_order)
    if stamps.offset is None:
        return stamps, None
    return stamps, OFFSETS if stamps.offset[~np.isnat(stamps.clock)].any() else "UTC"


def _from_serials(numbers: pd.Series) -> tuple[Stamps, str | None]:
    """A spreadsheet's day numbers, or Unix times."""
    typical = numbers.median()
    numbers = numbers.where(numbers.between(typical / 2, typical * 2))
    if typical < 1e6:
        days = pd.to_datetime(numbers, unit="D", origin="1899-12-30")
        return Stamps(days.dt.round("s").to_numpy("M8[us]"), None), None
    moments = pd.to_datetime(numbers * (unix_unit(typical) or np.nan), unit="s").dt.round("ms")
    return Stamps(moments.to_numpy("M8[us]"), np.zeros(len(numbers), "m8[m]")), "UTC"


def _from_calendar_columns(table: pd.DataFrame) -> Times:
    parts = {words(name): name for name in table if words(name) in ("year", "month", "day")}
    if len(parts) < 3:
        raise InputError(
            f"no column holds dates (the columns are {', '.join(list(table)[:20])}). "
            "Write them like 2024-01-31 18:30, or name the column with --time-column"
        )
    fields = pd.DataFrame({part: pd.to_numeric(table[name], errors="coerce") for part, name in parts.items()})
    names, within_day = _time_of_day(table) or ([], np.timedelta64(0, "s"))
    clock = pd.to_datetime(fields, errors="coerce").to_numpy("M8[us]") + within_day
    return Times(Stamps(clock, None), None, [*parts.values(), *names])


def _at_midnight(clock: np.ndarray) -> bool:
    return bool(((clock == clock.astype("M8[D]")) | np.isnat(clock)).all())


def _time_of_day(table: pd.DataFrame) -> tuple[list[str], np.ndarray] | None:
    """The columns that go with a column of dates, and the time of day that they give."""
    heads = {name: column.head(50).dropna().astype(str) for name, column in table.items()}
    clocks = [
        name
        for name, head in heads.items()
        if (head.str.match(CLOCK) & (head.str.contains("(?i)[:m]") | (words(name) == "time"))).mean() >= 0.5
    ]
    if clocks:
        name = max(clocks, key=lambda name: (heads[name].nunique() > 1, not says(name, END)))
        return clocks, parse_clocks(table[name].astype("str"))
    seconds = {"hour": 3600, "hour ending": 3600, "he": 3600, "minute": 60}
    counts = {name: pd.to_numeric(table[name], errors="coerce") for name in table if words(name) in seconds}
    if not counts:
        return None
    total = sum(count * seconds[words(name)] for name, count in counts.items())
    return list(counts), pd.to_timedelta(total, unit="s").to_numpy("m8[us]")


def _close_days(clock: np.ndarray) -> np.ndarray:
    """A 00:00 whose neighbours in the file lie either side of the next midnight means 24:00."""
    steps = np.diff(clock)
    if not (sizes := np.abs(steps[np.abs(steps) > np.timedelta64(0, "s")])).size:
        return clock
    step = np.sort(sizes)[(len(sizes) - 1) // 2]
    before, after = np.append(clock[:1], clock[:-1]) - clock, np.append(clock[1:], clock[-1:]) - clock
    beside_next_midnight = (np.abs(before - _DAY) == step) | (np.abs(after - _DAY) == step)
    closing = beside_next_midnight & (np.abs(before) != step) & (np.abs(after) != step)
    return np.where(closing & (clock == clock.astype("M8[D]")) & (2 * step < _DAY), clock + _DAY, clock)


def place(stamps: Stamps, values: np.ndarray, timezone: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The moment and the wall-clock time of each row of one series. Both are NaT if the zone skips it.

    With no zone and no offsets, a moment is the wall-clock time, and a microsecond more in a repeated hour.
    """
    if stamps.offset is not None:
        moments = stamps.clock - stamps.offset
    else:
        repeated = _second_time_round(stamps.clock, values, (timezone,) if timezone else _CLOCK_CHANGES)
        if timezone is None:
            return stamps.clock + repeated.astype("m8[us]"), stamps.clock
        moments = _localise(stamps.clock, repeated, timezone)
    if timezone is None:
        return moments, stamps.clock
    return moments, pd.DatetimeIndex(moments, tz="UTC").tz_convert(timezone).tz_localize(None).to_numpy()


def _is_ambiguous(clock: np.ndarray, zone: str) -> np.ndarray:
    return pd.DatetimeIndex(clock).tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()


def _second_time_round(clock: np.ndarray, values: np.ndarray, zones: tuple[str, ...]) -> np.ndarray:
    """Which rows repeat a time because the clocks went back, as opposed to being duplicates."""
    repeated = np.zeros(len(clock), bool)
    if (np.diff(clock) > np.timedelta64(0, "s")).all():
        return repeated
    times, counts = np.unique(clock, return_counts=True)
    twice = times[counts > 1]
    # A time may label the end of its interval, so the second before it counts too.
    changing = np.any(
        [_is_ambiguous(twice - lag, zone) for zone in zones for lag in (0 * _SECOND, _SECOND)], 0
    )
    newest_first = clock[0] > clock[-1]
    for time in twice[changing]:
        rows = np.flatnonzero(clock == time)[:: -1 if newest_first else 1]
        copies = np.median(counts[np.abs(times - time) <= 3 * _HOUR])
        if len(rows) >= 2 * copies:
            differs = (np.nan_to_num(values[rows]) != np.nan_to_num(values[rows[0]])).any(axis=1)
            repeated[rows[differs] if differs.any() else rows[-1]] = True
    return repeated


def _localise(clock: np.ndarray, repeated: np.ndarray, zone: str) -> np.ndarray:
    lag = np.zeros(len(clock), "m8[s]")
    twice = np.isin(clock, clock[repeated])
    lag[twice] = np.where(_is_ambiguous(clock[twice], zone), 0, 1)
    local = pd.DatetimeIndex(clock - lag)
    moments = local.tz_localize(zone, ambiguous=~repeated, nonexistent=pd.Timedelta(_HOUR))
    moments = moments.tz_convert(None).to_numpy("M8[us]") + lag
    # Some exports call the hour after the spring change 02:00 and leave out 03:00; others have both.
    skipped = local.tz_localize(zone, ambiguous=~repeated, nonexistent="NaT").isna()
    moments[skipped & np.isin(moments, moments[~skipped])] = np.datetime64("NaT")
    return moments
