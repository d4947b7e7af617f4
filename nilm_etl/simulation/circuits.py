"""The current that each kind of circuit draws over one period of the voltage.

The voltage is per unit (an RMS of about 1) on an even grid, and time is the mains angle in radians,
so reactances are those at the fundamental. A current's scale is arbitrary: appliances set it.
"""

import numpy as np

_PERIODS_TO_SETTLE = 5


def resistor(voltage: np.ndarray) -> np.ndarray:
    return voltage.copy()


def half_wave(voltage: np.ndarray, polarity: int = 1) -> np.ndarray:
    """A resistor behind one diode."""
    return np.where(polarity * voltage > 0, voltage, 0.0)


def capacitor(voltage: np.ndarray) -> np.ndarray:
    return _through(voltage, 1j * _orders(voltage))


def phase_cut(voltage: np.ndarray, firing_angle: float) -> np.ndarray:
    """A resistor behind a triac, which fires `firing_angle` radians into each half period."""
    angle = np.linspace(0, 2 * np.pi, len(voltage), endpoint=False) % np.pi
    choke_rise = 1 - np.exp(-np.maximum(angle - firing_angle, 0) / 0.04)
    return voltage * choke_rise


def induction_motor(voltage: np.ndarray, slip: float, magnetising: float, saturation: float) -> np.ndarray:
    """The equivalent circuit: stator, then the rotor beside the magnetising reactance."""
    order = np.maximum(_orders(voltage), 1)
    rotor = 0.05 / np.where(order == 1, slip, 1.0) + 0.09j * order  # harmonics see a rotor at rest
    air_gap = 1 / (1 / rotor + 1 / (1j * order * magnetising))
    linear = _through(voltage, 1 / (0.09 + 0.09j * order + air_gap))
    return linear + saturation * _flux(voltage) ** 5


def universal_motor(voltage: np.ndarray, speed: float, reactance: float, saturation: float) -> np.ndarray:
    """A series motor, whose back-EMF follows the speed times a saturating field."""
    step = 2 * np.pi / len(voltage)
    current, amps = [], 0.0
    for volts in voltage.tolist() * 2:
        back_emf = speed * amps / (1 + (saturation * amps) ** 2) ** 0.5
        amps += step * (volts - 0.25 * amps - back_emf) / reactance
        current.append(amps)
    return np.array(current[-len(voltage) :])


def rectifier(voltage: np.ndarray, resistance: float, reactance: float, capacitance: float) -> np.ndarray:
    """A diode bridge that charges a capacitor, which feeds a constant load."""
    step = 2 * np.pi / len(voltage)
    current, amps, stored = [], 0.0, 0.93 * float(voltage.max())
    for volts in np.abs(voltage).tolist() * _PERIODS_TO_SETTLE:
        amps = max((reactance * amps + step * (volts - stored)) / (reactance + step * resistance), 0.0)
        stored += step * (amps - 0.75) / capacitance
        current.append(amps)
    return np.array(current[-len(voltage) :]) * np.sign(voltage)


def corrected_supply(voltage: np.ndarray, dead_band: float, filter_susceptance: float) -> np.ndarray:
    """A boost converter that follows the voltage, except near zero, behind its filter capacitor."""
    followed = np.sign(voltage) * np.maximum(np.abs(voltage) - dead_band, 0)
    return followed + filter_susceptance * capacitor(voltage)


def magnetron(voltage: np.ndarray, threshold: float, saturation: float) -> np.ndarray:
    """A saturating transformer and voltage doubler: one half period charges, the other fires the tube."""
    charging = np.maximum(voltage - 0.2 * threshold, 0)
    firing = np.minimum(voltage + threshold, 0)
    return charging + 1.7 * firing + 0.2 * capacitor(voltage) + saturation * _flux(voltage) ** 7


def _orders(voltage: np.ndarray) -> np.ndarray:
    return np.arange(len(voltage) // 2 + 1)


def _through(voltage: np.ndarray, admittance: np.ndarray) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(voltage) * admittance)


def _flux(voltage: np.ndarray) -> np.ndarray:
    """The voltage's integral, with a peak of about 1."""
    return _through(voltage, 1 / (1j * np.maximum(_orders(voltage), 1))) / np.sqrt(2)
