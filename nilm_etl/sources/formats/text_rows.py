"""The kernel that turns rows of text into samples.

Parsing is most of what ingesting CSV costs, and instruments write rows that table readers refuse:
ragged, with clock times, or with a decimal comma between commas.
"""

import numpy as np

from nilm_etl.jit import exact_kernel

# What a field is for, beside the number of its row in the output.
UNUSED, TIME = -1, -2
# What a field held.
_EMPTY, _NUMBER, _TEXT = 0, 1, 2
NO_LINE = -1

_LF, _CR, _TAB, _SPACE, _QUOTE, _HASH = b'\n\r\t "#'
_PLUS, _COMMA, _MINUS, _POINT, _ZERO, _COLON, _E = b"+,-.0:e"
_POWERS_OF_TEN = 10.0 ** np.arange(309)
_EXACT_DIGITS = 18
_LOWER_CASE = 0x20
_ONE = np.uint64(1)  # unsigned positions spare the check for a negative index

MISSING_WORDS = ("nan", "-nan", "+nan", "na", "n/a", "#n/a", "null", "none", "inf", "-inf", "+inf", "-", "?")
_MISSING_CODES = np.array([int.from_bytes(word.encode()) for word in MISSING_WORDS])

# People leave a few rows of bare delimiters as spacing; pandas writes a dropout as many.
_SPACING_ROWS = 3


@exact_kernel
def count_line_ends(text: np.ndarray) -> int:
    count = 0
    for position in range(len(text)):
        count += (text[position] == _LF) | (text[position] == _CR)
    return count


@exact_kernel
def parse_rows(
    text: np.ndarray,
    uses: np.ndarray,
    delimiter: int,
    clock_field: int,
    clock_has_comma: bool,
    is_last_block: bool,
    signals: np.ndarray,
    times: np.ndarray,
) -> tuple[int, int, bool]:
    """Fill `signals` and `times` from text that ends in a line feed.

    Returns the count of rows, the position of the first line that is no row of samples (or NO_LINE), and
    whether samples follow that line. If none do, it began a footer.
    """
    position, end = np.uint64(0), np.uint64(len(text))
    row, bare_rows, odd_line = 0, 0, NO_LINE
    has_time = len(times) > 0
    while position < end:
        line = position
        if _ends_line(text[position]):
            position += _ONE
            continue
        field, wanted, numbers, others, texts = 0, 0, 0, 0, 0
        while True:
            use = uses[field] if field < len(uses) else UNUSED
            if field == clock_field:
                value, held, position = _clock(text, position, delimiter, clock_has_comma)
            else:
                value, held, position = _field(text, position, delimiter)
            if use >= 0:
                signals[use, row] = value
                wanted += 1
                numbers += held == _NUMBER
                texts += held == _TEXT
            elif use == TIME:
                times[row] = value
                texts += held == _TEXT
            elif held != _EMPTY:
                others += 1
                texts += field >= len(uses)
            if text[position] != delimiter:
                break
            position += _ONE
            field += 1
        position += _ONE
        if text[line] == _HASH and (texts or not numbers):
            continue
        if texts or (wanted < len(signals) and (numbers or (others and not has_time))):
            odd_line = np.int64(line) if odd_line == NO_LINE else odd_line
        elif numbers or (others and not has_time):
            if odd_line != NO_LINE:
                return row, odd_line, True
            if bare_rows:
                row = _insert_dropout(signals, row, bare_rows) + 1
                bare_rows = 0
            else:
                row += 1
        elif not has_time and wanted == len(signals):  # with times, a dropout shows as a gap
            bare_rows += 1
    if not is_last_block:
        row = _insert_dropout(signals, row, bare_rows)
    return row, odd_line, False


@exact_kernel
def _insert_dropout(signals: np.ndarray, row: int, count: int) -> int:
    """Put missing samples before this row, and return its new place."""
    if count <= _SPACING_ROWS:
        return row
    for signal in range(len(signals)):
        signals[signal, row + count] = signals[signal, row]
        for missing in range(row, row + count):
            signals[signal, missing] = np.nan
    return row + count


