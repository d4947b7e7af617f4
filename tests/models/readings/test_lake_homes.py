import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage
from nilm_etl.homes import read_homes
from nilm_etl.lake import site_tables
from nilm_etl.simulation import mains_capture
from nilm_models import erase, train_readings
from nilm_models.disaggregation.tables import LAKE_COLUMNS
from nilm_models.readings import lake_homes, training
from tests.models.disaggregation.test_lake import RATE, night
from tests.models.readings.made_up import made_up_home, write_csv

# Each minute's watts, and how it differs from a whole and trusted minute of a waveform sensor.
MINUTES = [
    ({"Kettle": 2400, "Fridge": 100}, {}),
    ({"unknown": 10}, {}),
    ({"unknown": 90}, {}),  # could be the fridge
    ({"load 3": 2000, "generation": -500}, {}),  # could be either
    ({"Kettle": 2400}, {"trusted": False}),
    ({"Kettle": 2400}, {"recorded_s": 30}),
    ({"Kettle": 2400}, {"reading_interval_s": 60}),
]


@pytest.fixture
def lake(tmp_path):
    house, lake = mains_capture(2, sample_rate=RATE, uses=[]), tmp_path / "lake"
    night(lake, [("a", "home-1", 0, (house.voltage, house.current))])
    with pytest.raises(InputError, match="with --model"):
        lake_homes(lake)
    usual = {"site": "home-1", "trusted": True, "recorded_s": 60}
    rows = [
        usual
        | {"time": pd.Timestamp(f"2024-02-01 00:0{at}Z"), "appliance": name, "energy_wh": watts / 60}
        | odd
        for at, (parts, odd) in enumerate(MINUTES)
        for name, watts in (parts | {"always_on": 50}).items()
    ]
    site_tables.replace_span(
        Storage.at(lake), "energy", "home-1", pa.Table.from_pylist(rows, pa.schema(LAKE_COLUMNS["energy"]))
    )
    return lake


def test_only_sound_minutes_teach_and_unnamed_energy_proves_nothing(lake):
    [home] = lake_homes(lake)
    np.testing.assert_allclose(home.mains_w, [2550, 60, 140, 1550])
    assert list(home.appliances_w) == ["Kettle", "Fridge"]
    np.testing.assert_allclose(home.appliances_w["Kettle"], [2400, 0, 0, np.nan])
    np.testing.assert_allclose(home.appliances_w["Fridge"], [100, 0, np.nan, np.nan])


def test_erase_names_a_model_that_learned_from_the_lake(lake, tmp_path, readings_model, monkeypatch):
    """The shared model stands for the fit. It learned from a home-1 too."""
    monkeypatch.setattr(training, "fit_models", lambda *_: [readings_model])
    homes = lake_homes(lake, read_homes(write_csv(made_up_home(7, days=1), tmp_path)))
    assert list(homes.readers) == ["home-1", "home-7"]
    train_readings(homes, tmp_path / "model", intervals=["1min"])
    assert [model.version for model in erase(lake, "home-1").models] == [readings_model.version]
