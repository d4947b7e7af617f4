import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile

from nilm_etl.batch import blocks, plan
from nilm_etl.batch.problems import Problem, list_problems
from nilm_etl.core.errors import InputError
from nilm_etl.lake import compact, ingest, open_lake, verify
from nilm_etl.lake.store import parts, rewriting
from nilm_etl.signal import FEATURE_NAMES, analyse, draw
from nilm_etl.sources import SourceOptions
from tests.etl.lake.support import RATE, Archive, assert_holds, contents, query, samples

CURRENTS = "select recording, count(*), round(avg(i_rms), 1) from cycles group by all order by all"


def analysed(path, **options):
    volts, amps = (soundfile.read(path, dtype="float32")[0] * np.float32([400, 40])).T
    return analyse(volts, amps, RATE, **options)


def save_csv(path, amps):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(
        path, np.column_stack(samples(amps, 0.5)), delimiter=",", header="voltage,current", comments=""
    )
    return path


def stamps(lake):
    return {
        path: path.stat().st_mtime_ns for path in lake.rglob("*") if path.is_file() and path.name != ".lock"
    }


def test_rows_images_and_waves_are_the_signal_paths(archive, lake):
    archive.add("a.wav", [2, 5], seconds=2, label="Fan", site="7", start_time="2024-03-31T23:00:00-02:00")
    summary = ingest(archive.folder, lake)
    features, images, waves = contents(lake)
    expected = analysed(archive.folder / "a.wav")
    assert (summary.added, summary.cycles) == (1, 20)
    np.testing.assert_array_equal(features[list(FEATURE_NAMES)], expected.features)
    np.testing.assert_array_equal(waves, expected.waves)
    np.testing.assert_array_equal(images, draw(expected.waves))
    assert features.loc[0, ["recording", "label", "site", "kind"]].tolist() == [
        "a.wav",
        "Fan",
        "7",
        "appliance",
    ]
    elapsed = (features["time"] - pd.Timestamp("2024-04-01T01:00Z")).dt.total_seconds()
    np.testing.assert_allclose(elapsed, expected.offset_s, atol=1e-6)
    assert list(lake.glob("features/appliance/month=2024-04/*.parquet"))


@pytest.mark.parametrize("cycles", [10, "all"])
def test_a_recording_divided_among_tasks_blocks_and_files_gives_the_same(archive, lake, monkeypatch, cycles):
    archive.add("long.wav", np.random.default_rng(0).uniform(1, 9, 170), seconds=90).add("short.wav")
    monkeypatch.setattr(blocks, "BLOCK_SAMPLES", 1)
    monkeypatch.setattr(rewriting, "SMALL", 0)
    monkeypatch.setattr(parts, "MOST_ROWS", 600)
    monkeypatch.setattr(plan, "_SMALLEST_SHARE", 1)
    monkeypatch.setattr(plan, "_SMALLEST_TASK", 1)
    ingest(archive.folder, lake, cycles=cycles)
    features, _, waves = contents(lake)
    expected = analysed(archive.folder / "long.wav", cycles=cycles)
    assert len(open_lake(lake).parts) >= 5
    np.testing.assert_array_equal(waves[features["recording"] == "long.wav"], expected.waves)
    [batch] = [batch for batch in open_lake(lake).stretches() if "long.wav" in batch.recording]
    assert len(batch) == len(np.unique(expected.stretch_start_s[~np.isnan(expected.stretch_start_s)])) > 100
    assert any(np.array_equal(wave, expected.signature()[0]) for wave in batch.waves)


def test_a_second_run_writes_nothing(archive, lake):
    ingest(archive.add("a.wav").add_broken("b.wav").folder, lake)
    before = stamps(lake)
    summary = ingest(archive.folder, lake)
    assert (summary.added, summary.unchanged, summary.set_aside) == (0, 1, [])
    assert [problem.recording for problem in summary.set_aside_earlier] == ["b.wav"]
    assert stamps(lake) == before


def test_changes_leave_the_lake_of_a_clean_run(archive, lake, tmp_path):
    for name in "abcd":
        archive.add(f"{name}.wav", label="Fan")
    ingest(archive.add_broken("e.wav").folder, lake)
    archive.add("a.wav", 3).add_broken("b.wav").add("e.wav", 5).add("f.wav", 6)
    summary = ingest(archive.folder, lake)
    assert (summary.added, summary.changed, summary.unchanged, len(summary.set_aside)) == (2, 1, 2, 1)
    ingest(archive.add("b.wav", label="Fan").folder, tmp_path / "clean")  # a spoilt file keeps its rows
    assert_holds(lake, contents(tmp_path / "clean"))
    assert open_lake(lake).rejected()["recording"].tolist() == ["b.wav"]


