import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from pytest_gpuperf.process import SupervisedProcess, log_tail

# Each prints the ids of the processes that it leaves running.
WITH_AN_ORPHAN = "echo $$ $(sleep 60 >/dev/null & echo $!); exec sleep 60"
WITH_ANOTHER_SESSION = "setsid sh -c 'echo $PPID $$; exec sleep 60' & wait"
PARENT = """
import sys
from pytest_gpuperf.process import SupervisedProcess
with SupervisedProcess(["sh", "-c", sys.argv[1]]) as child:
    child.wait()
"""


def printed_processes(process):
    with process.stdout:
        found = [psutil.Process(int(pid)) for pid in process.stdout.readline().split()]
    assert found
    return found


def assert_ended(processes):
    deadline = time.monotonic() + 20
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"{process} is still running"
                time.sleep(0.01)


@pytest.mark.parametrize("script", [WITH_AN_ORPHAN, WITH_ANOTHER_SESSION])
def test_ending_a_process_ends_what_it_started(script):
    with SupervisedProcess(["sh", "-c", script], stdout=subprocess.PIPE) as child:
        started = printed_processes(child)
    assert child.returncode == -signal.SIGKILL
    assert_ended(started)


def test_a_process_that_exits_keeps_its_status_and_leaves_nothing():
    with SupervisedProcess(["sh", "-c", "sleep 60 & echo $!; exit 3"], stdout=subprocess.PIPE) as child:
        started = printed_processes(child)
        child.wait()
    child.end()
    assert child.returncode == 3
    assert_ended(started)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_parent(ending):
    source = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){PARENT}"
    with subprocess.Popen([sys.executable, "-c", source, WITH_AN_ORPHAN], stdout=subprocess.PIPE) as parent:
        started = printed_processes(parent)
        parent.send_signal(ending)
    assert_ended(started)


def test_a_program_that_cannot_start_leaves_no_watchdog(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(FileNotFoundError):
        SupervisedProcess([str(tmp_path / "absent")])
    assert set(psutil.Process().children()) <= before


def test_the_tail_of_a_log_with_undecodable_bytes(tmp_path):
    (log := tmp_path / "log").write_bytes(b"one\ntwo\nthree \xff\n\n")
    assert log_tail(log, 2) == "two\nthree \ufffd"
