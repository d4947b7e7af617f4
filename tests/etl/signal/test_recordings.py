"""Whole recordings: stretches, blocks, sensor faults and unusable input."""

import itertools
from dataclasses import fields
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nilm_etl.batch.polarity import Polarity
from nilm_etl.core.errors import InputError
from nilm_etl.signal import SURVEY_SECONDS, Cycles, Flag, analyse, analyse_block, margin_samples, survey
from tests.etl.signal.reference import mains

SINE = {1: (5.0, 0.0)}


def flagged(cycles, flag):
    return cycles.offset_s[cycles.flags & flag != 0]


def test_each_steady_stretch_gives_ten_cycles_and_inrush_none():
    voltage, current = mains(cycles=200, current=SINE)
    time = np.arange(voltage.size) / 6400
    gain = np.select([time < 1, time < 3], [0, 1 + 6 * np.exp(-(time - 1) / 0.05)], 0.5)
    cycles = analyse(voltage, current * gain, 6400)
    assert cycles.steady.all()
    np.testing.assert_allclose(cycles["i_rms"], np.repeat([0, 5, 2.5], 10), atol=0.35)
    assert cycles.signature()[0][1].std() == pytest.approx(5, rel=0.02)
    assert len(analyse(voltage, current * gain, 6400, cycles=25)) == 75
    everything = analyse(voltage, current * gain, 6400, cycles="all")
    np.testing.assert_array_equal(everything.signature()[0], cycles.signature()[0])


def test_a_burst_fired_heater_is_steady_and_a_restless_load_is_still_represented():
    voltage, current = mains(cycles=100, start=-np.pi / 2, current=SINE)
    cycle = np.arange(voltage.size) // 128
    assert analyse(voltage, current * (cycle % 2), 6400).steady.all()
    restless = analyse(voltage, current * (cycle > 20) * (2 + np.sin(cycle / 2)), 6400)
    assert restless.steady.tolist() == [True] * 10 + [False] * 10
    assert restless.signature()[0][1].std() > 5


@given(st.integers(0, 2**32 - 1), st.sampled_from([3, 10, 40, "all"]), st.sampled_from([2000, 16_000]))
def test_blocks_give_the_rows_of_the_whole_wherever_they_are_cut(seed, wanted, sample_rate):
    random = np.random.default_rng(seed)
    voltage, current = mains(sample_rate, 50.07, cycles=1500)
    size = voltage.size
    current *= np.interp(
        np.arange(size), np.sort(random.integers(0, size, 30)), np.repeat(random.normal(size=15), 2)
    )
    current += random.normal(0, 0.05, size)
    for value in (0, np.nan, 0, 9.9e37):
        start = random.integers(sample_rate, size)
        voltage[start : start + int(random.exponential(0.5 * sample_rate)) + 1] = value
    whole = analyse(voltage, current, sample_rate, cycles=wanted)
    head = int(SURVEY_SECONDS * sample_rate)
    supply = survey(voltage[:head], current[:head], sample_rate)
    cuts, margin = [0, *np.sort(random.integers(0, size, 5)), size], margin_samples(supply, wanted)

    def in_blocks(polarity):
        how = {"cycles": wanted, "is_reversed": partial(polarity.is_reversed, "1")}
        for keep in itertools.pairwise(cuts):
            part = slice(max(0, keep[0] - margin), keep[1] + margin)
            yield analyse_block(
                voltage[part], current[part], supply, first_sample=part.start, keep=keep, **how
            )

    blocks = list(in_blocks(first := Polarity()))
    if not first.was_right:
        blocks = list(in_blocks(Polarity(first.reversed_channels)))
    for field in fields(Cycles):
        joined = np.concatenate([getattr(block, field.name) for block in blocks])
        np.testing.assert_array_equal(joined, getattr(whole, field.name), err_msg=field.name)


def test_a_reversed_probe_is_corrected_on_an_appliance_and_an_exporting_mains_keeps_its_sign():
    voltage, current = mains()
    right, reversed_probe = analyse(voltage, current, 6400), analyse(voltage, -current, 6400)
    np.testing.assert_allclose(reversed_probe.waves, right.waves, atol=1e-5)
    np.testing.assert_allclose(reversed_probe["active_power_w"], right["active_power_w"], rtol=1e-6)
    assert (reversed_probe.flags == Flag.REVERSED_PROBE).all()
    exporting = analyse(voltage, -current, 6400, kind="mains")
    assert (exporting["active_power_w"] < -900).all() and not exporting.flags.any()


