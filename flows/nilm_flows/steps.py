"""What a single command does with Prefect, which is imported only if there is a server to talk to."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LEFT_TO_THE_NIGHT = (
    "If flows run on this lake, the next nightly one deletes the runs that name it from Prefect."
)


def run_step(
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Call a public function on behalf of a command, as a flow run if a Prefect API is configured."""
    if not _api_configured():
        return function(*args, **kwargs)
    from nilm_flows.runtime import run_as_flow

    name = function.__name__
    return run_as_flow(f"nilm-{name.replace('_', '-')}", {name: partial(function, *args, **kwargs)})[name]


def after_erasure(lake: str, names: list[str]) -> str:
    """Delete the runs that name an erased site from the configured server, or else from the embedded one."""
    database = _prefect_home().glob("prefect.db*")  # searched first, as its server takes seconds to start
    if not _api_configured() and not any(_holds(file, names) for file in database):
        return _LEFT_TO_THE_NIGHT
    from nilm_etl.core.storage import Storage
    from nilm_flows.erased_sites import delete_runs

    is_embedded, deleted = not _api_configured(), delete_runs(Storage.at(lake))
    if is_embedded:  # the flows may report to another server
        return f"{deleted}\nOnly the database in {_prefect_home()} was searched. {_LEFT_TO_THE_NIGHT}"
    return str(deleted)


def _holds(file: Path, names: list[str]) -> bool:
    """A summary is stored as JSON within JSON."""
    content, once = file.read_bytes(), [json.dumps(name)[1:-1] for name in names]
    return any(text.encode() in content for text in (*names, *(json.dumps(name)[1:-1] for name in once)))


def _prefect_home() -> Path:
    return Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()


def _api_configured() -> bool:
    """Importing Prefect takes a second, so ask it only if one of its settings files names an API."""
    if "PREFECT_API_URL" in os.environ:
        return bool(os.environ["PREFECT_API_URL"])
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH", _prefect_home() / "profiles.toml"))
    hints = {profiles: b"API_URL", Path(".env"): b"PREFECT", Path("prefect.toml"): b"url"}
    hints[Path("pyproject.toml")] = b"[tool.prefect"
    if not any(path.is_file() and hint in path.read_bytes() for path, hint in hints.items()):
        return False
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)
