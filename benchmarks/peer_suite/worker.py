"""One fresh process. It imports what it needs while another has the card, and then waits for a line on stdin."""

import os
import platform
import sys
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path

from peer_suite import readings
from peer_suite.plan import GATE, PEER_CAP_S, TIMERS, TOOLS, Job, on_standin
from peer_suite.readings import Machine, Reading

NOT_INSTALLED = 3
_PACKAGES = ("torch", "triton", "pytest-benchmark", "cuda-bench", "cupti-python")


def describe() -> Machine:
    """Also compiles the kernels into CuPy's cache, and so shows that the card works."""
    from peer_suite import workloads
    from peer_suite.plan import CASES
    from pytest_gpuperf.device import host
    from pytest_gpuperf.kernels.cuda.backend import CudaBackend

    device = CudaBackend().device()
    for name in ("spin-2us", "fma"):
        workloads.build(CASES[name])
    versions = device.versions | {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return Machine(model=device.model, standin=on_standin(), processor=host.processor(), versions=versions)


def work(job: Job) -> None:
    if job.tool == "machine":
        readings.append(job.folder, describe())
    elif job.tool == GATE.name:
        readings.append(job.folder, import_module("peer_suite.ours").gate(job))
    elif job.tool in TIMERS:
        _rewrite(job, import_module("peer_suite.ours").measure(job))
    elif job.tool == "nvbench":
        _rewrite(job, import_module("peer_suite.peers").nvbench(job))
    elif job.tool == "pytest-benchmark":
        cap = [] if job.defaults else [f"--benchmark-max-time={PEER_CAP_S}"]
        import_module("pytest").main(["-q", "-p", "pytest_benchmark.plugin", "test_pytest_benchmark.py", *cap])
    else:
        import_module("peer_suite.peers").measure(job)


def _rewrite(job: Job, complete: list[Reading]) -> None:
    Path(job.folder, readings.JOURNAL).unlink(missing_ok=True)
    for reading in complete:
        readings.append(job.folder, reading)


def main() -> int:
    job = Job.current()
    tool = (TOOLS | {GATE.name: GATE}).get(job.tool)
    try:
        # torch goes before CuPy, so that it loads the CUDA libraries that it was built with.
        for module in (*(tool.imports if tool else ()), "cupy"):
            import_module(module)
    except ImportError as error:
        print(" ".join(str(error).split())[:200])
        return NOT_INSTALLED
    if sys.stdin.readline():
        work(job)
    return 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # unloading torch takes a second, for which the next process would wait
