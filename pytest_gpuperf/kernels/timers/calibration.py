"""What the event timer reads when there is nothing, or next to nothing, to time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from pytest_gpuperf.kernels.support import support_kernel
from pytest_gpuperf.kernels.timers.hold import Hold

_READINGS = 32
_MOST_TIMEOUTS = 3
_TIMEOUT_S = 0.025
_STEP_SPAN_NS = 8400  # several of the coarsest steps known, which are 1,024 ns


@dataclass(frozen=True)
class Calibration:
    empty_ns: float
    """A pair of events with nothing between them."""
    floor_ns: float
    """A pair around a kernel that returns at once: what events add to any kernel's time."""
    step_ns: int | None
    """The smallest difference between two readings."""


class Spin:
    """Launches a kernel of known length."""

    def __init__(self, stream: Any) -> None:
        self._kernel, self._stream = support_kernel("spin"), stream
        self(0)
        stream.synchronize()

    def __call__(self, duration_ns: int, elapsed: Any = None) -> None:
        self._kernel((1,), (1,), (np.uint64(duration_ns), elapsed), stream=self._stream)


def calibrate(stream: Any, hold: Hold, spin: Spin) -> Calibration | None:
    """None where launches cannot be held, as under a profiler."""
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()

    def readings(launch: Callable[[int], None]) -> list[float]:
        found: list[float] = []
        for index in range(_READINGS):
            try:
                hold.engage(_TIMEOUT_S)
                start.record(stream)
                launch(index)
                stop.record(stream)
            finally:
                hold.release()
            stream.synchronize()
            if not hold.timed_out:
                found.append(1e6 * runtime.eventElapsedTime(start.ptr, stop.ptr))
            elif index - len(found) >= _MOST_TIMEOUTS:
                break
        return found

    if not (empty := readings(lambda index: None)) or not (floor := readings(lambda index: spin(0))):
        return None
    # Lengths that crowd together near zero and then spread out show a fine step as well as a coarse one.
    varied = readings(lambda index: spin(_STEP_SPAN_NS * index**2 // _READINGS**2))
    gaps = np.diff(np.unique(np.rint([*floor, *varied])))
    return Calibration(_level(empty), _level(floor), int(gaps[gaps > 1].min()) if (gaps > 1).any() else None)


def _level(readings: list[float]) -> float:
    """The mean of the middle half, which unlike a median can fall between two timer steps."""
    return float(np.mean(sorted(readings)[len(readings) // 4 : len(readings) - len(readings) // 4]))
