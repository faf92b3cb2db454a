"""What each timer reads, and what it refuses."""

import time
from statistics import mode

import cupy
import pytest
from timer_kernels import WORK_NS, launches_of, reads, reset, work

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.kernels.cuda.timers.graph import CALLS
from standin import gpu

COLD_NS, WARM_NS = 4096, 2048
GPU_TIMERS = ["events", "graph", "cupti", "cupti-sum"]


@pytest.fixture(autouse=True)
def _reset():
    reset()


def measured(gpu_bench, function, **settings):
    gpu_bench.options(**settings)(function)
    return gpu_bench.result


@pytest.mark.parametrize(("cache", "ns"), [("cold", COLD_NS), ("warm", WARM_NS)], ids=["cold", "warm"])
@pytest.mark.parametrize("timer", GPU_TIMERS)
def test_exact(gpu_bench, timer, cache, ns):
    gpu.configure(kernels={"work": {"ns": COLD_NS, "warm_ns": WARM_NS}}, launch_delay_ns=50_000)
    result = measured(gpu_bench, work, timer=timer, cache=cache)
    assert result.median_s == reads(ns)
    assert result.unheld is None


@pytest.mark.parametrize(("cache", "ns"), [("cold", 400_000), ("warm", 200_000)], ids=["cold", "warm"])
def test_wall(gpu_bench, cache, ns):
    gpu.configure(kernels={"work": {"ns": 400_000, "warm_ns": 200_000}})
    before = len(launches_of("work"))
    result = measured(gpu_bench, lambda: (time.sleep(0.001), work()), timer="wall", cache=cache)
    timed = launches_of("work")[before + 1 :][: len(result.samples_s)]
    assert result.samples_s.min() >= 0.001 + ns * 1e-9
    assert 0.001 <= result.host_s < result.median_s
    assert mode(launch.end_ns - launch.start_ns for launch in timed) == ns


@pytest.mark.parametrize(
    ("timer", "cache", "share"),
    [("events", "warm", 1), ("graph", "warm", 1 / CALLS), ("graph", "cold", 1), ("cupti", "cold", 0)],
)
def test_what_the_events_add(gpu_bench, timer, cache, share):
    gpu.configure(event_floor_ns=3200)
    assert measured(gpu_bench, work, timer=timer, cache=cache).median_s == reads(WORK_NS + share * 3200)


@pytest.mark.parametrize(("floor_ns", "step_ns"), [(2560, 32), (3072, 1024)])
def test_floor_and_step_are_measured(floor_ns, step_ns):
    gpu.configure(event_floor_ns=floor_ns, timer_step_ns=step_ns)
    found = TimingContext(0).calibration
    assert (round(found.floor_ns), found.step_ns) == (floor_ns, step_ns)


def test_floor_and_step_are_unknown_under_a_profiler():
    gpu.configure(serialize_launches=True)
    assert TimingContext(0).calibration is None


@pytest.mark.parametrize("timer", ["events", "wall"])
def test_host_time_is_recorded(gpu_bench, timer):
    gpu.configure(launch_delay_ns=300_000)
    assert measured(gpu_bench, work, timer=timer).host_s >= 300e-6


@pytest.mark.parametrize("timer", GPU_TIMERS)
def test_idle(gpu_bench, timer):
    assert measured(gpu_bench, lambda: None, timer=timer).median_s == reads(0)


@pytest.mark.parametrize("timer", GPU_TIMERS)
def test_assert_faster(gpu_bench, timer):
    speedup = gpu_bench.options(timer=timer).assert_faster(work, lambda: (work(), work()), times=1.5)
    assert speedup.ratio == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "function", "phrase"),
    [
        ({"setup": lambda: None}, work, "cannot hold a setup"),
        ({"sync": True}, work, "cannot hold a call that synchronises"),
        ({}, lambda: cupy.ones(4).get(), "cannot be captured"),
        ({}, cupy.cuda.runtime.deviceSynchronize, "cannot be captured"),
        ({}, lambda: cupy.cuda.Stream.null.record(), "cannot be captured"),
    ],
    ids=["setup", "sync", "copy", "wait", "default stream"],
)
def test_a_graph_refuses_and_leaves_the_stream_usable(gpu_bench, settings, function, phrase):
    with pytest.raises(GpuperfError, match=f'{phrase}.*Use timer="events"'):
        measured(gpu_bench, function, timer="graph", **settings)
    assert measured(gpu_bench, work, timer="graph", name="next").median_s == reads(WORK_NS)


def test_another_librarys_array_is_a_kernel_argument(gpu_bench):
    class Foreign:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    code = 'extern "C" __global__ void gpuperf_spin(unsigned long long ns, unsigned long long* elapsed_ns) {}'
    elapsed = cupy.zeros(2, "uint64")
    gpu_bench.kernel(cupy.RawKernel(code, "gpuperf_spin"), 1, 1, (6400, Foreign(elapsed[1:])))
    assert elapsed.get().tolist() == [0, 6400]
