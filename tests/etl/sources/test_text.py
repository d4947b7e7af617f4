import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nilm_etl.sources import SourceOptions, list_recordings, open_recording, read_upload
from nilm_etl.sources.formats import text_blocks, text_rows, text_words

SAVED_FORMS = {
    "clean": lambda csv: csv(),
    "bom and crlf": lambda csv: "\ufeff" + csv(end="\r\n"),
    "old mac": lambda csv: csv(end="\r"),
    "no last line end": lambda csv: csv().rstrip(),
    "semicolons and decimal commas": lambda csv: csv("Spannung;Strom", "{v};{i}").replace(".", ","),
    "quoted decimal commas": lambda csv: csv('"voltage","current"', '"{v}","{i}"').replace(".", ","),
    "tabs": lambda csv: csv("VOLTAGE\tCURRENT", "{v}\t{i}"),
    "aligned with spaces": lambda csv: csv("  Voltage (V)  Current (A)", "{v:12.3f}{i:12.3f} "),
    "numpy's savetxt": lambda csv: csv("# voltage,current", "{v:.18e},{i:.18e}"),
    "spaces after commas": lambda csv: csv("voltage, current", "{v:+}, {i} "),
    "titles": lambda csv: "Kettle, 2 kW\nExported,2024-01-05 10:00\nRate,2000\n\n" + csv(),
    "a page of titles": lambda csv: "Setting,12\n" * 400 + csv("t,voltage,current", "{t},{v},{i}"),
    "excel's sep line": lambda csv: "sep=;\n" + csv("voltage;current", "{v};{i}"),
    "unit row": lambda csv: csv("CH1,CH2\n(V),(A)"),
    "blank rows": lambda csv: csv(row="{v},{i}\n") + "\n\n",
    "rows of delimiters": lambda csv: csv(row="{v},{i}\n,") + ",\n" * 9,
    "trailing commas": lambda csv: csv("voltage,current,,", "{v},{i},,"),
    "footer": lambda csv: csv() + "\nTotal,1000\nEnd of export\n",
    "cut last line": lambda csv: csv() + "12.",
    "comments": lambda csv: csv(row="{v},{i}\n# checked"),
    "current first": lambda csv: csv("current_A,voltage_V", "{i},{v}"),
    "index and notes": lambda csv: csv("i,note,voltage,current", '{n},"a, b",{v},{i}'),
    "milliamps": lambda csv: csv("U [kV],I [mA]", "{v}e-3,{i}e3"),
    "another script": lambda csv: csv("电压,电流"),
    "rms columns": lambda csv: csv("voltage,current,voltage_rms,I rms", "{v},{i},230,2.8"),
}


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "kettle.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_people_save_them_read_like_clean_ones(form, save, csv_text, load, assert_signal):
    assert_signal(load(save(SAVED_FORMS[form](csv_text)), sample_rate=2000))


@given(st.data(), st.sampled_from(",;\t "), st.sampled_from(["\n", "\r\n"]))
def test_the_short_way_reads_numbers_as_python_does_and_leaves_the_rest(data, delimiter, line_end):
    near_misses = st.sampled_from(["1.2.3", "1234.5678.9", ".", "-.", "1-2", "--1", "1:2", "1/2", "1µ"])
    forms = st.sampled_from(["{}.{}", "-{}.{}", "{}{}", "-{}.", "-.{1}", "+{}.{}", "{}.{}e-3"])
    digits = st.text("0123456789", min_size=1, max_size=7)
    numbers = st.builds(str.format, forms, digits, digits)
    cells, odd = data.draw(st.lists(numbers, min_size=1, max_size=8)), data.draw(st.none() | near_misses)
    mark = "." if delimiter == "," else data.draw(st.sampled_from(".,"))
    lines = [f"{cell}{delimiter}{cell}{line_end}".replace(".", mark) for cell in [*cells, odd or "0"]]
    filler = f"1{delimiter}1{line_end}" * 20
    text = np.frombuffer(bytearray(filler + "".join(lines) + filler, "utf-8"), np.uint8)
    signals, times, dialect = (
        np.empty((1, 99), "f4"),
        np.empty(99),
        text_rows.Dialect(ord(delimiter), -1, False),
    )
    rows, odd_line, _ = text_rows.parse_rows(
        text,
        0,
        0,
        np.array([text_rows.TIME, 0]),
        dialect,
        True,
        signals,
        times,
        text_words.room_for_fields(2),
    )
    assert (rows, odd_line >= 0) == (20 + len(cells), True) if odd else rows == 41 + len(cells)
    np.testing.assert_allclose(times[20 : 20 + len(cells)], list(map(float, cells)), rtol=3e-16)
    np.testing.assert_array_equal(signals[0, :rows], times[:rows].astype("f4"))


