"""Every usual fitting on every supply is sound, and its true faults are still found."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks import switch_ons
from benchmarks.supplies import judge_clips, measure_clips
from nilm_etl.simulation import Use
from nilm_etl.sources import list_recordings
from nilm_models.health import check
from tests.models.health import support
from tests.models.health.support import DAY, NOON, RATE, faults, gains, measure, sines


@cache
def home(supply, solar_w=0, idle=False):
    legs = 3 if supply == "three" else 2
    uses = [Use("Kettle", (3 + 4 * leg, 5 + 4 * leg), unit=leg, legs=(leg,)) for leg in range(legs)]
    uses += [Use("Water heater", (15, 18), legs=(0, 1))]
    return support.home(20, uses=[] if idle else uses, supply=supply, solar_w=solar_w, base_w=150)


def thirds(checked):
    return [row[0]["thirds"] for row in checked.rows["verdicts"].to_pylist()]


def supplies(checked):
    return set(checked.health["supply"].to_pylist())


@pytest.mark.parametrize("solar_w", [0, 4000])
@pytest.mark.parametrize("one_voltage", [False, True])
@pytest.mark.parametrize("supply", ["split", "two", "three"])
def test_the_supply_is_recognised_and_a_right_fitting_is_sound(supply, one_voltage, solar_w):
    volts, amps = home(supply, solar_w)
    found = check(measure(volts[0] if one_voltage else volts, amps))
    assert (found.problems, supplies(found)) == ([], {supply})
    is_opposite = one_voltage and supply == "split"
    assert gains(found) == [[(0, 20, -1 if leg and is_opposite else 1)] for leg in range(len(amps))]
    assert thirds(found) == [leg * (one_voltage and not is_opposite) for leg in range(len(amps))]


@pytest.mark.parametrize("solar_w", [0, 4000])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_idle_second_leg_takes_its_sign_from_the_first(sign, solar_w):
    volts, amps = home("split", solar_w, idle=True)
    found = check(measure(volts[0], amps * [[1], [sign]]))
    assert (found.problems, gains(found)) == ([], [[(0, 20, 1)], [(0, 20, -sign)]])


@pytest.mark.parametrize(
    ("supply", "one_voltage", "signs", "expected"),
    [
        ("split", False, [1, -1], [None, "reversed"]),
        ("split", True, [-1, 1], ["reversed", None]),
        ("two", True, [1, -1], [None, "reversed"]),
        ("three", False, [1, -1, 1], [None, "reversed", None]),
        ("three", True, [1, 1, -1], [None, None, "reversed"]),
        ("split", True, [1, 0], [None, "no_current"]),
        ("three", True, [1, 0, 1], [None, "no_current", None]),
    ],
)
def test_a_reversed_or_fallen_clamp_is_still_found(supply, one_voltage, signs, expected):
    volts, amps = home(supply)
    factors = np.where(np.c_[signs] == 0, np.arange(20 * RATE) < 12.5 * RATE, np.c_[signs])
    assert faults(check(measure(volts[0] if one_voltage else volts, amps * factors))) == expected


@pytest.mark.parametrize("sign", [1, -1])
def test_a_second_clamp_that_is_turned_round_is_reported(sign):
    volts, amps = home("split")
    rows = [measure(volts[0], amps * [[1], [sign * way]], NOON + DAY / 24 * way) for way in (-1, 1)]
    found = check(pa.concat_tables(rows))
    assert faults(found) == [None, "reversed"]
    assert [row[0][2] for row in gains(found)] == [1, sign, 1, -sign]


def test_clamps_that_are_swapped_between_phases_with_their_own_voltages_are_a_fault():
    volts, amps = home("three")
    assert faults(check(measure(volts, amps[[0, 2, 1]]))) == [None, "wrong_phase", "wrong_phase"]


@pytest.mark.parametrize("one_voltage", [False, True])
@pytest.mark.parametrize(
    ("supply", "stated"),
    [("split", "three"), ("split", "single"), ("three", "split"), ("three", "single"), ("two", "split")],
)
def test_a_statement_that_the_waveforms_contradict(supply, stated, one_voltage):
    volts, amps = home(supply)
    volts = volts[0] if one_voltage else volts
    found = check(measure(volts, amps, supply=stated))
    [problem] = found.problems
    assert f"stated as '{stated}', but" in problem
    assert f"state `supply` as '{supply}'" in problem
    right = check(measure(volts, amps, supply=supply))
    assert (right.problems, gains(right), thirds(right)) == ([], gains(found), thirds(found))


def test_circuits_on_one_phase_are_not_taken_for_three():
    volts, amps = support.home(20, uses=[("Kettle", 3, 6)])
    others = [support.home(20, uses=[(label, 8, 14)], base_w=0)[1] for label in ("Fridge", "Laptop")]
    found = check(measure(volts, np.array([amps, *others])))
    assert (found.problems, thirds(found), supplies(found)) == ([], [0, 0, 0], {None})


def test_a_weak_sign_that_comes_every_day_moves_no_clamp():
    volts, amps = sines(1000)[0], np.array([sines(1000)[1], sines(60 + 110j)[1]])  # a motor's circuit
    found = check(pa.concat_tables([measure(volts, amps, NOON + day * DAY) for day in range(6)]))
    assert (found.problems, set(thirds(found))) == ([], {0})


def test_circuits_on_three_phases_are_each_placed():
    volts, amps = home("three")
    found = check(measure(volts[0], np.vstack([amps, home("three", idle=True)[1][::-1]])))
    assert (found.problems, thirds(found)) == ([], [0, 1, 2, 2, 1, 0])


def test_what_the_currents_leave_open_is_not_booked_until_it_is_stated_or_shown():
    turns = np.exp(2j * np.pi * np.arange(3) / 3)
    volts = sines(1)[0]
    motors = np.array([sines((450 + 900j) * turn)[1] for turn in turns])
    found = check(measure(volts, motors))
    assert faults(found)[1:] == ["unknown_phase"] * 2
    assert gains(found)[1:] == [[(0, 10, None)]] * 2
    assert "State the `supply`" in found.problems[-1]
    assert thirds(check(measure(volts, motors, supply="three"))) == [0, 1, 2]
    day_before = measure(home("three")[0][0], home("three")[1], NOON - DAY)
    later = check(pa.concat_tables([day_before, measure(volts, motors)]))
    assert (thirds(later), any("phase" in it for it in later.problems)) == ([0, 1, 2] * 2, False)


def test_a_clamp_keeps_its_phase_on_a_day_without_the_others_files():
    volts, amps = home("three")
    rows = [measure(volts[0], own, NOON - DAY, channel=f"L{leg}") for leg, own in enumerate(amps)]
    found = check(pa.concat_tables([*rows, measure(volts[0], amps[2], channel="L2")]), as_of=NOON)
    assert (found.problems, thirds(found)) == ([], [0, 1, 2, 2])


def test_chance_sags_do_not_put_a_real_sound_clamp_on_another_phase(shared_data, tmp_path):
    switch_ons.assemble("0312_1500", tmp_path, seed=0, mean_gap_s=8)
    assert check(support.measure_recordings(list_recordings(tmp_path))).problems == []


def test_one_voltage_places_no_clamp_of_a_real_building_wrongly(shared_data):
    snapshots = pd.read_parquet(shared_data / "tables" / "lab-mains-snapshots.parquet").iloc[::33]
    placed = 0
    for row in snapshots.to_dict("records"):
        volts, amps = (np.array([np.tile(row[f"{it}{leg}"], 20) for leg in "123"]) for it in "vi")
        found = check(measure(volts[0], amps, rate=3200))
        booked = [(leg, thirds(found)[leg], gain) for leg, [(*_, gain)] in enumerate(gains(found)) if gain]
        assert all((own, gain) == (leg, 1) for leg, own, gain in booked)
        placed += len(booked) == 3
    assert (len(snapshots), placed >= 24) == (40, True)


@pytest.mark.parametrize(("supply", "seeds"), [("two", (2, 31, 34, 36, 157, 207, 214)), ("three", (28,))])
def test_clamps_that_the_sun_leaves_unclear_are_not_booked(supply, seeds):
    """Each of these passes for another fitting, by the angles at which its currents stand."""
    assert set(judge_clips(measure_clips(supply, True, True, seeds), supply, True).values()) == {"not booked"}


@pytest.mark.parametrize("first", [0, 1])
def test_two_stated_phases_are_placed_by_their_inverter(first):
    volts, amps = home("two", 4000, idle=True)
    unstated, stated = (
        check(measure(volts[first], amps[[first, 1 - first]], supply=it)) for it in (None, "two")
    )
    assert faults(unstated) == ["unknown_phase"] * 2
    assert thirds(stated) == [0, 1 + first]
    assert "unknown_phase" not in faults(stated)


@pytest.mark.parametrize("stated", [None, "three"])
@pytest.mark.parametrize("voltage", [1, 2])
def test_a_first_clamp_on_another_phase_is_not_taken_to_export(voltage, stated):
    volts, amps = home("three", idle=True)
    motor = np.roll(volts, round(RATE / 50 / 10), axis=1) / 50  # it lags by 36 degrees
    motor *= (np.arange(20 * RATE) > 5 * RATE) & (np.arange(20 * RATE) < 13 * RATE)
    found = check(measure(volts[voltage], amps + motor, supply=stated))
    assert (found.problems, thirds(found)) == ([], [(leg - voltage) % 3 for leg in range(3)])


def test_an_export_that_a_heat_pump_flattens_is_not_clipped():
    assert check(measure_clips("three", True, True, [15])).problems == []


def test_a_leg_is_lacking_while_its_clamp_is_off_but_not_when_a_meter_is_renamed():
    volts, amps = home("split")
    found = check(measure(volts, amps * [np.ones(20 * RATE), np.arange(20 * RATE) < 12.5 * RATE]))
    [(start_s, stop_s)] = [
        (it["start_s"], it["stop_s"]) for it in found.rows["verdicts"][0].as_py() if it["lacks_leg"]
    ]
    assert (start_s, stop_s) == pytest.approx((13, 20), abs=1)
    days = [
        measure(volts[0], amps[0], NOON + day * DAY, channel=name, supply="single")
        for day, name in enumerate(["old", "new"])
    ]
    assert not any(
        it["lacks_leg"] for row in check(pa.concat_tables(days)).rows["verdicts"].to_pylist() for it in row
    )