@exact_kernel
def _ends_line(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@exact_kernel
def _field(text: np.ndarray, start: np.uint64, delimiter: int) -> tuple[float, int, np.uint64]:
    """A field's value, what it held and where it ends. Plain decimals take the short way."""
    negative = text[start] == _MINUS
    first = start + np.uint64(negative)
    digits, position = _digits(text, first, np.uint64(0))
    count, decimals = position - first, np.uint64(0)
    if text[position] == _POINT:
        fraction = position + _ONE
        digits, position = _digits(text, fraction, digits)
        decimals = position - fraction
    is_over = (text[position] == delimiter) | _ends_line(text[position])
    if is_over and count + decimals - _ONE < np.uint64(_EXACT_DIGITS):
        value = np.int64(digits) / _POWERS_OF_TEN[decimals]
        return -value if negative else value, _NUMBER, position
    return _any_field(text, start, delimiter)


@exact_kernel
def _digits(text: np.ndarray, position: np.uint64, value: np.uint64) -> tuple[np.uint64, np.uint64]:
    while _ZERO <= text[position] < _COLON:
        value = value * np.uint64(10) + np.uint64(text[position] - _ZERO)
        position += _ONE
    return value, position


@exact_kernel
def _any_field(text: np.ndarray, start: np.uint64, delimiter: int) -> tuple[float, int, np.uint64]:
    first, last, end = _bounds(text, np.int64(start), delimiter)
    if first == last:
        return np.nan, _EMPTY, np.uint64(end)
    value, position = _number(text, first, last)
    if position == last:
        return value, _NUMBER, np.uint64(end)
    return np.nan, _NUMBER if _means_missing(text, first, last) else _TEXT, np.uint64(end)


@exact_kernel
def _bounds(text: np.ndarray, first: int, delimiter: int) -> tuple[int, int, int]:
    """Where a field's content starts and stops, inside spaces and quotes, and where the field ends."""
    while text[first] == _SPACE or (text[first] == _TAB and delimiter != _TAB):
        first += 1
    end, is_quoted = first, False
    while not _ends_line(text[end]) and (is_quoted or text[end] != delimiter):
        is_quoted ^= text[end] == _QUOTE
        end += 1
    last = end
    while first < last and (text[last - 1] <= _SPACE or text[last - 1] == _QUOTE):
        last -= 1
    while first < last and (text[first] == _SPACE or text[first] == _QUOTE):
        first += 1
    return first, last, end


@exact_kernel
def _number(text: np.ndarray, first: int, last: int) -> tuple[float, int]:
    """The number at `first`, with either decimal mark, and where it ends; -1 when there is none."""
    position = first + (text[first] == _MINUS or text[first] == _PLUS)
    digits, count, exponent, has_mark = 0, 0, 0, False
    while position < last:
        digit = np.int64(text[position]) - _ZERO
        if 0 <= digit <= 9:
            count += 1
            if digits < 10 ** (_EXACT_DIGITS - 1):
                digits = digits * 10 + digit
                exponent -= has_mark
            else:
                exponent += not has_mark
        elif not has_mark and (text[position] == _POINT or text[position] == _COMMA):
            has_mark = True
        else:
            break
        position += 1
    if count and position + 1 < last and text[position] | _LOWER_CASE == _E:
        sign = text[position + 1]
        power_start = np.uint64(position + 1 + (sign == _MINUS or sign == _PLUS))
        power, power_end = _digits(text, power_start, np.uint64(0))
        if power_start < power_end <= power_start + np.uint64(4):
            exponent += -np.int64(power) if sign == _MINUS else np.int64(power)
            position = np.int64(power_end)
    power_of_ten = _POWERS_OF_TEN[min(abs(exponent), len(_POWERS_OF_TEN) - 1)]
    value = digits / power_of_ten if exponent < 0 else digits * power_of_ten
    return -value if text[first] == _MINUS else value, position if count else -1


@exact_kernel
def _means_missing(text: np.ndarray, first: int, last: int) -> bool:
    code = 0
    for position in range(first, min(last, first + 7)):
        code = code << 8 | text[position] | _LOWER_CASE
    found = False
    for known in _MISSING_CODES:
        found |= code == known
    return found


@exact_kernel
def _clock(
    text: np.ndarray, start: np.uint64, delimiter: int, has_comma: bool
) -> tuple[float, int, np.uint64]:
    """The seconds in `hh:mm:ss.fff`, whatever date or zone stands around it."""
    first, last, end = _bounds(text, np.int64(start), delimiter)
    if has_comma and text[end] == _COMMA:
        _, last, end = _bounds(text, end + 1, delimiter)
    colon = first
    while colon < last and text[colon] != _COLON:
        colon += 1
    position = colon
    while position > max(first, colon - 2) and _ZERO <= text[position - 1] < _COLON:
        position -= 1
    if colon >= last or position == colon:
        return np.nan, _EMPTY if first >= last else _TEXT, np.uint64(end)
    seconds = 0.0
    while True:
        part, position = _number(text, position, last)
        seconds = seconds * 60 + part
        if position < 0 or position >= last or text[position] != _COLON:
            return seconds, _TEXT if position < 0 else _NUMBER, np.uint64(end)
        position += 1
