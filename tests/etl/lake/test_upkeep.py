"""Repairs, backups, renames and erasures, beyond what the state machine tries."""

import shutil
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pytest

from nilm_etl import InputError, SourceOptions, backup, ingest, open_lake, rename, simulate, verify
from nilm_etl.core.storage import Storage
from nilm_etl.lake import pending, site_tables
from nilm_etl.lake.store import parts
from nilm_etl.lake.upkeep.salvage import salvage
from nilm_models import erase, score_lake, train
from tests.etl.lake.mishaps import flipped, snapshot
from tests.etl.lake.support import NILM, assert_holds, contents, query, start

RECORDINGS = "select recording, count(*) from cycles group by all order by all"


def test_a_missing_folder_stops_the_command_and_is_named(nilm, archive, lake, tmp_path):
    ingest(archive.add("a.wav").folder, lake)
    expected = contents(lake)
    (lake / "features").rename(tmp_path / "away")
    refusal = nilm("ingest", archive.add("b.wav").folder, "--lake", lake, status=2).stderr
    assert "missing, so nothing was changed" in refusal and "features/appliance/month=undated/" in refusal
    (tmp_path / "away").rename(lake / "features")
    assert_holds(lake, expected)


@pytest.mark.parametrize(
    "lost", [["ledger"], ["lake.json"], ["recordings.parquet"], ["ledger", "recordings.parquet"]]
)
def test_the_parts_describe_themselves(archive, lake, lost):
    archive.add("a.wav", 1, site="home", start_time="2024-03-01T12:00:00Z", kind="mains").add("b.wav", 2)
    ingest(archive.folder, lake)
    ingest(archive.add("b.wav", 3).folder, lake)
    expected = contents(lake)
    for name in lost:
        shutil.rmtree(lake / name) if (lake / name).is_dir() else (lake / name).unlink()
    assert not verify(lake)
    assert verify(lake, repair=True).recordings == 2
    assert_holds(lake, expected)
    assert ingest(archive.folder, lake).added == 0
    assert_holds(lake, expected)
    assert len(open_lake(lake).measurements("home")) == 1


def test_an_older_ledger_put_back_loses_nothing(archive, lake, tmp_path):
    ingest(archive.add("a.wav", 1).add("b.wav", 2).folder, lake)
    older = shutil.copytree(lake / "ledger", tmp_path / "older")
    ingest(archive.add("c.wav", 3).folder, lake)
    expected = contents(lake)
    shutil.rmtree(lake / "ledger")
    older.rename(lake / "ledger")
    with pytest.raises(InputError, match="does not know 2 of its files"):
        ingest(archive.folder, lake)
    verify(lake, repair=True)
    assert ingest(archive.folder, lake).unchanged == 3
    assert_holds(lake, expected)


@pytest.mark.parametrize("pattern", ["arrays/*/cycles/c.1.0.0", "features/**/*.parquet"])
def test_the_sound_rows_of_a_damaged_file_stay(archive, lake, monkeypatch, pattern):
    monkeypatch.setattr(parts, "_ROW_GROUP_ROWS", 4096)
    ingest(archive.add("a.wav", 1, seconds=1).add("b.wav", 2, seconds=170).folder, lake, cycles="all")
    expected = contents(lake)
    [path] = lake.glob(pattern)
    path.write_bytes(flipped(path.read_bytes(), 0.7))
    repaired = verify(lake, repair=True)
    assert (repaired.ok, repaired.incomplete, repaired.cycles) == (True, 1, len(expected[0]) - 4096)
    assert query(lake, RECORDINGS)[0] == ("a.wav", 49)
    assert ingest(archive.folder, lake).changed == 1
    assert_holds(lake, expected)


def test_no_damage_to_a_footer_can_crash_a_repair(archive, lake):
    ingest(archive.add("a.wav").folder, lake)
    storage, [part] = Storage.at(lake), open_lake(lake).parts
    sound = storage.read(part.published)
    for place in range(800, 1000):
        storage.put(part.published, flipped(sound, place / 1000))
        assert salvage(storage, ("name", part)).part is None


