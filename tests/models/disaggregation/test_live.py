"""A feed that is written down after every chunk, as the service does it."""

import base64
import zlib
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nilm_etl.core.errors import InputError
from nilm_etl.simulation import Use, mains_capture
from nilm_models import disaggregate
from nilm_models.disaggregation import Disaggregator
from nilm_models.disaggregation.live.levels import Levels
from nilm_models.disaggregation.live.precision import PRECISIONS
from nilm_models.disaggregation.live.stream import VERSION, LiveStream
from tests.models.disaggregation.test_supplies import RATE, START, write


class Feed:
    def __init__(self, model, rate=RATE, start=START, **options):
        self.model, self.rate, self.start, self.options = model, rate, start, options
        self.state, self.events, self.largest = None, [], 0

    def send(self, voltage, current, at_s=None, more=True):
        volts, amps = np.atleast_2d(voltage), np.atleast_2d(current)
        time = None if at_s is None else self.start + timedelta(seconds=at_s)
        options = {"state": self.state, "start_time": self.start} | self.options
        self.stream = LiveStream(self.model, self.rate, "123"[: len(amps)], **options)
        self.events += self.stream.take(volts, amps, time)
        last, self.state = self.stream.write() if more else (self.stream.stop(), None)
        self.events, self.standing = self.events + last, self.stream.standing()
        self.largest = max(self.largest, len(self.state or ""))
        return self

    def send_all(self, voltage, current, sizes=(10**9,), more=False):
        first, count, sizes = 0, current.shape[-1], cycle(sizes)
        while first < count:
            part = slice(first, first := first + next(sizes))
            self.send(voltage[..., part], current[..., part], more=more or first < count)
        return self

    @property
    def energy_wh(self):
        return self.standing.energy_wh

    @property
    def running(self):
        origin_s = self.start.timestamp()
        return [(it.appliance, it.power_w, it.start_s - origin_s) for it in self.standing.running]


def described(events):
    fields = ("channel", "switch", "predicted", "unknown", "offset_s", "delta_power_w", "confidence")
    return [[getattr(event, name) for name in fields] for event in events]


def assert_same_events(events, expected):
    assert described(events) == [
        [
            *names,
            pytest.approx(offset_s, abs=1e-4),
            pytest.approx(watts, rel=2e-3),
            pytest.approx(sure, abs=0.03),
        ]
        for *names, offset_s, watts, sure in described(expected)
    ]


def assert_same_energy(found, expected, share=1e-3):
    """No name is out by more than this share of all the energy."""
    names = {*found, *expected}
    within = share * sum(map(abs, expected.values()))
    assert {name: found.get(name, 0) for name in names} == pytest.approx(
        {name: expected.get(name, 0) for name in names}, abs=within
    )


def running(*loads):
    return [
        (name, pytest.approx(watts, rel=0.12), pytest.approx(start_s, abs=within_s))
        for name, watts, start_s, within_s in loads
    ]


def between(time_s, start, stop):
    return (time_s >= start) & (time_s < stop)


@pytest.fixture(scope="module")
def phases(model, tmp_path_factory):
    """Three phases with loads across them, a dropout and an outage; what they give whole, and in a batch."""
    uses = [Use("Water heater", (3, 31), legs=(0, 1)), Use("Vacuum cleaner", (7, 13), legs=(1,))]
    uses += [Use("Fridge", (7.3, 26), legs=(2,)), Use("Kettle", (10, 17), legs=(0,))]
    uses += [Use("Microwave", (12, 23), legs=(0,)), Use("Laptop", (20, 99), legs=(1,))]
    house = mains_capture(36, uses=uses, supply="three", sample_rate=RATE)
    house.current[:, 15 * RATE : 15 * RATE + 300] = np.nan
    house.voltage[2, 28 * RATE : 34 * RATE] = 0
    folder = tmp_path_factory.mktemp("phases")
    summary = disaggregate(write(folder / "in", [(house.voltage, house.current, {})]), model, folder / "out")
    batch = list(pd.read_parquet(folder / "out/events.parquet").itertuples()), summary.energy_wh
    return house, Feed(model).send_all(house.voltage, house.current), batch


