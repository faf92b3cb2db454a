"""Time the compile backend on the example kernels, and on one that includes CUB. It needs no GPU.

Run: python benchmarks/compile_time.py
"""

import runpy
import time
from pathlib import Path

import cupy
from tabulate import tabulate

from pytest_gpuperf.kernels.code.nvrtc import compile_kernel, nvrtc_version
from pytest_gpuperf.records.benchmark import Launch

EXAMPLES = Path(__file__).parent.parent / "examples"
ARCHITECTURES = ("sm_75", "sm_90", "sm_120")
WITH_CUB = """
#include <cub/block/block_reduce.cuh>
extern "C" __global__ void cub_sum(float* x) {
  __shared__ cub::BlockReduce<float, 256>::TempStorage storage;
  x[0] = cub::BlockReduce<float, 256>(storage).Sum(x[threadIdx.x]);
}
"""


def example(file: str, name: str) -> object:
    return runpy.run_path(str(EXAMPLES / f"test_{file}.py"))[name]


def milliseconds(source: object, name: str, arch: str) -> float:
    launch = Launch(kernel=name, grid=(1,), block=(256,), shared_mem=0)
    started = time.perf_counter()
    compile_kernel(source, launch, arch)
    return 1e3 * (time.perf_counter() - started)


if __name__ == "__main__":
    kernels = {
        "saxpy": example("saxpy", "saxpy"),
        "block_sums<float>": example("reduction", "module"),
        "transpose": example("transpose", "transpose"),
        "matmul": example("matmul", "matmul"),
        "cub_sum": cupy.RawKernel(WITH_CUB, "cub_sum"),
    }
    rows = [
        [name, *(milliseconds(source, name, arch) for arch in (*ARCHITECTURES, ARCHITECTURES[0]))]
        for name, source in kernels.items()
    ]
    headers = [f"Wall time in ms, NVRTC {nvrtc_version()}", *ARCHITECTURES, "cached"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".1f"))
