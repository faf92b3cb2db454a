"""Whose memory is counted."""

from types import SimpleNamespace
from unittest.mock import Mock

import cupy
import numpy as np
import pytest

from pytest_gpuperf.backends import Call
from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.cuda.inspection import memory_use, of_callable

MIB = 1 << 20
UNKNOWN = (None, None, None)


def figures(function, before=lambda: None):
    call = Call(function)
    call()
    before()
    found = memory_use(call)
    return found.peak_bytes, found.allocations, found.leaked_bytes


def allocate():
    return cupy.empty(MIB, "b")


def test_any_of_cupy_s_pools_is_counted():
    kept = []
    assert figures(allocate) == (MIB, 1, 0)
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        assert figures(lambda: kept.append(allocate())) == (MIB, 1, MIB)


def test_an_allocator_that_is_no_pool_is_unknown():
    with cupy.cuda.using_allocator(lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)):
        assert figures(allocate) == UNKNOWN


def test_a_pluggable_allocator_of_torch_is_unknown(monkeypatch):
    refuses = Mock(side_effect=RuntimeError("CUDAPluggableAllocator does not yet support this"))
    cuda = SimpleNamespace(reset_peak_memory_stats=refuses, memory_stats=refuses, memory_allocated=refuses)
    monkeypatch.setattr(frameworks, "active_torch", lambda: SimpleNamespace(cuda=cuda))
    assert figures(allocate) == UNKNOWN


@pytest.mark.parametrize("members", [{"block_until_ready": lambda self: self}, {"__module__": "numba.cuda.cudadrv"}])
def test_the_arrays_of_jax_and_numba_are_unknown(members):
    assert figures(type("Array", (), members)) == UNKNOWN


def test_a_workspace_that_was_freed_after_the_timed_launches_is_not_the_call_s_memory():
    workspace = []

    def product():
        if not workspace:
            workspace.append(cupy.empty(32 * MIB, "b"))
        return allocate()

    assert figures(product, before=workspace.clear) == (MIB, 1, 0)


def test_the_steps_are_the_call_s_own():
    x, host = cupy.empty(MIB, "b"), np.zeros(8, "b")
    call = Call(lambda: (x.get(), cupy.asarray(host))[1], setup=lambda: cupy.cuda.runtime.deviceSynchronize())
    call.prepare()
    call()
    assert [(each.kind, each.read_bytes, each.written_bytes, each.place[:15]) for each in of_callable(call).steps] == [
        ("copy to the host", MIB, 0, "check_memory.py"),
        ("wait", 0, 0, "check_memory.py"),
        ("copy from the host", 0, 8, "check_memory.py"),
    ]
