import json
import re
import shlex
import shutil
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake import Lake, ingest, pending, site_tables
from nilm_etl.sources import SourceOptions
from nilm_models.fleet import fleet_status
from nilm_models.fleet.minutes import EnergyMinutes
from tests.models.fleet.made_up import FIRST, HOSTILE, NOTHING_CAME, STOP

HOURS = (STOP - FIRST).total_seconds() / 3600


def test_each_sites_figures(fleet):
    stopped, london, sunny = fleet_status(fleet.lake).sites
    assert [it.site for it in (stopped, london, sunny)] == [HOSTILE, "london", "sunny"]
    assert [it.has_problem for it in (stopped, london, sunny)] == [True, False, False]
    assert [(it.when, it.problem) for it in stopped.problems] == [("2024-10-28 to 2024-11-04", NOTHING_CAME)]
    assert [it.when for it in london.problems] == ["2024-10-29"]
    assert stopped.last_sample.date() == date(2024, 10, 27)

    assert sunny.coverage == 1  # a partial first and last day lack nothing
    assert london.coverage == pytest.approx((HOURS - 36) * (1 - 45 / 3600) / HOURS, abs=1e-4)
    assert stopped.coverage == pytest.approx(62.5 / (HOURS + 12))
    wh = fleet.energy.query("site == 'sunny'").groupby("appliance").energy_wh.sum().drop("generation")
    assert (sunny.used_kwh, sunny.named_share) == pytest.approx((wh.sum() / 1000, wh["Kettle"] / wh.sum()))


def test_a_site_that_stopped_before_the_last_days_has_no_energy_rather_than_none_used(fleet):
    stopped, london, _ = fleet_status(fleet.lake, days=3).sites
    assert (stopped.coverage, stopped.used_kwh, stopped.named_share) == (0, None, None)
    assert not london.problems


def test_days_with_no_energy_count_from_the_first_that_was_delivered(fleet, tmp_path):
    storage = Storage.at(shutil.copytree(fleet.lake, tmp_path / "lake"))
    storage.remove(site_tables.month_files(storage, "energy", "sunny")[0])
    storage.remove_folder(f"energy/{site_tables.site_key('london')}")
    sites = {it.site: it for it in fleet_status(storage.url).sites}
    assert sites["sunny"].coverage == pytest.approx(84 / (HOURS + 5.5))  # from midnight in New York
    assert (sites["london"].coverage, sites["london"].used_kwh) == (0, None)


def test_one_site_is_shown_alone_and_a_wrong_name_gets_the_nearest(fleet):
    assert fleet_status(fleet.lake, sites=["london"]).sites == fleet_status(fleet.lake).sites[1:2]
    with pytest.raises(InputError, match="Did you mean 'london'"):
        fleet_status(fleet.lake, sites=["London"])


def test_only_a_problem_that_goes_on_gets_advice(fleet):
    assert "What to do:\n  For missing days" in str(fleet_status(fleet.lake))
    assert "What to do" not in str(fleet_status(fleet.lake, sites=["london"]))


def test_a_fleet_that_has_stopped_as_a_whole_does_not_pass_for_sound(fleet):
    status = fleet_status(fleet.lake, sites=["sunny"])
    status.sites[0].last_sample = datetime.now(UTC) - timedelta(days=9.5)
    assert "The newest sample is 9 days old." in str(status)
    status.sites[0].last_sample += timedelta(days=8)
    assert "days old" not in str(status)


def test_a_damaged_month_is_named_with_its_remedy(fleet, tmp_path):
    storage = Storage.at(shutil.copytree(fleet.lake, tmp_path / "lake"))
    name = site_tables.month_files(storage, "energy", "sunny")[0]
    storage.write(name, storage.read(name)[:-20])
    with pytest.raises(InputError, match="is damaged: run `nilm verify --repair`"):
        fleet_status(storage.url, days=1)


def test_minutes_need_no_order_and_name_only_the_appliances_that_they_have():
    names = pa.DictionaryArray.from_arrays([2, 0, 2], ["Fan", "Kettle", "always_on"])
    times = pa.array([60_000_000, 0, 0], pa.timestamp("us", "UTC"))
    columns = {"energy_wh": [1.0, 2.0, 4.0], "recorded_s": [30.0, 60.0, 60.0], "trusted": [True] * 3}
    minutes = EnergyMinutes(pa.table({"time": times, "appliance": names, **columns}))
    assert minutes.names == ["Fan", "always_on"] and minutes.recorded_s.tolist() == [60, 30]
    assert [minutes.wh_of(name).tolist() for name in ("always_on", "Fan", "Kettle")] == [
        [4, 1],
        [2, 0],
        [0, 0],
    ]


def test_pending_work_is_named(fleet, tmp_path):
    lake = shutil.copytree(fleet.lake, tmp_path / "lake")
    pending.note(Storage.at(lake), [("sunny", FIRST, STOP)])
    status = fleet_status(lake)
    assert [it.site for it in status.sites if it.pending] == ["sunny"]
    assert "Mains of sunny is new or has changed" in str(status)
    with pytest.raises(InputError):
        fleet_status(tmp_path / "nothing")


def test_a_site_whose_files_cannot_be_read_is_not_passed_over(tmp_path):
    (tmp_path / "a.flac").write_bytes(b"fLaC and no more")
    options = SourceOptions(site="cut short", kind="mains", voltage_scale=400, current_scale=100)
    with suppress(InputError):
        ingest(tmp_path / "a.flac", tmp_path / "lake", options=options)
    assert "Ingest set aside 1 recording of cut short" in str(fleet_status(tmp_path / "lake"))


def test_mains_that_the_first_release_ingested_has_no_history(fleet, monkeypatch):
    monkeypatch.setattr(Lake, "without_history", lambda lake: [("old", "a.flac"), ("old", "b.flac")])
    status = fleet_status(fleet.lake)
    assert re.search(r"\nold +– +– +– +– +no history\n", str(status))
    assert status.notes[0].startswith("There is no history for 2 mains recordings of old")


def test_the_command(fleet, manual, nilm_here):
    arguments = shlex.split(manual("sh")[0])[1:]
    lines = nilm_here(*arguments, cwd=fleet.folder).stdout.splitlines()
    assert lines[0].startswith("3 sites, 1 with a problem now.")
    assert r"\x1b[2J" in lines[3] and lines[3].endswith("  problem")
    assert lines[5].split()[:4] == ["sunny", "2024-11-04", "11:59", "100.0%"]
    sites = json.loads(nilm_here(*arguments, "--json", cwd=fleet.folder).stdout)["sites"]
    assert (sites[0]["site"], sites[0]["problems"][0]["first_day"]) == (HOSTILE, "2024-10-28")
