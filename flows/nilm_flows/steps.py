"""A single command becomes a Prefect flow run when a Prefect API is configured."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def run_step(
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Call a public function on behalf of a command."""
    if not _api_configured():
        return function(*args, **kwargs)
    from nilm_flows.runtime import run_as_flow

    name = function.__name__
    return run_as_flow(f"nilm-{name.replace('_', '-')}", {name: partial(function, *args, **kwargs)})[name]


def _api_configured() -> bool:
    """Importing Prefect takes a second, so ask it only if one of its settings files names an API."""
    if "PREFECT_API_URL" in os.environ:
        return bool(os.environ["PREFECT_API_URL"])
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml"))
    hints = {profiles: b"API_URL", Path(".env"): b"PREFECT", Path("prefect.toml"): b"url"}
    hints[Path("pyproject.toml")] = b"[tool.prefect"
    if not any(path.is_file() and hint in path.read_bytes() for path, hint in hints.items()):
        return False
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)
