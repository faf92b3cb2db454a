"""Real benchmark runs and stress tests, seen from the screen."""

import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from screen import NEVER_S, monitor, piloted

from pytest_gpuperf.device import lock, nvml, status_files
from pytest_gpuperf.monitor import inventory
from pytest_gpuperf.monitor.stress.records import Plan
from pytest_gpuperf.monitor.stress.run import Stress
from pytest_gpuperf.records.errors import GpuperfError
from standin import gpu

# Its setup stalls for good once the monitor has something to show, so nothing here depends on being quick.
BENCHMARK = """
import time
import cupy
from pytest_gpuperf.device import status_files

kernel = cupy.RawKernel('extern "C" __global__ void slow() {}', "slow")

def stall():
    if any(getattr(entry, "estimate_s", None) for entry in status_files.read()):
        time.sleep(3600)

def test_watched(gpu_bench):
    gpu_bench.kernel(kernel, (12, 5), 64, (), setup=stall)
"""


@contextmanager
def benchmark(folder):
    (folder / "test_run.py").write_text(BENCHMARK)
    command = [sys.executable, "-m", "pytest", "--gpuperf", "--gpuperf-runs=1", "test_run.py"]
    with subprocess.Popen(command, cwd=folder) as run:
        try:
            yield run
        finally:
            run.kill()


def gpu_is_locked():
    nvml.start()
    path = lock.gpu_lock(nvml.gpu_id(inventory.read_gpu(0, throughput=False).gpu.uuid))

    def busy():
        raise TimeoutError

    try:
        with lock.exclusive(path, busy):
            return False
    except TimeoutError:
        return True


@piloted
async def test_a_real_run_shows_in_kernels_keeps_stress_off_its_gpu_and_goes_when_killed(tmp_path):
    async with monitor(loads=("compute",), gpus=(0,)) as screen:
        with benchmark(tmp_path) as run:
            await screen.until(
                lambda: run.poll() is not None or any(it.estimate_s for it in screen.app.snapshot.kernels)
            )
            (kernel,) = screen.app.snapshot.kernels
            assert (psutil.Process(kernel.pid).ppid(), kernel.gpu, kernel.kernel) == (run.pid, "0", "slow")
            assert 0.0019 < kernel.estimate_s < kernel.elapsed_s
            assert "test_watched 0 Stand-in GPU A 12x5" in screen.text
            await screen.press("enter")
            await screen.shows(f"0 {kernel.pid} {psutil.Process().username()} 512 MiB python")

            await screen.press("s", "enter")
            await screen.shows(f"Stress does not start on GPU 0: a benchmark is using it (process {kernel.pid})")
            with pytest.raises(GpuperfError, match="does not load the CPU while a benchmark runs"):
                Stress(Plan(loads=("cpu",), duration_s=1, cpu_workers=1)).run()
            assert gpu_is_locked(), "stress and benchmarks name the GPU differently"
            await screen.press("escape")
        await screen.shows("Nothing is being measured")
    assert status_files.read() == []


@piloted
async def test_stress_holds_the_gpu_shows_its_transfers_and_stops_when_it_is_too_hot():
    async with monitor(duration_s=NEVER_S) as screen:
        await screen.press("s", "1", "g")
        assert "[ ] CPU 2 [x] GPU compute" in screen.text
        assert "on GPU 0" in screen.text
        await screen.press("enter")
        await screen.until(lambda: len(screen.app.snapshot.data_flow.transfers) == 2)
        await screen.until(lambda: any(it.progress for it in screen.app.snapshot.data_flow.transfers))
        assert "stress, GPU 0: to " in screen.text
        assert "STRESS" in screen.lines[-1]
        assert gpu_is_locked()
        gpu.configure(devices=[{"temperature_c": 89}])
        await screen.shows("GPU 0 is at 89 C, and its slowdown temperature is 89 C")
        assert screen.app.report.verdict == "unsteady"
        assert screen.app.report.gpus[0].peak_temperature_c == 89
        assert psutil.Process().children() == []
        assert status_files.read() == []
        assert not gpu_is_locked()

        await screen.press("s", "enter")
        await screen.shows("Stress does not start: GPU 0 is at 89 C")


@pytest.mark.parametrize("key", ["s", "q"])
@piloted
async def test_a_key_stops_stress_and_leaves_no_process(key):
    async with monitor(loads=("cpu",), cpu_workers=1, duration_s=NEVER_S) as screen:
        await screen.press("s", "enter")
        await screen.until(lambda: screen.app.stress.elapsed_s)
        assert len(psutil.Process().children()) == 2, "a worker and its watchdog"
        await screen.press(key)
        if key == "s":
            await screen.shows("Inconclusive. It was stopped after")
    assert psutil.Process().children() == []


def test_stress_does_not_start_on_a_locked_gpu():
    nvml.start()
    instance = inventory.read_gpu(2, throughput=False).gpu.mig_instances[0]
    held = lock.exclusive(lock.gpu_lock(nvml.gpu_id(instance.uuid)), lambda: None)
    with held, pytest.raises(GpuperfError, match=r"GPU 2\.0: a benchmark or another stress test is using it"):
        Stress(Plan(loads=("memory",), gpus=(2,), duration_s=1)).run()
