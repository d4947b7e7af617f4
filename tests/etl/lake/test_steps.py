"""The steps and states within recordings of single appliances."""

import shutil

import numpy as np
import pytest
import soundfile

from nilm_etl import backup, ingest, open_lake, rename, verify
from nilm_etl.batch import blocks
from nilm_etl.lake import compact, restore
from nilm_models import erase

WATTS_AN_AMP = 325 / np.sqrt(2) * np.cos(0.3)


def changes(lake):
    opened = open_lake(lake)
    names = dict(opened.recordings()[["recording_key", "recording"]].to_numpy())
    return [(names[key], found) for key, found in opened.steps(names)]


def steps_a(lake):
    """Each recording's steps in time order, as changes in amps."""
    found = {}
    for name, (steps, _) in sorted(changes(lake), key=lambda row: row[1].steps["offset_s"][0]):
        amps = (steps["after_va"] - steps["before_va"]).real / WATTS_AN_AMP
        found.setdefault(name, []).extend(amps.astype(float).round(1).tolist())
    return found


def rewrite_current(path, change):
    samples, rate = soundfile.read(path)
    soundfile.write(path, np.column_stack([samples[:, 0], change(samples[:, 1])]), rate, "FLOAT")


@pytest.mark.parametrize("sign", [1, -1])
def test_steps_and_states_are_stored_with_the_probe_the_right_way_round(archive, lake, sign):
    archive.add("stages.wav", [0, 1, 5, 1], seconds=8).add("steady.wav", 2, seconds=2)
    archive.add("mains.wav", [0, 1], seconds=4, kind="mains")
    rewrite_current(archive.folder / "stages.wav", lambda amps: sign * amps)
    ingest(archive.folder, lake)
    assert steps_a(lake) == {"stages.wav": [1, 4, -4]}
    [(_, (steps, states))] = changes(lake)
    assert steps["offset_s"] == pytest.approx([2, 4, 6], abs=0.03)
    state_amps = (states["wave"][:, 0] * states["wave"][:, 1]).mean(axis=1) / WATTS_AN_AMP
    assert state_amps == pytest.approx(
        np.array([0, 1, 5, 1])[(states["offset_s"] // 2).astype(int)], abs=0.02
    )
    assert set(state_amps.round()) == {0, 1, 5}


def test_steady_recordings_add_no_table(archive, lake):
    ingest(archive.add("steady.wav", 2, seconds=2).folder, lake)
    assert not (lake / "steps").exists()


def test_each_step_is_found_once_wherever_the_blocks_are_cut(archive, lake, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_SAMPLES", 2**15)
    amps = np.random.default_rng(0).permutation(20) + 1  # a regular pattern would be one pulse train
    ingest(archive.add("long.wav", amps, seconds=51.3).folder, lake)
    assert len(changes(lake)) > 3
    assert steps_a(lake) == {"long.wav": np.diff(amps).tolist()}


def test_a_clipped_state_is_not_stored(archive, lake):
    archive.add("clipped.wav", [0, 1, 9, 1], seconds=8)
    rewrite_current(archive.folder / "clipped.wav", lambda amps: np.clip(amps, -0.2, 0.2))
    ingest(archive.folder, lake)
    assert steps_a(lake) == {"clipped.wav": [1]}
    assert np.abs(changes(lake)[0][1].states["wave"][:, 1]).max() < 1.5


def test_steps_follow_their_recording_through_all_upkeep(archive, lake, tmp_path):
    archive.add("a.wav", [0, 1], seconds=2, site="home", label="Fan", start_time="2024-03-01T12:00:00Z")
    ingest(archive.add("b.wav", [0, 2], seconds=2, site="flat").folder, lake)
    ingest(archive.add("b.wav", [0, 3], seconds=2, site="flat").folder, lake)
    assert steps_a(lake) == {"a.wav": [1], "b.wav": [3]}
    restore(lake, ["b.wav"])
    rename(lake, "home", "house")
    compact(lake)
    backup(lake, tmp_path / "copy")
    for lost in ("ledger", "recordings.parquet"):
        shutil.rmtree(lake / lost)
    assert verify(lake, repair=True).ok
    assert steps_a(lake) == steps_a(tmp_path / "copy") == {"a.wav": [1], "b.wav": [2]}
    entry = open_lake(lake).recordings().set_index("recording").loc["a.wav"]
    assert (entry.site, entry.label, entry.kind) == ("house", "Fan", "appliance")
    erase(lake, "house")
    assert steps_a(lake) == {"b.wav": [2]}
    assert not list((lake / "steps").glob("month=2024-03/*"))
    assert verify(lake).ok
