"""What a fleet needs in place of a manifest each night: channels, path patterns and a table of sites."""

import pytest

from nilm_etl.sources import Recording, SourceOptions
from nilm_etl.sources.files import MemoryFile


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
