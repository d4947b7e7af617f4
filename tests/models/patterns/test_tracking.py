import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, pairwise_distances, silhouette_score

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.simulation.meters import BIRTH_MONTH, DRIFT_MONTH, LOADS, MERGE_MONTH, simulate_readings
from nilm_models.patterns import track_patterns


@pytest.mark.parametrize("method", ["lamda", "xmeans"])
@pytest.mark.parametrize(("seed", "minutes"), [(0, 60), (1, 60), (2, 15)])
def test_the_planted_birth_merge_and_drift(track, method, seed, minutes):
    readings = simulate_readings(seed=seed, minutes=minutes)
    tables, _ = track(readings, method=method)
    assert tables["transitions"][["period", "kind", "load"]].to_numpy().tolist() == [
        [f"2023-{BIRTH_MONTH:02d}", "emerge", "Car chargers (kW)"],
        [f"2023-{MERGE_MONTH:02d}", "merge", "Kitchen (kW)"],
        [f"2023-{DRIFT_MONTH:02d}", "drift", "Lighting (kW)"],
    ]
    assert adjusted_rand_score(readings["state"], tables["assignments"]["cluster"]) > 0.999


@pytest.mark.parametrize(("period", "first", "count"), [("week", "2022-W52", 53), ("quarter", "2023-Q1", 4)])
def test_weeks_and_quarters(track, office, period, first, count):
    tables, summary = track(office, period=period)
    assert (tables["assignments"]["period"][0], summary.periods) == (first, count)
    # The first week is a Sunday alone, which is too little to say that working and lunch then emerge.
    assert list(tables["transitions"]["kind"]) == ["emerge", "merge", "drift"]


def test_nothing_changes_in_a_steady_building(track):
    tables, summary = track(simulate_readings(changes=False))
    assert tables["transitions"].empty
    assert "No lasting step" in summary.findings[0]


def test_the_tables_hold_the_readings_and_their_means(track, office):
    tables, _ = track(office, compare=True)
    rows = tables["assignments"]
    assert list(rows) == ["meter", "time", "period", "cluster", *LOADS, "unusual"]
    pd.testing.assert_frame_equal(rows[list(LOADS)], office[list(LOADS)])
    assert list(rows["time"]) == list(office["Time"])
    groups = rows.groupby(["period", "cluster"])
    np.testing.assert_allclose(tables["centroids"][list(LOADS)], groups[list(LOADS)].mean(), atol=1e-9)
    assert list(tables["centroids"]["size"]) == list(groups.size())
    assert list(tables["quality"].groupby("method").size().items()) == [
        ("lamda", 12),
        ("lamda-published", 12),
        ("xmeans", 12),
    ]


@pytest.mark.parametrize(
    ("column", "unit", "kwh"), [("Use", None, 192), ("Use", "kW", 48), ("Use (Wh)", None, 0.192)]
)
def test_totals_to_check_against_a_bill(track, column, unit, kwh):
    times = pd.date_range("2024-03-01", periods=96, freq="15min")
    tables, summary = track(pd.DataFrame({"Time": times, column: np.tile([1.5, 2.5], 48)}), unit=unit)
    assert tables["ranking"]["energy_kwh"][0] == pytest.approx(kwh)
    shown = f"{kwh:.1f}" if kwh > 10 else kwh
    assert f"Energy: {shown} kWh from 2024-03-01 00:00 to 2024-03-02 00:00, read every 15 minutes" in str(
        summary
    )


def test_later_months_do_not_alter_earlier_ones(track, office):
    later = office["Time"] >= "2023-06-01"
    changed = office.copy()
    changed.loc[later, "Plugs (kW)"] *= 40
    short, long = track(office[~later])[0], track(changed)[0]
    for name in ("assignments", "centroids", "transitions", "quality"):
        pd.testing.assert_frame_equal(short[name], long[name][: len(short[name])])


