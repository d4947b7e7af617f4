import re
import tomllib
from pathlib import Path

import pytest

from nilm_etl import InputError
from nilm_flows.settings import Settings, read_settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "nilm.toml").write_bytes(text.encode())
        return read_settings(tmp_path / "nilm.toml")

    return read


def test_paths_are_taken_from_the_files_folder_and_urls_stay(read, tmp_path):
    settings = read('\ufeffsource = "s3://bucket/archive"\r\n')
    assert settings.source == "s3://bucket/archive"
    assert (settings.lake, settings.nightly.scores) == (
        str(tmp_path / "lake"),
        str(tmp_path / "scores.parquet"),
    )


def test_the_environment_overrides_single_settings(read, monkeypatch):
    monkeypatch.setenv("NILM_NIGHTLY__CRON", "30 1 * * *")
    monkeypatch.setenv("NILM_WORKERS", "3")
    monkeypatch.setenv("NILM_API_KEY", "belongs to the service")
    settings = read('source = "a"\nworkers = 1\n[nightly]\ncron = "0 5 * * *"\ntimeout_hours = 2')
    assert (settings.workers, settings.nightly.cron, settings.nightly.timeout_hours) == (3, "30 1 * * *", 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "source is required"),
        ('[readings]\nsource = "a"\noptions = {timezone = "Mars/Base"}', "Mars/Base"),
        ('[readings]\nsource = "a"\noptions = {timzone = "UTC"}', "timzone"),
        ("source = C:\\data", "not TOML"),
        ('source = "a"\nlake = "data\\new"', "lake: .*backslash"),
        ('source = "a"\nlakes = "b"', "lakes"),
        ('source = "a"\ntimezone = "Mars/Base"', "timezone"),
        ('source = "a"\n[nightly]\ncron = "at two"', "nightly.cron"),
        ('source = "a"\n[weekly]\nrecipe = "best"', "weekly.recipe"),
        ('source = "a"\n[source_options]\nsample_rate = -1', "sample_rate"),
        ('source = "a"\n[source_options]\nsamplerate = 2000', "samplerate"),
        ('source = "a"\n[patterns]\nfiles = ["a"]\nout = "b"\noptions = {perod = "week"}', "perod"),
        ('source = "a"\n[nightly]\ncycles = 0', "nightly.cycles"),
        ('source = "a"\n[disaggregation]\nsource = "a"\nout = "b"\ninterval = "7min"', "divide an hour"),
        ('source = "s3://key:hunter2/x@bucket/a"', "credentials"),
        ('source = "https://hunter2@127.0.0.1/a.zip"', "credentials"),
        ('source = "sftp://user:hunter2@127.0.0.1/a"', "credentials"),
        ('source = "zip://::https://127.0.0.1/a.zip?token=hunter2"', "credentials"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is_shown(read, text, cause):
    with pytest.raises(InputError, match=cause) as error:
        read(text)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("url", ["abfs://box@account/a", "sftp://ana@127.0.0.1:22/a", "s3://bucket/a@2/b"])
def test_a_name_in_a_url_is_no_secret(read, url):
    assert read(f'source = "{url}"').source == url


def test_a_missing_file_and_an_unreadable_variable_are_named(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        read_settings(tmp_path / "nilm.toml")
    monkeypatch.setenv("NILM_NIGHTLY", "off")
    with pytest.raises(InputError, match=r"NILM_ variable.*nightly"):
        read('source = "a"')


def test_the_settings_in_the_docs_and_in_infra_are_valid(read):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "operations.md").read_text(), re.S)
    assert read("\n".join(examples)).patterns.options == {"period": "week"}
    assert read_settings(ROOT / "infra" / "nilm.toml").lake == "s3://nilm/lake"


SOURCE_OPTIONS_0_1_0 = """sample_rate time_column voltage_column current_column voltage_scale current_scale
label site kind start_time mains_frequency timezone"""
FILE_0_1_0 = """
source = "/data/recordings"
lake = "s3://nilm/lake"
registry = "/models"
timezone = "Europe/Madrid"
name = "north"
work_pool = "pool"
retries = 1
retry_delay_seconds = 60
workers = 4
scheduler = "tcp://127.0.0.1:8786"
source_options = { sample_rate = 30000 }
nightly = { cron = "0 1 * * *", timeout_hours = 5, scores = "/data/scores.parquet", cycles = "all" }
weekly = { cron = "0 5 * * 0", timeout_hours = 7, recipe = "light", held_out_share = 0.3 }
[disaggregation]
cron = "0 4 * * *"
source = "/data/mains"
out = "/data/energy"
interval = "15min"
source_options = { site = "home" }
[patterns]
cron = "0 7 * * 1"
files = ["/data/energy/energy.parquet"]
out = "/data/patterns"
state = "/data/pattern-state"
options = { period = "week", meter_per = "file" }
"""


def assert_holds(found, written):
    for name, value in written.items():
        if isinstance(value, dict):
            assert_holds(found[name], value)
        else:
            assert found[name] == value, name


def test_every_setting_of_release_0_1_0_keeps_its_meaning(read):
    written, settings = tomllib.loads(FILE_0_1_0), read(FILE_0_1_0)
    assert_holds(settings.model_dump(mode="json"), written)
    assert settings.report is None
    # A deployment of that release holds them so, until someone deploys again.
    written["source_options"] = dict.fromkeys(SOURCE_OPTIONS_0_1_0.split()) | written["source_options"]
    assert Settings(**written) == settings
