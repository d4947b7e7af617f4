import hashlib
import io
import os
import pickle
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
import soundfile

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import without_credentials
from nilm_etl.sources import SourceOptions, fetch, files, limits, list_recordings, open_recording
from nilm_etl.sources.tree import files_at

MANIFEST = "path,label,sample_rate\nday 1/a.csv,Kettle,2000\n"


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in members.items():
            archive.writestr(name, body)
    return content.getvalue()


@pytest.fixture(scope="module")
def flac(signal):
    content = io.BytesIO()
    soundfile.write(content, np.transpose(signal) / [400, 5], 2000, "PCM_24", format="FLAC")
    return content.getvalue()


def test_a_missing_or_empty_source_is_named(tmp_path, refusal):
    assert refusal(tmp_path / "gone") == f"{tmp_path / 'gone'} does not exist"
    assert refusal(tmp_path).startswith(f"{tmp_path} is empty")
    (tmp_path / "photo.jpg").touch()
    assert "holds no recordings, only files such as photo.jpg" in refusal(tmp_path)


def test_paperwork_hidden_files_lakes_and_link_loops_are_passed_over(tmp_path, csv_text):
    for name in ("b/a.csv", "README.txt", "._a.csv", "__MACOSX/a.csv", "lake/lake.json", "lake/x.parquet"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(csv_text())
    (tmp_path / "b/up").symlink_to(tmp_path)
    assert [it.id for it in list_recordings(tmp_path)] == ["b/a.csv"]


def test_a_file_that_vanishes_is_a_fault_of_the_storage(tmp_path, csv_text):
    (tmp_path / "a.csv").write_text(csv_text())
    (recording,) = list_recordings(tmp_path)
    (tmp_path / "a.csv").unlink()
    with pytest.raises(FileNotFoundError), open_recording(recording):
        pass


@pytest.mark.parametrize("held_in_memory", [100, limits.MB])
def test_nested_zips_read_as_folders(held_in_memory, tmp_path, csv_text, load, assert_signal, monkeypatch):
    monkeypatch.setattr(files, "_HELD_IN_MEMORY_BYTES", held_in_memory)
    inner = zipped({"manifest.csv": MANIFEST, "day 1\\a.csv": csv_text()})
    (tmp_path / "outer.zip").write_bytes(zipped({"inner.zip": inner}))
    for _ in range(2):
        assert_signal(load(tmp_path / "outer.zip", "inner.zip/day 1/a.csv"))
    assert load(tmp_path).recording.origin == f"{tmp_path}/outer.zip/inner.zip/day 1\\a.csv"


def test_names_in_other_encodings_become_text(tmp_path, flac, load, assert_signal):
    unmarked = zipped({"cafXX.flac": flac}).replace(b"cafXX", "café".encode())
    (tmp_path / "mac.zip").write_bytes(unmarked)
    (tmp_path / os.fsdecode(b"caf\xe9.flac")).write_bytes(flac)
    for name in ("mac.zip/café.flac", "caf\\xe9.flac"):
        assert_signal(load(tmp_path, name, voltage_scale=400, current_scale=5))


def test_threads_read_one_zip_side_by_side(tmp_path, csv_text):
    (tmp_path / "a.zip").write_bytes(zipped({f"{n:02}.csv": csv_text(row=f"{n},{n}.5") for n in range(24)}))

    def mean_voltage(recording):
        with open_recording(recording) as opened:
            return opened.read()[0].mean()

    with ThreadPoolExecutor(4) as pool:
        found = pool.map(mean_voltage, list_recordings(tmp_path, SourceOptions(sample_rate=2000)))
    assert list(found) == list(range(24))


def test_zips_past_the_limits_are_refused_and_others_go_on(tmp_path, csv_text, refusal, load, monkeypatch):
    monkeypatch.setattr(limits, "ZIP_EXPANSION_FREE_BYTES", limits.MB)
    bomb = zipped({"a.csv": bytes(2 * limits.MB)})
    deep = zipped({"2.zip": zipped({"3.zip": zipped({"4.zip": zipped({"a.csv": csv_text()})})})})
    for name, content in {
        "bomb": bomb,
        "1": deep,
        "cut": bomb[:99],
        "ok": zipped({"a.csv": csv_text()}),
    }.items():
        (tmp_path / f"{name}.zip").write_bytes(content)
    assert "the limit is 200 times" in refusal(tmp_path / "bomb.zip")
    assert "the limit is 200 times" in refusal(tmp_path, "bomb.zip")
    assert "more than 3 zips" in refusal(tmp_path / "1.zip")
    assert "cannot be unzipped" in refusal(tmp_path, "cut.zip")
    assert load(tmp_path, "ok.zip/a.csv", sample_rate=2000).sample_count == 1000


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path, refusal):
    with open(tmp_path / "a.csv", "wb") as sparse:
        sparse.truncate(limits.FILE_BYTES + 1)
    assert "over the limit of 64 GB" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/c+ret@bucket/a", "s3://bucket/a"),
        ("sftp://me:p@ss@host:22/a@b.csv", "sftp://host:22/a@b.csv"),
        ("https://host:8080/a@b.zip?token=secret", "https://host:8080/a@b.zip"),
        ("zip://a::https://me:secret@host/a.zip?s=1", "zip://a::https://host/a.zip"),
        ("403, url='https://host/a?sig=secret' failed", "403, url='https://host/a' failed"),
        ("/data/what?.csv", "/data/what?.csv"),
    ],
)
def test_credentials_are_dropped_from_urls(url, shown):
    assert without_credentials(url) == shown


