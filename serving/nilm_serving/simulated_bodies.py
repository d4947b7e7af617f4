"""Simulated request bodies: for the page, the OpenAPI description, a first curl, and the warm-up."""

import io
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from nilm_etl import simulation
from nilm_etl.signal import analyse
from nilm_models.model import Model
from nilm_serving.decoding.captures import BINARY, JSON
from nilm_serving.decoding.tables import ARROW_FILE, ARROW_STREAM, PARQUET, write_table

SAMPLE_RATE = 6400
MAINS_SAMPLE_RATE = 2000  # keeps the body short enough to stand in the OpenAPI description
APPLIANCES = {label.lower().replace(" ", "-"): label for label in simulation.APPLIANCES}
TABLE_ENDINGS = {PARQUET: "parquet", ARROW_STREAM: "arrows", ARROW_FILE: "arrow"}
# The home of the page's live view. All is off at both ends, so that it can be played round and round.
HOME_SECONDS = 90
HOME_USES = (
    ("Kettle", 4, 16),
    ("Fridge", 10, 58),
    ("Incandescent lamp", 22, 76),
    ("Microwave", 29, 43),
    ("Hair dryer", 49, 64),
    ("Vacuum cleaner", 70, 83),
)

_SITE = 1000  # far from the sites of a simulated archive, so no model has seen these units


class SimulatedBody(NamedTuple):
    media_type: str
    content: bytes


def bodies_for(model: Model) -> dict[str, SimulatedBody]:
    """By the name under `/examples/`. They use a supply that the model knows, or it would trust none."""
    return _bodies(*_known_supply(model))


def home_for(model: Model) -> SimulatedBody:
    """The mains of `HOME_USES`, in the binary form. It is large, so it is made when first asked for."""
    return _home(*_known_supply(model))


def _known_supply(model: Model) -> tuple[float, float]:
    supply = model.description.decider.supplies[0]
    return round((supply.lowest_v + supply.highest_v) / 2), supply.frequency_hz


@cache
def _home(volts: float, hertz: float) -> SimulatedBody:
    mains = simulation.mains_capture(
        HOME_SECONDS, uses=HOME_USES, sample_rate=SAMPLE_RATE, mains_voltage=volts, mains_frequency=hertz
    )
    # Whole cycles, so that the end joins the start.
    rising = np.flatnonzero((mains.voltage[:-1] < 0) & (mains.voltage[1:] >= 0))
    return SimulatedBody(BINARY, _pairs(mains)[rising[0] : rising[-1]].astype("<f4").tobytes())


@cache
def _bodies(volts: float, hertz: float) -> dict[str, SimulatedBody]:
    grid: dict[str, Any] = {"mains_voltage": volts, "mains_frequency": hertz}
    captures = {
        name: simulation.capture(label, site=_SITE, seconds=0.2, sample_rate=SAMPLE_RATE, **grid)
        for name, label in APPLIANCES.items()
    }
    mains = simulation.mains_capture(4, uses=[("Kettle", 1.3, 2.7)], sample_rate=MAINS_SAMPLE_RATE, **grid)
    tables = {"captures": _capture_table(captures), "cycles": _cycle_table(captures)}
    return {
        **{name: _as_json(capture) for name, capture in {**captures, "mains": mains}.items()},
        "kettle.f32": _as_binary(captures["kettle"]),
        "mains.f32": _as_binary(mains),
        "kettle.csv": _as_csv(captures["kettle"]),
        **{
            f"{name}.{ending}": SimulatedBody(media_type, write_table(table, media_type))
            for name, table in tables.items()
            for media_type, ending in TABLE_ENDINGS.items()
        },
    }


def _pairs(capture: Any) -> np.ndarray:
    return np.column_stack([capture.voltage, capture.current])


def _as_json(capture: Any) -> SimulatedBody:
    body = {
        "sample_rate": capture.sample_rate,
        "voltage": capture.voltage.round(1),
        "current": capture.current.round(4),
    }
    return SimulatedBody(JSON, orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY))


def _as_binary(capture: Any) -> SimulatedBody:
    return SimulatedBody(BINARY, _pairs(capture).astype("<f4").tobytes())


def _as_csv(capture: Any) -> SimulatedBody:
    text = io.BytesIO()
    times = np.arange(len(capture.voltage)) / capture.sample_rate
    np.savetxt(text, np.c_[times, _pairs(capture)], "%.8g", ",", header="time,voltage,current", comments="")
    return SimulatedBody("text/csv", text.getvalue())


def _capture_table(captures: dict[str, Any]) -> pa.Table:
    return pa.Table.from_pylist(
        [
            {
                "recording": name,
                "sample_rate": each.sample_rate,
                "voltage": each.voltage,
                "current": each.current,
            }
            for name, each in captures.items()
        ]
    )


def _cycle_table(captures: dict[str, Any]) -> pa.Table:
    rows = []
    for name, capture in captures.items():
        cycles = analyse(capture.voltage, capture.current, capture.sample_rate)
        rows += [
            {
                "recording": name,
                "channel": "1",
                "frequency_hz": hz,
                "stretch_start_s": start,
                "cycle": wave.ravel(),
            }
            for hz, start, wave in zip(
                cycles["frequency_hz"], cycles.stretch_start_s, cycles.waves, strict=True
            )
        ]
    return pa.Table.from_pylist(rows)
