"""Kills, a full disk and runs at once: afterwards the lake is that of a clean run."""

import os
import resource
import shutil
import signal
import subprocess
from contextlib import suppress
from itertools import count

import dask
import psutil
import pyarrow.parquet as pq
import pytest

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.lake import ingest, open_lake
from nilm_etl.lake.store import ledger, publishing
from tests.etl.lake.mishaps import Killed, killed
from tests.etl.lake.support import NILM, assert_holds, contents, extract_or_crash, query, start
from tests.servers import wait_for


def visible_rows(lake):
    """What an analyst sees at this moment: only whole files, and no row twice."""
    rows = []
    for path in lake.glob("features/**/*"):
        if path.is_file():
            table = pq.ParquetFile(path).read(["recording", "offset_s"])
            rows += zip(table[0].to_pylist(), table[1].to_pylist(), strict=True)
    assert len(rows) == len(set(rows))
    return rows


def assert_tidy(lake):
    storage = Storage.at(lake)
    features = {name for name, part in ledger.read_ledger(storage).parts.items() if part.table == "features"}
    assert publishing.unpublished_names(storage) == features
    assert not list(lake.rglob("*.draft"))


@pytest.mark.parametrize("first_run", [True, False])
def test_a_run_stopped_at_every_step(archive, tmp_path, first_run):
    before = tmp_path / "before"
    before.mkdir()
    archive.add("a.wav", 1).add("b.wav", 2).add("c.wav", 3, start_time="2024-01-01T00:00:00Z")
    if not first_run:
        ingest(archive.folder, before)
    ingest(archive.add("a.wav", 4).add("d.wav", 5).add_broken("e.wav").folder, tmp_path / "clean")
    expected = contents(tmp_path / "clean")
    for step in count():
        lake = shutil.copytree(before, tmp_path / str(step))
        with killed(step), suppress(Killed):
            ingest(archive.folder, lake)
            break
        visible_rows(lake)
        if not first_run:
            assert len(open_lake(lake).features().compute()) in (30, 40)
        ingest(archive.folder, lake)
        assert_holds(lake, expected)
        assert query(lake, f"select recording from '{lake}/rejected.parquet'") == [("e.wav",)]
        ingest(archive.folder, lake)
        assert_tidy(lake)
    assert step >= 8


def start_ingest(source, lake, *options, **popen):
    return start(NILM, "ingest", source, "--lake", lake, "--cycles", "all", *options, **popen)


def test_a_killed_client(large, lake):
    source, expected = large
    client = start_ingest(source, lake, "--workers", 2)
    wait_for(lambda: list(lake.glob("staged/0*")), client)
    client.kill()
    assert client.wait() == -signal.SIGKILL
    visible_rows(lake)
    ingest(source, lake, cycles="all")
    assert_holds(lake, expected)
    client.communicate(timeout=60)  # returns once the workers, which share the pipe, have ended by themselves
    ingest(source, lake)
    assert_tidy(lake)


def test_killed_workers(large, lake):
    source, expected = large
    client = start_ingest(source, lake, "--workers", 2)
    wait_for(lambda: list(lake.glob("arrays/*")), client)
    workers = [
        it for it in psutil.Process(client.pid).children() if "tracker import" not in str(it.cmdline())
    ]
    assert len(workers) == 2
    for worker in workers:
        worker.kill()
    output, _ = client.communicate()
    assert client.returncode == 0 and "Traceback" not in output, output
    assert_holds(lake, expected)
    assert_tidy(lake)


def test_two_runs_at_once_with_a_reader_watching(large, lake):
    source, expected = large
    runs = [start_ingest(source, lake), start_ingest(source, lake, "--workers", 2)]
    while any(run.poll() is None for run in runs):
        visible_rows(lake)
        with suppress(subprocess.TimeoutExpired):
            max(runs, key=lambda run: run.returncode is None).wait(0.2)
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert sorted("24 added" in output for output in outputs) == [False, True]
    assert_holds(lake, expected)


def test_a_limit_on_file_size(large, lake):
    source, expected = large
    limited = start_ingest(
        source, lake, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20,) * 2)
    )
    output, _ = limited.communicate()
    assert limited.returncode == 2 and "File too large" in output and "Traceback" not in output, output
    summary = ingest(source, lake, cycles="all")
    assert (summary.added, summary.set_aside_earlier) == (24, [])
    assert_holds(lake, expected)
    assert_tidy(lake)


def test_a_full_disk(large, tmp_path):
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode
    ):
        pytest.skip("a private mount namespace is not allowed here")
    source, expected = large
    (tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=12m small disk || exit 99
        "$0" ingest "$1" --lake disk/lake --cycles all --workers 2
        status=$?; cp -r disk/lake lake; exit $status"""
    run = start("unshare", "-rm", "sh", "-c", script, NILM, source, cwd=tmp_path)
    output, _ = run.communicate()
    assert run.returncode == 2 and "No space left" in output and "Traceback" not in output, output
    visible_rows(tmp_path / "lake")
    assert not list(tmp_path.glob("lake/arrays/*")), "a failed run gives its space back"
    assert ingest(source, tmp_path / "lake", cycles="all").added == 24
    assert_holds(tmp_path / "lake", expected)


def test_workers_change_neither_rows_nor_their_order(large, lake):
    source, expected = large
    threads = os.environ.get("OMP_NUM_THREADS")
    ingest(source, lake, cycles="all", compute=Compute(workers=2))
    assert_holds(lake, expected)
    assert (
        open_lake(lake).features().compute().equals(open_lake(source.parent / "clean").features().compute())
    )
    assert os.environ.get("OMP_NUM_THREADS") == threads


def test_a_recording_that_crashes_its_worker_takes_no_other_with_it(archive, lake, monkeypatch):
    archive.add("a.wav").add("crash.wav").add("z.wav", seconds=300)
    monkeypatch.setattr("nilm_etl.lake.ingestion.rounds.extract", extract_or_crash)
    monkeypatch.setattr("nilm_etl.lake.ingestion.rounds.RETRY_PAUSES_S", (0,))
    with dask.config.set(
        {"distributed.scheduler.allowed-failures": 0, "distributed.scheduler.worker-saturation": 1}
    ):
        summary = ingest(archive.folder, lake, compute=Compute(workers=3))
    assert summary.added == 2
    assert [(name, "crashed" in reason) for name, reason in summary.set_aside] == [("crash.wav", True)]


def test_workers_that_see_another_lake_are_found_out(archive):
    archive.add("a.wav", kind="mains").add("b.wav", seconds=300)
    with pytest.raises(InputError, match="must see the same lake"):
        ingest(archive.folder, "memory://private", compute=Compute(workers=1))


def test_every_file_is_flushed_before_the_commit_that_names_it(archive, lake, monkeypatch):
    flushed, at_commit, create = set(), [], Storage.create

    def commit(storage, name, content):
        written = [path for folder in ("staged", "arrays") for path in (lake / folder).rglob("*")]
        at_commit.append({path.stat().st_ino for path in [lake, lake / "staged", *written]} - flushed)
        create(storage, name, content)

    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(Storage, "create", commit)
    ingest(archive.add("a.wav", kind="mains").folder, lake)
    assert at_commit == [set()]
    assert {path.stat().st_ino for path in lake.rglob("*") if path.name != ".lock"} <= flushed
