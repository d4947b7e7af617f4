"""The one chart style. A chart is data for plotly.js, which draws it in the reader's browser.

`x` is numbers, names, or `datetime64` on the clock that the reader should see; with the unit `D` it is whole
days. NaN is a gap. In a template, `{{ chart }}` shows a chart.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from nilm_models.reports.packing import pack

INK, BLUE, GREY, RED = "#1d2733", "#2563a8", "#8c96a3", "#b3362b"

# Tableau's colours without their greys, which stand for what has no name.
_PALETTE = (
    *("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2", "#b07aa1", "#9c755f", "#ff9da7", "#b6992d"),
    *("#a0cbe8", "#ffbe7d", "#8cd17d", "#d37295", "#499894", "#d4a6c8", "#d7b5a6"),
)
_GOLDEN_ANGLE = 137.5  # keeps any number of further hues apart
_MOST_POINTS = 10_000  # of a line: a year of hours, and still quick to draw on a phone
_MOST_SPANS = 3000  # of a timeline's row
_GAP_STEPS = 1.5  # a longer wait than this many steps means that a value is missing
_ROW_PX = 40  # a timeline's bar, with its name above it
_STRIP = {"ysizemode": "pixel", "yanchor": 1, "y0": 3, "y1": 9}

_FIGURE = Markup(
    '<figure class="chart" role="group" aria-label="{description}" data-chart="{data}">'
    '<figcaption>{y_title}</figcaption><div class="plot" style="height: {height}px"></div>'
    '<p class="x-title">{x_title}</p>{note}</figure>'
)
_THINNED = Markup('<p class="muted">To keep the page small, what lies close together is drawn as one.</p>')


def colour(index: int) -> str:
    """The colour of the series of that number, from 0."""
    return _PALETTE[index] if index < len(_PALETTE) else f"hsl({_GOLDEN_ANGLE * index % 360:.0f}, 55%, 50%)"


class Chart:
    """Layers over one x axis, which readers can zoom and read values from. All text is shown as text.

    `y_title` stands above the chart and gives the whole unit, as in "Energy (kWh a day)". `unit` follows
    each value that is read. `description` is for screen readers. `y_ticks` replaces the numbers on that axis.
    A `y_range` may run downwards. Without one, the axis reaches zero.
    """

    def __init__(
        self,
        y_title: str,
        x_title: str = "",
        *,
        unit: str = "",
        description: str = "",
        height: int = 260,
        y_range: tuple[float, float] | None = None,
        y_ticks: dict[float, str] | None = None,
    ) -> None:
        self._titles = {"y_title": y_title, "x_title": x_title, "description": description or y_title}
        self._height, self._thinned = height, False
        self._traces: list[dict[str, Any]] = []
        self._shapes: list[dict[str, Any]] = []
        self._labels: list[dict[str, Any]] = []
        self._rows = 0
        self._y_axis: dict[str, Any] = {"range": y_range} if y_range else {"rangemode": "tozero"}
        if y_ticks:
            self._y_axis |= {"tickvals": list(y_ticks), "ticktext": list(map(_literal, y_ticks.values()))}
        self._unit, self._x_kind = unit, "number"

    def line(
        self,
        x: ArrayLike,
        y: ArrayLike,
        name: str = "",
        colour: str = INK,
        *,
        step: Any = None,
        dashed: bool = False,
    ) -> None:
        """`step` is the usual distance between two `x`. The line breaks where they lie further apart."""
        x, y = np.asarray(x), np.asarray(y, float)
        if step is not None:
            waits = np.diff(x)
            breaks = np.flatnonzero((waits > _GAP_STEPS * step) | (waits < 0 * step)) + 1
            x, y = np.insert(x, breaks, x[breaks]), np.insert(y, breaks, np.nan)
        if len(y) > _MOST_POINTS:
            kept, self._thinned = _extremes(y), True
            x, y = x[kept], y[kept]
        style = {"color": colour, "width": 1.5, "dash": "dash" if dashed else "solid"}
        trace = self._add(x, y, name, colour, mode="lines", line=style)
        known = np.pad(np.isfinite(y), 1)
        alone = known[1:-1] & ~known[:-2] & ~known[2:]
        if alone.any():  # a line cannot show a value between two gaps
            trace |= {"mode": "lines+markers", "marker": {"color": colour, "size": (5 * alone).tolist()}}

    def bars(self, x: ArrayLike, y: ArrayLike, name: str = "", colour: str = BLUE) -> None:
        """The bars of several calls are stacked, with negative ones below the axis."""
        trace = self._add(x, y, name, colour, type="bar", marker={"color": colour})
        if self._x_kind == "day":
            trace["width"] = 0.9 * 86_400_000

    def points(
        self,
        x: ArrayLike,
        y: ArrayLike,
        name: str = "",
        colour: str = BLUE,
        *,
        size: ArrayLike = 9,
        symbol: str | Sequence[str] = "circle",
        texts: Sequence[str] | None = None,
    ) -> None:
        """`size` is in pixels, and `symbol` one of Plotly's. `texts` are read in place of the values."""
        marker = {
            "color": colour,
            "size": np.asarray(size).round(1).tolist(),
            "symbol": symbol,
            "line": {"width": 0},
        }
        self._add(x, y, name, colour, mode="markers", marker=marker, customdata=texts)

    def cells(
        self, x: ArrayLike, y: Sequence[str], kinds: ArrayLike, names: Sequence[str], colours: Sequence[str]
    ) -> None:
        """A grid with a row for each `y`, from the top. `kinds[row, column]` indexes `names`, or is NaN."""
        scale = [((at + edge) / len(colours), shade) for at, shade in enumerate(colours) for edge in (0, 1)]
        self._y_axis = {"type": "category", "autorange": "reversed", "showgrid": False, "nticks": 8}
        self._traces.append(
            {
                "type": "heatmap",
                "x": self._places(x),
                "y": list(map(_literal, y)),
                "z": np.ascontiguousarray(kinds, np.float32),
                "zmin": -0.5,
                "zmax": len(colours) - 0.5,
                "colorscale": scale,
                "showscale": False,
                "hoverongaps": False,
                "meta": {"names": names, "colours": colours},
            }
        )

    def timeline(self, starts: ArrayLike, stops: ArrayLike, name: str, colour: str = BLUE) -> None:
        """A row of its own under the chart, filled from each start to its stop."""
        order = np.argsort(starts)
        starts, stops = np.asarray(starts)[order], np.maximum.accumulate(np.asarray(stops)[order])
        pauses = (starts[1:] - stops[:-1]).astype(float)
        kept = np.sort(np.argsort(-pauses, kind="stable")[: min(_MOST_SPANS, np.count_nonzero(pauses > 0))])
        self._thinned |= len(kept) == _MOST_SPANS
        starts, stops = starts[np.append(0, kept + 1)], stops[np.append(kept, -1)]
        x = np.column_stack([starts, starts, stops, stops, starts, starts]).ravel()
        y = self._rows + np.tile([0.55, 0.9, 0.9, 0.55, 0.55, np.nan], len(starts))
        outline = {"color": colour, "width": 1}  # so that the shortest spell shows
        style = {"fill": "toself", "fillcolor": colour, "line": outline, "hoverinfo": "skip"}
        self._add(x, y, name, colour, mode="lines", yaxis="y2", **style)
        self._label(name, x=0, xref="paper", y=self._rows + 0.55, yref="y2", yanchor="bottom")
        self._rows += 1

    def mark(self, x: Any, text: str = "", colour: str = RED) -> None:
        """A dotted upright line."""
        (place,) = self._places([x])
        self._upright(place, place, type="line", line={"color": colour, "width": 1.5, "dash": "dot"})
        if text:
            self._label(text, x=place, y=1, yref="paper", yanchor="top", font={"color": colour})

    def shade(self, starts: ArrayLike, stops: ArrayLike, name: str, colour: str = "#e08b80") -> None:
        """Mark each start to its stop, as for a time with no data. A strip above the chart is no value."""
        kind = self._x_kind
        for start, stop in zip(self._places(starts), self._places(stops), strict=True):
            self._upright(start, stop, fillcolor=colour, line={"width": 0}, name=name, **_STRIP)
        self._x_kind = kind

    def __html__(self) -> Markup:
        data = {
            "traces": self._traces,
            "shapes": self._shapes,
            "annotations": self._labels,
            "yAxis": self._y_axis,
            "xKind": self._x_kind,
            "unit": self._unit,
            "rows": self._rows,
            "rowsShare": self._rows * _ROW_PX / self._height_px,
        }
        packed = pack(orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY).decode())
        note = _THINNED if self._thinned else ""
        return _FIGURE.format(data=Markup(packed), height=self._height_px, note=note, **self._titles)

    @property
    def _height_px(self) -> int:
        return self._height + self._rows * _ROW_PX

    def _add(self, x: ArrayLike, y: ArrayLike, name: str, colour: str, **style: Any) -> dict[str, Any]:
        meta = {"names": [name], "colours": [colour]}
        trace = {"x": self._places(x), "y": np.ascontiguousarray(y, np.float32), "meta": meta, **style}
        self._traces.append(trace)
        return trace

    def _places(self, x: ArrayLike) -> list[Any]:
        x = np.asarray(x)
        if x.dtype.kind == "M":
            self._x_kind = "day" if x.dtype == "M8[D]" else "time"
            return np.datetime_as_string(x, "D" if self._x_kind == "day" else "ms").tolist()
        if x.dtype.kind in "UO":
            self._x_kind = "name"
            return list(map(_literal, x.tolist()))
        return x.round(6).tolist()

    def _upright(self, start: Any, stop: Any, **style: Any) -> None:
        self._shapes.append({"x0": start, "x1": stop, "y0": 0, "y1": 1, "yref": "paper", **style})

    def _label(self, text: str, **place: Any) -> None:
        self._labels.append({"text": _literal(text), "showarrow": False, "xanchor": "left", **place})


@lru_cache(1024)  # each series of a chart repeats the names along its axis
def _literal(text: str) -> str:
    """Plotly reads some HTML, and `%{fields}`, in the text that it draws."""
    return str(escape(text)).replace("%", "&#37;")


def _extremes(y: np.ndarray) -> np.ndarray:
    """The places of the lowest value, the highest and a gap, in each of a bounded number of stretches."""
    width = -(-3 * len(y) // _MOST_POINTS)
    stretches = np.pad(y, (0, -len(y) % width), "edge").reshape(-1, width)
    gaps = np.isnan(stretches)
    low, high = np.where(gaps, np.inf, stretches).argmin(1), np.where(gaps, -np.inf, stretches).argmax(1)
    return np.unique(np.stack([low, high, gaps.argmax(1)]) + width * np.arange(len(stretches)))
