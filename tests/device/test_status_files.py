import errno
import os
import signal
import stat
import subprocess
import sys
import tempfile

import pytest

from pytest_gpuperf.device import status_files
from pytest_gpuperf.monitor import transfer
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.device import Device
from pytest_gpuperf.records.errors import GpuperfError

FORKING_RUN = """
import os, sys
from pytest_gpuperf.monitor import transfer

with transfer("weights", "to_device"):
    if os.fork() == 0:
        print("forked", flush=True)
    sys.stdin.read()
"""
SEEN_FROM_INSIDE = """
import os, pathlib
from pytest_gpuperf.device import status_files

def work():
    if any(entry.pid == os.getpid() and entry.name.endswith("test_it") for entry in status_files.read()):
        pathlib.Path(__file__).with_name(f"seen-{os.getpid()}").touch()
    return 1000

def test_it(gpu_bench):
    gpu_bench(work)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"gpuperf-{os.getuid()}-status"


def measuring(name="test_a"):
    launch = Launch(kernel="saxpy", grid=(7, 1, 1), block=(32, 1, 1), shared_mem=0)
    return status_files.measurement(name, Device(model="Model"), launch, cap_s=1.0)


def test_a_measurement_is_posted_privately_while_it_lasts(folder):
    with measuring("test_\udcff") as update:
        assert status_files.read()[0].phase == "preparing"
        update("sampling", [9000.0, 1000.0, 2000.0])
        (kernel,) = status_files.read()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    assert (kernel.name, kernel.phase, kernel.launches, kernel.grid) == ("test_\\udcff", "sampling", 3, (7, 1, 1))
    assert kernel.estimate_s == pytest.approx(2e-6)
    assert list(folder.iterdir()) == []


def test_updates_are_rationed_and_a_shorter_one_replaces_a_longer(folder, monkeypatch):
    with measuring() as update:
        update("a phase with a long name", [1.0])
        monkeypatch.setattr(status_files, "INTERVAL_S", 0.0)
        update("short", [1.0])
        monkeypatch.setattr(status_files, "INTERVAL_S", 3600.0)
        update("too soon", [1.0])
        assert status_files.read()[0].phase == "short"


def test_a_half_written_notice_is_passed_over(folder):
    with measuring():
        (path,) = folder.iterdir()
        path.write_bytes(path.read_bytes().replace(b"test_a", b"test_b"))
        assert status_files.read() == []


def test_a_killed_run_is_gone_though_its_forked_child_lives(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", FORKING_RUN], env=os.environ | {"TMPDIR": str(folder.parent)}, **pipes
    ) as run:
        run.stdout.readline()
        assert [entry.label for entry in status_files.read()] == ["weights"]
        run.send_signal(signal.SIGKILL)
        run.wait()
        assert status_files.read() == []
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("target", "code"),
    [("os.pwrite", errno.ENOSPC), ("os.mkdir", errno.EROFS), ("fcntl.flock", errno.ENOLCK), ("tempfile.gettempdir", 2)],
)
def test_a_useless_temp_folder_raises_nothing(folder, monkeypatch, target, code):
    calls = []

    def refuse(*args, **kwargs):
        calls.append(args)
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(target, refuse)
        with measuring() as update:
            update("sampling", [1.0])
    assert calls
    assert status_files.read() == []


@pytest.mark.parametrize("kind", ["shared", "link"])
def test_a_folder_that_is_not_private_is_not_used(folder, kind):
    real = folder.with_name("elsewhere") if kind == "link" else folder
    real.mkdir()
    real.chmod(0o700 if kind == "link" else 0o755)
    if kind == "link":
        folder.symlink_to(real)
    with measuring():
        assert list(real.iterdir()) == []
    with pytest.raises(PermissionError, match="not a folder private to this user"):
        status_files.read()


def test_a_transfer_needs_a_direction(folder):
    with pytest.raises(GpuperfError, match="give one of to_device, to_host"), transfer("x", "up"):
        pass


@pytest.mark.slow
def test_xdist_workers_and_their_children_publish(project):
    project.write("test_seen.py", SEEN_FROM_INSIDE)
    result = project.pytest("-p", "xdist", "-n1", "--gpuperf-backend=scripted", "--gpuperf", "--gpuperf-runs=2")
    result.assert_outcomes(passed=1)
    assert len(list(project.path.glob("seen-*"))) == 2
