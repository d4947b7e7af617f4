import pandas as pd
import pytest

from nilm_etl.sources import SourceOptions, list_recordings, open_recording

BERLIN = {"timezone": "Europe/Berlin"}
AUTUMN, SPRING = "2024-10-27 00:59:59.75Z", "2024-03-31 00:59:59.75Z"


@pytest.fixture
def write(tmp_path, signal):
    def save(start, spell=lambda times: times.tz_localize(None), suffix="csv", zone="Europe/Berlin"):
        times = pd.date_range(start, periods=1000, freq="500us").tz_convert(zone)
        frame = pd.DataFrame({"time": spell(times), "voltage": signal[0], "current": signal[1]})
        getattr(frame, f"to_{suffix}")(tmp_path / f"a.{suffix}", index=False)
        return tmp_path

    return save


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("start", "zone"),
    [
        (AUTUMN, "Europe/Berlin"),
        (SPRING, "Europe/Berlin"),
        ("2024-10-26 23:59:59.75Z", "Europe/Berlin"),  # into the repeated hour
        ("2024-10-27 01:59:59.75Z", "Europe/Berlin"),  # out of it
        ("2024-04-06 14:59:59.75Z", "Australia/Lord_Howe"),  # by half an hour
        ("2024-04-07 02:59:59.75Z", "America/Santiago"),  # at midnight
    ],
)
def test_local_times_run_through_a_clock_change(start, zone, suffix, write, load, assert_signal):
    opened = load(write(start, suffix=suffix, zone=zone), timezone=zone)
    assert_signal(opened)
    assert opened.start_time == pd.Timestamp(start)


@pytest.mark.parametrize("start", [AUTUMN, SPRING])
@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S.%f%z", None])
def test_times_with_offsets_need_no_zone(start, form, write, load, assert_signal):
    opened = load(write(start, lambda times: times.strftime(form) if form else times))
    assert_signal(opened)
    assert opened.start_time == pd.Timestamp(start)


@pytest.mark.parametrize("hour", [11, 12, 23])
def test_a_twelve_hour_clock_runs_on(hour, write, load, assert_signal):
    start = f"2024-01-25 {hour}:59:59.75Z"
    opened = load(write(start, lambda times: times.strftime("%m/%d/%Y %I:%M:%S.%f %p"), zone="UTC"))
    assert_signal(opened)
    assert opened.start_time == pd.Timestamp(start)


@pytest.mark.parametrize(
    ("start", "options", "cause"),
    [
        (AUTUMN, {}, "clock change; for the zone in which it is one, give --timezone"),
        (AUTUMN, {"timezone": "America/Chicago"}, "goes backwards"),
        ("2024-10-27 00:30Z", BERLIN, "falls in a clock change"),
    ],
)
def test_times_that_do_not_tell_their_hour_are_refused(start, options, cause, write, refusal):
    assert cause in refusal(write(start), **options)


@pytest.fixture
def manifest(tmp_path, csv_text):
    def save(clocks):
        rows = [f"{site}{at}.csv,{site},2024-10-27 {it}" for at, it in enumerate(clocks) for site in "ab"]
        (tmp_path / "manifest.csv").write_text("\n".join(["path,site,start_time", *rows]))
        (tmp_path / "sites.csv").write_text("site,timezone\na,Europe/Berlin\nb,Europe/Berlin")
        for row in rows:
            (tmp_path / row.partition(",")[0]).write_text(csv_text())
        return tmp_path

    return save


@pytest.mark.parametrize(
    ("local", "utc"),
    [
        ("01:00 02:00 02:00 03:00", "23:00 00:00 01:00 02:00"),
        ("02:00 02:30 02:00 02:30", "00:00 00:30 01:00 01:30"),
        ("02:59 02:00", "00:59 01:00"),
    ],
)
def test_a_manifests_order_tells_the_repeated_hours_apart(local, utc, manifest):
    found = {}
    for recording in list_recordings(manifest(local.split()), SourceOptions(sample_rate=2000)):
        with open_recording(recording) as opened:
            found[recording.id] = f"{opened.start_time:%H:%M}"
    assert found == {f"{site}{at}.csv": it for at, it in enumerate(utc.split()) for site in "ab"}


@pytest.mark.parametrize(
    "local", ["02:00 02:00 02:30 02:30", "02:10 02:20", "02:00 02:00", "03:00 02:30 02:00"]
)
def test_an_order_that_does_not_tell_is_not_guessed_at(local, manifest, refusal):
    assert "falls in a clock change" in refusal(manifest(local.split()), "a1.csv", sample_rate=2000)
