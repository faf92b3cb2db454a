"""The faults that users of other timers have reported, where the stand-in can bring them about in one process."""

import time

import cupy
import pytest
from timer_kernels import OTHER_NS, WORK_NS, on_side_stream, other, reads, reset, work

from pytest_gpuperf import GpuperfError
from standin import gpu


@pytest.fixture(autouse=True)
def _reset():
    reset()
    gpu.configure(devices=[{"throttle": 0, "sm_clock_mhz": 1980}])


def test_throttled(gpu_bench):
    gpu.configure(devices=[{"throttle": 0x20, "sm_clock_mhz": 990}])
    gpu_bench(work)
    assert gpu_bench.result.median_s == reads(2 * WORK_NS)


def test_stalled_by_jit(gpu_bench):
    calls = []

    def compiles_late():
        calls.append(None)
        if len(calls) == 2:
            cupy.cuda.runtime.deviceSynchronize()
        work()

    gpu.configure(kernels={"work": {"ns": WORK_NS, "first_launch_syncs": True}})
    gpu_bench(compiles_late)
    assert (gpu_bench.result.median_s, gpu_bench.result.unheld) == (reads(WORK_NS), None)


def test_stalled_by_a_profiler(gpu_bench):
    gpu.configure(serialize_launches=True)
    gpu_bench(work)
    assert gpu_bench.result.unheld == "serialised"


def test_slow_start(gpu_bench):
    """Each launch outlasts the warm-up's least time, so the host's speed has no say in when that ends."""
    extras_ns = iter(range(1_280_000, 0, -64_000))
    gpu_bench.options(max_time="60s", cache="warm", inspect=False)(
        lambda: (gpu.configure(kernels={"other": OTHER_NS + next(extras_ns, 0)}), other())
    )
    assert gpu_bench.result.samples_s.max() == reads(OTHER_NS)


@pytest.mark.parametrize("pause_s", [0, 0.005])
def test_slow_host(gpu_bench, pause_s):
    gpu.configure(kernels={"work": 7040}, launch_delay_ns=16_000)
    gpu_bench(lambda: (time.sleep(pause_s), work()))
    assert gpu_bench.result.samples_s.max() == reads(7040)


def test_other_stream(gpu_bench):
    side = on_side_stream()
    with pytest.raises(GpuperfError, match="escapes the timed stream"):
        gpu_bench.options(name="events")(side)
    gpu_bench.options(name="cupti", timer="cupti")(side)
    assert gpu_bench.result.median_s == reads(OTHER_NS)


@pytest.mark.parametrize(("timer", "phrase"), [("cupti", "another profiler"), ("graph", "cannot be captured")])
def test_unusable_timer(gpu_bench, timer, phrase):
    gpu.configure(cupti_taken=True)
    with pytest.raises(GpuperfError, match=phrase):
        gpu_bench.options(timer=timer)(lambda: cupy.ones(1).get())


def test_driver_launches(gpu_bench):
    gpu_bench.options(name="seen", timer="cupti-sum")(lambda: (work(), work()))
    assert gpu_bench.result.median_s == reads(2 * WORK_NS)
    gpu.configure(kernels={"other": {"ns": 1000, "unrecorded": True}})
    side = on_side_stream(fork=True, join=True)
    with pytest.raises(GpuperfError, match="a kernel would have been missed"):
        gpu_bench.options(name="lost", timer="cupti-sum")(lambda: (work(), side()))


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_l2(gpu_bench, cache):
    gpu.configure(kernels={"work": {"ns": 10_240, "warm_ns": 2048}}, persisting_l2=True)
    gpu_bench.options(cache=cache, bytes=20e6)(work)
    assert (gpu_bench.result.peak_share > 1) == (cache == "warm")
