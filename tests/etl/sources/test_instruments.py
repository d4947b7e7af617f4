"""Text as oscilloscopes and loggers write it. The layouts follow their manuals; the numbers are made up."""

import json
import re
import shlex

import numpy as np
import pytest

from nilm_etl.sources.formats import text_blocks

CHANNELS = {"voltage_column": "CH1", "current_column": "CH2"}
RATE = {"sample_rate": 2000}
PROBES = {**CHANNELS, "current_scale": 1}

TEKTRONIX = """Model,MDO3024
Firmware Version,1.30

Waveform Type,ANALOG,ANALOG
Horizontal Units,s,s
Sample Interval,0.0005,0.0005
Record Length,1000,1000
Probe Attenuation,1,10
Vertical Units,V,A
Vertical Offset,0,0
,,
Label,,
TIME,CH1,CH2"""
TEKTRONIX_ABREAST = """Model,MSO54,,Model,MSO54
Channel,CH1,,Channel,CH2
Sample Interval,5e-4,,Sample Interval,5e-4
Vertical Units,V,,Vertical Units,A
Zero Index,500,,Zero Index,500

TIME,CH1,,TIME,CH2"""
YOKOGAWA = """"Header Size",12
"Model Name","DL950"
"Comment",""
"BlockNumber",1,1,
"TraceName","CH1     ","CH2     ",
"BlockSize",1000,1000,
"VUnit","V   ","A   ",
"SampleRate",20000.0,20000.0,
"HResolution",5.000000E-04,5.000000E-04,
"HOffset",-2.5E-01,-2.5E-01,
"HUnit","s","s",
"Date","2024/02/05","2024/02/05",
"Time","09:00:00.500","09:00:00.500",
"""
INFINIIUM = """,Channel 1,Channel 2
Revision:,0,0
Type:,interpolation,raw
Points:,1000,1000
XInc:,5.0E-04,5.0E-04
XOrg:,-2.5E-01,-2.5E-01
XUnits:,second,second
YUnits:,Volt,Ampere
Date:,5 FEB 2024,5 FEB 2024
Time:,09:00:00,09:00:00
Data:,"""
RIGOL = "X,CH1,CH2,Start,Increment,\nSequence,VOLT,VOLT,-0.25,5e-4,"
SIGLENT = """Record Length,Analog:1000
Sample Interval,CH1:0.0005 CH2:0.0005
Vertical Units,CH1:V CH2:V
Source,CH1,CH2
Second,Value,Value"""
LABVIEW = """LabVIEW Measurement\t
Writer_Version\t2
Separator\tTab
Date\t2024/02/05
Time\t08:59:58.25
***End_of_Header***\t
"""
SEGMENT = """\t
Channels\t2\t\t
Samples\t250\t250\t
Date\t2024/02/05\t2024/02/05\t
Time\t09:00:{0:012.9f}\t09:00:{0:012.9f}\t
Y_Unit_Label\tVolts\tAmps\t
X_Dimension\tTime\tTime\t
X0\t0.0E+0\t0.0E+0\t
Delta_X\t0.000500\t0.000500\t
***End_of_Header***\t\t\t
X_Value\tDev1/ai0\tDev1/ai1\tComment"""
LVM = LABVIEW + SEGMENT.format(0)

