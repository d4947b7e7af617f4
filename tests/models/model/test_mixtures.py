from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_t

from nilm_etl.core.errors import InputError
from nilm_etl.lake import ingest
from nilm_etl.signal import POINTS, analyse
from nilm_etl.simulation import mains_capture
from nilm_models.model import explainer, load_model, subsets
from nilm_models.model.decision import SEVERAL
from nilm_models.model.inputs import Harmonics
from nilm_models.model.states import current_parts
from nilm_models.scoring import score, score_lake
from nilm_models.training import Examples, train
from nilm_models.training.states import fit_states

TYPES = ["Fridge", "Kettle", "Laptop", "Microwave"]
RELEASED = Path(__file__).parents[2] / "stored" / "release-0.1.0"
ANGLES = np.arange(POINTS) * 2 * np.pi / POINTS


@pytest.fixture(scope="module")
def examples(simulated_examples):
    return simulated_examples(appliances=TYPES)


@pytest.fixture(scope="module")
def model(tmp_path_factory, examples, train_on):
    folder = tmp_path_factory.mktemp("mixtures") / "model"
    train_on(examples, folder)
    return load_model(folder)


def together(examples, *labels):
    """The sum of the first site's appliances, its frequency, and each one's watts."""
    rows = [np.argmax((examples.sites == examples.sites[0]) & (examples.labels == name)) for name in labels]
    voltage, currents = examples.waves[rows[0], 0], examples.waves[rows, 1]
    return np.array([[voltage, currents.sum(axis=0)]]), examples.frequency_hz[0], currents @ voltage / POINTS


@pytest.mark.parametrize(
    "labels", [("Kettle", "Microwave"), ("Fridge", "Laptop"), ("Kettle", "Microwave", "Fridge")]
)
def test_a_sum_is_listed_largest_first_and_gets_no_trusted_name(model, examples, labels):
    wave, hertz, watts = together(examples, *labels)
    found = model.identify(wave, hertz)
    assert found.appliances[0] == list(labels)
    assert found.appliance_powers_w[0] == pytest.approx(watts, rel=0.15)
    assert (found.predicted[0], found.unknown[0], found.unknown_reason[0]) == (labels[0], True, SEVERAL)
    assert found.probabilities.sum() == pytest.approx(1)
    assert model.identify(wave, hertz, "switching").unknown_reason[0] != SEVERAL


def test_appliances_of_new_sites_come_out_alone_with_all_their_power(model, simulated_examples):
    unseen = simulated_examples(appliances=TYPES, seed=1, sites=10, takes=1)
    found, plain = (model.identify(unseen.waves, unseen.frequency_hz, k) for k in ("appliance", "switching"))
    assert (found.unknown != plain.unknown).sum() <= 1
    for row in np.flatnonzero(~found.unknown):
        assert found.appliances[row] == [found.predicted[row]]
        assert found.appliance_powers_w[row] == pytest.approx(
            [unseen.waves[row].prod(axis=0).mean()], rel=0.01
        )
    assert not any(found.appliances[found.unknown])


def test_on_mains_a_load_is_named_over_a_background_that_was_never_met(model, examples):
    wave, hertz, [watts] = together(examples, "Microwave")
    background = 0.6 * np.sin(ANGLES + 0.5) + 0.1 * np.sin(5 * ANGLES) + 0.05 * np.cos(7 * ANGLES)
    waves = np.array(
        [[wave[0, 0], current] for current in (wave[0, 1] + background, background, -wave[0, 1])]
    )
    found = model.identify(waves, hertz, "mains")
    assert found.appliances.tolist() == [["Microwave"], [], []]
    assert found.appliance_powers_w[0] == pytest.approx([watts], rel=0.1)
    assert found.unknown.all()


@pytest.mark.parametrize("running", [[], ["Kettle"]])
@pytest.mark.parametrize("site", [0, 50])
def test_a_homes_standby_gets_no_name(model, site, running):
    home = mains_capture(1, uses=[(name, -10, 99) for name in running], site=site)
    wave, hertz = analyse(home.voltage, home.current, home.sample_rate, kind="mains").signature()
    assert model.identify(wave[None], hertz, "mains").appliances[0] == running


def test_a_file_of_mains_lists_what_runs_and_others_keep_their_one_name(model, examples, tmp_path):
    for name, labels in (("both", ["Kettle", "Microwave"]), ("alone", ["Kettle"])):
        [wave], hertz, _ = together(examples, *labels)
        pd.DataFrame(np.tile(wave, 20).T, columns=["voltage", "current"]).to_csv(tmp_path / f"{name}.csv")
    rows = {"path": ["alone.csv", "both.csv"], "kind": ["appliance", "mains"], "sample_rate": hertz * POINTS}
    pd.DataFrame(rows).to_csv(tmp_path / "manifest.csv", index=False)
    score(tmp_path, model, tmp_path / "scores.parquet")
    scores = pd.read_parquet(tmp_path / "scores.parquet").set_index("recording").loc[rows["path"]]
    assert scores["appliances"].map(list).tolist() == [["Kettle"], ["Kettle", "Microwave"]]
    assert scores["unknown"].tolist() == [False, True]


