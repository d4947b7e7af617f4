"""The kernels against slow references, known answers and an independent library."""

import itertools

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import numpy_peer, pqopen_peer
from nilm_etl.signal import FEATURE_NAMES, analyse, describe, draw, frame_cycles, survey
from tests.etl.signal import reference
from tests.etl.signal.reference import CURRENT, VOLTAGE, mains

seeds = st.integers(0, 2**32 - 1)


def noisy(sample_rate, seed, cycles=6):
    random = np.random.default_rng(seed)
    voltage, current = mains(sample_rate, random.uniform(49, 51), cycles, random.uniform(0, 7))
    return voltage + random.normal(9, 1, voltage.size), current + random.normal(-2, 0.05, voltage.size)


def assert_features(row, expected, rel):
    for name, value in expected.items():
        found = row[FEATURE_NAMES.index(name)]
        if name.endswith("phase"):
            # A phase means as much as its harmonic is large.
            size = expected[name.replace("phase", "rms")]
            assert size * abs(np.exp(1j * found) - np.exp(1j * value)) < rel * expected["i_h1_rms"], name
        else:
            assert found == pytest.approx(value, rel=rel, abs=rel), name


@pytest.mark.parametrize("sample_rate", [4000, 6400, 16_000, 30_000])
def test_cycles_levels_waves_and_harmonics_match_the_reference(sample_rate):
    voltage, current = noisy(sample_rate, seed=sample_rate)
    cycles = analyse(voltage, current, sample_rate, cycles="all")
    bounds = reference.crossings(voltage, sample_rate / 50)
    first = np.argmin(np.abs(cycles.offset_s * sample_rate - bounds[0]))
    for row, (start, stop) in enumerate(itertools.pairwise(bounds), start=first):
        assert cycles.offset_s[row] * sample_rate == pytest.approx(start, abs=1e-3)
        wave = reference.wave(voltage, current, start, stop, max(1, round(sample_rate / 50 / 128, 2)))
        np.testing.assert_allclose(cycles.waves[row] / [[325], [10]], wave / [[325], [10]], atol=1e-4)
        expected = reference.levels(voltage, current, start, stop) | reference.spectrum(wave)
        expected["frequency_hz"] = sample_rate / (stop - start)
        assert set(expected) == set(FEATURE_NAMES)
        assert_features(cycles.features[row], expected, rel=1e-3)


@given(seeds)
def test_describe_matches_the_reference(seed):
    wave = np.random.default_rng(seed).normal(size=(2, 128)).cumsum(axis=1)
    wave = (wave - wave.mean(axis=1, keepdims=True)).astype(np.float32)
    volts, amps = wave.astype(float)
    expected = reference.powers(volts.std(), amps.std(), np.mean(volts * amps), amps) | reference.spectrum(
        wave
    )
    assert_features(describe([wave], 50)[0], expected, rel=2e-4)


@given(seeds, st.sampled_from([2, 16, 32, 224]), st.booleans())
def test_images_match_the_reference(seed, size, joined):
    wave = np.random.default_rng(seed).normal(size=(2, 128)).cumsum(axis=1).astype(np.float32)
    np.testing.assert_array_equal(draw([wave], size, joined)[0], reference.image(wave, size, joined))


def test_a_resistor_draws_the_diagonal_at_any_sample_rate():
    for sample_rate in (2000, 30_000):
        voltage, _ = mains(sample_rate)
        np.testing.assert_array_equal(draw(analyse(voltage, voltage / 64, sample_rate).waves)[3], np.eye(32))


def test_no_current_gives_zeros_and_missing_values_a_blank_image():
    voltage, _ = mains()
    cycles = analyse(voltage, 0 * voltage, 6400)
    assert not cycles.features[:, 2:].any()
    assert draw(cycles.waves)[0].sum(axis=1).tolist() == [32] + [0] * 31
    cycles.waves[0, 1, 5] = np.nan
    assert not draw(cycles.waves)[0].any()
    assert draw(cycles.waves[:0]).shape == (0, 32, 32)


@given(seeds)
def test_steadiness_matches_the_reference(seed):
    random = np.random.default_rng(seed)
    voltage, current = mains(2000, cycles=200)
    gain = np.repeat(random.uniform(0.5, 1, 20), random.multinomial(voltage.size, np.ones(20) / 20))
    cycles = analyse(voltage, current * gain, 2000, cycles="all")
    frame = frame_cycles(voltage, current * gain, survey(voltage, current * gain, 2000))
    np.testing.assert_array_equal(
        cycles.steady, reference.steady(frame.v_rms, frame.i_rms, frame.active_power_w)
    )


