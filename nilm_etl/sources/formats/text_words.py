"""Fields of text that are short numbers, found 64 bytes at a time and read eight bytes at a time."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nilm_etl.core.jit import inline_helper, scanning_helper, scanning_kernel

SHORT_BYTES = 16
# The rows of an array of fields: where each ends, its length, and the two words before its end.
END, _LENGTH, _HIGH, _LOW = range(4)

_MASK_BYTES, _WORD_BYTES, _WORD_UNIT = 64, 8, 10**8
_FIELDS_AT_ONCE = 512  # so few stay in the processor's nearest cache
_WORD, _BYTES = ir.IntType(64), ir.VectorType(ir.IntType(8), _MASK_BYTES)
_LF, _CR, _MINUS = b"\n\r-"
_U: Any = np.uint64  # Numba makes a float of any sum of signed and unsigned
_ONES, _ALL, _ZEROS, _POINTS, _TOP_BITS, _TEN_TO_TOP = (
    _U(byte * 0x0101010101010101) for byte in (1, 0xFF, ord("0"), ord("."), 0x80, 0x80 - 10)
)


def room_for_fields(in_line: int) -> tuple[np.ndarray, np.ndarray]:
    """An array of fields and one for their values, which hold a few lines of `in_line` fields or more."""
    size = _FIELDS_AT_ONCE + 4 * in_line + 8  # with rows of a power of two, they would share cache sets
    return np.empty((4, size), np.int64), np.empty(size)


def _load(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any, loaded: ir.Type) -> ir.Value:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.load(
        builder.bitcast(builder.gep(data, [arguments[1]]), loaded.as_pointer()), align=1, typ=loaded
    )


@intrinsic
def _matches(typing: Any, text: Any, position: Any, byte: Any) -> Any:
    """A bit for each of the _MASK_BYTES from `position` on, from the lowest up: whether it is this byte."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        first = builder.insert_element(ir.Constant(_BYTES, None), arguments[2], _WORD(0))
        each = builder.shuffle_vector(
            first, first, ir.Constant(ir.VectorType(ir.IntType(32), _MASK_BYTES), None)
        )
        found = builder.icmp_unsigned("==", _load(context, builder, signature, arguments, _BYTES), each)
        return builder.bitcast(found, _WORD)

    return types.uint64(text, types.intp, types.uint8), generate


@intrinsic
def _word(typing: Any, text: Any, position: Any) -> Any:
    """The eight bytes from `position` on, the first of them lowest."""
    return types.int64(text, types.intp), partial(_load, loaded=_WORD)


