"""A long file that is read in piles gives what it gives when read whole."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.meters import MeterOptions, long_files, piles, read_meters
from nilm_etl.meters.files import list_files

TIMES = pd.date_range("2024-01-13", periods=48, freq="h")
FLEET = pd.DataFrame(
    {
        "Meter": np.repeat(np.arange(1001, 1025), len(TIMES)),
        "Time": np.tile(TIMES, 24),
        "kWh": np.random.default_rng(0).uniform(1, 9, 24 * len(TIMES)).round(2),
    }
)
BY_TIME = FLEET.sort_values("Time", kind="stable")
TEXT = BY_TIME.to_csv(index=False)


@pytest.fixture(autouse=True)
def small_piles(monkeypatch):
    for module in (long_files, piles):
        monkeypatch.setattr(module, "PILE_CELLS", 1500)
    monkeypatch.setattr(piles, "_HANDS", 2)  # so that hands are dealt again


def assert_whole(path, options=None, *, in_piles=True):
    long_file = long_files.read_in_piles(*list_files(path, ()), options or MeterOptions())
    assert (long_file is not None and len(list(long_file.piles)) > 1) == in_piles
    meters = read_meters(path, options)
    for name, rows in FLEET.groupby("Meter"):
        readings = meters.readings[str(name)]
        assert (list(readings.clock), readings.units) == (list(TIMES.to_numpy("M8[us]")), {"kWh": "kWh"})
        assert list(readings.values[:, readings.names.index("kWh")]) == list(rows["kWh"])
    return meters


@pytest.mark.parametrize("table", [FLEET, BY_TIME, pd.concat([FLEET[1:], FLEET[:1]])])
def test_parquet_in_any_order(tmp_path, monkeypatch, table):
    monkeypatch.setattr(long_files, "PILE_CELLS", 500)
    table.to_parquet(tmp_path / "fleet.parquet", index=False)
    assert_whole(tmp_path / "fleet.parquet")


def test_no_pile_grows_with_the_file(monkeypatch):
    monkeypatch.setattr(piles, "PILE_CELLS", 300)
    for table in (FLEET, BY_TIME):
        batches = [
            pa.Table.from_pandas(table[at : at + 48], preserve_index=False) for at in range(0, len(table), 48)
        ]
        found = list(
            piles.cut_sorted(batches, "Meter") if table is FLEET else piles.Deal(batches, "Meter").piles()
        )
        assert sum(map(len, found)) == len(table)
        assert max(map(len, found)) <= len(table) / 3
        assert sum(len(it["Meter"].unique()) for it in found) == 24


@pytest.mark.parametrize(
    ("name", "content", "unused"),
    [
        ("a.csv.gz", gzip.compress(TEXT.encode()), {}),
        (
            "a.csv",
            f"Fleet\n\n{TEXT}\nEnd\n".encode(),
            {"above the header": 2, "blank": 1, "without a time": 1},
        ),
        ("a.csv", (TEXT + TEXT).encode("utf-8-sig"), {"between tables": 1, "duplicate": len(FLEET)}),
        (
            "a.csv",
            BY_TIME.to_csv(index=False, sep=";", decimal=",", quoting=1, lineterminator="\r\n").encode(),
            {},
        ),
    ],
    ids=["packed", "titles", "joined", "european"],
)
def test_text(tmp_path, name, content, unused):
    (tmp_path / name).write_bytes(content)
    assert assert_whole(tmp_path / name).unused == unused


def test_text_in_another_encoding(tmp_path):
    (tmp_path / "a.csv").write_bytes(TEXT.encode("utf-16"))
    assert_whole(tmp_path / "a.csv", MeterOptions(encoding="utf-16"))


def test_a_later_table_with_other_columns_has_the_file_read_whole(write):
    text = FLEET[:500].to_csv(index=False) + FLEET[500:][["Time", "kWh", "Meter"]].to_csv(index=False)
    assert_whole(write(text), in_piles=False)


def test_a_fault_far_down_names_its_row(write):
    lines = TEXT.splitlines(keepends=True)
    with pytest.raises(InputError, match="row 1001 has more cells"):
        read_meters(write("".join(lines[:1000] + [line.replace(".", ",") for line in lines[1000:]])))


@pytest.mark.parametrize("form", ["{},{}\n", " {} ,\t{}\u00a0\n", '"{}","{}"\n', '"{}", "{}"\n', "{},{},\n"])
def test_rows_beyond_the_head_are_read_as_those_in_it(read, monkeypatch, form):
    monkeypatch.setattr("nilm_etl.meters.tables.text.HEAD_ROWS", 4)
    rows = [form.format(time, at + 0.5 + at % 3) for at, time in enumerate(TIMES[::-1])]
    frame = read("Title\nTime,kW\n" + "".join(rows[:30]) + "\n" + "".join(rows[30:]))
    assert list(frame["kW"][::-1]) == [at + 0.5 + at % 3 for at in range(48)]


def test_first_rows_that_show_neither_the_order_of_dates_nor_a_meter_twice(write):
    days = pd.to_datetime(["2024-02-01", "2024-02-02", "2024-02-13"])
    meters = [f"m{number}" for number in range(500)]
    table = pd.DataFrame({"Meter": meters * 3, "Date": days.repeat(500), "kWh": np.arange(1500) / 8})
    path = write(table.to_csv(index=False, date_format="%m/%d/%Y"))
    readings = [
        it
        for pile in long_files.read_in_piles(*list_files(path, ()), MeterOptions()).piles
        for it in pile.meters
    ]
    assert sorted(it.meter for it in readings) == sorted(meters)
    assert all(list(it.clock) == list(days.to_numpy("M8[us]")) for it in readings)
