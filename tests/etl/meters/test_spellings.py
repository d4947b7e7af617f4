"""A table as people save it reads as the clean one does."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nilm_etl.core.errors import InputError
from nilm_etl.meters import MeterOptions

TIMES = pd.date_range("2024-01-12 06:00", periods=48, freq="h", unit="us")
CLEAN = pd.DataFrame({"Lights": np.arange(48) % 7 + 1200.25, "Pumps": np.arange(48) % 5 * 0.5}, TIMES)


def csv(frame=CLEAN, **options):
    return frame.to_csv(index_label="Time", lineterminator="\n", **options)


def with_times(**columns):
    return CLEAN.assign(**columns).to_csv(index=False)


HEADER, *LINES = csv().splitlines(keepends=True)
BODY = "".join(LINES)
LONG = CLEAN.reset_index(names="Time").melt("Time", var_name="Circuit", value_name="kWh")
SPELLINGS = {
    "byte-order mark and CRLF": "\ufeff" + csv().replace("\n", "\r\n"),
    "title and details": "Site report\nExported,2024-02-01\nFrom,2024-01-12,Account,77\n\n" + csv(),
    "dated details in the dates' column": "2024-02-01,17\n" + csv(),
    "footer": csv() + "\n,,\nTotal,57744,46.5\nEnd of report\n",
    "units row": HEADER + ",kW,kW\n" + BODY,
    "two-row header": "Time,Floor 1,\n,Lights,Pumps\n" + BODY,
    "header again half way": HEADER + "".join(LINES[:20]) + HEADER + "".join(LINES[20:]),
    "tabs": csv(sep="\t"),
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands commas": csv(CLEAN.map("{:,.2f}".format)),
    "thousands points": csv(CLEAN.map("{:_.2f}".format), sep=";").replace(".", ",").replace("_", "."),
    "thousands spaces": csv(CLEAN.map("{:_.2f}".format)).replace("_", "\u202f"),
    "units in the cells": csv(CLEAN.map("{} kWh".format)),
    "spaces": csv().replace(",", " , "),
    "trailing separator": csv().replace("\n", ",\n"),
    "newest first": csv(CLEAN[::-1]),
    "every row twice": csv() + BODY,
    "day first": csv(date_format="%d/%m/%Y %H:%M"),
    "month first, half days": csv(date_format="%m/%d/%Y %I:%M:%S %p"),
    "dots and short years": csv(date_format="%d.%m.%y %H:%M"),
    "month names": csv(date_format="%a, %d %b %Y %H:%M"),
    "month name first": csv(date_format="%B %d, %Y %I:%M %p"),
    "compact": csv(date_format="%Y%m%d%H%M"),
    "offsets": csv(date_format="%Y-%m-%dT%H:%M:%S.000-05:00"),
    "intervals": csv(date_format="%d.%m.%Y %H:%M - %d.%m.%Y %H:59"),
    "date and time apart": with_times(Date=TIMES.date, End=TIMES.strftime("%H:59"), Start=TIMES.time),
    "calendar columns": with_times(Year=TIMES.year, Month=TIMES.month, Day=TIMES.day, Hour=TIMES.hour),
    "unix times": with_times(timestamp=TIMES.astype(int) // 10**6),
    "serial days": with_times(Date=(TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)),
    "long": LONG.to_csv(index=False),
    "long with costs and notes": LONG.assign(Cost=LONG["kWh"] * 0.3, Notes=None).to_csv(index=False),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_read_alike(read, spelling):
    pd.testing.assert_frame_equal(read(SPELLINGS[spelling]), CLEAN, check_freq=False)


def test_parquet_workbook_and_gzip_read_alike(read, tmp_path):
    CLEAN.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Notes")
        CLEAN[:20].to_excel(book, sheet_name="First", index_label="Time", startrow=2, startcol=1)
        CLEAN[20:].to_excel(book, sheet_name="Second", index_label="Time")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(csv().encode()))
    for name in ("a.parquet", "a.xlsx", "a.csv.gz"):
        pd.testing.assert_frame_equal(read(tmp_path / name), CLEAN, check_freq=False)


@pytest.mark.parametrize(
    "names",
    [
        [f"{hour}" for hour in range(1, 25)],
        [f"{hour},0" for hour in range(24)],
        [f"{hour % 24}:00" for hour in range(1, 25)],
        [f"{hour:02d}:00-{hour + 1:02d}:00" for hour in range(24)],
    ],
)
def test_a_row_a_day(read, names):
    values = np.arange(48.0) % 11
    table = pd.DataFrame(values.reshape(2, 24), ["2024-01-13", "2024-01-14"], names)
    frame = read(table.assign(Total=table.sum(axis=1)).to_csv(index_label="Date"))
    assert list(frame.index) == list(pd.date_range("2024-01-13", periods=48, freq="h"))
    assert list(frame["load"]) == list(values)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.lists(st.integers(-(10**7), 10**7), min_size=4, max_size=9), st.sampled_from([".,", ",.", ", "]))
def test_any_numbers_survive_their_marks(read, cents, marks):
    values = [cent / 100 for cent in [*cents, 50] if cent not in (-99900, -999900, -99990, -999990, -9999900)]
    spelt = [f"{value:,.2f}".translate(str.maketrans(".,", marks)) for value in values]
    assert list(read(csv(pd.DataFrame({"kW": spelt}, TIMES[: len(spelt)]), sep=";"))["kW"]) == values


@pytest.mark.parametrize("missing", ["", "?", "n/a", "NaN", "inf", "#DIV/0!", "about 5", "-9999", "3.4e38"])
def test_a_missing_value_is_not_a_number(read, missing):
    frame = read(csv().replace("1201.25", missing, 1))
    assert frame["Lights"].isna().tolist() == [False, True] + [False] * 46


def test_a_table_with_no_header(read):
    assert read(BODY).to_numpy().tolist() == CLEAN.to_numpy().tolist()


def test_unusable_rows_are_counted(read):
    frame = read("Title\n" + csv() + LINES[0] + "\n2024-01-20 00:00,1,2,3\nTotal,1,2\n")
    assert frame.attrs["unused"] == dict.fromkeys(
        ["above the header", "blank", "with too many cells", "without a time", "duplicate"], 1
    )


def test_an_ambiguous_date_order_needs_its_option(read):
    text = "Time,kW\n01/02/2024 00:00,1\n01/02/2024 01:00,2\n02/02/2024 00:00,4\n"
    with pytest.raises(InputError, match=r"01/02/2024 .*--date-order"):
        read(text)
    assert read(text, date_order="dmy").index[0] == pd.Timestamp("2024-02-01")
    assert read(text, date_order="mdy").index[0] == pd.Timestamp("2024-01-02")


def test_an_ambiguous_decimal_mark_needs_its_option(read):
    text = "Time;Wh\n2024-01-01 00:00;1.234\n2024-01-01 01:00;987\n"
    with pytest.raises(InputError, match=r"1\.234 .*--decimal"):
        read(text)
    assert list(read(text, decimal="comma")["Wh"]) == [1234, 987]
    assert list(read(text, decimal="point")["Wh"]) == [1.234, 987]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("Time,kW\n", "no row with a date"),
        ("a,b\n1,2\n3,4\n", "no column holds dates"),
        *[
            ("Time,Küche\n2024-01-01,1\n".encode(code).decode(errors="surrogateescape"), "not UTF-8")
            for code in ("utf-16", "cp1252")
        ],
        ("PAR1 cut short", "not a whole Parquet file"),
        ("PK\x03\x04 cut short", "not an xlsx workbook"),
        (HEADER + BODY.replace(".", ","), "more cells than the header"),
        ("Time,kW\n" + "".join(f"{d}/01/2024,1\n01/{d}/2024,2\n" for d in (13, 14, 15)), "day first"),
        (LONG.drop(columns="Circuit").to_csv(index=False), "--meter-column"),
        ("Time,Temperature\n2024-01-01,3\n2024-01-02,5\n", "no column is a load"),
    ],
    ids=lambda value: value[:20] if value.isascii() else "encoding",
)
def test_what_cannot_be_read_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("option", [{"timezone": "Mars/Olympus"}, {"date_order": "dym"}, {"decimal": ";"}])
def test_a_wrong_option_is_named(option):
    with pytest.raises(InputError, match=next(iter(option)).replace("_", "-")):
        MeterOptions(**option)
