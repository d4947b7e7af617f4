"""Exports that overlap count their energy once and lose none, in one run or in several."""

import numpy as np
import pandas as pd
import pytest

from nilm_models.patterns import track_patterns

TIMES = pd.date_range("2024-01-13", periods=12 * 96, freq="15min", name="Time")
USE = pd.DataFrame(
    np.random.default_rng(5).uniform(0.1, 1, (len(TIMES), 2)).round(3), TIMES, ["Lights (kWh)", "Pump (kWh)"]
)


def days(first, stop, interval="15min"):
    return USE.iloc[96 * first : 96 * stop].resample(interval).sum()


def energy(folder, exports, *, at_once):
    paths = [folder / f"{number}.csv" for number in range(len(exports))]
    for path, export in zip(paths, exports, strict=True):
        export.to_csv(path)
    for files in [paths] if at_once else paths:
        track_patterns(files, folder / "out", state=folder / "state", meter="home")
    return pd.read_parquet(folder / "out/ranking.parquet")["energy_kwh"].item()


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize(
    "exports",
    [
        [days(0, 8), days(5, 12).rename(columns={"Pump (kWh)": "Pool pump (kWh)"})],
        [days(0, 8), (days(5, 12) * 1000).set_axis(["Lights (Wh)", "Pump (Wh)"], axis=1)],
        [days(0, 9), days(6, 12, "h")],
        [days(0, 5), days(3, 12, "h")],
        [days(0, 5, "h"), days(3, 12)],
        [days(0, 12), days(3, 9, "D")],
    ],
    ids=["renamed", "in Wh", "then hourly", "then mostly hourly", "hourly first", "daily sums"],
)
def test_overlapping_exports_give_the_true_total(tmp_path, exports, at_once):
    assert energy(tmp_path, exports, at_once=at_once) == pytest.approx(USE.sum().sum())


def test_a_coarser_correction_replaces_the_finer_readings(tmp_path):
    total = energy(tmp_path, [USE, days(4, 8, "h") * 2], at_once=False)
    assert total == pytest.approx(USE.sum().sum() + days(4, 8).sum().sum())


@pytest.mark.parametrize("rows", [slice(200, 201), slice(200, 1000, 100)], ids=["one", "scattered"])
def test_a_few_corrections_leave_the_readings_between_them(tmp_path, rows):
    total = energy(tmp_path, [USE, USE.iloc[rows] * 3], at_once=False)
    assert total == pytest.approx(USE.sum().sum() + 2 * USE.iloc[rows].sum().sum())


def test_coarser_readings_of_one_load_leave_the_others(tmp_path):
    total = energy(tmp_path, [USE, days(0, 12, "h")[["Pump (kWh)"]]], at_once=False)
    assert total == pytest.approx(USE.sum().sum())
