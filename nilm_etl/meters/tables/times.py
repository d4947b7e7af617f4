"""Which columns hold the time, and whether it is each interval's start or its end."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from nilm_etl.core.errors import InputError
from nilm_etl.meters.readings.clock_changes import (
    DAY,
    HOUR,
    SECOND,
    count_since_1970,
    localise,
    numbered_intervals,
)
from nilm_etl.meters.readings.losses import NoReadingsError, is_too_many
from nilm_etl.meters.readings.options import MeterOptions
from nilm_etl.meters.readings.readings import OFFSETS
from nilm_etl.meters.readings.steps import lower_median
from nilm_etl.meters.vocabulary import terms as known
from nilm_etl.meters.vocabulary.names import find_column, unit_of
from nilm_etl.meters.vocabulary.terms import says, says_only, words
from nilm_etl.parsing.date_columns import Stamps, parse_clocks, parse_stamps
from nilm_etl.parsing.dates import CLOCK, match_stamp, offset_minutes, seconds_of_day, unix_unit

INTERVALS_A_DAY = (24, 48, 96, 144, 288)

_SAMPLED_CELLS, _COMPARED_ROWS = 40, 2000
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?")
_UNIX = re.compile(r"[12]\d{9}(?:\d{3}){0,3}(?:[.,]\d+)?")
_SERIAL = re.compile(rf"[3-6]\d{{4}}(?:[.,]\d+)?|{_UNIX.pattern}")  # a spreadsheet's days, or Unix times
_BARE_CLOCK = re.compile(r"\d{1,4}|\d{6}")
_HOUR_24 = r"^(?:[^:]*[ T])?24[:.h]00(?:[:.]00)?(?:$|[^\d.])"


class Times(NamedTuple):
    stamps: Stamps
    zone: str | None
    columns: list[str]
    ends: bool = False  # the file shows that each stamp is its interval's end
    revised: np.ndarray | None = None  # larger for a row that was revised later


def find_times(table: pd.DataFrame, options: MeterOptions) -> Times:
    samples = {name: _sample(column) for name, column in table.items()}
    asked = options.time_column and find_column(options.time_column, table, "--time-column")
    dated = [name for name in table if _holds_dates(name, table[name], samples[name], name == asked)]
    first = table.columns[0]  # Unix times there need no name
    if not dated and _mostly(_UNIX, samples[first]) and len(set(samples[first])) > 1:
        dated = [first]
    clocks = [name for name in table if name not in dated and _holds_clocks(name, samples[name])]
    if asked and asked in clocks:
        clocks = [asked]
    if not dated or (asked and asked not in dated + clocks):
        times, name = _from_calendar_columns(table), ""
    else:
        name = asked if asked and asked in dated else _likeliest(table, dated, clocks)
        # A date may stand only in its day's first row.
        stamps, zone = _stamps(table[name].ffill() if clocks else table[name], name, options)
        revision = next((it for it in dated if it != name and says(it, known.REVISION)), None)
        revised = revision and _stamps(table[revision], revision, options)[0].clock.view(np.int64)
        times = Times(stamps, zone, [name, *(it for it in dated if it != name), *clocks], False, revised)
    clock = times.stamps.clock
    if not at_midnight(clock):
        return _with_ends(times, clock, table[name], name)
    if not clocks:
        return _with_numbered_intervals(times, table.drop(columns=times.columns), options.timezone)
    name = max(clocks, key=lambda it: (len(set(samples[it])) > 1, not _says_end(it)))
    times = times._replace(columns=list(dict.fromkeys([*times.columns, *clocks])))
    return _with_ends(times, clock + parse_clocks(_with_colons(table[name])), table[name], name)


def _sample(column: pd.Series) -> list[str]:
    """Cells from all along the column, since its start may be blank."""
    cells = column.iloc[:: len(column) // _COMPARED_ROWS + 1].dropna()
    cells = cells if len(cells) else column.dropna()
    return [*map(str, cells.iloc[: _SAMPLED_CELLS // 2]), *map(str, cells.iloc[:: len(cells) // 20 + 1])]


def _mostly(pattern: re.Pattern[str], sample: list[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in sample) > len(sample)


def _are_stamps(sample: list[str]) -> bool:
    return 2 * sum(bool(match_stamp(cell)) for cell in sample) >= max(len(sample), 1)


def _holds_dates(name: str, column: pd.Series, sample: list[str], is_asked_for: bool) -> bool:
    if column.dtype.kind == "M" or not _mostly(_NUMBER, sample):
        return _are_stamps(sample) or (column.dtype.kind == "M" and bool(sample))
    is_named = says(name, known.TIME) or _says_end(name)
    is_time = is_named and len(words(name).split()) <= 3 and "data " not in words(name) and not unit_of(name)
    return (is_asked_for or is_time) and (_mostly(_SERIAL, sample) or _are_stamps(sample))


def _holds_clocks(name: str, sample: list[str]) -> bool:
    """12.30 and 1230 are times only in a column that is named as one."""
    is_named = says(name, known.TIME_OF_DAY) and says_only(name, known.TIME_OF_DAY, known.START, known.END)
    if is_named and _mostly(_BARE_CLOCK, sample) and any(len(cell) > 2 for cell in sample):
        return not any(cell.isdecimal() and int(cell[-2:]) >= 60 for cell in sample)
    fits = [re.match(CLOCK, cell) and (is_named or re.search("(?i)[:mh]", cell)) for cell in sample]
    return 2 * sum(map(bool, fits)) >= max(len(sample), 1)


def _with_colons(clocks: pd.Series) -> pd.Series:
    texts = clocks.astype("str")
    return texts.where(~texts.str.fullmatch(r"\d{1,3}", na=False), texts.str.zfill(4))


def _says_end(name: str) -> bool:
    return says(name, known.END) and not says(name, known.START)


def _likeliest(table: pd.DataFrame, dated: list[str], clocks: list[str]) -> str:
    """The first column of starts among those that, with any time of day, tell most rows apart."""
    other = (known.REVISION, known.NOT_WHEN_USED)
    rows = pd.concat([table.head(_COMPARED_ROWS), table.iloc[:: len(table) // _COMPARED_ROWS + 1]])
    counts = {}
    for name in dated:
        stamps = filter(None, map(match_stamp, _sample(rows[name])))
        is_date = not any(seconds_of_day(stamp["clock"] or "0") for stamp in stamps)
        counts[name] = len(rows[[name, *(clocks[:1] if is_date else [])]].drop_duplicates())
    usual = [
        name for name in dated if counts[name] > 2 and not any(says(name, word) for word in other)
    ] or dated
    most = max(counts[name] for name in usual)
    return max(usual, key=lambda name: (counts[name] > 0.6 * most, not _says_end(name)))


def _stamps(column: pd.Series, name: str, options: MeterOptions) -> tuple[Stamps, str | None]:
    if column.dtype.kind == "M":
        clock = column.dt.tz_localize(None).to_numpy("M8[us]")
        if column.dt.tz is not None:
            zone = getattr(column.dt.tz, "key", "UTC" if str(column.dt.tz) == "UTC" else OFFSETS)
            return Stamps(clock, clock - column.dt.tz_convert(None).to_numpy("M8[us]")), zone
        stamps = Stamps(clock, None)
    elif _are_stamps(_sample(column)):
        stamps = _with_all_offsets(parse_stamps(column.astype("str"), options.date_order), options.timezone)
    else:
        digits = column.str.replace(",", ".") if column.dtype == "str" else column
        stamps = _from_serials(pd.to_numeric(digits, errors="coerce"))
    if stamps.offset is None and says(name, known.UTC):
        named = re.search(r"(?i)(?:UTC|GMT) ?[-+][\d:]+", name)
        minutes = offset_minutes(named[0]) if named else 0
        stamps = Stamps(stamps.clock, np.full(len(column), minutes or 0, "m8[m]"))
    if stamps.offset is None:
        return stamps, None
    return stamps, OFFSETS if stamps.offset[~np.isnat(stamps.clock)].any() else "UTC"


def _with_all_offsets(stamps: Stamps, timezone: str | None) -> Stamps:
    """A few stamps with no offset take their neighbours'. Many need the zone."""
    if stamps.offset is None:
        return stamps
    dated = ~np.isnat(stamps.clock)
    lacking = dated & np.isnat(stamps.offset)
    if not is_too_many(lacking.sum(), dated.sum()):
        return Stamps(stamps.clock, pd.Series(stamps.offset).ffill().bfill().to_numpy())
    if timezone is not None:
        offset, clock = stamps.offset.astype("m8[us]"), stamps.clock[lacking]
        offset[lacking] = clock - localise(clock, np.zeros(len(clock), bool), timezone)
        return Stamps(stamps.clock, offset)
    if not is_too_many((dated & ~lacking).sum(), dated.sum()):
        return Stamps(stamps.clock, None)
    raise InputError(
        f"some times have an offset from UTC and others, such as {stamps.clock[lacking][0].astype('M8[m]')}, "
        "have none. Give --timezone for those"
    )