@settings(max_examples=6)
@given(sizes=st.lists(st.integers(0, 3) | st.integers(1, 30_000), max_size=3), last=st.integers(2000, 12_000))
@example(sizes=[], last=5 * RATE)
def test_chunks_of_any_size_give_what_the_whole_and_the_batch_give(model, phases, sizes, last):
    house, whole, (batch_events, batch_wh) = phases
    fed = Feed(model).send_all(house.voltage, house.current, [*sizes, last])
    assert len(whole.events) == len(house.events) and "1+2" in {event.channel for event in whole.events}
    for events, energy_wh in ((whole.events, whole.energy_wh), (batch_events, batch_wh)):
        assert_same_events(fed.events, events)
        assert_same_energy(fed.energy_wh, energy_wh)
    assert fed.running == running(*((*load, 1e-4) for load in whole.running)) != []


def test_single_samples_do_too_from_the_start_and_through_a_switching(model):
    house = mains_capture(6, uses=[("Vacuum cleaner", 1, 4)], sample_rate=2000)
    fed = Feed(model, 2000).send_all(house.voltage, house.current, [*[1] * 200, 1750, *[1] * 100, 10**6])
    whole = Feed(model, 2000).send_all(house.voltage, house.current)
    assert len(fed.events) == 2
    assert_same_events(fed.events, whole.events)
    assert_same_energy(fed.energy_wh, whole.energy_wh)


def test_one_voltage_serves_two_legs(model):
    uses = [Use("Water heater", (2, 99), legs=(0, 1)), Use("Kettle", (4, 7), legs=(1,))]
    house = mains_capture(10, uses=uses, supply="split", sample_rate=RATE)
    fed = Feed(model).send_all(house.voltage[0], house.current, [70, 70, 70, 70, 5000])
    assert [event.channel for event in fed.events] == ["1+2", "2", "2"]
    assert sum(fed.energy_wh.values()) == pytest.approx(sum(house.energy_wh.values()), rel=0.02)
    [heater] = fed.standing.running
    assert (heater.channel, heater.power_w) == ("1+2", pytest.approx(house.events[0].delta_power_w, rel=0.07))


def test_running_holds_what_is_on_named_or_not_and_never_the_floor(model):
    house = mains_capture(200, uses=[("Kettle", 10, 170), ("Fridge", 20, 999)], sample_rate=RATE)
    creeping_w = np.interp(np.arange(200 * RATE) / RATE, [40, 70], [0, 700])  # too slow for an event
    voltage, current = house.voltage, house.current + house.voltage * creeping_w / 230**2
    fed, seen = Feed(model), {}
    for second in range(0, 200, 5):
        part = slice(second * RATE, (second + 5) * RATE)
        seen[second + 5] = fed.send(voltage[part], current[part]).running
    kettle, fridge = ((it.label, it.delta_power_w, it.offset_s, 0.1) for it in house.events[:2])
    assert (seen[5], seen[15], seen[35]) == ([], running(kettle), running(kettle, fridge))
    assert seen[165] == running(kettle, fridge, ("unknown", 700, 55, 10))
    assert [name for name, *_ in seen[200]] == ["Fridge", "unknown"]
    assert fed.standing.always_on_w == pytest.approx(house.energy_wh["always_on"] * 18, rel=0.1)


def test_what_was_on_at_the_start_gets_its_energy_when_it_goes_off_long_after(model, stream):
    house = mains_capture(500, uses=[("Kettle", -5, 480), ("Fridge", 100, 300)], sample_rate=RATE)
    fed = Feed(model).send_all(house.voltage, house.current, [20 * RATE])
    assert fed.energy_wh["Kettle"] == pytest.approx(house.energy_wh["Kettle"], rel=0.03)
    assert_same_energy(fed.energy_wh, stream(model, house.voltage, house.current, RATE)[1].energy_wh())


def test_a_missed_switching_is_dated_to_the_second_minutes_later(model, stream, little_room):
    house = mains_capture(260, uses=[("Kettle", -5, 250)], sample_rate=RATE)
    idle = mains_capture(260, uses=[], sample_rate=RATE)
    share = np.interp(np.arange(260 * RATE) / RATE, [30, 50], [0, 1])  # too slow for an event
    current = idle.current + share * (house.current - idle.current)
    fed = Feed(model).send_all(house.voltage, current, [20 * RATE])
    assert [event.switch for event in fed.events] == ["off"]
    assert_same_energy(fed.energy_wh, stream(model, house.voltage, current, RATE)[1].energy_wh(), share=5e-3)