@pytest.mark.parametrize("header", ["", "\ufeff", "0,1\n"])
def test_unnamed_columns_are_chosen_by_index(header, save, csv_text, load, assert_signal):
    path = save(header + csv_text("", "{i},{v}"))
    assert_signal(load(path, sample_rate=2000, voltage_column=1, current_column="0"))


@given(
    st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=30),
    st.sampled_from(["{!r}", "{:.18e}", "{:.3f}", "{:+.25f}", "{:G}", " {:.0f} "]),
)
def test_numbers_parse_as_python_parses_them(values, spelling):
    cells = [spelling.format(value) for value in values]
    content = "voltage,current\n" + "".join(f"{cell},7\n" for cell in cells)
    found = read_upload(content.encode(), "a.csv", SourceOptions(sample_rate=2000), max_samples=99)
    expected = np.array([float(cell) for cell in cells], np.float32)
    np.testing.assert_array_max_ulp(found.voltage[0], expected, 1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda csv: "", "the file is empty"),
        (lambda csv: "voltage,current\n", "no rows of numbers"),
        (lambda csv: csv("voltage,power"), "no current column; the columns are voltage, power"),
        (lambda csv: csv("voltage", "{v}"), "no current column"),
        (lambda csv: csv(""), "2 unnamed column.*--voltage-column"),
        (lambda csv: csv().encode("utf-16"), "not UTF-8"),
        (lambda csv: csv(row="{v};{i}").replace(".", ",").replace(";", ","), "decimal commas"),
        (lambda csv: csv() + csv(), "line 1,002 is not a row of numbers.*voltage,current"),
        (lambda csv: csv() + "1.5,2.5,3.5\n1,2\n", "line 1,002"),
        (lambda csv: csv("voltage,current\nabout 9,1"), "line 2 .*about 9"),
        (lambda csv: csv() + csv("", "{v},{i},7"), "line 1,002"),
        (lambda csv: csv(row="{v} V,{i}"), "line 2 "),
        (lambda csv: csv() + "1.5\n1,2\n", "line 1,002"),
        (lambda csv: "voltage;current\n" + "1,234;5\n987;6\n" * 9, "thousands or decimals"),
        (lambda csv: csv("voltage,current (mV)"), "is in volts.*--current-scale"),
        (lambda csv: csv("voltage,current (counts)"), "is in counts, not in amps.*--current-scale"),
        (lambda csv: csv("voltage,current [0.1 A]"), "is in 0.1 A, not in amps"),
        (lambda csv: csv("voltage,current_adc"), "is in adc, not in amps"),
        (lambda csv: csv("voltage,current\nV,pu"), "is in pu, not in amps"),
        (lambda csv: csv("Va,Ia,Ib", "{v},{i},{i}"), "which voltage goes with which current"),
    ],
)
def test_an_unusable_file_is_named_with_its_cause(make, cause, save, csv_text, refusal):
    assert re.match(f"kettle.csv: .*{cause}", refusal(save(make(csv_text)), sample_rate=2000))


@pytest.mark.parametrize(
    "name", ["Current (M A)", "current_m_a", "currentmA", "ImA", "I [mAac]", "Current (milli amps)", "I/mA"]
)
def test_a_prefix_is_never_lost(name, save, csv_text, load, assert_signal):
    assert_signal(load(save(csv_text(f"voltage,{name}", "{v},{i}e3")), sample_rate=2000))


@pytest.mark.parametrize("missing", ["", "NaN", "#N/A", "#DIV/0!"])
def test_a_dropout_keeps_its_place(missing, tmp_path, signal, load):
    frame = pd.DataFrame({"voltage": signal[0], "current": signal[1]})
    frame[300:340] = np.nan
    frame.loc[500, "current"] = np.nan
    frame.to_csv(tmp_path / "a.csv", index=False, na_rep=missing)
    opened = load(tmp_path, sample_rate=2000)
    np.testing.assert_array_equal([opened.voltage[0], opened.current[0]], frame.T.astype(np.float32))


@pytest.mark.parametrize(
    ("header", "row", "channels", "volts"),
    [
        ("Va,Vb,Ib,Ia,In", "1,2,20,10,0", ("B", "A"), [2, 1]),
        ("U_L1,U_L2,I_L1,I_L2", "1,2,10,20", ("1", "2"), [1, 2]),
        ("voltage_V,current_1_A,current_2_A", "1,10,20", ("1", "2"), [1, 1]),
        ("voltage,current_oven,current_hob", "1,10,20", ("oven", "hob"), [1, 1]),
        ("Voltage phase A,Current phase A,Voltage phase B,Current phase B", "1,10,2,20", ("A", "B"), [1, 2]),
    ],
)
def test_phases_and_circuits_become_channels(header, row, channels, volts, save, csv_text, load):
    opened = load(save(csv_text(header, row)), sample_rate=2000)
    assert opened.channels == channels
    assert opened.voltage[:, 0].tolist() == volts
    assert opened.current[:, 0].tolist() == ([20, 10] if channels[0] == "B" else [10, 20])


