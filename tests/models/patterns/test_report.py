"""The command, its manual and its report, as a user meets them."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from nilm_etl.simulation.meters import simulate_readings
from nilm_models.patterns import track_patterns
from tests.browser import drawn

MANUAL = (Path(__file__).parents[3] / "docs" / "patterns.md").read_text(encoding="utf-8")
MARKUP = "<img src=x onerror=alert(1)> $\\frac{$ {{7*7}}"


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_manuals_examples(nilm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in examples("python"):
        exec(example, {})
    printed = nilm(*shlex.split(examples("sh")[0])[1:], cwd=tmp_path).stdout
    assert printed == examples("text")[0]
    assert len(pd.read_parquet("patterns/assignments.parquet")) == 8760


def test_the_command_names_the_option_that_it_needs(nilm, tmp_path):
    (tmp_path / "a.csv").write_text('Time,"Fans, east",Pumps\n01/02/2024,1,2\n02/02/2024,3,1\nTotal,4,3\n')
    arguments = "patterns", tmp_path / "a.csv", "--out", tmp_path / "out"
    assert "--date-order" in nilm(*arguments, status=2).stderr
    printed = nilm(
        *arguments, "--date-order", "dmy", "--columns", '"Fans, east"', "--state", tmp_path / "s"
    ).stdout
    assert "Columns used: Fans, east\n" in printed
    assert "Rows not used: 1 (1 without a time)" in printed


def test_a_meter_set_aside_shows_in_the_exit_status(nilm, office, tmp_path):
    dead = office[["Time"]][:50].assign(meter="dead")
    pd.concat([office[:50].assign(meter="live"), dead]).to_csv(tmp_path / "a.csv", index=False)
    printed = nilm("patterns", tmp_path / "a.csv", "--out", tmp_path / "out", status=3).stdout
    assert "Meter dead was set aside" in printed


@pytest.mark.parametrize("phone", [False, True])
def test_the_report_shows_everything_and_names_stay_text(view, office, tmp_path, phone):
    table = office.rename(columns={"Kitchen (kW)": f"{MARKUP} (kW)"}).assign(meter=MARKUP)
    table.loc[30, "Plugs (kW)"] = 90
    table = table[~table["Time"].between("2023-02-10", "2023-02-14 18:00")]
    table.to_parquet(tmp_path / "a.parquet", index=False)
    loads = [name for name in table if name not in ("Time", "meter")]
    page = view(track_patterns(tmp_path / "a.parquet", tmp_path, columns=loads, compare=True).report, phone)
    text = page.inner_text("body")
    assert page.inner_text("h1") == f"Consumption patterns of {MARKUP}"
    assert f"merged into pattern 2, having held 9% of the time. The mean of {MARKUP} (kW) rose" in text
    assert (page.locator(".plot").count(), page.locator("img, a").count()) == (5, 0)
    for expected in ("weekdays, 19:00 to 23:00", "2023-01-02 06:00 Mon", "X-means", "LAMDA as published"):
        assert expected in text
    assert f"{table[loads].sum().sum():,.0f} kWh" in text
    days = drawn(page)["Whole load"]
    assert days["2023-02-09"] == pytest.approx(
        table[table["Time"].dt.day_of_year == 40][loads].sum(axis=1).mean()
    )
    assert [days.get(f"2023-02-{day}") for day in range(10, 15)] == [None] * 5


def test_a_fleet_is_ranked_and_a_meters_page_is_its_own(view, tmp_path):
    for seed in range(3):
        readings = simulate_readings(months=5, minutes=30, changes=seed == 1, seed=seed).drop(columns="state")
        names = {name: name.replace(" (kW)", f" {seed} (kWh)") for name in readings}
        readings.rename(columns=names).assign(site=f"<b>{seed}").to_parquet(
            tmp_path / f"{seed}.parquet", index=False
        )
    page = view(track_patterns(tmp_path, tmp_path / "out", by="day", reports=1).report, phone=True)
    name, change, finding = page.locator(".long tr").nth(1).locator("td").all_inner_texts()[:3]
    assert name == "<b>1" and finding.startswith(f"The load rose by {change.removeprefix('+')}")
    page.click("a")
    page.wait_for_selector("body[data-ready] nav")
    text = page.inner_text("body")
    assert page.inner_text("h1") == "Consumption patterns of <b>1"
    assert "Each pattern's mean day (kWh per 30 minutes)" in text
    assert "Plugs 1" in text and "Plugs 0" not in text
    page.click("text=All meters")
    page.wait_for_selector("text=Consumption patterns of 3 meters")


def test_one_of_each_is_not_a_plural(view, office, tmp_path):
    office[:1].to_parquet(tmp_path / "a.parquet", index=False)
    page = view(track_patterns(tmp_path / "a.parquet", tmp_path, columns=["Plugs (kW)"]).report)
    assert page.locator(".card").all_text_contents()[1:5] == [
        "1reading",
        "1month",
        "1pattern",
        "0transitions",
    ]
