"""SIMD vectors of sixteen float32 values for kernels, with `+`, `-` and `*`.

A cycle's loops are a few dozen samples long, too short for the compiler to vectorise well by itself.
LLVM maps this type onto whatever vector registers the processor has. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from ctypes import addressof, c_char
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

SIMD_WIDTH = 16

_LLVM_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_STORED = {types.float32: _LLVM_VECTOR, types.int16: ir.VectorType(ir.IntType(16), SIMD_WIDTH)}
_LINE_BYTES = 64
_INDICES = ir.VectorType(ir.IntType(32), SIMD_WIDTH)

Combine = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
Vector = Any  # exists in compiled code only


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="SimdVector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, _LLVM_VECTOR)


_VECTOR = _VectorType()


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An empty array that starts on a cache line. A load across two lines takes three times as long."""
    spare = np.empty(prod(shape) * np.dtype(dtype).itemsize + _LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, spare, -addressof(c_char.from_buffer(spare.data)) % _LINE_BYTES)


def aligned_copy(values: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
    copy = aligned(values.shape, dtype)
    copy[...] = values
    return copy


def _address(
    context: Any, builder: ir.IRBuilder, array_type: Any, array: ir.Value, index: ir.Value
) -> ir.Value:
    if array_type.dtype not in _STORED or array_type.layout != "C":
        raise TypeError(f"vectors need a contiguous array of float32 or int16, not {array_type}")
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _STORED[array_type.dtype].as_pointer())


def _shuffle(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, places: Any) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.Constant(_INDICES, list(places)))


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The values from a flat index on."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        address, stored = _address(context, builder, array, *arguments), _STORED[array.dtype]
        values = builder.load(address, align=array.dtype.bitwidth // 8, typ=stored)
        return values if stored == _LLVM_VECTOR else builder.sitofp(values, _LLVM_VECTOR)

    return _VECTOR(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, values: Any) -> Any:
    """Write the values from a flat index on."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.intp, _VECTOR), generate


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """One value in every element."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        first = builder.insert_element(ir.Constant(_LLVM_VECTOR, None), arguments[0], ir.IntType(32)(0))
        return _shuffle(builder, first, first, [0] * SIMD_WIDTH)

    return _VECTOR(types.float32), generate


def _elementwise(combine: Combine) -> Any:
    def elementwise(typing: Any, left: Any, right: Any) -> Any:
        return _VECTOR(_VECTOR, _VECTOR), lambda context, builder, signature, arguments: combine(
            builder, *arguments
        )

    return intrinsic(elementwise)


def _across(combine: Combine) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        values = arguments[0]
        for distance in (8, 4, 2, 1):
            values = combine(
                builder, values, _shuffle(builder, values, values, (k ^ distance for k in range(SIMD_WIDTH)))
            )
        return builder.extract_element(values, ir.IntType(32)(0))

    def across(typing: Any, values: Any) -> Any:
        return types.float32(_VECTOR), generate

    return intrinsic(across)


def _arithmetic(instruction: str) -> Combine:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=("contract",))


def _choose(comparison: str) -> Combine:
    return lambda builder, left, right: builder.select(
        builder.fcmp_ordered(comparison, left, right), left, right
    )


def _equal(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.uitofp(builder.fcmp_ordered("==", left, right), _LLVM_VECTOR)


def _fold(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.fadd(*(_shuffle(builder, left, right, range(odd, 2 * SIMD_WIDTH, 2)) for odd in (0, 1)))


def _preceding(builder: ir.IRBuilder, earlier: ir.Value, values: ir.Value) -> ir.Value:
    return _shuffle(builder, earlier, values, range(SIMD_WIDTH - 1, 2 * SIMD_WIDTH - 1))


def _define_operator(symbol: Any, instruction: str) -> None:
    combine = _arithmetic(instruction)
    type_callable(symbol)(lambda context: lambda left, right: _VECTOR if left == right == _VECTOR else None)
    lower_builtin(symbol, _VectorType, _VectorType)(
        lambda context, builder, signature, arguments: combine(builder, *arguments)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")

lower = _elementwise(_choose("<"))
higher = _elementwise(_choose(">"))
equal = _elementwise(_equal)  # one where equal, else zero
fold = _elementwise(_fold)  # sums of neighbours: eight from the left operand, then eight from the right
preceding = _elementwise(_preceding)  # the last of the left operand, then all but the last of the right
total = _across(_arithmetic("fadd"))
lowest = _across(_choose("<"))
highest = _across(_choose(">"))
