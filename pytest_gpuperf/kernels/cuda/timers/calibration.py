"""What the event timer reads when there is nothing, or next to nothing, to time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.kernels.cuda.support import support_kernel
from pytest_gpuperf.kernels.cuda.timers.hold import Hold

_READINGS = 32
_MOST_TIMEOUTS = 3
_SPAN_CYCLES = 30_000  # several of the coarsest steps known, at any clock
_LENGTHS = 64  # with so many, chance passes neither of the shares below
COARSE_STEPS_NS = (2048, 1024)
_JITTER_NS = 192  # how far beside their grid the readings of an RTX A4000 lie
_ON_GRID_SHARE = 0.85  # of the readings; by chance 40% lie that near a grid, and half of a finer one's
_UNEQUAL_SHARE = 1 / 6  # of pairs of equal launches: a third differ if they start anywhere in the step, else few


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


class Spin:
    """Launches a kernel of known length: `spin` counts nanoseconds, and `cycles` the cycles of the SM's clock."""

    def __init__(self, stream: Any, kernel: str) -> None:
        self._kernel, self._stream = support_kernel(kernel), stream
        self(0)
        stream.synchronize()

    def __call__(self, length: int, elapsed: Any = None) -> None:
        self._kernel((1,), (1,), (np.uint64(length), elapsed), stream=self._stream)


def calibrate(hold: Hold, spin: Spin, cycles: Spin) -> Calibration | None:
    """None where launches cannot be held, as under a profiler."""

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
