import time

import cupy
import pytest
from sources import launch, work

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.kernels.cuda.timers.equipment import Hold
from standin import gpu

KERNEL_NS = 20_480
LAUNCH_DELAY_NS = 300_000


@pytest.fixture(autouse=True)
def _slow_host():
    gpu.configure(kernels={"work": KERNEL_NS}, launch_delay_ns=LAUNCH_DELAY_NS, serialize_launches=False)


def assert_exact(measured, ns=KERNEL_NS):
    assert measured.samples_s * 1e9 == pytest.approx([ns] * len(measured.samples_s), abs=32)
    assert measured.unheld is None


def test_launch_time_is_not_in_a_kernels_figure(gpu_bench):
    assert_exact(gpu_bench.kernel(work, 1, 1))
    assert gpu.pending() == 0


def test_python_between_two_launches_is_not_in_a_callables_figure(gpu_bench):
    def twice():
        launch()
        time.sleep(0.001)
        launch()

    gpu_bench(twice)
    assert_exact(gpu_bench.result, 2 * KERNEL_NS)


def test_work_on_the_default_stream_is_timed(gpu_bench):
    gpu_bench(work, (1,), (1,), (), stream=cupy.cuda.Stream.null)
    assert gpu_bench.result.median_s * 1e9 >= KERNEL_NS - 32


def test_the_figure_is_wrong_without_the_hold(gpu_bench, monkeypatch):
    monkeypatch.setattr(Hold, "_launch", lambda self, timeout_s: None)
    measured = gpu_bench.kernel(work, 1, 1)
    assert measured.median_s * 1e9 > LAUNCH_DELAY_NS / 2
    with pytest.raises(AssertionError):
        assert_exact(measured)


def test_the_figure_is_wrong_with_events_on_another_stream(gpu_bench, monkeypatch):
    other, record = cupy.cuda.Stream(non_blocking=True), cupy.cuda.runtime.eventRecord
    monkeypatch.setattr(cupy.cuda.runtime, "eventRecord", lambda event, stream: record(event, other.ptr))
    with pytest.raises((AssertionError, GpuperfError)):
        assert_exact(gpu_bench.kernel(work, 1, 1))


def test_the_users_stream_is_current_again_afterwards(gpu_bench):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert_exact(gpu_bench.kernel(work, 1, 1))
        assert cupy.cuda.get_current_stream() is stream


def test_a_first_launch_that_loads_its_module_is_not_behind_the_hold(gpu_bench):
    gpu.configure(kernels={"work": {"ns": KERNEL_NS, "first_launch_syncs": True}})
    assert_exact(gpu_bench.kernel(work, 1, 1))


@pytest.mark.parametrize("stall", [lambda: time.sleep(0.04), cupy.cuda.runtime.deviceSynchronize], ids=["jit", "sync"])
def test_one_late_stall_times_the_hold_out_and_its_launches_are_timed_again(gpu_bench, stall):
    calls = []

    def late():
        calls.append(None)
        if len(calls) == 3:
            stall()
        launch()

    gpu_bench(late)
    assert_exact(gpu_bench.result)


def test_a_callable_that_synchronises_is_timed_unheld(gpu_bench):
    gpu_bench(lambda: (launch(), cupy.cuda.get_current_stream().synchronize()))
    assert gpu_bench.result.unheld == "synchronises"
    assert gpu_bench.result.samples_s.min() * 1e9 > LAUNCH_DELAY_NS / 2


def test_a_declared_synchronisation_is_never_held(gpu_bench):
    before = len(gpu.launches())
    gpu_bench.options(sync=True)(lambda: (launch(), cupy.cuda.runtime.deviceSynchronize()))
    assert gpu_bench.result.unheld == "declared"
    assert "gpuperf_hold work" not in " ".join(each.kernel for each in gpu.launches()[before:])


def test_launches_that_a_profiler_serialises_are_timed_unheld(gpu_bench):
    gpu.configure(serialize_launches=True)
    assert gpu_bench.kernel(work, 1, 1).unheld == "serialised"


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_while_held_releases_the_hold(gpu_bench, monkeypatch, error):
    engage, holds = Hold.engage, []

    def engage_for_long(self, timeout_s):
        holds.append(self)
        engage(self, 20)

    def breaks():
        if holds:
            raise error("the user's own")
        launch()

    monkeypatch.setattr(Hold, "engage", engage_for_long)
    with pytest.raises(error, match="the user's own"):
        gpu_bench(breaks)
    cupy.cuda.runtime.deviceSynchronize()
    assert not holds[0].timed_out
    monkeypatch.undo()
    assert_exact(gpu_bench.kernel(work, 1, 1, name="afterwards"))


def test_a_setup_that_synchronises_runs_before_each_launch_and_is_not_timed(gpu_bench):
    order = []

    def setup():
        order.append("setup")
        launch()
        cupy.cuda.runtime.deviceSynchronize()

    gpu_bench.options(setup=setup)(lambda: (order.append("launch"), launch()))
    assert_exact(gpu_bench.result)
    assert order[-1] == "launch"
    assert "launch launch" not in " ".join(order)
