import re
import zipfile
from datetime import datetime

import openpyxl
import pytest
import xlwt

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.sheets import read_sheet
from nilm_etl.parsing.workbooks import read_workbook
from nilm_etl.sources import SourceOptions, list_recordings, open_recording
from nilm_etl.sources.tree import single_file

ROWS = [["Survey"], ["Path", "Scale", "When"], ["a.csv", 2, datetime(2024, 1, 31, 18, 30)], ["b.csv", 0.1]]


def workbook(path, rows):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Second")
    for row in rows:
        sheet.append(row)
    book.save(path)
    return path


def old_workbook(path, rows):
    book = xlwt.Workbook()
    sheet, dates = book.add_sheet("Only"), xlwt.easyxf(num_format_str="d/m/yyyy h:mm")
    for down, row in enumerate(rows):
        for across, value in enumerate(row):
            sheet.write(down, across, value, *[dates][: isinstance(value, datetime)])
    book.save(path)
    return path


@pytest.mark.parametrize("save", [workbook, old_workbook])
def test_a_small_table_in_a_workbook(save, tmp_path):
    sheet = read_sheet(single_file(save(tmp_path / "book", ROWS)), ("path", "scale", "when"), "path")
    first = {"path": "a.csv", "scale": "2", "when": "2024-01-31 18:30:00"}
    assert sheet.rows == [(3, first), (4, {"path": "b.csv", "scale": "0.1"})]


def rewritten(path, change):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(path.with_name("changed"), "w") as target:
        for name in source.namelist():
            target.writestr(name, change(source.read(name)) if "sheet2" in name else source.read(name))
    return path.with_name("changed").read_bytes()


def test_a_stale_dimension_record_loses_no_rows(tmp_path):
    path = workbook(tmp_path / "book", [[number, 1] for number in range(50)])
    content = rewritten(path, lambda xml: re.sub(rb'<dimension ref="[^"]*"', b'<dimension ref="A1:A3"', xml))
    assert read_workbook(content)["Second"] == [[str(number), "1"] for number in range(50)]


def test_a_cell_far_from_the_rest_is_refused(tmp_path):
    path = workbook(tmp_path / "book", [[1], [2]])
    with pytest.raises(InputError, match="CSV"):
        read_workbook(rewritten(path, lambda xml: xml.replace(b'r="A2"', b'r="XFD1048576"')))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_a_manifest_and_its_waveforms_in_another_encoding(encoding, tmp_path):
    (tmp_path / "manifest.csv").write_bytes("path,label\nküche.csv,Föhn\nplain.csv,Fan\n".encode(encoding))
    (tmp_path / "küche.csv").write_bytes(("U [V];I [µA]\r\n" + "1,5;2000000\r\n" * 50).encode(encoding))
    (tmp_path / "plain.csv").write_text("voltage,current\n" + "1.5,2\n" * 50)
    with pytest.raises(InputError, match="--encoding"):
        list(list_recordings(tmp_path))
    recordings = list(list_recordings(tmp_path, SourceOptions(sample_rate=2000, encoding=encoding)))
    assert [recording.label for recording in recordings] == ["Föhn", "Fan"]
    for recording in recordings:
        with open_recording(recording) as opened:
            assert [samples[0].tolist() for samples in opened.read()] == [[1.5] * 50, [2] * 50]


@pytest.mark.parametrize("name", ["klingon", "zlib"])
def test_an_unknown_encoding_is_named(name):
    with pytest.raises(InputError, match=f"encoding '{name}' is unknown"):
        SourceOptions(encoding=name)
