"""Tells a file of meter readings from one of waveforms, so that its refusal names the right command."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import CLOCK, match_stamp, unix_unit
from nilm_etl.parsing.tables import find_delimiter, split
from nilm_etl.sources.columns import Column, role_of

_POWER_OR_ENERGY = re.compile(r"(?i)(?<![a-z])([km]?wh?|watts?|power|energy|usage|consumption)(?![a-z])")
_PROBED_ROWS = 50
_ROWS_A_STAMP = 10  # readings may have a row for each of a few meters; a waveform has thousands a second


class _MayHoldReadings(Protocol):
    def holds_readings(self) -> bool: ...


class HoldsReadings(InputError):
    """No option makes waveforms of such a file."""


def refusal() -> HoldsReadings:
    return HoldsReadings(
        "the file holds low-rate readings, not waveforms sampled thousands of times a second; "
        "give it to `nilm patterns`, or to `nilm readings` for appliances"
    )


@contextmanager
def pointed_out(table: _MayHoldReadings) -> Iterator[None]:
    """Advice on columns and rates would not help with such a file."""
    try:
        yield
    except InputError:
        if table.holds_readings():
            raise refusal() from None
        raise


def name_only_power(columns: Sequence[Column]) -> bool:
    has_signal = any(role_of(column) in ("voltage", "current") for column in columns)
    return not has_signal and any(_POWER_OR_ENERGY.search(f"{it.name} {it.unit}") for it in columns)


def has_slow_stamps(lines: Sequence[str]) -> bool:
    """Whether the later of these lines are each stamped with another whole second."""
    probes = [line[:1000] for line in lines[len(lines) // 2 :] if line.strip()][:_PROBED_ROWS]
    delimiter = find_delimiter(probes)
    stamps = {_stamp(split(line, delimiter)) for line in probes} - {""}
    return len(stamps) > max(len(probes) / _ROWS_A_STAMP, 2)


def _stamp(cells: Sequence[str]) -> str:
    times = [cell for cell in cells if match_stamp(cell) or (":" in cell and re.match(CLOCK, cell))]
    if whole := re.fullmatch(r"([0-9]{9,10})(\.0+|000)?", next(iter(cells), "")):
        times += [whole[1]] if unix_unit(float(whole[1])) else []
    return re.sub(r"(?<=:\d\d)[.,]\d+", "", " ".join(times))
