"""Learning the steps between an appliance's states, and its start-ups."""

import csv

import numpy as np
import pandas as pd
import pytest
import soundfile

from nilm_etl.lake import ingest
from nilm_models.disaggregation import Disaggregator
from nilm_models.model import load_model
from nilm_models.training import read_examples, train

RATE = 3200


def steady(watts, lag=0.0, third=0.0):
    return lambda angle, _: watts / 230 * np.sqrt(2) * (np.sin(angle - lag) + third * np.sin(3 * angle))


def filament(angle, age_s):
    return steady(200)(angle, age_s) * (1 + 4 * np.exp(-age_s / 0.04))


DRUM, ELEMENT, PUMP = steady(150, 0.9, 0.1), steady(1500, -0.3, 0.3), steady(400, 0.5, -0.2)
# Each part comes on at its second, and stays on. The lamp and the blanket settle at the same current.
APPLIANCES = {
    "Washer": [(1, DRUM), (3, ELEMENT), (5, PUMP)],
    "Lamp": [(1, filament)],
    "Blanket": [(1, steady(200))],
    "Charger": [(1, steady(60, -0.1, -0.8))],
}


def samples(parts, seconds, seed=0, size=1.0):
    """`parts` have a start, a current and perhaps a stop."""
    time_s, random = np.arange(seconds * RATE) / RATE, np.random.default_rng(seed)
    angle, amps = 2 * np.pi * 50 * time_s + random.uniform(0, 6), random.normal(0, 0.003, len(time_s))
    for start_s, current, *stop_s in parts:
        on = (time_s >= start_s) & (time_s < min(stop_s, default=np.inf))
        amps[on] += size * current(angle[on], time_s[on] - start_s)
    return 325 * np.sin(angle) + random.normal(0, 0.2, len(time_s)), amps


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("switched")
    rows = [["path", "label", "site", "voltage_column", "current_column", "voltage_scale", "current_scale"]]
    for number, (label, parts) in enumerate(APPLIANCES.items()):
        for take, size in enumerate((0.98, 1.0, 1.02)):
            volts, amps = samples(parts, 7, 10 * number + take, size)
            soundfile.write(
                folder / f"{label}-{take}.wav", np.column_stack([volts, amps]) / 400, RATE, "FLOAT"
            )
            rows.append([f"{label}-{take}.wav", label, "lab", 0, 1, 400, 400])
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    ingest(folder, lake := tmp_path_factory.mktemp("lake"))
    return lake


@pytest.fixture(scope="module")
def model(lake, tmp_path_factory):
    return load_model(train(lake, tmp_path_factory.mktemp("model"), recipe="quick").model)


@pytest.fixture(scope="module")
def steady_model(lake, train_on, tmp_path_factory):
    return load_model(train_on(read_examples(lake), tmp_path_factory.mktemp("steady")).model)


def events(model, parts, seconds):
    stream = Disaggregator(model, RATE)
    found = stream.feed(*samples([(0, steady(80, 0.3)), *parts], seconds, seed=99)) + stream.finish()
    return pd.DataFrame(
        {"predicted": it.predicted, "unknown": it.unknown, "switch": it.switch} for it in found
    )


def test_each_stage_is_named_and_so_is_a_step_that_was_never_recorded(model, steady_model):
    def both(angle, age_s):
        return ELEMENT(angle, age_s) + PUMP(angle, age_s)

    for parts in ([(1, DRUM)], [(1, ELEMENT)], [(1, PUMP)], [(1, both)]):
        assert events(model, parts, 3).to_numpy().tolist() == [["Washer", False, "on"]]
    assert events(steady_model, [(1, PUMP)], 3).unknown.all()


def test_the_start_up_tells_apart_loads_that_settle_alike(model):
    for label in ("Lamp", "Blanket"):
        for size in (0.98, 1.0, 1.02):
            [(start_s, current)] = APPLIANCES[label]
            scaled = [(start_s, lambda *when: size * current(*when))]  # noqa: B023
            assert events(model, scaled, 3).to_numpy().tolist() == [[label, False, "on"]]


@pytest.mark.parametrize(
    "load",
    [steady(900), steady(150, 0.3, 0.1), steady(400, 0.5, 0.3), steady(700, -0.3, 0.3), steady(60, 1.2)],
)
def test_a_load_that_was_never_met_stays_unknown(model, load):
    assert events(model, [(1, load, 3)], 5).unknown.tolist() == [True, True]


def test_steady_recordings_get_the_answers_of_a_model_without_steps(lake, model, steady_model):
    examples = read_examples(lake)
    with_steps, without = (it.identify(examples.waves, examples.frequency_hz) for it in (model, steady_model))
    assert model.description.steps is not None and steady_model.description.steps is None
    np.testing.assert_array_equal(with_steps.probabilities, without.probabilities)
    np.testing.assert_array_equal(with_steps.unknown_reason, without.unknown_reason)


def test_a_recording_that_is_left_out_takes_its_steps_along(lake, model, tmp_path):
    def largest_va(trained):
        return np.linalg.norm(trained.description.steps.phasors, axis=1).max()

    train(lake, tmp_path, recipe="quick", exclude_recordings=["Washer-1.wav", "Washer-2.wav"])
    assert largest_va(load_model(tmp_path)) == pytest.approx(largest_va(model) * 0.98 / 1.02, rel=0.003)


def test_an_answer_does_not_depend_on_the_rows_beside_it(lake, model):
    random, examples = np.random.default_rng(0), read_examples(lake)
    waves = examples.waves[random.integers(len(examples), size=300)]
    waves[:, 1] = waves[:, 1] * random.uniform(0, 2, (300, 1)) + random.normal(0, 0.02, (300, 128))
    waves[0, 1] = 0
    bases, start_ups = random.normal(0, 3, (300, 128)), random.normal(0, 0.5, (300, 6))
    start_ups[::3] = np.nan
    together = model.identify_steps(waves, 50, bases, start_ups)
    assert together.unknown[0] and 0.1 < together.unknown.mean() < 0.99
    np.testing.assert_allclose(together.probabilities.sum(axis=1), 1, atol=1e-6)
    for row in range(0, 300, 13):
        alone = model.identify_steps(waves[[row]], 50, bases[[row]], start_ups[[row]])
        assert alone.unknown_reason[0] == together.unknown_reason[row]
        np.testing.assert_array_equal(alone.probabilities[0], together.probabilities[row])
    assert not len(model.identify_steps(waves[:0], 50, bases[:0], start_ups[:0]).predicted)