def test_a_backup_taken_during_a_run_restores_and_takes_the_rest(large, tmp_path, lake):
    source, expected = large
    ingest(
        source / "00.wav",
        lake,
        cycles="all",
        options=SourceOptions(voltage_scale=400, current_scale=40, site="house 0"),
    )
    run = start(NILM, "ingest", source, "--lake", lake)
    versions = set()
    while len(versions) < 2:
        assert run.poll() in (None, 0)
        versions.add(backup(lake, tmp_path / "copy").version)
        assert verify(tmp_path / "copy")
    assert run.communicate() and run.returncode == 0
    shutil.rmtree(lake)
    shutil.copytree(tmp_path / "copy", lake)
    ingest(source, lake)
    assert_holds(lake, expected)


def test_a_backup_is_never_made_worse(archive, lake, tmp_path):
    copy, other = tmp_path / "copy", tmp_path / "other"
    ingest(archive.add("a.wav").folder, lake)
    ingest(archive.folder, other)
    assert (backup(lake, copy).copied, backup(lake, copy).copied) == (3, 0)
    expected = contents(copy)
    for source, target, cause in [
        (other, copy, "another lake"),
        (lake, other, "no backup"),
        (lake, lake / "x", "within"),
    ]:
        with pytest.raises(InputError, match=cause):
            backup(source, target)
    ingest(archive.add("b.wav", 2).folder, lake)
    max(lake.glob("arrays/*/cycles/c.0.0.0")).write_bytes(b"")
    with pytest.raises(InputError, match="the backup is as it was"):
        backup(lake, copy)
    assert_holds(copy, expected)


def day_of_energy(storage, site, day):
    rows = pa.table({"site": [site], "time": [datetime(2024, 3, day, tzinfo=UTC)], "energy_wh": [float(day)]})
    site_tables.replace_span(storage, "energy", site, rows)


def test_a_rename_joins_a_home_that_was_split_and_follows_its_deliveries(nilm_here, archive, lake):
    storage = Storage.at(lake)
    for day, site in ((1, "old"), (2, "new")):
        archive.add(f"{day}.wav", day, site=site, kind="mains", start_time=f"2024-03-0{day}T00:00:00Z")
        ingest(archive.folder, lake)
        day_of_energy(storage, site, day)
    pending.clear(storage, pending.file_names(storage))
    assert "old has joined new" in nilm_here("rename", "--lake", lake, "--site", "old", "--to", "new").stdout
    assert query(lake, f"select site, energy_wh from '{lake}/energy/**/*.parquet'") == [
        ("new", 1),
        ("new", 2),
    ]
    assert {span.site for span in pending.read(storage).spans} == {"new"}
    summary = ingest(archive.add("3.wav", 3, site="old").folder, lake)
    assert (summary.added, summary.unchanged) == (1, 2)
    assert query(lake, "select site, count(*) from cycles group by all") == [("new", 30)]
    assert len(open_lake(lake).measurements("new")) == 2
    span = datetime(2024, 3, 1, tzinfo=UTC), datetime(2024, 3, 2, 0, 0, 0, 500_000, UTC)
    assert open_lake(lake).mains_spans() == {"new": span}
    with pytest.raises(InputError, match=r"no site 'nwe'\. Did you mean 'new'"):
        rename(lake, "nwe", "newer")
    shutil.rmtree(lake / "sites")
    with pytest.raises(InputError, match="renamed sites are not known"):
        ingest(archive.add("4.wav", 4, site="old").folder, lake)


