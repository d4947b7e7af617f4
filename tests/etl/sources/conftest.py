import numpy as np
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.sources import SourceOptions, list_recordings, open_recording


@pytest.fixture(scope="session")
def signal():
    """Half a second at 2 kHz, in values that three decimals hold exactly."""
    phase = 2 * np.pi * 50 * np.arange(1000) / 2000 + 0.3
    return np.round(325 * np.sin(phase), 3), np.round(4 * np.sin(phase - 0.5), 3)


@pytest.fixture(scope="session")
def csv_text(signal):
    def render(header="voltage,current", row="{v},{i}", end="\n"):
        rows = (row.format(v=v, i=i, t=n / 2000, n=n) for n, (v, i) in enumerate(zip(*signal, strict=True)))
        return end.join([header, *rows] if header else rows) + end

    return render


@pytest.fixture(scope="session")
def load():
    """The source's only recording, or the one of that id, opened, with all its samples."""

    def read(source, id=None, **options):
        recordings = list_recordings(source, SourceOptions(**options))
        (recording,) = (it for it in recordings if id in (None, it.id))
        with open_recording(recording) as opened:
            opened.voltage, opened.current = opened.read()
        opened.recording = recording
        return opened

    return read


@pytest.fixture(scope="session")
def refusal(load):
    def message(source, id=None, **options):
        with pytest.raises(InputError) as raised:
            load(source, id, **options)
        return str(raised.value)

    return message


@pytest.fixture(scope="session")
def assert_signal(signal):
    def check(opened, tolerance=1e-6):
        assert opened.voltage.dtype == opened.current.dtype == np.float32
        assert opened.sample_rate == pytest.approx(2000)
        np.testing.assert_allclose(opened.voltage, [signal[0]], atol=325 * tolerance)
        np.testing.assert_allclose(opened.current, [signal[1]], atol=4 * tolerance)

    return check
