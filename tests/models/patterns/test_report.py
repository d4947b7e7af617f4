"""The command, its manual and its report, as a user meets them."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from nilm_etl.simulation.meters import simulate_readings
from nilm_models.patterns import track_patterns

MANUAL = (Path(__file__).parents[3] / "docs" / "patterns.md").read_text(encoding="utf-8")
MARKUP = "<img src=x onerror=alert(1)> $\\frac{$ {{7*7}}"


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()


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


def test_the_report_shows_everything_and_names_stay_text(page, office, tmp_path):
    table = office.rename(columns={"Kitchen (kW)": MARKUP}).assign(meter=MARKUP)
    table.loc[30, "Plugs (kW)"] = 90
    table.to_parquet(tmp_path / "a.parquet")
    loads = [name for name in table if name not in ("Time", "meter")]
    summary = track_patterns(tmp_path / "a.parquet", tmp_path, columns=loads, compare=True)
    page.goto(summary.report.as_uri())
    text = page.inner_text("body")
    assert page.inner_text("h1") == f"Consumption patterns of {MARKUP}"
    assert f"In 2023-07, pattern 3 merged into pattern 2, with {MARKUP} down" in text
    assert (
        page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth > 0)")
        == [True] * 4
    )
    for expected in ("weekdays, 19:00 to 23:00", "Mon 2023-01-02 06:00", "X-means", "LAMDA as published"):
        assert expected in text


def test_many_meters_are_ranked_with_a_page_for_the_first(page, tmp_path):
    meters = [
        simulate_readings(months=5, changes=seed == 1, seed=seed).assign(site=f"<b>{seed}")
        for seed in range(3)
    ]
    pd.concat(meters).to_parquet(tmp_path / "a.parquet", index=False)
    page.goto(track_patterns(tmp_path / "a.parquet", tmp_path, by="day", reports=1).report.as_uri())
    assert page.locator("tr").count() == 4
    page.click("a")
    assert page.inner_text("h1") == "Consumption patterns of <b>1"
    assert page.get_by_alt_text("Each pattern's mean day").is_visible()
