import shlex
import shutil

import fsspec
import pytest

from nilm_etl.core.errors import InputError
from nilm_models.fleet import report_fleet
from nilm_models.fleet.pages import page_name
from tests.browser import drawn
from tests.models.fleet.made_up import HOSTILE, NOTHING_CAME, ZONES, cost_of


@pytest.fixture(scope="module")
def pages(fleet):
    report_fleet(fleet.lake, fleet.folder / "all", tariff=fleet.tariff)
    return fleet.folder / "all"


def table(page, selector):
    rows = page.locator(selector).locator("tr").evaluate_all("rows => rows.map(row => row.innerText)")
    return {cells[0]: cells[1:] for cells in (row.split("\t") for row in rows)}


@pytest.mark.parametrize("zone", [None, "Asia/Kathmandu"])
def test_energy_and_cost_go_by_each_sites_clock_or_the_one_given(fleet, tmp_path, zone):
    summary = report_fleet(
        fleet.lake, tmp_path, tariff=fleet.tariff, start="2024-10-27", end="3 Nov 2024", timezone=zone
    )
    cost = used = imported = exported = 0
    for site, rows in fleet.energy.groupby("site"):
        clock = zone or ZONES[site] or "UTC"
        rows = rows[rows.time.dt.tz_convert(clock).dt.date.astype(str).between("2024-10-27", "2024-11-03")]
        net = rows.groupby("time").energy_wh.sum() / 1000
        imported, exported = imported + net[net > 0].sum(), exported - net[net < 0].sum()
        used += rows.query("appliance != 'generation'").energy_wh.sum() / 1000
        cost += cost_of(rows, clock)
    found = summary.cost, summary.used_kwh, summary.imported_kwh, summary.exported_kwh
    assert found == pytest.approx((cost, used, imported, exported))


def test_a_sites_page_has_local_days_and_a_gap_for_a_gap(fleet, pages, view):
    page = view(pages / page_name("london"), phone=True)
    rows = fleet.energy.query("site == 'london' and appliance == 'Kettle'")
    kwh = rows.groupby(rows.time.dt.tz_convert("Europe/London").dt.date.astype(str)).energy_wh.sum() / 1000
    energy = drawn(page, 0)
    assert energy["Kettle"] == pytest.approx({**kwh, "2024-10-29": None})
    assert energy["always_on"]["2024-10-27"] / energy["always_on"]["2024-10-28"] == pytest.approx(25 / 24)
    assert drawn(page, 2)[""]["2024-10-29"] is None  # cost
    assert set(drawn(page, 3)[""].values()) == {90, None}  # always on, whatever part was recorded
    assert drawn(page, 4)["Recorded"]["2024-10-30"] == pytest.approx(50, abs=1)
    days = table(page, "[data-noun=days]")
    assert days["2024-10-29"] == ["–", "–", "0.0%", "–", "–"]
    assert days["2024-10-27"][2] == days["2024-10-28"][2] == "98.8%"
    assert days["2024-11-04"][2] == "49.4%"  # the history ends at noon
    assert table(page, "[data-noun=problems]")["2024-10-29"] == [NOTHING_CAME, "1"]
    assert "xport" not in page.inner_text("body")


def test_at_a_solar_site_the_appliances_share_only_the_cost_of_the_import(pages, view):
    page = view(pages / page_name("sunny"))
    appliances, parts = table(page, "[data-noun=appliances]"), table(page, "#cost")
    assert appliances.pop("generation")[1:3] == ["–", "–"]
    del appliances["Appliance"]
    assert sum(float(cells[1][:-1]) for cells in appliances.values()) == pytest.approx(100, abs=0.2)
    costs = [float(cells[2]) for cells in appliances.values()]
    assert sum(costs) == pytest.approx(float(parts["Imported energy"][0]), abs=0.03)
    assert float(parts["Credit for export"][0]) < 0


def test_the_fleets_page_sums_the_sites_and_leads_to_each_and_back(fleet, pages, view):
    page = view(pages / "report.html", phone=True)
    wh = fleet.energy.groupby("appliance").energy_wh.sum().rename({"load 3": "numbered loads"})
    found = {name: sum(days.values()) for name, days in drawn(page, 0).items()}
    assert found == pytest.approx((wh / 1000).to_dict(), rel=1e-5)
    assert list(table(page, "[data-noun=problems]"))[1:] == [HOSTILE, "london"]
    page.locator("[data-noun=sites]").get_by_role("link", name="onerror").click()
    page.wait_for_selector("body[data-ready]")
    assert page.inner_text("h1") == f"Energy at {HOSTILE}"
    assert "measured while a channel was clipped" in page.inner_text(".note")
    assert set(drawn(page, 3)[""].values()) == {150, None}  # the lost phase does not lower the floor
    assert "Sensor fault" in page.locator(".legend").first.inner_text()
    assert page.get_by_role("link", name="All sites").get_attribute("href") == "report.html"
    assert {path.name for path in pages.iterdir()} == {
        "report.html",
        "report-charts.js",
        *map(page_name, ZONES),
    }


def test_days_outside_the_history_have_no_energy(fleet, tmp_path):
    summary = report_fleet(fleet.lake, tmp_path, start="2030-01-01", tariff=fleet.tariff)
    assert str(summary).startswith("3 sites: no energy on these days.")
    assert all("There is no energy for these days" in path.read_text() for path in tmp_path.glob("*.html"))


def test_only_an_earlier_report_is_replaced(fleet, pages, tmp_path):
    out = shutil.copytree(pages, tmp_path / "out")
    shutil.copy(out / page_name("london"), out / page_name("erased since"))
    shutil.copy(out / page_name("london"), out / "site-london-in-may.html")
    (out / page_name("sunny")).write_text("<title>Mine</title>")
    with pytest.raises(InputError, match="not an earlier output"):
        report_fleet(fleet.lake, out)
    assert (out / page_name("sunny")).read_text() == "<title>Mine</title>"
    (out / page_name("sunny")).unlink()
    report_fleet(fleet.lake, out)
    assert {path.name for path in out.glob("site-*")} == {"site-london-in-may.html", *map(page_name, ZONES)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "2024-11-02", "end": "2024-11-01"}, "after the end"),
        ({"start": "01/11/2024"}, "not clearly a date"),
        ({"timezone": "London"}, "unknown"),
        ({"tariff": "absent.csv"}, "absent.csv"),
    ],
)
def test_a_wrong_option_writes_nothing(fleet, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        report_fleet(fleet.lake, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_days_with_no_data_are_answered_with_those_that_have_some(fleet, tmp_path):
    assert "to 2024-11-04, in UTC." in str(report_fleet(fleet.lake, tmp_path, start="2025-01-01"))


def test_days_before_a_tariffs_first_prices_are_not_priced_by_its_last(fleet, tmp_path):
    (tmp_path / "tariff.csv").write_text("price,since\n0.3,2024-11-01\n")
    with pytest.raises(InputError, match="--start 2024-11-01"):
        report_fleet(fleet.lake, tmp_path, tariff=tmp_path / "tariff.csv")


def test_the_manuals_command_writes_to_a_url(fleet, manual, nilm_here, bucket):
    arguments = shlex.split(manual("sh")[1].replace("pages", f"{bucket}/pages"))[1:]
    printed = nilm_here(*arguments, cwd=fleet.folder).stdout
    assert printed.endswith(f" GBP.\nReport: {bucket}/pages/report.html\n")
    assert len(fsspec.filesystem("s3").ls(f"{bucket}/pages")) == 5
