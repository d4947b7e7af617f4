import io
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nilm_etl.batch import blocks
from nilm_etl.batch.blocks import Block, Failure, Measured, Opened, Share, analyse_share
from nilm_etl.batch.polarity import Polarity
from nilm_etl.core.errors import InputError
from nilm_etl.mains import SCHEMA, decode, side_waves
from nilm_etl.simulation import mains_capture, simulate_mains
from nilm_etl.sources import SourceOptions, list_recordings

START = datetime(2024, 3, 4, 7, 0, 0, 250_000, tzinfo=UTC)


def recording_of(folder, *phases, kind="mains"):
    names = [
        f"{signal}_{number}" for number in range(1, len(phases) + 1) for signal in ("voltage", "current")
    ]
    pq.write_table(pa.table([signal for phase in phases for signal in phase], names), folder / "a.parquet")
    [recording] = list_recordings(folder, SourceOptions(sample_rate=2000, start_time=START, kind=kind))
    return recording


def walked(recording, shares=1, **options):
    return [
        item
        for index in range(shares)
        for item in analyse_share(Share(recording, index, shares), 10, Polarity(), **options)
    ]


def rows_of(items):
    return pa.concat_tables(item.rows for item in items if isinstance(item, Measured))


def test_seconds_and_steps_have_their_known_values(tmp_path):
    time_s = np.arange(20_000) / 2000
    angle = 2 * np.pi * 50 * (time_s - 0.01)
    amps = np.sqrt(2) * (2 * np.sin(angle - np.pi / 3) + 10 * np.sin(angle) * (time_s >= 4.75))
    items = walked(recording_of(tmp_path, (230 * np.sqrt(2) * np.sin(angle), amps)), measure=True)
    assert isinstance(items[0], Opened) and items[0][:3] == (START, 10.0, ("1",))
    assert rows_of(items).schema == SCHEMA
    [row] = decode(rows_of(items))
    assert (row.first_second, row.stop_s) == (int(START.timestamp()), START.timestamp() + 10)
    assert row.recorded_s.tolist() == [0.75, *[1] * 9, 0.25]
    assert row.power_w == pytest.approx([230] * 5 + [2530] * 6, rel=0.005)
    assert row.reactive_var == pytest.approx([230 * np.sqrt(3)] * 11, rel=0.01)
    assert (row.v_rms[3], row.i_rms[3]) == pytest.approx((230, 2), rel=0.001)
    assert row.unbroken_s.tolist() == [[0, 10]]
    [step] = row.steps
    assert step["offset_s"] == pytest.approx(4.75, abs=0.02)
    assert [np.mean(wave[0, 0] * wave[0, 1]) for wave in side_waves(row.steps)] == pytest.approx(
        [230, 2530], rel=0.001
    )
    assert step["transient"][0, [0, -1]] == pytest.approx([0, 2.3], abs=0.01)


def test_shares_and_blocks_do_not_change_the_measurements(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "HOUR_S", 50)
    house = mains_capture(220, sample_rate=2000, seed=3)
    recording = recording_of(tmp_path, (house.voltage, house.current))
    whole = walked(recording, measure=True)
    assert rows_of(walked(recording, shares=7, measure=True)).equals(rows_of(whole))
    rows = decode(rows_of(whole))
    assert [(row.offset_s, bool(row.head), bool(row.tail)) for row in rows] == [
        (0, True, False),
        (50, False, False),
        (100, False, False),
        (150, False, True),
    ]
    times_s = np.concatenate([row.steps["offset_s"] for row in rows])
    assert times_s == pytest.approx([event.offset_s for event in house.events], abs=0.1)
    joules = sum(float(row.power_w @ row.recorded_s) for row in rows)
    assert joules / 3600 == pytest.approx(sum(house.energy_wh.values()), rel=0.001)

    unmeasured = walked(recording)
    assert all(isinstance(item, Block) for item in unmeasured)
    features = [
        np.concatenate([item.cycles.features for item in items if isinstance(item, Block)])
        for items in (whole, unmeasured)
    ]
    assert np.array_equal(*features)


@pytest.mark.parametrize("kind", ["mains", "appliance"])
def test_each_channel_stands_alone(tmp_path, kind):
    house = mains_capture(30, uses=[], sample_rate=2000)
    late = house.voltage * (np.arange(60_000) >= 36_000)
    phases = [(volts, house.current) for volts in (0 * late, late, house.voltage)]
    items = walked(recording_of(tmp_path, *phases, kind=kind), measure=True)
    starts_s = {item.channel: item.cycles.offset_s[0] for item in items if isinstance(item, Block)}
    assert starts_s == pytest.approx({"2": 18, "3": 0}, abs=0.1)
    if kind == "mains":
        dead, *others = rows = decode(rows_of(items))
        assert [row.recorded_s.sum() for row in rows] == pytest.approx([0, 12, 30], abs=0.1)
        assert "no mains" in dead.problem and not any(row.problem for row in others)
        assert (dead.v_rms[5], dead.i_rms[5]) == pytest.approx((0, others[1].i_rms[5]), rel=0.01)


def test_a_recording_is_refused_only_if_it_has_no_mains_at_all(tmp_path):
    house = mains_capture(30, uses=[], sample_rate=2000)
    house.voltage[:50_000] = 0
    [row] = decode(rows_of(walked(recording_of(tmp_path, (house.voltage, house.current)), measure=True)))
    assert row.unbroken_s == pytest.approx(np.array([[25, 30]]), abs=0.1)
    [failure] = walked(recording_of(tmp_path, (house.voltage / 200, house.current)))
    assert isinstance(failure, Failure) and failure.lasting and "no mains" in failure.reason


def test_measurements_take_a_hundredth_of_the_flac_at_the_lowest_rate(tmp_path):
    [recording] = list_recordings(simulate_mains(tmp_path, seconds=1200, sample_rate=2000).folder)
    pq.write_table(rows_of(walked(recording, measure=True)), stored := io.BytesIO(), compression="zstd")
    assert stored.tell() < 0.01 * recording.size_bytes


def test_measurements_of_a_later_release_are_refused():
    with pytest.raises(InputError, match="upgrade"):
        decode(pa.table({"version": [2]}))
