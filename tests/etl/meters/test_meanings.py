"""Columns whose names mislead: main meters, departments and rare units."""

import numpy as np
import pandas as pd
import pytest

from nilm_etl.simulation.meters import LOADS, simulate_readings

OFFICE = simulate_readings(months=1).set_index("Time")[list(LOADS)]
TOTAL = OFFICE.sum(axis=1)
IS_OPEN = OFFICE["Lighting (kW)"] > 15
NOISE = np.random.default_rng(1).normal(0, 1, (2, len(OFFICE)))
SUN = np.sin((OFFICE.index.hour.to_numpy() - 6) * np.pi / 12).clip(0) * (20 + NOISE[0])


@pytest.mark.parametrize("parts", [list(LOADS), ["Plugs (kW)", "Kitchen (kW)"], ["Plugs (kW)"]])
@pytest.mark.parametrize("names", [["MSB-7 (kW)"], ["CT1 (kW)", "CT2 (kW)"]])
def test_a_main_meter_is_told_from_the_numbers(read, parts, names):
    main = 2.2 * TOTAL.mean() + TOTAL + 30 * IS_OPEN + NOISE[0]
    legs = [main] if len(names) == 1 else [main / 2 + NOISE[1], main / 2 - NOISE[1]]
    frame = read(OFFICE[parts].assign(**dict(zip(names, legs, strict=True))).round(2).to_csv())
    assert frame.attrs["kwh"] == pytest.approx(main.sum(), rel=1e-4)
    assert list(frame) == [*parts, *names]


@pytest.mark.parametrize(
    "loads",
    [
        OFFICE.assign(**{"Data hall (kW)": 200 + NOISE[0]}),
        OFFICE.assign(**{"Process (kW)": 50 + 70 * IS_OPEN + NOISE[0]}),
        pd.DataFrame({"North wing (kW)": 1.1 * TOTAL + 5, "South wing (kW)": TOTAL}),
        pd.DataFrame({"Chiller (kW)": 1.1 * TOTAL + 5, "Tower (kW)": TOTAL}),
    ],
)
def test_a_large_load_is_no_main_meter(read, loads):
    assert read(loads.to_csv()).attrs["kwh"] == pytest.approx(loads.sum().sum())


def test_a_real_homes_main_meter_under_another_name(read, shared_data):
    home = read(shared_data / "meters" / "uci-household-hourly.csv")[:3000]
    names = ["Z (kW)", "Kitchen (Wh)", "Laundry (Wh)", "Heater (Wh)"]
    home = home.set_axis(names, axis=1) / [60, 1, 1, 1]  # the first is a sum of minutes
    assert read(home.rename_axis("Time").to_csv()).attrs["kwh"] == pytest.approx(home["Z (kW)"].sum())


@pytest.mark.parametrize(
    "name",
    [
        *("Export warehouse", "Export despatch", "Reverse osmosis", "Injection moulding", "Cost centre 4"),
        *("Radiation lab", "Received goods", "Target hall", "Battery shop"),
    ],
)
def test_a_department_is_a_load_whatever_its_name(read, name):
    loads = OFFICE.rename(columns={"Plugs (kW)": f"{name} (kW)"})
    assert read(loads.to_csv()).attrs["kwh"] == pytest.approx(TOTAL.sum())


def test_a_department_may_close_at_night(read):
    loads = OFFICE.assign(**{"Export warehouse (kW)": IS_OPEN * (9 + NOISE[0])})
    assert read(loads.to_csv()).attrs["kwh"] == pytest.approx(loads.sum().sum())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *[(name, SUN) for name in ("Warehouse PV", "Export warehouse", "Office export", "Export Smithfield")],
        *[(name, 20 + NOISE[0]) for name in ("CHP export", "Wind generation B", "Export", "B1 export")],
    ],
)
def test_generation_is_no_load_whatever_its_place(read, name, values):
    frame = read(OFFICE.assign(**{f"{name} (kW)": values}).to_csv())
    assert frame.attrs["left_out"] == {f"{name} (kW)": "generation"}


@pytest.mark.parametrize(
    ("name", "per_kwh"),
    [
        *[(name, 3.6e6) for name in ("Energy (Ws)", "energy_ws", "Fans [W·s]", "Electricity:Facility [J]")],
        *[("Energy (watt-seconds)", 3.6e6), ("Energy (Wmin)", 6e4), ("Energy (kJ)", 3600)],
        *[("Electricity (MJ)", 3.6), ("Load (GWh)", 1e-6), ("Verbrauch (Wattstunden)", 1e3)],
        *[("Load (kWh/h)", 4), ("Demand (kWs)", 4), ("Panel J", 1), ("mains", 4000), ("Mains", 1)],
    ],
)
def test_rare_units(read, name, per_kwh):
    times = pd.date_range("2024-01-01", periods=96, freq="15min", name="Time")
    kwh = 1 + np.arange(96) % 7 / 10
    assert read(pd.DataFrame({name: kwh * per_kwh}, times).to_csv()).attrs["kwh"] == pytest.approx(kwh.sum())
