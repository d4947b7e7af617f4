import datetime
import os
import pickle
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.homes import read_homes
from nilm_etl.meters import MeterOptions

# PyTables warns of writing the pickles that NILMTK's files hold.
pytestmark = pytest.mark.filterwarnings("ignore:serializing objects", "ignore:.*track_times")

ROWS = 240
UNIX = 1_400_000_040 + 60 * np.arange(ROWS)
KETTLE = np.where(np.arange(ROWS) % 40 < 3, 2000.0, 0)
FRIDGE = np.where(np.arange(ROWS) % 30 < 10, 90.0, 0)
MAINS = KETTLE + FRIDGE + 100 + np.arange(ROWS) % 7


def table(**columns):
    return pd.DataFrame({"time": pd.to_datetime(UNIX, unit="s", utc=True), **columns})


def one_home(source, **options):
    [home] = read_homes(source, MeterOptions(**options))
    return home


def assert_is_the_home(home, **appliances):
    minutes = home.on_grid(60)
    np.testing.assert_array_equal(minutes.start_s, UNIX)
    np.testing.assert_allclose(minutes.mains_w, MAINS, rtol=1e-5)
    assert set(minutes.appliances_w) == set(appliances)
    for name, watts in appliances.items():
        np.testing.assert_allclose(minutes.appliances_w[name], watts, atol=0.01)


@pytest.mark.parametrize(
    "columns",
    [
        {"mains": MAINS, "Kettle": KETTLE, "Fridge": FRIDGE},
        {"MAINS": MAINS, "Kettle": KETTLE, "Fridge": FRIDGE, "Voltage": 230 + FRIDGE / 90},
        {"Aggregate (kW)": MAINS / 1e3, "Kettle [W]": KETTLE, "Fridge_kW": FRIDGE / 1e3},
        {"Power （W）": MAINS, "Kettle （W）": KETTLE, "Fridge（kW）": FRIDGE / 1e3},
        {"Mains (Wh)": MAINS / 60, "Kettle (Wh)": KETTLE / 60, "Fridge (Wh)": FRIDGE / 60},
        {"mains L1": KETTLE + 50, "mains L2": MAINS - KETTLE - 50, "Kettle": KETTLE, "Fridge": FRIDGE},
    ],
)
def test_each_way_to_write_a_home_gives_the_same_watts(tmp_path, columns):
    table(**columns).to_csv(tmp_path / "12 High St.csv", index=False)
    home = one_home(tmp_path)
    assert home.site == "12 High St"
    assert_is_the_home(home, Kettle=KETTLE, Fridge=FRIDGE)


def test_a_portal_export_of_energy_is_a_mains_with_no_appliance(tmp_path):
    table(**{"Usage (kWh)": MAINS / 60e3}).to_csv(tmp_path / "a.csv", index=False)
    assert_is_the_home(one_home(tmp_path))


def test_an_appliance_that_never_ran_is_still_metered(tmp_path):
    table(mains=MAINS, Washer=0.0).to_parquet(tmp_path / "a.parquet")
    assert_is_the_home(one_home(tmp_path), Washer=0)


@pytest.mark.parametrize(("columns", "unit"), [({"mains": MAINS / 1e3}, "kW"), ({"power": MAINS}, "W")])
def test_a_unit_that_cannot_be_a_homes_is_refused_until_it_is_given(tmp_path, columns, unit):
    table(**columns).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="Give --unit"):
        one_home(tmp_path)
    assert_is_the_home(one_home(tmp_path, unit=unit))