@intrinsic
def _lowest_bit(typing: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return types.intp(types.uint64), lambda _, builder, signature, it: builder.cttz(it[0], ir.IntType(1)(0))


@intrinsic
def _bit_count(typing: Any, bits: Any) -> Any:
    """How many bits are set."""
    return types.intp(types.uint64), lambda _, builder, signature, it: builder.ctpop(it[0])


@scanning_helper
def find_fields(text: np.ndarray, start: int, delimiter: int, fields: np.ndarray) -> int:
    """Fill in as many fields from `start` on as there is room for, and count them. Quotes mean nothing here.

    `start` must be at least SHORT_BYTES, and the text's last few fields are left out.
    """
    ends, lengths, highs, lows, count = fields[END], fields[_LENGTH], fields[_HIGH], fields[_LOW], 0
    for base in range(start, len(text) - _MASK_BYTES + 1, _MASK_BYTES):
        if count + _MASK_BYTES > len(ends):
            break
        bits = _line_ends(text, base) | _matches(text, base, delimiter)
        while bits:
            end, at = base + _lowest_bit(bits), _U(count)
            ends[at], lengths[at] = end, end - start
            highs[at], lows[at] = _word(text, end - SHORT_BYTES), _word(text, end - _WORD_BYTES)
            start, count, bits = end + 1, count + 1, bits & (bits - _U(1))
    return count


@scanning_helper
def read_short_numbers(fields: np.ndarray, count: int, other_mark: int, values: np.ndarray) -> int:
    """Fill in each field's value, or NaN unless it is only a minus, digits and a mark, in SHORT_BYTES.

    Returns how many are NaN without being empty. The loops have no branches, so they become vector code.
    """
    lengths, highs, lows, marks = fields[_LENGTH], fields[_HIGH], fields[_LOW], _U(other_mark) * _ONES
    longest = unread = 0
    for at in range(count):
        longest = max(longest, lengths[at])
    if longest <= _WORD_BYTES:  # the compiler then leaves out the higher word's half of the work
        for at in range(count):
            values[at] = _value(min(lengths[at], _WORD_BYTES), _U(0), _U(lows[at]), marks)
    else:
        for at in range(count):
            values[at] = _value(lengths[at], _U(highs[at]), _U(lows[at]), marks)
    for at in range(count):
        unread += np.isnan(values[at]) & (lengths[at] > 0)
    return unread


@inline_helper
def _value(length: int, high: int, low: int, other_marks: int) -> float:
    is_long = length > _WORD_BYTES
    is_negative = (high if is_long else low) >> _U(-8 * length & 63) & _U(0xFF) == _U(_MINUS)
    unsigned = length - is_negative
    is_sound, lower, lower_unit = _digits_in(low, unsigned, other_marks)
    is_high_sound, upper, upper_unit = _digits_in(high, unsigned - _WORD_BYTES if is_long else 0, other_marks)
    mark_count = (upper_unit != 0) + (lower_unit != 0)
    is_sound &= is_high_sound & (mark_count < min(unsigned, 2)) & (length <= SHORT_BYTES)
    digits = upper * (_WORD_UNIT // 10 if lower_unit else _WORD_UNIT) + lower
    unit = max(upper_unit * _WORD_UNIT + lower_unit, 1)
    return digits / (-unit if is_negative else unit) if is_sound else np.nan


@inline_helper
def _digits_in(word: int, length: int, other_marks: int) -> tuple[bool, int, int]:
    """Of a word's last bytes: whether all are digits but for one mark, their number, and its unit or 0."""
    kept = _ALL << _U(8 * (_WORD_BYTES - min(max(length, 1), _WORD_BYTES))) if length > 0 else _U(0)
    digits = (word ^ _ZEROS) & kept
    other = (((digits + _TEN_TO_TOP) | digits) & _TOP_BITS) >> _U(7)  # one in each byte that is no digit
    before, byte = other - _U(1), (other << _U(8)) - other
    is_mark = ((word ^ _POINTS) & byte == _U(0)) | ((word ^ other_marks) & byte == _U(0))
    closed = (digits & before) << _U(8) | digits & ~(before | byte)  # the digits before the mark move up
    return is_mark & (other & before == _U(0)), _number_of(closed if other else digits), _number_of(other)


@inline_helper
def _number_of(digits: int) -> int:
    """Neighbours join into numbers of two digits, then of four, then of eight."""
    digits = (digits * _U(10 << 8 | 1)) >> _U(8) & _U(0x00FF00FF00FF00FF)
    digits = (digits * _U(100 << 16 | 1)) >> _U(16) & _U(0x0000FFFF0000FFFF)
    return np.int64((digits * _U(10_000 << 32 | 1)) >> _U(32))  # type: ignore[return-value]


@inline_helper
def _line_ends(text: np.ndarray, position: int) -> int:
    """A bit for each of the _MASK_BYTES from `position` on."""
    return _matches(text, position, _LF) | _matches(text, position, _CR)


@scanning_kernel
def count_line_ends(text: np.ndarray) -> int:
    count, whole = 0, len(text) - len(text) % _MASK_BYTES
    for position in range(0, whole, _MASK_BYTES):
        count += _bit_count(_line_ends(text, position))
    for position in range(whole, len(text)):
        count += (text[position] == _LF) | (text[position] == _CR)
    return count
