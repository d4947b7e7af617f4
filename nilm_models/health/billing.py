"""Compares each site's energy with its billing meter's: the one check of a clamp's ratio and of a clock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nilm_etl.core.errors import InputError
from nilm_etl.core.outputs import check_file, parquet_with
from nilm_etl.core.paths import Location
from nilm_etl.core.progress import track
from nilm_etl.core.wording import counted
from nilm_etl.lake import Lake, open_lake
from nilm_etl.lake.redirects import Redirects
from nilm_etl.lake.site_tables import month_files, read_months, read_table, write_table
from nilm_etl.meters import Files, Loads, MeterOptions, Readings, choose_loads, read_meters
from nilm_etl.meters.naming import UNNAMED
from nilm_etl.parsing.dates import DAY_S
from nilm_models.health.editing import known_site, sites_with_energy
from nilm_models.reports.wording import duration

_LEAST_COVERAGE = 0.95  # of a billing interval. The rest is taken to be like it
_INTERVAL_SLACK = 0.15  # a month, or a day when the clocks change, is that much unlike the usual interval
_RESOLUTIONS_KWH = (1.0, 0.1, 0.01, 0.001)
_LAGS_S = 1800 * np.r_[-28:0, 1:29]  # every zone's offset
_LEAST_INTERVALS_FOR_LAG = 24
_LAG_ERROR_SHARE = 0.3  # a wrong clock explains most of the difference, and chance does not
_LEAST_ERROR_SHARE = 0.01  # of a reading: two sound meters agree no better

_DAYS = pa.schema(
    {
        "site": pa.string(),
        "day": pa.date32(),
        "compared_s": pa.float64(),
        "billed_kwh": pa.float64(),
        "measured_kwh": pa.float64(),
        "differs": pa.bool_(),
    }
)


class SiteComparison(NamedTuple):
    """One site against its billing meter.

    Attributes
    ----------
    site : str or None
        None is the mains that has no site.
    differs : bool or None
        None if nothing could be compared.
    finding : str
        In a sentence or two.
    """

    site: str | None
    differs: bool | None
    finding: str


@dataclass(frozen=True)
class BillingSummary:
    """What `compare_billing` found.

    Attributes
    ----------
    sites : list of SiteComparison
        Those that differ come first.
    days : pandas.DataFrame
        A row for each `site` and local `day` that was compared: `compared_s`, and for those seconds
        `billed_kwh` and `measured_kwh`; and whether it `differs`.
    unmatched : list of str
        The meters whose names are no site's.
    """

    sites: list[SiteComparison]
    days: pd.DataFrame
    unmatched: list[str]

    def __str__(self) -> str:
        verdicts = [it.differs for it in self.sites]
        differ, agree = verdicts.count(True), verdicts.count(False)
        lines = [
            f"Of {counted(len(verdicts), 'site')}, {differ:,} {'differs' if differ == 1 else 'differ'} from "
            f"the billing meter, {agree:,} {'agrees' if agree == 1 else 'agree'}, and "
            f"{verdicts.count(None):,} could not be compared."
        ]
        lines += [f"  {it.site or 'The unnamed site'} {it.finding}" for it in self.sites]
        if self.unmatched:
            meters = counted(len(self.unmatched), "meter")
            lines.append(f"Left out, as no site has the name: {meters}, such as {self.unmatched[0]}")
        return "\n".join(lines)


def compare_billing(
    lake: Location,
    files: Files,
    *,
    site: str | None = None,
    options: MeterOptions | None = None,
    columns: Sequence[str] | None = None,
    tolerance: float = 0.05,
    out: Location | None = None,
) -> BillingSummary:
    """Compare the lake's daily energy with that of billing meters' exports.

    Only the billing intervals of which 95% has trusted energy are compared. A meter's name, from its file
    or a column, must be its site's.

    Parameters
    ----------
    lake : path or URL
        One whose energy `disaggregate_lake` has brought up to date.
    files : path, URL or a list of them
        As for `nilm_etl.meters.read_meters`.
    site : str, optional
        The site of files that hold one meter, whatever they call it.
    options : MeterOptions, optional
        How to read the files. Without its `timezone`, times with no offset are on each site's own clock.
    columns : sequence of str, optional
        The columns that hold what was billed. By default they are found by name.
    tolerance : float
        The share by which a day may differ.
    out : path or URL, optional
        A Parquet file for the table of days.

    Returns
    -------
    BillingSummary

    Raises
    ------
    InputError
        If the files cannot be read, no meter belongs to a site, or `out` is someone else's file.
    """
    if not 0 < tolerance < 1:
        raise InputError(f"the tolerance is {tolerance:g}; it must be a share between 0 and 1, such as 0.05")
    target = None if out is None else check_file(out, parquet_with("billed_kwh", "measured_kwh"))
    opened, options = open_lake(lake), options or MeterOptions()
    sites = sites_with_energy(opened)
    if site is not None:
        site = known_site(opened, site)
        options = replace(options, meter=options.meter or site)
    meters = read_meters(files, options, known=[UNNAMED, *filter(None, sites)]).readings
    rename = Redirects(opened.storage).name_for
    matched = {name: rename(name) for name in meters if rename(name) in sites}
    if len(meters) == len(sites) == 1:
        matched = dict.fromkeys(meters, sites[0])
    if not matched:
        raise InputError(
            f"no site of {opened.storage} is named like the meters in these files, such as "
            f"{next(iter(meters))!r}: give --site, or name each file after its site"
        )
    compared = [
        _compare_site(opened, name, meters[meter], columns, options.timezone, tolerance)
        for meter, name in track(matched.items(), "Comparing sites", len(matched))
    ]
    days = pa.concat_tables([_DAYS.empty_table(), *(table for _, table in compared)])
    if target:
        write_table(*target, days)
    ranked = sorted((it for it, _ in compared), key=lambda it: (True, None, False).index(it.differs))
    return BillingSummary(ranked, days.to_pandas(), [name for name in meters if name not in matched])


class _Running(NamedTuple):
    """A site's totals from its first minute, to be read at any time between the minutes."""

    time_s: np.ndarray
    totals: np.ndarray  # trusted seconds, kWh imported, and net kWh

    def over(self, start_s: np.ndarray, stop_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which intervals are covered, and their imported and net kWh, of shape (2, intervals)."""
        covered_s, *kwh = (
            np.interp(stop_s, self.time_s, it) - np.interp(start_s, self.time_s, it) for it in self.totals
        )
        share = covered_s / (stop_s - start_s)
        return share >= _LEAST_COVERAGE, np.array(kwh) / np.maximum(share, _LEAST_COVERAGE)


def _compare_site(
    lake: Lake,
    site: str | None,
    readings: Readings,
    columns: Sequence[str] | None,
    zone: str | None,
    tolerance: float,
) -> tuple[SiteComparison, pa.Table]:
    def not_compared(why: str) -> tuple[SiteComparison, pa.Table]:
        return SiteComparison(site, None, f"was not compared: {why}."), _DAYS.empty_table()

    if not month_files(lake.storage, "energy", site):
        return not_compared("it has no energy yet; run `nilm disaggregate --lake`")
    try:
        loads = choose_loads(readings, columns)
    except InputError as error:
        return not_compared(str(error))
    zone = zone or _site_zone(lake, site)
    billed = _billed(loads, zone, is_local=readings.zone is None)
    running = _running(lake, site, billed) if len(billed) else None
    if running is None:
        return not_compared("it has no energy on the days of the export; `nilm status` shows its days")
    start_s, stop_s = billed["start_s"].to_numpy(), billed["stop_s"].to_numpy()
    is_covered, both_kwh = running.over(start_s, stop_s)
    if not running.totals[0, -1]:
        return not_compared("none of its energy around those days is trusted; the table `health` says why")
    if not is_covered.any():
        first, last = (pd.Timestamp(at, unit="s") for at in running.time_s[[0, -1]])
        return not_compared(
            f"none of the export's intervals has trusted energy for {_LEAST_COVERAGE:.0%} of its time. The "
            f"export is from {billed['day'].min()} to {billed['day'].max()}, and the site has "
            f"{duration(running.totals[0, -1])} between {first:%Y-%m-%d} and {last:%Y-%m-%d}. Give an export "
            "with shorter intervals, or check the site's coverage with `nilm status`"
        )
    # Beside solar, some meters bill what came in, and others that less what went out.
    basis = int(np.abs(both_kwh - billed["billed_kwh"].to_numpy())[:, is_covered].sum(axis=1).argmin())
    compared = billed.assign(measured_kwh=both_kwh[basis], compared_s=stop_s - start_s)[is_covered]
    days = compared.groupby("day", as_index=False)[["compared_s", "billed_kwh", "measured_kwh"]].sum()
    # Each reading may be rounded on its own, so their errors add like noise.
    rounding_kwh = _resolution_kwh(billed["billed_kwh"].to_numpy()) * np.sqrt(
        compared.groupby("day").size().to_numpy()
    )
    allowed_kwh = tolerance * days["billed_kwh"].abs() + rounding_kwh
    days = days.assign(site=site, differs=(days["measured_kwh"] - days["billed_kwh"]).abs() > allowed_kwh)
    lag_s = _lag_s(running, billed, basis)
    finding = _finding(days, lag_s, tolerance)
    if zone is None and readings.zone is None:
        finding += " It has no zone, so the export's times were taken as UTC; see --timezone."
    comparison = SiteComparison(site, bool(days["differs"].any() or lag_s), " ".join([finding, *loads.notes]))
    return comparison, pa.Table.from_pandas(days, _DAYS, preserve_index=False).replace_schema_metadata()


def _site_zone(lake: Lake, site: str | None) -> str | None:
    newest = month_files(lake.storage, "health", site)[-1:]
    return next(
        (read_table(lake.storage, name, ["timezone"])["timezone"][-1].as_py() for name in newest), None
    )


def _billed(loads: Loads, zone: str | None, *, is_local: bool) -> pd.DataFrame:
    """A row for each whole reading. `is_local` says that its times have no zone, so are the site's."""
    interval, starts = pd.Timedelta(loads.interval), pd.DatetimeIndex(loads.moments)
    steps = np.append(np.diff(starts), interval)
    lengths = pd.to_timedelta(np.where(np.abs(steps / interval - 1) <= _INTERVAL_SLACK, steps, interval))

    def placed(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        """The hour that a clock change repeats or skips cannot be placed."""
        return times.tz_localize(zone if is_local and zone else UTC, ambiguous="NaT", nonexistent="NaT")

    stops = placed(starts + lengths) if interval > timedelta(hours=1) else placed(starts) + lengths
    starts = placed(starts)
    used, epoch = loads.weights != 0, pd.Timestamp(0, tz=UTC)
    table = {
        "day": (starts.tz_convert(zone) if zone else pd.DatetimeIndex(loads.clock)).date,
        "start_s": (starts - epoch).total_seconds(),
        "stop_s": (stops - epoch).total_seconds(),
        "billed_kwh": loads.values[:, used] @ loads.weights[used] * loads.kwh_per_unit,
    }
    return pd.DataFrame(table).dropna()


def _running(lake: Lake, site: str | None, billed: pd.DataFrame) -> _Running | None:
    start, stop = (
        pd.Timestamp(at, unit="s", tz=UTC) for at in (billed["start_s"].min(), billed["stop_s"].max())
    )
    margin, names = timedelta(seconds=DAY_S), ["time", "energy_wh", "recorded_s", "trusted"]
    sums = [("energy_wh", "sum"), ("recorded_s", "max"), ("trusted", "all")]
    months = read_months(lake.storage, "energy", site, start - margin, stop + margin, names)
    by_minute = [rows.group_by("time", use_threads=False).aggregate(sums) for rows in months]
    if not by_minute or not len(minutes := pa.concat_tables(by_minute)):
        return None
    minutes = minutes.sort_by("time")
    time_s = minutes["time"].to_numpy().astype("datetime64[s]").astype(float)
    net_kwh = minutes["energy_wh_sum"].to_numpy() / 1000
    amounts = np.array([minutes["recorded_s_max"].to_numpy(), np.maximum(net_kwh, 0), net_kwh])
    amounts *= minutes["trusted_all"].to_numpy()
    totals = amounts.cumsum(axis=1)
    return _Running(np.c_[time_s, time_s + 60].ravel(), np.dstack([totals - amounts, totals]).reshape(3, -1))


def _resolution_kwh(values: np.ndarray) -> float:
    return next(
        (it for it in _RESOLUTIONS_KWH if np.allclose(values / it, np.round(values / it), 0, 1e-4)), 0.0
    )


def _lag_s(running: _Running, billed: pd.DataFrame, basis: int) -> int:
    """How far our clock is ahead of the meter's, if that explains most of what the intervals differ by."""
    start_s, stop_s, kwh = (billed[name].to_numpy() for name in ("start_s", "stop_s", "billed_kwh"))

    rounding_kwh = _resolution_kwh(kwh) / 2 + _LEAST_ERROR_SHARE * np.abs(kwh).mean()

    def error(lag_s: int) -> float:
        is_covered, ours = running.over(start_s + lag_s, stop_s + lag_s)
        if is_covered.sum() < _LEAST_INTERVALS_FOR_LAG or not ours[basis, is_covered].sum():
            return np.nan
        ratio = kwh[is_covered].sum() / ours[basis, is_covered].sum()  # a wrong ratio must not hide it
        return float(np.abs(ratio * ours[basis] - kwh)[is_covered].mean()) + rounding_kwh

    errors = np.array([error(lag_s) for lag_s in _LAGS_S])
    is_better = errors < _LAG_ERROR_SHARE * error(0)
    return int(_LAGS_S[np.nanargmin(errors)]) if is_better.any() else 0


def _finding(days: pd.DataFrame, lag_s: int, tolerance: float) -> str:
    def totals(rows: pd.DataFrame) -> str:
        return (
            f"{rows['measured_kwh'].sum():,.2f} kWh measured against {rows['billed_kwh'].sum():,.2f} billed"
        )

    if lag_s:
        return (
            f"differs: its clock seems {abs(lag_s) / 3600:g} h {'ahead of' if lag_s > 0 else 'behind'} the "
            f"meter's. If both zones are right, `nilm correct --shift {-lag_s / 3600:+g}h` moves it."
        )
    odd = days[days["differs"]]
    if odd.empty:
        return f"agrees on {counted(len(days), 'day')}: {totals(days)}."
    first, last = odd["day"].min(), odd["day"].max()
    finding = (
        f"differs on {len(odd):,} of {counted(len(days), 'day')}, from {first} to {last}: {totals(odd)}."
    )
    between = days[days["day"].between(first, last)]
    scale = between["billed_kwh"].sum() / (between["measured_kwh"].sum() or np.nan)
    if scale > 0 and np.allclose(scale * between["measured_kwh"], between["billed_kwh"], tolerance):
        finding += f" A wrong clamp ratio would do that: `nilm correct --scale {scale:.3g}` for those days."
    return finding
