"""A lake of release 0.1.0 goes on taking deliveries.

`mains-0.1.0` is that release's lake of `delivery()`, ingested from memory://delivered with two cycles.
"""

import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import fsspec
import pytest

from nilm_etl import ingest, open_lake, verify
from nilm_etl.core.storage import Storage
from tests.etl.lake.mishaps import Killed, killed, snapshot
from tests.etl.lake.support import Archive, query

STORED = Path(__file__).with_name("mains-0.1.0")
ROWS = "select recording, count(*), count(distinct reversed_probe) from cycles group by all order by all"
AS_STORED = [("flips.wav", 4, 2), ("kept.wav", 2, 1), ("rotated.wav", 2, 1)]


@pytest.fixture
def lake(tmp_path):
    return shutil.copytree(STORED, tmp_path / "lake")


@pytest.fixture
def delivery(tmp_path):
    archive = Archive(tmp_path / "archive")
    for amps, site in ((1, "kept"), (2, "rotated")):
        archive.add(
            f"{site}.wav", amps, seconds=1, kind="mains", site=site, start_time="2024-03-01T12:00:00Z"
        )
    archive.add("flips.wav", [-3, 1], seconds=2).add_broken("dead.wav").remove("rotated.wav")
    memory = fsspec.filesystem("memory")
    memory.put(str(archive.folder), "/delivered", recursive=True)
    yield "memory://delivered"
    memory.rm("/delivered", recursive=True)


def test_reading_it_changes_nothing(lake):
    opened = open_lake(lake)
    assert sorted(opened.without_history()) == [("kept", "kept.wav"), ("rotated", "rotated.wav")]
    assert (len(opened.recordings()), opened.rejected()["recording"].tolist()) == (3, ["dead.wav"])
    assert verify(lake).recordings == 3
    assert snapshot(Storage.at(lake)) == snapshot(Storage.at(STORED))


def assert_brought_up_to_date(lake):
    opened = open_lake(lake)
    assert query(lake, ROWS) == [("flips.wav", 4, 1), *AS_STORED[1:]]
    assert (opened.mains_sites(), opened.without_history()) == (["kept"], [("rotated", "rotated.wav")])
    versions = f"select distinct recording, feature_version from '{lake}/recordings.parquet' order by all"
    assert query(lake, versions) == [("flips.wav", 2), ("kept.wav", 2), ("rotated.wav", 1)]
    assert verify(lake).problems == []


def test_its_mains_and_its_mixed_polarities_are_read_again_if_the_files_are_there(lake, delivery):
    ingest(delivery, lake)
    assert_brought_up_to_date(lake)
    assert ingest(delivery, lake).unchanged == 2


def test_a_kill_at_any_step_of_the_migration(tmp_path, delivery):
    for step in count(0, 3):
        lake = shutil.copytree(STORED, tmp_path / str(step))
        with killed(step), suppress(Killed):
            ingest(delivery, lake)
            break
        assert len(open_lake(lake)) == 8
        ingest(delivery, lake)
        assert_brought_up_to_date(lake)
    assert step > 20


@pytest.mark.parametrize(
    "lost", [["ledger/0000000001"], ["ledger/0000000001", "recordings.parquet"], ["images"]]
)
def test_it_can_be_repaired(lake, delivery, lost):
    for name in lost:
        (next(lake.glob("arrays/*/images/c.0.0.0")) if name == "images" else lake / name).write_bytes(b"")
    assert verify(lake, repair=True).problems == []
    assert query(lake, ROWS) == AS_STORED
    ingest(delivery, lake)
    assert_brought_up_to_date(lake)