def test_a_step_is_dated_and_put_down_to_its_load(track):
    readings = simulate_readings(months=30, changes=False)
    readings["Ventilation (kW)"] += 9 + 8 * np.cos(2 * np.pi * readings["Time"].dt.day_of_year / 365)
    readings.loc[readings["Time"] >= "2024-05-14", "Plugs (kW)"] += 8
    tables, summary = track(readings)
    assert (str(tables["ranking"]["shift_date"][0]), tables["ranking"]["shift_load"][0]) == (
        "2024-05-14",
        "Plugs (kW)",
    )
    assert "around 14 May 2024" in summary.findings[0]
    assert "Across the step, Plugs (kW) went from 13." in summary.findings[0]
    assert "may be the season" not in summary.findings[0]


def test_a_shutdown_is_dated_at_both_ends(track):
    readings = simulate_readings(changes=False)
    readings.loc[readings["Time"].between("2023-06-15", "2023-08-14 23:00"), list(LOADS)] = 0
    fall, rise = track(readings)[1].findings[:2]
    assert fall.startswith("The load fell") and "(2023-06-15)" in fall
    assert rise.startswith("The load rose around 15 August 2023")


@pytest.mark.parametrize(
    ("load", "cause"),
    [
        ("Plugs (kW)", "Plugs (kW) went from 13.4 to 33.4 kW."),
        ("unmetered", "No sub-meter explains much of it."),
    ],
)
def test_a_step_at_the_main_meter_is_traced_to_its_sub_meters(track, load, cause):
    readings = simulate_readings(changes=False).drop(columns="state").assign(unmetered=30.0)
    readings.loc[readings["Time"] >= "2023-07-01", load] += 20
    total = readings.iloc[:, 1:].sum(axis=1)
    step = track(readings.drop(columns="unmetered").assign(**{"Total (kW)": total}))[1].findings[0]
    assert "(2023-07-01)" in step
    assert cause in step


@pytest.mark.parametrize("gap", [slice(None, 4300), slice(4300, None)])
def test_a_sub_meter_that_starts_or_stops_is_no_change_in_use(track, gap):
    readings = simulate_readings(changes=False)
    readings.loc[gap, "Lighting (kW)"] = np.nan
    tables, summary = track(readings)
    none, lack, _ = summary.findings
    assert none.startswith("No lasting step")
    assert lack.startswith("Lighting (kW) lacks 4,")
    assert (summary.transitions, tables["ranking"]["change"][0]) == ({}, 0)
    assert adjusted_rand_score(readings["state"], tables["assignments"]["cluster"]) > 0.999
    assert tables["centroids"]["Lighting (kW)"].isna().sum() >= 5 * 3


@pytest.mark.parametrize("time", ["1970-01-01", "2022-12-31 23:00", "2023-04-01"])
def test_a_lone_reading_in_a_period_makes_no_transition(track, office, time):
    quarter = office[office["Time"] < "2023-04-01"]
    lone = quarter[:1].assign(Time=pd.Timestamp(time), **{"Kitchen (kW)": 90.0})
    _, summary = track(pd.concat([quarter, lone]))
    assert (summary.periods, summary.transitions) == (4, {})


def test_monthly_bills_are_not_said_to_have_no_change(track):
    months = pd.date_range("2020-01-01", periods=48, freq="MS")
    tables, summary = track(
        pd.DataFrame({"Time": months, "kWh": np.repeat([300, 400], 24) + months.month % 3})
    )
    assert "28 days or more" in summary.findings[0] and "so few readings" in summary.findings[1]
    assert tables["ranking"]["change"].isna().all()


def test_readings_missing_here_and_there_make_no_patterns(track):
    readings = simulate_readings(months=3, changes=False)
    lost = np.random.default_rng(0).random((len(readings), len(LOADS))) < 0.2
    readings[list(LOADS)] = readings[list(LOADS)].mask(lost)
    _, summary = track(readings)
    assert (summary.patterns, summary.transitions) == (3, {})


