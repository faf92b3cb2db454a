"""Every Warp kernel of a module, compiled ahead of time with no GPU."""

import pytest

wp = pytest.importorskip("warp")
pytestmark = pytest.mark.gpuperf(backend="compile")


@wp.kernel
def decay(x: wp.array(dtype=float)):
    i = wp.tid()
    x[i] = x[i] * 0.9


def test_module(gpu_bench, tmp_path):
    wp.init()
    wp.compile_aot_module(decay.module, arch=90, module_dir=tmp_path, use_ptx=False)

    gpu_bench.binary(tmp_path)
