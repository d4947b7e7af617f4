"""A home's largest loads. They follow a programme or vary while on, and some take several legs or phases."""

import numpy as np
from numpy.random import Generator

from nilm_etl.simulation import circuits
from nilm_etl.simulation.devices import Appliance, Device, rated

_HEATING, _NOT_HEATING = 0, 1
_TAPER_SHARE = 0.25  # of a charge, in which the battery is held at its highest voltage
_DRUM_PAUSE_SHARE = 0.25  # of the time from one reversal to the next
_SPIN_SHARE = 0.12  # of a wash


def _water_heater(voltage: np.ndarray, random: Generator) -> Device:
    element = rated(voltage, circuits.resistor(voltage), random.uniform(3500, 5000))
    return Device((element,), warm_up=random.uniform(0.005, 0.02), restlessness=0.0003)


def _car_charger(voltage: np.ndarray, random: Generator) -> Device:
    shape = circuits.corrected_supply(voltage, random.uniform(0.04, 0.08), random.uniform(0.06, 0.12))
    rise_s, last_share = random.uniform(0.15, 0.4), random.uniform(0.15, 0.3)

    def charging(elapsed_s: np.ndarray, length_s: float) -> np.ndarray:
        tapered = np.clip((elapsed_s / length_s - 1) / _TAPER_SHARE + 1, 0, 1)
        return (1 - np.exp(-elapsed_s / rise_s)) * last_share**tapered

    return Device((rated(voltage, shape, random.uniform(5800, 7400)),), restlessness=0.001, profile=charging)


def _heat_pump(voltage: np.ndarray, random: Generator) -> Device:
    """An inverter behind a choke starts the compressor slowly, and then follows the demand for heat."""
    parts = random.uniform(0.02, 0.04), random.uniform(0.08, 0.14), random.uniform(10, 16)
    drive = rated(voltage, circuits.rectifier(voltage, *parts), random.uniform(1800, 3200))
    least, climb_s, swing_s = random.uniform(0.25, 0.35), random.uniform(60, 150), random.uniform(700, 1500)

    def modulating(elapsed_s: np.ndarray, length_s: float) -> np.ndarray:
        demand = 0.65 + 0.35 * np.cos(2 * np.pi * elapsed_s / swing_s)
        speed = least + (1 - least) * demand * (1 - np.exp(-((elapsed_s / climb_s) ** 2)))
        return (1 - np.exp(-elapsed_s / 0.3)) * speed

    return Device((drive,), restlessness=0.004, profile=modulating)


def _dryer(voltage: np.ndarray, random: Generator) -> Device:
    return _heater(voltage, random.uniform(4200, 5400), _motor(voltage, random, random.uniform(220, 320)))


def _dishwasher(voltage: np.ndarray, random: Generator) -> Device:
    return _heater(voltage, random.uniform(900, 1300), _motor(voltage, random, random.uniform(60, 85)))


def _washing_machine(voltage: np.ndarray, random: Generator) -> Device:
    field = random.uniform(0.15, 0.25), random.uniform(0.8, 1.0)
    fired = circuits.phase_cut(voltage, random.uniform(1.5, 1.9))
    drum = rated(voltage, circuits.universal_motor(fired, 0.6, *field), random.uniform(150, 250))
    reversal_s, turn_s = random.uniform(12, 18), random.uniform(1.1, 1.4)

    def turning(elapsed_s: np.ndarray, length_s: float) -> np.ndarray:
        """It lifts the laundry once a turn, nearly stops before it reverses, and at last spins."""
        place = elapsed_s / reversal_s % 1
        slowed = np.interp(place, [0.7, 1 - _DRUM_PAUSE_SHARE, 0.95, 1], [1, 0.2, 0.2, 1])
        tumbling = slowed * (1 + 0.12 * np.sin(2 * np.pi * elapsed_s / turn_s))
        spun = np.clip(3 * ((elapsed_s / length_s - 1) / _SPIN_SHARE + 1), 0, 1)
        return (1 - spun) * tumbling + 2 * spun

    return _heater(voltage, random.uniform(1700, 2100), Device((drum,), restlessness=0.02, profile=turning))


def _motor(voltage: np.ndarray, random: Generator, watts: float) -> Device:
    core = random.uniform(1.6, 2.2), random.uniform(0.05, 0.12)
    running = circuits.induction_motor(voltage, random.uniform(0.04, 0.055), *core)
    scale = watts / np.mean(voltage * running)
    starting = scale * (circuits.induction_motor(voltage, 1.0, *core) - running)
    return Device((scale * running,), starting, random.uniform(0.06, 0.12), restlessness=0.01)


def _heater(voltage: np.ndarray, watts: float, motor: Device) -> Device:
    element = rated(voltage, circuits.resistor(voltage), watts)
    return Device((element, 0 * element), restlessness=0.0003, motor=motor)


def _stages(first: int, *minutes: float) -> tuple[tuple[int, float], ...]:
    """The heater goes on and off by turns."""
    return tuple(((first + stage) % 2, length / sum(minutes)) for stage, length in enumerate(minutes))


LARGE_APPLIANCES = {
    "Car charger": Appliance(_car_charger, 1, 150, spans_legs=True, phases=3),
    "Dishwasher": Appliance(_dishwasher, 1, 90, programme=_stages(_NOT_HEATING, 10, 18, 32, 18, 12)),
    "Dryer": Appliance(_dryer, 1, 50, programme=_stages(_HEATING, 22, 4, 7, 4, 5, 8), spans_legs=True),
    "Heat pump": Appliance(_heat_pump, 6, 70, needs_occupant=False, spans_legs=True, phases=3),
    "Washing machine": Appliance(_washing_machine, 1, 70, programme=_stages(_NOT_HEATING, 6, 16, 48)),
    "Water heater": Appliance(_water_heater, 5, 20, needs_occupant=False, spans_legs=True, phases=2),
}
