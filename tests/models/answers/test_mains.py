"""Questions, answers and diaries about events on a mains."""

import shutil
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from nilm_etl import InputError, ingest
from nilm_etl.simulation import mains_capture
from nilm_etl.sources import SourceOptions
from nilm_models import (
    correct,
    disaggregate,
    disaggregate_lake,
    erase,
    fleet_status,
    list_answers,
    store_answers,
    withdraw_answers,
    write_questions,
)
from nilm_models.answers import Answer, SiteAnswers
from nilm_models.answers.choosing import choose
from nilm_models.disaggregation import Event
from nilm_models.disaggregation.labelling.events import match_events
from nilm_models.disaggregation.labelling.labels import Label
from nilm_models.disaggregation.results import is_named
from tests.models.answers.conftest import KNOWN
from tests.models.disaggregation.test_lake import MIDNIGHT, RATE, cut, deliver
from tests.models.disaggregation.test_lake import table as lake_table

USES = [("Microwave", 5, 20), ("Kettle", 25, 31), ("Microwave", 36, 55), ("Fan", 42, 50)]


@pytest.fixture(scope="module")
def house():
    return mains_capture(60, uses=USES, sample_rate=RATE)


@pytest.fixture(scope="module")
def street(house, tmp_path_factory):
    """Two sites with the same appliances, in Berlin."""
    folder = tmp_path_factory.mktemp("street")
    start_s = 65 * 86_400 + 7 * 3600  # 6 April, 09:00 there
    deliver(folder / "mains", [(site, site, start_s, cut(house, 0, 60)) for site in ("home", "other")])
    ingest(folder / "mains", folder / "lake", options=SourceOptions(timezone="Europe/Berlin"))
    return folder


@pytest.fixture
def lake(street, tmp_path):
    return shutil.copytree(street / "lake", tmp_path / "lake")


def energy(lake, model, site="home"):
    disaggregate_lake(lake, model)
    return lake_table(lake, "energy").query("site == @site").groupby("appliance").energy_wh.sum()


def answer_first_question(lake, model, out, columns=slice(None)):
    write_questions(lake, model, out, per_site=1, sites=["home"])
    asked = pd.read_csv(out)
    asked.assign(label="Microwave").loc[:, columns].to_csv(out, index=False)
    store_answers(out, lake)
    return asked.iloc[0]


@pytest.mark.parametrize("with_model", [True, False])
def test_one_answer_names_the_past_of_its_own_site(house, lake, three_type_model, tmp_path, with_model):
    model = three_type_model if with_model else None
    before = energy(lake, model)
    others = {file: file.read_bytes() for file in lake.glob("e*/*/*.parquet")}
    asked = answer_first_question(lake, model, tmp_path / "q.csv", ["site", "recording", "label"])
    assert asked.time.startswith("2024-04-06 09:00:") and asked.time.endswith("+02:00")
    assert (asked.duration in ("15 s", "19 s")) and asked.times_seen == 2 and asked.power_w > 900

    after = energy(lake, model)
    assert after["Microwave"] == pytest.approx(house.energy_wh["Microwave"], rel=0.05)
    assert after.sum() == pytest.approx(before.sum()) and (with_model or sum(map(is_named, after.index)) == 1)
    assert sum(file.read_bytes() == content for file, content in others.items()) == len(others) / 2
    assert disaggregate_lake(lake, model).days == 0
    withdraw_answers(lake, list_answers(lake)[0].id)
    pd.testing.assert_series_equal(energy(lake, model), before)


def test_an_answer_follows_a_corrected_scale_and_clock(lake, tmp_path):
    answer_first_question(lake, None, tmp_path / "q.csv")
    before, [given] = energy(lake, None), list_answers(lake)
    correct(lake, "home", scale=2)
    correct(lake, "home", shift="3d")
    assert energy(lake, None)["Microwave"] == pytest.approx(2 * before["Microwave"], rel=0.01)
    [answer] = list_answers(lake)
    assert answer.id == given.id and abs(answer.time - given.time - timedelta(days=3)) < timedelta(
        seconds=0.1
    )


@pytest.mark.parametrize("first", ["disaggregate", "erase new", "erase old"])
def test_answers_go_with_a_mains_that_moves_to_another_site(street, table, tmp_path, first):
    mains, lake = shutil.copytree(street / "mains", tmp_path / "mains"), tmp_path / "lake"
    ingest(mains, lake)
    rows = ("home", "home.flac", 5, "Microwave"), ("home", "home.flac", 25, "Urn")
    added = store_answers(table(*rows, columns=("site", "recording", "offset_s", "label")), lake).added
    withdraw_answers(lake, added[1].id)
    manifest = pd.read_csv(mains / "manifest.csv")
    manifest.replace({"site": {"home": "new"}}).to_csv(mains / "manifest.csv", index=False)
    ingest(mains, lake)
    if first != "disaggregate":
        erase(lake, "new" if first == "erase new" else "home")
    named = energy(lake, None, "new")
    kept = [(it.site, it.id) for it in list_answers(lake, withdrawn=True)]
    assert kept == ([] if first == "erase new" else [("new", it.id) for it in added])
    assert ("Microwave" in named) == bool(kept) and "Microwave" not in energy(lake, None, "other")


def test_status_says_when_answers_await_a_disaggregation(lake, tmp_path):
    def pending():
        return [it.site for it in fleet_status(lake).sites if it.pending]

    disaggregate_lake(lake)
    answer_first_question(lake, None, tmp_path / "q.csv")
    assert pending() == ["home"] and "The answers of home have changed" in str(fleet_status(lake))
    disaggregate_lake(lake)
    assert pending() == []
    withdraw_answers(lake, list_answers(lake)[0].id)
    assert pending() == ["home"]


