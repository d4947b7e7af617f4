"""Loads across the legs or phases of a supply, under every usual fitting of the sensor."""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd
import pytest

from nilm_etl import InputError, SourceOptions, ingest, simulate
from nilm_etl.simulation import Use, mains_capture
from nilm_models import Disaggregator, correct, disaggregate, disaggregate_lake, train

RATE = 2400
START = datetime(2024, 3, 4, 7, tzinfo=UTC)
USES = (Use("Water heater", (3, 21), legs=(0, 1)), Use("Vacuum cleaner", (7, 13), legs=(1,)))
USES += (Use("Kettle", (10, 17), legs=(0,)),)


@cache
def home(supply, uses=USES, seconds=24, **options):
    return mains_capture(seconds, uses=uses, supply=supply, sample_rate=RATE, **options)


def write(folder, files, **columns):
    """Each file is its volts, its amps, and what its row of the manifest says beyond `columns`."""
    folder.mkdir(exist_ok=True)
    rows = []
    for number, (volts, amps, stated) in enumerate(files):
        np.save(folder / f"{number}.npy", samples := np.vstack([volts, amps]).T)
        places = np.split(np.arange(samples.shape[1]).astype(str), [len(np.atleast_2d(volts))])
        row = dict(zip(("voltage_column", "current_column"), map(",".join, places), strict=True))
        usual = {"site": "home", "kind": "mains", "start_time": START, "sample_rate": RATE}
        rows.append({"path": f"{number}.npy"} | row | usual | columns | stated)
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder


@pytest.fixture
def run(tmp_path_factory):
    def disaggregated(*files, model=None, **columns):
        out = tmp_path_factory.mktemp("out")
        summary = disaggregate(write(tmp_path_factory.mktemp("in"), files, **columns), model, out)
        return summary, *(pd.read_parquet(out / f"{name}.parquet") for name in ("events", "runs"))

    return disaggregated


def assert_as_true(found, mains, share=0.03):
    summary, events, runs = found
    assert summary.problems == []
    assert events.delta_power_w.tolist() == pytest.approx([it.delta_power_w for it in mains.events], rel=0.07)
    true_wh = [
        energy_wh for label, energy_wh in mains.energy_wh.items() if label not in ("always_on", "solar")
    ]
    assert sorted(runs.energy_wh) == pytest.approx(sorted(true_wh), rel=0.08)
    assert sum(summary.energy_wh.values()) == pytest.approx(sum(mains.energy_wh.values()), rel=share)


@pytest.mark.parametrize("supply", ["split", "two", "three"])
def test_a_load_between_two_legs_is_one_event_and_one_run(run, supply):
    mains = home(supply)
    _, events, runs = found = run((mains.voltage, mains.current, {}))
    assert_as_true(found, mains, share=0.002)
    assert events.channel.tolist() == ["1+2", "2", "1", "2", "1", "1+2"]
    assert runs.channel.tolist() == ["1+2", "2", "1"]
    assert abs(events.delta_reactive_var[0]) < 0.03 * events.delta_power_w[0]


@pytest.mark.parametrize("supply", ["split", "two", "three"])
@pytest.mark.parametrize(
    ("named", "late_s"), [(False, 0), (True, 0), (True, 0.7043)], ids=["unnamed", "named", "two clocks"]
)
def test_legs_may_come_in_files_of_their_own(run, supply, named, late_s):
    mains = home(supply)
    files = [
        (
            volts,
            amps,
            {
                "channel": (named and f"L{leg}") or None,
                "start_time": START + timedelta(0, late_s * (leg == 1)),
            },
        )
        for leg, (volts, amps) in enumerate(zip(mains.voltage, mains.current, strict=True))
    ]
    assert_as_true(run(*files), mains, share=0.002)


@pytest.mark.parametrize("supply", ["split", "two", "three"])
@pytest.mark.parametrize("label", ["Car charger", "Heat pump", "Dryer", "Fridge"])
def test_loads_that_start_slowly_or_unevenly_are_one_too(run, supply, label):
    legs = (0, 1, 2) if supply == "three" else (0, 1)
    mains = home(supply, (Use(label, (2, 12), legs=legs),), 14)
    _, events, runs = run((mains.voltage, mains.current, {}))
    is_uneven = label == "Dryer"  # its motor is on one leg
    assert events.channel.tolist() == ["+".join("123"[: len(legs)])] * 2
    assert events.delta_power_w[0] == pytest.approx(mains.events[0].delta_power_w, rel=0.15 - 0.1 * is_uneven)
    assert len(runs) == 1


