"""PyTorch's waits, the power cap, and torch.profiler. The last goes last, since it may keep CUPTI for good."""

import time

import pytest
import torch
from card_kernels import figure, lasts, spin

from pytest_gpuperf import GpuperfError


def test_item_after_a_long_kernel_is_a_wait(gpu_bench):
    x = torch.ones(1, device="cuda")
    gpu_bench(lambda: (spin(1_000_000), x.item()))
    assert gpu_bench.result.unheld == "synchronises"


def test_cpu_between_two_kernels_is_a_wait(gpu_bench):
    x = torch.ones(1, device="cuda")
    gpu_bench(lambda: (spin(20_000), x.cpu(), spin(2_000_000)))
    assert gpu_bench.result.unheld == "synchronises"


def test_cublas_s_workspace_is_not_a_product_s_memory_after_the_graph_timer(gpu_bench):
    x = torch.ones(1024, 1024, device="cuda")
    for timer in ("events", "graph"):
        gpu_bench.options(name=timer, timer=timer)(torch.mm, x, x)
    assert [result.footprint.peak_bytes for result in gpu_bench.results.values()] == [x.nbytes] * 2


def test_a_large_matmul_reads_the_same_from_rest_and_straight_after_load(gpu_bench):
    a, b, out = (torch.randn(8192, 8192, device="cuda", dtype=torch.float16) for _ in range(3))
    bench = gpu_bench.options(inspect=False, max_time="1s")

    def matmul():
        torch.mm(a, b, out=out)

    matmul()
    time.sleep(1)
    bench.options(name="from rest")(matmul)
    until_s = time.perf_counter() + 1
    while time.perf_counter() < until_s:
        for _ in range(10):
            matmul()
        torch.cuda.synchronize()
    bench.options(name="after load")(matmul)
    bench.options(name="sustained", load="sustained")(matmul)
    times_us = {name: round(result.median_s * 1e6, 1) for name, result in gpu_bench.results.items()}
    figure(f"a large matmul, in us: {times_us}")
    assert times_us["after load"] == pytest.approx(times_us["from rest"], rel=0.02)
    assert times_us["sustained"] > 0.98 * times_us["from rest"]  # a card that never reaches its cap reads the same


def test_torch_profiler_works_after_us_and_we_are_right_or_refuse_after_it(gpu_bench):
    x = torch.ones(1024, 1024, device="cuda")
    gpu_bench.options(name="before", timer="cupti")(lambda: (x @ x).sin())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        x.sin()
        torch.cuda.synchronize()
    assert [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]

    gpu_bench.options(name="events")(spin, 100_000)
    refusal = None
    try:
        gpu_bench.options(name="after", timer="cupti")(spin, 100_000)
    except GpuperfError as error:
        refusal = str(error)
    figure(f"after torch.profiler, the cupti timer {'is refused' if refusal else 'works'}")
    assert "another profiler holds CUPTI" in refusal if refusal else gpu_bench.result.median_s == lasts(100_000)
