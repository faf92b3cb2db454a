"""What timing needs on one device, made and calibrated once for each process."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import cupy
import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf import clock
from pytest_gpuperf.kernels import nvtx
from pytest_gpuperf.kernels.cuda.timers.equipment import Hold, L2Flush, Spin
from pytest_gpuperf.kernels.cuda.timers.rest import Bursts, Clock

_READINGS = 32
_MOST_TIMEOUTS = 3
_SPAN_CYCLES = 30_000  # several of the coarsest steps known, at any clock
_LENGTHS = 64  # with so many, chance passes neither of the shares below
COARSE_STEPS_NS = (2048, 1024)
_JITTER_NS = 192  # how far beside their grid the readings of an RTX A4000 lie
_ON_GRID_SHARE = 0.85  # of the readings; by chance 40% lie that near a grid, and half of a finer one's
_UNEQUAL_SHARE = 1 / 6  # of pairs of equal launches: a third differ if they start anywhere in the step, else few

_CLOCK_CYCLES = 500_000  # 250 us or more, so a device timer that steps by 1 us gives the clock to 0.4%


@dataclass(frozen=True)
class Calibration:
    empty_ns: float
    """A pair of events with nothing between them."""
    floor_ns: float
    """A pair around a kernel that returns at once: what events add to any kernel's time."""
    step_ns: int | None
    """The grid near which the readings lie, or else the smallest difference between two of them."""
    dithered: bool
    """Whether the step is coarse and launches start anywhere within it, so that together they resolve less."""


def calibrate(hold: Hold, spin: Spin, cycles: Spin) -> Calibration | None:
    """Find what events read with nothing, or next to nothing, to time. None where launches cannot be held."""

    def readings(launch: Callable[[int], None], count: int = _READINGS) -> list[float]:
        found: list[float] = []
        for index in range(count):
            if (time_ns := hold.time_ns(partial(launch, index))) is not None:
                found.append(time_ns)
            elif index - len(found) >= _MOST_TIMEOUTS:
                break
        return found

    if not (empty := readings(lambda index: None)) or not (floor := readings(lambda index: spin(0))):
        return None
    lengths = np.random.default_rng(0).integers(_SPAN_CYCLES, size=_LENGTHS)  # even ones could keep time with the grid
    first, second = (np.array(readings(lambda index: cycles(lengths[index]), _LENGTHS)) for _ in range(2))
    step_ns, dithered = _step_ns(np.concatenate([first, second])), False
    if step_ns in COARSE_STEPS_NS and len(first) == len(second):
        dithered = bool(np.mean(np.abs(first - second) > step_ns / 2) > _UNEQUAL_SHARE)
    return Calibration(_level(empty), _level(floor), step_ns, dithered)


def _step_ns(readings: NDArray[np.float64]) -> int | None:
    """Find the step from readings of varied length. One benchmark's could all lie near a grid by chance."""
    gaps = np.diff(np.unique(np.rint(readings)))
    if not (gaps > 1).any():
        return None
    smallest_ns = int(gaps[gaps > 1].min())
    for grid_ns in COARSE_STEPS_NS:
        offsets = readings - grid_ns * np.rint(readings / grid_ns)
        if np.mean(np.abs(offsets) <= _JITTER_NS) >= _ON_GRID_SHARE:
            return max(grid_ns, smallest_ns)
    return smallest_ns


def _level(readings: list[float]) -> float:
    """The mean of the middle half, which unlike a median can fall between two timer steps."""
    return float(np.mean(sorted(readings)[len(readings) // 4 : len(readings) - len(readings) // 4]))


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
