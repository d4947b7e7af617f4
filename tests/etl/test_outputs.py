import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nilm_etl.core import outputs
from nilm_etl.core.errors import InputError
from nilm_etl.core.storage import Storage


def parquet(*columns):
    content = io.BytesIO()
    pq.write_table(pa.table({name: [1] for name in columns}), content)
    return content.getvalue()


# A recogniser, a file of ours, and a user's file of the same format.
KINDS = {
    "parquet": (outputs.parquet_with("site", "time"), parquet("time", "site", "more"), parquet("site")),
    "json": (outputs.json_with("site", "time"), b'{"site": 1, "time": 2}', b'["site", "time"]'),
    "page": (outputs.page_titled("Energy"), b"<html><title>Energy of a</title>", b"<title>My Energy</title>"),
}


@pytest.fixture(params=["disk", "url"])
def folder(request, tmp_path):
    return Storage.at(tmp_path / "out" if request.param == "disk" else f"memory://{tmp_path.name}/out")


@pytest.mark.parametrize("kind", KINDS)
def test_only_our_own_output_or_an_empty_file_may_be_replaced(folder, kind):
    recognise, ours, theirs = KINDS[kind]
    assert outputs.check_file(f"{folder.url}/a", recognise) == (folder, "a")
    for content in (ours, b""):
        folder.write("a", content)
        assert outputs.check_folder(folder.url, {"a": recognise}) == folder
    for content in (theirs, b"PK\x03\x04\xff\xfe", b"PAR1" + bytes(12) + b"\x08\0\0\0PAR1"):
        folder.write("a", content)
        with pytest.raises(InputError, match="out/a is not an earlier output"):
            outputs.check_file(f"{folder.url}/a", recognise)


def test_patterns_are_checked_and_other_names_do_not_matter(folder):
    recognise, ours, theirs = KINDS["page"]
    for name, content in {"notes.html": theirs, "sites/1.html": ours, "sites/notes.txt": theirs}.items():
        folder.write(name, content)
    outputs.check_folder(folder.url, {"sites/*.html": recognise})
    folder.write("sites/2.html", theirs)
    with pytest.raises(InputError, match=r"sites/2\.html"):
        outputs.check_folder(folder.url, {"sites/*.html": recognise})


def test_a_file_and_a_folder_are_not_taken_for_each_other(folder):
    recognise = KINDS["json"][0]
    folder.write("a", b"x")
    with pytest.raises(InputError, match="is a folder"):
        outputs.check_file(folder.url, recognise)
    with pytest.raises(InputError, match="is a file"):
        outputs.check_folder(f"{folder.url}/a/b" if folder.is_local else f"{folder.url}/a", {})
