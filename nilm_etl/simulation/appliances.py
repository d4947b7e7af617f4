"""The simulated appliance types. Each draws one unit, with its own rating and components."""

import numpy as np
from numpy.random import Generator

from nilm_etl.core.errors import InputError
from nilm_etl.simulation import circuits
from nilm_etl.simulation.devices import Appliance, Device, rated
from nilm_etl.simulation.large_appliances import LARGE_APPLIANCES


def _kettle(voltage: np.ndarray, random: Generator) -> Device:
    element = rated(voltage, circuits.resistor(voltage), random.uniform(1500, 2800))
    return Device((element,), warm_up=random.uniform(0.005, 0.02), restlessness=0.0003)


def _incandescent_lamp(voltage: np.ndarray, random: Generator) -> Device:
    watts = random.choice([40, 60, 75, 100]) * random.uniform(0.95, 1.05)
    filament = rated(voltage, circuits.resistor(voltage), watts)
    return Device((filament,), filament * random.uniform(6, 10), inrush_s=0.015, restlessness=0.0003)


def _dimmed_lamp(voltage: np.ndarray, random: Generator) -> Device:
    watts, firing_angle = random.uniform(150, 400), random.uniform(1.1, 1.8)
    filament = watts * circuits.phase_cut(voltage, firing_angle)
    return Device((filament,), filament * random.uniform(3, 6), inrush_s=0.02)


def _hair_dryer(voltage: np.ndarray, random: Generator) -> Device:
    watts = random.uniform(900, 1700)
    element = rated(voltage, circuits.resistor(voltage), watts)
    blower = rated(voltage, circuits.half_wave(voltage), watts * random.uniform(0.08, 0.14))
    low = rated(voltage, circuits.half_wave(voltage), watts / 2)
    return Device((low + blower, element + blower), blower * 1.5, inrush_s=0.08)


def _fridge(voltage: np.ndarray, random: Generator) -> Device:
    core = random.uniform(0.9, 1.4), random.uniform(0.1, 0.25)
    running = circuits.induction_motor(voltage, random.uniform(0.03, 0.045), *core)
    scale = random.uniform(90, 190) / np.mean(voltage * running)
    locked = circuits.induction_motor(voltage, 1.0, *core)
    start_s, warm_up = random.uniform(0.08, 0.2), random.uniform(0.08, 0.18)
    return Device((scale * running,), scale * (locked - running), start_s, warm_up, 45.0, 0.004)


def _fan(voltage: np.ndarray, random: Generator) -> Device:
    winding = circuits.induction_motor(voltage, random.uniform(0.06, 0.1), 1.5, random.uniform(0.02, 0.08))
    shape = winding + random.uniform(0.35, 0.55) * circuits.capacitor(voltage)
    watts = random.uniform(35, 55)
    return Device((rated(voltage, shape, watts),), rated(voltage, winding, 0.3 * watts), inrush_s=0.3)


def _vacuum_cleaner(voltage: np.ndarray, random: Generator) -> Device:
    field = random.uniform(0.15, 0.25), random.uniform(0.8, 1.0)
    running = circuits.universal_motor(voltage, 1.3, *field)
    scale = random.uniform(600, 1400) / np.mean(voltage * running)
    stalled = circuits.universal_motor(voltage, 0.0, *field)
    start_s = random.uniform(0.1, 0.2)
    return Device((scale * running,), scale * (stalled - running), start_s, restlessness=0.008)


def _laptop(voltage: np.ndarray, random: Generator) -> Device:
    parts = random.uniform(0.01, 0.03), random.uniform(0.001, 0.004), random.uniform(10, 22)
    pulses = rated(voltage, circuits.rectifier(voltage, *parts), random.uniform(35, 70))
    return Device((pulses,), pulses * random.uniform(5, 10), inrush_s=0.008, restlessness=0.03)


def _desktop_computer(voltage: np.ndarray, random: Generator) -> Device:
    shape = circuits.corrected_supply(voltage, random.uniform(0.15, 0.35), random.uniform(0.1, 0.22))
    supply = rated(voltage, shape, random.uniform(90, 260))
    return Device((supply,), supply * random.uniform(3, 6), inrush_s=0.01, restlessness=0.025)


def _microwave(voltage: np.ndarray, random: Generator) -> Device:
    shape = circuits.magnetron(voltage, random.uniform(0.55, 0.75), random.uniform(0.5, 0.9))
    oven = rated(voltage, shape, random.uniform(1000, 1500))
    return Device((oven,), oven * random.uniform(1, 2), 0.03, random.uniform(0.03, 0.07), 40.0)


APPLIANCES = {
    "Desktop computer": Appliance(_desktop_computer, 2, 120),
    "Dimmed lamp": Appliance(_dimmed_lamp, 3, 50),
    "Fan": Appliance(_fan, 3, 60),
    "Fridge": Appliance(_fridge, 26, 18, needs_occupant=False),
    "Hair dryer": Appliance(_hair_dryer, 2, 5),
    "Incandescent lamp": Appliance(_incandescent_lamp, 8, 25),
    "Kettle": Appliance(_kettle, 6, 3),
    "Laptop": Appliance(_laptop, 3, 90),
    "Microwave": Appliance(_microwave, 4, 3),
    "Vacuum cleaner": Appliance(_vacuum_cleaner, 2, 8),
}


def appliance_named(label: str) -> Appliance:
    known = APPLIANCES | LARGE_APPLIANCES
    if label not in known:
        raise InputError(f"There is no simulated appliance {label!r}. Choose from: {', '.join(known)}.")
    return known[label]


def usual_appliances(supply: str) -> tuple[str, ...]:
    """The large ones are why a home has more than one leg or phase."""
    return (*APPLIANCES, *(() if supply == "single" else LARGE_APPLIANCES))


def file_stem(label: str) -> str:
    return label.lower().replace(" ", "-")
