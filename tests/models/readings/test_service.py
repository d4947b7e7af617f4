import io
import json
import os
import sys
from pathlib import Path

import httpx
import jsonschema_rs
import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

from benchmarks.http_load import running
from nilm_etl.core.errors import InputError
from nilm_etl.meters import MeterOptions
from nilm_models import disaggregate_lake_readings
from nilm_models.readings import energy_table, split_power
from nilm_serving import add_keys, package, serve
from nilm_serving.api import disaggregate, identify
from nilm_serving.api.app import create_app, take_up
from nilm_serving.packaging import pinned_requirements
from tests.models.readings.made_up import made_up_home, with_mains, write_csv
from tests.serving.conftest import hide_unpinned

WAVEFORM_MODEL = Path(__file__).parents[2] / "stored" / "release-0.1.0" / "registry"
HOME = made_up_home(30, days=1)
BODY = {"start_time": "2024-03-01T00:00:00Z", "interval_s": 60, "mains": HOME.mains_w.tolist()}
KEY = {"X-API-Key": "secret"}


@pytest.fixture(scope="module")
def lake(tmp_path_factory, readings_model):
    folder = tmp_path_factory.mktemp("served-readings")
    files = [write_csv(home, folder) for home in (HOME, made_up_home(31, days=1, interval_s=900))]
    disaggregate_lake_readings(folder / "lake", readings_model, files, options=MeterOptions(timezone="UTC"))
    return folder / "lake"


@pytest.fixture(scope="module")
def service(readings_training, lake, tmp_path_factory):
    """A readings model alone, with only the libraries that its Bento would have."""
    site = tmp_path_factory.mktemp("site")
    (site / "requirements.txt").write_text("\n".join(pinned_requirements(readings=True)))
    hide_unpinned(site / "requirements.txt", site)
    env = {
        "PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")]),
        "NILM_API_KEY": "secret",
    }
    script = f"import sys, nilm_serving; nilm_serving.serve({readings_training.model!r}, lake={str(lake)!r}, "
    with (
        (site / "log").open("wb") as log,
        running(sys.executable, "-c", script + "port=int(sys.argv[2]))", log=log, env=env) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=120, headers=KEY) as client,
    ):
        yield client


def test_json_and_files_give_the_rows_of_the_library(service, readings_model, tmp_path):
    home = with_mains(HOME, np.where(np.arange(1440) // 60 == 5, np.nan, HOME.mains_w))
    expected = energy_table(split_power(readings_model, home)).to_pandas()
    mains = [None if np.isnan(it) else it for it in home.mains_w.tolist()]
    times = np.datetime_as_string(home.time, "s", "UTC").tolist()
    content = write_csv(home, tmp_path).read_bytes()
    answers = [
        service.post("/readings/disaggregate", json=BODY | {"mains": mains}),
        service.post("/readings/disaggregate", json={"time": times, "mains": mains}),
        service.post("/readings/disaggregate/file", content=content, params={"timezone": "UTC"}),
    ]
    for answer in answers:
        rows = pd.DataFrame(answer.json()["energy"])
        assert (pd.to_datetime(rows.time) == expected.time).all()
        np.testing.assert_allclose(rows.energy_wh, expected.energy_wh, atol=1e-2)
        [totals] = (site["energy_wh"] for site in answer.json()["sites"])
        assert sum(totals.values()) == pytest.approx(np.nansum(home.mains_w) / 60, rel=1e-5)
        assert totals["Kettle"] > 200
    parquet = {"Accept": "application/vnd.apache.parquet"}
    daily = service.post("/readings/disaggregate/file?interval=1d", content=content, headers=parquet)
    daily = pd.read_parquet(io.BytesIO(daily.content))
    assert daily.time.dt.tz is None and set(daily.recorded_s) == {23 * 3600}


def test_the_examples_work_and_fit_the_description(service):
    description = service.get("/openapi.json").json()
    for path in ("/readings/disaggregate", "/readings/disaggregate/file"):
        operation = description["paths"][path]["post"]
        [content] = operation["requestBody"]["content"].values()
        value = content["examples"]["made-up"]["value"]
        answer = service.post(path, content=value if isinstance(value, str) else json.dumps(value))
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema_rs.validate({**schema, "components": description["components"]}, answer.json())


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"start_time": "2024-03-01T00:00:00"}, 400, "timezone"),
        ({"start_time": "9999-03-01T00:00:00Z"}, 400, "2106"),
        ({"interval_s": None}, 400, "start_time and interval_s"),
        ({"mains": [None]}, 400, "no reading"),
        ({"mains": []}, 400, "no reading"),
        ({"interval": "7min"}, 400, "divide an hour"),
        ({"timezone": "Mars/Base"}, 400, "Mars/Base"),
        ({"interval": "1s"}, 413, "longer interval"),
        ({"interval_s": 86_400, "interval": "1min"}, 413, "with those of the gaps"),
    ],
)
def test_bad_readings_get_their_cause(service, change, status, cause):
    answer = service.post("/readings/disaggregate", json=BODY | change)
    assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text


