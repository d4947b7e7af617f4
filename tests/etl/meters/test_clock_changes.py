import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.errors import InputError

CHANGES = [
    ("America/New_York", "2024-03-09"),
    ("America/New_York", "2024-11-02"),
    ("Europe/Berlin", "2024-10-26"),
    ("Australia/Sydney", "2024-04-06"),
]


def export(zone, day, step="15min", form="%Y-%m-%d %H:%M", steady=False):
    times = pd.date_range(day, periods=200, freq=step, tz=zone, unit="us")
    values = np.full(200, 2.5) if steady else np.arange(200) % 17 + 0.5
    return pd.DataFrame({"Time": times.strftime(form), "kW": values}), times


def in_utc(times):
    return list(times.tz_convert(None).to_numpy())


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("step", ["15min", "h"])
def test_every_reading_is_kept_once(read, zone, day, step):
    table, times = export(zone, day, step)
    for rows in (table, table[::-1], pd.concat([table, table]), table.loc[table.index.repeat(2)]):
        text = rows.to_csv(index=False)
        as_written, zoned = read(text), read(text, timezone=zone)
        assert sorted(as_written.index) == sorted(times.tz_localize(None))
        assert as_written["kW"].sum() == table["kW"].sum()
        assert zoned.attrs["moments"] == in_utc(times)
        assert list(zoned["kW"]) == list(table["kW"])


def test_a_repeated_hour_with_equal_values_is_not_a_duplicate(read):
    assert len(read(export("Europe/London", "2024-10-26", steady=True)[0].to_csv(index=False))) == 200


def test_a_repeated_time_on_another_night_is_a_duplicate(read):
    frame = read("Time,kW\n2024-06-02 00:00,1\n2024-06-02 01:00,2\n2024-06-02 01:00,5\n2024-06-02 02:00,1\n")
    assert list(frame["kW"]) == [1, 5, 1]
    assert frame.attrs["unused"] == {"replaced by another value for the same time": 1}


def test_offsets_place_the_repeated_hour(read):
    table, times = export("Europe/Berlin", "2024-10-26", form="%Y-%m-%dT%H:%M:%S%z")
    frame = read(table.to_csv(index=False))
    assert frame.attrs["moments"] == in_utc(times)
    assert list(frame.index) == list(times.tz_localize(None))


def test_times_that_label_the_end_of_their_interval(read):
    table, times = export("America/New_York", "2024-11-02")
    table["Time"] = times.tz_localize(None) + pd.Timedelta("15min")
    frame = read(table.to_csv(index=False), timezone="America/New_York")
    assert frame.attrs["moments"] == in_utc(times + pd.Timedelta("15min"))


def test_a_zone_converts_times_in_utc(read):
    frame = read("Time,kW\n2024-07-01T00:00Z,1\n2024-07-01T01:00Z,3\n", timezone="Europe/Madrid")
    assert list(frame.index.hour) == [2, 3]


@pytest.mark.parametrize(("hours", "kept"), [((1, 2, 4), [1, 2, 4]), ((1, 2, 3), [1, 3])])
def test_a_time_that_spring_skips(read, hours, kept):
    text = "Time,kW\n" + "".join(f"2024-03-10 {hour}:00,{hour}\n" for hour in hours)
    frame = read(text, timezone="America/Los_Angeles")
    assert list(frame["kW"]) == kept
    assert sum(frame.attrs["unused"].values()) == len(hours) - len(kept)


@pytest.mark.parametrize("closing", ["2024-01-01 00:00", "2024-01-01 24:00"])
def test_midnight_at_the_end_of_its_own_date_shows_that_stamps_are_ends(read, closing):
    times = ["2024-01-01 23:30", "2024-01-01 23:45", closing, "2024-01-02 00:15", "2024-01-02 00:30"]
    frame = read("Time,kW\n" + "".join(f"{time},{2 * at}\n" for at, time in enumerate(times)))
    assert list(frame.index) == list(pd.date_range("2024-01-01 23:15", periods=5, freq="15min"))
    assert list(frame["kW"]) == [0, 2, 4, 6, 8]


def test_files_with_and_without_a_zone_need_one(read, write):
    files = [
        write("Time,kW\n2024-07-01T00:00Z,1\n", "a.csv"),
        write("Time,kW\n2024-07-02 00:00,1\n", "b.csv"),
    ]
    with pytest.raises(InputError, match="--timezone"):
        read(files)
    assert len(read(files, timezone="UTC")) == 2


def uneven_logger(zone, day, mean_s):
    """Power at uneven times from noon to noon, and the kWh in it."""
    random = np.random.default_rng(mean_s)
    seconds = random.integers(mean_s // 3, 5 * mean_s // 3, 86400 // mean_s).cumsum()
    times = pd.Timestamp(f"{day} 12:00", tz=zone) + pd.to_timedelta(seconds - seconds[0], "s")
    kw = np.where((times.hour >= 1) & (times.hour < 3), 9, 0.2) + random.uniform(0, 0.1, len(times))
    table = pd.DataFrame({"Time": times.tz_localize(None), "kW": kw.round(3)})
    return table, kw[:-1] @ np.diff(seconds) / 3600


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize(("mean_s", "order"), [(60, 1), (420, -1)])
def test_an_uneven_logger_neither_loses_nor_gains_an_hour(read, zone, day, mean_s, order):
    table, kwh = uneven_logger(zone, day, mean_s)
    for timezone in (None, zone):
        frame = read(table[::order].to_csv(index=False), timezone=timezone)
        assert frame.attrs["kwh"] == pytest.approx(kwh, rel=0.003)
        assert len(set(frame.attrs["moments"])) == len(frame)


def test_rows_that_swapped_places_in_autumns_hour_are_not_its_repeat(read):
    table, kwh = uneven_logger("UTC", "2024-10-26", 60)
    at = table["Time"].searchsorted(pd.Timestamp("2024-10-27 02:10"))
    table.iloc[[at, at + 1]] = table.iloc[[at + 1, at]]
    assert read(table.to_csv(index=False)).attrs["kwh"] == pytest.approx(kwh, rel=0.003)


def test_an_outage_of_a_logger_that_polls_is_a_gap(read):
    table, kwh = uneven_logger("UTC", "2024-06-01", 60)
    out = table["Time"].between("2024-06-02 01:10", "2024-06-02 01:50")
    assert read(table[~out].to_csv(index=False)).attrs["kwh"] == pytest.approx(kwh - 9.05 * 40 / 60, abs=0.4)
