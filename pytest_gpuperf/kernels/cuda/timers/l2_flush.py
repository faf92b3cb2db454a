"""Cools the L2 cache between launches."""

from typing import Any

import cupy
import numpy as np

from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.kernels.cuda.support import support_kernel

L2_MULTIPLE = 2  # replacement is not strictly least-recently-used, so one cache's worth leaves some lines behind
BLOCK = 256
BLOCKS_PER_SM = 8
_WORD_BYTES = 16


class L2Flush:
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
