from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.meters import MeterOptions, choose_loads, read_meters
from nilm_etl.meters.vocabulary.names import not_a_load


def table(*names, seed=0, start="2024-01-01"):
    values = np.random.default_rng(seed).uniform(1, 9, (72, len(names))).round(2)
    return pd.DataFrame(values, pd.date_range(start, periods=72, freq="h", name="Time"), names)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *[(name, "weather") for name in ("OAT", "outdoorTemp", "Außen (°C)", "Humidity %", "Sun W/m2")],
        *[(name, "cost") for name in ("COST", "Price (EUR/kWh)", "Charge ($)")],
        *[(name, "not active power") for name in ("Voltage", "L1 (A)", "Q_kVArh", "Power factor")],
        *[(name, "generation") for name in ("PV (kW)", "Export kWh")],
        *[(name, "not in watts or watt-hours") for name in ("Gas (m3)", "Water [l/h]", "Valve (%)")],
        *[(name, None) for name in ("Low temp freezer (kW)", "EV charge kWh", "Production line", "Wing W")],
        *[(name, None) for name in ("Total Lighting (kW)", "Pump (A) kW", "2nd flr Water Cooler")],
    ],
)
def test_what_a_name_says(name, reason):
    assert not_a_load(name, None) == reason


def test_sums_are_found_whatever_their_names(read):
    loads = table("Fans", "Pumps", "Lights", "Lifts", "Ovens")
    sums = loads.assign(Plant=loads["Fans"] + loads["Pumps"], Incomer=loads.sum(axis=1).round(1))
    frame = read(sums.assign(Total=sums["Incomer"] + table("x", seed=1)["x"] - 5).to_csv())
    assert list(frame) == list(loads)
    assert frame.attrs["left_out"] == dict.fromkeys(["Total", "Plant", "Incomer"], "derived total")


def test_rare_loads_are_not_taken_for_sums_of_each_other(read):
    loads = table("Oven", "Dryer", "Shower", "Kettle")
    assert list(read((loads * (loads > 8.8)).assign(Base=1 + loads["Oven"] % 1).to_csv())) == [*loads, "Base"]


def test_a_total_that_stands_alone_is_the_load(read):
    assert list(read(table("Total kWh", "Temperature").to_csv())) == ["Total kWh"]


@pytest.mark.parametrize("name", ["Total (kW)", "Main meter (kW)"])
@pytest.mark.parametrize("parts", [["Fans (kW)"], ["Fans (kW)", "Lifts (kW)"]])
def test_a_meter_above_its_sub_meters_is_the_whole_load(write, name, parts):
    loads = table(*parts)
    loads[name] = loads.sum(axis=1) + table("unmetered", seed=1)["unmetered"]
    chosen = choose_loads(read_meters(write(loads.to_csv())).readings["meter"])
    np.testing.assert_allclose(chosen.values @ chosen.weights, loads[name])


@pytest.mark.parametrize(
    ("name", "restate"),
    [
        ("Demand (W)", lambda used: 1000 * used),
        ("Register (kWh)", lambda used: 900 + used.cumsum()),
        ("Max kW", lambda used: 1.3 * used),
    ],
)
def test_one_load_given_twice_counts_once(read, name, restate):
    used = table("15 min usage (kWh)")
    assert list(read(used.assign(**{name: restate(used.iloc[:, 0])}).to_csv())) == list(used)


def test_sheets_are_one_meter_unless_they_disagree(tmp_path):
    for second, meters in ((table("kW", start="2024-02-01"), ["meter"]), (table("kW", seed=1), ["A", "B"])):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
            table("kW").to_excel(book, sheet_name="A")
            second.to_excel(book, sheet_name="B")
        readings = read_meters(tmp_path / "book.xlsx").readings
        assert list(readings) == meters
        assert sum(len(meter.moments) for meter in readings.values()) == 144


def test_a_running_register_becomes_the_use_of_each_interval(read):
    used = table("kWh")
    frame = read((5000 + used.cumsum()).to_csv())
    np.testing.assert_allclose(frame["kWh"], used["kWh"][1:])
    assert list(frame.index) == list(used.index[:-1])


def test_loads_add_up_in_one_unit(write):
    text = table("Fans (kW)", "Lamp (W)", "Oven (kWh)").asfreq("30min", method="ffill").to_csv()
    loads = choose_loads(read_meters(write(text)).readings["meter"])
    assert (loads.unit, list(loads.weights)) == ("kW", [1, 0.001, 2])


def test_named_columns_overrule_the_choice(write):
    readings = read_meters(write(table("Fans", "PV ").to_csv())).readings["meter"]
    assert choose_loads(readings, ["pv", " Fans"]).names == ("PV", "Fans")
    with pytest.raises(InputError, match="'Fan', but the columns are: Fans, PV"):
        choose_loads(readings, ["Fan"])


