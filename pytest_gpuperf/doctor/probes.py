"""Tries the hold, the event timer and the flush on a GPU. `timers.py` judges what these probes read."""

from statistics import median

import cupy
import numpy as np
from cupy.cuda import runtime

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.doctor.timers import CacheReading, HoldReading, SpinReading
from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.kernels.cuda.timers.context import Calibration, TimingContext, calibrate
from pytest_gpuperf.kernels.cuda.timers.equipment import support_kernel
from pytest_gpuperf.kernels.cuda.timers.events import HOLD_TIMEOUTS_S, EventTimer

SPINS_NS = (10_000, 100_000, 1_000_000, 10_000_000)
_REPEATS = 9
_HELD_S = 0.005  # long enough for an empty kernel to have finished, were it not held
_TIMEOUT_S = 0.05
_LONGEST_WAIT_S = 1.5  # under the 2 s at which a display's watchdog ends a kernel
_RAMP_S = 0.2
_BUSY_NS = 20_000_000
_PENDING = 600
_HOPS = 2048
_LINE_BYTES = 128
_CHASED_L2_SHARE = 8  # an eighth fits even where L2 is split in halves that each keep a copy
_SWEEP_L2_MULTIPLE = 6

# Each load waits for the one before, so the time is the latency of wherever the lines are. The buffer is all zeros.
_CHASE = """
extern "C" __global__ void gpuperf_chase(unsigned* buffer, unsigned stride, unsigned hops) {
  unsigned index = 0;
  for (unsigned hop = 0; hop < hops; ++hop) index += stride + __ldcg(buffer + index);
  if (index != stride * hops) *buffer = index;
}
"""


def try_hold(context: TimingContext) -> HoldReading:
    """A host that stalls can outlast one timeout, so a hold that gives way gets a longer one."""
    hold, behind = context.hold, context.stop
    for timeout_s in HOLD_TIMEOUTS_S[-2:]:
        try:
            hold.engage(timeout_s)
            serialised = hold.timed_out
            context.spin(0)
            behind.record(context.stream)
            runtime.eventQuery(behind.ptr)  # WSL keeps launches back until something asks about them
            clock.sleep(_HELD_S)
            holds = runtime.eventQuery(behind.ptr) == _PENDING
        finally:
            hold.release()
        context.stream.synchronize()
        if releases := not hold.timed_out:
            break
    started = clock.now_s()
    try:
        hold.engage(_TIMEOUT_S)
        behind.record(context.stream)
        while clock.now_s() < started + _LONGEST_WAIT_S and runtime.eventQuery(behind.ptr) == _PENDING:
            clock.sleep(0.001)
        waited_s = clock.now_s() - started
    finally:
        hold.release()
    context.stream.synchronize()
    return HoldReading(serialised, holds, releases, _TIMEOUT_S, waited_s if hold.timed_out else None)


def try_timer(context: TimingContext) -> Calibration | None:
    """Measured afresh, since the context's own figures may date from a GPU that was still at its idle clocks."""
    leave_idle_clocks(context)
    return calibrate(context.hold, context.spin, context.cycles) or context.calibration


def try_spins(context: TimingContext) -> list[SpinReading]:
    elapsed = cupy.zeros(1, np.uint64)
    found = []
    for asked_ns in SPINS_NS:
        timer = _timer(context, Call(context.spin, (asked_ns, elapsed)), "warm")
        pairs = [(timer.sample(1)[0], int(elapsed.get()[0])) for _ in range(_REPEATS)]
        found.append(SpinReading(median(true for _, true in pairs), median(read - true for read, true in pairs)))
    return found


def try_flush(context: TimingContext) -> CacheReading:
    """Times one small buffer's loads in turns: warm, after the flush, and after a far larger sweep."""
    attributes = cupy.cuda.Device().attributes
    l2_bytes = attributes["L2CacheSize"]
    # An odd number of lines between loads spreads them over the cache's sets.
    stride = (l2_bytes // _CHASED_L2_SHARE // _HOPS // _LINE_BYTES | 1) * _LINE_BYTES // 4
    kernel = cupy.RawKernel(_CHASE, "gpuperf_chase")
    args = (cupy.zeros(stride * _HOPS, np.uint32), np.uint32(stride), np.uint32(_HOPS))
    chase = Call(lambda: kernel((1,), (1,), args, stream=context.stream))
    warm, cold = _timer(context, chase, "warm"), _timer(context, chase, "cold")

    words = _SWEEP_L2_MULTIPLE * l2_bytes // 16
    swept, sink = cupy.empty(16 * words, np.uint8), cupy.empty(1, np.uint32)
    grid = (8 * attributes["MultiProcessorCount"],)

    def after_sweep() -> float:
        driver.reset_persisting_l2()
        support_kernel("flush")(grid, (256,), (swept, np.uint64(words), sink), stream=context.stream)
        context.stream.synchronize()
        return cold.sample(1)[0]

    turns = [(after_sweep(), warm.sample(1)[0], cold.sample(1)[0]) for _ in range(_REPEATS)]
    coldest_ns, warm_ns, flushed_ns = map(median, zip(*turns, strict=True))
    return CacheReading(warm_ns, flushed_ns, coldest_ns)


def keep_busy(context: TimingContext) -> None:
    """Waits for the last such moment of work, and starts another."""
    context.stream.synchronize()
    context.spin(_BUSY_NS)


def leave_idle_clocks(context: TimingContext) -> None:
    deadline = clock.now_s() + _RAMP_S
    while clock.now_s() < deadline:
        keep_busy(context)
    context.stream.synchronize()


def has_watchdog(ordinal: int) -> bool:
    return bool(cupy.cuda.Device(ordinal).attributes.get("KernelExecTimeout"))


def _timer(context: TimingContext, call: Call, cache: str) -> EventTimer:
    call.prepare()
    call()
    runtime.deviceSynchronize()
    return EventTimer(context, call, TimerOptions(cache=cache, load="sustained"))
