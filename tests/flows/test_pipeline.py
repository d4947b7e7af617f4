"""`nilm demo` and `nilm run` through Prefect's embedded server, from a wheel installed elsewhere."""

import json
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from nilm_etl.core.storage import Storage
from nilm_models import load_model
from tests.kernels import reuse_compiled_kernels

ROOT = Path(__file__).parents[2]
CHATTER = re.compile(r"Warning|WARNING|INFO|ERROR|distributed\.|prefect\.")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def python(wheel):
    """An environment that has the wheel and this one's libraries, but cannot see the checkout."""
    home = wheel.parent / "environment"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel]
    subprocess.run(install, check=True, capture_output=True)
    installed = next(home.glob("lib/*/site-packages"))
    (installed / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    reuse_compiled_kernels(installed)
    where = subprocess.check_output([python, "-c", "import nilm_etl; print(nilm_etl.__file__)"], cwd=home)
    assert where.decode().startswith(str(home))
    return python


def test_the_wheel_installs_four_packages(wheel):
    names = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name}
    assert names == {"nilm_etl", "nilm_models", "nilm_serving", "nilm_flows"}


@pytest.fixture(scope="module")
def demo(nilm, python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("newcomer")
    return folder, nilm("demo", cwd=folder, python=python)


def test_the_demo_runs_every_step_quietly_and_says_that_its_data_is_simulated(demo):
    folder, done = demo
    out = folder / "nilm-demo"
    assert "simulated" in done.stdout and "[13/13]" in done.stderr
    assert not CHATTER.search(done.stdout + done.stderr), done.stderr
    reports = re.findall(r"\S+report\.html", done.stdout)
    assert len(reports) == 5 and all((folder / report).stat().st_size > 10_000 for report in reports)
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["protocol"] == "site" and metrics["macro_f1"] > 0.9
    members = {path.stem for path in (out / "model").glob("*.onnx")}
    assert {"lightgbm", "xgboost", "swin"} < members
    events = pd.read_parquet(out / "disaggregation" / "events.parquet")
    truth = pd.read_csv(out / "simulated" / "mains" / "truth" / "events.csv")
    assert len(events) == len(truth)
    assert (events.predicted == truth.label).mean() >= 0.8
    assert len(list(out.glob("*.bento"))) == 1
    split = pd.read_parquet(out / "readings" / "energy.parquet").groupby("appliance").energy_wh.sum()
    true_wh = pd.read_csv(out / "simulated" / "readings" / "site-103.csv").Kettle.sum() / 60
    assert split["Kettle"] == pytest.approx(true_wh, rel=0.3)
    faults = pd.read_parquet(out / "fleet" / "lake" / "health").dropna(subset="problem")
    assert set(zip(faults.site, faults.fault, strict=True)) == {
        ("site-101", "reversed"),
        ("site-103", "missing"),
    }
    assert (
        pd.read_parquet(out / "fleet" / "lake" / "energy").query("appliance == 'Kettle'").site.nunique() == 4
    )


def test_the_readmes_commands_and_query_work_after_the_demo(demo, nilm, python, monkeypatch):
    folder, readme = demo[0], (ROOT / "README.md").read_text()
    commands = re.findall(r"^nilm (.*)", readme, re.M)
    assert len(commands) == 5
    for command in commands:
        nilm(*command.split(), cwd=folder, python=python)
    monkeypatch.chdir(folder)
    assert duckdb.sql(re.search(r"```sql\n(.*?)```", readme, re.S)[1]).fetchall()[0][0] == "Kettle"
    # The service's tests run its manual's line against a served Bento.
    assert re.search(r"^curl .*", readme, re.M)[0] in (ROOT / "docs" / "service.md").read_text()


def test_the_manuals_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {name}#{anchor}"


def test_a_run_to_object_storage_sets_a_bad_recording_aside(nilm, python, shared_data, bucket, tmp_path):
    real, source = shared_data / "waveforms" / "household-flac", tmp_path / "archive"
    manifest = pd.read_csv(real / "manifest.csv").groupby("label").head(6)
    for path in manifest.path:
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (source / path).write_bytes((real / path).read_bytes())
    manifest.to_csv(source / "manifest.csv", index=False)
    (source / manifest.path.iloc[0]).write_bytes(b"not audio")
    options = ("--out", f"{bucket}/out/", "--recipe", "quick", "--folds", 3)
    done = nilm("run", source, *options, status=3, python=python, cwd=tmp_path)
    assert manifest.path.iloc[0] in done.stderr and f"{bucket}/out/report.html" in done.stdout
    out = Storage.at(f"{bucket}/out")
    assert {"lake", "report.html", f"nilm-{load_model(f'{bucket}/out/model').version}.bento"} < {
        *out.children("")
    }
    assert list(tmp_path.iterdir()) == [source]
    metrics = json.loads(out.read("metrics.json"))
    assert metrics["protocol"] == "recording" and metrics["recordings"] == 71 and metrics["accuracy"] > 0.9


@pytest.mark.parametrize(("arguments", "cause"), [((), "archive"), (("--recipe", "best"), "'best'")])
def test_a_wrong_run_is_refused_before_a_server_starts(nilm, tmp_path, arguments, cause):
    (tmp_path / "archive").mkdir()
    done = nilm("run", tmp_path / "archive", "--out", tmp_path / "out", *arguments, status=2)
    assert cause in done.stderr and "Starting" not in done.stderr
