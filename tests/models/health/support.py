"""Mains in memory, measured as ingest measures it."""

import io
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import pyarrow as pa

from nilm_etl.batch.blocks import Failure, Measured, Share, analyse_share
from nilm_etl.batch.polarity import Polarity
from nilm_etl.simulation import mains_capture
from nilm_etl.sources import Recording, SourceOptions
from nilm_etl.sources.files import MemoryFile

RATE = 4000
NOON = datetime(2024, 3, 4, 12, tzinfo=UTC)
NIGHT = datetime(2024, 3, 4, 2, tzinfo=UTC)
DAY = timedelta(1)

_numbers = count()


def home(seconds=30, start=NOON, **options):
    """Volts and amps of a simulated home."""
    mains = mains_capture(seconds, start_time=start, sample_rate=RATE, **options)
    return mains.voltage, mains.current


def sines(*levels, seconds=10):
    """A stiff supply, and a pure sine of each complex power in turn: nothing but the power tells anything."""
    turn = np.exp(2j * np.pi * 50 * np.arange(len(levels) * seconds * RATE) / RATE)
    amps = np.repeat(np.conj(levels), seconds * RATE) / 230
    return np.sqrt(2) * (230 * turn).imag, np.sqrt(2) * (amps * turn).imag


def measure_recordings(recordings):
    tables = []
    for recording in recordings:
        for found in analyse_share(Share(recording), None, Polarity(), measure=True):
            assert not isinstance(found, Failure), found
            if isinstance(found, Measured):
                names = {"site": recording.site, "recording": recording.id}
                rows = found.rows
                for column, name in names.items():
                    rows = rows.append_column(column, pa.array([name] * len(rows), pa.string()))
                tables.append(rows)
    return pa.concat_tables(tables)


def measure(voltage, current, start=NOON, *, rate=RATE, site="h", **options):
    """The measurements of one file. Several phases are the rows of both arrays."""
    content, samples = io.BytesIO(), np.vstack([voltage, current])
    np.save(content, samples.T.astype(np.float32))
    file = MemoryFile(f"{next(_numbers):04d}.npy", content.tell(), "1", content.getvalue())
    columns = map(",".join, np.split(np.arange(len(samples)).astype(str), [len(np.atleast_2d(voltage))]))
    options = SourceOptions(rate, None, *columns, site=site, kind="mains", start_time=start, **options)
    return measure_recordings([Recording(file.path, file, options)])


def faults(checked):
    return checked.health["fault"].to_pylist()


def gains(checked):
    """For each row, its spans as (start_s, stop_s, gain), with None where nothing is booked."""
    return [
        [
            (round(it["start_s"]), round(it["stop_s"]), None if np.isnan(it["gain"]) else it["gain"])
            for it in row
        ]
        for row in checked.rows["verdicts"].to_pylist()
    ]
