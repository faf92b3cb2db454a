"""The device memory that one call uses, from CuPy's pool and from PyTorch's allocator when that is in use."""

import gc
from itertools import pairwise
from typing import Any

import cupy

from pytest_gpuperf.backends import Call
from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.cuda import devices
from pytest_gpuperf.kernels.cuda.timeline import launch_unheld
from pytest_gpuperf.records.footprint import Footprint

LEAK_LAUNCHES = 3  # a cache that is still filling stops growing; a leak grows at every one of these


class _PoolWatch(cupy.cuda.MemoryHook):  # type: ignore[misc]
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


def memory_use(call: Call) -> Footprint:
    """Measure the memory of one launch. The call must hold the result of an earlier one."""
    if not _is_visible(call):
        return Footprint()
    launch_unheld(call, 1)  # PyTorch frees cuBLAS's workspace with the timer's graph, and this makes it again
    torch, before = frameworks.active_torch(), _in_use()
    call.result = None
    if call.setup:
        call.prepare()
        devices.synchronize(devices.other_devices())
    if torch:
        torch.cuda.reset_peak_memory_stats()
        start = torch.cuda.memory_stats()
    with _PoolWatch() as pool:
        call()
    devices.synchronize(devices.other_devices())
    peak, allocations = pool.peak, pool.allocations
    if torch:
        end = torch.cuda.memory_stats()
        peak += end["allocated_bytes.all.peak"] - start["allocated_bytes.all.current"]
        allocations += end["allocation.all.allocated"] - start["allocation.all.allocated"]
    return Footprint(peak_bytes=peak, allocations=allocations, leaked_bytes=_leak(call) if _in_use() > before else 0)


def _is_visible(call: Call) -> bool:
    """Say whether the call's memory comes from allocators that count it. Any other would read as none."""
    if torch := frameworks.active_torch():
        try:
            torch.cuda.reset_peak_memory_stats()
        except RuntimeError:  # a pluggable allocator, such as RMM's
            return False
    if frameworks.futures(call.result) or type(call.result).__module__.startswith("numba"):
        return False
    return isinstance(_current_pool(), cupy.cuda.MemoryPool)


def _current_pool() -> Any:
    return getattr(cupy.cuda.get_allocator(), "__self__", None)


def _leak(call: Call) -> int:
    """Arrays in a reference cycle are no leak, so the collector runs first. It is slow, and hence runs only here."""
    levels = []
    for _ in range(LEAK_LAUNCHES + 1):
        launch_unheld(call, 1)
        gc.collect()
        levels.append(_in_use())
    return max(0, min(after - before for before, after in pairwise(levels)))


def _in_use() -> int:
    torch = frameworks.active_torch()
    return int(_current_pool().used_bytes() + (torch.cuda.memory_allocated() if torch else 0))
