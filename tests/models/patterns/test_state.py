import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nilm_etl.core.errors import InputError
from nilm_etl.core.lock import exclusive
from nilm_etl.core.storage import Storage
from nilm_models.patterns.meter import history, state


def assert_same(tables, others):
    for name, table in tables.items():
        pd.testing.assert_frame_equal(table, others[name], check_exact=True)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=8)
@given(
    cuts=st.lists(st.integers(1, 3499), min_size=1, max_size=3, unique=True),
    overlap=st.sampled_from([0, 100]),
    backwards=st.booleans(),
    options=st.sampled_from([{}, {"period": "week"}, {"method": "xmeans"}, {"method": "lamda-published"}]),
)
def test_files_added_later_give_what_one_run_gives(
    track, office, tmp_path_factory, cuts, overlap, backwards, options
):
    folder, edges = tmp_path_factory.mktemp("state"), [0, *sorted(cuts), 3500]
    parts = [office[max(start - overlap, 0) : stop] for start, stop in pairwise(edges)]
    for part in parts[:: -1 if backwards else 1]:
        added, _ = track(part, state=folder, **options)
    assert_same(added, track(office[:3500], **options)[0])


def test_a_day_cut_between_two_files(track, office, tmp_path):
    track(office[:2000], state=tmp_path / "state", by="day")
    assert_same(track(office[2000:], state=tmp_path / "state")[0], track(office, by="day")[0])


def test_only_the_open_period_and_the_new_ones_are_learnt(track, office, tmp_path, monkeypatch):
    track(office[office["Time"] < "2023-11-15"], state=tmp_path / "state")
    sizes, hold = [], history.hold
    monkeypatch.setattr(history, "learn", None)
    monkeypatch.setattr(
        history, "hold", lambda *args, **options: sizes.append(len(args[2])) or hold(*args, **options)
    )
    track(office[office["Time"] >= "2023-11-15"], state=tmp_path / "state")
    assert sizes == [30 * 24, 31 * 24]


def test_a_file_given_twice_counts_once(track, office, tmp_path):
    once, _ = track(office, state=tmp_path / "state")
    for again, summary in (track(office, state=tmp_path / "state"), track(office, office)):
        assert_same(again, once)
        assert summary.unused_rows == {"duplicate": len(office)}


def test_a_circuit_that_joins_later(track, office, tmp_path):
    first, second = office[:2160].drop(columns="Car chargers (kW)"), office[2160:]
    track(first, state=tmp_path / "state")
    added, summary = track(second, state=tmp_path / "state")
    assert_same(added, track(first, second)[0])
    assert summary.rows == len(office)


def test_meters_absent_from_the_new_files_stay(track, office, tmp_path):
    north, south = office[:900].assign(site="north"), office[:800].assign(site="south")
    track(north, state=tmp_path / "state")
    assert_same(track(south, state=tmp_path / "state")[0], track(north, south)[0])
    with pytest.raises(InputError, match="several meters"):
        track(office[900:1000], state=tmp_path / "state")


def test_another_building_is_not_taken_for_a_correction(track, office, tmp_path):
    other = office[:900].assign(**{"Plugs (kW)": office["Plugs (kW)"] * 2})
    track(office[:900], state=tmp_path / "state", meter="north")
    with pytest.raises(InputError, match="--meter north to correct"):
        track(other, state=tmp_path / "state")
    assert_same(track(other, state=tmp_path / "state", meter="north")[0], track(other, meter="north")[0])


def test_a_change_of_interval_is_summed_to_the_coarser(track, office, tmp_path):
    energy = office[["Time"]].assign(kWh=office["Plugs (kW)"])
    quarters = energy[900:1000].set_index("Time").asfreq("15min", method="ffill") / 4
    track(energy[:900], state=tmp_path / "state")
    later = track(quarters.reset_index(), state=tmp_path / "state")[0]["assignments"]
    assert list(later["kWh"]) == pytest.approx(list(energy["kWh"][:999]))


def test_the_state_holds_to_its_settings(track, office, tmp_path):
    track(office[:900], state=tmp_path / "state", period="week", columns=["Plugs (kW)"])
    with pytest.raises(InputError, match="learnt with --period week"):
        track(office[900:], state=tmp_path / "state", period="month")
    tables, summary = track(office[900:1000], state=tmp_path / "state")
    assert (tables["assignments"]["period"].iloc[-1], summary.columns) == ("2023-W06", ["Plugs (kW)"])


def test_the_state_is_versioned_and_free_of_pickle(track, office, tmp_path):
    folder = tmp_path / "state"
    track(office[:900], state=folder)
    with np.load(folder / state.meter_file("meter"), allow_pickle=False) as arrays:
        assert {array.dtype.kind for array in arrays.values()} <= set("fiuM")
    index = json.loads((folder / "state.json").read_text())
    (folder / "state.json").write_text(json.dumps(index | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        track(office[900:], state=folder)


def test_a_damaged_or_busy_state_is_named(track, office, tmp_path):
    folder = tmp_path / "state"
    track(office[:900], state=folder)
    with exclusive(Storage.at(folder)), pytest.raises(InputError, match="another run"):
        track(office[900:], state=folder)
    path = folder / state.meter_file("meter")
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InputError, match="damaged"):
        track(office[900:], state=folder)


def test_a_run_cut_short_leaves_the_state_whole(track, office, tmp_path, monkeypatch):
    def run_out_of_disk(stream, **arrays):
        stream.write(b"PK")
        raise OSError("no space left")

    track(office[:900], state=tmp_path / "state")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(np, "savez", run_out_of_disk)
        track(office[900:], state=tmp_path / "state")
    assert_same(track(office[900:], state=tmp_path / "state")[0], track(office)[0])