def _from_serials(numbers: pd.Series) -> Stamps:
    typical = numbers.median()
    numbers = numbers.where(numbers.between(typical / 2, typical * 2))
    if unit := unix_unit(typical):
        moments = pd.to_datetime(numbers * unit, unit="s").dt.round("ms")
        return Stamps(moments.to_numpy("M8[us]"), np.zeros(len(numbers), "m8[m]"))
    days = pd.to_datetime(numbers.where(numbers < 1e5), unit="D", origin="1899-12-30")
    return Stamps(days.dt.round("s").to_numpy("M8[us]"), None)


def _from_calendar_columns(table: pd.DataFrame) -> Times:
    parts = {part: name for part, it in known.CALENDAR.items() for name in table if it.fullmatch(words(name))}
    if len(parts) < 3:
        raise NoReadingsError(
            f"no column holds dates (the columns are {', '.join(list(table)[:20])}). "
            "Write them like 2024-01-31 18:30, or name the column with --time-column"
        )
    fields = pd.DataFrame({part: pd.to_numeric(table[name], errors="coerce") for part, name in parts.items()})
    days = pd.to_datetime(fields, errors="coerce").to_numpy("M8[us]")
    return Times(Stamps(days, None), None, list(parts.values()))


def at_midnight(clock: np.ndarray) -> bool:
    return all((_are_midnights(it) | np.isnat(it)).all() for it in (clock[:_SAMPLED_CELLS], clock))


