"""One small model, packaged by `nilm package` and served by a plain `bentoml serve` from elsewhere."""

import os
import re
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.http_load import BENTOML, running
from tests.kernels import reuse_compiled_kernels

# A label is users' text: it passes through JSON, Parquet, Prometheus and the page.
ODD_LABEL = '<img src=x> "Fan" é'

# Makes everything that the Bento's requirements leave out fail to import, as in a fresh environment.
ONLY_PINNED = """
import sys

class NotInstalled:
    def find_spec(self, name, path=None, target=None):
        if name in {absent!r}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, NotInstalled())
"""


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    from nilm_etl.lake import ingest
    from nilm_etl.simulation import simulate
    from nilm_models.training import train

    folder = tmp_path_factory.mktemp("trained")
    paths = SimpleNamespace(archive=folder / "archive", lake=folder / "lake", model=folder / "model")
    simulate(paths.archive, sites=5, appliances=["Kettle", "Fan", "Laptop"], seconds=1.5)
    manifest = paths.archive / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",Fan,", ',"{}",'.format(ODD_LABEL.replace('"', '""'))))
    ingest(paths.archive, paths.lake)
    train(paths.lake, paths.model, recipe="quick")
    return SimpleNamespace(**vars(paths), odd_label=ODD_LABEL)


@pytest.fixture(scope="session")
def bento(trained, tmp_path_factory):
    from nilm_serving import package

    return package(trained.model, out=tmp_path_factory.mktemp("exported") / "100% #1?")


def hide_unpinned(requirements, folder):
    from importlib.metadata import packages_distributions

    from packaging.utils import canonicalize_name

    pinned = {canonicalize_name(line.partition("==")[0]) for line in requirements.read_text().split()}
    absent = {
        module
        for module, distributions in packages_distributions().items()
        if pinned.isdisjoint(map(canonicalize_name, distributions)) and not module.startswith("nilm_")
    }
    assert {"torch", "dask", "prefect", "sklearn"} <= absent
    (folder / "sitecustomize.py").write_text(ONLY_PINNED.format(absent=absent))


@pytest.fixture(scope="session")
def served(bento, tmp_path_factory):
    elsewhere, site = tmp_path_factory.mktemp("elsewhere"), tmp_path_factory.mktemp("site")
    hide_unpinned(bento.path / "env/python/requirements.txt", site)
    reuse_compiled_kernels(bento.path / "src")
    env = {"PYTHONPATH": os.fspath(site)}
    with (
        (site / "server.log").open("wb") as log,
        running(BENTOML, "serve", bento.tag, log=log, env=env, cwd=elsewhere) as server,
    ):
        yield server
    assert not re.search("Traceback|Warning", printed := (site / "server.log").read_text()), printed


@pytest.fixture(scope="session")
def service(served):
    with httpx.Client(base_url=served.url, trust_env=False, timeout=120) as client:
        yield client


@pytest.fixture(scope="session")
def kettle(service):
    return service.get("/examples/kettle").json()
