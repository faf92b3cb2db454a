import numpy as np
import pytest

pytestmark = pytest.mark.gpuperf(group="raw")

TINY = """
extern "C" __global__ void bump(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] + 1.0f;
}
"""
SCALE = """
extern "C" __global__ void scale(const float* x, float* y, int side) {
  const int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;
  const int i = %s;
  y[i] = 2.0f * x[i];
}
"""
SAXPY = """
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
"""
REVERSE = """
extern "C" __global__ void reverse_rows(const float* x, float* y, int width) {
  extern __shared__ float row[];
  const size_t start = (size_t)blockIdx.x * width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) row[i] = x[start + i];
  __syncthreads();
  for (int i = threadIdx.x; i < width; i += blockDim.x) y[start + i] = row[width - 1 - i];
}
"""
COOPERATIVE = """
#include <cooperative_groups.h>
extern "C" __global__ void two_pass(const float* x, float* tmp, float* y, int n) {
  const int first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
  for (int i = first; i < n; i += step) tmp[i] = 2.0f * x[i];
  cooperative_groups::this_grid().sync();
  for (int i = first; i < n; i += step) y[i] = tmp[n - 1 - i];
}
"""
FMA = """
extern "C" __global__ void fma_chain(const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float m = 0.5f + 0.49f * x[i];
  float a = m, b = m + 1, c = m + 2, d = m + 3;
#pragma unroll 20
  for (int k = 0; k < %d; ++k) {
    a = fmaf(a, m, 0.1f); b = fmaf(b, m, 0.2f); c = fmaf(c, m, 0.3f); d = fmaf(d, m, 0.4f);
  }
  y[i] = a + b + c + d;
}
"""


def random(*shape):
    return np.random.default_rng(0).random(shape, dtype=np.float32)


@pytest.mark.parametrize(
    "how", ["events", pytest.param("graph", marks=pytest.mark.gpuperf(timer="graph", cache="warm"))]
)
def test_tiny(gpu_bench, cupy, how):
    xp, n = gpu_bench.xp, 1024
    y = xp.empty(n, np.float32)
    gpu_bench.kernel(cupy.RawKernel(TINY, "bump"), n // 256, 256, (xp.asarray(random(n)), y, np.int32(n)))
    np.testing.assert_allclose(gpu_bench.to_host(y), random(n) + 1)


def test_memory_bound(gpu_bench, cupy, slow):
    xp, side = gpu_bench.xp, 4096
    kernel = cupy.RawKernel(SCALE % ("col * side + row" if slow else "row * side + col"), "scale")
    x, y = random(side, side), xp.empty((side, side), np.float32)
    gpu_bench.kernel(kernel, (side // 256, side), 256, (xp.asarray(x), y, np.int32(side)), bytes=2 * x.nbytes)
    assert np.array_equal(gpu_bench.to_host(y), 2 * x)


def test_in_place(gpu_bench, cupy, slow):
    xp, n, a = gpu_bench.xp, 1 << 23, np.float32(2.5)
    block = 64 if slow else 256
    x, y = random(2, n)
    initial, result = xp.asarray(y), xp.empty(n, np.float32)
    gpu_bench.kernel(
        cupy.RawKernel(SAXPY, "saxpy"),
        n // block,
        block,
        (a, xp.asarray(x), result, np.int32(n)),
        setup=lambda: xp.copyto(result, initial),
        bytes=12 * n,
    )
    np.testing.assert_allclose(gpu_bench.to_host(result)[:4096], (a * x + y)[:4096], rtol=1e-5)


def test_dynamic_shared(gpu_bench, cupy):
    """64 KiB for each block, which needs the opt-in."""
    xp, rows, width = gpu_bench.xp, 792, 16384
    kernel = cupy.RawKernel(REVERSE, "reverse_rows")
    if xp is cupy:
        kernel.max_dynamic_shared_size_bytes = 4 * width
    x, y = random(rows, width), xp.empty((rows, width), np.float32)
    gpu_bench.kernel(kernel, rows, 512, (xp.asarray(x), y, np.int32(width)), shared_mem=4 * width, bytes=2 * x.nbytes)
    assert np.array_equal(gpu_bench.to_host(y), x[:, ::-1])


def test_cooperative(gpu_bench, cupy):
    xp, n = gpu_bench.xp, 1 << 22
    kernel = cupy.RawKernel(COOPERATIVE, "two_pass", enable_cooperative_groups=True)
    x, tmp, y = random(n), xp.empty(n, np.float32), xp.empty(n, np.float32)
    gpu_bench.kernel(kernel, 264, 512, (xp.asarray(x), tmp, y, np.int32(n)))
    assert np.array_equal(gpu_bench.to_host(y), 2 * x[::-1])


def fma_case(name, extra, **settings):
    return pytest.param(extra, id=name, marks=[pytest.mark.gpuperf(**settings)] if settings else [])


@pytest.mark.parametrize(
    "extra_percent",
    [
        fma_case("plus0-at-0.5", 0, threshold="0.5%"),
        fma_case("plus1-at-0.5", 1, threshold="0.5%"),
        fma_case("plus2-at-1", 2, threshold="1%"),
        fma_case("plus2-at-default", 2),
        fma_case("plus5-at-default", 5),
    ],
)
def test_compute_bound(gpu_bench, cupy, slow, extra_percent):
    xp, blocks = gpu_bench.xp, 132 * 8
    iterations = 10_000 + (100 * extra_percent if slow else 0)
    n = blocks * 256
    args = (xp.asarray(random(n)), xp.empty(n, np.float32))
    gpu_bench.kernel(cupy.RawKernel(FMA % iterations, "fma_chain"), blocks, 256, args, flops=8 * 10_000 * n)
