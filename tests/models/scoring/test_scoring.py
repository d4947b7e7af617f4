import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.lake import ingest
from nilm_etl.signal import Flag, analyse
from nilm_etl.simulation import simulate
from nilm_etl.sources import list_recordings, open_recording
from nilm_models.model import load_model, save_model
from nilm_models.scoring import score, score_lake
from nilm_models.training import train
from tests.etl.lake.support import RATE, Archive, samples

APPLIANCES = ["Kettle", "Laptop", "Fridge"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scoring")
    simulate(folder / "archive", sites=6, appliances=APPLIANCES)
    ingest(folder / "archive", folder / "lake")
    train(folder / "lake", folder / "model", recipe="quick")
    score(folder / "archive", folder / "model", folder / "scores.parquet")
    return folder


def read(path):
    return pd.read_parquet(path).sort_values("recording", ignore_index=True)


def test_scores_are_the_models_answers_for_each_signature(folder):
    model, scores = load_model(folder / "model"), read(folder / "scores.parquet").set_index("recording")
    assert len(scores) == 36
    for recording in list_recordings(folder / "archive"):
        with open_recording(recording) as waveform:
            voltage, current = waveform.read(0, waveform.sample_count)
        wave, frequency_hz = analyse(voltage[0], current[0], waveform.sample_rate).signature()
        found, row = model.identify(wave[None], np.array([frequency_hz])), scores.loc[recording.id]
        assert (row["label"], row["site"]) == (recording.label, recording.site)
        assert (row["predicted"], row["unknown"]) == (found.predicted[0], found.unknown[0])
        probabilities = [row[f"probability_{name}"] for name in model.classes]
        assert probabilities == pytest.approx(found.probabilities[0], abs=1e-6)
        weights = [row[f"{name}_weight"] for name in model.member_names]
        assert weights == pytest.approx(found.weights[0], abs=1e-6)
        votes = [row[f"{name}_vote"] for name in model.member_names]
        assert votes == [model.classes[index] for index in found.member_probabilities[0].argmax(axis=1)]


@pytest.mark.parametrize("cycles", [10, "all"])
def test_a_lake_scores_as_its_source_does(folder, tmp_path, cycles):
    ingest(folder / "archive", tmp_path / "lake", cycles=cycles)
    score_lake(tmp_path / "lake", folder / "model", "memory://scores/lake.parquet")
    pd.testing.assert_frame_equal(
        read("memory://scores/lake.parquet"), read(folder / "scores.parquet"), atol=1e-6
    )
    fsspec.filesystem("memory").rm("/scores", recursive=True)


def test_workers_that_cannot_see_the_model_give_the_same_rows(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("nilm_models.scoring.lakes._TASK_RECORDINGS", 10)
    save_model(load_model(folder / "model"), model := f"memory://{tmp_path.name}/model")
    score_lake(folder / "lake", model, tmp_path / "out.parquet", compute=Compute(workers=2))
    pd.testing.assert_frame_equal(read(tmp_path / "out.parquet"), read(folder / "scores.parquet"), atol=1e-6)


def test_scoring_a_lake_again_runs_the_model_only_on_what_is_new(folder, tmp_path):
    archive, lake, out = Archive(tmp_path / "archive"), tmp_path / "lake", tmp_path / "out.parquet"
    ingest(archive.add("a.wav", 1).add("b.wav", 2).add("c.wav", 3).folder, lake)
    assert score_lake(lake, folder / "model", out).reused == 0
    ingest(archive.add("b.wav", 9).add("d.wav", 0.1).folder, lake)
    summary = score_lake(lake, folder / "model", out)
    assert (summary.scored, summary.reused) == (4, 2)
    score(archive.folder, folder / "model", tmp_path / "fresh.parquet")
    pd.testing.assert_frame_equal(read(out), read(tmp_path / "fresh.parquet"), atol=1e-6)
    assert score_lake(lake, folder / "model", out).reused == 4
    ingest(archive.folder, tmp_path / "other", cycles=2)
    assert score_lake(tmp_path / "other", folder / "model", out).reused == 0


def test_exit_statuses(nilm, folder, tmp_path):
    archive, out = Archive(tmp_path / "archive").add_broken("dead.wav"), tmp_path / "out.parquet"
    where = ["--model", folder / "model", "--out", out]
    assert "dead.wav" in nilm("score", archive.folder, *where, status=2).stderr
    assert "SOURCE or --lake" in nilm("score", *where, status=2).stderr
    assert os.listdir(tmp_path) == ["archive"]
    assert "dead.wav" in nilm("score", archive.add("good.wav").folder, *where, status=3).stdout
    assert read(out)["label"].isna().tolist() == [True]
    assert "36 scored" in nilm("score", "--lake", folder / "lake", *where).stdout


def test_scores_overwrite_neither_their_source_nor_the_lake(folder, tmp_path):
    table = shutil.copy(folder / "scores.parquet", tmp_path / "captures.parquet")
    with pytest.raises(InputError, match="overwrite"):
        score(table, folder / "model", table)
    archive = Archive(tmp_path / "archive").add("a.wav")
    with pytest.raises(InputError, match="overwrite"):
        score(archive.folder, folder / "model", archive.folder / "a.wav")
    with pytest.raises(InputError, match="read as features"):
        score_lake(folder / "lake", folder / "model", folder / "lake" / "features" / "scores.parquet")
    with pytest.raises(InputError, match="is a folder"):
        score_lake(folder / "lake", folder / "model", tmp_path)


def test_one_small_file_loads_no_heavy_library(folder, tmp_path):
    table = np.column_stack([np.arange(RATE) / RATE, *samples(2, 1)])
    np.savetxt(tmp_path / "a.csv", table, delimiter=",", header="time,voltage,current", comments="")
    script = "import sys; from nilm_models.scoring import score; score(*sys.argv[1:]); print(*sys.modules)"
    arguments = [tmp_path / "a.csv", folder / "model", tmp_path / "out.parquet"]
    loaded = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).split()
    assert not {"dask", "distributed", "zarr", "torch", "sklearn", "prefect"} & set(loaded)


@pytest.mark.parametrize("name", ["notes.bin", "readings.parquet", "annotated.parquet"])
def test_only_earlier_scores_are_replaced_and_the_rest_is_refused_before_any_work(folder, tmp_path, name):
    (tmp_path / "notes.bin").write_bytes(b"PK\x03\x04")
    pd.DataFrame({"recording": ["a"]}).to_parquet(tmp_path / "readings.parquet")
    read(folder / "scores.parquet").assign(checked=True).to_parquet(tmp_path / "annotated.parquet")
    before = (tmp_path / name).read_bytes()
    for work, source in ((score, folder / "archive"), (score_lake, folder / "lake")):
        with pytest.raises(InputError, match=f"{name} is not an earlier output"):
            work(source, tmp_path / "no model", tmp_path / name)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("empty", [False, True])
def test_an_empty_file_or_the_scores_of_the_first_release_are_replaced(folder, tmp_path, empty):
    stored = shutil.copytree(Path(__file__).parents[2] / "stored" / "release-0.1.0", tmp_path / "stored")
    if empty:
        (stored / "scores.parquet").write_bytes(b"")
    assert score_lake(stored / "lake", stored / "registry", stored / "scores.parquet").reused == 0
    assert read(stored / "scores.parquet")["flags"].map(list).tolist() == [[]] * 6


def test_scores_name_the_faults_of_any_stretch(folder, tmp_path):
    voltage, current = samples([1, 3], 2)
    currents = {"clipped": current.clip(-3, 3), "reversed": -current, "sound": current}
    currents["weak-half-clipped"] = np.where(np.arange(2 * RATE) < RATE, current.clip(-1, 1), current)
    captures = {"recording": list(currents), "sample_rate": RATE, "voltage": [voltage] * 4}
    pd.DataFrame(captures | {"current": list(currents.values())}).to_parquet(tmp_path / "captures.parquet")
    over_http = [np.bitwise_or.reduce(analyse(voltage, amps, RATE).flags) for amps in currents.values()]
    expected = [[flag.name.lower() for flag in Flag(int(bits))] for bits in over_http]
    assert expected[:3] == [["clipped"], ["reversed_probe"], []]
    ingest(tmp_path / "captures.parquet", tmp_path / "lake")
    for work, source in ((score, "captures.parquet"), (score_lake, "lake")):
        work(tmp_path / source, folder / "model", tmp_path / "out.parquet")
        assert read(tmp_path / "out.parquet")["flags"].map(list).tolist() == expected


def test_a_lakes_mains_is_not_scored_as_an_appliance_or_even_read(folder, tmp_path, monkeypatch):
    archive, lake, out = Archive(tmp_path / "archive"), tmp_path / "lake", tmp_path / "out.parquet"
    ingest(archive.add("house.wav", kind="mains").folder, lake)
    shutil.copy(folder / "scores.parquet", out)
    assert "nilm disaggregate" in str(score_lake(lake, folder / "model", out))
    assert read(out).empty and list(read(out)) == list(read(folder / "scores.parquet"))
    ingest(archive.add("fan.wav", 2, kind="appliance").folder, lake)
    score_lake(lake, folder / "model", out)
    ingest(archive.add("next-night.wav", 3, kind="mains").folder, lake)
    monkeypatch.delattr("nilm_models.scoring.lakes.read_bundles")
    assert score_lake(lake, folder / "model", out).reused == 1
    assert read(out).recording.tolist() == ["fan.wav"]


def test_rows_under_a_sites_former_name_are_not_reused(folder, tmp_path):
    out = tmp_path / "out.parquet"
    score_lake(folder / "lake", folder / "model", out)
    table, made_with = pq.read_table(out), pq.read_metadata(out).metadata[b"made_with"]
    former = pc.replace_substring(table["site"], "site-00", "former name")
    with pq.ParquetWriter(out, table.schema) as writer:
        writer.write_table(table.set_column(table.column_names.index("site"), "site", former))
        writer.add_key_value_metadata({"made_with": made_with})
    assert score_lake(folder / "lake", folder / "model", out).reused == 30
    pd.testing.assert_frame_equal(read(out), read(folder / "scores.parquet"), atol=1e-6)


def test_with_nothing_new_no_wave_is_read_and_the_file_is_left_alone(folder, tmp_path, monkeypatch):
    out = tmp_path / "out.parquet"
    first, inode = score_lake(folder / "lake", folder / "model", out), out.stat().st_ino
    monkeypatch.delattr("nilm_models.scoring.lakes.read_bundles")
    assert score_lake(folder / "lake", folder / "model", out) == replace(first, reused=36)
    assert out.stat().st_ino == inode


def test_another_model_scores_everything_again(folder, tmp_path):
    out = tmp_path / "out.parquet"
    score_lake(folder / "lake", folder / "model", out)
    version = train(folder / "lake", tmp_path / "model", recipe="quick", learners=["knn"]).version
    assert score_lake(folder / "lake", tmp_path / "model", out).reused == 0
    assert set(read(out).model_version) == {version}
