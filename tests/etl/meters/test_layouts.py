"""One home's use, laid out as portals and gateways export it. Every layout must give the same energy."""

import numpy as np
import pandas as pd
import pytest

from nilm_etl.meters import choose_loads, read_meters

RANDOM = np.random.default_rng(7)
START = pd.date_range("2024-02-12", periods=192, freq="30min", unit="us")
END = START + pd.Timedelta("30min")
HOUR = START.hour.to_numpy()
DRYER = (RANDOM.random(192) < 0.15) * RANDOM.uniform(0.8, 1.2, 192).round(3)
FRIDGE = RANDOM.uniform(0.03, 0.08, 192).round(3)
USE = (DRYER + FRIDGE + RANDOM.uniform(0.1, 0.5, 192)).round(3)
SUN = (np.sin((HOUR - 7) / 10 * np.pi).clip(0) * (HOUR > 7) * RANDOM.uniform(0.4, 0.9, 192)).round(3)
BOUGHT, SOLD = (USE - SUN).clip(0).round(3), (SUN - USE).clip(0).round(3)
GAS, DEGREES = RANDOM.uniform(0.1, 0.9, 192).round(3), RANDOM.uniform(2, 9, 192).round(1)
IS_DAY = (HOUR >= 7) & (HOUR < 22)
DAY, NIGHT = USE * IS_DAY, USE * ~IS_DAY
SLOT = np.arange(192) % 48
DATE, CLOCK = START.strftime("%d/%m/%Y"), START.strftime("%H:%M")
EUROPEAN = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}


def csv(*tables, **options):
    frame = pd.concat([pd.DataFrame(table) for table in tables], ignore_index=True)
    return frame.to_csv(index=False, **options)


def wide(**columns):
    return csv({"Time": START} | columns)


def named(*pairs):
    return csv({"Time": START} | dict(zip(pairs[::2], pairs[1::2], strict=True)))


def long(key, series, value="Value", **others):
    """`series` has the values, or the values and the rows that are listed, of each label."""
    tables = []
    for at, (label, values) in enumerate(series.items()):
        values, rows = values if isinstance(values, tuple) else (values, slice(None))
        table = {"Time": START, key: label, value: values} | {name: it[at] for name, it in others.items()}
        tables.append(pd.DataFrame(table)[rows])
    return pd.concat(tables).sort_values("Time", kind="stable").to_csv(index=False)


def register(use, first=4000.0):
    return (first + np.append(0, use.cumsum())).round(3)


def registers(**columns):
    return csv({"Time": START.append(END[-1:])} | columns)


def by_day(names, values=USE, **before):
    days = pd.DataFrame(values.reshape(4, 48), columns=names)
    return pd.concat([pd.DataFrame(before | {"Date": DATE[::48]}), days], axis=1)


def summed(count):
    return {"Time": START[::count], "kWh": USE.reshape(-1, count).sum(axis=1).round(3)}


def with_flags(frame):
    columns = [frame.iloc[:, :1]]
    for name in frame.columns[1:]:
        columns.append(pd.DataFrame({name: frame[name], f"{name} Flag": "A"}))
    return pd.concat(columns, axis=1)


def beside(*tables):
    lines = [table.splitlines() for table in tables]
    blanks = ["," * part[-1].count(",") for part in lines]
    height = max(map(len, lines))
    padded = [part + [blank] * (height - len(part)) for part, blank in zip(lines, blanks, strict=True)]
    return "\n".join(",,".join(row) for row in zip(*padded, strict=True))