def test_rows_outlive_their_file_and_a_rejection_does_not(archive, lake):
    ingest(archive.add("a.wav").add("b.wav", 2).add_broken("c.wav").folder, lake)
    archive.remove("a.wav")
    archive.remove("c.wav")
    ingest(archive.folder, lake)
    assert query(lake, CURRENTS) == [("a.wav", 10, 1), ("b.wav", 10, 2)]
    assert pd.read_parquet(lake / "rejected.parquet").empty


def test_rows_outlive_a_file_that_the_manifest_still_names(archive, lake):
    ingest(archive.add("a.wav").add("b.wav", 2).folder, lake)
    (archive.folder / "a.wav").unlink()
    assert ingest(archive.folder, lake).set_aside == []
    assert query(lake, CURRENTS) == [("a.wav", 10, 1), ("b.wav", 10, 2)]


@pytest.mark.parametrize("slip", [{"sample_rate": 9000}, {"kind": "mian"}, {"current_column": 7}])
def test_a_slip_in_the_manifest_costs_no_rows(archive, lake, slip):
    ingest(archive.add("a.wav").add("b.wav", 2).folder, lake)
    expected = contents(lake)
    archive.rows["a.wav"] |= slip
    archive.add("b.wav", 2)  # writes the manifest
    for _ in range(2):
        [problem] = ingest(archive.folder, lake).set_aside
        assert "earlier rows are kept" in problem.reason
    assert_holds(lake, expected)
    assert ingest(archive.add("a.wav").folder, lake).unchanged == 2
    assert open_lake(lake).rejected().empty


def test_a_run_that_forgets_an_option_does_not_empty_the_lake(tmp_path, lake):
    path = save_csv(tmp_path / "a.csv", 2)
    ingest(path, lake, options=SourceOptions(sample_rate=RATE))
    with pytest.raises(InputError, match="sample rate is unknown"):
        ingest(path, lake)
    assert query(lake, CURRENTS) == [("a.csv", 10, 2)]


def test_a_file_renamed_or_zipped_within_its_source_leaves_no_duplicate(tmp_path, lake):
    source, options = tmp_path / "source", SourceOptions(sample_rate=RATE)
    save_csv(source / "incoming/a.csv", 1)
    save_csv(source / "b.csv", 2)
    ingest(source, lake, options=options)
    (source / "incoming").rename(source / "done")
    summary = ingest(source, lake, options=options)
    assert (summary.added, summary.moved, summary.unchanged) == (0, 1, 1)
    assert query(lake, CURRENTS) == [("b.csv", 10, 2), ("done/a.csv", 10, 1)]
    shutil.make_archive(source / "old", "zip", source / "done")
    shutil.rmtree(source / "done")
    ingest(source, lake, options=options)
    assert query(lake, CURRENTS) == [("b.csv", 10, 2), ("old.zip/a.csv", 10, 1)]
    assert verify(lake).problems == []


def test_links_to_a_file_or_its_folder_add_no_rows(tmp_path, lake):
    source, options = tmp_path / "source", SourceOptions(sample_rate=RATE)
    path = save_csv(source / "march/z.csv", 1)
    (source / "latest").symlink_to(path.parent)
    (source / "a.csv").symlink_to(path)
    assert ingest(source, lake, options=options).added == 1
    assert query(lake, CURRENTS) == [("march/z.csv", 10, 1)]
    ingest(source / "a.csv", lake, options=options)
    assert query(lake, "select count(*) from cycles") == [(10,)]


def test_dividing_a_file_into_circuits_replaces_its_rows(tmp_path, lake):
    (source := tmp_path / "source").mkdir()
    table = np.column_stack([*samples(1, 0.5), samples(3, 0.5)[1]])
    np.savetxt(source / "a.csv", table, delimiter=",", header="voltage,I1,I2", comments="")
    for rows, expected in [
        ("a.csv,\n", [("a.csv", 20, 2)]),
        ("a.csv,I1\na.csv,I2\n", [("a.csv#I1", 10, 1), ("a.csv#I2", 10, 3)]),
        ("a.csv,I2\n", [("a.csv", 10, 3)]),
    ]:
        (source / "manifest.csv").write_text("path,current_column\n" + rows)
        ingest(source, lake, options=SourceOptions(sample_rate=RATE))
        assert query(lake, CURRENTS) == expected


