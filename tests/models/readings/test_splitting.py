from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nilm_etl.homes import Home
from nilm_etl.homes.series import MeterPower
from nilm_models.model import ReadingsModel
from nilm_models.readings import energy_table, estimation, split_power, splitting
from nilm_models.readings.habits import with_habits
from nilm_models.readings.scores import Tally, on_w
from tests.models.readings.made_up import made_up_home, rows_of, with_mains


def kwh(home, watts):
    return np.nansum(watts * home.duration_s) / 3.6e6


@pytest.mark.parametrize("interval_s", [10, 30, 60])
def test_a_new_homes_appliances_are_found_though_most_training_homes_did_not_meter_one(
    readings_model, interval_s
):
    home = made_up_home(10, interval_s=interval_s)
    truth, split = home.on_grid(60), split_power(readings_model, home)
    assert list(split.appliances_w) == ["Fridge", "Kettle", "always_on", "unknown"]
    for name, true_w in truth.appliances_w.items():
        figures = Tally.of(true_w, split.appliances_w[name], on_w(name, 60)).figures()
        assert figures["f1"] > 0.85
        assert figures["mae_w"] < 0.35 * figures["zero_mae_w"]
    assert split.appliances_w["always_on"].mean() == pytest.approx(150, abs=6)


def test_an_appliance_that_the_home_lacks_gets_next_to_nothing(readings_model):
    for lacking, owned in (("Kettle", "Fridge"), ("Fridge", "Kettle")):
        split = split_power(readings_model, made_up_home(11, owns=[owned]))
        assert split.appliances_w[lacking].mean() < 2 < split.appliances_w[owned].mean()


def test_a_fridge_is_not_named_where_the_mains_stands_still_each_night(readings_model):
    """Some other load cycles just like one, but only by day."""
    home = made_up_home(11)
    is_night, noise_w = np.arange(3 * 1440) % 1440 < 300, np.random.default_rng(0).normal(0, 2, 3 * 1440)

    def fridge_w(night_w):
        split = split_power(readings_model, with_mains(home, np.where(is_night, night_w, home.mains_w)))
        return split.appliances_w["Fridge"].mean()

    assert readings_model.resolution_for(60).cycling == ["Fridge"]
    assert fridge_w(150 + noise_w) == 0
    assert fridge_w(150) > 15  # the logger is stuck


@pytest.mark.parametrize(("lag_s", "step_s", "jitter_s"), [(23, 60, 0), (30, 60, 2), (0, 61, 0), (0, 59, 0)])
def test_stamps_off_the_round_minute_blur_no_reading(readings_model, monkeypatch, lag_s, step_s, jitter_s):
    home, shown, estimate = made_up_home(10, 2), [], splitting.estimate
    monkeypatch.setattr(splitting, "estimate", lambda *given: shown.append(given[2]) or estimate(*given))
    rows = np.arange(len(home.time))
    start_s = lag_s + step_s * rows + np.random.default_rng(0).integers(-jitter_s, jitter_s + 1, len(rows))
    mains = MeterPower.of(home.start_s[0] + start_s, home.mains_w)
    stamped = Home.of("off", mains, ())
    split, plain = (split_power(readings_model, it) for it in (stamped, home))
    assert np.isclose(shown[0][:, None], home.mains_w, rtol=1e-6).any(axis=0).mean() > 0.96
    for name in ("Kettle", "Fridge"):
        assert kwh(split, split.appliances_w[name]) == pytest.approx(
            kwh(plain, plain.appliances_w[name]) * step_s / 60, rel=0.03
        )
    np.testing.assert_allclose(sum(split.appliances_w.values()), stamped.on_grid(60).mains_w, rtol=1e-5)


def test_coarse_readings_go_to_the_members_for_their_interval(readings_model):
    home = made_up_home(12, interval_s=600)
    assert readings_model.resolution_for(600).interval_s == 900
    assert kwh(home, split_power(readings_model, home, 600).appliances_w["always_on"]) == pytest.approx(
        10.8, rel=0.05
    )


@pytest.mark.parametrize("interval_s", [1800, 3600, 86_400])
def test_readings_too_coarse_for_the_model_name_no_appliance(readings_model, interval_s):
    split = split_power(readings_model, made_up_home(12, interval_s=interval_s), interval_s)
    assert list(split.appliances_w) == ["always_on", "unknown"]
    assert split.appliances_w["always_on"].mean() == pytest.approx(170 * (interval_s < 86_400), abs=25)
    assert "cannot see" in split.notes[0]
    assert "Fridge, Kettle" in split.notes[0]


def test_what_training_could_not_see_is_not_reported(readings_model):
    blind = [it.model_copy(update={"unseen": ["Kettle"]}) for it in readings_model.description.resolutions]
    model = ReadingsModel(
        readings_model.description.model_copy(update={"resolutions": blind}), readings_model.graphs
    )
    split = split_power(model, made_up_home(10))
    assert list(split.appliances_w) == ["Fridge", "always_on", "unknown"]
    assert split.appliances_w["unknown"].max() > 2000
    assert split.notes[0].endswith("1 minute: Kettle.")


