import io
import pickle
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import soundfile
from nptdms import ChannelObject, TdmsWriter

from nilm_etl.core.errors import InputError, ReaderError
from nilm_etl.sources import SourceOptions, captures, list_recordings, open_recording, read_upload
from nilm_etl.sources.formats import READERS, open_table, parquet
from nilm_etl.sources.selection import Selection

SCALES = {"voltage_scale": 400, "current_scale": 5}
RATE = {"sample_rate": 2000}


def write_audio(path, voltage, current):
    soundfile.write(path, np.c_[voltage / 400, current / 5], 2000, subtype="PCM_24")


def write_hdf5(path, voltage, current):
    with h5py.File(path, "w") as file:
        file["bench/Current"], file["bench/Voltage"] = current, voltage
        file["bench"].attrs.update(sampling_rate=2000, frequency=50)


def write_hdf5_matrix(path, voltage, current):
    with h5py.File(path, "w") as file:
        file["data"], file["fs"] = np.c_[voltage, current], 2000


def write_tdms(path, voltage, current):
    timing = {"wf_increment": 1 / 2000, "wf_start_time": np.datetime64("2024-03-01T12:00:00")}
    with TdmsWriter(path) as writer:
        for part in (slice(400), slice(400, None)):
            ai0 = ChannelObject("log", "ai0", voltage[part], {**timing, "unit_string": "Volts"})
            writer.write_segment([ai0, ChannelObject("log", "ai1", current[part], {"unit_string": "Amps"})])


def write_parquet(path, voltage, current):
    time = pd.date_range("2024-03-01 12:00", periods=len(voltage), freq="500us", tz="UTC")
    pd.DataFrame({"voltage": voltage, "current": current, "at": time}).to_parquet(path, row_group_size=300)


def write_comtrade(path, voltage, current):
    channels = "1,V,,,kV,1e-6,0,0,-1e6,1e6,1,1,P\n2,I,,,A,1e-5,0,0,-1e6,1e6,100,1,S"
    start = "01/03/2024,17:30:00.000000"
    path.write_text(
        f"s,d,2013\n2,2A,0D\n{channels}\n50\n1\n2000,1000\n{start}\n{start}\nASCII\n1\n+5h30,+5h30\n0,0"
    )
    rows = np.c_[np.arange(1, 1001), np.zeros(1000), voltage * 1000, current * 1000]
    np.savetxt(path.with_suffix(".dat"), rows, "%.0f", ",")


def write_matlab_structs(path, voltage, current):
    """As an oscilloscope saves its converter's counts."""
    channels = {
        f"Channel_{at}": {
            "Data": np.rint(values * 1000).astype("i4"),
            "XInc": 5e-4,
            "YInc": 1e-3,
            "YUnits": unit,
        }
        for at, values, unit in ((1, voltage, "Volt"), (2, current, "Ampere"))
    }
    scipy.io.savemat(path, {"Frame": {"Model": "X1"}, **channels}, do_compression=True)


def write_matlab_73(path, voltage, current):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["log/u"], file["log/Fs"] = voltage[None], [[2000.0]]
        file["clamp/data"], file["#refs#/v"] = current[:, None] * 1000, np.ones((2, 9))
        file["clamp/unit"] = np.array([[ord("m")], [ord("A")]], "u2")
        file["clamp/unit"].attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_matlab(**variables):
    def write(path, voltage, current):
        values = {"v": voltage, "i": current, "t": np.arange(1000) / 2000, "vi": np.c_[voltage, current]}
        content = {name: values.get(it, it) for name, it in variables.items()}
        scipy.io.savemat(path, content, format="4" if "Tinterval" in content else "5")

    return write