def _are_midnights(clock: np.ndarray) -> np.ndarray:
    return count_since_1970(clock, DAY) != count_since_1970(clock - np.timedelta64(1, "us"), DAY)


def _with_ends(times: Times, clock: np.ndarray, column: pd.Series, name: str) -> Times:
    """Stamps are ends if their header says so, or if days close with an hour 24."""
    closed = _close_days(clock)
    midnights = _are_midnights(closed)
    closing = midnights & (closed != clock)
    if column.dtype == "str":
        closing[midnights] |= column[midnights].str.contains(_HOUR_24, na=False).to_numpy()
    ends = _says_end(name) or (2 * closing.sum() > midnights.sum() and not says(name, known.START))
    return times._replace(stamps=times.stamps._replace(clock=closed), ends=ends)


def _close_days(stamps: np.ndarray) -> np.ndarray:
    """A 00:00 whose neighbours in the file lie either side of the next midnight means 24:00."""
    is_new = np.append(True, stamps[1:] != stamps[:-1])
    clock = stamps[is_new]
    steps = np.abs(np.diff(clock))
    if not (sizes := steps[~np.isnat(steps)]).size:
        return stamps
    step = lower_median(sizes)
    at = np.flatnonzero(_are_midnights(clock) & (2 * step < DAY))
    before, after = (
        clock[np.maximum(at - 1, 0)] - clock[at],
        clock[np.minimum(at + 1, len(clock) - 1)] - clock[at],
    )
    beside_next_midnight = (np.abs(before - DAY) == step) | (np.abs(after - DAY) == step)
    clock[at[beside_next_midnight & (np.abs(before) != step) & (np.abs(after) != step)]] += DAY
    return clock[is_new.cumsum() - 1]


