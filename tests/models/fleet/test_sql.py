"""The manual's queries, against pandas on the rows that were stored."""

from zoneinfo import ZoneInfo

import duckdb
import pandas as pd
import pytest

from nilm_etl.core.storage import Storage
from nilm_models.fleet.history import read_extent
from nilm_models.fleet.tariff_file import read_tariff
from nilm_models.fleet.usage import Usage
from tests.models.fleet.made_up import HOSTILE, cost_of


@pytest.fixture(scope="module")
def answers(fleet, manual):
    views, *queries = manual("sql")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET TimeZone = 'Asia/Tokyo'")  # the analyst's own clock must not matter
        database.execute(views.replace("'lake/", f"'{fleet.lake}/"))
        found = [database.execute(query).fetchall() for query in queries]
    return dict(
        zip(("months", "cost", "appliance_cost", "peak", "always_on", "coverage"), found, strict=True)
    )


@pytest.fixture(scope="module")
def clock(fleet):
    return fleet.energy.time.dt.tz_convert("Europe/London").dt


def test_kwh_by_appliance_and_month(answers, fleet, clock):
    expected = fleet.energy.groupby(["site", clock.month, "appliance"]).energy_wh.sum() / 1000
    found = {(site, int(month[5:]), name): kwh for site, month, name, kwh in answers["months"]}
    assert found == pytest.approx(expected.to_dict())


def test_cost(answers, fleet):
    expected = {site: cost_of(rows, "Europe/London") for site, rows in fleet.energy.groupby("site")}
    assert dict(answers["cost"]) == pytest.approx(expected)


def test_cost_by_appliance_is_the_reports(answers, fleet):
    storage, tariff = Storage.at(fleet.lake), read_tariff(fleet.tariff)
    found = pd.DataFrame(answers["appliance_cost"]).groupby([0, 2])[3].sum()
    for site in ("london", "sunny"):
        days = read_extent(storage, site).days(None, None, ZoneInfo("Europe/London"))
        costs = Usage(storage, site, days, tariff).daily.appliance_cost
        assert costs.pop("generation", 0) == 0 and found[site].to_dict() == pytest.approx(costs)


def test_shares_of_the_evening_peak(answers, fleet, clock):
    peak = fleet.energy[clock.hour.isin([16, 17, 18]) & (clock.day_of_week < 5)]
    wh = peak.groupby("appliance").energy_wh.sum().drop("generation").rename({"load 3": "numbered loads"})
    assert {name: share for name, _, share in answers["peak"]} == pytest.approx((wh / wh.sum()).to_dict())


def test_always_on_ranking(answers):
    assert [(site, round(watts, 3)) for site, watts in answers["always_on"]] == [
        (HOSTILE, 150),
        ("london", 90),
        ("sunny", 60),
    ]


def test_coverage(answers):
    found = {(site, month): figures for site, _, month, *figures in answers["coverage"]}
    assert found["london", "2024-11"] == [4, pytest.approx(84 * (1 - 45 / 3600)), 0, 0]
    assert found[HOSTILE, "2024-10"] == [7, 14.5 + 48, 4, 4]
