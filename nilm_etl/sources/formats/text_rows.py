"""The kernel that turns rows of text into samples.

Parsing is most of what ingesting CSV costs, and instruments write rows that table readers refuse:
ragged, with clock times, or with a decimal comma between commas.
"""

from typing import NamedTuple

import numpy as np

from nilm_etl.core.jit import inline_helper, scanning_helper, scanning_kernel
from nilm_etl.parsing.numbers import MISSING_WORDS
from nilm_etl.sources.formats.text_words import END, SHORT_BYTES, find_fields, read_short_numbers

# What a field is for, beside the number of its row in the output. Text in a KEY field marks a setting.
UNUSED, TIME, KEY, _SURPLUS = -1, -2, -3, -4
# What a field held.
_EMPTY, _NUMBER, _TEXT = 0, 1, 2
# What a line is: a row, only delimiters, nothing of use, or something else such as a footer.
_SAMPLES, _BARE, _BLANK, _ODD = 0, 1, 2, 3
NO_LINE = -1

_LF, _CR, _SPACE, _QUOTE, _HASH, _EXCLAMATION = b'\n\r "#!'
_PLUS, _COMMA, _MINUS, _POINT, _ZERO, _COLON, _E = b"+,-.0:e"
_POWERS_OF_TEN = 10.0 ** np.arange(309)
_FULL = 10**17  # more digits than a float holds
_LOWER_CASE = 0x20
_HALF_DAY_S = 43_200

_A, _M, _P, _STAR = b"amp*"

# What instruments write for a sample beyond their range, with or without a sign. So are rows of * and of +.
OVER_RANGE_WORDS = (
    *("∞", "?", "infinity", "over", "overload", "overrange", "over range", "overflow", "under", "underrange"),
    *("ovr", "ovf", "ovld", "ol", "o.l", "o.l.", "1.#inf", "1.#inf00", "1.#qnan", "1.#ind", "1.#ind00"),
)
_OVER_RANGE_NUMBER = 9.89e37  # SCPI instruments write 9.9E+37 for infinity and 9.91E+37 for no value
_CODE_BYTES = 7  # a word is known by its start, which fits an integer


