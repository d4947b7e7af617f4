import os
import unicodedata
from datetime import UTC, datetime

import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.parsing.dates import to_utc
from nilm_etl.sources import SourceOptions, list_recordings

CLEAN = "path,label,sample_rate,current_scale\nкухня/café.csv,Kettle,2000,0.5\n"


@pytest.fixture
def archive(tmp_path, csv_text):
    folder = tmp_path / "archive"
    (folder / "кухня").mkdir(parents=True)
    (folder / "кухня/café.csv").write_text(csv_text(row="{v},{i}"))

    def with_manifest(text, encoding="utf-8"):
        (folder / "manifest.csv").write_bytes(text.encode(encoding, errors="replace"))
        return folder

    return with_manifest


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("0.5", "0,5").replace("2000", "2.000"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("2000", '"2,000.0"'),
        CLEAN.replace("2000", "2 kHz"),
        "Kitchen survey, March\n\n" + CLEAN.replace("\n", "\n,,,\n\n") + "# the end\n",
        CLEAN.replace("path,label,sample_rate", "Path,LABEL,Sample Rate (Hz)"),
        CLEAN.replace("кухня/", ".\\кухня\\"),
        CLEAN.replace("café.csv", "CAFÉ.CSV"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN + CLEAN,
        CLEAN.replace("scale\n", "scale,notes,site,kind,voltage_column\n").replace(
            "5\n", '5,"a\nb",,N/A,0.0\n'
        ),
    ],
)
def test_manifests_as_people_save_them_read_like_clean_ones(text, archive, load, signal):
    opened = load(archive(text))
    recording = opened.recording
    assert (recording.id, recording.label, recording.site) == ("кухня/café.csv", "Kettle", None)
    assert opened.sample_rate == 2000
    assert opened.current[0] == pytest.approx(signal[1] / 2)


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        (CLEAN, "cp1252", "not UTF-8"),
        (CLEAN, "utf-16", "not UTF-8"),
        ("", "utf-8", "no column 'path'"),
        (CLEAN.replace("path", "file"), "utf-8", "no column 'path'"),
        (CLEAN.splitlines()[0], "utf-8", "names no recordings"),
        (CLEAN.replace("0.5", "0,5"), "utf-8", "line 2: it has more fields"),
        (CLEAN.replace("Kettle", '"Kettle') + "b.csv,Fan\n", "utf-8", "quote that is not closed"),
        (CLEAN.replace("current_scale", "curent_scale"), "utf-8", "if it means 'current_scale'"),
        (CLEAN.replace("sample_rate", "Label"), "utf-8", "'label' twice"),
    ],
)
def test_an_unusable_manifest_stops_the_listing(text, encoding, cause, archive):
    with pytest.raises(InputError, match=f"manifest.csv.*{cause}"):
        list(list_recordings(archive(text, encoding)))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("gone.csv,Fan,2000,1", "gone.csv: manifest.csv, line 3: the file does not exist"),
        (",Fan,2000,1", "the row has no path"),
        ("b.csv,Fan,fast,1", "sample_rate is 'fast'"),
        ("b.csv,Fan,2000,#N/A", "current_scale is '#N/A'"),
        ("b.csv,Fan,0,1", "above zero"),
        ('b.csv,Fan,2000,"1,500"', "thousands or decimals"),
        ("b.csv,Fan,,1", "sample rate is unknown"),
        ("../outside.csv,Fan,2000,1", "outside the source"),
        ("{outside},Fan,2000,1", "outside the source"),
        ("C:\\data\\b.csv,Fan,2000,1", "outside the source"),
        ("s3://key:hunter2@bucket/b.csv,Fan,2000,1", "outside the source"),
    ],
)
def test_a_bad_row_fails_alone(row, cause, archive, tmp_path, csv_text, load, refusal):
    folder = archive(CLEAN + row.format(outside=tmp_path / "outside.csv"))
    for path in (tmp_path / "outside.csv", folder / "b.csv"):
        path.write_text(csv_text())
    good, bad = list_recordings(folder)
    assert cause in refusal(folder, bad.id)
    assert "hunter2" not in repr(bad) + bad.origin
    assert load(folder, good.id).sample_count == 1000


