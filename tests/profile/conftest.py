import contextlib
import io
import json
import os
from pathlib import Path

import pytest

from profile_builder import Builder
from pytest_gpuperf.profile.model import Device, Direction, RangeKind
from pytest_gpuperf.profile.shell.interpreter import execute
from pytest_gpuperf.profile.shell.session import Session
from pytest_gpuperf.profile.view import view_of

US = 1000


@pytest.fixture(scope="session")
def recordings():
    if not (folder := os.environ.get("GPUPERF_TEST_DATA")):
        pytest.skip("real profiles are not in the repository: set GPUPERF_TEST_DATA to the folder that holds them")
    return Path(folder) / "profiles"


@pytest.fixture
def worked():
    """A profile small enough to work every answer out on paper. Times are in microseconds.

    host      step 1: 0-200                                                       step 2: 200-600
              linear 0-50 [addmm 5-25, relu 30-45]  copy_ 60-90  nccl 95-99       loader 200-390  linear 400-450 [addmm]
    stream 7  gemm 20-120, relu 122-124                                           gemm 420-540
    stream 8                                        copy 100-140
    stream 9                                                     nccl 110-130
    """
    build = Builder()
    build.devices[0] = Device(name="Card", compute_capability=(8, 0), sm_count=10)
    build.range("ProfilerStep#1", 0, 200 * US, kind=RangeKind.STEP)
    build.range("ProfilerStep#10", 200 * US, 400 * US, kind=RangeKind.STEP)
    build.range("forward", 0, 55 * US, kind=RangeKind.ANNOTATION)
    ops = ("linear", 0, 50), ("addmm", 5, 20), ("relu", 30, 15), ("copy_", 60, 30), ("loader", 200, 190)
    for name, start, length in (*ops, ("linear", 400, 50), ("addmm", 405, 20)):
        build.op(name, start * US, length * US, shapes=f"[[{start}, 8]]")
    build.frame("train", 0, 600 * US, file="train.py", line=7)
    build.frame("forward", 0, 50 * US, file="torch/nn/linear.py", line=124)
    for correlation, (start, length) in enumerate(((10, 8), (35, 6), (65, 4), (95, 4), (410, 8)), 1):
        build.call("cudaLaunchKernel", start * US, length * US, correlation=correlation)
    build.call("cudaStreamSynchronize", 42 * US, 2 * US)
    gemm = {"grid": (400, 1, 1), "block": (256, 1, 1), "registers": 128, "shared_bytes": 0, "stream": 7}
    build.kernel("gemm", 20 * US, 100 * US, correlation=1, **gemm)
    build.kernel("relu_kernel", 122 * US, 2 * US, correlation=2, **gemm | {"grid": (8, 1, 1), "registers": 16})
    copy = {"bytes": 400_000, "direction": Direction.HOST_TO_DEVICE, "pageable": 1}
    build.copy("Memcpy HtoD", 100 * US, 40 * US, correlation=3, stream=8, **copy)
    build.kernel("ncclAllReduce", 110 * US, 20 * US, correlation=4, stream=9)
    build.kernel("gemm", 420 * US, 120 * US, correlation=5, **gemm)
    events = (6, 100, 1), (31, 500, 2), (40, -100, 1), (46, -70, 9), (406, 100, 1), (440, -100, 1)
    for time, size, address in events:
        build.add("allocations", time_ns=time * US, bytes=size, address=address)
    roofs = {"peak_flops_per_s": 2e13, "peak_bytes_per_s": 1e12}
    build.add("counters", name="gemm", duration_ns=100 * US, flops=1.6e9, bytes=2e7, **roofs)
    build.add("counters", name="relu_kernel", duration_ns=2 * US, compute_pct=3, memory_pct=9, dram_pct=5, **roofs)
    return view_of(build.finish())


class Shell:
    def __init__(self, view, folder):
        self.session, self.outcome = Session(view, lambda: folder), None

    def __call__(self, line, as_json=False):
        with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
            self.outcome = execute(self.session, line, as_json)
        return output.getvalue()

    def json(self, line):
        (only,) = self(line, as_json=True).splitlines()
        return json.loads(only)


@pytest.fixture
def shell(tmp_path):
    return lambda view: Shell(view, tmp_path)


@pytest.fixture
def texts():
    """A column of a table as text: its own, or the names of the rows that it refers to."""

    def look_up(profile, table, column="name"):
        rows = getattr(profile, table)
        target = next(spec.metadata["refers"] for spec in rows.schema() if spec.name == column)
        if target == "strings":
            return [profile.text(index) for index in getattr(rows, column)]
        return [None if row < 0 else profile.text(getattr(profile, target).name[row]) for row in getattr(rows, column)]

    return look_up
