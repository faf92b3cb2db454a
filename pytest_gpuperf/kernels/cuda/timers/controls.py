"""Times the controls: fixed work of our own, which tells a slower machine from slower code."""

from contextlib import suppress
from statistics import median

import cupy
import numpy as np

from pytest_gpuperf.device import host
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.kernels.cuda.timers.equipment import BLOCK, BLOCKS_PER_SM, support_kernel
from pytest_gpuperf.records.benchmark import HOST_CONTROL

MULTIPLY_ADDS = 50_000  # in each thread: 0.4 ms at an H100's peak rate, and 1.1 ms at an A100's
BYTES_PER_SM = 4 << 20  # bandwidth grows with the SMs and not with L2, so this takes under 1 ms on a T4 or an L4 too
LAUNCHES = 48  # enough that a step of a coarse timer is about 1% of their time
HOST_READINGS = 5  # their median passes over an interrupt or two


def time_controls(context: TimingContext) -> dict[str, float]:
    """Time each control once, in nanoseconds, and leave out any that could not be held. It leaves L2 cold."""
    found: dict[str, float | None] = {HOST_CONTROL: median(host.reference_ns() for _ in range(HOST_READINGS))}
    kernel, sms = support_kernel("arithmetic"), cupy.cuda.Device().attributes["MultiProcessorCount"]

    def arithmetic(blocks: int = 1, threads: int = 1, count: int = 0) -> None:
        kernel((blocks,), (threads,), (np.uint32(count), None), stream=context.stream)

    if context.calibration:  # or else nothing can be held
        arithmetic()  # a first launch loads the kernel, which may wait for the device
        found["launch"] = context.hold.time_ns(arithmetic, times=LAUNCHES)
        with suppress(cupy.cuda.runtime.CUDARuntimeError):  # no room for the buffer; a fault shows again below
            flush = context.flush
            passes = max(1, sms * BYTES_PER_SM // flush.size)
            flush.queue_pass()  # writes back the lines that the benchmark's first call left dirty
            context.stream.synchronize()
            found["memory"] = (context.hold.time_ns(flush.queue_pass, times=passes) or 0) / passes
        found["arithmetic"] = context.hold.time_ns(lambda: arithmetic(sms * BLOCKS_PER_SM, BLOCK, MULTIPLY_ADDS))
    return {name: time_ns for name, time_ns in found.items() if time_ns}
