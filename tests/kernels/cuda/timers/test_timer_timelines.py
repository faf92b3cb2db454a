"""--gpuperf-profile and --gpuperf-trace."""

import json
import re
from collections import Counter

import pytest

from pytest_gpuperf.bench.recorder import PROFILED_LAUNCHES

SUITE = """
    import cupy, pytest
    from pytest_gpuperf import nvtx
    from standin import gpu
    kernel = cupy.RawKernel('extern "C" __global__ void work() {}', "work")

    def step(x):
        with nvtx.nvtx_range("étape"):
            kernel((3, 2), (64,), ())
        x.data.memset_async(0, 16)
        x.data.copy_from_device_async(x.data + 32, 32)

    def test_step(gpu_bench):
        gpu_bench.options(setup=lambda: kernel((9,), (1,), ()))(step, cupy.empty(64, "b"))

    def test_kernel(gpu_bench):
        gpu_bench.kernel(kernel, 1, 1)
"""
TRACE = ("--gpuperf-trace=out/trace.json", "--gpuperf-max-time=5ms")


def test_a_profile_holds_only_the_users_kernels_each_in_a_range(project):
    only_its_own = f"""
    def test_launched():
        assert {{launch.kernel for launch in gpu.launches()}} == {{"work"}}
        assert sum(launch.grid == (3, 2, 1) for launch in gpu.launches()) == 1 + {PROFILED_LAUNCHES}
    """
    log = project.path / "nvtx.jsonl"
    project.write("test_k.py", SUITE + only_its_own)
    project.use_standin(nvtx_log=log, serialize_launches=True, cupti=True, cupti_taken=True)
    project.pytest("--gpuperf-profile").assert_outcomes(passed=3)

    stack, ranges = [], []
    for event in map(json.loads, log.read_text(encoding="utf-8").splitlines()):
        if event["event"] == "push":
            stack.append(event["message"])
            ranges.append((*stack[-2:], event["payload"]))
        elif event["event"] == "pop":
            stack.pop()
    assert stack == []
    for test in ("test_k.py::test_step", "test_k.py::test_kernel"):
        assert [found[-1] for found in ranges if found[:2] == (test, "launch")] == list(range(PROFILED_LAUNCHES))
    assert ranges.count(("launch", "étape", None)) == PROFILED_LAUNCHES
    assert ranges.count(("warm-up", "étape", None)) == 1


def test_a_profile_does_not_go_with_measuring(project):
    result = project.gate("--gpuperf-profile")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "times nothing" in result.text


def traced(project, *args, suite=SUITE, **config):
    project.write("test_k.py", suite)
    project.use_standin(**{"kernels": {"work": 40_960}} | config)
    result = project.pytest(*TRACE, *args)
    assert result.ret == 0
    events = json.loads((project.path / "out/trace.json").read_text(encoding="utf-8"))["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert_well_formed(events, slices)
    return slices, result.text


def assert_well_formed(events, slices):
    """Perfetto drops a slice that only partly overlaps another on its track, and an arrow that lacks an end."""
    for first in slices:
        end = first["ts"] + first["dur"]
        for second in slices:
            if (first["pid"], first["tid"]) == (second["pid"], second["tid"]):
                assert not first["ts"] < second["ts"] < end - 1e-4 < second["ts"] + second["dur"] - 2e-4
    starts, ends = ([event["id"] for event in events if event["ph"] == phase] for phase in "sf")
    assert sorted(starts) == sorted(set(ends)) != []


def within(inner, outer):
    return outer["ts"] <= inner["ts"] and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]


def test_a_trace_with_cupti_has_kernels_copies_calls_and_ranges(project):
    slices, text = traced(project, cupti=True)
    [test] = [each for each in slices if each["name"] == "test_k.py::test_step"]
    mine = [each for each in slices if each is not test and within(each, test)]
    assert Counter((each["cat"], each["name"]) for each in mine) == dict.fromkeys(
        [
            ("user_annotation", "launch"),
            ("user_annotation", "étape"),
            ("cuda_runtime", "cuLaunchKernel"),
            ("cuda_runtime", "cudaMemsetAsync"),
            ("cuda_runtime", "cudaMemcpyAsync"),
            ("kernel", "work"),
            ("gpu_memset", "Memset"),
            ("gpu_memcpy", "Memcpy DtoD"),
        ],
        PROFILED_LAUNCHES,
    )
    first = {each["name"]: each for each in reversed(mine)}
    kernel, call = first["work"], first["cuLaunchKernel"]
    assert (kernel["dur"], kernel["args"]["grid"], kernel["args"]["block"]) == (40.96, [3, 2, 1], [64, 1, 1])
    assert call["args"]["correlation"] == kernel["args"]["correlation"]
    assert within(call, first["étape"])
    assert first["Memcpy DtoD"]["args"]["bytes"] == 32
    assert "one block" not in text


def test_a_trace_without_cupti_has_a_block_for_each_launch_and_says_so(project):
    slices, text = traced(project)
    blocks = [each for each in slices if each["cat"] == "kernel"]
    assert [each["name"] for each in blocks] == ["step"] * PROFILED_LAUNCHES + ["work"] * PROFILED_LAUNCHES
    assert min(each["dur"] for each in blocks) > 40.9
    assert "each launch as one block, since CUPTI is not installed" in text


def test_a_lost_record_costs_a_trace_its_detail_and_fails_no_test(project):
    slices, text = traced(project, "-k", "test_kernel", cupti=True, kernels={"work": {"unrecorded": True}})
    assert sum(each["cat"] == "kernel" for each in slices) == PROFILED_LAUNCHES
    assert re.search(r"one block, since CUPTI \S+ has no complete record", text)
