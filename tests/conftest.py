import os
import shutil
import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import fsspec
import pytest
from hypothesis import settings

from nilm_etl.core.errors import InputError
from nilm_etl.core.telemetry import disable_telemetry
from tests import servers
from tests.browser import browser, view  # noqa: F401

disable_telemetry()
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
S3_KEYS = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-4f1c",
    "AWS_DEFAULT_REGION": "us-east-1",
}


def absent(reason):
    """CI has everything, so there a skip would only hide a test that did not run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        absent("the real data is not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session", autouse=True)
def private_homes(tmp_path_factory):
    """Keep the tests out of the user's own Prefect and BentoML."""
    for name in [name for name in os.environ if name.startswith(("PREFECT_API", "NILM_"))]:
        del os.environ[name]
    for name in ("PREFECT_HOME", "BENTOML_HOME"):
        os.environ[name] = str(tmp_path_factory.mktemp(name.lower()))


@pytest.fixture(scope="session")
def nilm():
    """Run the installed command as a user would, and check its exit status."""

    def run(*arguments, status=0, env=None, cwd=None, python=sys.executable):
        done = subprocess.run(
            [Path(python).with_name("nilm"), *map(str, arguments)],
            capture_output=True,
            text=True,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def nilm_here():
    """As `nilm`, but in this process, which spares a second or two of imports."""
    from typer.testing import CliRunner

    from nilm_flows.cli import app
    from nilm_flows.cli.output import UNUSABLE_INPUT

    def run(*arguments, status=0, cwd="."):
        with chdir(cwd):
            try:
                done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
            except InputError as error:
                done = SimpleNamespace(exit_code=UNUSABLE_INPUT, stdout="", stderr=f"Error: {error}")
        assert done.exit_code == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def moto_url():
    with servers.moto() as url:
        yield url


@pytest.fixture(scope="session")
def seaweedfs_url(tmp_path_factory):
    if not (program := shutil.which("weed", path=Path(sys.executable).parent) or shutil.which("weed")):
        pytest.skip("SeaweedFS's `weed` is not on PATH; `make test` fetches it where micromamba is")
    with servers.seaweedfs(program, tmp_path_factory.mktemp("seaweedfs"), os.environ | S3_KEYS) as url:
        yield url


@contextmanager
def new_bucket(server_url):
    """Point this process and its children at the server, and yield the URL of an empty bucket there."""
    forget_connections = fsspec.get_filesystem_class("s3").clear_instance_cache
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (S3_KEYS | {"AWS_ENDPOINT_URL": server_url}).items():
            patch.setenv(name, value)
        forget_connections()
        url = f"s3://test-{uuid4().hex[:12]}"
        fsspec.filesystem("s3", use_listings_cache=False).mkdir(url)
        yield url
        forget_connections()


@pytest.fixture
def bucket(moto_url):
    """The URL of an empty bucket on a mock of S3."""
    with new_bucket(moto_url) as url:
        yield url


@pytest.fixture(scope="module")
def module_bucket(moto_url):
    """As `bucket`, for a module's fixtures."""
    with new_bucket(moto_url) as url:
        yield url


@pytest.fixture
def real_bucket(seaweedfs_url):
    """The URL of an empty bucket on SeaweedFS, whose answers differ from the mock's."""
    with new_bucket(seaweedfs_url) as url:
        yield url
