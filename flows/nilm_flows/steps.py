"""A single command becomes a Prefect flow run when a Prefect API is configured."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def run_step(
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Call a public function on behalf of a command."""
    return function(*args, **kwargs)
