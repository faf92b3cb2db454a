"""The kernels. Every tool launches the same one in the same way, on whichever stream is current."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import resources
from statistics import median
from typing import Any

import cupy
import numpy as np

from peer_suite import readings
from peer_suite.plan import CASES, FIRST, Case, Job
from peer_suite.readings import Reading

BLOCK = 256
_BLOCKS_PER_SM = 8
_SOURCE = """
// Zeros take less power to move than real data does.
extern "C" __global__ void scramble(unsigned* words, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) words[i] = (i * 2654435761u) ^ (i * 40503u >> 7);
}

extern "C" __global__ void copy_words(const uint4* from, uint4* to, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = from[i];
}

extern "C" __global__ void multiply_add(float* out, float scale, float shift, int rounds) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  float a = i, b = a + 1, c = a + 2, d = a + 3;
#pragma unroll 10
  for (int round = 0; round < rounds; ++round) {
    a = fmaf(a, scale, shift);
    b = fmaf(b, scale, shift);
    c = fmaf(c, scale, shift);
    d = fmaf(d, scale, shift);
  }
  out[i] = a + b + c + d;
}
"""


@dataclass(frozen=True)
class Workload:
    kernel: Any
    grid: tuple[int]
    block: tuple[int]
    args: tuple[Any, ...]
    reported_ns: Any = None
    """Where a spin kernel leaves the time that its last launch really ran."""

    def __call__(self) -> None:
        self.kernel(self.grid, self.block, self.args)

    def synchronised(self) -> None:
        self()
        cupy.cuda.runtime.deviceSynchronize()


@cache
def _kernel(name: str) -> Any:
    support = resources.files("pytest_gpuperf.kernels.cuda.timers").joinpath("support.cu")
    return cupy.RawKernel(support.read_text(encoding="utf-8") if name == "gpuperf_spin" else _SOURCE, name)


def build(case: Case) -> Workload:
    """Compiled, loaded and launched once, so that no tool pays for that."""
    if case.kind == "spin":
        reported = cupy.zeros(1, np.uint64)
        workload = Workload(_kernel("gpuperf_spin"), (1,), (1,), (np.uint64(case.size), reported), reported)
    elif case.kind == "copy":
        words = case.size // 4
        source, target = cupy.empty(words, np.uint32), cupy.empty(words, np.uint32)
        _kernel("scramble")((words // BLOCK,), (BLOCK,), (source, np.uint32(words)))
        args = (source, target, np.uint32(words // 4))
        workload = Workload(_kernel("copy_words"), (words // 4 // BLOCK,), (BLOCK,), args)
    else:
        blocks = _BLOCKS_PER_SM * cupy.cuda.Device().attributes["MultiProcessorCount"]
        args = (cupy.empty(blocks * BLOCK, np.float32), np.float32(0.9999), np.float32(0.37), np.int32(case.size))
        workload = Workload(_kernel("multiply_add"), (blocks,), (BLOCK,), args)
    workload.synchronised()
    return workload


class Attempt:
    """One measurement. Its tool fills in the samples."""

    def __init__(self, name: str) -> None:
        self.workload = build(CASES["spin-20us" if name == FIRST else name])
        self.samples_s: Any = ()


@contextmanager
def attempt(job: Job, name: str, cache: str) -> Iterator[Attempt]:
    """Times the body, and writes its reading or its error to the job's journal."""
    identity = {"tool": job.tool, "cache": cache, "case": name}
    try:
        made = Attempt(name)
        started = time.perf_counter()
        yield made
        elapsed_s = time.perf_counter() - started
        cupy.cuda.runtime.deviceSynchronize()
        reported = made.workload.reported_ns
        samples_ns = [1e9 * float(sample) for sample in made.samples_s]
        reading = Reading(
            **identity,
            result_ns=median(samples_ns) if samples_ns else None,
            true_ns=None if reported is None else float(reported.get()[0]),
            elapsed_s=elapsed_s,
            samples_ns=tuple(map(round, samples_ns)),
        )
    except Exception as error:
        reading = Reading(**identity, error=f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
    readings.append(job.folder, reading)