@pytest.mark.parametrize("supply", ["split", "three"])
@pytest.mark.parametrize(
    ("other", "unit", "later_s"),
    [("Kettle", 0, 0.06), ("Kettle", 2, 0), ("Kettle", 4, 0), ("Vacuum cleaner", 0, 0), ("Microwave", 0, 0)],
)
def test_unrelated_loads_that_switch_together_stay_two(run, supply, other, unit, later_s):
    uses = Use("Kettle", (2, 6), legs=(0,)), Use(other, (2 + later_s, 6 + later_s), unit=unit, legs=(1,))
    mains = home(supply, uses, 8)
    _, events, runs = run((mains.voltage, mains.current, {}))
    assert (sorted(events.channel), sorted(runs.channel)) == (["1", "1", "2", "2"], ["1", "2"])


def test_a_load_across_legs_does_not_get_the_number_of_one_with_its_current(run):
    mains = home("split", (Use("Kettle", (2, 4), legs=(0, 1)),), 6)
    again = np.hstack([mains.current, mains.current * [[1], [0]] + home("split", (), 6).current * [[0], [1]]])
    runs = run((np.tile(mains.voltage, 2), again, {}))[2]
    assert (runs.channel.tolist(), runs.appliance.nunique()) == (["1+2", "1"], 2)


@pytest.mark.parametrize(
    ("supply", "voltage", "order", "signs"),
    [
        ("split", 0, [0, 1], [1, 1]),
        ("split", 0, [0, 1], [1, -1]),
        ("split", 1, [0, 1], [1, 1]),
        ("two", 0, [0, 1], [1, 1]),
        ("two", 1, [1, 0], [1, 1]),
        ("three", 0, [0, 1, 2], [1, 1, 1]),
        ("three", 2, [0, 2, 1], [1, 1, 1]),
    ],
)
def test_one_voltage_serves_every_clamp(run, supply, voltage, order, signs):
    mains = home(supply)
    assert_as_true(run((mains.voltage[voltage], mains.current[order] * np.c_[signs], {})), mains, share=0.02)


