from dataclasses import replace

import numpy as np
import pytest

from nilm_etl import Compute
from nilm_models import load_readings_model, train_readings
from tests.models.readings.made_up import made_up_home, metering


@pytest.fixture(scope="session")
def readings_training(tmp_path_factory):
    """Homes of three intervals and two spellings. Most do not meter their kettle, and one heater is idle."""
    first, coarse = made_up_home(0, interval_s=10), made_up_home(3, interval_s=900)
    homes = [
        replace(first, appliances_w=first.appliances_w | {"Heater": np.zeros_like(first.mains_w)}),
        *(metering(made_up_home(seed), "Fridge") for seed in (1, 2)),
        replace(coarse, appliances_w={f"{name.lower()}_": it for name, it in coarse.appliances_w.items()}),
        metering(made_up_home(4)),
    ]
    folder = tmp_path_factory.mktemp("readings") / "model"
    return train_readings(iter(homes), folder, intervals=["1min", "15min"], steps=120, compute=Compute(1))


@pytest.fixture(scope="session")
def readings_model(readings_training):
    return load_readings_model(readings_training.model)
