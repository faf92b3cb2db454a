import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

WITHOUT_TEXTUAL = "import sys; sys.modules['textual'] = None; from pytest_gpuperf.cli import main; sys.exit(main())"


def monitor(project, *args, **where):
    return project.python("-c", WITHOUT_TEXTUAL, "monitor", *args, **where)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def is_loading(process):
    return process.num_threads() > 1


@contextmanager
def stressing(project, **streams):
    """The command, and its one worker."""
    command = [sys.executable, "-m", "pytest_gpuperf", "monitor", "--stress=cpu", "--cpu-workers=1", "--duration=10min"]
    with subprocess.Popen(command, env=project.environment(), stdout=subprocess.PIPE, text=True, **streams) as run:
        try:
            (worker,) = wait_until(lambda: [it for it in psutil.Process(run.pid).children() if is_loading(it)])
            yield run, worker
        finally:
            run.kill()


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_once_as_json(project):
    project.use_standin(devices=[{"throttle": 0x24, "pcie_generation": 4, "pcie_width": 8}, {"mig": "3g.20gb"}])
    done = monitor(project, "--once", "--json")
    snapshot = json.loads(done.output)
    assert done.status == 0
    assert snapshot.keys() >= {"cpu", "gpus", "memory", "data_flow", "kernels", "pressure"}
    whole, partitioned = snapshot["gpus"]
    assert whole["throttle_reasons"] == ["power cap", "software thermal"]
    assert partitioned["utilization_pct"] is None
    assert partitioned["mig_instances"][0]["name"] == "Stand-in GPU B MIG 3g.20gb"
    assert [part["usage"] and part["usage"]["total_bytes"] >> 30 for part in snapshot["memory"]["gpus"]] == [
        80,
        None,
        20,
    ]
    assert snapshot["data_flow"]["links"][0]["peak_bytes_per_s"] == pytest.approx(15.754e9, rel=1e-4)


def test_once_as_text_goes_on_past_a_lost_gpu(project):
    project.use_standin(devices=[{"lost": 1}, {"memory_bytes": 2**29, "other_processes": 1}])
    done = monitor(project, "--once")
    assert (done.status, done.output.isascii(), "\x1b" in done.output) == (0, True, False)
    assert "1 Stand-in GPU B 0% 47C 135/400W 1410MHz 1 none" in done.text
    assert "Memory: pressure critical (GPU 1)" in done.text
    assert "Error: GPU 0 has fallen off the bus" in done.text


def test_with_no_gpu_it_shows_the_host_and_says_why(project):
    project.use_standin(nvml=False)
    done = monitor(project, "--once")
    assert done.status == 0
    assert "No GPUs: NVIDIA's driver is not loaded." in done.text
    assert "RAM" in done.text
    refused = monitor(project, "--stress=compute")
    assert (refused.status, "there is no GPU: NVIDIA's driver is not loaded" in refused.text) == (2, True)


def test_stress_runs_for_its_time_on_the_gpus_that_cuda_may_use(project):
    project.use_standin(devices=[{}, {"throttle": 0x20, "temperature_c": 80}], default_ns=1_000_000)
    done = monitor(project, "--stress=compute,memory", "--duration=1s", "--json", env={"CUDA_VISIBLE_DEVICES": "1"})
    report = json.loads(done.output)
    assert (done.status, report["verdict"], report["elapsed_s"]) == (1, "unsteady", 1)
    assert "GPU 1 was held back by software thermal for 1.0 s." in report["reasons"]
    assert [(gpu["gpu"], gpu["peak_temperature_c"], gpu["peak_power_w"]) for gpu in report["gpus"]] == [(1, 80, 135)]
    assert [flow["load"] for flow in report["throughput"]] == ["compute", "memory"]
    assert "CUDA does not see GPU 0" in report["notes"][0]


def test_any_key_stops_stress(project):
    keyboard, terminal = pty.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(0), os.O_RDWR))

    with stressing(project, stdin=terminal, start_new_session=True, preexec_fn=take_terminal) as (run, worker):
        os.write(keyboard, b"x")
        assert "It was stopped after" in run.communicate(timeout=120)[0]
        assert (run.returncode, gone(worker)) == (130, True)
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("ending", "status"), [(signal.SIGTERM, 130), (signal.SIGTSTP, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_no_worker_outlives_the_command(project, ending, status):
    with stressing(project, stdin=subprocess.DEVNULL) as (run, worker):
        run.send_signal(ending)
        assert run.wait(120) == status
        wait_until(lambda: gone(worker))


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([], "needs a terminal"),
        (["--json"], "--json goes with --once or --stress"),
        (["--stress=disk"], "'disk' is not a load"),
        (["--stress="], "'' is not a load"),
        (["--stress", "--duration=61min"], "--duration must be from 1s to 60min"),
        (["--stress", "--duration=5"], "with a unit"),
        (["--stress", "--cpu-workers=0"], "--cpu-workers must be from 1"),
        (["--interval=1ms"], "--interval must be from 100ms"),
        (["--once", "--gpu=0"], "--once shows them all"),
        (["--once", "--stress"], "not allowed with"),
    ],
)
def test_bad_usage(gpuperf, args, said):
    done = gpuperf("monitor", *args)
    assert (done.status, said in done.text) == (2, True)


def test_the_live_view_names_its_extra(gpuperf, monkeypatch):
    monkeypatch.setitem(sys.modules, "textual", None)
    assert "pip install 'pytest-gpuperf[monitor]'" in gpuperf("monitor").text
