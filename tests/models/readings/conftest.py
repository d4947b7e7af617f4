from dataclasses import replace

import numpy as np
import pytest

from nilm_etl import Compute
from nilm_models import load_readings_model, train_readings
from tests.models.readings.made_up import made_up_home, metering


@pytest.fixture(scope="session")
def readings_training(tmp_path_factory):
    """Homes of three intervals. Most own a kettle that they do not meter, and one meters an idle heater."""
    first = made_up_home(0, interval_s=10)
    homes = [
        replace(first, appliances_w=first.appliances_w | {"Heater": np.zeros_like(first.mains_w)}),
        *(metering(made_up_home(seed), "Fridge") for seed in (1, 2)),
        made_up_home(3, interval_s=900),
        metering(made_up_home(4)),
    ]
    folder = tmp_path_factory.mktemp("readings") / "model"
    return train_readings(iter(homes), folder, intervals=["1min", "15min"], steps=120, compute=Compute(1))


@pytest.fixture(scope="session")
def readings_model(readings_training):
    return load_readings_model(readings_training.model)