def test_solar_export_is_generation_and_hides_no_kettle(readings_model):
    home = made_up_home(13)
    sun_w = 3000 * np.sin((np.arange(len(home.time)) % 1440 - 360) / 720 * np.pi).clip(0)
    plain = split_power(readings_model, home).appliances_w
    parts = split_power(readings_model, with_mains(home, home.mains_w - sun_w)).appliances_w
    assert kwh(home, parts["generation"]) == pytest.approx(-kwh(home, sun_w), rel=0.1)
    assert kwh(home, parts["Kettle"]) == pytest.approx(kwh(home, plain["Kettle"]), rel=0.2)
    assert parts["always_on"].mean() == pytest.approx(150, abs=10)
    assert "generation" not in plain


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 99),
    count=st.sampled_from([1, 2, 17, 3000]),
    own_s=st.sampled_from([1, 7, 60, 300, 900, 1800]),
    out_s=st.sampled_from([10, 60, 600, 3600]),
    offset_w=st.sampled_from([0, -300, -1e4]),
    missing=st.sampled_from([0, 0.3, 1]),
)
def test_parts_are_never_negative_and_add_up_to_the_mains_with_its_gaps(
    readings_model, seed, count, own_s, out_s, offset_w, missing
):
    random = np.random.default_rng(seed)
    mains_w = (offset_w + random.choice([0, 120, 2500], count)[np.arange(count) // 3]).astype(np.float32)
    mains_w[(random.random(count) < missing)[np.arange(count) // 11]] = np.nan
    time = np.datetime64("2024-05-01T23:00:13", "ns") + (own_s * np.arange(count)).astype("m8[s]")
    home = Home("any", time, own_s, mains_w)
    split = split_power(readings_model, home, out_s)
    np.testing.assert_allclose(
        sum(split.appliances_w.values()), home.on_grid(out_s).mains_w, rtol=1e-5, atol=0.01
    )
    for name, watts in split.appliances_w.items():
        assert not ((watts > 0) if name == "generation" else (watts < 0)).any()
    rows = energy_table(split).to_pandas()
    assert rows.energy_wh.sum(skipna=False) == pytest.approx(1000 * kwh(home, mains_w), rel=1e-5, abs=1e-3)
    assert rows.time.nunique() == (split.duration_s > 0).sum()


@pytest.mark.parametrize("interval_s", [60, 900])
def test_a_day_with_its_context_is_split_as_in_the_whole(readings_model, monkeypatch, interval_s):
    home, day = made_up_home(14, 40, interval_s), 86_400 // interval_s
    first, (before, after) = (
        35 * day,
        (int(it // interval_s) + 3 for it in readings_model.context_s(interval_s)),
    )
    home = with_mains(home, np.where(abs(np.arange(len(home.time)) - first + 30) < 25, np.nan, home.mains_w))
    whole = split_power(readings_model, home, interval_s)
    monkeypatch.setattr(estimation, "_BLOCK", 1024)
    part = split_power(readings_model, rows_of(home, slice(first - before, first + day + after)), interval_s)
    for name, watts in whole.appliances_w.items():
        np.testing.assert_allclose(part.appliances_w[name][before:][:day], watts[first:][:day], atol=0.05)


def test_a_doubtful_run_gains_if_it_is_like_the_homes_sure_ones_and_loses_if_not():
    """Ten sure runs of three readings, and on a later day two doubtful ones."""
    rows = (10 * np.arange(12)[:, None] + np.arange(3)).ravel()
    chance, if_on_w = np.repeat([0.95] * 10 + [0.45] * 2, 3), np.repeat([2700.0] * 11 + [2000.0], 3)
    revised = with_habits(rows, np.repeat([0] * 10 + [5] * 2, 3), chance, if_on_w)
    np.testing.assert_allclose(revised[:30], 0.95)
    assert revised[-1] < 0.2 < 0.5 < revised[-4]
    np.testing.assert_allclose(with_habits(rows, np.repeat([0] * 10 + [40] * 2, 3), chance, if_on_w), chance)


def test_a_file_that_ends_on_a_busy_hour_keeps_its_floor(readings_model):
    home = rows_of(made_up_home(15), slice(1500))
    split = split_power(readings_model, with_mains(home, home.mains_w + 900 * (np.arange(1500) > 1400)))
    assert split.appliances_w["always_on"][-1] == pytest.approx(150, abs=8)


def test_sub_meters_have_no_bearing(readings_model):
    home = made_up_home(10)
    with_meters, without = (split_power(readings_model, it) for it in (home, replace(home, appliances_w={})))
    np.testing.assert_equal(with_meters.appliances_w, without.appliances_w)
