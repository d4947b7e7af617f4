"""The Numba policy: kernels are serial, release the GIL and are cached. Dask owns the parallelism."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import njit
from numba.core import event
from numpy.typing import ArrayLike

from nilm_etl.core.jit_helpers import copy_record as copy_record
from nilm_etl.core.jit_helpers import inline_helper as inline_helper
from nilm_etl.core.jit_helpers import scanning_helper as scanning_helper
from nilm_etl.core.progress import tell_of_compiling

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "cache": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile with reordered arithmetic, but with NaN and infinity kept alive."""
    return njit(fastmath={"reassoc", "contract", "arcp", "nsz"}, **_OPTIONS)(function)


def exact_kernel(function: Function) -> Function:
    """Compile with arithmetic in the order written, where rounding must not depend on the compiler."""
    return njit(fastmath=False, **_OPTIONS)(function)


def scanning_kernel(function: Function) -> Function:
    """For kernels that allocate nothing: with no reference counts, handing an array to a helper is free.

    Numba has no public name for this option. A test fails if it goes or loses its effect.
    """
    return njit(_nrt=False, **_OPTIONS)(function)


def inline_kernel(function: Function) -> Function:
    """A piece of a hot loop, always merged into the kernels that call it."""
    return njit(forceinline=True, nogil=True, error_model="numpy")(function)


def kernel_floats(values: ArrayLike) -> np.ndarray:
    """Contiguous, writeable float32: for any other layout a kernel would be compiled once more."""
    array = np.ascontiguousarray(values, np.float32)
    return array if array.flags.writeable else array.copy()


class _CompileNotice(event.Listener):
    """Numba sends this event only for a kernel that is not in its cache."""

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("nilm_"):
            tell_of_compiling()

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
