"""A CuTe DSL kernel, compiled for a tensor that does not exist, with no GPU."""

import pytest

cutlass = pytest.importorskip("cutlass")
cute = pytest.importorskip("cutlass.cute")
pytestmark = pytest.mark.gpuperf(backend="compile")


@cute.kernel
def decay(x: cute.Tensor):
    i = cute.arch.block_idx()[0] * 256 + cute.arch.thread_idx()[0]
    x[i] = x[i] * 0.9


@cute.jit
def launch(x: cute.Tensor):
    decay(x).launch(grid=(cute.size(x) // 256, 1, 1), block=(256, 1, 1))


def test_decay(gpu_bench, tmp_path):
    x = cute.runtime.make_fake_compact_tensor(cutlass.Float32, (4096,))
    cute.compile(launch, x, options=f"--gpu-arch sm_90a --keep-cubin --dump-dir {tmp_path}")

    gpu_bench.binary(tmp_path)
