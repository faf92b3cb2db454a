"""Kernels and streams for the timers' checks. The stand-in gives a kernel the duration configured under its name."""

import cupy
import pytest

from standin import gpu

CODE = 'extern "C" __global__ void work() {}\nextern "C" __global__ void other() {}'
_work, _other = (cupy.RawKernel(CODE, name) for name in ("work", "other"))
WORK_NS, OTHER_NS = 20_480, 4_096_000


def work():
    _work((2,), (64,), ())


def other():
    _other((1,), (1,), ())


def launches_of(name):
    return [launch for launch in gpu.launches() if launch.kernel == name]


def on_side_stream(*, fork=False, join=False):
    side = cupy.cuda.Stream(non_blocking=True)

    def call():
        current = cupy.cuda.get_current_stream()
        if fork:
            side.wait_event(current.record())
        with side:
            other()
        if join:
            current.wait_event(side.record())

    return call


def on_second_gpu():
    with cupy.cuda.Device(1):
        other()


def reads(ns):
    """Equal to a time in seconds that is within a step of the timer."""
    return pytest.approx(ns * 1e-9, abs=33e-9)


def reset():
    gpu.configure(
        kernels={"work": WORK_NS, "other": OTHER_NS},
        launch_delay_ns=0,
        event_floor_ns=0,
        timer_step_ns=32,
        serialize_launches=False,
        persisting_l2=False,
        cupti_taken=False,
        cupti_dropped=0,
        cupti_wrong_graph_ids=False,
    )
