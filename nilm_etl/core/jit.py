"""The Numba policy: kernels are serial, release the GIL and are cached. Dask owns the parallelism."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import njit
from numba.core import event
from numba.core.runtime import rtsys
from numba.extending import is_jitted
from numpy.typing import ArrayLike

from nilm_etl.core.jit_helpers import copy_record as copy_record
from nilm_etl.core.jit_helpers import inline_helper as inline_helper
from nilm_etl.core.jit_helpers import scanning_helper as scanning_helper
from nilm_etl.core.progress import tell_of_compiling

Function = TypeVar("Function", bound=Callable[..., Any])


class _LoadingContext:
    """Numba's context, as a kernel's cache sees it.

    Before it looks in the cache, Numba imports and registers all that it could compile, with SciPy's linear
    algebra. That takes longer than most commands' work. Its compiler does so again if the cache has nothing.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def refresh(self) -> None:
        rtsys.initialize(self._context)


def _cached(function: Function, **options: Any) -> Function:
    dispatcher = njit(nogil=True, cache=True, error_model="numpy", **options)(function)
    if is_jitted(dispatcher):  # NUMBA_DISABLE_JIT leaves it a function
        dispatcher.targetctx = _LoadingContext(dispatcher.targetctx)
    return dispatcher


def kernel(function: Function) -> Function:
    """Compile with reordered arithmetic, but with NaN and infinity kept alive."""
    return _cached(function, fastmath={"reassoc", "contract", "arcp", "nsz"})


def exact_kernel(function: Function) -> Function:
    """Compile with arithmetic in the order written, where rounding must not depend on the compiler."""
    return _cached(function, fastmath=False)


def scanning_kernel(function: Function) -> Function:
    """For kernels that allocate nothing: with no reference counts, handing an array to a helper is free.

    Numba has no public name for this option. A test fails if it goes or loses its effect.
    """
    return _cached(function, _nrt=False)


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
