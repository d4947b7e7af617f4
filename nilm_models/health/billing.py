"""Compares each site's energy with its billing meter's: the one check of a clamp's ratio and of a clock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from nilm_etl.lake.site_tables import month_files, read_table, write_table
from nilm_etl.meters import Files, MeterOptions, Readings, choose_loads, read_meters
from nilm_etl.meters.naming import UNNAMED
from nilm_models.health.billing_intervals import (
    LEAST_COVERAGE,
    billed_intervals,
    clock_lag_s,
    resolution_kwh,
    running_totals,
)
from nilm_models.health.editing import known_site, sites_with_energy
from nilm_models.reports.wording import duration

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
    billed = billed_intervals(loads, zone, is_local=readings.zone is None)
    running = running_totals(lake, site, billed) if len(billed) else None
    if running is None:
        return not_compared("it has no energy on the days of the export; `nilm status` shows its days")
    start_s, stop_s = billed["start_s"].to_numpy(), billed["stop_s"].to_numpy()
    is_covered, both_kwh = running.over(start_s, stop_s)
    if not running.totals[0, -1]:
        return not_compared("none of its energy around those days is trusted; the table `health` says why")
    if not is_covered.any():
        first, last = (pd.Timestamp(at, unit="s") for at in running.time_s[[0, -1]])
        return not_compared(
            f"none of the export's intervals has trusted energy for {LEAST_COVERAGE:.0%} of its time. The "
            f"export is from {billed['day'].min()} to {billed['day'].max()}, and the site has "
            f"{duration(running.totals[0, -1])} between {first:%Y-%m-%d} and {last:%Y-%m-%d}. Give an export "
            "with shorter intervals, or check the site's coverage with `nilm status`"
        )
    # Beside solar, some meters bill what came in, and others that less what went out.
    basis = int(np.abs(both_kwh - billed["billed_kwh"].to_numpy())[:, is_covered].sum(axis=1).argmin())
    compared = billed.assign(measured_kwh=both_kwh[basis], compared_s=stop_s - start_s)[is_covered]
    days = compared.groupby("day", as_index=False)[["compared_s", "billed_kwh", "measured_kwh"]].sum()
    # Each reading may be rounded on its own, so their errors add like noise.
    rounding_kwh = resolution_kwh(billed["billed_kwh"].to_numpy()) * np.sqrt(
        compared.groupby("day").size().to_numpy()
    )
    allowed_kwh = tolerance * days["billed_kwh"].abs() + rounding_kwh
    days = days.assign(site=site, differs=(days["measured_kwh"] - days["billed_kwh"]).abs() > allowed_kwh)
    lag_s = clock_lag_s(running, billed, basis)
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