LAYOUTS = {
    "settings, then names": (TEKTRONIX, "{t},{v},{i}", {}),
    "times with too few digits": (TEKTRONIX, "{t:.1e},{v},{i}", CHANNELS),
    "a column of notes": (TEKTRONIX.replace("\n", ",note\n") + ",note", "{t},{v},{i},ok", {}),
    "channels abreast": (TEKTRONIX_ABREAST, "{t},{v},,{t},{i}", {}),
    "names among settings, blank first column": (YOKOGAWA, ",{v:E},{i:E},", CHANNELS),
    "names among settings, unnamed times": (YOKOGAWA, "{t:E},{v},{i}", {}),
    "names among settings, no column for keys": (YOKOGAWA, "{v},{i}", CHANNELS),
    "signals named among settings": (YOKOGAWA.replace("CH1", "U1").replace("CH2", "I1"), ",{v},{i}", {}),
    "pages of settings": ('"Option",1,1\n"Gain",2,4\n' * 200 + YOKOGAWA, ",{v},{i}", {}),
    "names above settings": (INFINIIUM, ",{v},{i}", {}),
    "names above settings, times": (INFINIIUM, "{t},{v},{i}", {"voltage_column": "channel 1"}),
    "interval below its key": (RIGOL, "{n},{v},{i},", PROBES),
    "the same, blank first column": ("X,CH1,CH2,Start,Increment\n,Volt,Amp,-0.25,5e-4", ",{v},{i}", {}),
    "interval among the names": ("CH1V,CH2A,t0 =-2.5e-01s, tInc = 5.0e-04,", "{v},{i},,", CHANNELS),
    "units that are none": (SIGLENT, "{t},{v},{i}", CHANNELS),
    "numbered channels": (
        "x-axis,1,3,4\nsecond,Volt,Volt,Ampere\n-5e-4,,,",
        "{t:+E},7,{v:+E},{i:+E}",
        {"voltage_column": "3", "current_column": 4},
    ),
    "only numbers": ("1,2,3,4", "9,{v},{i},7", {"voltage_column": 2, "current_column": "3", **RATE}),
    "numbers over units": ("2,4\nV,A", "{v},{i}", RATE),
    "prefixes": ("Time;Channel A;Channel B\n(µs);(kV);(mA)\n", "{t}e6;{v}e-3;{i}e3", {}),
    "labview": (LVM, "{t:.6f}\t{v}\t{i}", {}),
    "labview, no times": (LVM, "\t{v}\t{i}", {}),
    "labview, commas": (LVM.replace("\t", ","), ",{v},{i}", {}),
    "labview, rounded interval": (LVM.replace("0.000500", "0.000502"), "{t:.6f}\t{v}\t{i}", {}),
    "labview, no header": ("", "{t:.6f}\t{v}\t{i}", {"voltage_column": 1, "current_column": 2}),
    "rate in a comment": ("# Sample rate: 2 kHz\n# Samples: 1000\nvoltage current", "{v} {i}", {}),
    "rate with thousands": ("Sampling Frequency [Hz];2.000\nvoltage;current", "{v};{i}", {}),
    "rate with a unit in its key": ("Sample rate (kSa/s),2\nindex,U,I", "{n},{v},{i}", {}),
    "interval with a unit": ("Sampling interval,500,us\nNo.,U,I", "{n},{v},{i}", {}),
    "interval below the names": ("Time,voltage,current\ndt,0.5ms,0.5ms", "{n},{v},{i}", {}),
    "rate and no names": ("Model,X1\nfs=2000", "{n},{v},{i}", {"voltage_column": 1, "current_column": 2}),
    "a first column of dates": ("Sample rate,2 000 Hz\ndate,voltage,current", "2024-01-01,{v},{i}", {}),
    "a first column of ids": ("# interval_us: 500\nid,voltage,current", "1a{n},{v},{i}", {}),
    "times in the stated unit": ("Horizontal Units,ms\nX,U,I", "{t}e3,{v},{i}", {}),
    "a unit for no column": ("Samples per second,2k\nUnits,mV\nvoltage,current", "{v},{i}", {}),
    "settings in words come last": (YOKOGAWA + "Probe,A10,B1\nCoupling,DC,DC", ",{v},{i}", CHANNELS),
    "numbers out of order": ("time,102,4", "{t},{v},{i}", {"voltage_column": 102, "current_column": 4}),
    "units in words": ("in s,C1 in V,C2 in A", "{t},{v},{i}", {}),
    "the converter's rate": ("Sample Rate,1 GSa/s\ntime,voltage,current", "{t},{v},{i}", {}),
}  # fmt: skip