@pytest.mark.parametrize(("name", "same", "other"), [("Kettle", 0.93, 0.8), ("Fridge", 1.2, 1.6)])
def test_an_answer_settles_no_step_of_another_size(simulated_examples, name, same, other):
    examples = simulated_examples(sites=2, appliances=["Kettle", "Fridge"])
    wave = examples.waves[examples.labels == name][0]
    waves = np.array([wave * [[1], [size]] for size in (1, same, other)], np.float32)
    answers = SiteAnswers([Answer("home", "event", name, wave=wave)])
    assert answers.settled(waves).tolist() == [name, name, None]
    assert len(choose(waves[::2], np.ones(2), np.zeros(2, bool), np.ones(2), 2, is_step=True)) == 2


def test_two_answers_tell_heaters_apart_that_differ_by_a_few_per_cent():
    random, sine = (
        np.random.default_rng(0),
        np.sqrt(2) * np.sin(np.linspace(0, 2 * np.pi, 128, endpoint=False)),
    )

    def step(rated_w):
        volts = random.uniform(232, 246) * sine
        return np.array([volts, volts * rated_w / 240**2 + random.normal(0, 0.03, 128)], np.float32)

    ratings_w = {"Dryer": 4700, "Water heater": 4500}
    given = [Answer("home", "event", name, wave=step(watts)) for name, watts in ratings_w.items()]
    later = [step(watts) for watts in ratings_w.values() for _ in range(20)]
    assert set(SiteAnswers(given[:1]).settled(later)) == {"Dryer"}
    assert SiteAnswers(given).settled(later).tolist() == ["Dryer"] * 20 + ["Water heater"] * 20


def test_exported_events_and_diaries_are_answers_too(street, lake, three_type_model, table, tmp_path):
    disaggregate(street / "mains", three_type_model, tmp_path / "out")
    exported = pd.read_csv(tmp_path / "out" / "unknown-events.csv").query(
        "site == 'other' and delta_power_w > 900"
    )
    exported.assign(label="Oven").to_csv(tmp_path / "named.csv", index=False)
    store_answers(tmp_path / "named.csv", lake)
    columns = "site", "date", "time", "label"
    summary = store_answers(table(("other", "6 April 2024", "09:00:05", "Microwave"), columns=columns), lake)
    assert [it.label for it in summary.replaced] == ["Oven"] and len(summary.disputes) == 1
    with pytest.raises(InputError, match="it is a mains, so give the `time`"):
        store_answers(table(("other", exported.recording.iloc[0], "Fan")), lake)
    with pytest.raises(InputError, match="give its `site`"):
        store_answers(table(("", "2024-04-06", "09:00:05", "Fan"), columns=columns), lake)


def busy_day(seed):
    """Events with their true names: a fridge and a lamp that switch all day, and three appliances' uses."""
    generator, events, cycle = np.random.default_rng(seed), {}, np.sin(np.linspace(0, 2 * np.pi, 128))
    counts = {"Fridge": 200, "Lamp": 300, "Kettle": 5, "Toaster": 3, "Iron": 3}
    for size, (name, count) in enumerate(counts.items()):
        for start_s in generator.uniform(0, 86_400 if count > 9 else 3600, count) + MIDNIGHT.timestamp():
            for switch, unix_s in (("on", start_s), ("off", start_s + generator.uniform(200, 400))):
                time = MIDNIGHT + timedelta(seconds=unix_s - MIDNIGHT.timestamp())
                values = dict.fromkeys(Event.__dataclass_fields__, 0) | {"site": "home", "channel": "1"}
                wave = np.array([cycle, 1.5**size * cycle], np.float32)
                own = {"recording": "day", "time": time, "unix_s": unix_s, "switch": switch, "wave": wave}
                events[Event(**values | own)] = name
    return events


@pytest.mark.parametrize("clock_s", [0, 30, -80, 140])
def test_a_diary_to_the_minute_finds_its_appliances_among_other_events(clock_s):
    outcomes = []
    for seed in range(5):
        events = busy_day(seed)
        names = {event.time: name for event, name in events.items()}
        diary = [
            Label(
                "diary, line 2",
                name,
                time=(it.time + timedelta(seconds=clock_s)).replace(second=0, microsecond=0),
            )
            for it, name in events.items()
            if it.switch == "on" and name not in ("Fridge", "Lamp")
        ]
        placed, _ = match_events(diary, list(events), 2.0)
        outcomes += [names[answer.time] == answer.label for _, answer in placed]
    assert all(outcomes) and len(outcomes) >= 0.9 * 5 * 11


def test_one_entry_among_several_rare_loads_is_not_guessed(street, lake, table):
    with pytest.raises(InputError, match="stands out"):
        store_answers(table(("home", "2024-04-06 09:00", "Kettle"), columns=("site", "time", "label")), lake)


def test_a_name_that_the_model_gave_is_not_new_to_the_lake(lake, three_type_model, table):
    given = next(name for name in energy(lake, three_type_model).index if name in KNOWN)
    rows = ("home", "home.flac", 5, "Mircowave"), ("home", "home.flac", 25, given.lower())
    summary = store_answers(table(*rows, columns=("site", "recording", "offset_s", "label")), lake)
    assert summary.new_types == ["Mircowave"]
