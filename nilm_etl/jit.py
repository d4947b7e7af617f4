"""The Numba policy: kernels are serial, release the GIL and are cached. Dask owns the parallelism."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "cache": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile with reordered arithmetic, but with NaN and infinity kept alive."""
    return njit(fastmath={"reassoc", "contract", "arcp", "nsz"}, **_OPTIONS)(function)


def exact_kernel(function: Function) -> Function:
    """Compile with arithmetic in the order written, where rounding must not depend on the compiler."""
    return njit(fastmath=False, **_OPTIONS)(function)


def finite_kernel(function: Function) -> Function:
    """Compile for input already known to be finite, which lets minima and maxima vectorise."""
    return njit(fastmath=True, **_OPTIONS)(function)
