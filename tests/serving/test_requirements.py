"""The Bento holds all that it needs. `served` cannot import what the Bento's requirements leave out."""

import io
import sys
from importlib.metadata import packages_distributions

import grimp
import numpy as np
import pandas as pd
import pytest
import soundfile
from packaging.utils import canonicalize_name

from nilm_serving.packaging import pinned_requirements


def test_every_library_that_the_service_names_is_pinned():
    """Also those that it imports only on a path that no other test takes."""
    pinned = {line.partition("==")[0] for line in pinned_requirements()}
    graph = grimp.build_graph("nilm_serving", include_external_packages=True, cache_dir=None)
    libraries = {name for name in graph.modules if not name.startswith("nilm_")} - sys.stdlib_module_names
    owners = packages_distributions()
    assert "fastapi" in libraries
    assert not {name for name in libraries if pinned.isdisjoint(map(canonicalize_name, owners[name]))}


def test_the_bento_holds_the_stubs_that_name_each_packages_exports(bento):
    lazy = [file for file in bento.path.glob("src/**/__init__.py") if "attach_stub" in file.read_text()]
    assert len(lazy) >= 3
    assert all(file.with_suffix(".pyi").is_file() for file in lazy)


def as_file(name, kettle):
    """The file's bytes, and the options that it needs."""
    rate, file = kettle["sample_rate"], io.BytesIO()
    table = pd.DataFrame({"voltage": kettle["voltage"], "current": kettle["current"]})
    columns = {"voltage_column": 0, "current_column": 1}
    if name.endswith((".wav", ".flac")):
        soundfile.write(file, table / [400, 40], int(rate), "PCM_24", format=name.partition(".")[2])
        return file.getvalue(), columns | {"voltage_scale": 400, "current_scale": 40}
    if name.endswith(".npy"):
        np.save(file, table.to_numpy())
        return file.getvalue(), columns | {"voltage_scale": 1, "current_scale": 1, "sample_rate": rate}
    table.insert(0, "time", table.index / rate)
    if name == "dates.csv":
        table["time"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(table["time"], "s")
    dialect = {"tabs.tsv": {"sep": "\t"}, "commas.csv": {"sep": ";", "decimal": ","}}.get(name, {})
    return table.to_csv(index=False, **dialect).encode(), {}


@pytest.mark.parametrize("name", ["dates.csv", "commas.csv", "tabs.tsv", "a.wav", "a.flac", "a.npy"])
def test_the_bento_reads_every_format_with_its_requirements_alone(service, kettle, name):
    """Readers import their libraries late, so starting the service does not show that they are there."""
    content, options = as_file(name, kettle)
    answer = service.post("/identify/recording", content=content, params={"name": name, **options})
    assert answer.json().get("predicted") == "Kettle", answer.text