def test_a_capacitor_with_a_small_phase_error_is_not_a_reversed_probe():
    cycles = analyse(*mains(current={1: (1.0, np.pi / 2 + 0.02)}), 6400)
    assert not cycles.flags.any() and (cycles["reactive_power_var"] < -200).all()


@pytest.mark.parametrize("sample_rate", [2000, 6400, 30_000])
@pytest.mark.parametrize("channel", [0, 1])
def test_clipping_is_flagged_in_the_cycles_that_have_it(sample_rate, channel):
    signals = np.array(mains(sample_rate, current=SINE, voltage={1: (230, 0)}, start=-np.pi / 2))
    part, limit = slice(sample_rate // 5, 2 * sample_rate // 5), 0.85 * signals[channel].max()
    signals[channel, part] = np.clip(signals[channel, part], -limit, limit)
    found = flagged(analyse(*signals, sample_rate, cycles="all"), Flag.CLIPPED)
    np.testing.assert_allclose(found, np.arange(10, 20) / 50, atol=1e-3)


def test_coarse_steps_and_a_half_wave_load_are_not_clipping():
    voltage, current = mains(250_000, cycles=6, current=SINE)
    assert not analyse(np.round(voltage / 4) * 4, np.round(current), 250_000).flags.any()
    assert not analyse(voltage, np.maximum(current, 0), 250_000).flags.any()


@pytest.mark.parametrize("filler", [0.0, np.nan, np.inf, 9.9e37])
@pytest.mark.parametrize("length", [10, 500])
def test_a_dropout_is_flagged_and_every_other_cycle_is_right(filler, length):
    voltage, current = mains(cycles=100)
    voltage[6400 : 6400 + length] = current[6400 : 6400 + length] = filler
    cycles = analyse(voltage, current, 6400, cycles="all")
    assert len(cycles) == 99
    assert 0.95 < flagged(cycles, Flag.DROPOUT).min() <= flagged(cycles, Flag.DROPOUT).max() < 1.12
    clean = cycles["active_power_w"][cycles.flags == 0]
    np.testing.assert_allclose(clean, clean[0], rtol=0.02)
    assert np.isfinite(analyse(voltage, current, 6400).features).all()


@pytest.mark.parametrize("channel", [0, 1])
@pytest.mark.parametrize("filler", [np.nan, 9.9e37])
def test_one_missing_sample_in_a_short_capture_costs_only_the_cycles_around_it(channel, filler):
    signals = np.array(mains(cycles=10))
    expected = analyse(*signals, 6400).signature()[0]
    signals[channel, 700] = filler
    np.testing.assert_allclose(analyse(*signals, 6400).signature()[0], expected, atol=0.05)


@pytest.mark.parametrize("sample_rate", [2000, 6400, 30_000])
@pytest.mark.parametrize("filler", [np.nan, 9.9e37])
def test_a_missing_current_sample_spoils_no_wave_without_a_flag(sample_rate, filler):
    """A wave is made from samples beyond its cycle too, and at the ends from the samples a period away."""
    voltage, current = mains(sample_rate, cycles=8.3)
    for place in range(0, voltage.size, voltage.size // 101):
        found = analyse(
            voltage, np.where(np.arange(voltage.size) == place, filler, current), sample_rate, cycles="all"
        )
        sound = found.waves[found.flags == 0]
        assert len(sound) >= len(found) - 3
        np.testing.assert_allclose(sound[:, 1] - sound[0, 1], 0, atol=0.02)


def test_a_dip_is_flagged_and_a_long_outage_leaves_no_rows():
    voltage, current = mains(cycles=300, start=-np.pi / 2)
    voltage[6400:7040] *= 0.7
    voltage[12_800:25_600] = 0
    cycles = analyse(voltage, current, 6400, cycles="all")
    np.testing.assert_allclose(flagged(cycles, Flag.VOLTAGE_DIP)[:5], np.arange(50, 55) / 50, atol=1e-3)
    assert not ((cycles.offset_s > 2.02) & (cycles.offset_s < 3.96)).any()


@pytest.mark.parametrize(("gain", "dips"), [(0.7, 25), (1.2, 0)])
def test_a_recording_may_start_inside_a_dip_or_a_swell(gain, dips):
    voltage, current = mains(cycles=150, start=-np.pi / 2)
    voltage[: 25 * 128] *= gain
    cycles = analyse(voltage, current, 6400, cycles="all")
    np.testing.assert_allclose(flagged(cycles, Flag.VOLTAGE_DIP), np.arange(dips) / 50, atol=1e-3)
    assert cycles.steady[30:].all()


@pytest.mark.parametrize("frequency", [49.3, 50, 58.7])
def test_channels_swapped_before_scaling_are_told_by_their_shapes(frequency):
    voltage, current = mains(6400, frequency, cycles=100, current={1: (8.0, -0.4), 3: (1.6, 1.0)})
    assert len(analyse(voltage, current, 6400)) == 10
    with pytest.raises(InputError, match=r"20% distortion.*swapped"):
        analyse(current * 20, voltage / 20, 6400)


VOLTS, AMPS = mains()


@pytest.mark.parametrize(
    ("voltage", "current", "sample_rate", "cause"),
    [
        (0 * VOLTS, AMPS, 6400, "no mains"),
        (np.random.default_rng(0).normal(0, 200, VOLTS.size), AMPS, 6400, "no mains"),
        (np.random.default_rng(0).normal(0, 200, 130), AMPS[:130], 6400, "no mains"),
        (VOLTS / 400, AMPS, 6400, "voltage scale"),
        (VOLTS[:60], AMPS[:60], 6400, "shorter than one mains period"),
        (VOLTS[:115], AMPS[:115], 6400, "shorter than one mains period"),
        ([], [], 6400, "shorter than one mains period"),
        (VOLTS * np.nan, AMPS, 6400, "voltage is missing"),
        (VOLTS, AMPS * np.nan, 6400, "current is missing"),
        (AMPS, VOLTS, 6400, "swapped"),
        (VOLTS / 30, VOLTS, 6400, "swapped"),
        (VOLTS / 3.5, VOLTS, 6400, "swapped"),
        (VOLTS, AMPS, 12_800, "100.0 Hz.*check the sample rate"),
        (VOLTS, AMPS, 6400 * 48 / 44.1, "check the sample rate"),
        (VOLTS, AMPS, 2000, "check the sample rate"),
        (VOLTS, AMPS, 64_000, "check the sample rate"),
        (VOLTS, AMPS, float("nan"), "sample rate"),
        (VOLTS, AMPS[1:], 6400, "one length"),
        (["a"], ["b"], 6400, "numbers"),
    ],
)
def test_unusable_input_names_its_cause(voltage, current, sample_rate, cause):
    with pytest.raises(InputError, match=cause):
        analyse(voltage, current, sample_rate)


def test_a_stated_frequency_catches_a_rate_that_turns_50_into_60():
    with pytest.raises(InputError, match="check the sample rate"):
        analyse(VOLTS, AMPS, 7680, mains_frequency=50)


@given(st.integers(0, 2**32 - 1), st.integers(30, 600), st.sampled_from([0, 1e-20, 1, 30, 300, 1e12, 1e37]))
def test_damaged_samples_give_a_finite_signature_or_an_input_error(seed, count, damage):
    random = np.random.default_rng(seed)
    signals = np.array(mains(2000, cycles=count / 40))
    signals += (
        random.normal(0, 1, signals.shape) * damage * (random.random(signals.shape) < random.random() ** 4)
    )
    try:
        wave, frequency = analyse(*signals, 2000).signature()
    except InputError:
        return
    assert np.isfinite(wave).all() and 25 < frequency < 100


@pytest.mark.parametrize("name", ["plaid-cycles", "plaid-event-cycles"])
def test_every_real_capture_of_one_period_is_one_cycle(shared_data, name):
    for row in pd.read_parquet(shared_data / "waveforms" / name / "captures.parquet").itertuples():
        cycles = analyse(row.voltage, row.current, row.sample_rate)
        assert cycles["frequency_hz"].tolist() == [60]
        assert cycles["i_rms"][0] == pytest.approx(row.current.std(), rel=1e-3)


def test_a_console_on_standby_has_one_polarity(shared_data):
    path = shared_data.parent / "cases/sources/standby-bursts/console.csv"
    voltage, current = np.loadtxt(path, delimiter=",", skiprows=1).T
    for sign in (1, -1):
        found = analyse(voltage, sign * current, 7680, cycles="all")
        assert len(set(found.flags & Flag.REVERSED_PROBE)) == 1
        assert (found["reactive_power_var"] < 0).all()
        assert found["active_power_w"].mean() == pytest.approx(6.42, abs=0.01)
