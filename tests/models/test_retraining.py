"""Promotion, rollback, and retraining that never makes things worse."""

import pandas as pd
import pytest

from nilm_etl import InputError, ingest, simulate
from nilm_models import load_model, promote, retrain, rollback, train
from nilm_models.model.promotions import read_registry

APPLIANCES = ["Kettle", "Fan", "Laptop"]


def make_lake(folder, *, sites, takes=2, relabel=lambda manifest: manifest.label):
    simulate(folder / "archive", sites=sites, takes=takes, appliances=APPLIANCES, seconds=0.3)
    manifest = pd.read_csv(folder / "archive" / "manifest.csv")
    manifest.assign(label=relabel).to_csv(folder / "archive" / "manifest.csv", index=False)
    ingest(folder / "archive", folder / "lake")
    return folder / "lake"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return make_lake(tmp_path_factory.mktemp("good"), sites=10)


def test_a_worse_model_is_not_promoted_and_a_rolled_back_one_stays_out(lake, tmp_path):
    registry = tmp_path / "models"
    first = retrain(lake, registry, recipe="quick")
    assert first.promoted and first.held_out == "sites" and first.candidate.trained_sites == []
    trained_on = load_model(registry).card["training"]["sites"]

    def spoil(manifest):
        swapped = manifest.label.replace({"Kettle": "Fan", "Fan": "Kettle"})
        return swapped.where(manifest.site.isin(trained_on), manifest.label)

    worse = retrain(make_lake(tmp_path / "spoilt", sites=10, relabel=spoil), registry, recipe="quick")
    assert not worse.promoted and worse.candidate.macro_f1 < worse.current.macro_f1
    assert read_registry(registry).current == first.candidate.version

    grown = make_lake(tmp_path / "grown", sites=14)
    better = retrain(grown, registry, recipe="quick")
    assert better.promoted and better.current.trained_sites == []
    assert rollback(registry).current == first.candidate.version
    again = retrain(grown, registry, recipe="quick")
    assert not again.promoted and "rolled back" in str(again)
    restored = promote(better.candidate.version, registry)
    assert (restored.current, restored.rolled_back) == (better.candidate.version, [])


def test_a_site_is_held_out_even_when_no_lot_is_under_the_share(lake, tmp_path):
    result = retrain(lake, tmp_path / "models", recipe="quick", held_out_share=1e-9)
    assert (result.held_out, result.candidate.recordings, result.candidate.trained_sites) == ("sites", 6, [])


def test_a_model_promoted_during_the_training_is_the_one_to_beat(lake, tmp_path, monkeypatch):
    by_hand = train(lake, tmp_path / "model", recipe="quick").version

    def train_while_someone_promotes(*args, **kwargs):
        promote(tmp_path / "model", tmp_path / "models")
        return train(*args, **kwargs)

    monkeypatch.setattr("nilm_models.retraining.train", train_while_someone_promotes)
    assert retrain(lake, tmp_path / "models", recipe="quick").current.version == by_hand


def test_with_one_site_recordings_are_held_out(tmp_path):
    result = retrain(make_lake(tmp_path, sites=1, takes=10), tmp_path / "models", recipe="quick")
    assert result.held_out == "recordings" and 0 < result.candidate.recordings < 15


def test_the_commands_promote_and_refuse_what_would_lose_something(lake, tmp_path, nilm_here):
    version = train(lake, tmp_path / "model", recipe="quick").version
    registry = tmp_path / "models"
    assert (
        f"{version}  promoted"
        in nilm_here("promote", "--model", tmp_path / "model", "--registry", registry).stdout
    )
    assert "no earlier model" in nilm_here("rollback", "--registry", registry, status=2).stderr
    (registry / "versions" / version / "model.json").write_text("{")
    promote(tmp_path / "model", registry)
    assert load_model(registry).version == version
    with pytest.raises(InputError, match="folder of its own"):
        promote(registry, tmp_path / "model")
    with pytest.raises(InputError, match="not a model registry"):
        rollback(tmp_path / "nowhere")
    (registry / "registry.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="newer release"):
        load_model(registry)
