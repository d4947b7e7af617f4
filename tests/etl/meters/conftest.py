import pandas as pd
import pytest

from nilm_etl.meters import MeterOptions, choose_loads, read_meters


@pytest.fixture
def write(tmp_path):
    def write(text, name="meter.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(errors="surrogateescape"))
        return path

    return write


@pytest.fixture
def read(write):
    """The loads of a file, or of a text, as a frame by wall-clock time."""

    def read(source, **options):
        meters = read_meters(write(source) if isinstance(source, str) else source, MeterOptions(**options))
        (readings,) = meters.readings.values()
        loads = choose_loads(readings)
        frame = pd.DataFrame(loads.values, readings.clock, loads.names)
        frame.attrs = {"unused": dict(meters.unused), "left_out": loads.left_out, "zone": readings.zone}
        frame.attrs |= {"moments": list(readings.moments), "units": loads.units}
        return frame

    return read
