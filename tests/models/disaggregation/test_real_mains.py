import pandas as pd
import pytest

from benchmarks import assembled_mains, switch_ons
from benchmarks.disaggregate import signatures
from nilm_models.disaggregation import disaggregate
from nilm_models.model import load_model
from nilm_models.training import train_waves


@pytest.fixture
def events_in(shared_data, model_folder, tmp_path):
    def run(name):
        assert not disaggregate(shared_data / "waveforms" / name, model_folder, tmp_path).set_aside
        return pd.read_parquet(tmp_path / "events.parquet")

    return run


def test_each_real_switch_on_is_one_event(events_in):
    events = events_in("switch-on").set_index("recording")
    assert events.index.tolist() == ["fridge.csv", "kettle.csv", "television.csv"]
    assert (events.switch == "on").all()
    assert events.offset_s.between(0.48, 0.56).all()
    assert events.delta_power_w["kettle.csv"] == pytest.approx(1910, rel=0.02)
    assert events.inrush_ratio["fridge.csv"] > 8 > 1.1 > events.inrush_ratio["kettle.csv"]


def test_switchings_are_found_in_ten_cycles_of_three_phases_but_not_named(events_in):
    events = events_in("three-phase")
    switches = events.groupby("recording").switch.agg(lambda found: " ".join(found))
    assert switches.to_dict() == {
        "CFL_event1.txt": "on",
        "CFL_event10.txt": "off",
        "C_event1.txt": "on",
        "C_event10.txt": "off",
        "L_event1.txt": "on",
        "L_event10.txt": "off",
        "R_event1.txt": "on",
        "R_event2.txt": "off",
    }
    heater = events[events.recording.str.startswith("R_")]
    assert heater.channel.tolist() == ["A+B+C"] * 2
    assert heater.delta_power_w.tolist() == pytest.approx([1760, -1750], rel=0.01)
    assert (events.unknown_reason == "too few cycles round the switching").all()


def test_a_real_house_gives_only_its_one_switching(events_in):
    [event] = events_in("ukdale-mains").itertuples()
    assert (event.recording, round(event.offset_s, 1)) == ("cooking_event.npy", 4.4)
    assert event.delta_power_w == pytest.approx(-2830, rel=0.02)


def test_mains_assembled_from_unseen_recordings_meets_the_targets(shared_data, tmp_path):
    taught, held_out = assembled_mains.split(shared_data / "waveforms" / "household-flac")
    train_waves(*signatures(taught), None, None, tmp_path / "model", recipe="quick")
    truth = assembled_mains.assemble(held_out, tmp_path / "mains", seconds=900, seed=7)
    disaggregate(tmp_path / "mains", tmp_path / "model", tmp_path / "out")
    scores = assembled_mains.scores(truth, tmp_path / "out")
    assert scores["true events"] > 100
    assert scores["event F1"] >= 0.97
    assert scores["named right"] >= 0.95
    assert scores["energy error"] <= 0.08


def test_the_steps_learned_from_real_switch_ons_lower_the_energy_error(shared_data, tmp_path):
    held_out = switch_ons.FOLDERS[2]
    model = load_model(switch_ons.trained(tmp_path, switch_ons.TURNS[held_out], "quick"))
    truth = switch_ons.assemble(held_out, tmp_path / "mains", seed=50, mean_gap_s=8, seconds=900)
    errors, magnetrons = [], []
    for namer in (model, switch_ons.without_steps(model)):
        disaggregate(tmp_path / "mains", namer, tmp_path / "out")
        errors.append(switch_ons.errors(truth, tmp_path / "out", held_out))
        events = pd.read_parquet(tmp_path / "out" / "events.parquet")
        stages = events[events.delta_power_w.between(900, 1100)]
        magnetrons.append(((stages.predicted == "Microwave") & ~stages.unknown).mean())
    assert magnetrons[0] > 0.8 and magnetrons[1] < 0.2
    assert errors[0]["in all"] <= 0.06 and errors[0]["in all"] < errors[1]["in all"]
    assert errors[0]["mean appliance"] <= 0.15