def test_stated_columns_pair_in_order(save, csv_text, load):
    path = save(csv_text("w,x,y,z", "1,2,10,20"))
    opened = load(path, sample_rate=2000, voltage_column="X, w", current_column="2,3", current_scale=-2)
    assert (opened.voltage[:, 0].tolist(), opened.current[:, 0].tolist()) == ([2, 1], [-20, -40])


@pytest.mark.parametrize(("name", "cell"), [("time", "{t}"), ("Time (ms)", "{t}e3"), ("t_us", "{t}e6")])
def test_a_time_column_gives_the_rate(name, cell, save, csv_text, load, assert_signal):
    assert_signal(load(save(csv_text(f"{name},voltage,current", cell + ",{v},{i}"))))


@pytest.mark.parametrize(
    ("spell", "options"),
    [
        (lambda times: times, {}),
        (lambda times: times.tz_convert("Asia/Kolkata"), {}),
        (lambda times: times.tz_convert("Europe/Berlin").tz_localize(None), {"timezone": "Europe/Berlin"}),
        (lambda times: times.strftime("%d %b %Y %H:%M:%S.%f"), {}),
        (lambda times: times.strftime("%d.%m.%Y %H:%M:%S,%f"), {}),
        (lambda times: times.as_unit("us").asi8, {}),
    ],
)
def test_timestamps_give_the_start_in_utc_across_midnight(spell, options, tmp_path, signal, load):
    times = pd.date_range("2024-03-01 23:59:59.75", periods=1000, freq="500us", tz="UTC")
    frame = pd.DataFrame({"timestamp": spell(times), "voltage": signal[0], "current": signal[1]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    opened = load(tmp_path, **options)
    assert opened.start_time == datetime(2024, 3, 1, 23, 59, 59, 750_000, UTC)
    assert (opened.sample_count, opened.sample_rate) == (1000, pytest.approx(2000))


def test_a_rate_that_contradicts_the_time_column_is_refused(save, csv_text, refusal):
    path = save(csv_text("time,voltage,current", "{t},{v},{i}"))
    assert "given as 2400 Hz, but the time column says 2000 Hz" in refusal(path, sample_rate=2400)


@pytest.mark.parametrize("cell", ["{t:.3f}", "{t:.1f}", "{n}", "{t}e3", "12:00:00"])
def test_times_that_cannot_tell_the_rate_ask_for_it(cell, save, csv_text, load, refusal, assert_signal):
    path = save(csv_text("time,voltage,current", cell + ",{v},{i}"))
    assert_signal(load(path, sample_rate=2000))
    if cell != "{t:.3f}":
        assert "--sample-rate" in refusal(path)


def test_gaps_in_time_read_as_missing_samples(save, csv_text, signal):
    lines = csv_text("time,voltage,current", "{t},{v},{i}").splitlines(keepends=True)
    expected = signal[0].astype(np.float32)
    for start, stop in ((700, 701), (200, 260)):
        del lines[1 + start : 1 + stop]
        expected[start:stop] = np.nan
    with open_recording(next(list_recordings(save("".join(lines))))) as opened:
        assert (opened.sample_rate, opened.sample_count) == (2000, 1000)
        for start, stop in ((0, 1000), (190, 230), (210, 220), (259, 701), (700, 2000)):
            np.testing.assert_array_equal(opened.read(start, stop)[0][0], expected[start:stop])


@pytest.mark.parametrize(
    ("last", "cause"), [("0.1", "goes backwards at sample 1,000"), ("60", "jumps by 59.5")]
)
def test_times_that_jump_are_refused(last, cause, save, csv_text, refusal):
    assert cause in refusal(save(csv_text("time,voltage,current", "{t},{v},{i}") + f"{last},1,2\n"))


def test_a_long_file_reads_anywhere_and_is_scanned_once(monkeypatch, save, csv_text, signal):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 301)
    parsed = []
    parse = text_blocks.TextBlocks._parse
    monkeypatch.setattr(
        text_blocks.TextBlocks, "_parse", lambda self, at, row: parsed.append(at) or parse(self, at, row)
    )
    recording = next(list_recordings(save(csv_text(end="\r\n") + "End\n"), SourceOptions(sample_rate=2000)))
    with open_recording(recording) as opened:
        for start, stop in ((0, 1000), (500, 501), (17, 333), (990, 1200), (5, 5)):
            np.testing.assert_array_equal(opened.read(start, stop)[1][0], signal[1][start:stop].astype("f4"))
    parsed.clear()
    with open_recording(recording) as opened:
        for start in range(800, 900, 5):
            opened.read(start, start + 5)
    assert 0 < len(parsed) == len(set(parsed)) < 10


def test_text_at_the_end_of_a_block_is_no_footer(monkeypatch, save, refusal):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 400)
    path = save("v,i\n" + "1,2\n" * 99 + "x,y\n" + "1,2\n" * 500)
    assert "line 101 " in refusal(path, sample_rate=2000)
