"""What each timer reads, when a call counts as held, and the escape checks."""

import itertools
import time

import cupy
import numpy as np
import pytest
from card_kernels import figure, in_nvbench_order_s, spin

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.kernels.cuda.timers.controls import time_controls
from pytest_gpuperf.kernels.cuda.timers.equipment import support_kernel

# What events and a launch may add to a kernel's own time, and what a coarse device clock may take off it.
OVERHEAD_S, CLOCK_STEP_S = 10e-6, 2e-6
# On an H200 the events step by 32 ns, and eight launches to a hold read 600 ns above nvbench and 800 ns wider.
TIE_S = 200e-9


def is_held_and_reads(result, ns):
    return result.unheld is None and -CLOCK_STEP_S < result.median_s - ns * 1e-9 < OVERHEAD_S + ns * 1e-12


def aside(ns, fork, join):
    side = cupy.cuda.Stream(non_blocking=True)

    def call():
        current = cupy.cuda.get_current_stream()
        if fork:
            side.wait_event(current.record())
        with side:
            spin(ns)
        if join:
            current.wait_event(side.record())

    return call


@pytest.mark.parametrize("ns", [2_000, 20_000, 500_000, 10_000_000])
def test_error_and_spread_are_no_worse_than_in_nvbench_s_order(gpu_bench, ns):
    gpu_bench(spin, ns)
    theirs_s = in_nvbench_order_s(lambda: spin(ns), launches=20 if ns > 1_000_000 else 200)
    ours, theirs = (np.quantile(each, [0.1, 0.5, 0.9]) for each in (gpu_bench.result.samples_s, theirs_s))
    figure(f"a spin of {ns} ns, 10th, 50th and 90th percentiles: {ours * 1e9}, in nvbench's order {theirs * 1e9}")
    tie_s = TIE_S + ns * 1e-13
    assert is_held_and_reads(gpu_bench.result, ns)
    assert ours[1] < theirs[1] + tie_s
    assert np.ptp(ours) < np.ptp(theirs) + tie_s


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("timer", ["events", "graph", "wall"])
def test_each_timer_reads_a_kernel_of_known_length(gpu_bench, timer, cache):
    gpu_bench.options(timer=timer, cache=cache)(spin, 5120)
    figure(f"a spin of 5120 ns, {timer}, {cache}: {gpu_bench.result.median_s * 1e9:.0f} ns")
    assert -CLOCK_STEP_S < gpu_bench.result.median_s - 5120e-9 < (50e-6 if timer == "wall" else OVERHEAD_S)
    if timer == "events":
        assert gpu_bench.result.floor_s < OVERHEAD_S


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("timer", ["events", "graph"])
@pytest.mark.parametrize("work", ["none", "some"])
def test_idle(gpu_bench, work, timer, cache):
    """The outer test reads which were found idle."""
    gpu_bench.options(timer=timer, cache=cache)(lambda: work == "some" and spin(1024))


def test_the_timer_s_step_is_found_and_less_than_a_coarse_one_is_resolved(gpu_bench):
    found = [TimingContext(0).calibration for _ in range(3)]
    figure(f"the timer's calibration: {found}")
    assert len({(each.step_ns, each.dithered) for each in found}) == 1
    lengths, cycles = range(20_000, 24_000, 500), support_kernel("cycles")
    for length in lengths:
        gpu_bench.options(name=str(length), inspect=False)(cycles, (1,), (1,), (np.uint64(length), None))
    times_ns = [result.median_s * 1e9 for result in gpu_bench.results.values()]
    off_ns = np.abs(times_ns - np.polyval(np.polyfit(lengths, times_ns, 1), lengths)).max()
    figure(f"kernels that differ by 500 cycles lie within {off_ns:.0f} ns of a line")
    assert off_ns < TIE_S * 1e9 + found[0].step_ns / (8 if found[0].dithered else 1)


def test_a_short_kernel_reads_the_same_after_idle_seconds_as_after_work(gpu_bench):
    bench, cycles = gpu_bench.options(inspect=False), support_kernel("cycles")
    launch = (1,), (1,), (np.uint64(200_000), None)
    time.sleep(5)
    bench.options(name="after idling")(cycles, *launch)
    busy, until_s = cupy.zeros(1 << 24, "f"), time.perf_counter() + 0.5
    while time.perf_counter() < until_s:
        busy += 1
        cupy.cuda.runtime.deviceSynchronize()
    bench.options(name="after work")(cycles, *launch)
    times_us = {name: round(result.median_s * 1e6, 1) for name, result in gpu_bench.results.items()}
    figure(f"200,000 cycles, in us: {times_us}")
    assert times_us["after idling"] == pytest.approx(times_us["after work"], rel=0.03)


