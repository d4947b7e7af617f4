"""Where a run reads and writes: a lake, an object store, and folders that hold other people's files."""

import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake.site_tables import replace_span, site_key
from nilm_models.patterns import track_patterns


def energy(site, days=3, kettle="Kettle", start="2024-01-30"):
    """A home's minutes as the lake has them: an appliance has a row only while it draws."""
    times = pd.date_range(start, periods=1440 * days, freq="min", tz="UTC").as_unit("us")
    draws = {
        "always_on": (times, 2.0),
        kettle: (times[times.minute < 3], 30.0),
        "generation": (times[times.hour == 12], -20.0),
    }
    rows = pd.concat(
        pd.DataFrame({"time": at, "appliance": name, "energy_wh": wh}) for name, (at, wh) in draws.items()
    )
    return rows.sort_values("time", kind="stable").assign(site=site)[
        ["site", "time", "appliance", "energy_wh"]
    ]


DAY_KWH = (1440 * 2 + 24 * 3 * 30) / 1000


def store(lake, rows):
    replace_span(
        Storage.at(lake), "energy", rows["site"].iloc[0], pa.Table.from_pandas(rows, preserve_index=False)
    )


@pytest.fixture
def lake(tmp_path):
    return shutil.copytree(Path(__file__).parents[2] / "stored" / "release-0.1.0" / "lake", tmp_path / "lake")


def test_a_lake_or_its_energy_folder_gives_a_meter_a_site(track, lake):
    with pytest.raises(InputError, match="nilm disaggregate --lake"):
        track(lake=lake)
    store(lake, energy("north"))
    store(lake, energy("south", days=2))
    tables, summary = track(lake=lake)
    assert dict(tables["ranking"][["meter", "energy_kwh"]].to_numpy()) == pytest.approx(
        {"north": 3 * DAY_KWH, "south": 2 * DAY_KWH}
    )
    assert (summary.columns, summary.left_out) == (["Kettle", "always_on"], {"generation": "generation"})
    for given in (lake, lake / "energy", f"{lake}/energy/"):
        pd.testing.assert_frame_equal(track(given)[0]["assignments"], tables["assignments"])


def test_a_site_keeps_its_own_clock_and_its_gaps(track, lake):
    rows = energy("north")
    store(lake, rows[rows["time"].dt.day != 31])
    day = {"site": ["north"], "day": [pd.Timestamp("2024-01-30").date()], "timezone": ["Asia/Tokyo"]}
    replace_span(Storage.at(lake), "health", "north", pa.table(day))
    tables, summary = track(lake=lake)
    assert (summary.rows, summary.energy_kwh) == (2 * 1440, pytest.approx(2 * DAY_KWH))
    assert str(tables["assignments"]["time"][0]) == "2024-01-30 09:00:00+09:00"
    assert tables["assignments"]["period"].tolist().index("2024-02") == 1440


def test_a_site_with_one_minute(track, lake):
    store(lake, energy("north")[:2])
    assert track(lake=lake)[1].totals == [
        "Energy: 0.032 kWh from 2024-01-30 00:00 to 2024-01-30 00:01, read every minute"
    ]


def test_the_state_follows_a_lake_whose_past_is_renamed_or_erased(track, lake, tmp_path):
    store(lake, energy("north", kettle="load 1"))
    store(lake, energy("withdrawn"))
    track(lake=lake, state=tmp_path / "state")
    store(lake, energy("north"))
    shutil.rmtree(lake / "energy" / site_key("withdrawn"))
    _, summary = track(lake=lake, state=tmp_path / "state")
    assert (summary.meters, summary.columns) == (["north"], ["Kettle", "always_on"])
    assert summary.energy_kwh == pytest.approx(3 * DAY_KWH)
    assert not any(b"withdrawn" in file.read_bytes() for file in (tmp_path / "state").rglob("*.*"))


@pytest.mark.parametrize(("days", "old_kwh"), [(3, 0), (1, 2 * 2.16)])
def test_renamed_energy_files_replace_what_the_state_has(track, tmp_path, days, old_kwh):
    track(energy("north", kettle="load 1"), state=tmp_path / "state")
    tables, summary = track(energy("north", days), state=tmp_path / "state")
    assert summary.energy_kwh == pytest.approx(3 * DAY_KWH)
    assert tables["assignments"].get("load 1", np.zeros(1)).sum() == pytest.approx(1000 * old_kwh)
    assert ("load 1" in summary.columns) == bool(old_kwh)


