"""A user's benchmarks of collectives. SLOW_RANK makes one rank late."""

import os
import time

import pytest
import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
pytestmark = pytest.mark.gpuperf(threshold="200%", max_time="100ms")


@pytest.fixture
def process_group():
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()


def test_all_reduce(gpu_bench, process_group):
    x = torch.zeros(1024)
    delay_s = 0.4 if os.environ.get("SLOW_RANK") == str(RANK) else 0.02

    def step(x):
        time.sleep(delay_s)
        dist.all_reduce(x)

    gpu_bench.options(bytes=x.nbytes)(step, x)
    size = dist.get_world_size()
    assert gpu_bench.result.bus_bytes_per_s == pytest.approx(gpu_bench.result.bytes_per_s * 2 * (size - 1) / size)


def test_no_collective(gpu_bench):
    gpu_bench(time.sleep, 0.02 if RANK == 1 else 0.001)
    assert gpu_bench.result.median_s > 0.015
