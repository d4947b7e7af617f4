"""Functions that only kernels call, which are optimised once, together with their kernel.

Numba optimises an ordinary function and makes machine code of it, then does both again in each caller up the
chain, and once more for each literal argument. For deep calls that is most of the time spent compiling.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from numba import types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, type_callable

Function = TypeVar("Function", bound=Callable[..., Any])


def scanning_helper(function: Function) -> Function:
    """For a function that allocates nothing, and that kernels call with positional arguments only.

    Its arithmetic stays in the order written. Python can still call it, uncompiled.
    """
    return _helper(function, inline=False)


def inline_helper(function: Function) -> Function:
    """A `scanning_helper` that is a piece of a hot loop, and so is always merged into its callers."""
    return _helper(function, inline=True)


def _helper(function: Function, *, inline: bool) -> Function:
    @cache
    def compiled(*arguments: types.Type) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.fastmath, flags.error_model, flags.forceinline = False, False, "numpy", inline
        library = _Unoptimised(target.codegen(), function.__name__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, function, arguments, None, flags, {}, library=library
        )

    def signature_of(*arguments: types.Type) -> Any:
        return compiled(*map(types.unliteral, arguments)).signature

    signature_of.pysig = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(function)(lambda context: signature_of)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        helper = compiled(*signature.args)
        helper.library.add_to(context.active_code_library)
        return context.call_internal(builder, helper.fndesc, signature, arguments)

    return function


class _Unoptimised(JITCodeLibrary):
    """Holds a helper's code as Numba wrote it, until a kernel takes it in."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.modules: list[Any] = []
        self.libraries: list[Any] = []  # of the ordinary functions that it calls
        self.helpers: list[_Unoptimised] = []
        self.kernels: list[Any] = []  # those that have taken it in

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and not function.linkage:
                function.linkage = "weak_odr"  # several kernels may each hold a copy
        self.modules.append(module)

    def add_linking_library(self, library: Any) -> None:
        self.libraries.append(library)

    def add_to(self, caller: Any) -> None:
        if isinstance(caller, _Unoptimised):
            caller.helpers.append(self)
        elif caller not in self.kernels:
            self.kernels.append(caller)
            for module in self.modules:
                caller.add_ir_module(module)
            for library in self.libraries:
                caller.add_linking_library(library)
            for helper in self.helpers:
                helper.add_to(caller)


@intrinsic
def copy_record(typing_context: Any, source: types.Record, target: types.Record) -> Any:
    """In a kernel. For `rows[i] = rows[j]`, LLVM writes out a load and a store for each byte."""

    def copy(context: Any, builder: Any, signature: Any, records: Any) -> None:
        cgutils.raw_memmove(builder, records[1], records[0], cgutils.intp_t(source.size), 1)

    return types.none(source, source), copy