@pytest.mark.parametrize("site", ["north", "100", None])
def test_energy_of_appliances(read, tmp_path, site):
    times = pd.to_datetime(["2024-01-01 00:00"] * 2 + ["2024-01-01 00:01"] * 2, utc=True)
    appliances = ["Kettle", "generation", "Solar pump", "generation"]
    energy = {"site": pd.Series([site] * 4, dtype="str"), "time": times, "appliance": appliances}
    pd.DataFrame(energy | {"energy_wh": [30, -2, 5, -3]}).to_parquet(tmp_path / "energy.parquet")
    frame = read(tmp_path / "energy.parquet")
    assert frame.to_dict("list") == {"Kettle": [30, 0], "Solar pump": [0, 5]}
    assert (frame.attrs["zone"], frame.attrs["units"]) == ("UTC", ("Wh", "Wh"))


def test_a_column_names_the_meters(write):
    both = pd.concat([table("kWh", seed=seed).assign(meter=f"00{seed}") for seed in (1, 2)])
    meters = read_meters(write(both.to_csv())).readings
    assert {name: meter.values.sum() for name, meter in meters.items()} == pytest.approx(
        both.groupby("meter")["kWh"].sum().to_dict()
    )
    by_flat = write(both.rename(columns={"meter": "flat"}).to_csv())
    assert list(read_meters(by_flat, MeterOptions(meter_column="Flat")).readings) == ["001", "002"]


def test_each_column_may_be_a_meter(write):
    path = write(table(*(f"M{number}" for number in range(301)), "Temperature").to_csv())
    with pytest.raises(InputError, match="--meter-per column"):
        choose_loads(read_meters(path).readings["meter"])
    assert len(read_meters(path, MeterOptions(meter_per="column")).readings) == 301


def test_files_that_follow_or_overlap_are_one_meter(write):
    whole = table("kW")
    meters = read_meters([write(whole[30:].to_csv(), "b.csv"), write(whole[:60].to_csv(), "a.csv")])
    assert list(meters.readings["meter"].values[:, 0]) == list(whole["kW"])
    assert meters.unused == {"duplicate": 30}


def test_files_that_differ_are_never_blended(write, tmp_path):
    for seed, name in enumerate(["north/jan.csv", "south/jan2.csv"]):
        write(table("kW", seed=seed).to_csv(), name)
    assert list(read_meters(tmp_path).readings) == ["jan", "jan2"]
    write(table("kW", start="2024-02-01").to_csv(), "north/later.csv")
    with pytest.raises(InputError, match="--meter-per folder"):
        read_meters(tmp_path)
    meters = read_meters(tmp_path, MeterOptions(meter_per="folder")).readings
    assert {name: len(meter.clock) for name, meter in meters.items()} == {"north": 144, "south": 72}


def test_nem12_channels_and_a_day_cut_short(read):
    lines = ["100,NEM12,202401010000,A,B"]
    for suffix, value in (("E1", "1.5"), ("B1", "0.5")):
        lines += [f"200,NMI0000001,E1B1,1,{suffix},N1,S1,kWh,30,", f"300,20240113,{f'{value},' * 48}A,,,,"]
    frame = read("\n".join([*lines, "300,20240114,1,2", "900"]))
    assert frame.to_dict("list") == {"E1": [1.5] * 48}
    assert frame.index[1] == pd.Timestamp("2024-01-13 00:30")
    assert frame.attrs["unused"] == {"cut short or repeated": 1}


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv does not exist"):
        read_meters(tmp_path / "absent.csv")


UCI = ["Global_active_power", "Sub_metering_1", "Sub_metering_2", "Sub_metering_3"]
END_USES = ["Cooling", "Heating", "Mechanical", "Lighting", "Plug Loads", "Data Center"]


@pytest.mark.parametrize(
    ("name", "rows", "first", "loads"),
    [
        ("nrel-office-2011.csv", 8760, "2011-01-01", [f"Total {use} (kW)" for use in END_USES]),
        ("retrofit-1-before.csv", 8735, "2009-01-02", ["Building 6 kW"]),
        ("uci-household-hourly.csv", 34589, "2006-12-16 17:00", UCI),
        ("uci-household-minutes.txt", 15921, "2006-12-16 17:24", UCI),
        ("uci-steel.csv", 35040, "2018-01-01", ["Usage_kWh"]),
        ("pge-export.csv", 8807, "2023-12-19", ["USAGE (kWh)"]),
        ("nem12-solar.csv", 8928, "2023-03-01", ["E1"]),
    ],
)
def test_real_exports(read, shared_data, name, rows, first, loads):
    frame = read(shared_data / "meters" / name)
    assert (len(frame), frame.index[0], list(frame)) == (rows, pd.Timestamp(first), loads)


def test_one_home_in_two_shapes(read, shared_data):
    long, by_day = (
        read(shared_data / "meters" / f"ausgrid-{shape}.csv") for shape in ("long", "day-per-row")
    )
    pd.testing.assert_series_equal(long["GC"], by_day["load"], check_names=False)


def test_the_manuals_example(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[3] / "docs" / "meters.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(manual.split("```python")[1].split("```")[0], {})
    total = pd.read_csv("office.csv", skiprows=2)["Total (kW)"].sum()
    assert float(capsys.readouterr().out.split()[4]) == pytest.approx(total, rel=1e-4)


def test_the_option_renames_the_one_meter_that_files_name(read):
    text = table("kWh").assign(EAN="871234567890123456").to_csv()
    assert (read(text).attrs["meter"], read(text, meter="home").attrs["meter"]) == (
        "871234567890123456",
        "home",
    )