def test_the_smallest_of_many_appliances_are_summed(track, lake):
    rows = energy("north")
    kettle = rows["appliance"] == "Kettle"
    rows.loc[kettle, "appliance"] = [f"load {number}" for number in range(kettle.sum())]
    store(lake, rows)
    _, summary = track(lake=lake)
    assert (len(summary.columns), summary.columns[-1]) == (24, "other appliances")
    assert summary.energy_kwh == pytest.approx(3 * DAY_KWH)


def test_memory_does_not_grow_with_the_sites(track, lake, tmp_path, monkeypatch):
    monkeypatch.setattr("nilm_etl.core.spill._IN_MEMORY_BYTES", 1)
    monkeypatch.setattr("nilm_models.patterns.report.tables._ROW_GROUP_CELLS", 1)
    peaks, rows = [], energy("", days=5)
    for sites in (1, 4, 10):
        for site in range(sites):
            store(lake, rows.assign(site=f"home {site}"))
        tracemalloc.start()
        track_patterns(None, tmp_path / "out", lake=lake)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_results_and_state_on_an_object_store(office, bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    two = pd.concat([office[:1500].assign(site="north"), office[:1500].assign(site="south")])
    for name, part in enumerate([two[two["Time"] < "2023-02-10"], two[two["Time"] >= "2023-02-10"]]):
        part.to_parquet(f"{bucket}/in/{name}.parquet", index=False)
        summary = track_patterns(
            f"{bucket}/in/{name}.parquet", f"{bucket}/in/out", state=f"{bucket}/state", reports=2 - name
        )
    assert summary.report == f"{bucket}/in/out/report.html"
    assert len(pd.read_parquet(f"{bucket}/in/out/assignments.parquet")) == 3000
    pages = [name for name in Storage.at(bucket).children("in/out") if name.endswith(".html")]
    assert pages == ["report-meter-1.html", "report.html"]
    assert track_patterns(f"{bucket}/in", f"{bucket}/in/out", reports=0).rows == 3000
    Storage.at(bucket).write("in/out/report.html", b"<title>Minutes of the meeting</title>")
    with pytest.raises(InputError, match="not an earlier output"):
        track_patterns(f"{bucket}/in/0.parquet", f"{bucket}/in/out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["out/report.html", "out/report-meter-7.html", "out/ranking.parquet", "state/state.json"]
)
def test_other_peoples_files_are_refused_before_any_work(track, office, tmp_path, name):
    (theirs := tmp_path / name).parent.mkdir()
    theirs.write_text('{"mine": true}')
    with pytest.raises(InputError, match="not an earlier output"):
        track(office[:100], state=tmp_path / "state")
    assert list(tmp_path.glob("*/**/*")) == [theirs]
    assert theirs.read_text() == '{"mine": true}'


def test_files_of_other_names_stay(office, tmp_path):
    office[:100].to_parquet(tmp_path / "a.parquet", index=False)
    (tmp_path / "report-meter-notes.html").write_text("mine")
    for _ in range(2):
        track_patterns(tmp_path / "a.parquet", tmp_path)
    assert (tmp_path / "report-meter-notes.html").read_text() == "mine"


def test_meters_with_names_of_their_own_share_one_column(track, office, tmp_path):
    (fleet := tmp_path / "fleet").mkdir()
    for meter in range(40):
        own = {"Plugs (kW)": f"Plugs {meter} (kW)", "Kitchen (kW)": f"Kitchen {meter} (kW)"}
        office[:48].rename(columns=own).to_parquet(fleet / f"m{meter:02d}.parquet", index=False)
    tables, summary = track(fleet, meter_per="file")
    rows = tables["assignments"]
    assert not {"Plugs 0 (kW)", "Plugs 39 (kW)"} & {*rows, *tables["centroids"]}
    assert len(rows.columns) < 10 and "Lighting (kW)" in rows
    last = {"Plugs 39 (kW)": office["Plugs (kW)"][47], "Kitchen 39 (kW)": office["Kitchen (kW)"][47]}
    assert dict(rows["other_loads"].iloc[-1]) == last
    assert summary.energy_kwh == pytest.approx(40 * office[:48].iloc[:, 1:].sum().sum())
