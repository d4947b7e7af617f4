"""The least or the greatest of each run of neighbours, for NumPy's arrays and torch's tensors alike."""

from collections.abc import Callable
from typing import Any


def sliding(values: Any, width: int, pick: Callable[[Any, Any], Any]) -> Any:
    """Along the last axis, which gets `width - 1` shorter. It takes as many passes as `width` has bits."""
    done = 1
    while done < width:
        shift = min(done, width - done)
        values, done = pick(values[..., :-shift], values[..., shift:]), done + shift
    return values