def _with_numbered_intervals(times: Times, table: pd.DataFrame, timezone: str | None) -> Times:
    """Dates beside a count of hours or intervals, and perhaps of minutes or of quarters within the hour."""
    days = times.stamps.clock
    if len(pd.unique(days)) == len(days):
        return times
    counts = {
        name: it for name in table if not unit_of(name) and (it := _counts(table[name], days)) is not None
    }
    hour = next((it for it in counts if says(it, known.HOUR) and np.nanmax(counts[it]) <= 25), None)
    name = hour or next((it for it in counts if _runs_through_days(counts[it], days)), None)
    if name is None:
        return times
    count = counts.pop(name)
    a_day = 24 if hour else intervals_a_day(np.nanmax(count) + (np.nanmin(count) == 0)) or 24
    from_one = np.nanmin(count) >= 1 and (np.nanmax(count) >= a_day or not hour or _says_end(name))
    clock, used = numbered_intervals(days, count - from_one, a_day, timezone), [name]
    within = {name: _into_the_hour(name, it) for name, it in counts.items() if hour}
    for other, seconds in within.items():
        if seconds is not None and len(used) == 1:
            clock, used = clock + seconds * SECOND, [name, other]
    # Hours from 0 to 24 with minutes run from 00:15 to 24:00.
    ends = bool(np.nanmin(count) == 0 and np.nanmax(count) == a_day and len(used) > 1)
    return times._replace(stamps=times.stamps._replace(clock=clock), columns=times.columns + used, ends=ends)


def _into_the_hour(name: str, count: np.ndarray) -> np.ndarray | None:
    """The seconds that a column of minutes, or of numbered parts of an hour, stands for."""
    parts = np.nanmax(count)
    if says(name, known.MINUTE) and parts <= 60:
        return count * 60
    is_numbered = parts in (2, 4, 6, 12) and len(np.unique(count[~np.isnan(count)])) == parts
    return (count - 1) * 3600 / parts if is_numbered and says(name, known.SUBINTERVAL) else None


def intervals_a_day(most: float) -> int | None:
    """The number that a day of this many intervals has when the clocks do not change."""
    return next((count for count in INTERVALS_A_DAY if count <= most <= count * (DAY + HOUR) / DAY), None)


def _counts(column: pd.Series, days: np.ndarray) -> np.ndarray | None:
    """The column's small whole numbers, such as 7 or H07, if that is what it holds."""
    if not _mostly(re.compile(r"(?i)(?:h[eh]? ?)?\d{1,3}(?:[.,]0| ?h)?"), _sample(column)):
        return None
    codes, texts = pd.factorize(column.astype("str").fillna(""))
    numbers = pd.Series(texts).str.extract(r"(?i)^(?:h[eh]? ?)?(\d{1,3})(?:[.,]0|\D{0,2})$")[0]
    count = np.where(np.isnat(days), np.nan, numbers.astype(float).to_numpy()[codes])
    return None if np.isnan(count).all() else count


def _runs_through_days(count: np.ndarray, days: np.ndarray) -> bool:
    """Whether it rises by one from row to row, up to the number of intervals in a day."""
    steps = np.abs(np.diff(count))
    most = np.nanmax(count) + (np.nanmin(count) == 0)
    is_distinct = not pd.DataFrame({"day": days, "count": count}).duplicated().any()
    by_one = is_distinct or (steps == 1).sum() > 0.8 * (steps > 0).sum()
    return intervals_a_day(most) is not None and by_one