FILES = {
    "a.wav": (write_audio, SCALES),
    "a.FLAC": (write_audio, SCALES),
    "tall.npy": (lambda path, v, i: np.save(path, np.c_[v, i]), RATE),
    "wide.npy": (lambda path, v, i: np.save(path, np.stack([v, i]).astype(">f4")), RATE),
    "fortran.npy": (lambda path, v, i: np.save(path, np.stack([v, i]).T), RATE),
    "fields.npy": (lambda path, v, i: np.save(path, np.rec.fromarrays([i, v], names="amps,volts")), RATE),
    "a.h5": (write_hdf5, {}),
    "matrix.hdf5": (write_hdf5_matrix, {}),
    "a.mat": (write_matlab(voltage="v", current="i", fs=2000, note="a fan"), {}),
    "times.mat": (write_matlab(t="t", V="v", I="i"), {}),
    "matrix.mat": (write_matlab(data="vi", dt=5e-4), {}),
    "v4.mat": (
        write_matlab(Tstart=0, Tinterval=5e-4, A="v", B="i"),
        {"voltage_column": "A", "current_column": "B"},
    ),
    "structs.mat": (write_matlab_structs, {"voltage_column": "Channel_1"}),
    "v73.mat": (write_matlab_73, {}),
    "a.tdms": (write_tdms, {}),
    "a.parquet": (write_parquet, {}),
    "a.cfg": (write_comtrade, {}),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_volts_and_amps(name, tmp_path, signal, load, assert_signal, monkeypatch):
    monkeypatch.setattr(parquet, "_ROWS_AT_ONCE", 70)
    write, options = FILES[name]
    write(tmp_path / name, *signal)
    whole = load(tmp_path / name, **options)
    assert_signal(whole)
    is_dated = name in ("a.tdms", "a.parquet", "a.cfg")
    assert whole.start_time == (datetime(2024, 3, 1, 12, tzinfo=UTC) if is_dated else None)
    with open_recording(pickle.loads(pickle.dumps(whole.recording))) as opened:
        for start, stop in ((650, 1000), (10, 420), (420, 421), (999, 5000)):
            np.testing.assert_array_equal(opened.read(start, stop)[1], whole.current[:, start:stop])


@pytest.mark.parametrize("name", [name for name in FILES if name != "a.wav"])
def test_a_file_that_is_cut_short_is_refused(name, tmp_path, signal, refusal):
    write, options = FILES[name]
    write(tmp_path / name, *signal)
    samples = tmp_path / name.replace(".cfg", ".dat")
    samples.write_bytes(samples.read_bytes()[: samples.stat().st_size * 2 // 3])
    assert refusal(tmp_path, **options).startswith(f"{name}: ")


@pytest.mark.parametrize("suffix", READERS)
def test_a_file_of_noise_is_refused_by_name(suffix, tmp_path, refusal):
    (tmp_path / f"a{suffix}").write_bytes(np.random.default_rng(0).bytes(3000))
    assert refusal(tmp_path, **RATE).startswith(f"a{suffix}: ")


@pytest.mark.parametrize("name", ["a.csv", *FILES])
def test_damage_is_blamed_on_the_file(name, tmp_path, signal, csv_text, load):
    text = csv_text("Rate,2000\ntime,voltage,current", "2024-01-01 10:00:0{t:.4f},{v},{i}")
    write, options = FILES.get(name, (lambda path, *_: path.write_text(text), {}))
    write(tmp_path / name, *signal)
    content, random, refusals = (tmp_path / name).read_bytes(), np.random.default_rng(0), 0
    for length in (0.03, 0.5, *[1] * 20):
        damaged = np.frombuffer(content, np.uint8)[: int(length * len(content))].copy()
        damaged[random.integers(min(len(damaged), 120), size=2)] = random.integers(256, size=2)
        (tmp_path / name).write_bytes(damaged.tobytes())
        try:
            load(tmp_path / name, **options)
        except InputError as error:
            assert not isinstance(error, ReaderError), error
            refusals += 1
    assert refusals


def test_a_tdms_channel_starts_at_its_offset(tmp_path, load, refusal):
    def write(**current_timing):
        timing = {
            "wf_increment": 5e-4,
            "wf_start_time": np.datetime64("2024-03-01T12:00"),
            "wf_start_offset": 90.0,
        }
        with TdmsWriter(tmp_path / "a.tdms") as writer:
            voltage = ChannelObject("log", "voltage", np.arange(100.0), timing)
            writer.write_segment(
                [voltage, ChannelObject("log", "current", np.ones(100), timing | current_timing)]
            )
        return tmp_path

    assert load(write()).start_time == datetime(2024, 3, 1, 12, 1, 30, tzinfo=UTC)
    np.testing.assert_allclose(
        load(write(wf_start_offset=90.00025)).voltage[0], np.arange(100) + 0.5, atol=1e-4
    )
    assert "start 90 s apart" in refusal(write(wf_start_offset=0.0))
    assert "differ in sample rate" in refusal(write(wf_increment=1e-3))


@pytest.mark.parametrize(("place", "byte"), [(176, 0), (176, 14), (177, 255), (145, 8)])
def test_a_damaged_matlab_tag_is_refused_before_it_can_crash_scipy(place, byte, tmp_path, signal, refusal):
    scipy.io.savemat(tmp_path / "a.mat", {"v": signal[0], "i": signal[1]})
    content = bytearray((tmp_path / "a.mat").read_bytes())
    content[place] = byte
    (tmp_path / "a.mat").write_bytes(content)
    assert "the file is damaged" in refusal(tmp_path, **RATE)


def test_a_matlab_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, refusal):
    monkeypatch.setattr("nilm_etl.sources.limits.MATLAB_BYTES", 10_000)
    scipy.io.savemat(tmp_path / "a.mat", {"v": np.zeros(9000), "i": np.zeros(9000)}, do_compression=True)
    assert "save it with -v7.3" in refusal(tmp_path, **RATE)


def test_audio_needs_its_scales_and_keeps_its_rate(tmp_path, signal, refusal):
    write_audio(tmp_path / "a.flac", *signal)
    assert "--current-scale" in refusal(tmp_path, voltage_scale=400)
    assert "given as 2400 Hz, but the file's header says 2000" in refusal(
        tmp_path, sample_rate=2400, **SCALES
    )


@pytest.mark.parametrize("name", ["a.wav", "a.npy", "a.csv"])
def test_a_scale_for_the_voltage_alone_leaves_no_current_in_doubt(name, tmp_path, signal, load, refusal):
    samples, file = np.transpose(signal) / [400, 1], tmp_path / name
    writers = {
        "a.wav": lambda: soundfile.write(file, samples, 2000, "FLOAT"),
        "a.npy": lambda: np.save(file, samples),
        "a.csv": lambda: np.savetxt(file, samples, header="CH1 CH2", comments=""),
    }
    writers[name]()
    given = {"voltage_column": 0, "current_column": 1, "voltage_scale": 400, **RATE}
    assert "nothing says that the current is in amps" in refusal(file, **given)
    assert load(file, current_scale=1, **given).current.max() == pytest.approx(4, rel=0.01)
    (tmp_path / "manifest.csv").write_text(f"path,{','.join(given)}\n{name},0,1,400,2000")
    assert "--current-scale, or current_scale in the manifest" in refusal(tmp_path)


@pytest.mark.parametrize("header", ["voltage,current", "CH1 (V),CH2 (A)"])
def test_a_column_that_is_named_as_a_current_is_in_amps(header, tmp_path, csv_text, load):
    (tmp_path / "a.csv").write_text(csv_text(header))
    opened = load(tmp_path, voltage_scale=2, **RATE)
    assert (opened.voltage.max(), opened.current.max()) == pytest.approx((650, 4), rel=0.01)


def test_pickled_arrays_are_never_loaded(tmp_path, refusal):
    np.save(tmp_path / "a.npy", np.array([[{}, {}]] * 9), allow_pickle=True)
    assert "Python objects" in refusal(tmp_path, **RATE)


def test_hdf5_does_not_reach_into_other_files(tmp_path, signal, refusal):
    write_hdf5(tmp_path / "private.h5", *signal)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["voltage"] = signal[0]
        file["current"] = h5py.ExternalLink(tmp_path / "private.h5", "bench/Current")
        file.create_dataset("amps", (100,), "f8", external=[(tmp_path / "private.h5", 0, 800)])
    assert "no current column" in refusal(tmp_path / "a.h5", **RATE)


def test_a_real_fault_record_reads_as_three_phases(shared_data, load):
    opened = load(shared_data / "formats/comtrade/recorder.cfg")
    assert (opened.channels, opened.sample_rate, opened.sample_count) == (("A", "B", "C"), 5760, 24768)
    np.testing.assert_allclose(opened.voltage[:, :1152].std(axis=1), 6000 / np.sqrt(3), rtol=0.05)


@pytest.mark.parametrize(
    ("name", "rows", "first"),
    [
        ("sample_ascii.cfg", 40, -83 * 0.1138916015625 + 0.05694580078125),
        ("sample_ascii.cff", 40, -83 * 0.1138916015625 + 0.05694580078125),
        ("sample_iso8859-1.cfg", 40, -83 * 0.1138916015625 + 0.05694580078125),
        ("sample_iso8859-1_bin.cfg", 40, None),
        ("sample_bin.cfg", 5, None),
        ("sample_float32.cff", 301, None),
    ],
)
def test_comtrade_samples_read_though_they_lack_a_voltage_or_current(name, rows, first, shared_data, refusal):
    import comtrade

    path = shared_data / "formats/comtrade" / name
    table = open_table(next(list_recordings(path)), ExitStack())
    reference = comtrade.load(str(path), encoding="latin-1", ignore_warnings=True)
    table.select(Selection(("1",), (0,), (0,), (1.0,), (1.0,), None, None))
    (values,) = table.read([0], 0, table.row_count)
    assert len(values) == rows and first in (None, pytest.approx(values[0]))
    np.testing.assert_allclose(values, reference.analog[0], rtol=1e-6)
    assert "found no" in refusal(path)


def capture_table(count, **changes):
    samples = [np.arange(40 + row, dtype=np.float32) + row for row in range(count)]
    columns = {"recording": [f"c{row}" for row in range(count)], "sample_rate": [2000] * count}
    return pa.table(columns | {"voltage": samples, "current": [-it for it in samples]} | changes)


def test_captures_read_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(captures, "_BYTES_AT_ONCE", 600)
    table = capture_table(50, Label=["Fan", None] * 25, mains_frequency=[50.0, np.nan] * 25)
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=20, use_dictionary=False)
    recordings = list(list_recordings(tmp_path, SourceOptions(label="Other")))
    assert len({it.origin for it in recordings}) == len({it.fingerprint for it in recordings}) == 50
    for row in [*range(50), 33, 2, 19, 20]:
        recording = recordings[row]
        with open_recording(recording) as opened:
            expected = (f"c{row}", "Other", None) if row % 2 else (f"c{row}", "Fan", 50)
            assert (recording.id, recording.label, opened.mains_frequency) == expected
            np.testing.assert_array_equal(opened.read()[1], [-np.arange(40 + row) - row])


@pytest.mark.parametrize(
    ("changes", "id", "cause"),
    [
        ({"current": [[1.0] * 40, [1.0]]}, "c1", "41 voltage and 1 current"),
        ({"voltage": [[1.0] * 40, None], "current": [[1.0] * 40, None]}, "c1", "no samples"),
        ({"sample_rate": [2000, -1]}, "c1", "sample_rate is -1"),
        ({"sample_rate": [2000, None]}, "c1", "sample rate is unknown"),
        ({"recording": ["c0", "c0"]}, "c0#repeat 2", "repeats the name"),
        ({"recording": ["c0", None]}, "t.parquet row 1", "'recording' is empty"),
    ],
)
def test_one_bad_capture_leaves_the_others(changes, id, cause, tmp_path, load, refusal):
    pq.write_table(capture_table(2, **changes), tmp_path / "t.parquet")
    assert cause in refusal(tmp_path, id)
    assert load(tmp_path, "c0").sample_count == 40


def test_a_capture_tables_columns_may_be_spelt_as_in_a_spreadsheet(tmp_path, load):
    columns = {"Sample Rate (Hz)": ["2 kHz"], "Start Time": ["2024-03-01 12:00"], "Time zone": ["Asia/Tokyo"]}
    table = capture_table(1, label=[b"Fan"], **columns).drop_columns("sample_rate")
    pq.write_table(table, tmp_path / "t.parquet")
    opened = load(tmp_path)
    assert (opened.recording.label, opened.sample_rate, opened.start_time.hour) == ("Fan", 2000, 3)


def test_a_capture_table_without_a_column_says_which(tmp_path, refusal):
    pq.write_table(capture_table(2).drop_columns("current"), tmp_path / "t.parquet")
    assert "t.parquet: the capture table has no column 'current'" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["a.csv", "a.flac", "a.wav"])