def test_options_fill_only_what_the_manifest_leaves_blank(archive):
    options = SourceOptions(label="Other", site="home")
    (recording,) = list_recordings(archive(CLEAN) / "manifest.csv", options, default_kind="mains")
    assert (recording.label, recording.site, recording.kind) == ("Kettle", "home", "mains")


def test_rows_for_the_circuits_of_one_file_are_separate_recordings(archive, csv_text, load):
    folder = archive("path,label,current_column\nb.csv,Oven,x\nb.csv,Hob,y\n")
    (folder / "b.csv").write_text(csv_text("voltage,x,y", "{v},1,2"))
    opened = load(folder, "b.csv#y", sample_rate=2000)
    assert (opened.recording.label, opened.current[0, 0]) == ("Hob", 2)


def test_a_manifest_speaks_only_for_its_own_folder(archive, tmp_path, csv_text, caplog):
    folder = archive(CLEAN)
    for path in (tmp_path / "plain.csv", folder / "unnamed.csv"):
        path.write_text(csv_text())
    found = [(it.id, it.label) for it in list_recordings(tmp_path)]
    assert found == [("archive/кухня/café.csv", "Kettle"), ("plain.csv", None)]
    assert "archive/unnamed.csv" in caplog.text


def test_the_fingerprint_follows_the_file_its_row_and_the_options(archive):
    def fingerprint(text=CLEAN, **options):
        return next(list_recordings(archive(text), SourceOptions(**options))).fingerprint

    first = fingerprint()
    assert fingerprint(CLEAN + "other.csv,Fan,2000,1\n") == first
    assert fingerprint(CLEAN.replace("Kettle", "Fan")) != first != fingerprint(voltage_scale=2)
    os.utime(archive(CLEAN) / "кухня/café.csv", (0, 0))
    assert fingerprint() != first


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("2024-03-25T12:00:00Z", "Asia/Tokyo"),
        ("2024-03-25 13:00+01:00", None),
        ("2024-03-25 12:00", None),
        ("2024-03-25 13:00", "Europe/Berlin"),
        ("1711368000", "Asia/Tokyo"),
        ("25.03.2024 12:00", None),
        ("3/25/2024 12:00 PM", None),
        ("25 March 2024, 12:00 UTC", "Asia/Tokyo"),
    ],
)
def test_times_become_utc(text, zone):
    assert to_utc(text, zone) == datetime(2024, 3, 25, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    ["01/02/2024 12:00", "12:00", "soon", "2024-03-25 12:00 CST", "2024-10-27 02:30", "2024-03-31 02:30"],
)
def test_ambiguous_times_are_refused(text):
    with pytest.raises(InputError, match="write it like"):
        to_utc(text, "Europe/Berlin")


def test_a_row_that_starts_with_a_numbered_name_is_no_comment(tmp_path):
    (tmp_path / "a.csv").write_text("voltage,current\n1,2\n")
    (tmp_path / "manifest.csv").write_text("label,path\n# bought in May, unused\n#2 fridge,a.csv\n")
    assert [(found.label, found.id) for found in list_recordings(tmp_path)] == [("#2 fridge", "a.csv")]


@pytest.mark.parametrize(
    "dates", [("2/3/2024", "15/3/2024"), ("3/2/2024", "3/15/2024"), ("02/03/24", "15/03/24")]
)
def test_one_date_settles_the_order_of_all(dates, archive):
    rows = "".join(f"кухня/café.csv,{column},{day} 9:30\n" for column, day in enumerate(dates))
    starts = [
        it.options.start_time for it in list_recordings(archive(f"path,current_column,start_time\n{rows}"))
    ]
    assert [to_utc(it, None) for it in starts] == [
        datetime(2024, 3, day, 9, 30, tzinfo=UTC) for day in (2, 15)
    ]


def test_a_spreadsheets_count_of_days_is_named(archive, refusal):
    manifest = "path,sample_rate,start_time\nкухня/café.csv,2000,45366.58"
    assert "format its column as a date" in refusal(archive(manifest))


def test_a_mistyped_source_is_answered_with_the_near_name(tmp_path):
    (tmp_path / "deliveries").mkdir()
    with pytest.raises(InputError, match=r"does not exist\. Did you mean .*/deliveries\?"):
        list(list_recordings(tmp_path / "deliverys"))
