"""Each fault is named and gets the right verdict, and a healthy site raises no alarm."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

from nilm_etl.sources import list_recordings, open_recording
from nilm_models.health import check
from tests.models.health.support import (
    DAY,
    NIGHT,
    NOON,
    RATE,
    faults,
    gains,
    home,
    measure,
    measure_recordings,
    sines,
)

THIRD = round(RATE / 150)  # of a period, in samples
SOME = ("Kettle", "Fridge", "Microwave", "Laptop")
KETTLE = [("Kettle", 8, 20)]


def checked(*tables, **options):
    return check(pa.concat_tables(tables), **options)


def later(seconds, start=NOON):
    return start + timedelta(seconds=seconds)


def at(seconds):
    return round(seconds * RATE)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("start", "solar_w"), [(NIGHT, 0), (NOON, 0), (NOON, 1200), (NOON, 6000)])
def test_a_home_is_well_as_it_is_and_reversed_when_it_is_not(seed, start, solar_w):
    voltage, current = home(start=start, solar_w=solar_w, appliances=SOME, seed=seed)
    well, turned = (checked(measure(voltage, sign * current, start)) for sign in (1, -1))
    assert (faults(well), gains(well)) == ([None], [[(0, 30, 1)]])
    assert (faults(turned), gains(turned)) == (["reversed"], [[(0, 30, -1)]])


@pytest.mark.parametrize("seed", range(4))
def test_with_no_switching_the_sun_s_drift_and_the_rectifiers_tell(seed):
    assert faults(checked(measure(*home(uses=[], solar_w=3000, seed=seed)))) == [None]
    voltage, current = home(uses=[], seed=seed)
    assert faults(checked(measure(voltage, -current))) == ["reversed"]


@pytest.mark.parametrize(
    ("start", "timezone", "fault", "gain"),
    [
        (NOON, None, "unknown_polarity", None),
        (NIGHT, None, "reversed", -1),
        (NOON, "Australia/Sydney", "reversed", -1),
        (NIGHT, "Australia/Sydney", "unknown_polarity", None),
        ("2024-03-04T12:00+10:00", None, "unknown_polarity", None),
    ],
)
def test_a_bare_export_is_open_unless_it_is_night_at_the_site(start, timezone, fault, gain):
    found = checked(measure(*sines(-800), start, timezone=timezone))
    assert (faults(found), gains(found)) == ([fault], [[(0, 10, gain)]])


def test_the_order_of_steps_tells_when_nothing_else_does():
    assert faults(checked(measure(*sines(-100, -2100, -100)))) == ["reversed"]
    assert faults(checked(measure(*sines(-3000, -1000, -3000)))) == [None]
    assert faults(checked(measure(*sines(2100, 100, 2100)))) == [None]  # a thermostat


@pytest.mark.parametrize("shift", [0, THIRD, -THIRD])
def test_sunshine_that_a_wrong_fitting_shows_as_import_is_not_booked(shift):
    voltage, current = home(uses=[], solar_w=1500, base_w=300)
    found = checked(measure(voltage, np.roll(current, shift) if shift else -current))
    assert (faults(found), gains(found)) == (["unknown_polarity"], [[(0, 30, None)]])


@pytest.mark.parametrize("night", [NIGHT, NIGHT + DAY])
def test_a_bare_import_by_day_is_not_booked_beside_a_night_on_which_the_clamp_was_reversed(night):
    noon = measure(*sines(800), timezone="Europe/London")
    sound, turned = (measure(*sines(it), night, timezone="Europe/London") for it in (300, -300))
    assert gains(checked(noon, turned)) == [[(0, 10, None)], [(0, 10, -1)]]
    assert gains(checked(noon, sound)) == [[(0, 10, 1)]] * 2


def test_a_clamp_that_was_put_right_is_believed_once_its_loads_show_it():
    voltage, current = home()
    found = checked(measure(voltage, -current, NIGHT), measure(voltage, current, NOON + DAY))
    assert faults(found) == ["reversed", None]


def test_an_open_day_is_settled_by_the_night_after_it():
    noon = measure(*sines(-800), timezone="Europe/London")
    export, draw = (measure(*sines(it), NIGHT + DAY, timezone="Europe/London") for it in (-800, 300))
    assert faults(checked(noon, export)) == ["reversed", "reversed"]
    # A night's import cannot tell solar from a clamp that was put right.
    assert faults(checked(noon, draw)) == ["unknown_polarity", None]


@pytest.mark.parametrize("pause_s", [0, 3, 400, 7200])
@pytest.mark.parametrize("solar_w", [0, 4000])
def test_a_clamp_that_is_turned_between_files_is_named_with_its_time(pause_s, solar_w):
    voltage, current = home(40, uses=[("Vacuum cleaner", 5, 25), ("Kettle", 10, 30)], solar_w=solar_w)
    first = measure(voltage[: at(20)], current[: at(20)])
    second = measure(voltage[at(20) :], -current[at(20) :], later(20 + pause_s))
    for order in (1, -1):
        found = checked(*[first, second][::order])
        assert gains(found)[::order] == [[(0, 20, 1)], [(0, 20, -1)]]
        assert (
            f"Site h, channel 1, 2024-03-04: The clamp was turned round at {later(20 + pause_s):%T}"
            in str(found.problems)
        )


def test_a_mirror_image_across_files_needs_no_other_sign():
    found = checked(measure(*sines(2000)), measure(*sines(-2000), later(10)))
    assert gains(found) == [[(0, 10, 1)], [(0, 10, -1)]]


@pytest.mark.parametrize("off_s", [0, 1.5, 8])
def test_a_clamp_that_is_turned_within_a_file(off_s):
    voltage, current = home(40, uses=[("Kettle", 5, 35)])
    current[at(14.4) :] *= -1
    current[at(14.4) : at(14.4 + off_s)] = 0
    found = checked(measure(voltage, current))
    (spans,) = gains(found)
    assert "reversed" in faults(found)[0]
    assert (spans[0][2], spans[-1][2]) == (1, -1)
    assert 14 <= spans[0][1] <= spans[-1][0] <= 15 + off_s


def test_a_kettle_that_mirrors_the_sun_is_no_flip():
    voltage, current = home(uses=KETTLE)
    kettle_w = np.mean((voltage * current)[at(10) : at(18)])
    found = checked(measure(voltage, current - (kettle_w + 60) / 2 * voltage / np.mean(voltage**2)))
    assert faults(found) == [None]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("shift", [THIRD, -THIRD])
def test_a_clamp_on_another_phase_books_nothing(seed, sign, shift):
    voltage, current = home(seed=seed)
    found = checked(measure(voltage, sign * np.roll(current, shift)))
    assert (faults(found), gains(found)) == (["wrong_phase"], [[(0, 30, None)]])


def test_a_large_motor_is_not_a_heater_on_another_phase():
    voltage, current = home(uses=[("Fridge", 5, 12), ("Fridge", 18, 25)], base_w=10)
    assert faults(checked(measure(voltage, 10 * current))) == [None]


def test_a_motor_s_start_that_a_new_file_cuts_off_is_no_heater_either():
    voltage, current = home(uses=[("Fridge", 2, 27), ("Vacuum cleaner", 10, 20)])
    files = [
        measure(voltage[at(it) : at(it + 1)], current[at(it) : at(it + 1)], later(it)) for it in range(14)
    ]
    assert faults(checked(*files)) == [None]


def test_clipping_is_counted_and_marked_but_an_inrush_may_clip():
    voltage, current = home(uses=KETTLE)
    found = checked(measure(voltage, np.clip(current, -6, 6)))
    assert faults(found) == ["clipped"]
    assert found.health["clipped_s"].to_pylist() == [pytest.approx(12, abs=0.1)]
    (suspect,) = (it for it in found.rows["verdicts"][0].as_py() if it["suspect"])
    assert (suspect["start_s"], suspect["stop_s"]) == pytest.approx((8, 20), abs=1)
    voltage, current = home(uses=[("Vacuum cleaner", 8, 20)])
    found = checked(measure(voltage, np.clip(current, *np.quantile(current, [0.002, 0.998]))))
    assert found.health["clipped_s"][0].as_py() > 0
    assert faults(found) == [None]


@pytest.mark.parametrize("thinning", [1, 2])
@pytest.mark.parametrize("noise_a", [0, 0.004, 0.012])
@pytest.mark.parametrize("rails", [(-8, 8), (-99, 8), (-6, 99), (-5, 5)])
def test_clipping_is_found_under_noise_and_on_one_side(rails, noise_a, thinning):
    voltage, current = (it[::thinning] for it in sines(150, 2150, 150, seconds=3))
    current = np.clip(current, *rails) + np.random.default_rng(0).normal(0, noise_a, len(current))
    found = checked(measure(voltage, current, rate=RATE // thinning))
    assert faults(found) == ["clipped"]
    (suspect,) = (it for it in found.rows["verdicts"][0].as_py() if it["suspect"])
    assert (suspect["start_s"], suspect["stop_s"]) == pytest.approx((3, 6), abs=1)


@pytest.mark.parametrize("noise_v", [0, 0.2])
@pytest.mark.parametrize("rails", [(-280, 280), (-999, 250)])
def test_a_clipped_voltage_is_found(rails, noise_v):
    voltage, current = (it[::2] for it in sines(500, seconds=3))
    voltage = np.clip(voltage, *rails) + np.random.default_rng(0).normal(0, noise_v, len(voltage))
    found = checked(measure(voltage, current, rate=RATE // 2))
    assert faults(found) == ["clipped"]
    assert found.health["clipped_s"].to_pylist() == [pytest.approx(3, abs=0.1)]


def test_waves_that_are_flat_by_nature_are_not_clipped():
    angle = 2 * np.pi * 50.02 * np.arange(2 * RATE) / RATE
    sine = np.sin(angle)
    flattened = (  # up to the limits of EN 50160
        sine + third * np.sin(3 * angle) - fifth * np.sin(5 * angle)
        for third in (0, 0.03, 0.05)
        for fifth in (0, 0.02, 0.03, 0.04, 0.06)
    )
    cases = [(325 * it, 10 * it) for it in flattened]
    cases += [(325 * sine, 6 * np.maximum(sine, 0) + base * sine) for base in (0, 0.03, 0.06, 0.1, 0.3)]
    cases += [(325 * sine, np.round(steps * sine) / 2) for steps in (5.4, 8, 12.4)]
    for number, (voltage, current) in enumerate(cases):
        assert checked(measure(voltage, current)).health["clipped_s"].to_pylist() == [0], number


@pytest.mark.parametrize("fall_s", [15, 24])
@pytest.mark.parametrize(("hum_a", "lead"), [(0.014, 1), (0.03, 0), (0.05, 2), (0.05, 3)])
def test_a_fallen_clamp_that_picks_up_hum_has_no_current(hum_a, lead, fall_s):
    voltage, current = home(uses=KETTLE)
    hum = hum_a * np.roll(voltage, -round(lead * RATE / 314)) / voltage.std()
    hum += np.random.default_rng(0).normal(0, 0.004, len(hum))
    falling = np.where(np.arange(len(current)) < at(fall_s), current, hum)
    days = [measure(voltage, it, NOON + day * DAY) for day, it in enumerate([falling, hum, current])]
    found = checked(*days)
    assert faults(found) == ["no_current", "no_current", None]
    (before, after), *later_days = gains(found)
    assert (before[2], after[2]) == (1, None) and fall_s - 1 <= after[0] <= fall_s
    assert later_days == [[(0, 30, None)], [(0, 30, 1)]]


@pytest.mark.parametrize("base_w", [4, 8, 13])
@pytest.mark.parametrize("uses", [[], KETTLE, [("Kettle", -5, 12)], [("Fridge", -5, 12)]])
def test_a_home_that_idles_at_a_few_watts_has_not_lost_its_clamp(base_w, uses):
    days = [home(uses=it, base_w=base_w) for it in (uses, [("Fridge", -5, 40)], [])]
    found = checked(*(measure(*it, NOON + day * DAY) for day, it in enumerate(days)))
    assert faults(found) == [None] * 3


def test_a_clamp_that_fell_off_stays_off_and_a_glitch_is_no_fault():
    voltage, current = home(uses=KETTLE)
    noise = np.random.default_rng(0).normal(0.01, 0.02, len(current))
    falling = np.where(np.arange(len(current)) < at(15), current, noise)
    days = [measure(voltage, it, NOON + day * DAY) for day, it in enumerate([falling, noise, noise, current])]
    found = checked(*days)
    assert faults(found) == ["no_current"] * 3 + [None]
    assert gains(found) == [[(0, 15, 1), (15, 30, None)], [(0, 30, None)], [(0, 30, None)], [(0, 30, 1)]]
    current[at(3) : at(5)] = 0
    assert faults(checked(measure(voltage, current))) == [None]


def test_a_circuit_that_rests_has_not_lost_its_clamp():
    voltage, mains = home()
    oven, idle = home(uses=KETTLE, base_w=0)[1], home(uses=[], base_w=0)[1]
    days = [
        measure([voltage] * 3, [mains, circuit, idle], NOON + day * DAY)
        for day, circuit in enumerate([oven, idle])
    ]
    assert set(faults(checked(*days))) == {None}
    dropped = measure([voltage] * 3, [idle, idle, idle], NOON + 2 * DAY)
    assert faults(checked(*days, dropped))[-3:] == ["no_current", None, None]


def test_a_last_load_that_goes_off_is_no_fallen_clamp():
    assert faults(checked(measure(*home(uses=[("Kettle", -5, 12)], base_w=0)))) == [None]


def test_a_meter_that_records_all_day_has_gaps_but_no_partial_first_or_last_day():
    hour = measure(*sines(100, seconds=1), NOON - timedelta(hours=12)).to_pylist()[0]
    hour |= {
        name: hour[name] * 3600
        for name in ("recorded_s", "clipped_s", "power_w", "reactive_var", "v_rms", "i_rms")
    }
    hour |= {"duration_s": 3600.0, "harmonics": hour["harmonics"] * 60}
    starts = [hour["start"] + timedelta(hours=it) for it in range(15, 100) if it not in (30, 50, 51, 52)]
    rows = [hour | {"start": it, "stop": it + timedelta(hours=1), "recording": str(it)} for it in starts]
    found = check(pa.Table.from_pylist(rows, measure(*sines(100, seconds=1)).schema))
    assert [it / 3600 for it in found.health["covered_s"].to_pylist()] == [9, 23, 21, 24, 4]
    assert faults(found) == [None, None, "gap", None, None]


def test_a_dead_voltage_names_its_phase_alone():
    voltage, current = home()
    late = np.where(np.arange(len(voltage)) < at(14), 0, voltage)
    found = checked(measure([voltage, late, 0 * voltage], [current, current, 0 * current]))
    assert faults(found) == [None, "no_voltage", "no_voltage"]
    assert found.health["covered_s"].to_pylist() == pytest.approx([30, 16, 0], abs=0.1)
    assert "check the voltage lead" in found.problems[0] and "power cut" in found.problems[1]


def test_files_side_by_side_are_judged_apart_and_their_time_counts_once():
    voltage, current = home()
    found = checked(measure(voltage, current), measure(voltage, -current), measure(voltage, current))
    assert gains(found) == [[(0, 30, 1)], [(0, 30, -1)], [(0, 30, 1)]]
    assert found.health["covered_s"].to_pylist() == [pytest.approx(30)]


@pytest.mark.parametrize(
    ("levels", "start_s", "fault"),
    [
        ((100, 2100, 100, 2100, 100), 0, None),  # a copy
        ((200, 4200, 200, 4200, 200), 0, None),  # a correction
        ((700, 700, 700, 300, 300), 0, None),  # another circuit
        ((700, 1100, 500, 900, 300), 0, "overlap"),  # it switches with the first
        ((700, 300), 22, "overlap"),  # a file with a wrong start
    ],
)
def test_an_overlap_is_a_fault_unless_it_counts_once_or_is_another_circuit(levels, start_s, fault):
    first = measure(*sines(100, 2100, 100, 2100, 100))
    second = measure(*sines(*levels), later(start_s), current_scale=1.0 if levels[0] == 200 else None)
    found = checked(first, second)
    assert faults(found) == [fault]
    assert found.health["untrusted_s"].to_pylist() == [pytest.approx(10 * len(levels) * bool(fault), abs=0.1)]


def test_a_recording_with_no_start_time_is_judged_too():
    voltage, current = home()
    found = checked(measure(voltage, -current, None), measure(voltage, current, None))
    assert gains(found) == [[(0, 30, -1)], [(0, 30, 1)]]
    assert found.health.select(["day", "covered_s"]).to_pylist() == [{"day": None, "covered_s": 60}]


def test_a_file_is_divided_at_the_site_s_midnight():
    voltage, current = home()
    found = checked(measure(voltage, -current, "2024-03-04T23:59:50.25", timezone="Asia/Kolkata"))
    assert [str(day) for day in found.health["day"]] == ["2024-03-04", "2024-03-05"]
    assert found.health["covered_s"].to_pylist() == pytest.approx([9.75, 20.25], abs=0.01)
    assert gains(found) == [[(0, 30, -1)]]


@pytest.mark.parametrize(
    ("as_of", "missing"),
    [(None, "5 7"), ("2024-03-09", "5 7 8 9"), ("2024-03-09T00:00", "5 7 8"), ("2024-03-06T20:00Z", "5")],
)
def test_missing_days_run_to_the_newest_sample_or_the_day_given(as_of, missing):
    own = [measure(*sines(100), NOON + day * DAY) for day in (0, 2)]
    health = checked(*own, measure(*sines(100), NOON + 3 * DAY, site="other"), as_of=as_of).health.to_pandas()
    absent = health[(health.site == "h") & (health.fault == "missing")]
    assert " ".join(str(day.day) for day in absent.day) == missing
    assert (absent.covered_s == 0).all()
    assert health[health.fault != "missing"].problem.isna().all()


def test_a_meter_is_not_missing_because_another_s_file_ran_past_midnight():
    rows = [measure(*sines(100), f"2024-03-04T23:59:{second}", site=second) for second in ("50", "55")]
    assert set(faults(checked(*rows))) == {None}


@pytest.mark.parametrize(
    ("case", "fault", "expected"),
    [
        ("reversed-probe", "reversed", [[(0, 40, -1)]]),
        ("probe-flipped", "reversed", [[(0, 20, 1)], [(0, 20, -1)]]),
        ("clipped", "clipped", [[(0, 7, 1), (7, 20, 1), (20, 40, 1)]]),
        ("pulsed-heater", None, [[(0, 110, 1)]]),
    ],
)
def test_the_known_cases(shared_data, case, fault, expected):
    recordings = list_recordings(shared_data.parent / "cases/mains" / case, default_kind="mains")
    found = check(measure_recordings(recordings))
    assert (faults(found), gains(found)) == ([fault], expected)


@pytest.mark.parametrize("folder", ["ukdale-mains", "bench-switch-ons", "switch-on"])
def test_real_mains_raises_no_false_alarm_and_is_never_booked_as_generation(shared_data, folder):
    """One frame of UK-DALE has a reversed current, and one recording of each bench session has none."""
    for recording in list(list_recordings(shared_data / "waveforms" / folder))[:13]:
        with open_recording(recording) as opened:
            voltage, current = opened.read()
        as_is, inverted = (check(measure(voltage, it * current, rate=opened.sample_rate)) for it in (1, -1))
        if "baseline_evening" in recording.id:
            as_is, inverted = inverted, as_is
        assert faults(as_is) == ["no_current" if "nothing" in recording.id else None]
        if np.abs(np.mean(voltage * current)) > 15:
            assert gains(inverted)[0][0][2] in (-1, None)
