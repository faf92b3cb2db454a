"""A plugin with the fixtures for the checks that run inside a process on the stand-in."""

import ctypes
from contextlib import contextmanager

import cupy as cp
import numpy as np
import pytest

from standin import gpu

SOURCE = r"""
extern "C" {
__global__ void gpuperf_hold(const volatile unsigned* release, volatile unsigned* timed_out, unsigned long long ns) {}
__global__ void gpuperf_flush(const uint4* buffer, unsigned long long count, unsigned* sink) {}
__global__ void gpuperf_spin(unsigned long long ns, unsigned long long* elapsed_ns) {}
__global__ void spin_for(unsigned long long ns) {}
__global__ void work() {}
__global__ void loaded_late() {}
__global__ void __launch_bounds__(128) hungry(float* x, int n, double scale) {
    __shared__ float shared[100];
    volatile float local[64];
    for (int i = 0; i < n; i++) local[i] = x[i];
    shared[threadIdx.x] = local[n / 2] * scale;
    __syncthreads();
    x[0] = shared[n];
}
}
"""
MINUTE_NS = 60 * 10**9


class Rig:
    """A non-blocking stream, with what it takes to hold it and to time work on it."""

    def __init__(self):
        self.module = cp.RawModule(code=SOURCE)
        self.stream = cp.cuda.Stream(non_blocking=True)
        self.pinned = cp.cuda.PinnedMemory(8, cp.cuda.runtime.hostAllocMapped)
        self.flags = (ctypes.c_uint * 2).from_address(self.pinned.ptr)
        self.buffer = cp.empty(cp.cuda.Device().attributes["L2CacheSize"], "b")

    def launch(self, name="work", *arguments, stream=None):
        with stream or cp.cuda.get_current_stream():
            self.module.get_function(name)((1,), (1,), tuple(map(np.uint64, arguments)))

    def flush(self, share=1):
        self.launch("gpuperf_flush", self.buffer.data.ptr, self.buffer.size * share // 16, 0)

    @contextmanager
    def held(self, timeout_ns=MINUTE_NS, stream=None):
        self.flags[:] = [0, 0]
        self.launch("gpuperf_hold", self.pinned.ptr, self.pinned.ptr + 4, timeout_ns, stream=stream)
        try:
            yield
        finally:
            self.flags[0] = 1
            cp.cuda.Device().synchronize()

    @property
    def timed_out(self):
        return bool(self.flags[1])

    @staticmethod
    def record(stream=None):
        event = cp.cuda.Event()
        event.record(stream)
        return event

    @staticmethod
    def between(start, stop):
        return round(cp.cuda.get_elapsed_time(start, stop) * 1e6)

    def time(self, action=None):
        with self.held():
            start = self.record()
            (action or self.launch)()
            stop = self.record()
        return self.between(start, stop)


@pytest.fixture
def rig():
    gpu.configure(
        kernels={"work": 32_000},
        devices=[{"speed": 1, "sm_clock_mhz": 1980, "power_cap_after_ns": 0}],
        launch_delay_ns=0,
        event_floor_ns=0,
        timer_step_ns=32,
        queue_depth=1024,
        serialize_launches=False,
        persisting_l2=False,
    )
    rig = Rig()
    with rig.stream:
        yield rig


@pytest.fixture
def driver():
    return ctypes.CDLL("libcuda.so.1")
