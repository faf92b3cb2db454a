"""The controls follow the machine, and nothing that the benchmark does."""

import time

import pytest
from timer_kernels import reset, work

from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.kernels.cuda.backend import CudaBackend
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext, current_context
from pytest_gpuperf.kernels.cuda.timers.controls import time_controls
from pytest_gpuperf.kernels.cuda.timers.rest import FIRST_PAUSE_S
from pytest_gpuperf.measure.sampling import SCHEDULES
from standin import gpu

ON_GPU = ("memory", "arithmetic", "launch")


@pytest.fixture(autouse=True)
def _reset():
    reset()
    gpu.configure(devices=[{"speed": 1, "power_cap_after_ns": 0, "memory_clock_mhz": 2000}])


def controls(**options):
    """Those on the GPU, from the first try in which a busy host made no hold time out."""
    for _ in range(10):
        with CudaBackend().timer(Call(work), TimerOptions(**options)) as timer:
            if timer.controls().keys() == {*ON_GPU, "host"}:
                return {name: timer.controls()[name] for name in ON_GPU}
    pytest.fail(f"it has only {list(timer.controls())}")


@pytest.mark.parametrize(
    ("device", "factors"), [({"speed": 0.8}, (1, 1.25, 1.25)), ({"memory_clock_mhz": 1600}, (1.25, 1, 1))]
)
def test_each_slows_with_its_part_of_the_gpu(device, factors):
    before = controls()
    gpu.configure(devices=[device])
    after = controls()
    assert [after[name] / before[name] for name in ON_GPU] == pytest.approx(factors, rel=0.01)


@pytest.mark.parametrize(
    "options", [{"load": "sustained"}, {"cache": "warm"}, {"timer": "graph"}, {"timer": "cupti"}, {"timer": "wall"}]
)
def test_neither_the_method_nor_the_calls_power_draw_or_dirty_lines_move_them(options):
    before = controls()
    gpu.configure(
        kernels={"work": {"ns": 60_000_000, "power_hungry": True, "write_back_ns": 50_000}},
        devices=[{"power_cap_after_ns": 45_000_000, "power_cap_clock_mhz": 1400}],
    )
    assert controls(**options) == pytest.approx(before, rel=0.002)


def test_where_nothing_can_be_held_only_the_hosts_is_known():
    gpu.configure(serialize_launches=True)
    assert list(time_controls(TimingContext(0))) == ["host"]


def test_they_add_under_a_tenth_to_the_shortest_measurement():
    """A busy host only ever adds to their time, so the quickest try counts."""
    shortest_s = FIRST_PAUSE_S + SCHEDULES["rested"].warmup_s + SCHEDULES["rested"].sampling_s
    costs_s = []
    for _ in range(200):
        started_s = time.perf_counter()
        time_controls(current_context())
        costs_s.append(time.perf_counter() - started_s)
    print(f"{min(costs_s) * 1e3:.2f} ms of {shortest_s * 1e3:.0f} ms")
    assert min(costs_s) < shortest_s / 10