@pytest.fixture
def save(tmp_path):
    def write(content, name="scope.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("saved", ["as written", "on windows", "with decimal commas"])
def test_an_instruments_layout_reads_whole(layout, saved, save, csv_text, load, assert_signal):
    header, row, options = LAYOUTS[layout]
    content = csv_text(header, row)
    if saved == "on windows":
        content = "\ufeff" + content.replace("\n", "\r\n")
    elif saved == "with decimal commas":
        content = re.sub(r"(?<=\d)\.(?=\d)", ",", content.replace(",", ";"))
    assert_signal(load(save(content), **options))


def test_settings_beside_the_samples(save, signal, load, assert_signal):
    def side(source, unit):
        filled = ["Record Length,1000,Points", "Sample Interval,5e-4,s", "Trigger Point,500,", ",,"]
        filled += [f"Source,{source},", f"Vertical Units,{unit},", *["Vertical Scale,1.0,"] * 14]
        return filled + [",,"] * (1000 - len(filled))

    rows = zip(side("CH1", "V"), side("CH2", "A"), np.arange(1000) / 2000 - 0.25, *signal, strict=True)
    path = save("".join(f"{a},{t:18.12f},{v:12.5f},,{b},{t:18.12f},{i:12.5f},\n" for a, b, t, v, i in rows))
    assert_signal(load(path))
    assert_signal(load(path, **CHANNELS))


@pytest.mark.parametrize("row", ["\t{v}\t{i}", "{t}\t{v}\t{i}"])
@pytest.mark.parametrize("block_bytes", [1 << 20, 4700])
def test_segments_that_follow_on_are_one_recording(
    row, block_bytes, monkeypatch, save, csv_text, load, refusal, assert_signal
):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", block_bytes)
    rows = csv_text("", row).splitlines()

    def segments(every_s):
        parts = ([SEGMENT.format(it * every_s), *rows[250 * it : 250 * it + 250]] for it in range(4))
        return save(LABVIEW + "\n".join(line for part in parts for line in part), f"{every_s}.lvm")

    opened = load(segments(0.125), timezone="Europe/Berlin")
    assert_signal(opened)
    assert opened.start_time.isoformat() == "2024-02-05T08:00:00+00:00"
    if "{t}" not in row:
        assert "segment at sample 250 does not start where" in refusal(segments(0.2))


@pytest.mark.parametrize(
    "mark", ["∞", "-∞", "+OVER", "Overload", "-Infinity", "9.9E+37", "-9.91e37", "1.#INF", "O.L", "*****"]
)
@pytest.mark.parametrize("place", [0, 500])
def test_a_sample_over_range_is_missing(mark, place, save, csv_text, signal, load):
    lines = csv_text("time,voltage,current", "{t},{v},{i}").splitlines()
    lines[1 + place] = f"{lines[1 + place].rpartition(',')[0]},{mark}"
    opened = load(save("\n".join(lines)))
    expected = np.where(np.arange(1000) == place, np.nan, signal[1])
    np.testing.assert_array_equal([*opened.voltage, *opened.current], np.float32([signal[0], expected]))


@pytest.mark.parametrize(
    ("header", "row", "options", "cause"),
    [
        (YOKOGAWA, ",{v},{i}", {"sample_rate": 2400}, "given as 2400 Hz, but the file's header says 2000"),
        ("x-axis,1,3\nsecond,Volt,Ampere", "{t},{v},{i}", {"current_column": 2}, "no current column '2'"),
        (TEKTRONIX.replace("V,A", "V,V"), "{t},{v},{i}", CHANNELS, "'CH2' is in volts"),
        ("t,U (V),I (µA)", "{t},{v},{i}", {}, "--encoding"),
    ],
)
def test_what_would_be_misread_is_refused(header, row, options, cause, save, csv_text, refusal):
    assert cause in refusal(save(csv_text(header, row).encode("cp1252")), **options)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp,kWh", "2024-01-01 {h:02}:15,0.4"),
        ("Date;Time;Voltage;Current;Power", "01.02.2024;{h:02}:00:00;230,1;1,5;340"),
        ("time,voltage,current", "2024-01-01T00:00:{h:02}.000Z,230.1,1.5"),
        ("time,mains,fridge", "17040672{h:02},310.5,80"),
        ("time_s,voltage,current", "{h},230.1,1.5"),
        ("Day,Flat 1,Flat 2", "1/{d}/2024,3.5,4.5"),
        ("Interval,Usage (kWh)", "{h},0.5"),
        ("", "300,202401{d:02},0.1,0.2,A"),
    ],
)
def test_low_rate_readings_are_pointed_to_their_command(header, row, save, refusal):
    message = refusal(save("\n".join([header, *(row.format(h=it, d=it + 1) for it in range(24))])))
    assert "nilm patterns" in message and "column" not in message


def test_every_exported_case_gives_its_values(shared_data, load):
    cases = sorted((shared_data.parent / "cases/instruments").iterdir())
    assert len(cases) >= 7
    for case in cases:
        expected = json.loads((case / "expected.json").read_text())
        words = shlex.split(expected["options"])
        options = {
            flag[2:].replace("-", "_"): float(value) if flag.endswith("scale") else value
            for flag, value in zip(words[::2], words[1::2], strict=True)
        }
        opened = load(case, **options)
        voltage = opened.voltage[0]
        crossings = np.flatnonzero((voltage[:-1] < 0) & (voltage[1:] >= 0))
        found = (
            np.nanstd(voltage),
            np.nanstd(opened.current),
            opened.sample_rate / np.diff(crossings).mean(),
        )
        wanted = (expected["v_rms"], expected["i_rms"], expected["frequency_hz"])
        assert found == pytest.approx(wanted, rel=0.003), case.name