@settings(max_examples=25)
@given(watts=st.lists(st.integers(-3000, 3000), min_size=1, max_size=60), count=st.integers(1, 20))
def test_fewer_levels_keep_their_energy(watts, count):
    levels, stop = Levels(np.arange(len(watts)) ** 2, np.array(watts, float)), len(watts) ** 2
    fewer = levels.at_most(count, stop)
    assert len(fewer.watts) <= count
    assert fewer.by_second(0, stop).sum() == pytest.approx(levels.by_second(0, stop).sum(), abs=1e-3)


def test_a_load_that_varies_for_longer_than_seconds_are_kept_gets_its_energy(model, stream):
    house = mains_capture(400, uses=[("Kettle", 10, 200), ("Kettle", 210, 999)], sample_rate=RATE)
    time_s = np.arange(400 * RATE) / RATE
    taper_w = np.interp(time_s, [20, 60, 199.9, 200, 220, 260], [0, 1100, 1100, 0, 0, 1100])
    current = house.current + house.voltage * taper_w / 230**2
    fed = Feed(model).send_all(house.voltage, current, [10 * RATE])
    assert_same_energy(fed.energy_wh, stream(model, house.voltage, current, RATE)[1].energy_wh(), share=1e-4)
    assert fed.running == running(("Kettle", house.events[0].delta_power_w + 1100, 210, 0.1))


@pytest.fixture
def little_room(monkeypatch):
    """So that a short feed must merge its past."""
    less = [precision._replace(spans=24, levels=40) for precision in PRECISIONS]
    monkeypatch.setattr("nilm_models.disaggregation.live.stream.PRECISIONS", less)


