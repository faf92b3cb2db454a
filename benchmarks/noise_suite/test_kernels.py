"""Kernels of many kinds, each also with 1% and 5% more work. Many processes of it show noise and slowdowns."""

import functools

import cupy
import numpy as np
import pytest

SOURCE = r"""
extern "C" __global__ void fma_loop(float* x, int turns) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float a = x[i], b = a * 0.5f, c = a + 1, d = a - 1;
    for (int k = 0; k < turns; ++k) {
        a = a * 0.999f + 0.1f; b = b * 0.998f + 0.2f; c = c * 0.997f + 0.3f; d = d * 0.996f + 0.4f;
    }
    if (a + b + c + d == -1.f) x[i] = a;
}
extern "C" __global__ void copy4(const float4* x, float4* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i];
}
extern "C" __global__ void gather(const float* x, const int* at, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[at[i]];
}
extern "C" __global__ void histogram(const int* at, int* bins, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(bins + (at[i] & 1023), 1);
}
extern "C" __global__ void stencil(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x + 4096;
    if (i < n) y[i] = 0.2f * (x[i] + x[i - 1] + x[i + 1] + x[i - 4096] + x[i + 4096]);
}
extern "C" __global__ void chase(const int* at, int* out, int steps) {
    int i = 0;
    for (int k = 0; k < steps; ++k) i = at[(i + k) & 0xffffff];
    *out = i;
}
"""
pytestmark = pytest.mark.parametrize("work", [100, 101, 105])
N = 1 << 27


@functools.cache
def kernel(name):
    return cupy.RawKernel(SOURCE, name)


@functools.cache
def data():
    rng = cupy.random.default_rng(0)
    return rng.random(N, dtype="f"), cupy.empty(N, "f"), rng.integers(0, 1 << 24, 1 << 25, dtype="i")


def spread(gpu_bench, name, n, *args):
    gpu_bench.kernel(kernel(name), ((n + 255) // 256,), (256,), (*args, np.int32(n)))


@pytest.mark.parametrize("turns", [100, 1000, 10000])
def test_fma(gpu_bench, turns, work):
    gpu_bench.kernel(kernel("fma_loop"), (132 * 8,), (256,), (data()[0], np.int32(turns * work // 100)))


@pytest.mark.parametrize("megabytes", [1, 16, 400])
def test_copy(gpu_bench, megabytes, work):
    spread(gpu_bench, "copy4", megabytes * 625 * work, *data()[:2])


def test_gather(gpu_bench, work):
    x, y, at = data()
    spread(gpu_bench, "gather", 100_000 * work, x, at, y)


def test_histogram(gpu_bench, work):
    spread(gpu_bench, "histogram", 20_000 * work, data()[2], cupy.zeros(1024, "i"))


def test_stencil(gpu_bench, work):
    spread(gpu_bench, "stencil", 200_000 * work, *data()[:2])


def test_chase(gpu_bench, work):
    gpu_bench.kernel(kernel("chase"), (1,), (1,), (data()[2], cupy.zeros(1, "i"), np.int32(2 * work)))


def test_chain_of_20(gpu_bench, work):
    x, fma = data()[0], kernel("fma_loop")
    gpu_bench(lambda: [fma((132,), (256,), (x, np.int32(4 * work))) for _ in range(20)])


@pytest.mark.parametrize("side", [1024, 8192])
def test_matmul_fp16(gpu_bench, side, work):
    k = 64 * work
    a = (data()[0][: side * k] - 0.5).astype("e").reshape(side, k)
    b = (data()[0][-side * k :] - 0.5).astype("e").reshape(k, side)
    gpu_bench(cupy.matmul, a, b, out=cupy.empty((side, side), "e"))


def test_cumsum(gpu_bench, work):
    gpu_bench(cupy.cumsum, data()[0][: 100_000 * work])
