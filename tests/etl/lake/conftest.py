import pytest

from nilm_etl.lake import ingest
from tests.etl.lake.support import Archive, contents


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path / "archive")


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """An archive of several tasks, and what a clean run with every cycle makes of it."""
    folder = tmp_path_factory.mktemp("large")
    archive = Archive(folder / "archive")
    for number in range(24):
        archive.add(f"{number:02d}.wav", [1 + number / 2, 0.5], seconds=25, site=f"house {number % 3}")
    ingest(archive.folder, folder / "clean", cycles="all")
    return archive.folder, contents(folder / "clean")
