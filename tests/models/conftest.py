import numpy as np
import pytest

from nilm_etl.signal import analyse
from nilm_etl.simulation import captures, simulate
from nilm_models.training import Examples, train_waves


@pytest.fixture(scope="session")
def simulated_examples():
    """Makes examples of simulated appliances; keywords go to `captures`."""

    def make(**options):
        takes = list(captures(**{"sites": 6, "takes": 2, "seconds": 0.3, **options}))
        waves, hertz = zip(
            *(analyse(t.voltage, t.current, t.sample_rate).signature() for t in takes), strict=True
        )
        names = ([getattr(take, name) for take in takes] for name in ("label", "site", "recording"))
        return Examples.of(np.stack(waves), hertz, *names)

    return make


@pytest.fixture(scope="session")
def train_on():
    def train(examples, folder, recipe="quick", **options):
        columns = (
            examples.waves,
            examples.frequency_hz,
            examples.labels,
            examples.sites,
            examples.recordings,
        )
        return train_waves(*columns, folder, recipe=recipe, **options)

    return train


@pytest.fixture(scope="session")
def four_types_lake(tmp_path_factory):
    from nilm_etl.lake import ingest

    folder = tmp_path_factory.mktemp("four-types")
    simulate(folder / "archive", sites=6, appliances=["Kettle", "Fan", "Laptop", "Microwave"], seconds=1.6)
    ingest(folder / "archive", folder / "lake")
    return folder / "lake"
