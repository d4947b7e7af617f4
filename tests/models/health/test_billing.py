"""Billing exports against days of energy that are written straight into a lake."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nilm_etl import InputError, SourceOptions, ingest, open_lake
from nilm_etl.lake.site_tables import replace_span
from nilm_models.health import compare_billing, update_health
from tests.models.health.support import RATE, sines

ZONE = "America/New_York"
MINUTES = pd.date_range(
    "2024-03-07", "2024-03-13", freq="min", tz=ZONE, inclusive="left"
)  # clocks go forward
LOAD_WH = pd.Series(np.random.default_rng(0).gamma(1, 10, len(MINUTES) // 20).repeat(20), MINUTES)
SUN_WH = 40 * np.maximum(-np.cos(MINUTES.hour.to_numpy() / 24 * 2 * np.pi), 0)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("billing")
    (folder / "source").mkdir()
    sites = {
        "right": LOAD_WH,
        "solar": LOAD_WH - SUN_WH,
        "halved": LOAD_WH * np.where(MINUTES.day >= 10, 0.5, 1),
        "early": LOAD_WH.shift(freq="1h"),
        "gaps": LOAD_WH[(MINUTES.hour % 3 > 0) | (MINUTES.day == 8)],
        "brief": LOAD_WH[MINUTES.minute < 2],
        "clipped": LOAD_WH,
    }
    for site in sites:
        np.save(folder / f"source/{site}.npy", np.transpose(sines(100, seconds=1)))
    options = {"kind": "mains", "timezone": ZONE, "start_time": "2024-03-07", "path_pattern": "{site}.npy"}
    ingest(folder / "source", folder / "lake", options=SourceOptions(RATE, **options))
    opened = open_lake(folder / "lake")
    update_health(opened)
    for site, wh in sites.items():
        rows = {"time": wh.index.tz_convert("UTC").as_unit("us"), "energy_wh": wh / 2, "recorded_s": 60.0}
        table = pd.concat([pd.DataFrame(rows).assign(trusted=site != "clipped")] * 2).sort_values("time")
        replace_span(opened.storage, "energy", site, pa.Table.from_pandas(table, preserve_index=False))
    return folder / "lake"


def export(path, wh=LOAD_WH, interval="30min", decimals=3):
    """As a portal gives it: on the local clock, with no offsets."""
    kwh = (wh.resample(interval).sum() / 1000).round(decimals).tz_localize(None)
    kwh.rename_axis("Start").rename("Usage (kWh)").to_csv(path)
    return path


def test_a_fleet_s_exports_name_the_sites_that_differ(lake, tmp_path):
    (tmp_path / "bills").mkdir()
    for site in ("right", "halved", "early", "gaps", "brief", "stranger"):
        export(tmp_path / f"bills/{site}.csv")
    summary = compare_billing(lake, tmp_path / "bills", out=tmp_path / "days.parquet")
    found = {it.site: it for it in summary.sites}
    assert {site: it.differs for site, it in found.items()} == {
        "halved": True, "early": True, "brief": None, "right": False, "gaps": False,
    }  # fmt: skip
    assert "3 of 6 days, from 2024-03-10 to 2024-03-12" in found["halved"].finding
    assert "--scale 2`" in found["halved"].finding and "--shift -1h" in found["early"].finding
    assert summary.unmatched == ["stranger"]
    days = pd.read_parquet(tmp_path / "days.parquet").set_index("site")
    assert list(days.loc["gaps", "compared_s"] / 3600)[:3] == [16, 24, 16]
    daily_kwh = LOAD_WH.resample("D").sum().to_numpy() / 1000
    np.testing.assert_allclose(days.loc["right", "measured_kwh"], daily_kwh)


def test_daily_readings_are_the_site_s_own_days_and_need_whole_days(lake, tmp_path):
    path = export(tmp_path / "account.csv", interval="D")
    days = compare_billing(lake, path, site="right").days
    assert list(days.compared_s / 3600) == [24, 24, 24, 23, 24, 24]
    np.testing.assert_allclose(days.measured_kwh, days.billed_kwh, atol=1e-3)
    assert [str(day) for day in compare_billing(lake, path, site="gaps").days.day] == ["2024-03-08"]
    with pytest.raises(InputError, match="give --site"):
        compare_billing(lake, path)


@pytest.mark.parametrize("floor", [0, -np.inf], ids=["import", "net"])
def test_solar_agrees_with_a_meter_of_either_kind(lake, tmp_path, floor):
    path = export(tmp_path / "solar.csv", (LOAD_WH - SUN_WH).clip(floor))
    assert [it.differs for it in compare_billing(lake, path).sites] == [False]


def test_energy_that_is_all_untrusted_is_not_called_absent(lake, tmp_path):
    (found,) = compare_billing(lake, export(tmp_path / "clipped.csv")).sites
    assert found.differs is None and "none of its energy around those days is trusted" in found.finding


def test_a_meter_s_rounding_is_no_difference(lake, tmp_path):
    path = export(tmp_path / "right.csv", interval="D", decimals=0)
    assert [it.differs for it in compare_billing(lake, path, tolerance=0.001).sites] == [False]
