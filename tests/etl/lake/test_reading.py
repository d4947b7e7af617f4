import re
import shutil
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
import soundfile
import zarr

from nilm_etl.core.errors import InputError
from nilm_etl.lake import COLUMNS, ingest, open_lake, verify
from nilm_etl.lake.columns import SCHEMA
from nilm_etl.signal import Flag
from tests.etl.lake.support import RATE, Archive, assert_holds, contents, query

MANUAL = (Path(__file__).parents[3] / "docs" / "lake.md").read_text()
SITES = ["007", "", "a/b=c", "Köln 東京", "7"]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Several files, some with nothing but nulls in a column, under a name that looks like a glob."""
    folder = tmp_path_factory.mktemp("mixed")
    archive = Archive(folder / "archive")
    for number, site in enumerate(SITES):
        dated = {"start_time": f"2024-0{number}-01T12:00:00Z", "label": "Fan"} if number % 2 else {}
        archive.add(f"{number}.wav", 1 + number, site=site, kind="mains" if number == 3 else "", **dated)
        ingest(archive.folder, folder / "lake")
    ingest(archive.add("reversed.wav", -2).add_broken("dead.wav").folder, folder / "lake")
    return folder / "lake"


READERS = {
    "duckdb": lambda folder: duckdb.sql(f"from '{folder}/**/*.parquet'").to_arrow_table().to_pandas(),
    "pandas": pd.read_parquet,
    "polars glob": lambda folder: pl.read_parquet(f"{folder}/**/*.parquet").to_pandas(),
    "polars folder": lambda folder: pl.read_parquet(folder).to_pandas(),
    "dask glob": lambda folder: dd.read_parquet(f"{folder}/**/*.parquet").compute(),
    "dask folder": lambda folder: dd.read_parquet(folder).compute(),
    "one by one": lambda folder: pd.concat(map(pd.read_parquet, folder.rglob("*.parquet"))),
}


@pytest.mark.parametrize("reader", READERS)
def test_features_read_as_they_stand(mixed, reader):
    frame = READERS[reader](mixed / "features").sort_values(["recording", "offset_s"])
    assert set(SCHEMA.names) <= set(frame.columns)
    assert frame["site"].fillna("").tolist()[::10] == [*SITES, ""]
    assert frame["time"].notna().sum() == 20
    np.testing.assert_allclose(frame["i_rms"].to_numpy(float)[::10], [1, 2, 3, 4, 5, 2], rtol=0.01)


def test_every_file_has_the_declared_schema(mixed):
    assert {pq.read_schema(path).equals(SCHEMA) for path in mixed.glob("features/**/*.parquet")} == {True}


def test_the_index_finds_a_rows_image_and_wave(mixed):
    lake = open_lake(mixed)
    features = lake.features()
    chosen = features[features["site"] == "7"][["i_rms"]].compute()
    waves = lake.cycles()[chosen.index.to_numpy()].compute()
    np.testing.assert_allclose(waves[:, 1].std(axis=1), chosen["i_rms"], rtol=1e-3)
    assert lake.images().shape == (len(features), 32, 32) == (60, 32, 32)


def test_zarr_reads_the_arrays_beside_each_file(mixed):
    for path in mixed.glob("features/**/*.parquet"):
        group = zarr.open_group(mixed / "arrays" / f"{path.stem}.zarr", mode="r")
        np.testing.assert_allclose(
            group["cycles"][:, 1].std(axis=1), pd.read_parquet(path)["i_rms"], rtol=1e-3
        )


def test_stretches_carry_flags_and_missing_values(mixed):
    rows = {
        recording: (label, site, flags)
        for batch in open_lake(mixed).stretches()
        for recording, label, site, flags in zip(
            batch.recording, batch.label, batch.site, batch.flags, strict=True
        )
    }
    assert rows["1.wav"] == ("Fan", None, 0)
    assert rows["reversed.wav"] == (None, None, Flag.REVERSED_PROBE)


def test_stretches_need_no_dask(mixed):
    script = (
        f"import sys, nilm_etl.lake as l; list(l.open_lake({str(mixed)!r}).stretches()); print(*sys.modules)"
    )
    assert "dask" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_missing_samples_become_nulls_that_averages_skip(archive, lake):
    path = archive.add("a.wav", 2, seconds=2).folder / "a.wav"
    data = soundfile.read(path)[0]
    data[RATE : RATE + 100, 1] = np.nan
    soundfile.write(path, data, RATE, "FLOAT")
    ingest(archive.folder, lake, cycles="all")
    assert query(lake, "select round(avg(i_rms), 1), bool_or(dropout and i_rms is null) from cycles") == [
        (2, True)
    ]
    assert verify(lake)


def test_an_open_lake_stays_as_it_was_through_an_ingest(archive, lake):
    ingest(archive.add("a.wav", 1).add("b.wav", 1).folder, lake)
    opened = open_lake(lake)
    ingest(archive.add("a.wav", 5).folder, lake)
    assert opened.features()["i_rms"].max().compute() == pytest.approx(1, rel=0.01)
    assert opened.cycles()[:, 1].std().compute() == pytest.approx(1, rel=0.01)
    ingest(archive.folder, lake)
    with pytest.raises(InputError, match="open the lake again"):
        opened.images().compute()


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "features deleted": ("features/**/*.parquet", Path.unlink),
    "features altered": ("features/**/*.parquet", flip_a_byte),
    "features cut": ("features/**/*.parquet", lambda path: path.write_bytes(path.read_bytes()[:100])),
    "images deleted": ("arrays/*/images/c.0.0.0", Path.unlink),
    "images emptied": ("arrays/*/images/c.0.0.0", lambda path: path.write_bytes(b"")),
    "images redrawn": ("arrays/*/images", lambda path: zarr.open_array(path).__setitem__(3, 0)),
    "cycles altered": ("arrays/*/cycles/c.0.0.0", flip_a_byte),
    "cycles shortened": ("arrays/*/cycles", lambda path: zarr.open_array(path).resize((4, 2, 128))),
    "arrays deleted": ("arrays/*", shutil.rmtree),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_verify_finds_damage_and_a_repair_mends_it(archive, lake, damage):
    ingest(archive.add("a.wav").folder, lake)
    ingest(archive.add("b.wav", 2).folder, lake)
    expected = contents(lake)
    pattern, harm = DAMAGE[damage]
    harm(min(lake.glob(pattern)))
    assert open_lake(lake).parts[0].name in verify(lake).problems[0]
    repaired, loses_rows = verify(lake, repair=True), not damage.startswith(("images", "cycles short"))
    assert repaired.ok and (repaired.incomplete, repaired.cycles) == ((1, 10) if loses_rows else (0, 20))
    assert bool(list(lake.glob("damaged/*/0*"))) == loses_rows
    assert ingest(archive.folder, lake).changed == loses_rows
    assert_holds(lake, expected)


def test_verify_names_a_stray_file_and_a_lost_ledger_deletes_nothing(nilm_here, archive, lake):
    ingest(archive.add("a.wav").folder, lake)
    shutil.copy(next(lake.glob("features/**/*.parquet")), lake / "features" / "copy.parquet")
    assert "copy.parquet is not one of" in nilm_here("verify", "--lake", lake, status=2).stderr
    shutil.rmtree(lake / "ledger")
    with pytest.raises(InputError, match=r"ledger .* is missing"):
        ingest(archive.folder, lake)
    assert len(list(lake.glob("arrays/*"))) == 1
    with pytest.raises(InputError, match="no lake at"):
        verify(archive.folder)


def test_the_manual_lists_every_column():
    for column in COLUMNS:
        if not re.match(r"i_h([2-9]|1\d)_", column.name):
            assert f"| `{column.name}` | {column.unit} | {column.meaning} |" in MANUAL
    assert f"`{[column.name for column in COLUMNS if column.name.startswith('i_h')][-1]}`" in MANUAL


def test_the_manuals_examples_run(mixed, monkeypatch):
    monkeypatch.chdir(mixed.parent)
    examples = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    assert len(examples) >= 4
    for example in examples:
        assert duckdb.sql(example).fetchall(), example
    names = {}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], names)
    assert names["images"].shape == (20, 32, 32)
