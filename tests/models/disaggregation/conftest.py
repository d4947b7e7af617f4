import numpy as np
import pytest

from nilm_etl.lake import ingest
from nilm_etl.simulation import simulate
from nilm_models.disaggregation import Disaggregator
from nilm_models.model import load_model
from nilm_models.training import train


@pytest.fixture(scope="session")
def simulated_lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("submetered")
    simulate(folder / "archive", sites=10, seconds=0.4)
    ingest(folder / "archive", folder / "lake")
    return folder / "lake"


@pytest.fixture(scope="session")
def model_folder(simulated_lake):
    train(simulated_lake, simulated_lake.with_name("model"), recipe="quick")
    return simulated_lake.with_name("model")


@pytest.fixture(scope="session")
def model(model_folder):
    return load_model(model_folder)


@pytest.fixture(scope="session")
def stream():
    """Feed samples in chunks of the given sizes, over and over; return the events and the finished stream."""

    def run(model, voltage, current, sample_rate=6400, sizes=(10**9,), **options):
        fed, events, first = Disaggregator(model, sample_rate, **options), [], 0
        while first < voltage.shape[-1]:
            for size in sizes:
                events += fed.feed(voltage[..., first : first + size], current[..., first : first + size])
                first += size
        return events + fed.finish(), fed

    return run


@pytest.fixture(scope="session")
def resistor():
    """Volts and amps at 2 kHz for a resistive load whose watts are a function of time."""

    def samples(seconds, watts, volts=lambda time_s: 230.0):
        time_s = np.arange(int(seconds * 2000)) / 2000
        voltage = np.sqrt(2) * volts(time_s) * np.sin(2 * np.pi * 50 * time_s + 1)
        noise = np.random.default_rng(0).normal(0, 0.005, len(time_s))
        return voltage, voltage * watts(time_s) / 230**2 + noise

    return samples
