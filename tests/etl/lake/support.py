"""Small archives, and what it means for two lakes to be equal."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import soundfile

from nilm_etl.lake import open_lake, verify
from nilm_etl.lake.ingestion.extraction import extract

RATE = 4000
NILM = Path(sys.executable).with_name("nilm")
ORDER = ["recording", "channel", "offset_s", "i_rms"]


def samples(amps, seconds):
    """50.02 Hz. `amps` is the RMS current, or a list of the levels that it steps through."""
    angle = 2 * np.pi * 50.02 * np.arange(round(seconds * RATE)) / RATE + 1
    level = np.atleast_1d(amps)[np.arange(angle.size) * np.size(amps) // angle.size]
    noise = np.random.default_rng(0).normal(0, 0.01, angle.size)
    return 325 * np.sin(angle) + 20 * noise, np.sqrt(2) * level * np.sin(angle - 0.3) + noise


class Archive:
    """A folder of WAV files and its manifest."""

    def __init__(self, folder):
        self.folder, self.rows = folder, {}

    def add(self, name, amps=1.0, seconds=0.5, **columns):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        voltage, current = samples(amps, seconds)
        soundfile.write(path, np.column_stack([voltage / 400, current / 40]), RATE, "FLOAT")
        self.rows[name] = {"path": name, "voltage_column": 0, "current_column": 1} | columns
        self._write_manifest()
        return self

    def add_broken(self, name):
        self.add(name)
        soundfile.write(self.folder / name, np.zeros((RATE, 2)), RATE)
        return self

    def remove(self, name):
        (self.folder / name).unlink()
        del self.rows[name]
        self._write_manifest()

    def _write_manifest(self):
        rows = [row | {"voltage_scale": 400, "current_scale": 40} for row in self.rows.values()]
        with open(self.folder / "manifest.csv", "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
            writer.writeheader()
            writer.writerows(rows)


def query(lake, sql):
    with duckdb.connect() as connection:
        connection.sql(f"create view cycles as from '{lake}/features/**/*.parquet'")
        return connection.sql(sql).fetchall()


def contents(lake):
    """Features, images and waves, in an order that does not depend on the files."""
    opened = open_lake(lake)
    features = opened.features().compute().sort_values(ORDER)
    rows = features.index.to_numpy()
    features = features.drop(columns=["source", "recording_key"]).reset_index(drop=True)
    return features, opened.images().compute()[rows], opened.cycles().compute()[rows]


def assert_holds(lake, expected):
    features, images, waves = contents(lake)
    pd.testing.assert_frame_equal(features, expected[0], check_exact=True)
    np.testing.assert_array_equal(images, expected[1])
    np.testing.assert_array_equal(waves, expected[2])
    assert verify(lake).problems == []


def start(*arguments, **options):
    return subprocess.Popen(
        [*map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def extract_or_crash(*arguments):
    if any(share.recording.id == "crash.wav" for share in arguments[-1].shares):
        os._exit(1)
    return extract(*arguments)
