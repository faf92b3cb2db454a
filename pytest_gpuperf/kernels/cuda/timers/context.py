"""What timing needs on one device, made once for each process."""

import ctypes
from functools import cache, cached_property

import cupy
import numpy as np

from pytest_gpuperf import clock
from pytest_gpuperf.kernels import nvtx
from pytest_gpuperf.kernels.cuda.timers.calibration import COARSE_STEPS_NS, Spin, calibrate
from pytest_gpuperf.kernels.cuda.timers.hold import Hold
from pytest_gpuperf.kernels.cuda.timers.l2_flush import L2Flush
from pytest_gpuperf.kernels.cuda.timers.rest import Bursts, Clock

_CLOCK_CYCLES = 500_000  # 250 us or more, so a device timer that steps by 1 us gives the clock to 0.4%


class TimingContext:
    def __init__(self, ordinal: int) -> None:
        # A blocking stream orders itself with the default stream, so work that a library puts there is timed too.
        self.stream = cupy.cuda.Stream(non_blocking=False)
        self.start, self.stop = cupy.cuda.Event(), cupy.cuda.Event()
        self.hold = Hold(self.stream)
        self.spin, self.cycles = Spin(self.stream, "spin"), Spin(self.stream, "cycles")
        self.calibration = calibrate(self.hold, self.spin, self.cycles)
        self.bursts = Bursts(self._pause, clock.now_s)
        self._cycles_ns = cupy.cuda.PinnedMemory(8, cupy.cuda.runtime.hostAllocMapped)
        self.clock = Clock(self._pause, self._clock_mhz, cupy.cuda.Device(ordinal).attributes.get("ClockRate", 0) / 1e3)
        nvtx.name_device(ordinal, f"gpuperf device {ordinal}")
        nvtx.name_stream(self.stream, "gpuperf timing")
        nvtx.name_event(self.start, "gpuperf start")
        nvtx.name_event(self.stop, "gpuperf stop")

    @cached_property
    def flush(self) -> L2Flush:
        return L2Flush(self.stream)

    def elapsed_ns(self) -> float:
        """Read the events. A coarse timer's jitter is rounded away, or its readings would look like a fine one's."""
        elapsed_ns = 1e6 * float(cupy.cuda.runtime.eventElapsedTime(self.start.ptr, self.stop.ptr))
        if self.calibration and (step_ns := self.calibration.step_ns) in COARSE_STEPS_NS:
            return step_ns * round(elapsed_ns / step_ns)
        return elapsed_ns

    def _clock_mhz(self) -> float:
        """Measure the SM's clock on the device. NVML's reading lags."""
        self.cycles(_CLOCK_CYCLES, np.uint64(self._cycles_ns.ptr))
        self.stream.synchronize()
        return 1e3 * _CLOCK_CYCLES / max(ctypes.c_uint64.from_address(self._cycles_ns.ptr).value, 1)

    def _pause(self, duration_s: float) -> None:
        """One spinning thread draws next to no power, and unlike an idle GPU it keeps the clocks up."""
        self.spin(round(duration_s * 1e9))
        self.stream.synchronize()


_context = cache(TimingContext)


def current_context() -> TimingContext:
    return _context(cupy.cuda.runtime.getDevice())
