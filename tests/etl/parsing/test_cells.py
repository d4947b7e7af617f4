"""A cell and a column of the same text are read alike."""

import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.date_columns import parse_stamps
from nilm_etl.parsing.dates import to_utc
from nilm_etl.parsing.numbers import number
from nilm_etl.parsing.tables import find_delimiter
from nilm_etl.parsing.units import read_unit


@pytest.mark.parametrize(
    "text",
    [
        *("2024-03-25 14:00", "2024/3/25 2:00 PM", "25.03.24 14:00", "20240325T140000", "2024-03-25T14"),
        *("Mon Mar 25 14:00:00 2024", "14:00 25/03/2024", "Monday, 25th of March 2024 at 2 pm"),
        *("25. März 2024 14:00", "25 mars 2024 14h00", "2024年3月25日 14:00", "03/25/2024\u00a02:00\u202fPM"),
        *("2024-03-25 16:00 UTC+2", "2024-03-25 09:00 GMT-05:00", "Mon, 25 Mar 2024 19:30:00 +0530"),
        *("Mon Mar 25 14:00:00 UTC 2024", "25/Mar/2024:14:00:00 +0000"),
    ],
)
def test_a_time_in_any_spelling(text):
    assert to_utc(text, None) == datetime(2024, 3, 25, 14, tzinfo=UTC)
    clock, offset = parse_stamps(pd.Series([text]), None)
    assert (clock if offset is None else clock - offset) == np.datetime64("2024-03-25T14:00")


def test_the_repeated_hour_is_chosen_by_fold():
    assert [to_utc("2024-10-27 02:30", "Europe/Berlin", fold=fold).hour for fold in (0, 1)] == [0, 1]
    with pytest.raises(InputError, match="clock change"):
        to_utc("2024-03-31 02:30", "Europe/Berlin", fold=0)


@pytest.mark.parametrize(
    ("text", "value"),
    [("1'234.5", 1234.5), ("1 234,5", 1234.5), ("1.234.567", 1234567), ("−0,25", -0.25), ("250 ms", 0.25)],
)
def test_a_number_in_any_spelling(text, value):
    assert number("x", text, ".") == value


@pytest.mark.parametrize(
    ("text", "symbol"),
    [("mW", "mW"), ("MW", "MW"), ("mwh", "MWh"), ("[KWH]", "kWh"), ("kilowatt-hours", "kWh"), ("uA", "μA")],
)
def test_a_unit_in_any_spelling(text, symbol):
    assert read_unit(text).symbol == symbol


@pytest.mark.parametrize(
    ("line", "delimiter"),
    [("1,5;2,5", ";"), ("1,5 2,5", " "), ("1.5,\t2.5", ","), ("a;b;5 Jan 2024 12:00;0,5", ";"), ("1.5", ",")],
)
def test_the_delimiter_is_the_one_that_gives_values(line, delimiter):
    assert find_delimiter([line] * 9) == delimiter


def test_reading_waveforms_does_not_import_pandas():
    modules = "nilm_etl.sources.listing, nilm_etl.sources.waveforms, nilm_etl.sources.formats.text"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'pandas' not in sys.modules"], check=True
    )
