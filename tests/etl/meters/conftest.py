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
        frame = pd.DataFrame(loads.values, loads.clock, loads.names)
        frame.attrs = {
            "unused": dict(meters.unused + loads.unused),
            "left_out": loads.left_out,
            "zone": readings.zone,
        }
        frame.attrs |= {"moments": list(loads.moments), "units": loads.units, "kwh": loads.energy_kwh}
        frame.attrs |= {"notes": meters.notes + loads.notes, "meter": readings.meter}
        return frame

    return read