def test_a_bad_file_and_a_waveform_get_their_cause(service, readings_model):
    assert service.post("/readings/disaggregate/file", content=b"PAR1 no").status_code == 400
    answer = service.post("/identify", json={"voltage": [], "current": [], "sample_rate": 6400})
    assert service.get("/page/about").json()["has_lake"]  # so the page still shows a site's energy
    assert answer.status_code == 404 and "needs one for waveforms" in answer.json()["error"]
    assert {service.get(path).json()["version"] for path in ("/model", "/readings/model")} == {
        readings_model.version
    }


def test_a_key_opens_the_history_of_its_own_meter(service, lake):
    keys = {key.sites[0]: {"X-API-Key": key.key} for key in add_keys(lake, each=True)}
    assert list(keys) == ["home-30", "home-31"]
    assert "home-31" not in service.get("/sites", headers=keys["home-30"]).text
    assert service.get("/sites/home-30/energy", headers=keys["home-31"]).status_code == 404
    table = keys["home-30"] | {"Accept": "application/vnd.apache.parquet"}
    rows = pd.read_parquet(
        io.BytesIO(service.get("/sites/home-30/energy?interval=day", headers=table).content)
    )
    assert rows.energy_wh.sum() == pytest.approx(HOME.mains_w.sum() / 60, rel=1e-5) and not rows.partial.any()
    assert "home-0" not in service.get("/readings/model", headers=keys["home-30"]).text


def test_models_of_the_wrong_kind_are_refused_before_any_work(readings_training):
    for start in (serve, package):
        with pytest.raises(InputError, match="needs one for power readings"):
            start(WAVEFORM_MODEL, readings_model=WAVEFORM_MODEL)
        with pytest.raises(InputError, match="waveforms"):
            start(readings_training.model, readings_model=readings_training.model)


def test_a_readings_model_beside_one_for_waveforms(readings_training, monkeypatch):
    monkeypatch.setattr(identify, "warm_up", lambda _: None)
    monkeypatch.setattr(disaggregate, "warm_up", lambda _: None)
    app = create_app(WAVEFORM_MODEL)
    with TestClient(app) as client:
        answer = client.post("/readings/disaggregate", json=BODY)
        assert answer.status_code == 404 and "--readings-model" in answer.json()["error"]
        take_up(app, readings_training.model)
        assert (
            client.post("/readings/disaggregate", json=BODY).json()["model_version"]
            == readings_training.version
        )
        assert client.get("/model").json()["version"] == "c5af217833e8"


def test_a_bento_holds_both_kinds(readings_training):
    bento = package(WAVEFORM_MODEL, readings_model=readings_training.model)
    assert bento.tag == f"nilm:c5af217833e8-{readings_training.version}"
    assert (bento.path / "src/readings-model/model.json").exists()
    assert "pandas==" in (bento.path / "env/python/requirements.txt").read_text()
