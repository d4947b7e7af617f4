"""Questions and answers about recordings of single appliances."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nilm_etl import InputError, ingest
from nilm_models import (
    change_answer,
    list_answers,
    score_lake,
    set_owned,
    store_answers,
    withdraw_answers,
    write_questions,
)
from nilm_models.answers import Answer, SiteAnswers, apply_by_row
from nilm_models.answers.choosing import choose, recording_weight_wh
from nilm_models.answers.site import DISPUTED, rows_of
from tests.models.answers.conftest import KNOWN


def ask(lake, model, out, **options):
    write_questions(lake, model, out, **options)
    return pd.read_csv(out, dtype=str, keep_default_na=False)


def test_the_commands_name_a_new_type_at_one_site_and_leave_the_others_alone(
    lake, truth, three_type_model, scores, nilm_here, tmp_path
):
    before = scores(lake)
    asked = ask(lake, three_type_model, out := tmp_path / "questions.csv", per_site=1, sites=["c"])
    assert truth.label[asked.recording].tolist() == ["Microwave"] and asked.label.tolist() == [""]
    assert int(asked.power_w[0]) > 500 and asked.times_seen[0] == "3"
    asked.assign(label="Microwave").to_csv(out, index=False)
    assert "New to this lake: Microwave" in nilm_here("label", out, "--lake", lake).stdout

    after = scores(lake)
    here = after[after.site == "c"]
    assert here.predicted.to_dict() == truth.label[here.index].to_dict()
    microwave = here[here.predicted == "Microwave"]
    assert not microwave.unknown.any() and [*map(list, microwave.appliances)] == [["Microwave"]] * 3
    pd.testing.assert_frame_equal(after[after.site != "c"], before[before.site != "c"], check_exact=True)

    nilm_here(
        "questions", "--lake", lake, "--per-site", 9, "--out", out
    )  # its labels are stored, so it may go
    again = pd.read_csv(out, dtype=str).query("site == 'c'")
    assert set(truth.label[again.recording]) == {"Kettle", "Fan", "Laptop"}
    [line] = nilm_here("answers", "--lake", lake).stdout.splitlines()
    assert "(withdrawn)" in nilm_here("answers", "--lake", lake, "--withdraw", line.split()[0]).stdout
    pd.testing.assert_frame_equal(scores(lake), before)


def test_stored_labels_do_not_change_the_questions(homes, lake, truth, three_type_model, tmp_path):
    archive = shutil.copytree(homes[0] / "archive", tmp_path / "labelled")
    truth.assign(label=truth.label.to_numpy()[::-1]).to_csv(archive / "manifest.csv")
    ingest(tmp_path / "labelled", tmp_path / "other")
    plain, other = (ask(it, three_type_model, tmp_path / "q.csv") for it in (lake, tmp_path / "other"))
    assert len(plain) == 9 and plain.drop(columns="question").equals(other.drop(columns="question"))


def test_the_table_survives_a_spreadsheet(lake, truth, three_type_model, tmp_path):
    asked = ask(lake, three_type_model, out := tmp_path / "questions.csv")
    assert set(asked.site) == {"007", "'=1+1", "c"}
    meant = truth.loc[asked.recording[1:]]
    saved = asked.assign(site=asked.site.replace({"007": "7", "'=1+1": "2"}), time="04/03/24 7:00")[1:]
    saved["label"] = [f" {name.upper() if row % 2 else name} " for row, name in enumerate(meant.label)]
    saved[::-1].rename(columns=str.title).to_csv(out, sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    with pytest.raises(InputError, match="will not overwrite"):
        write_questions(lake, three_type_model, out)
    assert not store_answers(out, lake).unused
    answers = list_answers(lake)
    assert {it.recording: (it.site, it.label.lower()) for it in answers} == {
        name: (row.site, row.label.lower()) for name, row in meant.iterrows()
    }
    assert len({it.label for it in answers}) == meant.label.nunique()
    assert store_answers(out, lake).unchanged == len(answers) == len(list_answers(lake))


def test_yes_takes_the_guess_and_a_shrug_is_no_answer(lake, three_type_model, tmp_path):
    asked = ask(lake, three_type_model, out := tmp_path / "questions.csv", per_site=4, sites=["c"])
    asked.assign(label=["?", "Yes", "don't know", "load 43"]).to_csv(out, index=False)
    assert [(it.recording, it.label) for it in store_answers(out, lake).added] == [
        (asked.recording[1], asked.best_guess[1])
    ]


def test_names_that_a_script_has_changed_are_found(lake, takes, table):
    rows = (
        ("7.0", takes("007", "Fan")[0].replace("/", "\\"), "Fan."),
        ("'=1+1", takes("=1+1", "Fan")[0], "'fan"),
    )
    assert [(it.site, it.label) for it in store_answers(table(*rows), lake).added] == [
        ("007", "Fan"),
        ("=1+1", "Fan"),
    ]


def test_an_answer_is_corrected_and_withdrawn(lake, takes, table, scores):
    kettles = takes("c", "Kettle")
    store_answers(table(("c", kettles[0], "fan")), lake)
    assert set(scores(lake).predicted[kettles]) == {"Fan"}  # as the model spells it
    summary = store_answers(table(("C", kettles[0], "Urn")), lake)
    assert [it.label for it in summary.replaced] == ["fan"] and set(scores(lake).predicted[kettles]) == {
        "Urn"
    }
    change_answer(lake, summary.added[0].id, "Samovar")
    assert set(scores(lake).predicted[kettles]) == {"Samovar"}
    with pytest.raises(InputError, match="no answer in force"):
        withdraw_answers(lake, summary.added[0].id)
    store_answers(table(("c", kettles[0], "Unknown")), lake)
    assert set(scores(lake).predicted[kettles]) == {"Kettle"} and list_answers(lake) == []
    assert [it.label for it in list_answers(lake, "c", withdrawn=True)] == ["fan", "Urn", "Samovar"]


@pytest.mark.parametrize(
    "label", ["Fan?", "maybe a fan", "Fan or pump", "Fan + Kettle", "always_on", "load 4", "yes"]
)
def test_a_label_that_names_no_one_type_is_listed(lake, takes, table, label):
    fans = takes("c", "Fan")
    summary = store_answers(
        table(("c", fans[0], "Fan"), ("c", fans[1], label), ("c", fans[2], "dunno")), lake
    )
    assert [it.label for it in summary.added] == ["Fan"] and len(summary.unused) == 1
    assert "line 3" in summary.unused[0]


def test_an_old_table_undoes_no_correction(lake, takes, table):
    old = table(*(("c", takes("c", name)[0], "Urn") for name in KNOWN))
    first, second, _ = store_answers(old, lake).added
    change_answer(lake, first.id, "Kettle")
    withdraw_answers(lake, second.id)
    again = store_answers(old, lake)
    assert not again.added and again.unchanged == 1 and second.id in again.unused[1]
    assert [it.label for it in list_answers(lake)] == ["Urn", "Kettle"]
    change_answer(lake, second.id, "Urn")
    assert store_answers(old, lake).unchanged == 2


def test_an_answered_appliance_is_renamed_among_several(three_type_model, simulated_examples):
    known = simulated_examples(appliances=KNOWN)
    own = known[known.sites == known.sites[0]]
    kettle, fan, laptop = (own.waves[own.labels == name][0] for name in KNOWN)
    waves = np.array([kettle, kettle + [[0], [1]] * laptop, fan + [[0], [1]] * laptop])
    plain = three_type_model.identify(waves, 50)
    assert plain.appliances[1] == ["Kettle", "Laptop"]
    answers = SiteAnswers([Answer("a", "recording", "Urn", wave=kettle, frequency_hz=50)])
    found = answers.apply(plain, waves, three_type_model.classes, three_type_model)
    assert found.appliances.tolist() == [["Urn"], ["Urn", "Laptop"], plain.appliances[2]]
    assert found.predicted[1] == "Urn" and found.unknown.tolist() == [False, True, True]
    weights = recording_weight_wh(0, plain.appliances)
    assert choose(waves, plain.confidence, plain.unknown, weights, 1)[0].row == 0


def test_no_table_is_written_under_another_formats_name(lake, three_type_model, tmp_path):
    with pytest.raises(InputError, match=r"call it x\.parquet"):
        score_lake(lake, three_type_model, tmp_path / "x.CSV")
    with pytest.raises(InputError, match=r"call it x\.csv"):
        write_questions(lake, None, tmp_path / "x.xlsx")


def test_contradictions_are_told_and_give_no_trusted_name(lake, takes, table, scores):
    kettles, fan = takes("c", "Kettle"), takes("c", "Fan")[0]
    rows = ("c", kettles[0], "Urn"), ("c", kettles[1], "Toaster"), ("c", fan, "Fan"), ("c", fan, "Pump")
    summary = store_answers(table(*rows, ("d", fan, "Fan"), ("c", "none.flac", "Fan")), lake)
    assert [(one.label, other.label) for one, other in summary.disputes] == [("Urn", "Toaster")]
    reasons = "no site 'd'", "no recording of that name", "the same thing Pump", "the same thing Fan"
    assert all(reason in line for line, reason in zip(summary.unused, reasons, strict=True))
    named = scores(lake).loc[kettles]
    assert named.predicted[:2].tolist() == ["Urn", "Toaster"] and named.unknown.tolist() == [
        False,
        False,
        True,
    ]
    assert named.unknown_reason.iloc[2] == DISPUTED
    with pytest.raises(InputError, match="no label can be used"):
        store_answers(table(*rows[2:]), lake)


def test_a_site_gets_only_the_names_that_it_owns(lake, takes, table, scores):
    store_answers(table(("c", "Kettle, laptop"), ("c", "Microwave"), columns=("site", "owns")), lake)
    named = scores(lake).query("site == 'c'")
    assert set(named.predicted) <= {"Kettle", "Laptop"} and named.unknown[takes("c", "Fan")].all()
    assert not named.unknown[takes("c", "Kettle")].any() and named.confidence[takes("c", "Fan")].max() < 0.2
    assert len(set_owned(lake, "c", ["Fan; Kettle"]).withdrawn) == 2
    assert set(scores(lake).predicted[takes("c", "Fan")]) == {"Fan"}
    with pytest.raises(InputError, match="column `owns`"):
        store_answers(table(("c", "", "Fan")), lake)


@pytest.fixture(scope="module")
def examples(simulated_examples):
    return simulated_examples(sites=2, appliances=["Kettle", "Fan", "Laptop", "Microwave"])


@given(st.dictionaries(st.integers(0, 15), st.sampled_from(["Kettle", "Urn", "Fan"]), max_size=4), st.data())
def test_an_answer_holds_for_its_own_wave_whatever_is_scored_with_it(examples, three_type_model, said, data):
    waves, classes = examples.waves, three_type_model.classes
    answers = SiteAnswers(Answer("a", "recording", label, wave=waves[row]) for row, label in said.items())
    plain = three_type_model.identify(waves, 50)
    found = answers.apply(plain, waves, classes, three_type_model)
    assert [found.predicted[row] for row in said] == list(said.values()) and not found.unknown[[*said]].any()
    assert (found.probabilities.sum(axis=1) < 1 + 1e-9).all()
    is_own = np.array(data.draw(st.lists(st.booleans(), min_size=16, max_size=16)))
    mixed = apply_by_row(plain, waves, three_type_model, [answers if own else None for own in is_own])
    for rows, expected in ((is_own, found), (~is_own, plain)):
        np.testing.assert_equal(vars(rows_of(mixed, rows)), vars(rows_of(expected, rows)))


def test_a_sure_guess_is_asked_about_when_it_stands_for_most_of_the_energy(examples):
    home = examples[examples.sites == examples.sites[0]]
    is_kettle, trusted = home.labels == "Kettle", np.zeros(len(home), bool)
    confidence = np.where(is_kettle, 0.99, 0.6)
    firsts = [
        home.labels[choose(home.waves, confidence, trusted, np.where(is_kettle, wh, 1.0), 1)[0].row]
        for wh in (1.0, 1000.0)
    ]
    assert firsts[0] != "Kettle" == firsts[1]
    many = np.arange(len(home)).repeat(400)  # more than are compared each with each
    chosen = choose(home.waves[many], confidence[many], trusted[many], np.ones(len(many)), 9)
    assert sorted(home.labels[many[it.row]] for it in chosen) == sorted(set(home.labels))
