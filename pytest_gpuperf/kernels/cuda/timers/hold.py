"""Holds a stream while the host queues work on it, so that no launch waits for Python."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from pytest_gpuperf.kernels.cuda.support import support_kernel

_RELEASE, _TIMED_OUT = 0, 1
_TIMEOUT_S = 0.025  # ample for queueing kernels of our own, and all that a profiler makes us wait


class Hold:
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