PLAIN = wide(kWh=USE)
CLOSING = [f"{time:%H:%M}".replace("00:00", "24:00") for time in END]
LAYOUTS = {
    # Ids, codes and constants.
    "an account number": wide(Kontonummer=40404040, Wert=USE),
    "an id in an unknown language": wide(Azonosito=123456789, Fogyasztas=USE),
    "an id that a spreadsheet rounded": wide(Aansluiting="8.71235E+17", Verbruik=USE),
    "a constant and a code": wide(Usage=USE, Konstante=40, Periodo=1 + IS_DAY, Cod=SLOT % 3),
    "contracted power": named("Consumo (kWh)", USE, "Potencia contratada (kW)", 4.6, "Anschluss (kW)", 11),
    "a row number and the hour": wide(Lfd=np.arange(192) + 1, Ura=HOUR, Poraba=USE),
    "a second time as a number": wide(created=START.astype(int) // 10**6, value=USE),
    "a serial number that changes": wide(
        MPRN=10001234567, **{"Meter Serial Number": 1 + (SLOT > 99).cumsum() + (np.arange(192) > 99)}, kWh=USE
    ),
    # What is no consumption.
    "bezug and einspeisung": named("Netzbezug (kWh)", USE, "Netzeinspeisung (kWh)", SUN),
    "bezug and lieferung": wide(Bezug=USE, Lieferung=SUN),
    "levering and teruglevering": wide(levering_normaal=DAY, levering_laag=NIGHT, teruglevering_laag=SUN),
    "soutirage and injection": named(
        "Énergie soutirée (Wh)", 1000 * USE, "Énergie injectée (Wh)", 1000 * SUN
    ),
    "prelievo and immissione": wide(Prelievo=USE, Immissione=SUN, Temperatura=DEGREES),
    "forbruk and produksjon": wide(Forbruk=USE, Produksjon=SUN, Utetemperatur=DEGREES),
    "consumo and vertida": wide(Consumo_kWh=USE, Energia_vertida_kWh=SOLD, Energia_generada_kWh=SUN),
    "ae and as": wide(AE_kWh=USE, AS_KWh=SUN, AE_AUTOCONS_kWh=0),
    "in and out": named("Energy in (kWh)", USE, "Energy out (kWh)", SUN),
    "signed letters": named("+A [kWh]", USE, "-A [kWh]", SUN, "+Ri", GAS, "R-", GAS),
    "full obis codes": named("1-1:1.29.0", USE, "1-1:2.29.0", SUN, "1-1:5.29.0", GAS, "7-0:3.0.0", GAS),
    "obis tariffs and their sum": named(
        "1.8.0", USE, "1.8.1", DAY, "1.8.2", NIGHT, "2.8.0", SUN, "32.7.0", 230 + GAS
    ),
    "gas in kwh": named("Electricity (kWh)", USE, "Gas (kWh)", GAS, "Water", GAS, "Fernwärme kWh", GAS),
    "gas in its languages": wide(Strom=USE, Gasverbrauch=GAS, Gaz=GAS, Außentemperatur=DEGREES),
    "a battery": named(
        "Home (kW)", 2 * USE, "Solar (kW)", 2 * SUN, "Powerwall (kW)", GAS - 0.5, "Grid (kW)", 2 * BOUGHT
    ),
    "import before consumption": named(
        "Import (kWh)", BOUGHT, "Export (kWh)", SOLD, "Consumption (kWh)", USE
    ),
    "self-consumption": named(
        "Gesamt Verbrauch",
        USE,
        "Eigenverbrauch",
        USE - BOUGHT,
        "Energie vom Netz bezogen",
        BOUGHT,
        "Energie ins Netz eingespeist",
        SOLD,
    ),
    "net beside its parts": wide(Consumption=USE, Generation=SUN, Net=USE - SUN),
    "a cost in pence": named(
        "Consumption (kwh)", USE, "Standing Charge Inc. Tax (p)", 1.1, "Unit Rate (p/kWh)", 20 + GAS
    ),
    "last year and a forecast": named("Usage", USE, "Usage last year", GAS, "Forecast", GAS),
    "export below zero": wide(Flow1=USE, Flow2=-SUN),
    "consumption below zero": wide(kWh=-USE),
    "tariffs in kwh": named("Tariff 1 (kWh)", DAY, "Tariff 2 (kWh)", NIGHT),
    "tariffs with no unit": named("Tariff 1", DAY, "Tariff 2", NIGHT),
    "tariffs that are blank when idle": wide(
        Peak=np.where(IS_DAY, USE, np.nan), Offpeak=np.where(IS_DAY, np.nan, USE)
    ),
    "appliances named like other things": named(
        "Gas boiler pump (kWh)", FRIDGE, "Solar pump (kWh)", DRYER, "Hot water (kWh)", USE - FRIDGE - DRYER
    ),
    # Energy that is given twice.
    "a mains and its devices": wide(Mains=USE, Fridge=FRIDGE, Dryer=DRYER),
    "two legs and their devices": named(
        "Flat 3-Mains_A (kWhs)", 0.4 * USE, "Flat 3-Mains_B (kWhs)", 0.6 * USE, "Flat 3-Dryer (kWhs)", DRYER
    ),
    "phases, their total and a device": named(
        "L1", 0.2 * USE + GAS / 50, "L2", 0.3 * USE, "L3", 0.5 * USE - GAS / 50, "Total", USE, "Dryer", DRYER
    ),
    "two legs, all their circuits and a balance": named(
        "Mains_A",
        0.3 * USE,
        "Mains_B",
        0.7 * USE,
        "Dryer",
        DRYER,
        "Fridge",
        FRIDGE,
        "Balance",
        USE - DRYER - FRIDGE,
    ),
    "sub-meters that came later": wide(
        Total=USE,
        Dryer=np.where(START.day > 13, DRYER, np.nan),
        Rest=np.where(START.day > 13, USE - DRYER, np.nan),
    ),
    "use beside the registers of its tariffs": wide(Usage=USE, T1=register(DAY)[1:], T2=register(NIGHT)[1:]),
    "a net meter and a device": named("Net usage", USE, "Dryer", DRYER),
    "a unit with a space": named("Lights (K W)", 2 * USE),
    "a row of dashes for units": named("Lights (kW)", 2 * USE).replace("\n", "\n,-\n", 1),
    "a remark amid the readings": PLAIN.replace(f"{START[50]}", f"error,timed out\n{START[50]}"),
    "a label in another case": long("Flow", {"Import": USE, "Export": SUN}).replace("Import", "IMPORT.", 1),
    "a phase as large as the other two": named(
        "L1 (kWh)", 0.2 * USE, "L2 (kWh)", 0.3 * USE, "L3 (kWh)", 0.5 * USE
    ),
    "a main meter in French": named("Compteur général", USE, "Chauffe-eau", DRYER),
    "a price and a cost in an unknown language": wide(
        Usage=USE, Ar=np.where(IS_DAY, 0.31, 0.22), Osszeg=0.3 * USE
    ),
    "a second array, by its values": named(
        "Consumption (kWh)", USE, "Roof east (kWh)", SUN / 2, "PV (kWh)", SUN
    ),
    "unix times with no name": csv({"t": START.astype(int) // 1000, "kWh": USE}),
    "dates in rows of their own": "Heure;W\n"
    + "".join(f"{DATE[at]};\n" * (at % 48 == 0) + f"{CLOCK[at]};{2000 * USE[at]:.0f}\n" for at in range(192)),
    "days side by side": beside(
        *(f"{DATE[at]},\n" + csv({"Time": CLOCK[:48], "kWh": USE[at:][:48]}) for at in range(0, 192, 48))
    ),
    "balanced phases": named("L1 (kWh)", USE / 3, "L2 (kWh)", USE / 3, "L3 (kWh)", USE / 3),
    "usage and a device": named("Verbrauch (kWh)", USE, "Trockner (kWh)", DRYER),
    "general and controlled load": named("General usage (kWh)", USE - DRYER, "Controlled load (kWh)", DRYER),
    "a mains water heater": named("Mains water heater", DRYER, "Lights", USE - DRYER),
    "a peak demand": named("Usage", USE, "Demand", 2 * USE + GAS),
    "the same in wh": named("Energy (kWh)", USE, "Energy (Wh)", 1000 * USE),
    "a day's total in its first row": wide(
        kWh=USE, **{"Sum kWh": np.where(SLOT == 0, summed(48)["kWh"].repeat(48), np.nan)}
    ),
    "a day's total in every row": wide(kWh=USE, **{"Daily total": summed(48)["kWh"].repeat(48)}),
    "a running sum": wide(kWh=USE, Cumulative=USE.cumsum()),
    "hours among the half hours": csv({"Time": START, "kWh": USE}, summed(2)),
    "days among the half hours": csv(summed(48), {"Time": START, "kWh": USE}),
    "two resolutions, named": csv(
        {"Time": START, "kWh": USE, "Resolution": "PT30M"}, summed(2) | {"Resolution": "PT1H"}
    ),
    "two resolutions, numbered": csv({"Time": START, "kWh": USE, "Minutes": 30}, summed(2) | {"Minutes": 60}),
    "a daily table above": "Daily\n" + csv(summed(48)) + "\nHalf-hourly\n" + PLAIN,
    "a total with the last time": PLAIN + f"{START[-1]},{USE.sum():.2f}\n",
    "a total with the next time": PLAIN + f"{END[-1]},{USE.sum():.2f}\n",
    "a total with its period": "Period,kWh\n"
    + "".join(
        f"{a} - {b},{c}\n" for a, b, c in [*zip(START, END, USE, strict=True), (START[0], END[-1], USE.sum())]
    ),
    "a total for each day": csv(
        *(
            it
            for day in range(4)
            for it in (
                {"Date": DATE[48 * day], "Time": CLOCK[:48], "kWh": USE[48 * day :][:48]},
                {"Date": DATE[48 * day], "Time": "Total", "kWh": [summed(48)["kWh"][day]]},
            )
        )
    ),
    # Long tables.
    "a direction": long("Richtung", {"Verbrauch": USE, "Einspeisung": SUN}),
    "a direction in an unnamed column": long("X", {"pobór": USE, "oddanie": SUN}),
    "obis rows": long("OBIS", {"1.8.0": USE, "2.8.0": SUN, "3.8.0": GAS}),
    "suffixes": long("Suffix", {"E1": USE - DRYER, "E2": DRYER, "B1": SUN}),
    "codes for general, controlled and generated": long(
        "Consumption Category", {"GC": USE - DRYER, "CL": DRYER, "GG": SUN}
    ),
    "a tariff and a direction": long(
        "Flow", {"Import": USE, "Export": SUN}, Band=[np.where(IS_DAY, "Day", "Night")] * 2
    ),
    "both tariffs and both directions": csv(
        *(
            {"Time": START, "Flow": flow, "Band": band, "kWh": it}
            for flow, band, it in [
                ("Import", "T1", DAY),
                ("Import", "T2", NIGHT),
                ("Export", "T1", SUN),
                ("Export", "T2", 0),
            ]
        )
    ),
    "units that tell the rows apart": long("Unit", {"kWh": USE, "kVArh": GAS, "m3": GAS, "kW": 2 * USE}),
    "a unit in the label": long(
        "Read Type", {"Active Import Interval (kW)": 2 * USE, "Active Export Interval (kW)": SUN}
    ),
    "gas at other times": csv(
        {"Time": START, "Type": "Electricity", "Value": USE},
        {"Time": START[::48] + pd.Timedelta("7min"), "Type": "Gas", "Value": 30.5},
    ),
    "an export meter": long("MPAN", {"1200000000001": USE, "1200000000002": SUN}, Type=["Import", "Export"]),
    "devices listed when on": long("Device", {"Mains": USE, "Dryer": (DRYER, DRYER > 0), "Fridge": FRIDGE}),
    "numbered channels": long("Channel", {1: USE - DRYER, 2: DRYER}),
    "entities and their kinds": long(
        "entity_id",
        {"sensor.a": USE, "sensor.b": SUN, "sensor.c": DRYER, "sensor.d": FRIDGE},
        type=["grid_consumption", "grid_return", "device_consumption", "device_consumption"],
    ),
    "a temperature among the sensors": long(
        "entity_id", {"sensor.house_energy": USE, "sensor.outside_temperature": DEGREES}, "state"
    ),
    "estimates and then readings": csv(
        {"Time": START, "kWh": USE, "Status": "Actual"},
        {"Time": START[:99], "kWh": 0.3, "Status": "Estimated"},
    ),
    "revisions": csv(
        {"Time": START, "kWh": USE, "Revision date": "2024-03-02"},
        {"Time": START[:99], "kWh": 0.3, "Revision date": "2024-03-01"},
    ),
    "a heating fuel and an address": wide(
        **{"Heating type": "Gas", "Address": "1 Solar Way", "Tariff": "Solar", "kWh": USE}
    ),
    # Units.
    "watts above kilowatts": wide(
        Power=[f"{2000 * it:.0f} W" if it < 0.5 else f"{2 * it:.3f} kW" for it in USE]
    ),
    "milliwatts": named("Plug (mW)", 2e6 * USE),
    "megawatt hours": named("load_mwh", USE / 1000),
    "a unit column that changes": wide(
        Value=np.where(IS_DAY, USE, 1000 * USE), Unit=np.where(IS_DAY, "kWh", "Wh")
    ),
    "a unit in the titles": "Meter,77\nUnit,W\nTotal,99 kWh\n" + wide(Value=2000 * USE),
    "a unit in a row of settings": "Id;Début;Unité\n77;12/02/2024;W\n"
    + csv({"Horodate": START, "Valeur": (2000 * USE).round()}, sep=";"),
    "power by its name": wide(Leistung=2 * USE),
    "an amount and its unit": wide(Amount=1000 * USE, UOM="Wh"),
    "estimates with a star": wide(kWh=[f"{it}{'*' * (at % 3 == 0)}" for at, it in enumerate(USE)]),
    # Times.
    "an end time only": csv({"Interval End": END, "kWh": USE}),
    "an end that stops short": csv({"End time": END - pd.Timedelta("1s"), "kWh": USE}),
    "the end first": csv({"Bis": END, "Von": START, "kWh": USE}, **EUROPEAN),
    "an hour 24": csv({"Fecha": DATE, "Hora": CLOSING, "kWh": USE}),
    "an hour 24 in the stamp": csv({"Data": DATE + " " + CLOSING, "kWh": USE}),
    "ends, says the title": "Times are the end of each interval\n" + csv({"Time": END, "kWh": USE}),
    "ends, newest first": csv({"Read Date and End Time": END[::-1], "kWh": USE[::-1]}),
    "a range with no spaces": csv({"Time": DATE + " " + CLOCK + "-" + END.strftime("%H:%M"), "kWh": USE}),
    "a date and a range": csv({"Date": DATE, "Time": CLOCK + " - " + END.strftime("%H:%M"), "kWh": USE}),
    "settlement periods": csv({"Settlement Date": DATE, "Settlement Period": SLOT + 1, "kWh": USE}),
    "hours and their halves": csv(
        {"Date": DATE, "Hour Ending": HOUR + 1, "Interval": SLOT % 2 + 1, "kWh": USE}
    ),
    "hours and minutes": csv(
        {"Jahr": 2024, "Monat": 2, "Tag": START.day, "Stunde": HOUR, "Minute": START.minute, "kWh": USE}
    ),
    "the export's own dates first": csv(
        {"Date de début": START[0], "Exporté le": "2024-03-01 10:11:12", "Horodate": START, "kWh": USE}
    ),
    "the time of each insert first": csv(
        {"created_at": END + pd.to_timedelta(RANDOM.integers(1, 900, 192), "s"), "ts": START, "kWh": USE}
    ),
    "a date in its first row only": csv({"Date": DATE.where(SLOT == 0, ""), "Time": CLOCK, "kWh": USE}),
    "times without their colon": csv({"Date": DATE, "Time": START.strftime("%H%M"), "kWh": USE}),
    "stamps a few seconds late": csv(
        {"Time": START + pd.to_timedelta(RANDOM.integers(0, 9, 192), "s"), "kW": 2 * USE}
    ),
    "one stamp with no offset": csv(
        {"Time": [f"{it}" + "+02:00" * (at != 9) for at, it in enumerate(START)], "kWh": USE}
    ),
    "a long preamble": "Note\n" * 500 + PLAIN,
    "a long blank start": csv(
        {"Time": START[0] - pd.to_timedelta(np.arange(3000, 0, -1) * 30, "min"), "kWh": np.nan},
        {"Time": START, "kWh": USE},
    ),
    # Shapes.
    "a row a day, by ends": by_day(CLOSING[:48], NMI="6001234567")
    .assign(Quality="A", Total=1.5)
    .to_csv(index=False),
    "a row a day and direction": pd.concat(
        [
            by_day(CLOCK[:48], it, **{"CON/GEN": name})
            for name, it in [("Consumption", USE), ("Generation", SUN)]
        ]
    ).to_csv(index=False),
    "a row a day, with flags": with_flags(by_day(CLOCK[:48])).to_csv(index=False),
    "a row a day, with a unit in each name": by_day(
        [f"{time:%I:%M %p} kW" for time in START[:48]], 2 * USE
    ).to_csv(index=False),
    "a row a day, active and reactive": by_day([f"ea{at}" for at in range(1, 49)])
    .assign(**{f"er{at}": 0.1 for at in range(1, 49)})
    .to_csv(index=False),
    "a column a day": by_day(CLOCK[:48]).set_index("Date").T.assign(Total=3).to_csv(index_label="Time"),
    "a column a time": pd.DataFrame([USE, DRYER], ["Mains", "Dryer"], START)
    .assign(Total=9)
    .to_csv(index_label="Circuit"),
    "a table a day": "".join(
        f"Date:,{DATE[at]}\nTime,kWh\n" + csv({"a": CLOCK[:48], "b": USE[at:][:48]}, header=False) + "\n"
        for at in range(0, 192, 48)
    ),
    "tables of two periods": "First half\n"
    + csv({"Time": START[:96], "kWh": USE[:96]})
    + "Total,9\n\nSecond half\n"
    + csv({"Time": START[96:], "kWh": USE[96:]}),
    "export above import": "Export\n" + wide(kWh=SUN) + "\nImport\n" + PLAIN,
    "tables with other headers": wide(Consumption=USE)
    + "\n"
    + csv({"Timestamp": START, "Generation": SUN, "Credit ($)": SUN / 9}),
    "tables of two circuits": "Circuit,Dryer\n"
    + wide(kWh=DRYER)
    + "Circuit,The rest\n"
    + wide(kWh=USE - DRYER),
    "periods side by side": beside(
        csv({"Time": START[:120], "kWh": USE[:120]}), csv({"Time": START[120:], "kWh": USE[120:]})
    ),
    "directions side by side": beside(
        "Import,\n" + PLAIN, "Export,\n" + csv({"Time": START[5:], "kWh": SUN[5:]})
    ),
    "directions side by side, at the same times": beside("Import,\n" + PLAIN, "Export,\n" + wide(kWh=SUN)),
    "gas beside, at its own times": beside(wide(Electricity=USE), csv({"Time": START[::2], "Gas": GAS[::2]})),
    "a note beside some rows": PLAIN.replace(f"{START[5]},{USE[5]}", f"{START[5]},{USE[5]},away"),
    # Registers.
    "tariff registers": registers(
        **{
            "Import T1 kWh": register(DAY),
            "Import T2 kWh": register(NIGHT, 900),
            "Export T1 kWh": register(SUN),
            "L1 max W": register(USE) % 1,
        }
    ),
    "an idle register": registers(T1=register(USE), T2=777.7),
    "registers of use and of the grid": registers(
        **{"Usage [kWh]": register(USE), "Grid [kWh]": register(USE - SUN), "Solar [kWh]": register(SUN)}
    ),
    "a register that rolls over": registers(kWh=register(USE, 99_950) % 100_000),
    "a register from zero": registers(kWh=register(USE, 0)),
    "a register beside sampled power": registers(
        **{
            "Total (kWh)": register(USE),
            "Power (W)": np.append(2000 * USE * RANDOM.uniform(0.5, 1.6, 192), 0),
        }
    ),
    "a register newest first": csv(
        {"Time": START.append(END[-1:])[::-1], "Zählerstand": register(USE)[::-1]}
    ),
    "a register stamped as ends": csv({"End": START.append(END[-1:]), "Index (Wh)": 1000 * register(USE)}),
    "registers read seconds apart": csv(
        *(
            {
                "Time": START.append(END[-1:]) + pd.Timedelta(seconds=late),
                "Register": name,
                "kWh": register(it),
            }
            for late, name, it in [(1, "1.8.1", DAY), (4, "1.8.2", NIGHT)]
        )
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_homes_use(layout, write):
    (readings,) = read_meters(write(LAYOUTS[layout])).readings.values()
    loads = choose_loads(readings)
    assert list(loads.clock) == list(START.to_numpy())
    assert loads.interval == np.timedelta64(30, "m")
    np.testing.assert_allclose(
        np.nan_to_num(loads.values) @ loads.weights * loads.kwh_per_unit, USE, atol=1e-3
    )
    assert loads.energy_kwh == pytest.approx(USE.sum(), abs=0.01)
