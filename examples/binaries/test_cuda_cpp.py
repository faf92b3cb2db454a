"""CUDA C++, as nvcc builds it. A real project gives `gpu_bench.binary` the library that its own build makes."""

import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.gpuperf(backend="compile"),
    pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH"),
]


def test_library(gpu_bench, tmp_path):
    source, library = Path(__file__).with_name("decay.cu"), tmp_path / "decay.o"
    subprocess.run(["nvcc", "-c", "-lineinfo", "-arch=sm_90", source, "-o", library], check=True)

    gpu_bench.binary(library)
