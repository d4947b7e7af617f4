"""What replaces a recording, what is kept beside it, and how replaced rows come back."""

import os
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from nilm_etl import InputError, SourceOptions, deletable, ingest, list_holding, open_lake, restore, verify
from nilm_etl.batch import blocks, plan
from nilm_etl.core.storage import Storage
from nilm_etl.lake.store import entries, expiry
from nilm_etl.lake.store.parts import FEATURES, RECORDINGS
from nilm_etl.lake.store.writing import write_lake
from nilm_etl.sources.formats.audio import AudioTable
from tests.etl.lake.mishaps import Killed, killed_at_commit
from tests.etl.lake.support import RATE, query, samples

AMPS = "select round(avg(i_rms))::int from cycles group by recording_key order by all"
NOON = {"site": "home", "start_time": "2024-03-01T12:00:00Z"}


def amps(lake):
    return [value for (value,) in query(lake, AMPS)]


@pytest.mark.parametrize("other", [{"site": "next door"}, {"start_time": "2024-03-02T12:00:00Z"}])
def test_a_reused_name_keeps_both_and_each_can_be_corrected(archive, lake, other):
    ingest(archive.add("card.wav", 1, **NOON).folder, lake)
    assert ingest(archive.add("card.wav", 2, **NOON | other).folder, lake).added == 1
    assert amps(lake) == [1, 2]
    assert ingest(archive.add("card.wav", 3, **NOON).folder, lake).changed == 1
    assert amps(lake) == [2, 3]


def test_an_edited_row_of_an_unchanged_file_is_a_correction(archive, lake):
    ingest(archive.add("a.wav", 1, **NOON).folder, lake)
    archive.rows["a.wav"] |= {"site": "next door", "start_time": "2024-04-01T00:00:00Z"}
    assert ingest(archive.add("b.wav", 2).folder, lake).changed == 1
    assert query(lake, "select distinct site, month from cycles where site is not null") == [
        ("next door", "2024-04")
    ]


@pytest.mark.parametrize(
    ("edit", "column", "value"),
    [
        ({"timezone": "Asia/Tokyo"}, "timezone", "Asia/Tokyo"),
        ({"start_time": "2024-03-01T21:00:00+09:00"}, "timezone", "+09:00"),
        ({"supply": "three"}, "supply", "three"),
        ({"supply": ""}, "supply", None),
    ],
)
def test_what_is_restated_of_an_unchanged_mains_reaches_its_measurements(archive, lake, edit, column, value):
    ingest(archive.add("a.wav", 1, **NOON, kind="mains", supply="split").folder, lake)
    archive.rows["a.wav"] |= edit
    assert ingest(archive.add("b.wav", 2).folder, lake).changed == 1
    assert open_lake(lake).measurements("home")[column].to_pylist() == [value]
    assert (ingest(archive.folder, lake).changed, verify(lake).problems) == (0, [])


def test_a_mains_sent_again_is_corrected_by_what_it_states_but_not_by_what_it_omits(archive, lake):
    ingest(archive.add("monday/a.wav", 1, **NOON, kind="mains", supply="split").folder, lake)
    assert ingest(archive.add("tuesday/a.wav", 1, **NOON, kind="mains").folder, lake).changed == 0
    assert (
        ingest(archive.add("friday/a.wav", 1, **NOON, kind="mains", supply="two").folder, lake).changed == 1
    )
    assert open_lake(lake).measurements("home")["supply"].to_pylist() == ["two"]


def captures(path, **amps_by_id):
    signals = [samples(level, 0.3) for level, _ in amps_by_id.values()]
    columns = {"recording": list(amps_by_id), "site": [site for _, site in amps_by_id.values()]}
    columns |= {"voltage": [it[0] for it in signals], "current": [it[1] for it in signals]}
    pq.write_table(pa.table(columns | {"sample_rate": [RATE] * len(signals)}), path)
    return path.parent


