"""The kernels of support.cu that go around a timed launch: the hold, the flush and the spins."""

from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

import cupy
import numpy as np

from pytest_gpuperf.kernels.cuda import driver

_RELEASE, _TIMED_OUT = 0, 1
_TIMEOUT_S = 0.025  # ample for queueing kernels of our own, and all that a profiler makes us wait

L2_MULTIPLE = 2  # replacement is not strictly least-recently-used, so one cache's worth leaves some lines behind
BLOCK = 256
BLOCKS_PER_SM = 8
_WORD_BYTES = 16


@cache
def _module() -> Any:
    return cupy.RawModule(code=resources.files(__package__).joinpath("support.cu").read_text(encoding="utf-8"))


def support_kernel(name: str) -> Any:
    """The kernel, compiled for the current device."""
    return _module().get_function(f"gpuperf_{name}").kernel


class Hold:
    """Holds a stream while the host queues work on it, so that no launch waits for Python."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._kernel = support_kernel("hold")
        self._start, self._stop = cupy.cuda.Event(), cupy.cuda.Event()
        self._memory = cupy.cuda.PinnedMemory(8, cupy.cuda.runtime.hostAllocMapped)
        self._flags = np.frombuffer(cupy.cuda.PinnedMemoryPointer(self._memory, 0), np.uint32, 2)
        # With unified addressing, mapped memory has the same address on the device.
        self._addresses = (np.uint64(self._memory.ptr), np.uint64(self._memory.ptr + 4))
        # A kernel's first launch loads it, which may synchronise: get that over with while nothing is held.
        self.release()
        self._launch(0)
        stream.synchronize()

    def engage(self, timeout_s: float) -> None:
        """Hold the stream, which must be idle. The caller releases it in a `finally`."""
        self._flags[:] = 0
        self._launch(timeout_s)

    def release(self) -> None:
        self._flags[_RELEASE] = 1

    def time_ns(self, queue: Callable[[], object], timeout_s: float = _TIMEOUT_S, times: int = 1) -> float | None:
        """Time what is queued, between two events behind the hold. None if the hold did not last."""
        try:
            self.engage(timeout_s)
            self._start.record(self._stream)
            for _ in range(times):
                queue()
            self._stop.record(self._stream)
        finally:
            self.release()
        self._stream.synchronize()
        return None if self.timed_out else 1e6 * cupy.cuda.runtime.eventElapsedTime(self._start.ptr, self._stop.ptr)

    @property
    def timed_out(self) -> bool:
        return bool(self._flags[_TIMED_OUT])

    def _launch(self, timeout_s: float) -> None:
        self._kernel((1,), (1,), (*self._addresses, np.uint64(timeout_s * 1e9)), stream=self._stream)


class L2Flush:
    """Cools the L2 cache between launches."""

    def __init__(self, stream: Any) -> None:
        attributes = cupy.cuda.Device().attributes
        words = L2_MULTIPLE * attributes["L2CacheSize"] // _WORD_BYTES
        self.size = size = (words + 1) * _WORD_BYTES
        self._stream = stream
        self._kernel = support_kernel("flush")
        self._grid = (attributes["MultiProcessorCount"] * BLOCKS_PER_SM,)
        # Outside CuPy's pool, whose figures and limits are the user's.
        buffer = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
        buffer.memset_async(0, size, stream)
        self._args = (buffer, np.uint64(words), buffer + words * _WORD_BYTES)
        self()

    def __call__(self) -> None:
        """The stream must be idle, since the reset of persisting lines, which survive a flush, acts at once."""
        driver.reset_persisting_l2()
        self.queue_pass()
        self._stream.synchronize()

    def queue_pass(self) -> None:
        self._kernel(self._grid, (BLOCK,), self._args, stream=self._stream)


class Spin:
    """Launches a kernel of known length: `spin` counts nanoseconds, and `cycles` the cycles of the SM's clock."""

    def __init__(self, stream: Any, kernel: str) -> None:
        self._kernel, self._stream = support_kernel(kernel), stream
        self(0)
        stream.synchronize()

    def __call__(self, length: int, elapsed: Any = None) -> None:
        self._kernel((1,), (1,), (np.uint64(length), elapsed), stream=self._stream)