def _codes(words: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(
        int.from_bytes(bytes(it | _LOWER_CASE for it in word.encode()[:_CODE_BYTES])) for word in words
    )


_MISSING_CODES, _OVER_RANGE_CODES = _codes(MISSING_WORDS), _codes(OVER_RANGE_WORDS)

# People leave a few rows of bare delimiters as spacing; pandas writes a dropout as many.
_SPACING_ROWS = 3
_PAUSE_BYTES = 2**16  # after a line that is not plain, the short way is not tried for so long


class Dialect(NamedTuple):
    delimiter: int
    clock_field: int  # or -1
    clock_has_comma: bool  # its decimal comma looks like a delimiter, which adds a field to each row


@scanning_kernel
def parse_rows(
    text: np.ndarray,
    position: int,
    row: int,
    uses: np.ndarray,
    dialect: Dialect,
    is_last_block: bool,
    signals: np.ndarray,
    times: np.ndarray,
    room: tuple[np.ndarray, np.ndarray],
) -> tuple[int, int, int]:
    """Fill `signals` and `times` from this row on, with text that ends in a line feed.

    Returns the count of rows, the position of the first line that is no row of samples, and that of the
    samples after it. Either may be NO_LINE. `room` is from `room_for_fields`.
    """
    bare_rows, odd_line = 0, NO_LINE
    plain_from = SHORT_BYTES if dialect.clock_field < 0 else len(text)
    while position < len(text):
        if _ends_line(_at(text, position)):
            position += 1
            continue
        if position >= plain_from and not bare_rows and odd_line == NO_LINE:
            position, row = _plain_rows(text, position, row, uses, dialect.delimiter, signals, times, room)
            plain_from = position + _PAUSE_BYTES
            continue
        kind, end = _line(text, position, uses, dialect, signals, times, row)
        if kind == _SAMPLES:
            if odd_line != NO_LINE:
                return row, odd_line, position
            row, bare_rows = _insert_dropout(signals, row, bare_rows) + 1, 0
        elif kind == _BARE:
            bare_rows += 1
        elif kind == _ODD and odd_line == NO_LINE and _at(text, position) != _HASH:
            odd_line = position
        position = end + 1
    return row if is_last_block else _insert_dropout(signals, row, bare_rows), odd_line, NO_LINE


@scanning_helper
def _plain_rows(
    text: np.ndarray,
    position: int,
    row: int,
    uses: np.ndarray,
    delimiter: int,
    signals: np.ndarray,
    times: np.ndarray,
    room: tuple[np.ndarray, np.ndarray],
) -> tuple[int, int]:
    """The short way, for lines with a number in each field and no more. Returns the next line and its row."""
    fields, values = room
    while True:
        ends = fields[END][: find_fields(text, position, delimiter, fields)]
        if read_short_numbers(fields, len(ends), _other_mark(delimiter), values):
            _read_other_numbers(text, position, delimiter, ends, values)
        first_row = row
        position, row = _take_rows(text, position, row, uses, delimiter, ends, values, signals, times)
        if row == first_row:
            return position, row


@scanning_helper
def _read_other_numbers(
    text: np.ndarray, start: int, delimiter: int, ends: np.ndarray, values: np.ndarray
) -> None:
    for at in range(len(ends)):
        if np.isnan(values[at]):
            value, _, end = _field(text, start, delimiter)
            values[at] = value if end == ends[at] else np.nan
        start = ends[at] + 1


@scanning_helper
def _take_rows(
    text: np.ndarray,
    position: int,
    row: int,
    uses: np.ndarray,
    delimiter: int,
    ends: np.ndarray,
    values: np.ndarray,
    signals: np.ndarray,
    times: np.ndarray,
) -> tuple[int, int]:
    """Take lines for as long as they are like the first: the numbers, and any empty lines after them."""
    width = step = len(uses)
    while step < len(ends) and ends[step] == ends[step - 1] + 1 and _ends_line(_at(text, ends[step])):
        step += 1
    rows = len(ends) // step
    for field in range(step):
        for line in range(rows):
            at = np.uint64(line * step + field)
            is_as_due = not np.isnan(values[at]) if field < width else ends[at] == ends[at - np.uint64(1)] + 1
            if not is_as_due or (_at(text, ends[at]) == delimiter) != (field < width - 1):
                rows = line
                break
    for field in range(width):
        if uses[field] >= 0:
            _copy_column(values[field:], step, signals[uses[field], row : row + rows])
        elif uses[field] == TIME:
            _copy_column(values[field:], step, times[row : row + rows])
    return ends[rows * step - 1] + 1 if rows else position, row + rows


@inline_helper
def _copy_column(values: np.ndarray, step: int, column: np.ndarray) -> None:
    for line in range(len(column)):
        column[line] = values[np.uint64(line * step)]


@inline_helper
def _line(
    text: np.ndarray,
    position: int,
    uses: np.ndarray,
    dialect: Dialect,
    signals: np.ndarray,
    times: np.ndarray,
    row: int,
) -> tuple[int, int]:
    """Put a line's fields in this row. Returns the kind of line and where it ends."""
    field, wanted, numbers, others, texts = 0, 0, 0, 0, 0
    if len(times):
        times[row] = np.nan
    while True:
        use = uses[field] if field < len(uses) else _SURPLUS
        if field == dialect.clock_field:
            value, held, position = _clock(text, position, dialect.delimiter, dialect.clock_has_comma)
        else:
            value, held, position = _field(text, position, dialect.delimiter)
        if use >= 0:
            signals[use, row] = value
            wanted += 1
            numbers += held == _NUMBER
        elif use == TIME:
            times[row] = value
        else:
            others += held != _EMPTY
        texts += held != _EMPTY if use == _SURPLUS else held == _TEXT and use != UNUSED
        if _at(text, position) != dialect.delimiter:
            return _kind(wanted == len(signals), numbers, others, texts, len(times) > 0), position
        position, field = position + 1, field + 1


@inline_helper
def _kind(is_complete: bool, numbers: int, others: int, texts: int, has_time: bool) -> int:
    if texts:
        return _ODD
    if numbers or (others and not has_time):
        return _SAMPLES if is_complete else _ODD
    return _BARE if is_complete and not has_time else _BLANK  # with times, a dropout shows as a gap


@inline_helper
def _insert_dropout(signals: np.ndarray, row: int, count: int) -> int:
    """Put missing samples before this row, and return its new place."""
    if count <= _SPACING_ROWS:
        return row
    for signal in range(len(signals)):
        signals[signal, row + count] = signals[signal, row]
        for missing in range(row, row + count):
            signals[signal, missing] = np.nan
    return row + count


@inline_helper
def _field(text: np.ndarray, start: int, delimiter: int) -> tuple[float, int, int]:
    """A field's value, what it held and where it ends. A bare number takes the short way."""
    while _at(text, start) == _SPACE:
        start += 1
    value, end = _number(text, start, _other_mark(delimiter))
    if end > start and (_at(text, end) == delimiter) | _ends_line(_at(text, end)):
        return value, _NUMBER, end
    return _other_field(text, start, delimiter)


@scanning_helper
def _other_field(text: np.ndarray, start: int, delimiter: int) -> tuple[float, int, int]:
    first, last, end = _bounds(text, start, delimiter)
    if first == last:
        return np.nan, _EMPTY, end
    value, position = _number(text, first, _COMMA)
    if position == last:
        return value, _NUMBER, end
    return np.nan, _NUMBER if _means_missing(text, first, last) else _TEXT, end


@scanning_helper
def _bounds(text: np.ndarray, first: int, delimiter: int) -> tuple[int, int, int]:
    """Where a field's content starts and stops, inside spaces and quotes, and where the field ends."""
    while _at(text, first) == _SPACE:
        first += 1
    end, is_quoted = first, False
    while not _ends_line(_at(text, end)) and (is_quoted or _at(text, end) != delimiter):
        is_quoted ^= _at(text, end) == _QUOTE
        end += 1
    last = end
    while first < last and _is_padding(_at(text, last - 1)):
        last -= 1
    while first < last and _is_padding(_at(text, first)):
        first += 1
    return first, last, end


@inline_helper
def _number(text: np.ndarray, start: int, other_mark: int) -> tuple[float, int]:
    """The number at `start` and where it ends, which is at `start` when there is none."""
    first = start + _is_sign(_at(text, start))
    digits, exponent, position = _digits(text, first, 0)
    if (_at(text, position) == _POINT) | (_at(text, position) == other_mark):
        fraction, first = position + 1, first + 1
        digits, dropped, position = _digits(text, fraction, digits)
        exponent -= position - fraction - dropped
    if position == first:
        return np.nan, start
    if _at(text, position) | _LOWER_CASE == _E:
        power_start = position + 1 + _is_sign(_at(text, position + 1))
        power, _, power_end = _digits(text, power_start, 0)
        if power_end > power_start:
            exponent += -power if _at(text, position + 1) == _MINUS else power
            position = power_end
    power_of_ten = _POWERS_OF_TEN[np.uint64(min(abs(exponent), len(_POWERS_OF_TEN) - 1))]
    value = digits * power_of_ten if exponent > 0 else digits / power_of_ten
    if exponent > 0 and value >= _OVER_RANGE_NUMBER:
        value = np.nan
    return -value if _at(text, start) == _MINUS else value, position


@inline_helper
def _digits(text: np.ndarray, position: int, value: int) -> tuple[int, int, int]:
    """Append digits to `value`. Returns it, how many did not fit, and where they end."""
    while _ZERO <= _at(text, position) < _COLON:
        if value >= _FULL:
            kept = position
            while _ZERO <= _at(text, position) < _COLON:
                position += 1
            return value, position - kept, position
        value = value * 10 + (_at(text, position) - _ZERO)
        position += 1
    return value, 0, position


@scanning_helper
def _means_missing(text: np.ndarray, first: int, last: int) -> bool:
    if _at(text, first) == _HASH and _at(text, last - 1) == _EXCLAMATION:  # a spreadsheet's error
        return True
    marks = 0
    for position in range(first, last):
        marks += (_at(text, position) == _STAR) | (_at(text, position) == _PLUS)
    return (
        marks == last - first
        or _code(text, first, last) in _MISSING_CODES
        or _code(text, first + _is_sign(_at(text, first)), last) in _OVER_RANGE_CODES
    )


@inline_helper
def _code(text: np.ndarray, first: int, last: int) -> int:
    code = 0
    for position in range(first, min(last, first + _CODE_BYTES)):
        code = code << 8 | _at(text, position) | _LOWER_CASE
    return code


@scanning_helper
def _clock(text: np.ndarray, start: int, delimiter: int, has_comma: bool) -> tuple[float, int, int]:
    """The seconds in `hh:mm:ss.fff`, whatever date stands around it, less any offset from UTC."""
    first, last, end = _bounds(text, start, delimiter)
    if has_comma and _at(text, end) == _COMMA:
        _, last, end = _bounds(text, end + 1, delimiter)
    colon = first
    while colon < last and _at(text, colon) != _COLON:
        colon += 1
    position = colon
    while position > max(first, colon - 2) and _ZERO <= _at(text, position - 1) < _COLON:
        position -= 1
    if colon >= last or position == colon:
        return np.nan, _EMPTY if first >= last else _TEXT, end
    seconds, mark = 0.0, _COMMA if has_comma or delimiter != _COMMA or _at(text, start) == _QUOTE else _POINT
    while True:
        part, position = _number(text, position, mark)
        seconds = seconds * 60 + part
        if _at(text, position) != _COLON:
            return seconds if position == last else _with_tail(text, position, last, seconds), _NUMBER, end
        position += 1


@scanning_helper
def _with_tail(text: np.ndarray, position: int, last: int, seconds: float) -> float:
    """Apply what follows a clock: AM or PM, then an offset such as +01:00."""
    while position < last and _at(text, position) == _SPACE:
        position += 1
    if position + 1 < last and _at(text, position + 1) | _LOWER_CASE == _M:
        half = _at(text, position) | _LOWER_CASE
        if (half == _A) | (half == _P):
            seconds = seconds % _HALF_DAY_S + _HALF_DAY_S * (half == _P)
    while position < last and not _is_sign(_at(text, position)):
        position += 1
    if position >= last:
        return seconds
    hours, _, end = _digits(text, position + 1, 0)
    if _at(text, end) == _COLON:
        minutes = _digits(text, end + 1, 0)[0]
    else:
        hours, minutes = divmod(hours, 100) if end - position > len("+00") else (hours, 0)
    return seconds + (3600 * hours + 60 * minutes) * (1 if _at(text, position) == _MINUS else -1)


@inline_helper
def _at(text: np.ndarray, position: int) -> int:
    """An unsigned position spares the check for a negative index."""
    return np.int64(text[np.uint64(position)])  # type: ignore[return-value]


@inline_helper
def _other_mark(delimiter: int) -> int:
    """What may stand for the decimal point."""
    return _POINT if delimiter == _COMMA else _COMMA


@inline_helper
def _ends_line(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@inline_helper
def _is_sign(byte: int) -> bool:
    return (byte == _MINUS) | (byte == _PLUS)


@inline_helper
def _is_padding(byte: int) -> bool:
    return (byte <= _SPACE) | (byte == _QUOTE)
