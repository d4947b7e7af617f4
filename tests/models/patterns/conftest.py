import pandas as pd
import pytest

from nilm_etl.simulation.meters import simulate_readings
from nilm_models.patterns import track_patterns
from nilm_models.patterns.report.tables import TABLES


@pytest.fixture(scope="session")
def office():
    return simulate_readings().drop(columns="state")


@pytest.fixture
def track(tmp_path, monkeypatch):
    """Track frames or files and return the tables, without the report, which takes most of the time."""
    monkeypatch.setattr("nilm_models.patterns.report.pages.write_pages", lambda *arguments: None)

    def track(*sources, **options):
        files = list(sources)
        for index, source in enumerate(sources):
            if isinstance(source, pd.DataFrame):
                files[index] = tmp_path / f"{index}.parquet"
                source.to_parquet(files[index], index=False)
        summary = track_patterns(files, tmp_path / "out", **options)
        return {name: pd.read_parquet(tmp_path / "out" / f"{name}.parquet") for name in TABLES}, summary

    return track