@given(
    per_cycle=st.floats(40, 130) | st.floats(130, 2000),
    frequency=st.floats(47.6, 52.4) | st.floats(57.1, 62.9),
    cycles=st.sampled_from([1.1, 1.6, 2.0, 3.3, 4.2, 12.0]),
    start=st.floats(0, 6.3),
)
def test_known_answers(per_cycle, frequency, cycles, start):
    sample_rate = max(2000, per_cycle * frequency)
    voltage, current = mains(sample_rate, frequency, cycles, start)
    found = analyse(voltage + 12, current - 3, sample_rate, cycles="all")
    active = sum(VOLTAGE[h][0] * CURRENT[h][0] * np.cos(VOLTAGE[h][1] - CURRENT[h][1]) for h in VOLTAGE)
    i_rms = np.hypot.reduce([rms for rms, _ in CURRENT.values()])
    assert len(found) >= max(1, int(cycles) - 1)
    assert not found.flags.any()
    for name, value in {
        "frequency_hz": frequency,
        "v_rms": np.hypot.reduce([rms for rms, _ in VOLTAGE.values()]),
        "i_rms": i_rms,
        "active_power_w": active,
        "reactive_power_var": 230 * 5 * np.sin(0.5),
    }.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-3, err_msg=name)
    np.testing.assert_allclose(found["i_thd"], np.sqrt(i_rms**2 - 25) / 5, rtol=5e-3)
    for order, (rms, phase) in CURRENT.items():
        np.testing.assert_allclose(found[f"i_h{order}_rms"], rms, rtol=5e-3, err_msg=str(order))
        np.testing.assert_allclose(found[f"i_h{order}_phase"], phase, atol=0.01)


@given(st.sampled_from([(2000, 50), (2520, 60), (30_000, 60), (44_100, 50)]), st.floats(0, 6.3))
def test_one_period_is_the_same_cycle_wherever_it_starts(supply, start):
    one = analyse(*mains(*supply, cycles=1, start=start), supply[0])
    many = analyse(*mains(*supply), supply[0])
    assert len(one) == 1
    np.testing.assert_allclose(one.waves[0] / [[325], [10]], many.waves[4] / [[325], [10]], atol=1e-3)


def test_drifting_frequency_is_followed_through_noisy_crossings():
    frequency = np.linspace(49.2, 50.8, 160_000)
    angle = 2 * np.pi * np.cumsum(frequency) / 16_000
    voltage = np.round((325 * np.sin(angle) + np.random.default_rng(0).normal(0, 6, angle.size)) / 4) * 4
    cycles = analyse(voltage, np.sin(angle), 16_000, cycles="all")
    assert len(cycles) in (499, 500)
    assert not cycles.flags.any()
    np.testing.assert_allclose(
        cycles["frequency_hz"], frequency[(cycles.offset_s * 16_000).astype(int)], atol=0.08
    )


def test_the_benchmarks_numpy_peer_does_the_same_work():
    voltage, current = (signal.astype(np.float32) for signal in mains(30_000, 60.1, voltage={1: (120, 0)}))
    columns, waves, images = numpy_peer.analyse(voltage, current, 30_000)
    ours = analyse(voltage, current, 30_000, cycles="all")
    np.testing.assert_allclose(waves / [[170], [10]], ours.waves / [[170], [10]], atol=0.01)
    assert (images != draw(ours.waves)).mean() < 0.01
    for name in FEATURE_NAMES[:14]:
        np.testing.assert_allclose(columns[name], ours[name], rtol=0.01, err_msg=name)


@pytest.mark.parametrize(
    "label", ["Air Conditioner", "Fridge", "Kettle", "Rice Cooker", "Television", "Water Heater"]
)
def test_real_recordings_agree_with_pqopen(shared_data, label):
    folder = shared_data / "waveforms" / "household-flac"
    row = pd.read_csv(folder / "manifest.csv").query("label == @label").iloc[0]
    samples, sample_rate = soundfile.read(folder / row.path)
    voltage, current = ((samples - samples.mean(axis=0)) * [row.voltage_scale, row.current_scale]).T
    theirs = pqopen_peer.analyse(voltage, current, sample_rate, 50, harmonics=40)
    cycles = analyse(voltage, current, sample_rate, cycles="all")
    assert len(theirs["stop"]) >= 10
    for ours, name in (("v_rms", "U1_rms"), ("i_rms", "I1_rms"), ("active_power_w", "P1")):
        assert cycles[ours].mean() == pytest.approx(theirs[name].mean(), rel=2e-3)
    thd = theirs["I1_THD"].mean() / 100
    if cycles["i_rms"].mean() > 1:
        assert cycles["i_thd"].mean() == pytest.approx(thd, abs=0.003)
    else:
        # Sensor noise counts in full in one cycle, in part in pqopen-lib's ten, and hardly in the mean wave.
        mean_wave = describe([cycles.waves.mean(axis=0)], 50)[0]
        assert mean_wave[FEATURE_NAMES.index("i_thd")] < thd < cycles["i_thd"].mean() < thd + 0.025
