"""Each archive's layout, filled with a real PLAID cycle and, where it is at hand, the real metadata."""

import json
import shutil
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
import soundfile
from nptdms import ChannelObject, TdmsWriter

from nilm_etl.sources import LabelledEvent, list_recordings


@pytest.fixture(scope="module")
def cycles(shared_data, load):
    opened = load(shared_data / "waveforms/plaid-event-cycles", "event-249")
    return np.tile(np.concatenate([opened.voltage, opened.current]), 4).T.astype(float)


@pytest.fixture
def place(tmp_path):
    def path(name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return tmp_path / name

    return path


def assert_cycles(opened, cycles, rate, volts=0.001, amps=0.001):
    assert opened.sample_rate == rate
    np.testing.assert_allclose(opened.voltage[-1], cycles[:, 0], atol=volts)
    np.testing.assert_allclose(opened.current[-1], cycles[:, 1], atol=amps)


def write_plaid(path, cycles):
    np.savetxt(path, cycles[:, ::-1], "%.4f", ",")


@pytest.mark.parametrize(
    ("metadata", "folder", "count", "houses"),
    [
        (["meta_2014.json", "meta_2017.json"], "2017", 1793, 64),
        (["metadata_submetered.json"], "submetered_new", 1876, 65),
    ],
)
def test_plaid_has_its_published_houses(metadata, folder, count, houses, shared_data, place, tmp_path):
    for name in metadata:
        shutil.copy(shared_data / "formats/plaid" / name, tmp_path)
    for number in range(1, count + 1):
        place(f"{folder}/{number}.csv").touch()
    recordings = list(list_recordings(tmp_path))
    assert (len(recordings), len({it.site for it in recordings})) == (count, houses)
    assert all(it.label and not it.problem for it in recordings)


def test_plaid_reads_as_it_is_downloaded(shared_data, place, tmp_path, cycles, load, refusal):
    for number in (1, 1075):
        write_plaid(place(f"inner/2017/{number}.csv"), cycles)
    shutil.make_archive(place("outer/2017"), "zip", tmp_path / "inner")
    shutil.copy(shared_data / "formats/plaid/meta_2014.json", tmp_path / "outer")
    download = shutil.make_archive(tmp_path / "plaid", "zip", tmp_path / "outer")
    opened = load(download, "2017.zip/2017/1.csv")
    assert_cycles(opened, cycles, 30_000)
    assert (opened.recording.label, opened.recording.site) == ("Compact Fluorescent Lamp", "july-2013-house1")
    assert "meta_2017.json is missing" in refusal(download, "2017.zip/2017/1075.csv")


def test_plaid_editions_side_by_side_keep_their_own_ids(place, tmp_path):
    house = {"header": {"collection_time": "May, 2016"}, "location": "lab"}
    appliances = [
        {"type": "Iron solder", "on": "[ 30 600]", "off": "[300]"},
        {"type": "Fan", "on": "[]", "off": "[]"},
    ]
    place("meta1.json").write_text(json.dumps([{"id": "1", "meta": house | {"type": "Heater"}}]))
    place("metadata_submetered.json").write_text(json.dumps({"1": house | {"appliance": {"type": "Fan"}}}))
    place("metadata_aggregated.json").write_text(json.dumps({"1": house | {"appliances": appliances}}))
    for name in ("CSV/1", "submetered/1", "aggregated/0", "aggregated/1"):
        place(f"{name}.csv").touch()
    found = {it.id: it for it in list_recordings(tmp_path)}
    assert [(it.label, it.kind, it.problem) for it in found.values()] == [
        ("Heater", "appliance", None),
        (None, "mains", None),
        (None, "mains", None),
        ("Fan", "appliance", None),
    ]
    switchings = ((0.001, "on"), (0.01, "off"), (0.02, "on"))
    assert found["aggregated/1.csv"].events == tuple(
        LabelledEvent(*it, "Soldering Iron") for it in switchings
    )


def test_numbered_files_elsewhere_are_not_taken_for_plaid(place, tmp_path):
    place("meta1.json").write_text(json.dumps([{"id": "1", "meta": {"location": "lab", "type": "Heater"}}]))
    for name in ("1.csv", "own/1.csv"):
        place(name).touch()
    assert [(it.id, it.label) for it in list_recordings(tmp_path)] == [
        ("1.csv", "Heater"),
        ("own/1.csv", None),
    ]


def test_plaid_metadata_of_another_shape_is_named(place, tmp_path, refusal):
    place("meta_2014.json").write_text('[{"id": "1"}]')
    place("CSV/1.csv").touch()
    assert "meta_2014.json is not laid out as PLAID publishes it: it lacks 'meta'" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("kit", "scales"), [("MK1", [1033.64, 61.4835]), ("MK2", [861.15, 60.2]), ("MK3", [988.926, 60.9562])]
)
def test_whited(kit, scales, place, tmp_path, cycles, load):
    name = f"Kettle_Tchibo_2kW_r1_{kit}_20151106143000.flac"
    for path in (f"DATEN/{name}", f"DATEN/notUsed/{name}", "DATEN/MIXED/two.flac", f"Experiments/{name}"):
        soundfile.write(place(path), cycles / scales, 44_100, "PCM_24")
    opened = load(tmp_path, timezone="Europe/Berlin")
    assert_cycles(opened, cycles, 44_100)
    assert (opened.recording.label, opened.recording.site) == ("Kettle", "Kettle_Tchibo_2kW")
    assert opened.start_time == datetime(2015, 11, 6, 13, 30, tzinfo=UTC)


