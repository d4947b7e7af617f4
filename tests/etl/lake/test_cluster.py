"""Source and lake on an S3 server, with a real scheduler and two worker processes, all on loopback."""

import io
import json
import os
import subprocess
import sys

import fsspec
import pandas as pd
import pytest
from botocore.exceptions import ClientError
from s3fs.errors import translate_boto_error

from nilm_etl.batch import plan
from nilm_etl.core import lock
from nilm_etl.core.compute import Compute
from nilm_etl.core.storage import Storage
from nilm_etl.lake import ingest, open_lake, verify
from nilm_etl.lake.store.writing import write_lake
from nilm_etl.simulation import simulate
from nilm_models.scoring import score, score_lake
from nilm_models.training import train
from tests.etl.lake.support import NILM, assert_holds, start
from tests.servers import dask_cluster, wait_for


@pytest.fixture(scope="module")
def s3(module_bucket):
    filesystem = fsspec.filesystem("s3", use_listings_cache=False)
    filesystem.mkdir("data")
    return filesystem


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    with open(tmp_path_factory.mktemp("servers") / "log", "a+") as file:
        yield file


@pytest.fixture(scope="module")
def scheduler(s3, log):
    with dask_cluster(2, log=log) as address:
        yield address


def test_ingest_and_verify_on_a_cluster_after_a_kill(nilm, large, s3, scheduler, log):
    source, expected = large
    s3.put(str(source), "data/archive", recursive=True)
    where = ["--lake", "s3://data/lake", "--scheduler", scheduler]
    killed = start(NILM, "ingest", "s3://data/archive", "--cycles", "all", *where)
    wait_for(lambda: s3.find("data/lake/staged"), killed)
    killed.kill()
    killed.communicate()
    assert s3.exists("data/lake/.lock")

    done = nilm("ingest", "s3://data/archive", "--cycles", "all", *where)
    assert "24 added" in done.stdout
    assert "is whole: 24 recordings" in nilm("verify", *where).stdout
    assert_holds("s3://data/lake", expected)
    assert (
        ingest("s3://data/archive/", "s3://data/lake/", compute=Compute(scheduler=scheduler)).unchanged == 24
    )
    assert set(open_lake("s3://data/lake").recordings()["source"]) == {"s3://data/archive"}
    log.seek(0)
    assert (
        os.environ["AWS_SECRET_ACCESS_KEY"]
        not in done.stdout + done.stderr + log.read() + open_lake("s3://data/lake").recordings().to_csv()
    )


def test_workers_read_a_round_while_the_one_before_is_committed(large, scheduler, lake, monkeypatch):
    source, expected = large
    monkeypatch.setattr(plan, "_MOST_IN_ROUND", 5)
    assert ingest(source, lake, cycles="all", compute=Compute(scheduler=scheduler)).added == 24
    assert open_lake(lake).version == 5
    assert_holds(lake, expected)


def test_scoring_on_a_cluster(nilm, s3, scheduler, tmp_path):
    simulate(tmp_path / "archive", sites=4, appliances=["Kettle", "Laptop"])
    s3.put(str(tmp_path / "archive"), "data/labelled", recursive=True)
    compute, model = Compute(scheduler=scheduler), tmp_path / "model"
    ingest("s3://data/labelled", "s3://data/training", compute=compute)
    train("s3://data/training", model, recipe="quick")
    score("s3://data/labelled", model, "s3://data/scores/source.parquet", compute=compute)
    where = ["--model", model, "--out", "s3://data/scores/lake.parquet", "--scheduler", scheduler]
    assert nilm("score", "--lake", "s3://data/training", *where).stderr == ""
    assert score_lake("s3://data/training", model, "s3://data/scores/lake.parquet").reused == 16
    from_lake, from_source = (pd.read_parquet(io.BytesIO(s3.cat(path))) for path in s3.ls("data/scores"))
    pd.testing.assert_frame_equal(from_lake, from_source, atol=1e-6)


def test_a_changed_recording_is_replaced_on_s3(archive, s3):
    ingest(archive.add("a.wav", 1).add("b.wav", 2).folder, "s3://data/changed")
    assert ingest(archive.add("a.wav", 4).folder, "s3://data/changed").changed == 1
    assert len(s3.glob("data/changed/features/**/*.parquet")) == 1
    currents = open_lake("s3://data/changed").features().compute().groupby("recording")["i_rms"].mean()
    assert currents.tolist() == pytest.approx([4, 2], rel=0.01)


def test_a_second_run_waits_for_a_live_lease(archive, s3):
    ingest(archive.add("a.wav").folder, "s3://data/busy")
    with lock.exclusive(Storage.at("s3://data/busy")):
        waiting = start(NILM, "ingest", archive.add("b.wav").folder, "--lake", "s3://data/busy")
        assert "Waiting for another run" in waiting.stdout.readline()
        wait_for(lambda: "beat" in json.loads(s3.cat("data/busy/.lock")))
        assert len(open_lake("s3://data/busy")) == 10
    assert "1 added" in waiting.communicate()[0]


def test_a_silent_lease_expires_and_its_holder_cannot_commit(archive, s3, monkeypatch):
    ingest(archive.add("a.wav").folder, "s3://data/stalled")
    with monkeypatch.context() as patch:
        patch.setattr(lock, "_beat", lambda *_: None)
        patch.setattr(lock, "LEASE_SECONDS", 0.1)
        with write_lake(Storage.at("s3://data/stalled"), Compute()) as stalled:
            for name in ("b.wav", "c.wav"):
                ingest(archive.add(name).folder, "s3://data/stalled")
            with pytest.raises(OSError, match="taken over"):
                stalled.commit()
    assert len(open_lake("s3://data/stalled").features().compute()) == 30


def test_on_a_real_store_a_dead_runs_lock_is_taken_over_and_a_rival_cannot_commit(
    archive, real_bucket, monkeypatch
):
    storage = Storage.at(f"{real_bucket}/lake")
    ingest(archive.add("a.wav").folder, storage.url)
    with pytest.raises(FileExistsError):
        storage.create("lake.json", b"")
    storage.write(lock.LOCK, json.dumps({"run": "killed", "host": "elsewhere", "pid": 1}).encode())
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
    monkeypatch.setattr(lock, "_beat", lambda *_: None)
    with write_lake(storage, Compute()) as stalled:
        assert ingest(archive.add("a.wav", 3).add("b.wav").folder, storage.url).changed == 1
        with pytest.raises(OSError, match="taken over"):
            stalled.commit()
    assert verify(storage.url).cycles == 20


def test_a_conditional_write_that_meets_a_conflict_is_tried_again(bucket, monkeypatch):
    storage, statuses = Storage.at(bucket), [409, 409, 412]

    def refuse(*_, **__):
        answer = {"Error": {"Code": "Other"}, "ResponseMetadata": {"HTTPStatusCode": statuses.pop(0)}}
        raise translate_boto_error(ClientError(answer, "PutObject"))

    monkeypatch.setattr(storage.filesystem, "pipe_file", refuse)
    with pytest.raises(FileExistsError):
        storage.create("name", b"")
    assert statuses == []


def test_the_private_call_by_which_workers_exit_still_runs_finalizers():
    program = "import multiprocessing.util as u, os; u.Finalize(None, os._exit, [7], exitpriority=0); "
    assert (
        subprocess.run([sys.executable, "-c", program + "u._run_finalizers(0); os._exit(0)"]).returncode == 7
    )