def test_a_meter_that_changes_its_interval_keeps_its_energy(tmp_path):
    rows = table(mains=600.0 + np.arange(ROWS) // 5 % 2)
    pd.concat([rows[:140], rows[140::5]]).to_csv(tmp_path / "a.csv", index=False)
    home = one_home(tmp_path)
    assert home.mains_w @ home.duration_s / 3600 == pytest.approx(600.5 * 4, rel=2e-2)


def test_files_of_one_name_are_one_site(tmp_path):
    whole = table(mains=MAINS, Dishwasher=KETTLE)
    for month, rows in (("may", whole[:100]), ("june", whole[100:])):
        (tmp_path / month).mkdir()
        rows.to_csv(tmp_path / month / "a.csv", index=False)
    assert_is_the_home(one_home(tmp_path), Dishwasher=KETTLE)


def test_real_homes_keep_every_reading(shared_data):
    for name in ("us/redd-5", "uk/refit-13", "uk/ideal-175"):
        path = shared_data / "readings" / f"{name}.parquet"
        home, written = one_home(path), pd.read_parquet(path)
        np.testing.assert_array_equal(home.mains_w, written["mains"].astype("f4"))
        assert list(home.appliances_w) == list(written.columns[2:])


def write_house(folder, channels):
    folder.mkdir(parents=True)
    (folder / "labels.dat").write_text("".join(f"{n} {it[0]}\n" for n, it in enumerate(channels, 1)))
    for number, (_, watts, step_s) in enumerate(channels, 1):
        np.savetxt(folder / f"channel_{number}.dat", every(step_s, watts), fmt="%d %.2f")


def every(step_s, watts):
    seconds = np.arange(0, 60 * ROWS, step_s)
    return np.column_stack([UNIX[0] + seconds, watts[seconds // 60]])


def test_redd_adds_its_legs_and_leaves_out_mixed_circuits(tmp_path):
    legs = [("mains", MAINS - 50, 1), ("mains", np.full(ROWS, 50.0), 1)]
    circuits = [("oven", KETTLE / 2, 3)] * 2 + [("refrigerator", FRIDGE, 3), ("kitchen_outlets", FRIDGE, 3)]
    write_house(tmp_path / "low_freq" / "house_3", legs + circuits)
    fridge = tmp_path / "low_freq/house_3/channel_5.dat"
    fridge.write_text("".join(reversed(fridge.read_text().splitlines(keepends=True))))
    with zipfile.ZipFile(tmp_path / "redd.zip", "w") as archive:
        for path in (tmp_path / "low_freq").rglob("*.dat"):
            archive.write(path, path.relative_to(tmp_path))
    for source in ("low_freq", "low_freq/house_3", "redd.zip"):
        home = one_home(tmp_path / source)
        assert (home.site, home.interval_s, home.zone) == ("redd-3", 3, "America/New_York")
        assert "kitchen_outlets" in home.notes[0]
        assert_is_the_home(home, Oven=KETTLE, Fridge=FRIDGE)


def test_ukdale_prefers_its_active_power(tmp_path):
    write_house(tmp_path / "house_2", [("aggregate", 1.2 * MAINS, 6), ("kettle", KETTLE, 6)])
    rows = every(1, MAINS)
    np.savetxt(tmp_path / "house_2/mains.dat", np.column_stack([rows + np.array([0.3, 0]), rows]), fmt="%.1f")
    (tmp_path / "house_2/channel_2_button_press.dat").write_text("1400000040 1\n")
    home = one_home(tmp_path)
    assert (home.site, home.interval_s) == ("ukdale-2", 6)
    assert_is_the_home(home, Kettle=KETTLE)
    (tmp_path / "house_2/channel_2.dat").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"channel_2\.dat is not rows"):
        one_home(tmp_path)


def test_refit_names_its_numbered_plugs(tmp_path):
    plugs = {f"Appliance{n}": {1: FRIDGE, 8: KETTLE}.get(n, 0) for n in range(1, 10)}
    rows = table(Unix=UNIX, Aggregate=MAINS, **plugs, Issues=0).rename(columns={"time": "Time"})
    pd.concat([rows, rows[:5]]).to_csv(tmp_path / "CLEAN_House2.csv", index=False)
    (tmp_path / "CLEAN_READ_ME.txt").write_text("REFIT")
    home = one_home(tmp_path)
    idle = dict.fromkeys(("Washing machine", "Dishwasher", "Microwave", "Toaster"), 0)
    assert home.site == "refit-2"
    assert_is_the_home(home, Fridge=FRIDGE, Kettle=KETTLE, **idle)


def write_nilmtk(path, unit="ns"):
    """As NILMTK writes: pandas tables under Blosc, with the metadata pickled by PyTables."""
    meters = {1: {"site_meter": True, "disabled": True}, 2: {"site_meter": True}, 3: {}, 4: {}, 5: {}}
    appliances = [
        {"type": "kettle", "meters": [3], "dominant_appliance": True, "bought": datetime.date(2012, 1, 1)},
        {"type": "toaster", "meters": [3]},
        {"type": "fridge freezer", "meters": [4]},
        {"type": "microwave", "meters": [5]},
        {"type": "television", "meters": [5]},
    ]
    with pd.HDFStore(path, "w", complevel=9, complib="blosc") as store:
        for number, watts in enumerate([2 * MAINS, MAINS, KETTLE, FRIDGE, FRIDGE], 1):
            unix, values = every(6, watts).T
            index = pd.to_datetime(unix, unit="s", utc=True).as_unit(unit).tz_convert("Europe/London")
            columns = {("power", "apparent"): 1.1 * values, ("power", "active"): values}
            store.put(
                f"/building1/elec/meter{number}", pd.DataFrame(columns, index, dtype="f4"), format="table"
            )
        store.root._v_attrs.metadata = {"name": "test", "timezone": "Europe/London"}
        store.get_node("/building1")._v_attrs.metadata = {"elec_meters": meters, "appliances": appliances}


@pytest.mark.parametrize("unit", ["ns", "us"])
def test_nilmtk_is_read_by_its_metadata(tmp_path, unit):
    write_nilmtk(tmp_path / "homes.h5", unit)
    home = one_home(tmp_path / "homes.h5")
    assert (home.site, home.zone) == ("homes-1", "Europe/London")
    assert "microwave and television" in home.notes[0]
    assert_is_the_home(home, Kettle=KETTLE, Fridge=FRIDGE)


def test_code_in_nilmtks_metadata_does_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_nilmtk(tmp_path / "homes.h5")
    with h5py.File(tmp_path / "homes.h5", "a") as store:
        store.attrs["metadata"] = np.bytes_(pickle.dumps({"note": MakesFolder()}, 0))
    assert_is_the_home(one_home(tmp_path / "homes.h5"), Kettle=KETTLE, Fridge=FRIDGE)
    assert not (tmp_path / "ran").exists()


def test_another_or_a_cut_hdf5_file_is_refused(tmp_path):
    write_nilmtk(tmp_path / "cut.h5")
    os.truncate(tmp_path / "cut.h5", 5000)
    h5py.File(tmp_path / "other.h5", "w").close()
    for name in ("cut.h5", "other.h5"):
        with pytest.raises(InputError, match="is not a whole file of NILMTK"):
            one_home(tmp_path / name)


def saved(tmp_path, rows):
    rows.to_csv(tmp_path / "home.csv", index=False)
    return tmp_path / "home.csv"


def test_export_that_passes_through_a_missing_mark_is_a_reading(tmp_path):
    mains = np.r_[-990, -999, -999, -1010, 200, -999, 210, -950, [-999] * 8, MAINS[16:]]
    home = one_home(saved(tmp_path, table(mains=mains)))
    np.testing.assert_array_equal(home.mains_w, np.delete(mains, [5, *range(8, 16)]))


def test_an_empty_home_is_not_taken_for_kilowatts(tmp_path):
    assert one_home(saved(tmp_path, table(mains=9 + np.arange(ROWS) % 3))).mains_w.mean() == 10


def test_a_register_that_stands_still_used_nothing(tmp_path):
    assert not one_home(saved(tmp_path, table(kWh=12_345.6))).mains_w.any()


@pytest.mark.parametrize("column, watts_each", [("mains", 1), ("Usage (Wh)", 60)])
def test_the_hour_that_autumn_repeats_keeps_its_energy_with_no_zone(tmp_path, column, watts_each):
    time = pd.date_range("2024-10-27", periods=ROWS, freq="min", tz="Europe/London").tz_localize(None)
    home = one_home(saved(tmp_path, pd.DataFrame({"time": time, column: MAINS / watts_each})))
    assert home.mains_w @ home.duration_s == pytest.approx(MAINS.sum() * 60)
    assert "--timezone" in home.notes[-1]


def test_an_uneven_logger_keeps_both_of_autumns_hours_with_no_zone(tmp_path):
    seconds = np.random.default_rng(0).integers(20, 40, 600).cumsum()
    time = pd.Timestamp("2024-10-27", tz="Europe/London") + pd.to_timedelta(seconds, "s")
    home = one_home(saved(tmp_path, pd.DataFrame({"time": time.tz_localize(None), "mains": 500.0})))
    assert home.mains_w @ home.duration_s == pytest.approx(500 * np.ptp(seconds), rel=0.01)


@pytest.mark.parametrize("are_registers", [False, True])
@pytest.mark.parametrize(
    "names", [("Import (Wh)", "Export (Wh)"), ("1.8.0 (Wh)", "2.8.0 (Wh)"), ("E1 (Wh)", "B1 export (Wh)")]
)
def test_the_mains_is_import_less_export(tmp_path, names, are_registers):
    net = MAINS - 10 * np.arange(ROWS)
    flows = [(sign * net).clip(0) / 60 for sign in (1, -1)]
    flows = [5e6 + it.cumsum() - it for it in flows] if are_registers else flows
    home = one_home(saved(tmp_path, table(**dict(zip(names, flows, strict=True)))))
    np.testing.assert_allclose(home.mains_w, net[: ROWS - are_registers], atol=0.01)


def test_consumption_beside_export_is_the_mains(tmp_path):
    columns = {"Consumption (Wh)": MAINS / 60, "Export (Wh)": (2000 - MAINS).clip(0) / 60}
    assert_is_the_home(one_home(saved(tmp_path, table(**columns))))


SENT = np.where(np.arange(ROWS) % 50 > 20, 600.0 + np.arange(ROWS) % 11, 0)
DRAWN = np.where(SENT, 0, MAINS)


@pytest.mark.parametrize(
    "columns",
    [
        {"Import (Wh)": DRAWN / 60, "Export": SENT / 60},
        {"Import (Wh)": DRAWN / 60, "Export (Wh)": SENT / 60, "Export (kW)": SENT / 1000},
        {"Import (W)": DRAWN, "Export (W)": -SENT, "Solar (W)": 2 * SENT},
        {
            "Import (W)": DRAWN,
            "Export L1 (W)": SENT * 0.3,
            "Export L2 (W)": SENT * 0.7,
            "Export total (W)": SENT,
        },
        {
            "Import (Wh)": 1e6 + (DRAWN.cumsum() - DRAWN) / 600,
            "Export (Wh)": 1e4 + (SENT.cumsum() - SENT) / 600,
            "Multiplier": 10,
        },
    ],
)
def test_export_counts_once_and_as_its_import_does(tmp_path, columns):
    home = one_home(saved(tmp_path, table(**columns)))
    np.testing.assert_allclose(home.mains_w[: ROWS - 1], (DRAWN - SENT)[:-1], atol=0.01)
