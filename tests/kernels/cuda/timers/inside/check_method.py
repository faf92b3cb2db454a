"""The order of a timed launch, and what could make it read something other than one cold call on a rested GPU."""

import itertools

import cupy
import pytest
from timer_kernels import WORK_NS, other, reads, reset, work

from standin import gpu


@pytest.fixture(autouse=True)
def _reset():
    reset()
    gpu.configure(devices=[{"power_cap_after_ns": 0, "wake_ns": 0}])


def measured(gpu_bench, function, **settings):
    gpu_bench.options(inspect=False, **settings)(function)
    return gpu_bench.result


def test_each_launch_has_a_flush_and_then_a_hold_of_its_own(gpu_bench):
    before = len(gpu.launches())
    count = len(measured(gpu_bench, work).samples_s)
    order = " ".join(launch.kernel.removeprefix("gpuperf_") for launch in gpu.launches()[before:])
    assert order.count("flush hold work") >= count
    assert "hold flush" not in order.rpartition("arithmetic")[2]  # the controls end with that, and time flushes


@pytest.mark.parametrize("timer", ["events", "graph", "cupti"])
def test_lines_that_each_launch_makes_persist_are_cold_again_for_the_next(gpu_bench, timer):
    gpu.configure(kernels={"work": {"ns": WORK_NS, "warm_ns": 2048, "persists": True}})
    assert measured(gpu_bench, work, timer=timer).samples_s.min() == reads(WORK_NS)


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("timer", ["events", "graph", "cupti"])
def test_a_dependent_launch_overlaps_neither_the_flush_nor_the_call_before(gpu_bench, timer, cache):
    gpu.configure(kernels={"work": {"ns": WORK_NS, "overlap_ns": 16_384}})
    assert measured(gpu_bench, work, timer=timer, cache=cache).median_s == reads(WORK_NS)


def test_a_cold_graph_does_not_count_the_writing_back_of_dirty_lines(gpu_bench):
    gpu.configure(kernels={"work": {"ns": WORK_NS, "write_back_ns": 5120}})
    assert measured(gpu_bench, work, timer="graph").median_s == reads(WORK_NS)


@pytest.mark.parametrize("waiting", [range(1, 5), range(1, 41), (2, 7, 12)], ids=["4", "40", "scattered"])
def test_waits_in_the_first_calls_only_leave_it_held(gpu_bench, waiting):
    calls = itertools.count(1)
    result = measured(gpu_bench, lambda: (work(), next(calls) in waiting and cupy.cuda.runtime.deviceSynchronize()))
    assert (result.median_s, result.unheld) == (reads(WORK_NS), None)


def test_a_wait_in_every_fifth_call_is_not_discarded_for_ever(gpu_bench):
    calls = itertools.count(1)
    step = lambda: (work(), next(calls) % 5 or cupy.cuda.runtime.deviceSynchronize())  # noqa: E731
    assert measured(gpu_bench, step, max_time="1s").unheld == "synchronises"


@pytest.mark.parametrize("timer", ["events", "cupti"])
def test_a_call_that_overflows_the_launch_queue_keeps_its_figure(gpu_bench, timer):
    gpu.configure(kernels={"work": 51_200})
    result = measured(gpu_bench, lambda: [work() for _ in range(1100)], timer=timer)
    assert (result.median_s, result.unheld) == (pytest.approx(1100 * 51.2e-6, rel=0.01), "queue full")
    assert result.host_s is None


def test_a_copy_to_the_host_between_two_kernels_is_a_wait(gpu_bench):
    x = cupy.empty(1)
    assert measured(gpu_bench, lambda: (work(), x.get(), other())).unheld == "synchronises"


def test_a_gpu_that_was_idle_is_timed_at_its_working_clock(gpu_bench):
    gpu.configure(devices=[{"idle_clock_mhz": 495, "wake_ns": 200_000_000}])
    assert measured(gpu_bench, work).samples_s.max() == reads(WORK_NS)


def test_a_rested_figure_stays_clear_of_the_power_cap_and_a_sustained_one_meets_it(gpu_bench):
    gpu.configure(
        kernels={"work": {"ns": 2_048_000, "power_hungry": True}},
        devices=[{"power_cap_after_ns": 45_000_000, "power_cap_clock_mhz": 1584}],
    )
    loaded = measured(gpu_bench, work, name="sustained", load="sustained", max_time="0.3s")
    rested = measured(gpu_bench, work, name="rested", tail_threshold="10%", max_time="0.3s")
    assert loaded.samples_s.max() == reads(2_560_000)
    assert rested.samples_s.sum() > 0.045
    assert rested.samples_s.max() == reads(2_048_000)
