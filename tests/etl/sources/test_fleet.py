"""What a fleet needs in place of a manifest each night: channels, path patterns and a table of sites."""

from datetime import UTC, datetime

import pandas as pd
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.sources import Recording, SourceOptions, list_recordings
from nilm_etl.sources.files import MemoryFile


@pytest.fixture
def listed(tmp_path):
    """Lists a folder of empty files, and of tables with the given text."""

    def run(paths, tables=None, **options):
        for path, text in (dict.fromkeys(paths, "") | (tables or {})).items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        return {it.id: it for it in list_recordings(tmp_path, SourceOptions(**options))}

    return run


def test_the_manifest_names_the_only_channel(tmp_path, csv_text, load):
    for name in "abc":
        (tmp_path / f"{name}.csv").write_text(csv_text())
    (tmp_path / "manifest.csv").write_text("path,channel\na.csv,L2\nb.csv,2.0\nc.csv,\n")
    named = [load(tmp_path, f"{name}.csv", sample_rate=2000).channels for name in "abc"]
    assert named == [("L2",), ("2",), ("1",)]


@pytest.mark.parametrize(
    ("channel", "names"), [(None, ("A", "B")), ("L1, L2", ("L1", "L2")), ("shed", ("shed/A", "shed/B"))]
)
def test_several_channels_are_named_in_order_or_after_their_meter(tmp_path, csv_text, load, channel, names):
    (tmp_path / "a.csv").write_text(csv_text("Va,Ia,Vb,Ib", "{v},{i},{v},{i}"))
    assert load(tmp_path, sample_rate=2000, channel=channel).channels == names


def test_names_that_do_not_fit_the_channels_are_refused(tmp_path, csv_text, refusal):
    (tmp_path / "a.csv").write_text(csv_text())
    assert "the file has 1 channel" in refusal(tmp_path, sample_rate=2000, channel="L1,L2")
    assert "different names" in refusal(tmp_path, sample_rate=2000, channel="L1,L1")


def test_a_fingerprint_stays_that_of_the_first_release():
    options = SourceOptions(sample_rate=2000, site="h", kind="mains", timezone="UTC")
    recording = Recording("a.csv", MemoryFile("a.csv", 3, "7", b"abc"), options)
    assert recording.fingerprint == "20bb84f85721d5cadaa69384d96cc7d8"


@pytest.mark.parametrize(
    ("pattern", "path", "hour"),
    [
        ("{site}/{time:%Y/%m/%d/%H%M%S}.csv", "h.1/2024/03/04/070000.csv", 6),
        ("{site}/{time:%Y/%m/%d/%H}.csv", "h.1/2024/3/4/7.CSV", 6),
        ("**/{time:%F}/{site}/{time:%d_%H%M}.*", "a/b/2024-03-04/h.1/04_0700.csv", 6),
        ("{site}_{time:%Y%m%dT%H%M%SZ}.csv", "night/h.1_20240304T070000Z.csv", 7),
        ("{site}\\{utc:%y%j-%H}.csv", "h.1/24064-07.csv", 7),
        ("{site}/{time:%s}.csv", "h.1/1709535600.csv", 7),
        ("{site}/{time:%d%b%Y %I%p%z}.csv", "h.1/04Mar2024 07AM+0200.csv", 5),
        ("{site}/{time}.csv", "h.1/2024-03-04T07.00.00.csv", 6),
    ],
)
def test_a_path_gives_the_site_and_the_start(tmp_path, csv_text, load, pattern, path, hour):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(csv_text())
    (tmp_path / "sites.csv").write_text("Site,Sample rate,Zone\nh.1,2000,Europe/Berlin\n")
    opened = load(tmp_path, path_pattern=pattern)
    assert (opened.recording.site, opened.start_time) == ("h.1", datetime(2024, 3, 4, hour, tzinfo=UTC))
    assert opened.timezone == "Europe/Berlin"


def test_a_file_that_does_not_fit_is_reported_and_has_no_site(listed):
    strays = ["h/old/20240304.flac", "20240304.flac", "h/20241304.flac", "h/20240304 (1).flac"]
    found = listed(["h/20240304.flac", *strays], path_pattern="{site}/{time:%Y%m%d}.flac")
    assert (found["h/20240304.flac"].site, found["h/20240304.flac"].problem) == ("h", None)
    assert all(found[it].site is None and "does not fit the pattern" in found[it].problem for it in strays)


@pytest.mark.parametrize("pattern", ["{site}_{channel}.flac", "{site}_*.flac"])
def test_a_path_with_two_readings_needs_the_table_of_sites(listed, pattern):
    (doubtful,) = listed(["flat_2_L1.flac"], path_pattern=pattern).values()
    assert doubtful.site is None and "reads both as" in doubtful.problem
    (settled,) = listed([], {"sites.csv": "site\nflat_2\n"}, path_pattern=pattern).values()
    assert (settled.site, settled.problem) == ("flat_2", None)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("{home}/*", "is none of"),
        ("{site/*", "brace"),
        ("*.flac", "names nothing"),
        ("{time:%Y%M%d}", "a month"),
        ("{time:%F %Q}", "%Q is none of"),
        ("{time:%F %I}", "needs %p"),
    ],
)
def test_a_bad_pattern_is_refused_at_once(pattern, cause):
    with pytest.raises(InputError, match=cause):
        SourceOptions(path_pattern=pattern)


