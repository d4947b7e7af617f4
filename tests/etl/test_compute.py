import os
import signal
import socket
import subprocess
import sys

import dask.distributed
import pytest

from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.processes import ctrl_c_deferred
from tests.servers import background

UNGUARDED = """
import atexit, logging, multiprocessing, os
from nilm_etl.core.compute import Compute

logging.basicConfig()
print("started")

def work(task):
    logging.kept = multiprocessing.Lock()  # as Numba and Blosc keep one
    atexit.register(print, "an orderly exit, which takes seconds with torch")
    return task, os.getpid()

results = list(Compute(workers=2).map(work, [3, 1, 1, (len, "x")], "Testing"))
tasks, workers = zip(*results)
print(list(tasks[:3]), tasks[3] == (len, "x"), os.getpid() in workers)
"""


def test_a_script_needs_no_main_guard_and_hears_no_chatter(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n[3, 1, 1] True False\n", "")


def test_brief_work_starts_no_cluster():
    with Compute().session() as session:
        assert set(session.map(lambda _: os.getpid(), range(5), "Testing", brief=True)) == {os.getpid()}


SMALL = """
import os, sys, time
from nilm_etl.core.compute import Compute
from nilm_etl.core.processes import own_this_process

if sys.argv[1] == "command":
    own_this_process()
with Compute().session() as session:
    [pid] = session.map(lambda _: os.getpid(), [0], "May crash", brief=True, small=True, if_killed=str)
    assert (pid == os.getpid()) == (sys.argv[1] == "script")
with Compute(workers=2).session() as session:
    workers = set(session.map(lambda _: os.getpid(), range(4), "Testing", small=True))
    print(os.getpid() in workers, "distributed" in sys.modules, *workers, flush=True)
    list(session.map(time.sleep, [600, 600], "Testing", small=True))
"""


@pytest.mark.parametrize("caller", ["command", "script"])
def test_small_work_needs_no_dask_and_its_workers_end_with_a_killed_run(caller, tmp_path):
    (tmp_path / "script.py").write_text(SMALL)
    with background(sys.executable, tmp_path / "script.py", caller, log=subprocess.PIPE, text=True) as run:
        ran_here, has_dask, *workers = run.stdout.readline().split()
        assert (ran_here, has_dask) == ("False", "False") and workers
        run.kill()
        assert run.stdout.read() == ""  # which ends only when no worker holds the pipe


def test_a_task_that_kills_its_workers_is_reported():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        pytest.raises(OSError, match="killed every worker"),
    ):
        list(Compute(workers=1).map(os._exit, [1, 1], "Testing"))


@pytest.mark.parametrize("address", ["foo://127.0.0.1:1", "127.0.0.1"])
def test_a_wrong_address_is_refused_at_once(address):
    with pytest.raises(InputError, match="not a scheduler's address"):
        list(Compute(scheduler=address).map(abs, [1], "Testing"))


def test_a_scheduler_that_does_not_answer_is_named():
    with (
        socket.socket() as ours,
        dask.config.set({"distributed.comm.timeouts.connect": "50ms"}),
    ):
        ours.bind(("127.0.0.1", 0))  # and never listen
        with pytest.raises(OSError, match="no Dask scheduler answers at"):
            list(Compute(scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}").map(abs, [1], "Testing"))


@pytest.mark.parametrize("workers", [0, -1, 1.5, "2"])
def test_a_count_of_workers_that_could_never_finish_is_refused(workers):
    with pytest.raises(InputError, match="at least 1"):
        Compute(workers=workers)


def test_ctrl_c_waits_for_a_start_and_spares_what_was_started():
    done, before = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), ctrl_c_deferred():
        os.kill(os.getpid(), signal.SIGINT)
        child = "import signal; signal.raise_signal(signal.SIGINT)"
        done.append(subprocess.run([sys.executable, "-S", "-c", child]).returncode)
    assert done == [0] and signal.signal(signal.SIGINT, before) is signal.default_int_handler
