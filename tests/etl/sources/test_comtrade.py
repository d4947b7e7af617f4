import tracemalloc

import numpy as np
import pytest

from nilm_etl.sources import list_recordings, open_recording

KINDS = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}
VOLTS, AMPS = "V,,,V,0.02,0,0", "I,,,A,0.001,0,0"  # name, phase, circuit, unit, factor, offset, skew


def write(path, counts, channels=(VOLTS, AMPS), year=1999, kind="BINARY", rate=2000, lowest=-32767):
    """`counts` has a row for each channel. There are 17 status channels too, and a rate of 0 means stamps."""
    ratio = "" if year == 1991 else ",1,1,P"
    lines = ["s,d" if year == 1991 else f"s,d,{year}", f"{len(channels) + 17},{len(channels)}A,17D"]
    lines += [f"{at},{it},{lowest},32767{ratio}" for at, it in enumerate(channels, 1)]
    lines += [f"{at},trip,,,0" for at in range(17)]
    count = len(counts[0])
    lines += ["50", str(int(rate > 0)), f"{rate},{count}", *["01/03/2024,12:00:00.000000"] * 2, kind, "2"]
    rows = np.c_[np.arange(1, count + 1), np.arange(count) * 250, np.transpose(counts)]
    if kind == "ASCII":
        cells = (",".join(f"{it:6.0f}" for it in row).replace("   nan", "") for row in rows)
        samples = "".join(f"{row}{',0' * 17}\r\n" for row in cells).encode() + b"\x1a"
    else:
        records = np.zeros(
            count, [("head", "<u4", 2), ("values", KINDS[kind], len(channels)), ("", "<u2", 2)]
        )
        records["head"], records["values"] = rows[:, :2], rows[:, 2:]
        samples = records.tobytes()
    description = "\r\n".join([*lines, ""]).encode()
    if path.suffix == ".cff":
        sections = b"--- file type: CFG ---\r\n%s--- file type: HDR ---\r\nA note\r\n" % description
        path.write_bytes(sections + f"--- file type: DAT {kind}: {len(samples)} ---\r\n".encode() + samples)
    else:
        path.write_bytes(description)
        path.with_suffix(".dat").write_bytes(samples)
    return path


@pytest.fixture
def counts(signal):
    return np.rint([signal[0] / 0.02, signal[1] / 0.001])


@pytest.mark.parametrize("kind", ["ASCII", *KINDS])
@pytest.mark.parametrize("rate", [2000, 0])
@pytest.mark.parametrize("name", ["a.cfg", "a.cff"])
def test_each_type_of_record_reads_in_parts(name, rate, kind, tmp_path, counts, load, assert_signal):
    whole = load(write(tmp_path / name, counts, year=2013, kind=kind, rate=rate))
    assert_signal(whole, tolerance=1e-4)
    with open_recording(whole.recording) as opened:
        np.testing.assert_array_equal(opened.read(333, 700)[1], whole.current[:, 333:700])


@pytest.mark.parametrize(
    ("year", "kind", "code", "is_missing"),
    [
        (1991, "ASCII", 999_999, True),
        (1991, "ASCII", 99_999, False),
        (1999, "ASCII", 99_999, True),
        (1999, "ASCII", np.nan, True),
        (2013, "ASCII", np.nan, True),
        (2013, "ASCII", 99_999, False),
        (1991, "BINARY", -1, True),
        (1999, "BINARY", -1, False),
        (1999, "BINARY", -(2**15), True),
        (2013, "BINARY", -(2**15), True),
        (2013, "BINARY32", -(2**31), True),
        (2013, "BINARY32", -(2**15), False),
        (2013, "FLOAT32", np.finfo("f4").min, True),
    ],
)
def test_each_revision_has_its_code_for_a_missing_sample(
    year, kind, code, is_missing, tmp_path, counts, load
):
    counts[1, 210] = counts[:, 408:413] = code
    opened = load(write(tmp_path / "a.cfg", counts, year=year, kind=kind))
    expected = np.where(is_missing & (counts == code), np.nan, counts) * [[0.02], [0.001]]
    np.testing.assert_allclose([*opened.voltage, *opened.current], expected, rtol=1e-6)


