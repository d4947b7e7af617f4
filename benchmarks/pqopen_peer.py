"""pqopen-lib, an independent power-quality library, set up for one phase."""

import numpy as np
from daqopen.channelbuffer import AcqBuffer
from pqopen.powersystem import PowerSystem


def analyse(
    voltage: np.ndarray, current: np.ndarray, sample_rate: float, nominal_hz: float, harmonics: int = 11
) -> dict[str, np.ndarray]:
    """Its results for each run of ten cycles, and under `stop` the sample at which each run ends."""
    volts, amps = AcqBuffer(size=voltage.size + 1), AcqBuffer(size=voltage.size + 1)
    system = PowerSystem(zcd_channel=volts, input_samplerate=sample_rate, nominal_frequency=nominal_hz)
    system.add_phase(u_channel=volts, i_channel=amps)
    system.enable_harmonic_calculation(harmonics)
    volts.put_data(voltage)
    amps.put_data(current)
    system.process()
    results = {}
    for name in ("U1_rms", "I1_rms", "P1", "I1_THD"):
        results[name], results["stop"] = system.output_channels[name].read_data_by_acq_sidx(0, voltage.size)
    return results