def test_the_manifest_comes_first_then_the_path_then_the_site_then_the_options(listed):
    tables = {
        "m/manifest.csv": "path,site,kind\nL1.flac,b,appliance\n",
        "sites.csv": "site,kind,channel,current_scale\n7,mains,X,10\nB,mains,X,20\n",
    }
    options = {"current_scale": 1, "voltage_scale": 400, "path_pattern": "{site}/{channel}.flac"}
    found = listed(["007/L1.flac", "m/L1.flac", "new/L1.flac"], tables, **options)
    common = {"channel": "L1", "voltage_scale": 400}
    assert {name: it.options for name, it in found.items()} == {
        "m/L1.flac": SourceOptions(site="b", kind="appliance", current_scale=20, **common),
        "007/L1.flac": SourceOptions(site="007", kind="mains", current_scale=10, **common),
        "new/L1.flac": SourceOptions(site="new", kind="appliance", current_scale=1, **common),
    }


def test_a_site_may_have_a_row_for_each_channel_and_a_bad_row_stays_its_own(listed):
    table = "site,channel,current_scale,supply\na,,10,3-phase\na,L2,20,\nb,,ten,\nc,,1,\nc,,2,\n"
    paths = ["a/L1.flac", "a/L2.flac", "b/L1.flac", "c/L1.flac", "d/L1.flac"]
    one, two, bad, twice, unlisted = listed(
        paths, {"sites.csv": table}, path_pattern="{site}/{channel}.flac"
    ).values()
    assert [(it.options.current_scale, it.options.supply) for it in (one, two)] == [
        (10, "three"),
        (20, "three"),
    ]
    assert "sites.csv, line 4: current_scale is 'ten'" in bad.problem
    assert "lines 5 and 6" in twice.problem
    assert "has no row for d" in unlisted.problem


def test_scales_that_cannot_be_looked_up_are_not_left_out(listed):
    (recording,) = listed(["a/1.csv"], {"sites.csv": "site,current_scale\na,5\n"}).values()
    assert "nothing names this file's site" in recording.problem


@pytest.mark.parametrize(
    ("pattern", "hint"), [("{site}/*.flac", "**/{site}/*.flac"), ("in/x/{site}/*", "x/{site}/*")]
)
def test_a_pattern_that_starts_in_the_wrong_folder_gets_a_hint(listed, pattern, hint):
    (recording,) = listed(["x/a/1.flac"], path_pattern=pattern).values()
    assert recording.problem.endswith(f"but would fit {hint}")


def test_another_site_s_row_changes_no_fingerprint(listed):
    before = listed(["a/1.flac"], {"sites.csv": "site,current_scale\na,5\n"}, path_pattern="{site}/*")
    after = listed([], {"sites.csv": "site,current_scale\na,5\nb,7\n"}, path_pattern="{site}/*.flac")
    assert before["a/1.flac"].fingerprint == after["a/1.flac"].fingerprint


def test_workbooks_are_read_as_manifest_and_table_of_sites(tmp_path, listed):
    pd.DataFrame({"path": ["a.flac"], "site": [12], "channel": [2]}).to_excel(tmp_path / "Manifest.xlsx")
    pd.DataFrame({"site": [12], "current_scale": [0.5]}).to_excel(tmp_path / "sites.xlsx")
    expected = SourceOptions(site="12", channel="2", current_scale=0.5, kind="appliance")
    assert listed(["a.flac"])["a.flac"].options == expected
    assert [it.options for it in list_recordings(tmp_path / "Manifest.xlsx")] == [expected]
    assert listed([], {"manifest.csv": "path,site\na.flac,h\n"})["a.flac"].site == "h"


def test_a_real_workbook_manifest_gives_label_and_scale(shared_data, load):
    opened = load(shared_data.parent / "cases/sources/manifest-xlsx")
    assert (opened.recording.label, opened.recording.options.current_scale) == ("Kettle", 0.1)


@pytest.mark.parametrize(
    ("start", "zone"), [("2024-03-04T12:00:00.5+10:00", "+10:00"), ("2024-03-04T12:00Z", None)]
)
def test_a_start_s_own_offset_stands_in_for_the_zone(tmp_path, csv_text, load, start, zone):
    (tmp_path / "a.csv").write_text(csv_text())
    assert load(tmp_path, sample_rate=2000, start_time=start).timezone == zone


@pytest.mark.parametrize(
    ("pattern", "given", "kind"),
    [
        ("{site}/{time:%Y%m%d}.flac", {}, "mains"),
        ("{site}/{utc:%Y%m%d}.flac", {"kind": "appliance"}, "appliance"),
        ("{label}/{time:%Y%m%d}.flac", {}, "appliance"),
        ("{site}/*", {}, "appliance"),
    ],
)
def test_dated_deliveries_with_no_label_are_mains(listed, pattern, given, kind):
    (recording,) = listed(["h/20240304.flac"], path_pattern=pattern, **given).values()
    assert recording.kind == kind
