"""What gpuperf costs on the host, over the stand-in GPU: for each sample, and until a result.

Run: python benchmarks/host_cost.py
The script runs itself under pytest, where the two tests below do the measuring.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import numpy as np
import pytest

SAMPLE_TARGET_US = 15
RESULT_AIM_MS, RESULT_LIMIT_MS = 55, 107
KERNELS_US = (2, 20, 200, 900)
TRIES = 9
STRETCH_S = 0.02
FIGURES_VARIABLE = "HOST_COST_FIGURES"
SPIN = 'extern "C" __global__ void spin(unsigned long long ns) {}'  # the stand-in knows it by name


def note(**figures: object) -> None:
    with Path(os.environ[FIGURES_VARIABLE]).open("a", encoding="utf-8") as file:
        file.write(json.dumps(figures) + "\n")


def test_time_to_a_result(gpu_bench):
    """The whole call of the fixture, by the wall clock, with every default."""
    kernel = gpu_bench.xp.RawKernel(SPIN, "spin")

    def call_ms(name: str, duration_us: int) -> float:
        started = time.perf_counter()
        gpu_bench.kernel(kernel, 1, 1, (np.uint64(1000 * duration_us),), name=name)
        return 1e3 * (time.perf_counter() - started)

    note(first_ms=call_ms("first", KERNELS_US[1]))
    for duration_us in KERNELS_US:
        note(kernel_us=duration_us, times_ms=[call_ms(f"{duration_us}-{index}", duration_us) for index in range(TRIES)])


@pytest.mark.gpuperf
def test_cost_of_a_sample():
    """This thread's CPU time in the sampling loop. The kernel and the flush take no time, so nothing is waited for."""
    import cupy

    from pytest_gpuperf.backends import TimerOptions
    from pytest_gpuperf.kernels.cuda.backend import CudaBackend
    from pytest_gpuperf.kernels.cuda.timers.context import current_context
    from pytest_gpuperf.measure.sampling import Sampler
    from pytest_gpuperf.records.benchmark import Launch

    def each_us(work) -> float:
        started = time.thread_time()
        count = len(work())
        return 1e6 * (time.thread_time() - started) / count

    backend, kernel, args = CudaBackend(), cupy.RawKernel(SPIN, "spin"), (np.uint64(0),)
    call = backend.kernel(kernel, Launch(kernel="spin", grid=(1,), block=(1,), shared_mem=0))
    call.args = args
    with current_context().stream:
        launch_us = min(each_us(lambda: [kernel((1,), (1,), args) for _ in range(500)]) for _ in range(5 * TRIES))

    def sample_us(cache: str) -> float:
        with backend.timer(call, TimerOptions(cache=cache, load="sustained")) as timer:
            sampler = Sampler(timer, 1.0, 0.03, lambda name: nullcontext())
            return each_us(lambda: sampler.stretch(STRETCH_S))

    for cache in ("cold", "warm"):
        whole_us = min(sample_us(cache) for _ in range(5 * TRIES))
        note(cache=cache, whole_us=whole_us, launch_us=launch_us)


def measure(test: str, **machine: object) -> list[dict]:
    import standin

    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures")
        Path(folder, "pytest.ini").write_text("[pytest]\n", encoding="utf-8")
        Path(folder, "test_host_cost.py").write_bytes(Path(__file__).read_bytes())
        environment = os.environ | standin.environment(**machine)
        environment |= {
            FIGURES_VARIABLE: str(figures),
            "TMPDIR": folder,
            "CI": "false",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        command = [sys.executable, "-m", "pytest", "-p", "pytest_gpuperf.plugin", "--gpuperf-json=out.json", "-k", test]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return [json.loads(line) for line in figures.read_text(encoding="utf-8").splitlines()]


def main() -> int:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    import standin
    from pytest_gpuperf.device import host

    if reason := standin.unsupported():
        sys.exit(reason)
    print(f"{host.processor()}, over the stand-in GPU. A real driver's calls cost more than its.\n")
    samples = measure("test_cost_of_a_sample", devices=[{"l2_bytes": 1024}])
    print("CPU time for each sample (us)\ncache   whole  the kernel's own launch   ours")
    for row in samples:
        row["ours_us"] = row["whole_us"] - row["launch_us"]
        print(f"{row['cache']:6}{row['whole_us']:7.2f}{row['launch_us']:25.2f}{row['ours_us']:7.2f}")
    first, *results = measure("test_time_to_a_result", event_floor_ns=2500)
    print(f"\nTime to a result (ms), of {TRIES} tries\nkernel    best  median")
    for row in results:
        print(f"{row['kernel_us']:3} us{min(row['times_ms']):8.1f}{median(row['times_ms']):8.1f}")
    print(f"The first in a process, which also makes the context and calibrates: {first['first_ms']:.0f} ms\n")
    slowest_ms = max(min(row["times_ms"]) for row in results)
    targets = {
        f"under {SAMPLE_TARGET_US} us of ours a sample": max(row["ours_us"] for row in samples) < SAMPLE_TARGET_US,
        f"a result within {RESULT_AIM_MS} ms": slowest_ms <= RESULT_AIM_MS,
        f"a result within do_bench's {RESULT_LIMIT_MS} ms": slowest_ms <= RESULT_LIMIT_MS,
    }
    for text, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {text}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
