"""`run` and `demo` replace only their own output, and find out before a server starts."""

import pandas as pd
import pytest

from nilm_etl import InputError, ingest, simulate
from nilm_etl.core.storage import Storage


@pytest.fixture
def flows(monkeypatch):
    """The package, with each flow cut short after its ingest and run without Prefect."""
    import nilm_flows
    from nilm_flows import demonstration, pipeline

    for module in (demonstration, pipeline):
        monkeypatch.setattr(module, "run_as_flow", lambda name, steps: {"ingest": steps["ingest"]()})
    return nilm_flows


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    return [simulate(folder / it, sites=1, appliances=[it], seconds=0.5).folder for it in ("Kettle", "Fan")]


def test_another_source_joins_a_runs_lake_only_when_asked(flows, sources, tmp_path, caplog):
    def labels():
        return set(pd.read_parquet(tmp_path / "lake" / "features").label)

    first, second = sources
    flows.run(first, tmp_path)
    assert flows.run(f"{first}/manifest.csv", tmp_path).steps["ingest"].unchanged == 2
    with pytest.raises(InputError, match=f"holds recordings from {first}. Give --add"):
        flows.run(second, tmp_path)
    assert labels() == {"Kettle"}
    flows.run(second, tmp_path, add=True)
    assert labels() == {"Kettle", "Fan"}
    with caplog.at_level("INFO", "nilm"):
        flows.run(first, tmp_path)
    assert f"also learns from what the lake holds from {second}" in caplog.text


def test_the_demo_keeps_out_of_a_real_runs_results(flows, sources, tmp_path):
    ingest(sources[0], tmp_path / "lake")
    with pytest.raises(InputError, match=f"holds the results of {sources[0]}"):
        flows.demo(tmp_path)
    with pytest.raises(InputError, match="must be a local path"):
        flows.demo("s3://bucket/demo")


def assert_refused_untouched(call, folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("my notes")
    with pytest.raises(InputError):
        call()
    assert Storage.at(folder).files("") == {name}
    assert (folder / name).read_text() == "my notes"


@pytest.mark.parametrize("name", ["report.html", "metrics.json", "predictions.parquet", "model/notes.txt"])
def test_someone_elses_file_stops_a_run_before_its_first_step(flows, sources, tmp_path, name):
    assert_refused_untouched(lambda: flows.run(sources[0], tmp_path), tmp_path, name)
    assert_refused_untouched(lambda: flows.demo(tmp_path), tmp_path, name)