def test_an_upload_reads_from_bytes_within_its_limit(name, signal, csv_text, assert_signal):
    content, options = io.BytesIO(csv_text().encode() if name == "a.csv" else b""), SourceOptions(**RATE)
    if name != "a.csv":
        content.name, options = name, SourceOptions(**SCALES)
        write_audio(content, *signal)
    assert_signal(read_upload(content.getvalue(), f"C:\\fakepath\\{name}", options, max_samples=1000))
    with pytest.raises(InputError, match=f"{name}: .*more than 999 samples"):
        read_upload(content.getvalue(), name, options, max_samples=999)


def test_an_upload_cannot_be_of_a_type_that_points_to_other_files():
    with pytest.raises(InputError, match="only these types"):
        read_upload(b"", "a.h5", max_samples=10)


def test_the_common_formats_import_no_heavy_library(tmp_path, signal, csv_text):
    write_audio(tmp_path / "a.flac", *signal)
    (tmp_path / "a.csv").write_text(csv_text())
    pq.write_table(capture_table(2), tmp_path / "t.parquet")
    script = f"""
import sys
from nilm_etl.sources import SourceOptions, list_recordings, open_recording, read_upload
for recording in list_recordings({str(tmp_path)!r}, SourceOptions(**{RATE | SCALES})):
    with open_recording(recording) as opened:
        opened.read()
print(sorted({{"pandas", "dask", "h5py", "fsspec"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("folder", "count", "rate", "volts"),
    [
        ("household-flac", 480, 6400, 175),
        ("oscilloscope", 42, 250_000, 222),
        ("oscilloscope-mixtures", 25, 250_000, 222),
        ("plaid-cycles", 1456, 2520, 120),
        ("plaid-event-cycles", 250, 30_000, 120),
        ("switch-on", 3, 2000, 235),
        ("three-phase", 8, 15_360, 122),
        ("ukdale-mains", 3, 16_000, 240),
    ],
)
def test_every_real_folder_reads_with_no_options(folder, count, rate, volts, shared_data):
    found = []
    for recording in list_recordings(shared_data / "waveforms" / folder):
        with open_recording(recording) as opened:
            voltage, current = opened.read()
        assert opened.sample_rate == pytest.approx(rate, rel=1e-3)
        assert len(voltage) == (3 if folder == "three-phase" else 1)
        assert np.isfinite(voltage).all() and np.isfinite(current).all()
        found.append(voltage.std())
    assert len(found) == count
    assert np.median(found) == pytest.approx(volts, rel=0.05)
