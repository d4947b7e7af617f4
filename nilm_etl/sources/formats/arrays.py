"""Files of named arrays. Each is a column, or several if it has two dimensions or named fields."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nilm_etl.core.errors import InputError
from nilm_etl.sources import limits
from nilm_etl.sources.columns import Column
from nilm_etl.sources.formats.settings import UNITS, as_number, rate_among
from nilm_etl.sources.formats.table import Table, common_length, common_rate
from nilm_etl.sources.selection import Selection

Attributes = Mapping[str, Any]


class Variable(NamedTuple):
    path: str  # the groups above it and its name, joined by slashes
    values: Any  # a NumPy array, or what can be sliced like one
    attributes: Attributes

    @property
    def group(self) -> str:
        return self.path.rpartition("/")[0]


class _Strip(NamedTuple):
    variable: Variable
    part: str | int | None = None  # a field's name, or a place along the shorter side

    def read(self, rows: slice) -> np.ndarray:
        values = self.variable.values
        if not isinstance(self.part, int):
            return values[rows] if self.part is None else values[rows][self.part]
        return values[rows, self.part] if values.shape[0] >= values.shape[1] else values[self.part, rows]


class ArrayTable(Table):
    """`groups` has each group's attributes and single values by its path, which is empty for the file."""

    def __init__(self, variables: Sequence[Variable], groups: Mapping[str, Attributes]) -> None:
        self._groups = groups
        sizes = Counter(variable.group for variable in variables)
        found: list[tuple[Column, _Strip]] = []
        for variable in variables:
            # A group's unit and scale are those of its array if it has only one.
            group = groups.get(variable.group, {}) if sizes[variable.group] == 1 else {}
            found += _columns_of(variable, {**group, **variable.attributes})
        self.columns = tuple(column for column, _ in found)
        self._strips = [strip for _, strip in found]
        self.voltage_leads = len({strip.variable.path for strip in self._strips}) == 1 and all(
            isinstance(strip.part, int) for strip in self._strips
        )

    def select(self, selection: Selection) -> None:
        super().select(selection)
        self.row_count = common_length([max(it.variable.values.shape) for it in self._strips], selection)
        self.sample_rate = common_rate([self._rate(self._strips[it].variable) for it in selection.signals])

    def read(self, columns: Sequence[int], start: int, stop: int) -> list[np.ndarray]:
        return [self._strips[column].read(slice(start, stop)) for column in columns]

    def _rate(self, variable: Variable) -> float | None:
        """The nearest statement counts."""
        places = [variable.attributes, self._groups.get(variable.group, {}), self._groups.get("", {})]
        return next(filter(None, map(rate_among, places)), None) or rate_among(
            ChainMap(*map(dict, self._groups.values()))
        )


def _columns_of(variable: Variable, attributes: Attributes) -> Iterator[tuple[Column, _Strip]]:
    name, values = variable.path, variable.values
    column = Column(name, _unit(attributes), _factor(variable, attributes))
    if values.dtype.names:
        for field in values.dtype.names if values.ndim == 1 else ():
            if values.dtype[field].kind in "iuf":
                yield Column(f"{name}/{field}"), _Strip(variable, field)
    elif values.ndim == 1:
        yield column, _Strip(variable)
    elif values.ndim == 2 and (width := min(values.shape)) <= 2 * limits.CHANNELS:
        for index in range(width):
            yield column._replace(name=f"{name} {index + 1}" if width > 1 else name), _Strip(variable, index)


def _unit(attributes: Attributes) -> str:
    texts = (text for name in attributes if UNITS.fullmatch(name) for text in np.ravel(attributes[name]))
    text = next(texts, "")
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


def _factor(variable: Variable, attributes: Attributes) -> float:
    """An oscilloscope states its converter's step beside volts too, so that applies only to integers."""
    names = ["calibration_factor", "scale_factor", *(["YInc"] if variable.values.dtype.kind in "iu" else [])]
    name = next((it for it in names if it in attributes), None)
    factor = 1.0 if name is None else as_number(attributes[name])
    if not np.isfinite(factor):
        raise InputError(f"the {name} of {variable.path} is not a number")
    return factor
