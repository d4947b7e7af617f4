"""Registers, intervals and clock changes keep their energy; what would lose it is refused."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nilm_etl.core.errors import InputError
from nilm_etl.meters import MeterOptions, choose_loads, read_meters
from nilm_etl.meters.readings.registers import is_register

TIMES = pd.date_range("2024-01-10", periods=241, freq="h", unit="us")
USE = np.random.default_rng(3).uniform(0.2, 2, 240).round(3)
COUNT = (7000 + np.append(0, USE.cumsum())).round(3)


def csv(times, **columns):
    return pd.DataFrame({"Time": times} | columns).to_csv(index=False)


def changed(**spans):
    """COUNT, with `at_5_9=f` applying f to those readings."""
    counts = COUNT.copy()
    for name, change in spans.items():
        span = slice(*map(int, name.split("_")[1:]))
        counts[span] = change(counts[span])
    return counts


@pytest.mark.parametrize(
    "counts",
    [
        changed(at_20_21=np.zeros_like, at_90_93=np.zeros_like),
        changed(at_20_21=lambda it: it - 2.5, at_70_71=lambda it: it - 3),
        changed(at_50_51=lambda it: it + 1e6),
        changed(at_50_53=lambda it: it / 10),
        changed(at_50_52=lambda it: it * np.nan),
        changed(at_0_241=lambda it: (it + 2900) % 10_000),
        changed(at_100_241=lambda it: it - COUNT[99]),
        np.append(0, USE.reshape(10, 24).cumsum(axis=1)),
    ],
    ids=["zeros", "dips", "a spike", "a lost digit", "blanks", "a roll-over", "a reset", "a reset each day"],
)
def test_a_registers_faults_cost_no_energy(read, counts):
    frame = read(csv(TIMES, kWh=counts))
    assert list(frame.index) == list(TIMES[:-1])
    assert frame["kWh"].sum() == pytest.approx(USE.sum())
    assert 0 <= frame["kWh"].min() <= frame["kWh"].max() < 4
    assert np.isclose(frame["kWh"], USE).mean() > 0.95


def test_zeros_at_a_registers_ends_are_no_use(read):
    frame = read(csv(TIMES, kWh=changed(at_0_3=np.zeros_like, at_239_241=np.zeros_like)))
    np.testing.assert_allclose(frame["kWh"], USE[3:238])


@pytest.mark.parametrize("jump", [-4000, 50_000])
def test_a_new_meter_leaves_one_interval_missing(read, jump):
    frame = read(csv(TIMES, kWh=changed(at_100_241=lambda it: it + jump)))
    np.testing.assert_allclose(frame["kWh"], np.delete(USE, 99))


def test_a_registers_long_gap_stays_a_gap_and_is_named(read):
    frame = read(csv(TIMES.delete(slice(100, 130)), kWh=np.delete(COUNT, slice(100, 130))))
    assert list(frame.index) == list(TIMES[:-1].delete(slice(99, 130)))
    assert f"kWh counted {USE[99:130].sum():.6g} more during long gaps" in " ".join(frame.attrs["notes"])


def test_a_register_read_by_hand(read):
    days = pd.to_datetime(["2024-01-13", "2024-02-02", "2024-03-20", "2024-04-01", "2024-05-17"])
    assert list(read(csv(days, Reading=[51200, 51410, 51900, 52020, 52400]))["Reading"]) == [
        210,
        490,
        120,
        380,
    ]


@pytest.mark.parametrize("seed", range(5))
def test_no_load_is_taken_for_a_register(seed):
    random, hours = np.random.default_rng(seed), np.arange(500)
    spiky = 0.1 + random.normal(0, 0.005, 500) + 2 * (random.random(500) < 0.05)
    rising = 100 + hours / 20 + random.normal(0, 0.3, 500)
    for load in (
        spiky,
        rising,
        1 + hours % 24 / 10,
        hours % 24 * 1.0,
        2 + np.sin(hours / 4),
        (hours % 9 < 3) * 1.5,
    ):
        assert not is_register(load)


@pytest.mark.parametrize("unit", ["kWh", "kW"])
@pytest.mark.parametrize("fine", [slice(0, 100), slice(100, 240), slice(60, 120)])
@pytest.mark.parametrize("name", ["Time", "End"])
def test_a_change_of_interval_is_summed_to_the_coarser(read, unit, fine, name):
    is_fine = np.zeros(240, bool)
    is_fine[fine] = True
    parts = np.where(is_fine, 4, 1)
    minutes = 60 // parts.repeat(parts)
    ends = TIMES[0] + pd.to_timedelta(minutes.cumsum(), "min")
    times = ends if name == "End" else ends - pd.to_timedelta(minutes, "min")
    values = (USE / parts if unit == "kWh" else USE).repeat(parts)
    frame = read(pd.DataFrame({name: times, unit: values}).to_csv(index=False))
    assert list(frame.index) == list(TIMES[:-1])
    np.testing.assert_allclose(frame[unit], USE)


def test_power_that_is_logged_when_it_changes_is_weighed_by_time(read):
    seconds = np.random.default_rng(0).integers(1, 9, 3000)
    is_on = np.arange(3000) % 2 == 1
    seconds = np.where(is_on, seconds, 6 * seconds)
    frame = read(csv(TIMES[0] + pd.to_timedelta(seconds.cumsum() - seconds, "s"), W=50 + 2000 * is_on))
    assert frame.attrs["kwh"] == pytest.approx((seconds * (50 + 2000 * is_on)).sum() / 3.6e6, rel=0.002)


@pytest.mark.parametrize("zone", [None, "Europe/Madrid"])
@pytest.mark.parametrize("day", ["2024-03-29", "2024-10-25"])
@pytest.mark.parametrize("shape", ["numbered", "a row a day", "register", "ends"])
def test_days_of_23_and_25_hours(read, zone, day, shape):
    edges = pd.date_range(
        day, pd.Timestamp(day) + pd.Timedelta(days=5), freq="h", tz="Europe/Madrid", unit="us"
    )
    times, use = edges[:-1], USE[: len(edges) - 1]
    table = pd.DataFrame({"Fecha": times.date, "kWh": use})
    table["Hora"] = table.groupby("Fecha").cumcount() + 1
    text = {
        "numbered": lambda: table.to_csv(index=False),
        "a row a day": lambda: (
            table.pivot(index="Fecha", columns="Hora", values="kWh").reindex(columns=range(1, 26)).to_csv()
        ),
        "register": lambda: csv(edges.tz_localize(None), kWh=COUNT[: len(edges)]),
        "ends": lambda: pd.DataFrame(
            {"End": times.tz_localize(None) + pd.Timedelta("1h"), "kWh": use}
        ).to_csv(index=False),
    }[shape]()
    frame = read(text, timezone=zone)
    assert list(frame.index) == list(times.tz_localize(None))
    np.testing.assert_allclose(frame.iloc[:, 0], use)


def test_a_missing_reading_stays_missing(read):
    lights = np.where(np.arange(240) % 3 == 0, np.nan, USE)
    frame = read(csv(TIMES[:-1], Lights=lights, Fans=USE[::-1]))
    np.testing.assert_array_equal(frame["Lights"], lights)
    rows = pd.DataFrame({"Time": TIMES[:-1], "Lights": USE, "Fans": USE[::-1]}).melt(
        "Time", var_name="Circuit"
    )
    frame = read(rows.drop(index=range(50, 150)).to_csv(index=False))
    assert frame["Lights"].isna().sum() == 100
    flagged = read(
        csv(TIMES[:-1], kWh=np.nan_to_num(lights), Status=np.where(np.isnan(lights), "Missing", "OK"))
    )
    assert len(flagged) == 160


@pytest.mark.parametrize("shape", ["long", "wide"])
def test_an_idle_device_or_tariff_is_zero(read, shape):
    is_on = USE > 1.5
    table = pd.DataFrame({"Time": TIMES[:-1], "Dryer": np.where(is_on, USE, np.nan), "Fans": USE[::-1]})
    if shape == "long":
        table = table.melt("Time", var_name="Device").dropna()
    else:
        table["Fans"] = table["Fans"].where(~is_on)
    np.testing.assert_array_equal(read(table.to_csv(index=False))["Dryer"], USE * is_on)


def test_an_assumed_unit_is_named_and_can_be_given(read):
    text = csv(pd.date_range("2024", periods=240, freq="15min"), Site=USE)
    assert read(text).attrs["kwh"] == pytest.approx(USE.sum())
    assert read(text).attrs["notes"] == [
        "No unit is named for Site, so kWh an interval is assumed. If that is wrong, give --unit."
    ]
    given = read(text, unit="w")
    assert (given.attrs["kwh"], given.attrs["notes"]) == (pytest.approx(USE.sum() / 4000), [])
    with pytest.raises(InputError, match="--unit is a unit such as"):
        MeterOptions(unit="V")


def test_files_in_other_units_and_at_other_intervals_count_once(read, write):
    days = csv(TIMES[:-1:24], kWh=USE.reshape(10, 24).sum(axis=1))
    halves = [
        csv(TIMES[:120], Value=USE[:120], Unit="kWh"),
        csv(TIMES[120:-1], Value=1000 * USE[120:], Unit="Wh"),
    ]
    frame = read([write(text, f"{at}.csv") for at, text in enumerate([days, *halves])])
    np.testing.assert_allclose(frame, USE[:, None])
    assert frame.attrs["unused"] == {"given at another interval too": 10}


def test_sheets_of_days_export_and_gas_add_nothing(read, tmp_path):
    sheets = {
        "Summary": {"Item": ["Customer", "Total"], "Value": ["A", 5]},
        "Days": {"Date": TIMES[:-1:24], "kWh": USE.reshape(10, 24).sum(axis=1)},
        "Hours": {"Date": TIMES[:-1], "kWh": USE},
        "Export": {"Date": TIMES[:-1], "kWh": USE[::-1]},
        "Other": {"Date": TIMES[:-1], "m3": USE[::-1]},
    }
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for title, columns in sheets.items():
            pd.DataFrame(columns).to_excel(book, sheet_name=title, index=False)
    frame = read(tmp_path / "book.xlsx")
    np.testing.assert_allclose(frame, USE[:, None])
    assert frame.attrs["notes"][0] == "Sheet 'Export' is left out: generation."


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
@pytest.mark.parametrize("is_swapped", [True, False])
def test_dates_that_a_spreadsheet_half_converted(read, tmp_path, form, is_swapped):
    times = pd.date_range("2023-01-01", periods=240, freq="6h", unit="us")
    converted = [
        datetime(2023, it.day, it.month, it.hour) if is_swapped and it.day < 13 else it for it in times
    ]
    cells = [cell if it.day < 13 else it.strftime(form) for it, cell in zip(times, converted, strict=True)]
    pd.DataFrame({"Time": cells, "kWh": USE}).to_excel(tmp_path / "a.xlsx", index=False)
    frame = read(tmp_path / "a.xlsx")
    assert (list(frame.index), list(frame["kWh"])) == (list(times), list(USE))


def test_tables_titled_by_meter_are_meters(write):
    text = "".join(
        f"Meter,{name}\n" + csv(TIMES[:-1], kWh=it) for name, it in (("101", USE), ("102", 2 * USE))
    )
    totals = {name: choose_loads(it).energy_kwh for name, it in read_meters(write(text)).readings.items()}
    assert totals == pytest.approx({"101": USE.sum(), "102": 2 * USE.sum()})


def test_offsets_in_a_header_and_beside_times_with_none(read):
    frame = read(pd.DataFrame({"Time (UTC+2)": TIMES[:-1], "kWh": USE}).to_csv(index=False), timezone="UTC")
    assert frame.index[0] == TIMES[0] - pd.Timedelta("2h")
    text = csv([f"{time}{'+01:00' * (at < 100)}" for at, time in enumerate(TIMES[:-1])], kWh=USE)
    with pytest.raises(InputError, match="--timezone"):
        read(text)
    assert list(read(text, timezone="Europe/Paris").index) == list(TIMES[:-1])


TEXT = csv(TIMES[:-1], kWh=USE)
LINES = TEXT.splitlines(keepends=True)


def spoilt(change, every=10):
    return LINES[0] + "".join(change(it) if at % every == 5 else it for at, it in enumerate(LINES[1:]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            spoilt(lambda line: line + line.replace("\n", "7\n")),
            "24 of 264 rows share a time.*--meter-column",
        ),
        (spoilt(lambda line: "x" + line[5:]), "24 of 240 rows have no time.*--time-column"),
        (spoilt(lambda line: line.replace(",", ",about ")), "24 of 240 cells of 'kWh' are no numbers"),
        (spoilt(lambda line: line.replace(".", ",")), "row 7 has more cells"),
        (spoilt(lambda line: line.replace(",", ',"'), 120), "quote that is not closed"),
        (
            spoilt(lambda line: line.replace("\n", " W\n"), 7)
            .replace("0\n", "0 Wh\n")
            .replace("1\n", "1 Wh\n"),
            "both",
        ),
        (csv(TIMES[:-1].strftime("%Y-%m-%d %I:%M"), kWh=USE), "share a time"),
        (csv(TIMES[:-1].date, kWh=USE), "share a time"),
        (
            csv(TIMES[:-1], Type="Natural gas usage", Usage=USE),
            r"no column is a load \(Usage: not electricity",
        ),
        ("<html><table><tr><td>1</td></tr></table></html>", "only Green Button"),
    ],
    ids=lambda value: value[:30] if len(value) < 60 else "",
)
def test_what_would_lose_readings_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40, derandomize=True)
@given(
    seed=st.integers(0, 99),
    minutes=st.sampled_from([10, 15, 30, 60]),
    unit=st.sampled_from(["kWh", "Wh", "MWh", "kW", "W", "register"]),
    unit_in=st.sampled_from(["name", "row", "column", "cells"]),
    form=st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S+01:00", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"]
    ),
    marks=st.sampled_from([",.", ";,", "\t.", "|,"]),
    extras=st.sets(
        st.sampled_from(["id", "gas", "export", "cost", "title", "total", "ends", "reversed", "apart"])
    ),
)
def test_the_total_survives_any_spelling(read, seed, minutes, unit, unit_in, form, marks, extras):
    random, step = np.random.default_rng(seed), pd.Timedelta(minutes=minutes)
    use = random.uniform(0.05, 1.5, 2 * 1440 // minutes).round(3)
    starts = pd.date_range("2024-03-12", periods=len(use), freq=step, unit="us")
    times = starts + step * int("ends" in extras)
    values = use * {"Wh": 1e3, "MWh": 1e-3, "kW": 60 / minutes, "W": 6e4 / minutes}.get(unit, 1)
    if unit == "register":
        unit, values, times = "kWh", 500 + np.append(0, use.cumsum()), starts.append(starts[-1:] + step)
    name = "End" if "ends" in extras else "Start"
    table = pd.DataFrame({name: times.strftime(form)})
    if "apart" in extras and "T" not in form:
        table = pd.DataFrame({"Date": times.strftime(form[:8]), name: times.strftime(form[9:])})
    load = f"Usage ({unit})" if unit_in == "name" else "Usage"
    table[load] = [f"{it:.7f}".replace(".", marks[1]) + f" {unit}" * (unit_in == "cells") for it in values]
    others = {"id": "Account", "gas": "Gas (m3)", "export": "Exported energy", "cost": "Cost"}
    for extra in ["Unit"] * (unit_in == "column") + sorted(extras & set(others)):
        table[others.get(extra, extra)] = {"id": 7654321, "Unit": unit}.get(
            extra, random.random(len(table)).round(4)
        )
    header, *lines = (
        table[:: -1 if "reversed" in extras else 1]
        .to_csv(index=False, sep=marks[0], decimal=marks[1])
        .splitlines()
    )
    units = [marks[0].join(unit * (it == load) for it in table)] * (unit_in == "row")
    total = [marks[0].join("99" if it == load else "Total" * (at == 0) for at, it in enumerate(table))]
    frame = read(
        "\n".join(
            ["Report, 2024"] * ("title" in extras) + [header, *units, *lines] + total * ("total" in extras)
        )
    )
    assert frame.attrs["kwh"] == pytest.approx(use.sum(), abs=1e-3)
    assert list(frame.index) == list(starts)


def test_exports_of_portals_and_gateways(read, shared_data):
    encodings = {"cp1252-lastgang": "cp1252", "utf16-no-bom": "utf-16"}
    folders = sorted((shared_data.parent / "cases" / "meters").iterdir())
    assert folders
    for folder in folders:
        expected, path = json.loads((folder / "expected.json").read_text()), next(folder.glob("meter.*"))
        if folder.name in encodings:
            with pytest.raises(InputError, match="--encoding"):
                read(path)
        frame = read(path, encoding=encodings.get(folder.name))
        assert (len(frame), round(frame.attrs["kwh"], 3)) == (expected["rows"], expected["total_kwh"]), (
            folder.name
        )
        # Nothing in this workbook shows that its stamps are ends.
        late = pd.Timedelta("15min") * int(folder.name == "eredes-ativa-xlsx")
        assert list(frame.index[[0, -1]] - late) == [pd.Timestamp(expected[end]) for end in ("first", "last")]


@pytest.mark.parametrize(
    ("name", "last", "kwh"),
    [
        ("register-with-five-zeros.csv", "2023-03-31 22:00", 15735.1),
        ("half-converted-dates.xlsx", "2023-03-31 23:00", 15740.17),
    ],
)
def test_spoilt_files_of_a_quarter(read, shared_data, name, last, kwh):
    frame = read(shared_data.parent / "cases" / "patterns" / name)
    assert list(frame.index) == list(pd.date_range("2023", last, freq="h"))
    assert frame.attrs["kwh"] == pytest.approx(kwh)


@pytest.mark.parametrize("name", ["Active energy kWh ({})", "Power [{}]"])
def test_phases_in_brackets_are_neither_amps_nor_degrees(read, name):
    phases = {name.format(letter): np.roll(USE, at) for at, letter in enumerate("ABC")}
    frame = read(csv(TIMES[:-1], **phases, **{"Outside (C)": USE[::-1]}))
    assert frame.attrs["kwh"] == pytest.approx(3 * USE.sum())


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("Multiplier: 40\n\n" + csv(TIMES, kWh=COUNT), 40),
        ("Wandlerfaktor,40\n\n" + csv(TIMES, kWh=COUNT), 40),
        (csv(TIMES, Reading=COUNT, Multiplier=40), 40),
        (csv(TIMES, Reading=COUNT, Multiplier=40, Usage=np.append(USE * 40, np.nan)), 40),
        (csv(TIMES, Reading=COUNT, Multiplier=40, Usage=np.append(USE, np.nan)), 1),
        ("Multiplier: 40\n\n" + csv(TIMES[:-1], kWh=USE), 1),
    ],
    ids=["a title", "a title in two cells", "a column", "beside use", "applied already", "no register"],
)
def test_a_registers_multiplier_is_applied_once(read, text, times):
    assert read(text).attrs["kwh"] == pytest.approx(times * USE.sum())


def test_a_multiplier_that_changes_is_refused(read):
    with pytest.raises(InputError, match="more than one multiplier"):
        read(csv(TIMES, Reading=COUNT, Multiplier=np.where(np.arange(241) < 100, 40, 80)))


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ({"Raw kWh": USE, "Validated kWh": USE}, 1),
        (
            {
                "Consumption (kWh)": USE,
                "Expected consumption (kWh)": USE[::-1],
                "Typical (kWh)": np.roll(USE, 5),
            },
            1,
        ),
        ({"Active Power Total (kW)": USE, "Active Power Demand (kW)": (USE + np.roll(USE, 1)) / 2}, 1),
        ({"Raw mill (kW)": USE, "Gas lab (kW)": USE[::-1], "Heater 0.5 kW": np.roll(USE, 5)}, 3),
        ({"Phase -A (kW)": USE, "Phase -B (kW)": USE[::-1], "Phase -C (kW)": np.roll(USE, 5)}, 3),
    ],
    ids=["raw", "expected", "demand", "loads with such words", "phases after a dash"],
)
def test_each_load_counts_once(read, columns, times):
    assert read(csv(TIMES[:-1], **columns)).attrs["kwh"] == pytest.approx(times * USE.sum())


@pytest.mark.parametrize("name", ["kWh x 1000", "Energy (0.1 kWh)", "Power (W*10)", "Usage (x100 kWh)"])
def test_a_unit_with_a_factor_is_refused(read, name):
    with pytest.raises(InputError, match="has a factor"):
        read(csv(TIMES[:-1], **{name: USE}))


def test_a_unit_for_each_interval_has_no_factor(read):
    assert read(csv(TIMES[:-1], **{"kWh/10 min": USE})).attrs["kwh"] == pytest.approx(USE.sum())
