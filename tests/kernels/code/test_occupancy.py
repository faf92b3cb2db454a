import importlib.util
import itertools
import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_gpuperf.kernels.code.occupancy import ARCHITECTURES, occupancy
from standin.build import toolkit

# The limits come from CCCL and the arithmetic from cuda_occupancy.h, so nothing here depends on our table.
REFERENCE = r"""
#include <cstdio>
#include <cuda/__device/arch_traits.h>
#include <cuda_occupancy.h>

// CCCL words its errors with this, which would otherwise need the CUDA runtime.
const char* cudaGetErrorString(cudaError_t) { return ""; }

int main() {
  int arch, registers, fixed, dynamic, threads;
  while (scanf("%d %d %d %d %d", &arch, &registers, &fixed, &dynamic, &threads) == 5) {
    const auto traits = cuda::arch_traits_for(cuda::arch_id(arch == 101 ? 110 : arch));
    cudaOccDeviceProp device;
    device.computeMajor = arch / 10;
    device.computeMinor = arch % 10;
    device.numSms = 1;
    device.warpSize = traits.warp_size;
    device.maxThreadsPerBlock = traits.max_threads_per_block;
    device.maxThreadsPerMultiprocessor = traits.max_threads_per_multiprocessor;
    device.regsPerBlock = traits.max_registers_per_block;
    device.regsPerMultiprocessor = traits.max_registers_per_multiprocessor;
    device.sharedMemPerBlock = traits.max_shared_memory_per_block;
    device.sharedMemPerBlockOptin = traits.max_shared_memory_per_block_optin;
    device.sharedMemPerMultiprocessor = traits.max_shared_memory_per_multiprocessor;
    device.reservedSharedMemPerBlock = traits.reserved_shared_memory_per_block;

    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = traits.max_threads_per_block;
    kernel.numRegs = registers;
    kernel.sharedSizeBytes = fixed;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel.maxDynamicSharedSizeBytes = dynamic;
    kernel.numBlockBarriers = 1;

    cudaOccDeviceState state;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, dynamic)) return 1;
    const int warps = result.activeBlocksPerMultiprocessor * ((threads + 31) / 32);
    printf("%d %d %u\n", warps, traits.max_threads_per_multiprocessor / 32, result.limitingFactors);
  }
}
"""
FACTORS = {"block size": 1, "registers": 2, "shared memory": 4, "blocks": 8}
KIB = 1024


def cccl():
    return Path(importlib.util.find_spec("cupy").origin).parent / "_core/include/cupy/_cccl/libcudacxx"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    if shutil.which("g++") is None:
        pytest.skip("comparing with cuda_occupancy.h needs g++")
    if importlib.util.find_spec("cupy") is None or toolkit() is None:
        pytest.skip("comparing with cuda_occupancy.h needs the dev extra")
    program = tmp_path_factory.mktemp("occupancy") / "reference"
    includes = f"-I{cccl()}", f"-I{toolkit() / 'include'}"
    command = ["g++", "-std=c++17", *includes, "-xc++", "-", "-o", program]
    subprocess.run(command, input=REFERENCE, text=True, check=True)
    return program


def sweep():
    """Every value along each axis, and a coarser grid across all three."""
    yield from itertools.product(range(256), [0], [0], [32, 96, 256, 1024])
    yield from itertools.product([16, 72], [0], [0], range(1, 1058))
    edges = [kib * KIB + extra for kib in range(230) for extra in (0, 1)]
    yield from itertools.product([32], [0], [*edges, *range(0, 16 * KIB, 50)], [32, 256])
    yield from itertools.product(
        [24, 33, 64, 80, 129, 255], [0, 4224, 48 * KIB], [0, 1000, 20_000, 60_000, 150_000], range(32, 1025, 96)
    )


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_it_agrees_with_nvidias_calculator(reference, arch):
    if arch == "sm_107" and "sm_107" not in (cccl() / "cuda/__device/arch_traits.h").read_text():
        pytest.skip("the installed headers are older than sm_107")
    cases = list(sweep())
    questions = "\n".join(" ".join(map(str, (arch.removeprefix("sm_"), *case))) for case in cases)
    answers = subprocess.run([reference], input=questions, capture_output=True, text=True, check=True).stdout
    for case, answer in zip(cases, answers.splitlines(), strict=True):
        warps, most, factors = map(int, answer.split())
        share, limiter = occupancy(arch, *case)
        assert share == warps / most, case
        assert limiter is None if warps == most else FACTORS[limiter] & factors, case


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (("sm_90", 32, 0, 0, 256), (1.0, None)),
        (("sm_90a", 72, 0, 0, 256), (0.375, "registers")),
        (("sm_100f", 32, 48 * KIB, 0, 256), (0.5, "shared memory")),
        (("sm_90", 32, 0, 0, 32), (0.5, "blocks")),
        (("sm_90", 128, 0, 0, 1024), (0.0, "registers")),
    ],
)
def test_the_limiter_is_named(case, expected):
    assert occupancy(*case) == expected


def test_registers_are_not_blamed_where_fewer_would_not_help():
    assert occupancy("sm_86", 64, 0, 0, 1024) == occupancy("sm_86", 16, 0, 0, 1024) == (2 / 3, "block size")


@pytest.mark.parametrize("arch", ["sm_60", "sm_130", "sm_90x", ""])
def test_an_unknown_architecture_has_no_occupancy(arch):
    assert occupancy(arch, 32, 0, 0, 256) is None