def test_minus_one_is_a_value_where_the_wave_passes_through_it(tmp_path, load):
    volts = np.rint(16000 * np.sin(np.arange(1000) * np.pi / 20)) - 1
    idle = np.random.default_rng(0).integers(-2, 2, 1000)
    opened = load(write(tmp_path / "a.cfg", [volts, idle], year=1991))
    np.testing.assert_allclose([*opened.voltage, *opened.current], [volts * 0.02, idle * 0.001], rtol=1e-6)
    unsigned = load(write(tmp_path / "b.cfg", [volts, idle], year=1991, lowest=0))
    np.testing.assert_array_equal(np.isnan(unsigned.current[0]), idle == -1)


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ("Bus 1,B,,V|Bus 2,A,,V|T1,A,,A|T2,B,,A|T3,N,,A", {"1": (2, 3), "2": (1, 4)}),
        ("V1,L2,,V|V2,L1,,V|I1,L1,,A|I2,L2,,A", {"1": (2, 3), "2": (1, 4)}),
        ("x,AB,,V|y,AN,,V|z,a,,A", {"1": (2, 3)}),
        ("p,A,east,V|q,A,west,V|r,A,west,A|s,A,east,A", {"R": (2, 3), "S": (1, 4)}),
        ("VA,A,,V|VB,A,,V|IB,A,,A|IA,A,,A", {"B": (2, 3), "A": (1, 4)}),
        ("Bus,A,,V|x,A,,A|y,B,,A", None),
    ],
)
def test_the_phase_field_pairs_the_channels(channels, expected, tmp_path, load, refusal):
    described = [f"{it},1,0,0" for it in channels.split("|")]
    path = write(tmp_path / "a.cfg", [[at + 1] * 9 for at in range(len(described))], described)
    if expected is None:
        assert "which voltage goes with which current" in refusal(path)
    else:
        opened = load(path)
        pairs = zip(opened.voltage[:, 0], opened.current[:, 0], strict=True)
        assert dict(zip(opened.channels, pairs, strict=True)) == expected


@pytest.mark.parametrize(("voltage_us", "current_us"), [(0, 200), (450, 20), (0, -900)])
def test_skew_is_taken_out(voltage_us, current_us, tmp_path, load):
    def resistor(late_us):
        return np.rint(16000 * np.sin(2 * np.pi * 50 * (np.arange(1000) / 2000 + late_us * 1e-6)))

    channels = (f"V,,,V,0.02,0,{voltage_us}", f"I,,,A,0.001,0,{current_us}")
    whole = load(write(tmp_path / "a.cfg", [resistor(voltage_us), resistor(current_us)], channels))
    error = abs(whole.voltage[0] - 20 * whole.current[0])
    assert error[4:-4].max() < 0.04 and error.max() < 10
    with open_recording(whole.recording) as opened:
        for start, stop in (
            (0, 1),
            (1, 300),
            (300, 301),
            (301, 999),
            (999, 1000),
            (2, 5),
            (700, 700),
            (600, 900),
        ):
            for part, all_of_it in zip(opened.read(start, stop), (whole.voltage, whole.current), strict=True):
                np.testing.assert_array_equal(part, all_of_it[:, start:stop])


def test_a_long_record_is_not_held_in_memory(tmp_path, counts):
    path = write(tmp_path / "a.cfg", counts)
    path.write_text(path.read_text().replace("2000,1000", "2000,10000000"))
    with path.with_suffix(".dat").open("r+b") as samples:
        samples.truncate(160_000_000)
    tracemalloc.start()
    with open_recording(next(list_recordings(path))) as opened:
        assert opened.sample_count == 10**7 and not opened.read(10**7 - 1000)[0].any()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000


def test_a_title_above_the_samples_does_not_shift_them(tmp_path, counts, refusal):
    samples = write(tmp_path / "a.cfg", counts, kind="ASCII").with_suffix(".dat")
    samples.write_bytes(b"Report" + b"," * 20 + b"\r\n" + samples.read_bytes())
    assert "line 1 is not a row of numbers" in refusal(tmp_path)


@pytest.mark.parametrize("end", [b"\n", b"\r"])
def test_a_description_may_have_any_line_ends(end, tmp_path, counts, load, assert_signal):
    description = write(tmp_path / "a.cfg", counts)
    description.write_bytes(description.read_bytes().replace(b"\r\n", end))
    assert_signal(load(tmp_path), tolerance=1e-4)
