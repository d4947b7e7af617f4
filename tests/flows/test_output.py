"""What a command shows while it works, and when it fails."""

import errno
import logging
import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from nilm_etl.core import progress
from nilm_etl.core.errors import InputError
from nilm_flows.cli import main, status_line
from nilm_flows.cli.output import call
from tests.servers import wait_for


@pytest.fixture
def watched(monkeypatch):
    """Makes a status line on a stream, which has no patience."""
    for name in ("_QUICK_S", "_FIRST_SILENCE_S", "_REDRAW_S"):
        monkeypatch.setattr(sys.modules[status_line.__module__], name, 0.01)
    monkeypatch.setattr(os, "environ", os.environ | {"TERM": "xterm"})
    monkeypatch.setattr(os, "register_at_fork", lambda **_: None)
    line, level = type(status_line)(), progress.log.level
    progress.log.addHandler(line)
    progress.log.setLevel(logging.INFO)
    yield line
    progress.log.removeHandler(line)
    progress.log.setLevel(level)


def test_a_terminal_gets_a_bar_that_leaves_no_trace(watched):
    screen, terminal = os.openpty()
    shown = b""
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as output:
        watched.setStream(stream)
        with watched.shown():
            for item in progress.track(range(4), "Counting", 4):
                while item == 1 and b"[#####---------------] Counting: 1 of 4" not in shown:
                    shown += output.read(999)
            progress.log.info("Done")
        print("The end", file=stream, flush=True)
        while b"The end\r\n" not in shown:
            shown += output.read(999)
    lines = []
    for written in shown.decode().split("\r\n")[:-1]:
        lines.append("")
        for part in written.split("\r"):
            lines[-1] = part + lines[-1][len(part) :]
    assert [line.rstrip() for line in lines] == ["Done", "The end"]


def test_a_log_hears_of_silent_work_and_once_of_compiling(watched, tmp_path):
    from nilm_etl.core.jit import inline_kernel

    def twice(value):
        return 2 * value

    twice.__module__ = "nilm_etl"
    progress.tell_of_compiling.cache_clear()
    with (log := tmp_path / "log").open("w") as stream:
        watched.setStream(stream)
        with watched.shown():
            for _ in progress.track([0], "Counting", 1):
                wait_for(lambda: "Counting: 0 of 1" in log.read_text(), pause=0.01)
            assert "Compiling" not in log.read_text()
            assert inline_kernel(twice)(np.int64(2)) == 4
            wait_for(lambda: "Compiling" in log.read_text(), pause=0.01)
    assert log.read_text().count("Compiling") == 1 and b"\r" not in log.read_bytes()
    assert not os.path.exists(os.environ[progress.COMPILING_FLAG]) and not progress.under_way


@pytest.fixture
def fails_with(monkeypatch, capsys, tmp_path):
    def run(error):
        def app():
            raise error

        monkeypatch.setattr("nilm_flows.cli.app", app)
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().err

    # What `main` does to its process must not outlast the test.
    monkeypatch.setattr("nilm_flows.cli.own_this_process", lambda: None)
    monkeypatch.setattr("nilm_flows.cli.log", logging.Logger("unused"))
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(os, "register_at_fork", lambda **_: None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return run


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (InputError("give --out"), 2, "Error: give --out\n"),
        (OSError(errno.ENOSPC, "No space left", "lake/a"), 2, "No space left: lake/a. Free some disk space"),
        (MemoryError(), 2, "fewer --workers"),
        (KeyboardInterrupt(), 130, "Run the same command again"),
        (SystemExit(130), 130, "Run the same command again"),
    ],
)
def test_a_failure_says_what_to_do(fails_with, error, status, message):
    code, printed = fails_with(error)
    assert code == status and message in printed


def test_an_unforeseen_failure_keeps_its_traceback_in_a_file_without_passwords(fails_with):
    code, printed = fails_with(KeyError("s3://user:secret@bucket/a"))
    kept = Path(re.search(r"the file (.*)", printed)[1]).read_text()
    assert code == 1 and "Traceback" in kept and "Traceback" not in printed
    assert "secret" not in printed + kept and "s3://bucket/a" in printed


def test_a_next_step_can_be_pasted_and_holds_no_password():
    step = call("ingest", "my files; rm x", lake="s3://user:secret@bucket/lake", path_pattern=None)
    assert shlex.split(step) == ["nilm", "ingest", "my files; rm x", "--lake", "s3://bucket/lake"]


def test_a_lake_given_as_a_source_is_told_from_recordings(nilm_here, tmp_path):
    (tmp_path / "lake.json").write_text("{}")
    assert "name a lake with --lake" in nilm_here("disaggregate", tmp_path, status=2).stderr