def test_cooll(shared_data, place, tmp_path, cycles, load, refusal):
    shutil.copytree(shared_data / "formats/cooll", tmp_path / "lists", copy_function=shutil.copyfile)
    for number in range(1, 840):
        place(f"data/scenarioC1_{number}.flac").touch()
        place(f"data/scenarioV1_{number}.flac").touch()
    soundfile.write(place("data/scenarioV1_840.flac"), cycles[:, 0] / 325.4936, 100_000, "PCM_24")
    assert "scenarioC1_840.flac, is missing" in refusal(tmp_path, "data/scenarioV1_840.flac")
    soundfile.write(place("data/scenarioC1_840.flac"), cycles[:, 1] / 39.2307, 100_000, "PCM_24")
    opened = load(tmp_path, "data/scenarioC1_840.flac")
    assert_cycles(opened, cycles, 100_000)
    assert (opened.recording.label, opened.recording.site) == ("Vacuum_cleaner", "Vacuum_cleaner_7")
    recordings = list(list_recordings(tmp_path))
    assert [len({getattr(it, name) for it in recordings}) for name in ("id", "site", "label")] == [
        840,
        42,
        12,
    ]


def test_ukdale(place, tmp_path, cycles, load, refusal):
    name = "2014/wk27/vi-1404172800_250000.flac"
    house_2 = np.array([1.88296904357e-7, 4.77518864497e-8]) * 2**31
    soundfile.write(place(f"house_2/{name}"), cycles / house_2, 16_000, "PCM_24")
    soundfile.write(place(f"house_5/{name}"), cycles / [0.0125 * 2**15, 0.002 * 2**15], 16_000, "PCM_24")
    opened = load(tmp_path / "house_2/2014")
    assert_cycles(opened, cycles, 16_000)
    assert (opened.recording.site, opened.recording.kind) == ("house_2", "mains")
    assert opened.start_time == datetime(2014, 7, 1, 0, 0, 0, 250_000, UTC)
    assert "calibration_house_<n>.cfg" in refusal(tmp_path / "house_5")
    place("calibration_house_5.cfg").write_text(
        "[Calibration]\nvolts_per_adc_step = 0.0125\namps_per_adc_step = 0.002"
    )
    assert_cycles(load(tmp_path, f"house_5/{name}"), cycles, 16_000)
    assert len(list(list_recordings(tmp_path))) == 2


@pytest.mark.parametrize("lead_degrees", [2.9, -2.9])
def test_ukdale_takes_out_its_sensors_phase_difference(lead_degrees, place, tmp_path, load):
    phase = 2 * np.pi * 50 * np.arange(3200) / 16_000
    heater = 0.8 * np.sin(np.c_[phase, phase + np.radians(lead_degrees)])
    soundfile.write(place("house_1/vi-1404172800_0.flac"), heater, 16_000, "PCM_24")
    before = load(tmp_path).recording.fingerprint
    text = "[Calibration]\nvolts_per_adc_step = 1.90101491444e-7\namps_per_adc_step = 4.9224284384e-8\n"
    place("calibration_house_1.cfg").write_text(f"{text}phase_difference = {lead_degrees}")
    opened = load(tmp_path)
    volts, amps = (np.fft.rfft(it[0])[10] for it in (opened.voltage, opened.current))
    assert np.degrees(np.angle(amps / volts)) == pytest.approx(0, abs=0.01)
    assert opened.recording.fingerprint != before


@pytest.mark.parametrize(
    ("unit", "voltages", "currents", "stated_rate", "rate", "kind"),
    [
        ("clear", "123", "123", 250_000, 250_000, "mains"),
        ("medal-4", [""], "123456", None, 6400, "appliance"),
    ],
)
def test_blond(unit, voltages, currents, stated_rate, rate, kind, place, tmp_path, cycles, load):
    path = place(f"2016-10-02/{unit}/{unit}-2016-10-02T00-02-44.043307T+0200-0000443.hdf5")
    with h5py.File(path, "w") as file:
        file.attrs.update({"frequency": stated_rate} if stated_rate else {})
        for name, numbers, samples, step in (
            ("voltage", voltages, cycles[:, 0], 0.02),
            ("current", currents, cycles[:, 1], 0.001),
        ):
            for number in numbers:
                file[name + number] = np.round(samples / step * (number == numbers[-1])).astype(np.int16)
                file[name + number].attrs["calibration_factor"] = step
    opened = load(tmp_path)
    assert_cycles(opened, cycles, rate, volts=0.011)
    assert (opened.channels, opened.recording.site, opened.recording.kind) == (tuple(currents), unit, kind)
    assert opened.start_time == datetime(2016, 10, 1, 22, 2, 44, 43_307, UTC)


def test_lilac(tmp_path, cycles, load):
    with TdmsWriter(tmp_path / "motor.tdms") as writer:
        for name, samples in zip("UI", cycles.T, strict=True):
            writer.write_segment([ChannelObject("data", f"{name}{n}", samples * n / 3) for n in (1, 2, 3)])
    opened = load(tmp_path)
    assert_cycles(opened, cycles, 50_000)
    assert opened.channels == ("1", "2", "3")