@pytest.mark.parametrize("supply", ["split", "three"])
def test_one_voltage_in_the_lake_and_across_files(run, tmp_path, supply):
    mains, cut = home(supply), round(3.1 * RATE)
    files = [
        (mains.voltage[0, :cut], mains.current[:, :cut], {}),
        (mains.voltage[0, cut:], mains.current[:, cut:], {"start_time": START + timedelta(0, cut / RATE)}),
    ]
    assert_as_true(found := run(*files), mains, share=0.02)
    ingest(write(tmp_path / "in", files), tmp_path / "lake")
    disaggregate_lake(tmp_path / "lake")
    events, runs, health = (
        pd.concat(map(pd.read_parquet, (tmp_path / "lake" / name).rglob("*.parquet")))
        for name in ("events", "runs", "health")
    )
    assert events.delta_power_w.tolist() == pytest.approx(found[1].delta_power_w.tolist())
    assert (runs.channel.tolist(), set(health.supply), health.fault.any()) == (
        ["1+2", "2", "1"],
        {supply},
        False,
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Of simulated American homes: one has met only 120 V loads, and the other larger ones too."""
    folder, small = tmp_path_factory.mktemp("american"), ["Kettle", "Vacuum cleaner", "Fridge"]
    for name, appliances in (("small", small), ("all", [*small, "Water heater", "Dryer"])):
        simulate(
            folder / "archive", sites=8, seconds=0.3, supply="split", appliances=appliances, sample_rate=RATE
        )
        ingest(folder / "archive", folder / f"lake-{name}")
        train(folder / f"lake-{name}", folder / name, recipe="quick")
    return folder / "small", folder / "all"


def test_only_a_model_that_has_met_240_volts_names_a_load_across_legs(run, models):
    mains = home("split")
    (_, events, runs), (summary, _, named) = (
        run((mains.voltage, mains.current, {}), model=it) for it in models
    )
    assert events.unknown.tolist() == [True, False, False, False, False, True]
    assert events.unknown_reason[0] == "the supply is unlike that of the training data"
    assert runs.appliance.tolist() == ["unknown", "Vacuum cleaner", "Kettle"]
    assert named.appliance.tolist() == ["Water heater", "Vacuum cleaner", "Kettle"]
    assert summary.energy_wh == pytest.approx(mains.energy_wh | {"unknown": 0}, rel=0.02, abs=0.1)


@pytest.mark.parametrize(("supply", "voltages"), [("split", ...), ("split", 0), ("two", ...), ("three", ...)])
def test_the_stream_joins_them_as_the_batch_does(run, stream, models, supply, voltages):
    mains = home(supply, (*USES, Use("Dryer", (5, 9, 15, 19, 22.5), (0, 1, 0, 1), legs=(0, 1))), 26)
    _, events, runs = run((mains.voltage[voltages], mains.current, {}), model=models[1])
    streamed, fed = stream(models[1], mains.voltage[voltages], mains.current, RATE, [777, 5000])
    streamed.sort(key=lambda it: it.offset_s)
    assert [it.channel for it in streamed] == events.channel.tolist()
    assert [it.delta_power_w for it in streamed] == pytest.approx(events.delta_power_w.tolist(), rel=0.01)
    assert sorted(it.energy_wh for it in fed.take_runs()) == pytest.approx(sorted(runs.energy_wh), rel=0.02)


@pytest.mark.parametrize("supply", ["two", "three"])
def test_the_stream_refuses_one_voltage_for_different_phases(stream, models, supply):
    mains = home(supply)
    with pytest.raises(InputError, match="each phase's own voltage"):
        stream(models[1], mains.voltage[0], mains.current, RATE)


def test_a_header_may_name_one_phase_s_voltage_beside_every_current(tmp_path):
    mains = home("three")
    columns = dict(zip(("Va", "Ia", "Ib", "Ic"), [mains.voltage[0], *mains.current], strict=True))
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    summary = disaggregate(tmp_path / "a.parquet", None, tmp_path / "out", options=SourceOptions(RATE))
    assert (summary.events, summary.problems) == (6, [])
    assert sum(summary.energy_wh.values()) == pytest.approx(sum(mains.energy_wh.values()), rel=0.02)


def test_another_load_may_start_on_one_leg_a_moment_later(run, models):
    uses = Use("Water heater", (2, 12)), Use("Kettle", (2.2, 7), legs=(0,))
    mains = home("split", uses, 14)
    summary, _, runs = run((mains.voltage, mains.current, {}), model=models[1])
    assert sorted(runs.appliance) == ["Kettle", "Water heater"]
    for label in ("Water heater", "Kettle"):
        assert summary.energy_wh[label] == pytest.approx(mains.energy_wh[label], rel=0.06)


def test_one_voltage_may_be_in_each_leg_s_file(run):
    mains = home("split")
    assert_as_true(run(*((mains.voltage[0], amps, {}) for amps in mains.current)), mains, share=0.02)


def test_a_dryer_with_its_programme_is_one_run(run, stream, models):
    mains = home("split", (("Dryer", 2, 62),), 65)
    summary, events, runs = run((mains.voltage, mains.current, {}), model=models[1])
    assert events.delta_power_w.tolist() == pytest.approx([it.delta_power_w for it in mains.events], rel=0.07)
    assert list(zip(runs.channel, runs.appliance, strict=True)) == [("1+2", "Dryer")]
    fed = stream(models[1], mains.voltage, mains.current, RATE, [5000])[1]
    assert [(it.channel, it.appliance) for it in fed.take_runs()] == [("1+2", "Dryer")]
    for found in (summary.energy_wh, fed.energy_wh()):
        assert found["Dryer"] == pytest.approx(mains.energy_wh["Dryer"], rel=0.02)


def test_a_supply_that_is_stated_anew_reaches_the_lake_s_tables(tmp_path):
    mains, found = home("split"), []
    source = write(tmp_path / "in", [(mains.voltage, mains.current, {})], supply="three", timezone="UTC")
    for old, new in (("", ""), ("three", "split"), ("UTC", "Pacific/Honolulu")):
        (source / "manifest.csv").write_text((source / "manifest.csv").read_text().replace(old, new))
        ingest(source, tmp_path / "lake")
        disaggregate_lake(tmp_path / "lake")
        health = pd.concat(map(pd.read_parquet, (tmp_path / "lake" / "health").rglob("*.parquet")))
        found.append((health.fault.dropna().tolist(), {day.day for day in health.day}))
    assert found == [(["wrong_supply"], {4}), ([], {4}), ([], {3})]


@pytest.mark.parametrize("later_s", [0, 0.05])
@pytest.mark.parametrize("at_start", [True, False])
def test_halves_get_no_name_when_a_third_load_switches_with_them(run, stream, models, at_start, later_s):
    kettle_s = (2 + later_s, 11) if at_start else (4, 8 + later_s)
    mains = home("split", (Use("Water heater", (2, 8)), Use("Kettle", kettle_s, legs=(0,))), 14)
    summary, events, _ = run((mains.voltage, mains.current, {}), model=models[0])
    assert set(events.channel[~events.unknown]) == {"1"}
    for found in (summary.energy_wh, stream(models[0], mains.voltage, mains.current, RATE)[1].energy_wh()):
        assert found["Kettle"] == pytest.approx(mains.energy_wh["Kettle"], rel=0.06)


@pytest.mark.parametrize("late_s", [4.3, -47.2])
def test_halves_get_no_name_where_the_legs_clocks_are_far_apart(run, models, late_s):
    mains, starts = home("split"), (START, START + timedelta(0, late_s))
    files = zip(mains.voltage, mains.current, ("L1", "L2"), starts, strict=True)
    found = run(*((*it, {"channel": name, "start_time": at}) for *it, name, at in files), model=models[0])
    assert sorted(found[2].appliance) == ["Kettle", "Vacuum cleaner", "unknown", "unknown"]


@pytest.mark.parametrize("stated", ["single", "two", "three"])
def test_a_wrong_statement_does_not_divide_a_load_across_legs(run, stated):
    mains = home("split")
    assert run((mains.voltage[0], mains.current, {}), supply=stated)[2].channel.tolist() == ["1+2", "2", "1"]


@pytest.mark.parametrize("supply", ["split", None], ids=["stated", "shown by a load"])
def test_one_leg_of_two_is_reported_and_names_no_half(run, models, supply):
    mains = home("split", (Use("Water heater", (-1, 4)), Use("Water heater", (10, 13), unit=1)), 15)
    summary, events, runs = run((mains.voltage[0], mains.current[0], {}), model=models[0], supply=supply)
    assert ["only 1 of its 2 legs" in problem for problem in summary.problems] == [True]
    assert set(events.unknown_reason) == {"it may be part of a load across legs"}
    assert set(runs.appliance) == {"unknown"}
    fed = Disaggregator(models[0], RATE, supply=supply)
    events = [*fed.feed(mains.voltage[0], mains.current[0]), *fed.finish()]
    # With no supply, a stream knows only a half that is too large for one leg.
    assert [it.unknown for it in events] == [bool(supply), True, True]
    assert ("Kettle" not in fed.energy_wh()) == bool(supply)


def test_a_lone_leg_stays_marked_on_later_days_unless_it_is_stated_to_be_all(tmp_path):
    heater = home("split", (Use("Water heater", (2, 7), unit=1),), 10)  # of over 4 kW
    motor = home("split", (Use("Vacuum cleaner", (2, 7), legs=(0,)),), 10)
    files = [
        (mains.voltage[0], mains.current[0], {"start_time": START + timedelta(day)})
        for day, mains in enumerate([motor, heater, motor])
    ]
    for supply, trusted in ((None, [True, False, False]), ("single", [True] * 3)):
        ingest(write(tmp_path / "in", files, supply=supply), tmp_path / "lake")
        disaggregate_lake(tmp_path / "lake")
        energy = pd.concat(map(pd.read_parquet, (tmp_path / "lake" / "energy").rglob("*.parquet")))
        assert energy.groupby("time").trusted.all().tolist() == trusted


def test_a_leg_that_stays_away_leaves_the_other_marked_until_it_comes_or_is_retired(tmp_path, models):
    mains, lake = home("split", (Use("Water heater", (2, 7)),), 10), tmp_path / "lake"

    def night(name, *days_and_legs):
        files = [
            (
                mains.voltage[leg],
                mains.current[leg],
                {"channel": f"L{leg}", "start_time": START + timedelta(day)},
            )
            for day, leg in days_and_legs
        ]
        (tmp_path / "in").mkdir(exist_ok=True)
        if files:
            write(tmp_path / "in" / name, files)
        ingest(tmp_path / "in", lake)
        disaggregate_lake(lake, models[0])
        energy = pd.concat(map(pd.read_parquet, (lake / "energy").rglob("*.parquet"))).sort_values("time")
        return energy.groupby("time").trusted.all().tolist(), "Kettle" in set(energy.appliance)

    assert night("first", (0, 0), (0, 1), (5, 0), (9, 0)) == ([True, False, False], False)
    assert night("late", (5, 1)) == ([True, True, False], False)
    correct(lake, "home", channel="L1", start=START + timedelta(6), withdraw=True)
    assert night("none")[0] == [True, True, True]


def test_a_motor_s_start_keeps_its_energy_with_one_voltage_in_each_phase_s_file(run):
    uses = (*USES, *(Use("Vacuum cleaner", (at, at + 2.5), unit=1, legs=(2,)) for at in (2, 8, 14, 20)))
    mains = home("three", uses)
    summary = run(*((mains.voltage[0], it, {"channel": f"L{leg}"}) for leg, it in enumerate(mains.current)))[
        0
    ]
    together = run((mains.voltage[0], mains.current, {}))[0]
    assert sum(summary.energy_wh.values()) == pytest.approx(sum(together.energy_wh.values()), rel=1e-4)