def test_a_folder_on_s3_reads_and_shows_new_files(bucket, csv_text, load, assert_signal, refusal):
    store = fsspec.filesystem("s3")
    store.pipe(
        {f"{bucket}/m/manifest.csv": MANIFEST.encode(), f"{bucket}/m/day 1/a.csv": csv_text().encode()}
    )
    opened = load(f"{bucket}/m/")
    assert_signal(opened)
    assert (opened.recording.id, opened.recording.origin) == ("day 1/a.csv", f"{bucket}/m/day 1/a.csv")
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in repr(opened.recording.file).replace(bucket[5:], "")
    store.pipe(f"{bucket}/m/day 1/a.csv", csv_text().replace("3", "4").encode())
    assert load(f"{bucket}/m/manifest.csv").recording.fingerprint != opened.recording.fingerprint
    assert refusal(f"{bucket}/nothing") == f"{bucket}/nothing does not exist"


def test_keys_in_an_s3_url_are_refused_unshown(bucket, refusal):
    message = refusal("s3://dummy:hunter/2@archive/m")
    assert message.startswith("s3://archive/m takes its keys from the environment")


@pytest.mark.parametrize("name", ["a.flac", "a.zip"])
def test_large_objects_are_read_in_ranges(name, bucket, flac, load, assert_signal, monkeypatch):
    monkeypatch.setattr(files, "_REMOTE_BUFFER_BYTES", 1024)
    fsspec.filesystem("s3").pipe(f"{bucket}/{name}", flac if name == "a.flac" else zipped({"a.flac": flac}))
    opened = load(f"{bucket}/{name}", voltage_scale=400, current_scale=5)
    assert_signal(opened)
    fsspec.filesystem("s3").rm(f"{bucket}/{name}")
    with pytest.raises(OSError, match="does not exist"), ThreadPoolExecutor(1) as pool:
        pool.submit(open_recording(pickle.loads(pickle.dumps(opened.recording))).__enter__).result()


@pytest.fixture
def website(tmp_path):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.requests.append(self.path)

    (root := tmp_path / "site").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=root)) as server:
        server.root, server.requests, server.host = root, [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_signed_url_reads_and_its_secrets_are_not_shown(website, csv_text, load, refusal, assert_signal):
    (website.root / "a.csv").write_text(csv_text())
    opened = load(f"http://me:hunter2@{website.host}/a.csv?token=hunter2", sample_rate=2000)
    assert_signal(opened)
    assert opened.recording.origin == f"http://{website.host}/a.csv"
    assert "hunter2" not in repr(opened.recording) + refusal(
        f"http://me:hunter2@{website.host}/b.csv?t=hunter2"
    )


def test_fetch_downloads_once_with_progress_and_checks_the_sum(website, tmp_path, nilm):
    content = zipped({"a.csv": "1,2\n"})
    (website.root / "plaid").write_bytes(content)
    url, md5 = f"http://{website.host}/plaid?token=hunter2", hashlib.md5(content).hexdigest()
    done = nilm("fetch", "plaid", tmp_path / "out", "--url", url, "--md5", md5)
    assert "Downloading" in done.stderr and "hunter2" not in done.stdout + done.stderr
    assert fetch("PLAID", tmp_path / "out", url=url, md5=md5).path.read_bytes() == content
    assert len(website.requests) == 1


def test_a_failed_download_leaves_nothing(website, tmp_path):
    (website.root / "plaid").write_bytes(b"something else")
    with pytest.raises(InputError, match="MD5"):
        fetch("plaid", tmp_path / "out", url=f"http://{website.host}/plaid")
    with pytest.raises(OSError, match="404") as raised:
        fetch("plaid", tmp_path / "out", url=f"http://{website.host}/gone?token=hunter2")
    assert "hunter2" not in str(raised.value)
    assert list((tmp_path / "out").iterdir()) == []
    with pytest.raises(InputError, match="choose from: plaid"):
        fetch("whited", tmp_path / "out", url=f"http://{website.host}/plaid")


def test_a_glob_names_files_here_and_behind_a_url(tmp_path):
    for root in (str(tmp_path), f"memory://{tmp_path.name}"):
        for name in ("a/1.csv", "b/2.csv", "b/3.txt", "odd[1].csv"):
            with fsspec.open(f"{root}/{name}", "wb") as file:
                file.write(b"x")
        assert [file.name for file in files_at(f"{root}/*/*.csv")] == ["1.csv", "2.csv"]
        assert [file.name for file in files_at(f"{root}/b")] == ["2.csv", "3.txt"]
        assert [file.name for file in files_at(f"{root}/odd[1].csv")] == ["odd[1].csv"]
        with pytest.raises(InputError, match="does not exist"):
            files_at(f"{root}/*.flac")