def test_the_controls_repeat_and_take_under_a_tenth_of_the_shortest_measurement():
    context, found, costs_s = TimingContext(0), [], []
    for _ in range(20):
        context.bursts.start(capped=False)
        context.clock.wake()
        started_s = time.perf_counter()
        found.append(time_controls(context))
        costs_s.append(time.perf_counter() - started_s)
    figure(f"the controls take {np.median(costs_s) * 1e3:.2f} ms in all")
    for name in ("memory", "arithmetic", "launch"):
        low, middle, high = np.quantile([each[name] for each in found], [0.25, 0.5, 0.75])
        figure(f"the {name} control: {middle:.0f} ns, with quartiles {(high - low) / middle:.2%} apart")
        assert high - low < 0.03 * middle
    assert np.median(costs_s) < 0.0037


def test_a_slow_host_is_not_in_the_figure(gpu_bench):
    gpu_bench(lambda: (time.sleep(0.001), spin(50_000)))
    assert is_held_and_reads(gpu_bench.result, 50_000)


@pytest.mark.parametrize(("launches", "unheld"), [(900, None), (1500, "queue full")])
def test_many_launches_are_not_taken_for_a_wait(gpu_bench, launches, unheld):
    gpu_bench.options(inspect=False)(lambda: [spin(20_000) for _ in range(launches)])
    figure(f"{launches} launches of 20 us: {gpu_bench.result.median_s * 1e6:.0f} us")
    assert gpu_bench.result.unheld == unheld
    assert 19e-6 < gpu_bench.result.median_s / launches < 25e-6


def test_a_copy_to_the_host_after_a_long_kernel_is_a_wait(gpu_bench):
    x = cupy.zeros(1)
    gpu_bench(lambda: (spin(1_000_000), x.get()))
    assert gpu_bench.result.unheld == "synchronises"
    assert gpu_bench.result.median_s > 1e-3 - CLOCK_STEP_S


def test_a_copy_to_the_host_between_two_kernels_is_a_wait(gpu_bench):
    x = cupy.zeros(1)
    gpu_bench(lambda: (spin(20_000), x.get(), spin(2_000_000)))
    assert gpu_bench.result.unheld == "synchronises"


@pytest.mark.parametrize("waiting", [{1, 2, 3, 4}, {2, 7, 12}], ids=["first", "scattered"])
def test_waits_in_early_calls_end_held(gpu_bench, waiting):
    calls = itertools.count(1)

    def call():
        spin(20_000)
        if next(calls) in waiting:
            cupy.cuda.runtime.deviceSynchronize()

    gpu_bench(call)
    assert is_held_and_reads(gpu_bench.result, 20_000)


def test_a_pool_that_grows_under_the_hold_ends_held(gpu_bench):
    calls = itertools.count(1)
    gpu_bench.options(inspect=False)(lambda: (cupy.empty(min(next(calls), 30) << 22, np.uint8).size, spin(20_000)))
    assert is_held_and_reads(gpu_bench.result, 20_000)


@pytest.mark.parametrize("ns", [20_000, 250_000, 5_000_000])
@pytest.mark.parametrize(("fork", "join"), [(False, False), (True, False), (False, True)])
def test_escapes_are_refused(gpu_bench, ns, fork, join):
    with pytest.raises(GpuperfError, match="escapes the timed stream"):
        gpu_bench.options(name="events")(aside(ns, fork, join))
    gpu_bench.options(name="wall", timer="wall")(aside(ns, fork, join))
    assert gpu_bench.result.median_s > ns * 1e-9 - CLOCK_STEP_S


DEVICE, HOST = cupy.zeros(1 << 24, "f"), np.zeros(1 << 22)
HONEST = {
    "tiny": lambda: spin(1024),
    "long": lambda: spin(30_000_000),
    "many": lambda: [spin(1024) for _ in range(200)],
    "memory": lambda: DEVICE + 1,
    "fork and join": aside(250_000, fork=True, join=True),
    "default stream": lambda: DEVICE.data.memset(0, 1 << 20),
    "sleeping host": lambda: (spin(50_000), time.sleep(0.002), spin(50_000)),
    "cold host caches": lambda: (HOST.sum(), spin(50_000)),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_work_is_never_refused(gpu_bench, name):
    gpu_bench(HONEST[name])
    assert gpu_bench.result.median_s > 0