def test_days_with_gaps_keep_their_energy_in_a_state_that_stops_growing(model, little_room):
    houses = [
        mains_capture(12, uses=[(name, 3, 8)], sample_rate=RATE) for name in ("Kettle", "Fan", "Fridge")
    ]
    start = datetime(2024, 3, 4, 23, 59, 53, 500_000, tzinfo=UTC)
    fed, whole, sizes = Feed(model, start=start), Disaggregator(model, RATE, start_time=start), []
    times_s = [*range(0, 4 * 86_400, 7200), 400 * 86_400]
    for time_s, house in zip(times_s, cycle(houses)):
        current = house.current * (1 + time_s // 86_400 % 3 / 10)  # each day has its own floor
        sizes.append(len(fed.send(house.voltage, current, time_s).state))
        whole.next_recording(start_time=start + timedelta(seconds=time_s))
        whole.feed(house.voltage, current)
    whole.finish()
    assert len(fed.events) == 2 * len(times_s)
    assert_same_energy(fed.energy_wh, whole.energy_wh(), share=3e-3)
    assert max(sizes[-12:]) < 1.1 * max(sizes[24:36])


def test_three_phases_with_every_load_on_fit_in_the_state_at_any_rate():
    rate, generator = 16_000, np.random.default_rng(0)
    time_s = np.arange(56 * rate) / rate
    angle = 2 * np.pi * (50 * time_s - np.arange(3)[:, None] / 3)
    voltage = (325 * np.sin(angle) + generator.normal(0, 1, angle.shape)).astype(np.float32)
    count = np.clip((time_s - np.arange(3)[:, None] / 4) // 0.85, 0, 60)  # of loads that are on
    current = (
        count * np.sin(angle) + np.sin(count) * np.sin(7 * angle) / 4 + generator.normal(0, 0.05, angle.shape)
    )
    fed = Feed(None, rate).send_all(voltage, current, [1000, 4 * rate + 77], more=True)
    assert (len(fed.running), len(fed.events)) == (180, 180)
    assert fed.largest < 64_000


@pytest.mark.parametrize("rate", [48_000, 250_000, 5_000_000])
def test_fast_samples_fit_in_the_state_and_keep_their_energy(rate):
    angle = 2 * np.pi * (50 * np.arange(rate // 5) / rate - np.arange(3)[:, None] / 3)
    voltage = (230 * np.sqrt(2) * np.sin(angle)).astype(np.float32)
    current = voltage / 52.9 + np.random.default_rng(0).standard_normal(angle.shape, np.float32) / 20
    fed = Feed(None, rate).send_all(voltage, current, [1, rate // 12, rate // 77])
    assert 0 < fed.largest < 64_000
    assert sum(fed.energy_wh.values()) == pytest.approx(3000 * 0.2 / 3600, rel=0.01)
    assert_same_energy(fed.energy_wh, Feed(None, rate).send_all(voltage, current).energy_wh)


@pytest.fixture(scope="module")
def kettle():
    house = mains_capture(30, uses=[("Kettle", 3, 24), ("Fridge", 8, 99)], sample_rate=RATE)

    def part(start_s, stop_s):
        return [
            signal[round(start_s * RATE) : round(stop_s * RATE)] for signal in (house.voltage, house.current)
        ]

    return part


def test_a_repeated_chunk_does_no_harm(model, kettle):
    once, again = Feed(model), Feed(model)
    for second in range(0, 30, 5):
        state = once.state
        once.send(*kettle(second, second + 5), second)
        assert Feed(model, state=state).send(*kettle(second, second + 5), second).state == once.state
        first = max(second - 2, 0)
        again.send(*kettle(first, second + 5), first).send(*kettle(second, second + 5), second)
        assert again.send(*kettle(0, 5), 0).stream.repeated_s == 5
    assert_same_events(again.events, once.events)
    assert_same_energy(again.energy_wh, once.energy_wh, share=1e-6)


def test_a_jittery_clock_loses_nothing_and_a_drifting_one_is_followed(model, kettle):
    exact, jittery, drifting = Feed(model), Feed(model), Feed(model)
    for second in range(30):
        exact.send(*kettle(second, second + 1))
        jittery.send(*kettle(second, second + 1), second + 0.02 * np.sin(second))
        drifting.send(*kettle(second, second + 1), 1.01 * second)
    assert (jittery.events, jittery.energy_wh) == (exact.events, exact.energy_wh)
    assert [event.offset_s for event in drifting.events] == pytest.approx([3.03, 8.08, 24.24], abs=0.08)


@pytest.mark.parametrize(("gap_s", "starts_s"), [(3, [3, 8]), (7, [])])
def test_a_gap_holds_no_energy_and_a_long_one_ends_the_runs(model, kettle, gap_s, starts_s):
    fed = Feed(model).send(*kettle(0, 12)).send(*kettle(12 + gap_s, 22), 12 + gap_s)
    assert [
        round(load.start_s - START.timestamp()) for load in fed.standing.running if load.start_seen
    ] == starts_s
    whole_wh = Feed(model).send(*kettle(0, 30), more=False).energy_wh["Kettle"]
    fed.send(*kettle(22, 30), more=False)
    assert fed.energy_wh["Kettle"] == pytest.approx(whole_wh * (21 - gap_s) / 21, rel=0.02)
    assert [round(event.offset_s) for event in fed.events] == [3, 8, 24]


def test_a_feed_may_begin_in_an_outage(model, kettle):
    fed = Feed(model).send(*np.zeros((2, 7 * RATE)))
    assert "no mains" in fed.stream.problems[0] and (fed.energy_wh, fed.standing.power_w) == ({}, None)
    assert [round(event.offset_s) for event in fed.send(*kettle(0, 7)).events] == [10]
    assert fed.stream.problems == []
    assert "lost its mains" in fed.send(*np.zeros((2, 7 * RATE))).stream.problems[0]


@pytest.mark.parametrize("turned_s", [(0, 99), (1.6, 99), (12.5, 99), (12.5, 20.3)])
def test_a_reversed_clamp_is_named_and_gives_what_a_right_one_does(model, kettle, turned_s):
    voltage, current = kettle(0, 30)
    signs = np.where(between(np.arange(30 * RATE) / RATE, *turned_s), -1, 1)
    right, fed = Feed(model).send(voltage, current, more=False), Feed(model)
    for first in range(0, 30 * RATE, 7000):
        fed.send(voltage[first:][:7000], (signs * current)[first:][:7000], more=first + 7000 < 30 * RATE)
        assert "generation" not in fed.energy_wh
    assert_same_events(fed.events, right.events)
    assert_same_energy(fed.energy_wh, right.energy_wh)
    assert [name for name, *_ in fed.running] == ["Fridge"] and not right.stream.clamp_problems
    named = [
        f"reversed clamp from 2024-03-04 07:00:{int(turned_s[0]):02}" in it
        for it in fed.stream.clamp_problems
    ]
    assert named == [True] * (turned_s[1] > 30)


@pytest.mark.parametrize(("sign", "solar_w"), [(1, 3000), (-1, 3000), (-1, 10_000)])
def test_solar_is_told_from_a_reversed_clamp(model, stream, sign, solar_w):
    house = mains_capture(20, uses=[("Kettle", 4, 14)], solar_w=solar_w, sample_rate=RATE, seed=1)
    fed = Feed(model).send_all(house.voltage, sign * house.current, [3 * RATE])
    expected = stream(model, house.voltage, house.current, RATE)[1].energy_wh()
    assert expected["generation"] < 0 and ("reversed" in "".join(fed.stream.clamp_problems)) == (sign < 0)
    assert sum(fed.energy_wh.values()) == pytest.approx(sum(expected.values()), rel=0.01)
    if solar_w == 3000:  # more outweighs the kettle, whose on step then only raises a doubt
        assert_same_energy(fed.energy_wh, expected)


@pytest.mark.parametrize(("sign", "name"), [(1, "generation"), (-1, "always_on")])
def test_export_is_left_out_until_a_step_tells_what_it_is(sign, name):
    time_s = np.arange(200 * RATE) / RATE
    wave, is_on = np.sqrt(2) * np.sin(100 * np.pi * time_s), between(time_s, 190, 195)
    voltage, current = (230 - is_on) * wave, sign * (2 * is_on - 3 * sign) * wave
    fed = Feed(None).send_all(voltage[: 180 * RATE], current[: 180 * RATE], [45 * RATE], more=True)
    assert (fed.energy_wh, fed.running, fed.standing.power_w) == ({}, [], None)
    assert "left out" in fed.stream.clamp_problems[0]
    fed.send(voltage[180 * RATE :], current[180 * RATE :], more=False)
    assert [event.switch for event in fed.events] == ["on", "off"]
    assert fed.energy_wh[name] == pytest.approx(-sign * 690 * 200 / 3600, rel=0.01)


def test_a_clipped_current_is_named(kettle):
    voltage, current = kettle(0, 6)
    assert "clipped" in Feed(None).send_all(voltage, current.clip(-8, 8), [700]).stream.clamp_problems[0]


def test_a_state_that_cannot_fit_ends_the_runs_and_keeps_the_energy(model, kettle, monkeypatch):
    whole = Feed(model).send(*kettle(0, 30), more=False)
    monkeypatch.setattr("nilm_models.disaggregation.live.stream.MOST_CHARACTERS", 2000)
    fed = Feed(model).send(*kettle(0, 15))
    assert (fed.running, len(fed.events), fed.largest <= 2000) == ([], 2, True)
    fed.send(*kettle(15, 30), more=False)
    assert fed.energy_wh["Kettle"] == pytest.approx(whole.energy_wh["Kettle"], rel=0.03)
    assert sum(fed.energy_wh.values()) == pytest.approx(sum(whole.energy_wh.values()), rel=1e-3)


def test_a_new_model_with_other_types_takes_the_feed_up(model, kettle, simulated_lake, tmp_path):
    from nilm_etl.lake import ingest
    from nilm_models.model import load_model
    from nilm_models.training import train

    archive = simulated_lake.with_name("archive")
    manifest = pd.read_csv(archive / "manifest.csv").query("label in ('Kettle', 'Fan', 'Laptop')")
    manifest["label"] = manifest.label.replace({"Fan": "Zephyr", "Laptop": "Abacus"})
    for path in manifest.path:
        (tmp_path / "in" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / path).write_bytes((archive / path).read_bytes())
    manifest.to_csv(tmp_path / "in/manifest.csv", index=False)
    ingest(tmp_path / "in", tmp_path / "lake")
    train(tmp_path / "lake", tmp_path / "model", recipe="quick")

    fed = Feed(model).send(*kettle(0, 15))
    fed.model = load_model(tmp_path / "model")
    assert [name for name, *_ in fed.send(*kettle(15, 20)).running] == ["Kettle", "Fridge"]
    assert fed.send(*kettle(20, 30)).events[-1].predicted == "Kettle"
    assert_same_energy(fed.energy_wh, Feed(model).send(*kettle(0, 30)).energy_wh)


def signed(packed, version=VERSION):
    body = base64.urlsafe_b64encode(packed)
    return f"{version}.{zlib.crc32(body):08x}.{body.decode()}"


@pytest.fixture(scope="module")
def state(model, kettle):
    """With a past, open runs, and a step that is held back."""
    fed = Feed(model, site="home").send(*kettle(0, 30)).send(*kettle(0, 9.5), 500)
    assert len(fed.running) == 1
    return fed.state


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: {"site": "another"}, "another site"),
        (lambda state: {"site": None}, "another site"),
        (lambda state: {"sample_rate": 6400}, "sample rate of 2400 Hz, not 6400"),
        (lambda state: {"channels": "12"}, "1 channel.*has 2"),
        (lambda state: {"channels": ["L1"]}, "other names"),
        (lambda state: {"state": "0" + state[1:]}, "another format version"),
        (lambda state: {"state": state[:-1]}, "damaged"),
        (lambda state: {"state": state[:99] + "AB"[state[99] == "A"] + state[100:]}, "damaged"),
        (lambda state: {"state": ""}, "damaged"),
        (lambda state: {"state": "é.é.é"}, "damaged"),
        (lambda state: {"state": signed(b"no zlib")}, "damaged"),
        (lambda state: {"state": signed(zlib.compress(bytes(40_000_000)))}, "unpacks to too much"),
    ],
)
def test_a_state_that_is_not_this_feeds_is_refused(model, state, change, cause):
    usual = {"sample_rate": RATE, "channels": "1", "site": "home", "state": state}
    with pytest.raises(InputError, match=cause):
        LiveStream(model, **usual | change(state))


@pytest.mark.parametrize(
    ("array", "field", "value"),
    [
        ("open", "predicted", 10**6),
        ("open", "predicted", -1),
        ("open", "power_w", np.nan),
        ("open", "start_s", -1e18),
        ("open", "start_s", 0),
        ("open", "carried_s", np.inf),
        ("loads", "predicted", 10**6),
        ("lengths_s", slice(None), 1e12),
        ("state", "watched", 0),
        ("state", "first_second", 0),
        ("state", "first_second", START.timestamp() + 505),
        ("state", "longest_run_s", 1e15),
        ("state", "open", 1000),
        ("state", "pieces", 1000),
        ("held", "offset_s", 1e15),
    ],
)
def test_a_well_formed_state_with_absurd_contents_is_refused(model, state, array, field, value):
    stream = LiveStream(model, RATE, "1", site="home", state=state)
    channel = stream._live["1"]
    records = channel.held if array == "held" else getattr(channel.book, array)
    assert len(records)
    records[field] = value
    stream._let_go = lambda _: None
    with pytest.raises(InputError, match="damaged"):
        LiveStream(model, RATE, "1", site="home", state=stream.write()[1])


@settings(max_examples=120)
@given(changes=st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=4))
def test_any_bytes_under_a_right_checksum_are_refused_or_give_finite_figures(model, kettle, state, changes):
    packed = bytearray(zlib.decompress(base64.urlsafe_b64decode(state.split(".")[2])))
    for place, value in changes:
        # Most of it is waves, in which nearly any bytes will do. The records lie at both ends.
        packed[int((place - 0.3) * 7000)] = value
    with suppress(InputError):
        fed = Feed(model, site="home", state=signed(zlib.compress(packed, 1))).send(*kettle(21, 27))
        assert np.isfinite([*fed.energy_wh.values(), *(watts for _, watts, _ in fed.running)]).all()
