"""Kernels of known length, and a timer that owes nothing to the plugin."""

import ctypes

import cupy
import numpy as np
import pytest
from cupy.cuda import runtime

CAPABILITY = int(cupy.cuda.Device().compute_capability)
PRELUDE = r"""
typedef unsigned long long u64;
__device__ __forceinline__ u64 now() {
  u64 t;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t) :: "memory");
  return t;
}
__device__ __forceinline__ void pause(u64 ns) {
  const u64 began = now();
  while (now() - began < ns) {}
}
"""
_SPIN = cupy.RawKernel(PRELUDE + 'extern "C" __global__ void spin_for(u64 ns) { pause(ns); }', "spin_for")
_HOLD_SOURCE = """
extern "C" __global__ void gpuperf_hold(volatile unsigned* released, unsigned* unused, u64 timeout_ns) {
  const u64 began = now();
  while (!*released && now() - began < timeout_ns) {}
}
"""
_HOLD = cupy.RawKernel(PRELUDE + _HOLD_SOURCE, "gpuperf_hold")


def spin(ns):
    _SPIN((1,), (1,), (np.uint64(ns),))


def lasts(ns, kernels=1):
    """In seconds. A spin overshoots by up to a step of the device's clock, and a kernel takes time to start and end."""
    return pytest.approx(ns * 1e-9, abs=kernels * 3e-6 + ns * 1e-11)


def in_nvbench_order_s(call, launches):
    """Each launch's time as nvbench takes it: overwrite L2, synchronise, hold, one launch between events, release."""
    pinned = cupy.cuda.PinnedMemory(8, runtime.hostAllocMapped)
    released = np.frombuffer(cupy.cuda.PinnedMemoryPointer(pinned, 0), np.uint32, 2)
    junk = cupy.empty(cupy.cuda.Device().attributes["L2CacheSize"], np.uint8)
    start, stop, times_s = cupy.cuda.Event(), cupy.cuda.Event(), []
    with cupy.cuda.Stream() as stream:
        call()
        for _ in range(launches):
            junk.data.memset_async(0, junk.size, stream)
            stream.synchronize()
            released[0] = 0
            _HOLD((1,), (1,), (np.uint64(pinned.ptr), np.uint64(pinned.ptr + 4), np.uint64(5e8)))
            start.record()
            call()
            stop.record()
            released[0] = 1
            stream.synchronize()
            times_s.append(1e-3 * cupy.cuda.get_elapsed_time(start, stop))
    return np.array(times_s)


def driver(name, *args):
    status = getattr(ctypes.CDLL("libcuda.so.1"), name)(*args)
    assert status == 0, f"the test's own {name} answered {status}"


def figure(text):
    """The outer test shows these lines at the end of the run."""
    print(f"\nfigure: {text}")
