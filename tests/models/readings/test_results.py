import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nilm_etl import Compute
from nilm_etl.core.errors import InputError
from nilm_models import disaggregate_readings, evaluate_readings
from nilm_models.readings import evaluation
from nilm_models.readings.scores import Tally, on_w
from tests.browser import drawn
from tests.models.readings.made_up import made_up_home, metering, with_mains, write_csv


def test_the_command_splits_files_and_sets_aside_what_it_cannot_read(nilm, readings_training, tmp_path):
    home = made_up_home(20, days=1)
    gappy = with_mains(home, np.where(np.arange(1440) // 60 == 5, np.nan, home.mains_w))
    files = [write_csv(metering(it), tmp_path) for it in (gappy, made_up_home(21, 1, 900))]
    (tmp_path / "plugs.csv").write_text(
        "time,Kettle,Fridge\n2024-01-01 00:00,5,90\n2024-01-01 00:01,2000,7\n"
    )
    arguments = ("--model", readings_training.model, "--out", tmp_path / "out")
    done = nilm("readings", "disaggregate", *files, tmp_path / "plugs.csv", *arguments, status=3)
    assert "1 set aside" in done.stdout
    energy = pd.read_parquet(tmp_path / "out/energy.parquet")
    assert energy.groupby("site").time.nunique().to_dict() == {"home-20": 1380, "home-21": 96}
    by_minute = energy[energy.site == "home-20"].groupby("time").energy_wh.sum()
    np.testing.assert_allclose(by_minute, gappy.mains_w[~np.isnan(gappy.mains_w)] / 60, rtol=1e-5)


def test_days_are_those_of_the_homes_clock(readings_model, tmp_path):
    home = replace(made_up_home(22, start="2024-03-30"), zone="Europe/Berlin")
    disaggregate_readings([home], readings_model, tmp_path, interval="1d")
    days = pd.read_parquet(tmp_path / "energy.parquet").groupby("time")
    assert days.recorded_s.max().div(3600).tolist() == [23, 23, 24, 2]
    assert set(days.size().index.tz_convert("Europe/Berlin").hour) == {0}
    assert days.energy_wh.sum().sum() == pytest.approx(home.mains_w.sum() / 60, rel=1e-5)


def test_the_report_shows_each_days_energy(readings_model, tmp_path, view):
    home = replace(made_up_home(23), site="<b>Flat 1</b>")
    summary = disaggregate_readings([home], readings_model, tmp_path)
    page = view(tmp_path / "report.html", phone=True)
    assert page.locator("h2").last.inner_text() == home.site
    assert sum(drawn(page)["Kettle"].values()) == pytest.approx(summary.energy_wh["Kettle"] / 1000, rel=1e-4)


def test_results_replace_only_their_own_kind(readings_model, tmp_path):
    for _ in range(2):
        disaggregate_readings([made_up_home(24, 1)], readings_model, tmp_path)
    before = (tmp_path / "energy.parquet").read_bytes()
    with pytest.raises(InputError, match="no home can be used"):
        disaggregate_readings([], readings_model, tmp_path)
    assert (tmp_path / "energy.parquet").read_bytes() == before
    with pytest.raises(InputError, match="not an earlier output"):
        evaluate_readings([], tmp_path)


def test_scores_by_hand():
    true_w, said_w = np.array([0, 100, 100, 100, np.nan, 0]), np.array([60, 80, 0, 100, 500, np.nan])
    assert Tally.of(true_w, said_w, 50).figures() == pytest.approx(
        {"f1": 2 / 3, "precision": 2 / 3, "recall": 2 / 3}
        | {"mae_w": 45, "zero_mae_w": 75, "estimated_w": 60, "energy_error": -0.2}
    )
    names = ("Dish washer", "Fridge", "Kettle", "Microwave", "Washer dryer")
    assert [on_w(name, 6) for name in names] == [on_w(name, 60) for name in names] == [10, 50, 500, 200, 20]


def test_evaluation_scores_each_site_by_a_model_that_never_saw_it(tmp_path, monkeypatch, view):
    homes = [made_up_home(0), made_up_home(1, owns=["Fridge"]), metering(made_up_home(2), "Kettle")]
    seen, split_power = {}, evaluation.split_power

    def watched(model, home, interval_s):
        seen[home.site] = model.description.training["sites"]
        return split_power(model, home, interval_s)

    monkeypatch.setattr(evaluation, "split_power", watched)
    options = {"test_sites": ["home-0", "home-1"], "intervals": ["1min"], "steps": 40, "compute": Compute(1)}
    summary = evaluate_readings(iter(homes), tmp_path, **options)
    assert seen == {"home-0": ["home-1", "home-2"], "home-1": ["home-0", "home-2"]}
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    [result] = metrics["intervals"]
    ran = [homes[0].appliances_w["Fridge"], homes[0].appliances_w["Kettle"], homes[1].appliances_w["Fridge"]]
    assert (metrics["protocol"], result["pairs"], len(result["by_site"])) == ("site", 3, 4)
    assert metrics["zero_mae_w"] == pytest.approx(np.mean(ran), rel=1e-5)
    assert metrics["mae_w"] < metrics["zero_mae_w"]
    assert f"F1 {metrics['f1']:.2f}" in str(summary)
    assert set(drawn(view(tmp_path / "report.html"))) == {"mains", "sub-meter", "estimate"}


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [(1, {}, "at least two sites"), (2, {"test_sites": ["x"]}, "x is not among")],
)
def test_evaluation_needs_a_site_to_hold_out(tmp_path, count, options, message):
    with pytest.raises(InputError, match=message):
        evaluate_readings([made_up_home(seed, 1) for seed in range(count)], tmp_path, **options)
