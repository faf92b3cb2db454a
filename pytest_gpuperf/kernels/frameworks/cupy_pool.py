"""Counts what a call takes from CuPy's memory pool."""

from typing import Any

import cupy


class PoolWatch(cupy.cuda.MemoryHook):  # type: ignore[misc]
    name = "gpuperf"

    def __init__(self) -> None:
        self.allocations = self.peak = self._held = 0
        self._sizes: dict[int, int] = {}

    def malloc_postprocess(self, *, mem_ptr: int, mem_size: int, **_: Any) -> None:
        if mem_ptr:
            self._sizes[mem_ptr] = mem_size
            self.allocations += 1
            self._held += mem_size
            self.peak = max(self.peak, self._held)

    def free_postprocess(self, *, mem_ptr: int, **_: Any) -> None:
        self._held -= self._sizes.pop(mem_ptr, 0)