def test_a_captures_id_stands_for_its_path(tmp_path, lake):
    (today := tmp_path / "in/today.parquet").parent.mkdir()
    ingest(captures(today, a=(1, "x"), b=(2, "x")), lake)
    files = set(lake.glob("features/**/*.parquet"))
    summary = ingest(captures(today, b=(2, "x"), a=(3, "y"), c=(4, "x")), lake)
    assert (summary.added, summary.unchanged, amps(lake)) == (2, 1, [1, 2, 3, 4])
    assert files < set(lake.glob("features/**/*.parquet"))
    today.unlink()
    assert ingest(captures(today.with_name("fixes.parquet"), c=(5, "x")), lake).changed == 1
    assert amps(lake) == [1, 2, 3, 5]


L1, L2 = {"channel": "L1"}, {"channel": "L2"}
CORRECTED, BOTH, DOUBT = ([2], 0), ([1, 2], 0), ([1, 2], 1)
PAIRS = [
    ("night1/home.wav", {}, "night2/home.wav", {}, CORRECTED),
    ("2024/03/01/home.wav", {}, "2024/03/02/home.wav", {}, CORRECTED),
    ("monday/home.wav", {}, "tuesday/home-corrected.wav", {}, CORRECTED),
    ("home.wav", {}, "home_v2.wav", {}, CORRECTED),
    ("night1/0041.wav", L1, "night2/0977.wav", L1, CORRECTED),
    ("night1/home.wav", L1, "night2/home.wav", L2, BOTH),
    ("night1/home-L1.wav", {}, "night2/home-L2.wav", {}, BOTH),
    ("phase a/home.wav", {}, "phase b/home.wav", {}, BOTH),
    ("night1/a.wav", {"label": "Fan"}, "night2/a.wav", {"label": "Oven"}, BOTH),
    ("night1/a.wav", {}, "night2/a.wav", {"kind": "mains"}, BOTH),
    ("a.wav", {}, "b.wav", {}, DOUBT),
    ("V1.wav", {}, "V2.wav", {}, DOUBT),
    ("home.wav", {}, "home_night.wav", {}, DOUBT),
    ("home.wav", {}, "home (2).wav", {}, DOUBT),
    ("day/home.wav", {}, "night/home.wav", {}, DOUBT),
    ("old_wing/home.wav", {}, "new_wing/home.wav", {}, DOUBT),
    ("kitchen/1200.wav", {}, "garage/1200.wav", {}, DOUBT),
    ("night1/1.wav", {}, "night2/2.wav", {}, DOUBT),
    ("night1/home.wav", {}, "night2/home.wav", L2, DOUBT),
    ("night1/home.wav", {"site": ""}, "night2/home.wav", {"site": ""}, DOUBT),
]


@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize(("first", "its_row", "second", "this_row", "expected"), PAIRS)
def test_another_path_of_the_same_site_and_start(
    archive, lake, runs, first, its_row, second, this_row, expected
):
    archive.add(first, 1, **NOON | its_row)
    if runs == 2:
        ingest(archive.folder, lake)
    summary = ingest(archive.add(second, 2, **NOON | this_row).folder, lake)
    assert (amps(lake), len(summary.in_doubt)) == expected
    assert ("both files are kept" in str(summary)) == (expected is DOUBT)
    assert ingest(archive.folder, lake).unchanged == 2
    assert amps(lake) == expected[0]


def test_the_same_samples_rescaled_under_any_name_are_a_correction(archive, lake):
    ingest(archive.add("card/0041.wav", 1, **NOON).folder, lake)
    archive.add("usb/export.wav", **NOON)
    soundfile.write(
        archive.folder / "usb/export.wav",
        soundfile.read(archive.folder / "card/0041.wav")[0] * [1, -3],
        RATE,
        "FLOAT",
    )
    assert ingest(archive.folder, lake).changed == 1
    assert amps(lake) == [3]


def test_an_original_that_comes_late_or_twice_does_not_undo_its_correction(archive, lake):
    archive.add("night1/a.wav", 1, **NOON)
    late = (archive.folder / "night1/a.wav").rename(archive.folder.parent / "late.wav")
    ingest(archive.add("night2/a.wav", 2, **NOON).folder, lake)
    late.rename(archive.folder / "night1/a.wav")
    ingest(archive.folder, lake)
    ingest(archive.add("night3/a.wav", 1, **NOON).add("night4/a.wav", 2, **NOON).folder, lake)
    assert query(lake, "select distinct recording from cycles") == [("night2/a.wav",)]
    assert len(deletable(archive.folder, lake)) == 4


