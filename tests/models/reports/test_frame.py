import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jinja2 import DictLoader

from nilm_etl.core.wording import counted
from nilm_models.reports import charts, page, wording
from nilm_models.reports.charts import Chart, colour
from tests.browser import drawn

MARKUP = '<a href="x"><b>$x$</b></a></script><img src=x onerror=alert(1)> %{y} &amp; {{7*7}}'
TEMPLATE = """{% extends "base.html" %}{% block title %}Every kind{% endblock %}{% block content %}
{% for chart in charts %}{{ chart }}{% endfor %}
{% filter long_table("events") %}
<tr><th>When</th><th data-choose>Appliance</th>
{% for n in range(8) %}<th>Step {{ n }} (W)</th>{% endfor %}</tr>
{% for name in names %}{% set row = loop.index0 %}
<tr><td>event {{ row }}</td><td>{{ name }}</td>
{% for n in range(8) %}<td>{{ row | fixed }}</td>{% endfor %}</tr>
{% endfor %}
{% endfilter %}{% endblock %}"""
HOUR = np.timedelta64(1, "h")
HOURS = np.delete(np.arange("2024-03-01T00", "2024-03-05T00", dtype="M8[h]"), np.s_[24:48])
DAYS = np.arange("2024-03-01", "2024-03-21", dtype="M8[D]")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    power = Chart(f"Power of {MARKUP} (W)", "Time (UTC)", unit="W")
    power.line(HOURS, 1000 + np.arange(len(HOURS)), MARKUP, step=HOUR)
    power.timeline(HOURS[[2, 30]], HOURS[[5, 31]], MARKUP)
    power.mark(HOURS[40], "<i>step</i>")
    energy = Chart("Energy (kWh a day)", "Day", unit="kWh")
    energy.bars(DAYS, np.where(np.arange(20) == 4, np.nan, 3.0), "Kettle", colour(0))
    energy.bars(DAYS, np.where(np.arange(20) == 4, np.nan, 1.5), "Fan", colour(1))
    energy.shade([DAYS[4] - 12 * HOUR], [DAYS[4] + 12 * HOUR], "No data")
    calendar = Chart("Pattern")
    calendar.cells(DAYS[:3], ["Night", "Day"], [[0, 0, np.nan], [1, 1, 1]], ["Low", "High"], ["#ccc", "#333"])
    names = [MARKUP if row == 2400 else f"load {row % 12}" for row in range(2500)]
    path = tmp_path_factory.mktemp("frame") / "report.html"
    with pytest.MonkeyPatch.context() as patch:
        loader = page._TEMPLATES.loader
        patch.setattr(loader, "loaders", [DictLoader({"all.html": TEMPLATE}), *loader.loaders])
        page.write_page(path, "all.html", charts=[power, energy, calendar], names=names)
    return path


def span_of(chart):
    low, high = map(np.datetime64, chart.locator(".plot").evaluate("plot => plot.layout.xaxis.range"))
    return (high - low) / HOUR


def test_on_a_desktop_names_stay_text_gaps_stay_gaps_and_dragging_zooms(report, view):
    shown = view(report)
    power, _, calendar = shown.locator(".chart").all()
    assert report.stat().st_size < 2.5e6
    assert not shown.locator("a, img, i").count()
    assert power.locator(".annotation").all_text_contents() == [MARKUP, "<i>step</i>"]
    assert power.locator(".legend").inner_text() == MARKUP
    assert power.locator(".xy .js-line").count() == 2  # one on each side of the missing day

    box = power.locator(".nsewdrag").first.bounding_box()
    right, y = box["x"] + box["width"], box["y"] + 50
    shown.mouse.move(right - 2, y)
    assert power.locator(".readout div").inner_text() == f"{MARKUP}: 1,071 W"
    assert power.locator(".readout b").inner_text() == "2024-03-04 23:00"
    whole = span_of(power)
    shown.mouse.down()
    shown.mouse.move(right - box["width"] / 4, y, steps=2)
    shown.mouse.up()
    assert span_of(power) == pytest.approx(whole / 4, rel=0.05)
    power.get_by_label("Show all").click()
    assert span_of(power) == pytest.approx(whole)

    calendar.locator(".plot").hover(position={"x": 600, "y": 180})
    assert calendar.locator(".readout div").inner_text() == "Day: High"


def test_on_a_phone_a_tap_reads_buttons_zoom_and_every_row_can_be_found(report, view):
    shown = view(report, phone=True)
    energy = shown.locator(".chart").nth(1)
    assert drawn(shown, 1)["Kettle"]["2024-03-05"] is None
    energy.locator(".plot").tap(position={"x": 58, "y": 150})
    energy.locator(".readout b").wait_for(timeout=10_000)
    read = energy.locator(".readout").inner_text()
    assert read.split("\n") == ["2024-03-01", "Kettle: 3 kWh", "Fan: 1.5 kWh", "Together: 4.5 kWh"]
    for _ in range(3):
        energy.get_by_label("Zoom in").tap()
    assert span_of(energy) == pytest.approx(20 * 24 / 8, rel=0.01)
    assert ":" not in "".join(energy.locator(".xtick").all_text_contents())
    energy.get_by_role("button", name="Fan").tap()
    assert energy.locator(".trace.bars").count() == 1

    def first_cells():
        return shown.locator("tbody td:first-child").all_inner_texts()

    assert shown.inner_text("output") == "1 to 25 of 2,500"
    shown.get_by_role("combobox").select_option("load 1")
    shown.get_by_role("button", name="Next").tap()
    assert (shown.inner_text("output"), first_cells()[0]) == ("26 to 50 of 209", "event 301")
    shown.get_by_role("button", name="Step 0").tap()
    assert first_cells()[:2] == ["event 2497", "event 2485"]
    shown.get_by_role("combobox").select_option(index=0)
    shown.get_by_role("searchbox").fill("<IMG src")
    assert first_cells() == ["event 2400"]
    assert shown.inner_text("tbody td:nth-child(2)") == MARKUP
    assert shown.locator("table").evaluate("table => (table.scrollLeft = 300, table.scrollLeft)") > 100
    assert shown.locator("tbody td").first.bounding_box()["x"] == pytest.approx(16, abs=1)


@given(st.integers(10_001, 600_000), st.randoms())
def test_a_long_line_is_thinned_but_keeps_its_peak_and_its_gap(length, random):
    y = np.sin(np.arange(length))
    peak, gap = random.sample(range(length), 2)
    y[peak], y[gap] = 9, np.nan
    kept = charts._extremes(y)
    assert {peak, gap} <= set(kept) and len(kept) <= 10_002 and kept.max() < length


def test_a_year_of_minutes_and_runs_makes_a_small_chart_that_says_it_was_thinned():
    minutes = np.arange("2024-01-01", "2025-01-01", dtype="M8[m]")
    chart = Chart("Power (W)")
    chart.line(minutes, np.random.default_rng(0).random(len(minutes)))
    chart.timeline(minutes[::10], minutes[3::10], "Fridge")
    html = chart.__html__()
    assert len(html) < 200_000 and "drawn as one" in html


def test_wording():
    assert [counted(n, "site") for n in (0, 1, 1200)] == ["0 sites", "1 site", "1,200 sites"]
    shares = [wording.percent(share) for share in (0, 0.001, 0.5, 0.999, 1, None)]
    assert shares == ["0%", "<1%", "50%", ">99%", "100%", "–"]
    amounts = [wording.energy(wh) for wh in (-0.001, 250, -1500, 25_000, np.nan)]
    assert amounts == ["0.00 Wh", "250 Wh", "-1.50 kWh", "25.0 kWh", "–"]