def test_a_fleet_waits_on_disk(track, office, tmp_path, monkeypatch):
    monkeypatch.setattr("nilm_etl.core.spill._IN_MEMORY_BYTES", 1)
    monkeypatch.setattr("nilm_models.patterns.jobs._METERS_A_TASK", 1)
    monkeypatch.setattr("nilm_models.patterns.report.tables._ROW_GROUP_CELLS", 1)
    (fleet := tmp_path / "fleet").mkdir()
    dense = simulate_readings(months=1, minutes=5).drop(columns="state")
    for meter in range(60):
        dense.assign(meter=f"m{meter}").to_parquet(fleet / f"{meter}.parquet")
    track(office)
    tracemalloc.start()
    summary = track_patterns(fleet, tmp_path / "many")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.rows == 60 * len(dense)
    assert peak < 60 * dense.memory_usage().sum() / 2


@pytest.mark.parametrize(("order", "ids"), [("meter", "str"), ("Time", "category")])
def test_a_long_file_is_read_in_piles_to_the_same_result(track, office, monkeypatch, order, ids):
    fleet = pd.concat(office[meter : 200 + meter].assign(meter=100 + meter) for meter in range(12))
    fleet = pd.concat([fleet, fleet[:5]]).astype({"meter": ids}).sort_values(order, kind="stable")
    whole, expected = track(fleet)
    monkeypatch.setattr("nilm_etl.meters.long_files.PILE_CELLS", 4000)
    monkeypatch.setattr("nilm_etl.meters.piles.PILE_CELLS", 4000)
    monkeypatch.setattr("nilm_etl.meters.whole_files.parquet_table", None)
    piled, summary = track(fleet)
    assert (summary, summary.unused_rows) == (expected, {"duplicate": 5})
    pd.testing.assert_frame_equal(piled["assignments"], whole["assignments"])


def test_a_glitch_is_unusual_and_nothing_more(track, office):
    glitched = office.copy()
    glitched.loc[2000, "Kitchen (kW)"] = 1e7
    tables, summary = track(glitched)
    assert tables["assignments"]["unusual"][2000]
    assert tables["assignments"]["unusual"].mean() < 0.001
    assert summary.transitions == {"emerge": 1, "merge": 1, "drift": 1}
    assert tables["centroids"]["Kitchen (kW)"].max() < 30


def test_a_dead_meter_does_not_cost_the_other_loads_their_rows(track, office):
    gaps = office.copy()
    gaps.loc[gaps["Time"].dt.month == 2, "Ventilation (kW)"] = np.nan
    gaps.loc[5, "Plugs (kW)"] = np.nan
    tables, summary = track(gaps)
    assert summary.rows == len(office)
    assert summary.energy_kwh == pytest.approx(gaps[list(LOADS)].sum().sum())
    assert tables["assignments"]["Ventilation (kW)"].isna().sum() == 28 * 24
    assert "Missing values, left empty in the tables: 673" in summary.notes


def test_daily_profiles_tell_weekdays_from_weekends(track):
    readings = simulate_readings(months=4, changes=False, minutes=15)
    readings["Time"] = readings["Time"].dt.tz_localize("UTC")
    tables, summary = track(readings[["Time", "Lighting (kW)"]], by="day", timezone="Europe/London")
    days = tables["assignments"]
    assert len(days) == 120
    assert list(days)[4:6] == ["00:00", "00:30"]
    assert (days["time"].dt.hour == 0).all()
    assert summary.unused_rows == {"in an incomplete day": 4}
    assert adjusted_rand_score(days["time"].dt.day_of_week[:59] < 5, days["cluster"][:59]) == 1


def test_loads_may_be_named_like_the_tables_own_columns(track, office):
    tables, _ = track(office[:200].rename(columns={"Plugs (kW)": "Cluster"}), columns=["cluster", LOADS[0]])
    assert list(tables["assignments"]["Cluster (load)"]) == list(office["Plugs (kW)"][:200])


@pytest.mark.parametrize("rows", [1, 2, 30])
def test_very_few_rows(track, office, rows):
    assert len(track(office[:rows], columns=list(LOADS), compare=True)[0]["assignments"]) == rows


@pytest.mark.parametrize("option", [{"method": "kmeans"}, {"period": "year"}, {"by": "hour"}])
def test_a_wrong_option_is_named(track, office, option):
    with pytest.raises(InputError, match=f"--{next(iter(option))} is one of"):
        track(office, **option)