@pytest.mark.parametrize("kind", ["appliance", "mains"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
@pytest.mark.parametrize("path", ["night1/a.wav", "night2/a.wav"])
def test_a_file_cut_short_is_reported_and_replaces_nothing(archive, lake, kind, share, path):
    row = NOON | {"kind": kind}
    ingest(archive.add("night1/a.wav", [1, 5], seconds=3, **row).add("b.wav").folder, lake)
    before = query(lake, "from cycles order by all")
    archive.add(path, [1, 5], seconds=3, **row)
    os.truncate(archive.folder / path, int(os.path.getsize(archive.folder / path) * share))
    assert [problem.recording for problem in ingest(archive.folder, lake).set_aside] == [path]
    assert query(lake, "from cycles order by all") == before
    assert str(archive.folder / path) not in deletable(archive.folder, lake)


def test_a_steady_mains_that_has_grown_is_read_to_its_new_end(archive, lake):
    for seconds in (2, 4):
        ingest(archive.add("a.wav", 1, seconds=seconds, kind="mains", **NOON).folder, lake)
    assert open_lake(lake).measurements("home")["duration_s"].to_pylist() == [4]


@pytest.mark.parametrize("error", [KeyError("column"), ValueError("shapes differ"), RuntimeError()])
def test_a_reader_that_breaks_is_our_fault_and_is_tried_again(archive, lake, monkeypatch, error):
    def broken(*_):
        raise error

    ingest(archive.add("a.wav", 1).folder, lake)
    with monkeypatch.context() as patch:
        patch.setattr("nilm_etl.lake.ingestion.rounds.RETRY_PAUSES_S", ())
        patch.setattr(AudioTable, "read", broken)
        [problem] = ingest(archive.add("b.wav", 2).folder, lake).set_aside
    assert "our fault" in problem.reason and "damaged" not in problem.reason
    assert ingest(archive.folder, lake).added == 1


def test_one_polarity_however_a_recording_is_divided(archive, lake, monkeypatch):
    archive.add("a.wav", [0.2] * 9 + [-8], seconds=60)
    monkeypatch.setattr(blocks, "BLOCK_SAMPLES", 1)
    monkeypatch.setattr(plan, "_SMALLEST_SHARE", 1)
    monkeypatch.setattr(plan, "_SMALLEST_TASK", 1)
    ingest(archive.folder, lake, cycles="all")
    [(count, flagged, mean_w)] = query(
        lake, "select count(*), countif(reversed_probe), avg(active_power_w) from cycles"
    )
    assert count == flagged == 3000
    assert mean_w == pytest.approx(325 / np.sqrt(2) * np.cos(0.3) * (8 - 9 * 0.2) / 10, rel=0.01)
    assert verify(lake)


@pytest.mark.parametrize("path", ["night1/a.wav", "night2/a.wav"])
def test_a_correction_can_be_undone_and_done_again(nilm_here, archive, lake, path):
    ingest(archive.add("night1/a.wav", 1, **NOON).add("b.wav", 7).folder, lake)
    ingest(archive.add(path, 2, **NOON).folder, lake)
    [held] = list_holding(lake).recordings
    assert (held.recording, held.reason) == ("night1/a.wav", f"corrected by {archive.folder / path}")
    nilm_here("restore", "night1/a.wav", "--lake", lake)
    ingest(archive.folder, lake)
    assert amps(lake) == [1, 7]
    assert str(archive.folder / path) not in deletable(archive.folder, lake)
    restore(lake, [path])
    assert ingest(archive.folder, lake).changed == 0
    assert amps(lake) == [2, 7] and verify(lake)
    with pytest.raises(InputError, match=r"nothing of b\.wav"):
        restore(lake, ["b.wav"])


def test_what_is_held_lasts_thirty_days(archive, lake, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(days=days)

    ingest(archive.add("a.wav", 1).folder, lake)
    with killed_at_commit(), pytest.raises(Killed):
        ingest(archive.add("a.wav", 2).folder, lake)
    monkeypatch.setattr(expiry, "datetime", Later)
    for days in (29, 31):
        ingest(archive.folder, lake)
        holding = list_holding(lake)
        assert (len(holding.recordings), holding.unclaimed > 0) == ((1, 1) if days == 29 else (0, 0))
    ingest(archive.folder, lake)
    assert not [path for path in lake.glob("holding/**/*") if path.is_file()]
    assert len(list(lake.glob("arrays/*"))) == 1 and amps(lake) == [2]


def test_what_a_killed_run_wrote_can_be_taken_in(archive, lake):
    ingest(archive.add("a.wav", 1).folder, lake)
    with killed_at_commit(), pytest.raises(Killed):
        ingest(archive.add("b.wav", 2).folder, lake)
    shutil.rmtree(archive.folder)
    restore(lake, unclaimed=True)
    assert amps(lake) == [1, 2] and verify(lake)


def test_only_what_is_safely_in_the_lake_may_be_deleted(nilm, archive, lake):
    archive.add("safe.wav", 1).add("edited.wav", 2).add("changed.wav", 3).add_broken("dead.wav")
    ingest(archive.folder, lake)
    before = set(lake.glob("arrays/*"))
    ingest(archive.add("damaged.wav", 4).folder, lake)
    (({*lake.glob("arrays/*")} - before).pop() / "cycles/c.0.0.0").write_bytes(b"")
    archive.rows["edited.wav"]["label"] = "Fan"
    archive.add("changed.wav", 5).add("new.wav", 6)
    assert nilm("deletable", archive.folder, "--lake", lake).stdout == f"{archive.folder / 'safe.wav'}\n"


def test_a_zip_may_be_deleted_only_if_all_its_recordings_are_safe(archive, lake, tmp_path):
    for name, add in (
        ("whole", lambda: archive.add("a.wav")),
        ("unlisted", lambda: shutil.copy(archive.folder / "a.wav", archive.folder / "b.wfm")),
        ("partly", lambda: archive.add_broken("b.wav")),
    ):
        add()
        shutil.make_archive(tmp_path / "zips" / name, "zip", archive.folder)
    ingest(tmp_path / "zips", lake, options=SourceOptions(site="home"))
    assert deletable(tmp_path / "zips", lake) == [str(tmp_path / "zips/whole.zip")]
    assert deletable(tmp_path / "zips", lake, options=SourceOptions(site="other")) == []


def test_an_original_is_needed_while_its_correction_is_damaged(archive, lake):
    ingest(archive.add("night1/a.wav", 1, **NOON).add("night2/a.wav", 2, **NOON).folder, lake)
    next(lake.glob("features/**/*.parquet")).write_bytes(b"")
    assert deletable(archive.folder, lake) == []


def test_a_card_reused_for_another_channel_keeps_both(archive, lake):
    for level, row in ((1, L1), (2, L2), (3, L1)):
        ingest(archive.add("card.wav", level, **NOON | row).folder, lake)
    assert amps(lake) == [2, 3]


def test_another_recording_of_the_same_name_size_and_date(archive, lake):
    def write(level, **row):
        os.utime(archive.add("card.wav", level, **NOON | row).folder / "card.wav", (0, 0))

    write(1)
    ingest(archive.folder, lake)
    write(2)
    assert deletable(archive.folder, lake) == []
    before = open_lake(lake).recordings()["fingerprint"].item()
    assert (ingest(archive.folder, lake).changed, amps(lake)) == (1, [2])
    assert open_lake(lake).recordings()["fingerprint"].item() != before, "or its old scores would be reused"
    (archive.folder / "card.wav").chmod(0o600)
    version = open_lake(lake).version
    assert (ingest(archive.folder, lake).unchanged, open_lake(lake).version) == (1, version)
    restore(lake, "card.wav")
    assert (ingest(archive.folder, lake).unchanged, amps(lake)) == (1, [1])
    write(2, site="next door")
    assert (ingest(archive.folder, lake).added, amps(lake)) == (1, [1, 2])


def test_a_file_that_was_set_aside_is_read_when_overwritten_at_the_same_size_and_date(archive, lake):
    path = archive.add("a.wav").add("card.wav", 2).folder / "card.wav"
    sound = path.read_bytes()
    for content, added in ((bytes(len(sound)), 1), (sound, 1)):
        path.write_bytes(content)
        os.utime(path, (0, 0))
        assert ingest(archive.folder, lake).added == added
    assert amps(lake) == [1, 2]


def test_a_mains_that_loses_a_channel_or_an_option_keeps_its_history(tmp_path, lake):
    def write(second_current):
        table = np.column_stack([*samples(1, 0.5), second_current])
        np.savetxt(path, table, delimiter=",", header="voltage,Ia,Ib", comments="")

    path, given = tmp_path / "home.csv", {"sample_rate": RATE, "kind": "mains", **NOON}
    write(samples(3, 0.5)[1])
    ingest(path, lake, options=SourceOptions(**given))
    for name in ("kind", "site", "start_time"):
        with pytest.raises(InputError, match=f"does not give its {name}"):
            ingest(path, lake, options=SourceOptions(**given | {name: None}))
    assert ingest(path, lake, options=SourceOptions(**given | {"kind": "appliance"})).changed == 1
    assert ingest(path, lake, options=SourceOptions(**given)).changed == 1
    write(np.full(RATE // 2, np.nan))
    with pytest.raises(InputError, match="lost a channel"):
        ingest(path, lake, options=SourceOptions(**given))
    assert query(lake, "select channel, count(*) from cycles group by all order by all") == [
        ("A", 10),
        ("B", 10),
    ]


def test_the_same_mains_under_another_clock_is_kept_and_reported(archive, lake):
    for name, level, hour in (("a.wav", 1, 12), ("b.wav", 2, 13), ("c.wav", 1, 11)):
        archive.add(name, level, site="home", kind="mains", start_time=f"2024-03-01T{hour}:00:00Z")
        doubts = ingest(archive.folder, lake).in_doubt
        assert ["a.wav; if its clock" in doubt.reason for doubt in doubts] == [True] * (name == "c.wav")


@pytest.mark.parametrize(("order", "wrong"), [(1, "2000-01-01T00:00Z"), (-1, "2024-03-05T14:00Z")])
def test_a_mains_whose_name_says_that_it_is_corrected_replaces_a_wrong_clock(archive, lake, order, wrong):
    for name, start in [("home.wav", wrong), ("home-corrected.wav", "2024-03-05T12:00Z")][::order]:
        ingest(archive.add(name, kind="mains", site="home", start_time=start).folder, lake)
    assert open_lake(lake).measurements("home")["start"].to_pylist() == [datetime(2024, 3, 5, 12, tzinfo=UTC)]
    assert ingest(archive.folder, lake).unchanged == 2


def test_with_no_stored_length_only_cycles_show_a_file_to_be_cut_short(archive, lake):
    path = archive.add("a.wav", kind="mains", **NOON).folder / "a.wav"
    ingest(archive.folder, lake, cycles="all")
    with write_lake(Storage.at(lake), None) as writer:  # as after a repair
        [entry] = entries.read_entries(writer.storage, writer.ledger.of(RECORDINGS))
        features = tuple(claim for claim in entry.parts if writer.part(claim[0]).table == FEATURES)
        writer.put(entry._replace(seconds=None, parts=features))
        writer.commit()
    soundfile.write(path, soundfile.read(path)[0][: -RATE // 50], RATE, "FLOAT")  # less one cycle
    with pytest.raises(InputError, match="cut short"):
        ingest(archive.folder, lake)


def test_a_slip_in_the_pattern_is_named_and_loses_nothing(archive, lake, caplog):
    source = archive.add("home/20240301.wav").folder
    (source / "manifest.csv").unlink()
    (source / "sites.csv").write_text("site,voltage_scale,current_scale\nhome,400,40\n")
    right = SourceOptions(path_pattern="{site}/{utc:%Y%m%d}.wav")
    ingest(source, lake, options=right)
    assert open_lake(lake).mains_sites() == ["home"]
    assert deletable(source, lake) == [] and "or a --path-pattern" in caplog.text
    with pytest.raises(InputError, match=r"does not fit the pattern.*earlier rows are kept"):
        ingest(source, lake, options=SourceOptions(path_pattern="{site}/{utc:%Y-%m-%d}.wav"))
    assert ingest(source, lake, options=right).unchanged == 1
    assert deletable(source, lake, options=right) == [str(source / "home/20240301.wav")]


def test_a_source_is_not_made_a_lake(archive):
    source = archive.add("a.wav").folder
    with pytest.raises(InputError, match="a folder of its own"):
        ingest(source, f"{source}/")
    assert sorted(os.listdir(source)) == ["a.wav", "manifest.csv"]
