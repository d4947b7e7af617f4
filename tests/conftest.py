import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from nilm_etl.core.telemetry import disable_telemetry

disable_telemetry()
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data is not in ../shared/data")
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