def test_results_are_neither_read_back_nor_written_over_the_input(track, office, tmp_path):
    first, _ = track(office[:300])
    pd.testing.assert_frame_equal(track(tmp_path)[0]["assignments"], first["assignments"])
    with pytest.raises(InputError, match="another --out"):
        track(tmp_path / "out" / "assignments.parquet")


def test_many_meters_on_dask_workers(track, office, tmp_path):
    meters = [
        simulate_readings(months=5, changes=seed == 3, seed=seed).assign(meter=f"m{seed}")
        for seed in range(5)
    ]
    meters.append(office[:50].assign(meter="dead", **dict.fromkeys(LOADS, np.nan)))
    here, _ = track(pd.concat(meters))
    there, summary = track(pd.concat(meters), state=tmp_path / "state", compute=Compute(workers=2))
    for name, table in here.items():
        pd.testing.assert_frame_equal(there[name], table)
    assert summary.meters[0] == there["ranking"]["meter"][0] == "m3"
    assert list(summary.set_aside) == ["dead"]
    assert len(list((tmp_path / "state" / "meters").iterdir())) == 6


@pytest.mark.parametrize("name", ["nrel-office-2011.csv", "charlottesville-circuits.csv"])
def test_real_patterns_are_as_good_as_k_means(track, shared_data, name):
    tables, summary = track(shared_data / "meters" / name)
    rows = tables["assignments"].dropna()
    loads = rows[summary.columns]
    counts, scores = [], []
    for _, month in ((loads - loads.min()) / (loads.max() - loads.min())).groupby(rows["period"]):
        labels, distances = rows["cluster"][month.index], pairwise_distances(month)
        counts.append((labels.value_counts(normalize=True) >= 0.02).sum())
        batch = KMeans(labels.nunique(), n_init=3, random_state=0).fit_predict(month)
        scores.append([silhouette_score(distances, each, metric="precomputed") for each in (labels, batch)])
    ours, k_means = np.mean(scores, axis=0)
    assert min(counts) >= 2
    assert np.mean(counts) >= 3
    assert ours >= 0.95 * k_means


def test_the_retrofit_is_found_and_dated(track, shared_data):
    tables, summary = track(*sorted((shared_data / "meters").glob("retrofit-*.csv")))
    meter = tables["ranking"].iloc[0]
    assert "2009-10" < str(meter["shift_date"]) < "2010-05"
    assert -0.35 < meter["shift_share"] < -0.15
    assert summary.findings[0].startswith("The load fell")
    assert summary.findings[1] == "The median load was 30.9 kW in 2009, 20.5 kW in 2010 and 17.6 kW in 2011."


def test_a_nem12_meter_that_only_exports_is_set_aside(track, shared_data):
    _, summary = track(shared_data / "meters" / "nem12-multiple-meters.csv")
    assert (summary.meters, summary.columns, list(summary.set_aside)) == (
        ["NCDE001111"],
        ["E1", "E2"],
        ["NDDD001888"],
    )


@pytest.mark.parametrize("columns", [["Import (kWh)", "Export (kWh)"], ["kWh", "Export"], ["Mains (kWh)"]])
def test_import_export_and_net_are_the_same_in_any_form(track, office, columns):
    net = (office["Plugs (kW)"][:200] - 20 * office["Time"][:200].dt.hour.between(11, 14)) / 10
    forms = [net.clip(lower=0), -net.clip(upper=0)] if len(columns) > 1 else [net]
    tables, summary = track(office[["Time"]][:200].assign(**dict(zip(columns, forms, strict=True))))
    bought, sold = net[net > 0].sum(), -net[net < 0].sum()
    assert (
        summary.totals[1]
        == f"Imported: {bought:.1f} kWh. Exported: {sold:.1f} kWh. Net: {net.sum():.1f} kWh."
    )
    figures = tables["ranking"].loc[0, ["energy_kwh", "exported_kwh", "net_kwh"]].tolist()
    assert figures == pytest.approx([forms[0].sum(), sold, net.sum()])
