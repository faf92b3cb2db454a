"""A kernel that only computes. `make demo` edits one line of a copy of this file."""

import numpy as np
import pytest

cupy = pytest.importorskip("cupy")

SOURCE = """// Lets go of a mass on a spring at each start, and says where it is after that many steps.
extern "C" __global__ void springs(const float* start, float* end, int n, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float position = start[i], speed = 0;
#pragma unroll 4
  for (int step = 0; step < steps; ++step) {
    speed -= 0.01f * position;
    position += 0.01f * speed;
  }
  end[i] = position;
}
"""
springs = cupy.RawKernel(SOURCE, "springs")
BLOCK = 256


def test_springs(gpu_bench):
    xp = gpu_bench.xp
    n, steps = 1_000_003, 1000
    start = np.random.default_rng(0).random(n, dtype=np.float32)
    end = xp.empty(n, np.float32)

    gpu_bench.kernel(
        springs,
        grid=(n + BLOCK - 1) // BLOCK,
        block=BLOCK,
        args=(xp.asarray(start), end, np.int32(n), np.int32(steps)),
        flops=4 * n * steps,
    )

    np.testing.assert_allclose(gpu_bench.to_host(end), start * np.cos(0.01 * steps), atol=0.01)