def test_an_erasure_names_the_models_and_results_that_know_the_home(nilm, lake, tmp_path):
    simulate(tmp_path / "archive", sites=4, takes=1, seconds=0.5, appliances=["Kettle", "Laptop"])
    ingest(tmp_path / "archive", lake)
    home, *others = sorted(set(open_lake(lake).recordings()["site"]))
    quick = {"recipe": "quick", "learners": ["logistic"]}
    train(lake, tmp_path / "knows", **quick)
    train(lake, tmp_path / "does-not", exclude_sites=[home], **quick)
    score_lake(lake, tmp_path / "knows", scores := tmp_path / "scores.parquet")
    rename(lake, home, "the-smiths")
    score_lake(lake, tmp_path / "knows", scores)
    assert set(pd.read_parquet(scores)["site"]) == {"the-smiths", *others}
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/theirs.csv").write_text(f"site\n{home}\n")
    (tmp_path / "notes/not.csv").write_text(f"site\n{home}0\n")

    before = snapshot(Storage.at(lake), "features")
    assert "would erase" in nilm("erase", "--lake", lake, "--site", "the-smiths", status=2).stdout
    assert snapshot(Storage.at(lake), "features") == before
    erased = erase(lake, "the-smiths", look_in=[tmp_path / "notes"])
    assert [model.folder for model in erased.models] == [str(tmp_path / "knows")]
    assert erased.outputs == [str(tmp_path / "notes/theirs.csv"), str(scores)]
    summary = ingest(tmp_path / "archive", lake)
    assert (erased.recordings, summary.erased, summary.added, summary.unchanged) == (2, 2, 0, 6)
    assert query(lake, "select distinct site from cycles order by all") == [(site,) for site in others]


def test_no_backup_brings_an_erased_home_back(archive, lake, tmp_path):
    older, newer, unplugged, trial = (tmp_path / name for name in ("older", "newer", "unplugged", "trial"))
    ingest(archive.add("1.wav", 1, site="smith").add("2.wav", 2, site="jones").folder, lake)
    backup(lake, older)
    rename(lake, "smith", "miller")
    ingest(archive.add("3.wav", 3, site="jones").add("4.wav", 4, site="brown").folder, lake)
    for copy in (newer, unplugged):
        backup(lake, copy)
    assert erase(shutil.copytree(lake, trial), "jones").backups == []
    unplugged.rename(tmp_path / "drawer")

    erased = erase(lake, "miller")
    assert (erased.backups, erased.missed_backups) == ([str(older), str(newer)], [str(unplugged)])
    assert f"or delete it:\n  {unplugged}" in str(erased)
    (tmp_path / "drawer").rename(unplugged)
    assert erase(lake, "brown").missed_backups == []
    assert query(older, RECORDINGS) == [("2.wav", 10)]  # and no newer than it was
    assert open_lake(newer).sites() == open_lake(unplugged).sites() == ["jones"]
    backup(lake, newer)
    assert verify(newer) and verify(older)

    shutil.rmtree(lake)
    summary = ingest(archive.folder, shutil.copytree(older, lake))
    assert (summary.added, summary.erased, open_lake(lake).sites()) == (1, 2, ["jones"])


def test_an_erasure_leaves_other_homes_damaged_rows(archive, lake):
    ingest(archive.add("smith.wav", 1, site="smith").add("jones.wav", 2, site="jones").folder, lake)
    next(lake.glob("arrays/*/cycles/c.0.0.0")).unlink()
    verify(lake, repair=True)
    erase(lake, "smith")
    assert {*pd.concat(map(pd.read_parquet, lake.glob("damaged/*/*.parquet")))["site"]} == {"jones"}
    ingest(archive.add_broken("smith/odd.wav").folder, lake)
    assert open_lake(lake).rejected().empty


def test_a_restored_lake_knows_the_backups_that_were_begun_after_its_own(archive, lake, tmp_path):
    ingest(archive.add("1.wav", 1, site="smith").add("2.wav", 2, site="jones").folder, lake)
    older, newer = (backup(lake, tmp_path / name).location for name in ("older", "newer"))
    shutil.rmtree(lake)
    assert erase(shutil.copytree(older, lake), "smith").backups == [older, newer]
    assert open_lake(newer).sites() == ["jones"]
