"""A Numba kernel, compiled for given types with no GPU."""

import numpy as np
import pytest

pytest.importorskip("numba_cuda")
cuda = pytest.importorskip("numba.cuda")
core = pytest.importorskip("cuda.core")  # numba-cuda installs it
pytestmark = pytest.mark.gpuperf(backend="compile")


@cuda.jit
def decay(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] *= np.float32(0.9)


def test_decay(gpu_bench):
    ptx, _ = cuda.compile_ptx(decay, "void(float32[::1])", cc=(9, 0), lineinfo=True)
    cubin = core.Program(ptx, "ptx", core.ProgramOptions(arch="sm_90", lineinfo=True)).compile("cubin")

    gpu_bench.binary(cubin.code)
