from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nilm_etl.core.errors import InputError
from nilm_models.fleet.days import LocalDays
from nilm_models.fleet.tariff_file import read_tariff


@pytest.fixture
def tariff(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "tariff.csv").write_text(text, encoding=saved_as)
        return read_tariff(tmp_path / "tariff.csv", **options)

    return read


def prices(tariff, *clocks):
    clocks = np.array(clocks, "M8[m]")
    days = clocks.astype("M8[D]")
    return tariff.prices[tariff.rates_at(days, np.arange(len(days)), (clocks - days).astype(int))].tolist()


# Friday at the peak's edges, Saturday at that hour, and the night's edges.
CLOCKS = [f"2024-03-01T{clock}" for clock in ("15:59", "16:00", "18:59", "19:00")] + [
    f"2024-03-02T{clock}" for clock in ("17:00", "23:29", "23:30", "05:29", "05:30")
]
EXPECTED = [0.25, 0.4, 0.4, 0.25, 0.25, 0.25, 0.08, 0.08, 0.25]


@pytest.mark.parametrize(
    "text",
    [
        "price,from,to,days\n0.25\n0.40,16:00,19:00,Mon-Fri\n0.08,23:30,05:30\n",
        "Ours\n\nDays;Start;End;Price (€/kWh)\nweekdays;16;19;0,40 €\n;23:30;5:29;0,08 €\nall;;;0,25 €\n",
        'Band,From,To,Day,Rate\nPeak,4 pm,7 PM,"Mon, Tues, Wed & Thu to Friday",40p\n'
        "Night,11:30 pm,5:30 am,,8 p/kWh\nDay,midnight,24:00,Mon–Sun,£0.25 per kWh\n",
        "from\tto\tdays\tprice\n00:00:00\t05:30:00\t\t.08\n05:30\t23:30\t\t0.25\n2330\t23:59\t\t8e-2\n"
        "16h\t19h\tworkdays\tEUR 0.4\n",
    ],
)
def test_one_tariff_as_people_write_it(tariff, text):
    assert prices(tariff(text), *CLOCKS) == pytest.approx(EXPECTED)


def test_a_workbook_with_real_times_and_dates(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["price", "from", "to", "days", "since"],
        [0.25, time(0), timedelta(hours=24), None, datetime(2024, 1, 1)],
        [0.4, time(16), time(19), "Mon-Fri"],
        [0.08, time(23, 30), time(5, 30)],
    ):
        book.active.append(row)
    book.save(tmp_path / "tariff.xlsx")
    tariff = read_tariff(tmp_path / "tariff.xlsx")
    assert (prices(tariff, *CLOCKS), tariff.since) == (EXPECTED, date(2024, 1, 1))


def test_seasons_exceptions_and_a_change_of_prices(tariff):
    found = tariff(
        "since,months,days,from,to,price,export_price,daily_charge\n"
        ",,,,,0.2,0.05,$0.50\n,Nov-Feb,,,,0.3,0\n,Nov-Feb,,16:00,19:00,0.6,0.15\n"
        "2025-04-01,,,,,0.22,0.04,0.6\n,,weekend,,,0.1\n,,,0:00,6:00,-0.01\n,,weekend,0:00,6:00,0.02\n"
    )
    clocks = ["2024-10-31T17:00", "2024-11-01T12:00", "2025-02-28T17:00", "2025-03-31T23:59"]
    clocks += ["2025-04-01T00:00", "2025-04-05T03:00", "2025-04-05T12:00", "2025-12-01T17:00"]
    assert prices(found, *clocks) == [0.2, 0.3, 0.6, 0.2, -0.01, 0.02, 0.1, 0.22]
    assert found.daily_charges.tolist() == [0.5] * 3 + [0.6] * 4
    assert found.export_prices.tolist() == [0.05, 0, 0.15, *[0.04] * 4]


@pytest.mark.parametrize("days", [("15/01/2024", "01/04/2024"), ("1/15/2024", "4/1/2024")])
def test_one_date_shows_how_to_read_the_others(tariff, days):
    found = tariff("price,since\n0.2,{}\n0.3,{}\n".format(*days))
    assert prices(found, "2024-03-31T12:00", "2024-04-01T12:00") == [0.2, 0.3]


def test_the_currency_and_the_encoding(tariff):
    with pytest.raises(InputError, match="--encoding"):
        tariff("price\n£0.30\n", "cp1252")
    found = tariff("price\n£0.30\n", "cp1252", encoding="cp1252"), tariff("price,currency\n30c,AUD\n")
    assert [(*it.prices, it.currency) for it in found] == [(0.3, "£"), (0.3, "AUD")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("price\n", "has 0"),
        ("cost\n0.3\n", "no column 'price'"),
        ("price,from,to\n0.3,07:00,23:00\n", "00:00 on a Monday in January"),
        ("price,from,to\n0.3,07:00,23:00\n0.1,22:00,07:00\n", "lines 2 and 3 both give a price for 22:00"),
        ("price,from,to,days\n0.3\n0.1,0,6\n0.2,,,Sat\n", "lines 3 and 4 .* 00:00 on a Saturday"),
        ("price,hours\n0.3,7-23\n0.1,23-7\n", "lines 2 and 3"),
        ("price,from\n0.3,07:00\n", "line 2: give both"),
        ("price,from,to\n0.3,07:00-09:00,25:00\n", "from is '07:00-09:00'"),
        ("price,from,to\n0.3,0.25,0.75\n", "to is '0.75'"),
        ("price,days\n0.3,1-5\n", "days is '1-5'"),
        ("price,months\n0.3,9-Jun\n", "months is '9-Jun'"),
        ("price,months\n0.3,summer\n", "months is 'summer'"),
        ("price\n85 €/MWh\n", "no price"),
        ("name,price\npeak,\n", "line 2: it has no price"),
        ("price,since\n0.3,01/04/2024\n", "not clearly a date"),
        ("price,days,daily_charge\n0.3,,0.5\n0.2,Sun,0.6\n", "2 values of daily_charge"),
        ("price,since,daily_charge\n0.3,,0.5\n0.2,2024-05-01\n", "line 3: .* 0 values of daily_charge"),
        ("price,days,export\n0.3\n0.2,Sun,0.1\n", "line 2: it has no export_price"),
        ("price,days\n$0.3,\n€0.2,Sun\n", "mixes the currencies"),
    ],
)
def test_what_could_mean_two_things_is_refused(tariff, text, message):
    with pytest.raises(InputError, match=message):
        tariff(text)


@given(
    st.sampled_from(
        ["Europe/London", "Australia/Lord_Howe", "America/Santiago", "America/Havana", "Asia/Kathmandu"]
    ),
    st.integers(0, 400),
)
def test_local_days_agree_with_the_zone(name, offset_minutes):
    zone, start = ZoneInfo(name), datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=offset_minutes)
    days = LocalDays(start, start + timedelta(days=366), zone)
    unix_s = int(start.timestamp()) + np.arange(0, 366 * 86_400, 401 * 60)
    day, minute = days.locate(unix_s)
    clocks = [datetime.fromtimestamp(second, zone).replace(tzinfo=None) for second in unix_s.tolist()]
    assert (days.dates[day] + minute.astype("m8[m]")).tolist() == clocks
    assert days.within_s.sum() == 366 * 86_400
