"""Each test leaves a benchmark, whose recorded state is judged from outside."""

import threading

import cupy
import pytest

from pytest_gpuperf.kernels.cuda.backend import nvml_gpu
from pytest_gpuperf.monitor import inventory
from standin import gpu

pytestmark = pytest.mark.gpuperf
work = cupy.RawKernel('extern "C" __global__ void work() {}', "work")


def test_state(gpu_bench):
    gpu.configure(kernels={"work": 20_000_000})
    gpu_bench.kernel(work, 1, 1, id="state", max_time="200ms")
    assert threading.get_native_id() not in gpu.nvml_threads()
    assert not [thread for thread in threading.enumerate() if "gpuperf" in thread.name]


@pytest.mark.gpuperf(id="partial")
def test_a_card_that_withholds_some_metrics(gpu_bench):
    gpu.configure(kernels={"work": 2048}, nvml_missing={"nvmlDeviceGetPowerUsage": 3, "nvmlDeviceGetClockInfo": 13})
    assert gpu_bench.kernel(work, 1, 1).median_s > 0


def processes():
    """How many a benchmark takes for neighbours, and how many the monitor lists."""
    ordinal = cupy.cuda.runtime.getDevice()
    cupy.cuda.runtime.deviceSynchronize()
    listed = inventory.read_gpu(ordinal, throughput=False).gpu.processes
    return nvml_gpu(ordinal).state(1).other_processes, listed and len(listed)


@pytest.mark.parametrize("hidden", [[], ["nvmlSystemGetProcessName"]], ids=["named", "in a container"])
@pytest.mark.parametrize("others", [0, 2])
def test_the_clients_of_mps_are_neighbours_and_its_server_is_not(others, hidden):
    gpu.configure(devices=[{"mps": True, "other_processes": others}] * 2, nvml_missing=hidden)
    assert processes() == (others, others + 2)


@pytest.mark.parametrize(
    ("kind", "expected"), [("Compute", (None, None)), ("Graphics", (1, 2)), ("MPSCompute", (1, 2))]
)
def test_a_library_that_is_older_than_its_bindings(kind, expected):
    missing = {f"nvmlDeviceGet{kind}RunningProcesses": 13}
    gpu.configure(devices=[{"mps": False, "other_processes": 1}] * 2, nvml_missing=missing)
    assert processes() == expected