def test_a_bad_manifest_or_a_closed_folder_does_not_hold_up_the_rest(tmp_path, lake, monkeypatch):
    source, scandir = tmp_path / "source", os.scandir
    for night in (1, 2, 3):
        Archive(source / f"night{night}").add("a.wav", night)
    (source / "night1/manifest.csv").write_text("")

    def refusing(folder):
        if str(folder).endswith("night2"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    summary = ingest(source, lake)
    assert sorted(problem.recording for problem in summary.set_aside) == ["night1/manifest.csv", "night2"]
    assert query(lake, CURRENTS) == [("night3/a.wav", 10, 3)]
    monkeypatch.undo()
    Archive(source / "night1").add("a.wav", 1)
    assert ingest(source, lake).added == 2
    assert open_lake(lake).rejected().empty


def test_two_sources_with_one_name_stay_apart(archive, lake, tmp_path):
    other = Archive(tmp_path / "other").add("a/01.wav", 4)
    for folder in (archive.add("a/01.wav", 2).folder, other.folder, archive.folder):
        ingest(folder, lake)
    rows = query(lake, "select source, count(*), round(avg(i_rms), 1) from cycles group by all order by all")
    assert rows == [(str(archive.folder), 10, 2), (str(other.folder), 10, 4)]
    assert len({key for batch in open_lake(lake).stretches() for key in batch.recording_key}) == 2


def test_a_source_spelled_another_way_is_not_read_again(archive, lake, tmp_path, monkeypatch):
    ingest(archive.add("a.wav").folder, lake)
    (tmp_path / "link").symlink_to(archive.folder)
    monkeypatch.chdir(tmp_path)
    for spelling in ("archive/", "./lake/../archive", "link", archive.folder.as_uri()):
        assert ingest(spelling, "lake").unchanged == 1


def test_a_moved_source_takes_its_rows_along(archive, lake, tmp_path):
    ingest(archive.add("a.wav", 1).add("b.wav", 2).add("c.wav", 3).folder, lake)
    archive.folder = archive.folder.rename(tmp_path / "moved")
    assert ingest(archive.folder, lake).moved == 3
    assert query(lake, CURRENTS) == [("a.wav", 10, 1), ("b.wav", 10, 2), ("c.wav", 10, 3)]
    assert query(lake, "select distinct source from cycles") == [(str(archive.folder),)]


def test_a_copy_adds_rows_only_once_it_differs(archive, lake, tmp_path):
    ingest(archive.add("a.wav", 1).folder, lake)
    copy = Archive(shutil.copytree(archive.folder, tmp_path / "copy"))
    ingest(copy.folder, lake)
    assert ingest(archive.folder, lake).unchanged == ingest(copy.folder, lake).unchanged == 1
    assert query(lake, CURRENTS) == [("a.wav", 10, 1)]
    ingest(archive.add("a.wav", 3).folder, lake)
    ingest(copy.folder, lake)
    assert query(lake, CURRENTS) == [("a.wav", 20, 2)]


def test_a_run_that_adds_takes_no_file_away_and_compact_merges(archive, lake):
    visible = set()
    for number in range(6):
        ingest(archive.add(f"{number}.wav", 1 + number, site=f"s{number}").folder, lake)
        visible, before = {*lake.glob("features/**/*.parquet"), *lake.glob("recordings.parquet/*")}, visible
        assert before < visible
    expected = contents(lake)
    assert str(compact(lake)) == "Merged 12 files into 2"
    assert_holds(lake, expected)
    assert ingest(archive.folder, lake).unchanged == 6
    assert len(list(lake.glob("arrays/*"))) == 1


def test_settings_are_never_mixed(archive, lake):
    ingest(archive.add("a.wav").folder, lake, cycles=3)
    with pytest.raises(InputError, match="made with --cycles 3"):
        ingest(archive.add("b.wav").folder, lake, cycles="all")
    assert ingest(archive.folder, lake).cycles == 3
    settings = json.loads((lake / "lake.json").read_text())
    (lake / "lake.json").write_text(json.dumps(settings | {"format_version": 99}))
    with pytest.raises(InputError, match="format 99"):
        open_lake(lake)


def test_other_options_replace_the_rows_and_are_recorded(tmp_path, lake):
    path = save_csv(tmp_path / "a.csv", 2)
    ingest(path, lake, options=SourceOptions(sample_rate=RATE))
    assert ingest(path, lake, options=SourceOptions(sample_rate=RATE, current_scale=2)).changed == 1
    assert query(lake, CURRENTS) == [("a.csv", 10, 4)]
    joined = (
        f"select distinct origin, options from cycles join '{lake}/recordings.parquet' using (recording_key)"
    )
    [(origin, options)] = query(lake, joined)
    assert (origin, json.loads(options)) == (
        str(path),
        {"sample_rate": RATE, "current_scale": 2, "kind": "appliance"},
    )


def test_a_failed_read_is_retried_and_never_blamed_on_the_recording(archive, lake, monkeypatch):
    failures, real = [OSError("connection reset")], blocks.open_recording

    def flaky(recording):
        if failures and recording.id == "b.wav":
            raise failures.pop()
        return real(recording)

    monkeypatch.setattr(blocks, "open_recording", flaky)
    assert ingest(archive.add("a.wav").add("b.wav", 2).folder, lake).added == 2
    failures += [OSError("connection reset")] * 3
    [problem] = ingest(archive.add("b.wav", 5).folder, lake).set_aside
    assert "will be tried again" in problem.reason
    assert query(lake, CURRENTS) == [("a.wav", 10, 1), ("b.wav", 10, 2)]
    assert ingest(archive.folder, lake).changed == 1
    assert query(lake, CURRENTS) == [("a.wav", 10, 1), ("b.wav", 10, 5)]
    assert open_lake(lake).rejected().empty


def test_a_recording_that_fails_half_way_leaves_no_rows(archive, lake, monkeypatch):
    real = blocks.choose_cycles

    def failing(*arguments, keep, **options):
        if keep[0] > 0:
            raise InputError("cut short")
        return real(*arguments, keep=keep, **options)

    monkeypatch.setattr(blocks, "BLOCK_SAMPLES", 1)
    monkeypatch.setattr(blocks, "choose_cycles", failing)
    ingest(archive.add("long.wav", seconds=30).add("short.wav").folder, lake)
    assert query(lake, CURRENTS) == [("short.wav", 10, 1)]
    assert verify(lake)


def test_a_lake_inside_its_source_is_not_ingested(tmp_path):
    save_csv(tmp_path / "a.csv", 2)
    for _ in range(2):
        summary = ingest(tmp_path, tmp_path / "lake", options=SourceOptions(sample_rate=RATE))
    assert (summary.unchanged, summary.added, summary.set_aside) == (1, 0, [])


def test_a_folder_of_other_data_is_left_alone(archive, lake):
    (lake / "features").mkdir(parents=True)
    with pytest.raises(InputError, match="not a lake"):
        ingest(archive.add("a.wav").folder, lake)
    assert [path.name for path in lake.iterdir()] == ["features"]


def test_exit_statuses(nilm, archive, lake, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "empty" in nilm("ingest", tmp_path / "empty", "--lake", lake, status=2).stderr
    assert not lake.exists()
    refused = nilm("ingest", archive.add_broken("dead.wav").folder, "--lake", lake, status=2)
    assert "dead.wav" in refused.stderr and "no mains" in refused.stderr
    with pytest.raises(InputError, match="no mains"):
        ingest(archive.folder, lake)
    archive.add("good.wav").add_broken("also dead.wav")
    partly = nilm("ingest", archive.folder, "--lake", lake, "--cycles", "all", status=3)
    assert "also dead.wav" in partly.stdout and partly.stderr == ""
    assert (
        pd.read_parquet(lake / "rejected.parquet")["reason"].str.contains("no mains").tolist() == [True] * 2
    )
    assert "is whole: 1 recording," in nilm("verify", "--lake", lake).stdout


@pytest.mark.parametrize("cycles", [0, -1, 1001, "some", 2.5])
def test_impossible_cycles_are_refused_before_any_work(archive, lake, cycles):
    with pytest.raises(InputError, match="cycles must be"):
        ingest(archive.add("a.wav").folder, lake, cycles=cycles)
    assert not lake.exists()


@pytest.mark.parametrize(("folder", "count"), [("plaid-cycles", 1456), ("household-flac", 480)])
def test_real_archives(shared_data, lake, folder, count):
    assert ingest(shared_data / "waveforms" / folder, lake).added == count
    assert verify(lake).recordings == count
    assert len({key for batch in open_lake(lake).stretches() for key in batch.recording_key}) == count


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8(tmp_path, lake):
    (tmp_path / "in").mkdir()
    table = np.column_stack(samples(2, 1))
    with open(os.fsencode(tmp_path) + b"/in/caf\xe9.csv", "w") as file:
        np.savetxt(file, table, delimiter=",", header="voltage,current", comments="")
    (tmp_path / "in" / os.fsdecode(b"vid\xe9.csv")).write_text("voltage,current")
    summary = ingest(tmp_path / "in", lake, options=SourceOptions(sample_rate=RATE))
    assert query(lake, CURRENTS) == [("caf\\xe9.csv", 10, 2)]
    assert b"vid\\xe9.csv" in str(summary).encode()


def test_a_lakes_url_is_reported_without_its_password(archive):
    with pytest.raises(InputError, match="cannot use nosuch://host/lake") as refusal:
        ingest(archive.add("a.wav").folder, "nosuch://user:hunter2@host/lake")
    assert "hunter2" not in str(refusal.value)


def test_recordings_set_aside_for_one_reason_share_a_line():
    problems = [
        *(Problem(f"{number}.wav", "it is empty") for number in range(12)),
        Problem("z.wav", "no mains"),
    ]
    assert list_problems(problems) == "  0.wav, 1.wav and 10 more: it is empty\n  z.wav: no mains"
    named = [Problem(it.recording, str(it)) for it in problems]
    assert list_problems(named) == list_problems(problems)
