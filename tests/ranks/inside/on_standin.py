"""The cuda backend's timers, where each launch also holds a gloo collective: a launch too many would hang."""

import os
import time
from itertools import count

import cupy
import pytest
import torch
import torch.distributed as dist

from standin import gpu

RANK = int(os.environ["RANK"])
KERNEL = cupy.RawKernel('extern "C" __global__ void work() {}', "work")
DEVICE_AT_IMPORT = cupy.cuda.runtime.getDevice()
pytestmark = pytest.mark.gpuperf(max_time="30ms")


@pytest.fixture(scope="module", autouse=True)
def process_group():
    gpu.configure(kernels={"work": 4_000_000 if RANK == 1 else 100_000})
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()


def step():
    KERNEL((1,), (1,), ())
    dist.all_reduce(torch.zeros(4))


def test_each_rank_has_its_own_gpu():
    assert DEVICE_AT_IMPORT == cupy.cuda.runtime.getDevice() == int(os.environ["LOCAL_RANK"])


@pytest.mark.parametrize("timer", ["events", "cupti", "wall"])
def test_timer(gpu_bench, timer):
    gpu_bench.options(timer=timer)(step)
    assert gpu_bench.result.median_s > 0.003
    assert gpu_bench.result.unheld is None


@pytest.mark.parametrize("timer", ["events", "graph"])
def test_kernel(gpu_bench, timer):
    assert gpu_bench.kernel(KERNEL, 1, 1, timer=timer).median_s > 0.003


def test_one_hold_times_out(gpu_bench):
    calls = count()

    def stalls_once():
        step()
        if next(calls) == 3 and RANK == 1:
            time.sleep(0.4)

    gpu_bench(stalls_once)
    assert gpu_bench.result.unheld is None


def test_one_rank_synchronises(gpu_bench):
    def waits():
        step()
        if RANK == 1:
            cupy.cuda.runtime.deviceSynchronize()

    gpu_bench(waits)
    assert gpu_bench.result.unheld == "synchronises"


def test_work_that_is_not_waited_for(gpu_bench):
    side = cupy.cuda.Stream(non_blocking=True)
    gpu.configure(kernels={"work": 4_000_000})
    gpu_bench(lambda: KERNEL((1,), (1,), (), stream=side))