def test_a_model_of_the_first_release_lists_its_trusted_name_and_nothing_on_mains():
    released = load_model(RELEASED / "registry")
    [known, *_] = released.description.known_answers
    alone, mains = (released.identify([known.wave], known.frequency_hz, k) for k in ("appliance", "mains"))
    assert alone.appliances[0] == [alone.predicted[0]] == [mains.predicted[0]]
    assert (mains.unknown[0], mains.appliances[0]) == (True, [])


def test_an_unheard_of_kind_is_refused(model, examples):
    with pytest.raises(InputError, match="kind must be one of appliance, mains, switching"):
        model.identify(examples.waves, 50, "meter")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(-3, 3), min_size=4, max_size=4), st.sampled_from([0, 1e-6, 1, 1e6]), st.booleans())
def test_any_blend_gets_a_well_formed_answer_whatever_shares_its_batch(model, examples, shares, scale, mains):
    wave, hertz, _ = together(examples, *TYPES)
    wave[0, 1] = scale * np.array(shares) @ [together(examples, name)[0][0, 1] for name in TYPES]
    kind = "mains" if mains else "appliance"
    found, batch = (
        model.identify(w, hertz, kind) for w in (wave, np.concatenate([examples.waves[:3], wave]))
    )
    [names], [powers] = found.appliances, found.appliance_powers_w
    assert len(set(names)) == len(names) == len(powers)
    assert powers == sorted(powers, reverse=True)
    assert np.isfinite(powers).all()
    assert found.probabilities.sum() == pytest.approx(1)
    assert batch.appliances[-1] == names


def test_the_search_gives_the_chances_that_trying_every_set_gives(model, examples, monkeypatch):
    for odds in ("_NEW_ODDS", "_UNNAMED_ODDS", "_DRIFTED_ODDS"):  # leaves the sets of the site's usual states
        monkeypatch.setattr(explainer, odds, 1e-12)
    states = [state for state in model.description.states if state.site == 0]
    space = explainer._search_space(states, False, 1.0, 5000)
    space.site_log_prior[-1] = -np.inf
    usual = np.flatnonzero(space.log_odds > -10)
    harmonics = Harmonics.of(together(examples, "Kettle", "Laptop")[0])
    [current], volts, noise_a = current_parts(harmonics), harmonics.volts, 0.15
    means = space.mean * (1 + space.voltage_exponent * (volts / space.volts - 1))[:, None]
    running, total = np.zeros(len(TYPES)), 0.0
    for kinds in (kinds for count in range(1, 5) for kinds in combinations(range(len(TYPES)), count)):
        for rows in map(list, product(*(usual[space.types[usual] == kind] for kind in kinds))):
            spread = space.covariance[rows].sum(axis=0) + noise_a**2 * np.eye(subsets.PARTS)
            density = multivariate_t(means[rows].sum(axis=0), spread, df=8).pdf(current)
            running[list(kinds)] += (weight := density * np.exp(space.log_odds[rows].sum()))
            total += weight
    faultless = subsets.Sensor(0.0, 0.0, 0.0, 0.0, 0.0)
    found = subsets.explain(space, faultless, current[None], volts, np.array([noise_a]), len(TYPES))
    assert 0.05 < running[TYPES.index("Laptop")] / total < 0.999  # the noise leaves something to weigh
    assert found[0, 0] == pytest.approx(running / total, abs=1e-3)


def test_states_are_told_apart_and_their_number_is_bounded():
    amps = np.tile([1, 1.01, 3, 3.03], 400)[:, None]
    waves = np.stack([np.tile(325 * np.sin(ANGLES), (len(amps), 1)), amps * np.sin(ANGLES)], axis=1)
    sites = np.arange(len(amps)) // 4
    labels = np.where(sites == 99, "Iron", "Heater")  # the last site in the order of names
    states = fit_states(Examples.of(waves, 50, labels, sites), ["Heater", "Iron"])
    assert sorted(state.mean[0] * 2**0.5 for state in states[:2]) == pytest.approx([1.005, 3.015], abs=1e-3)
    assert len(states) == 602
    assert states[-1].type == 1


def test_real_mixtures_are_explained_by_single_recordings(shared_data, tmp_path):
    for name in ("oscilloscope", "oscilloscope-mixtures"):
        ingest(shared_data / "waveforms" / name, tmp_path / name)
    train(tmp_path / "oscilloscope", tmp_path / "model", recipe="quick")

    def scored(name):
        score_lake(tmp_path / name, tmp_path / "model", tmp_path / f"{name}.parquet")
        scores = pd.read_parquet(tmp_path / f"{name}.parquet")
        return [set(label.split(" + ")) for label in scores["label"]], list(map(set, scores["appliances"]))

    truth, listed = scored("oscilloscope")
    assert listed == truth
    truth, listed = scored("oscilloscope-mixtures")
    assert all(map(set.issubset, listed, truth))
    assert 2 * sum(map(len, listed)) / sum(map(len, truth + listed)) >= 0.95
