"""Idle time and overlap, against the figures of HolisticTraceAnalysis 0.5.0.

They are from get_temporal_breakdown, get_gpu_kernel_breakdown and get_comm_comp_overlap, with the last step included.
"""

import json
import random

import pytest

from pytest_gpuperf import profile

US = 1000


def overlapping_trace():
    """Kernels, collectives and copies at random on four streams, since the real traces have no overlap."""
    rng, events = random.Random(0), []
    work = ("kernel", "gemm"), ("kernel", "conv"), ("kernel", "ncclKernel_AllReduce"), ("gpu_memcpy", "Memcpy HtoD")
    for stream, (category, name) in enumerate(work, 7):
        now = 1000
        for _ in range(200):
            now, length, ids = now + 1 + int(300 * rng.random()), 1 + int(100 * rng.random()), len(events) + 1
            args = {"correlation": ids, "External id": ids}
            host = {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": 9}
            device = {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": stream}
            events.append(host | {"ts": now - 500, "dur": 1, "args": args})
            events.append(device | {"ts": now, "dur": length, "args": args | {"device": 0, "stream": stream}})
            now += length
    return {"schemaVersion": 1, "distributedInfo": {"rank": 0}, "traceEvents": events}


def test_a_trace_with_overlap(tmp_path):
    (path := tmp_path / "trace.json").write_text(json.dumps(overlapping_trace()))
    view = profile.load(path)
    (device,), (copies, collectives) = profile.gaps(view).devices, profile.overlap(view).devices
    assert (device.idle_ns, device.span_ns) == (14_323 * US, 41_648 * US)
    assert copies.hidden_ns == (3_241 + 1_417 + 1_324) * US  # behind computation, communication, and both
    assert round(100 * collectives.hidden_share, 2) == 42.89


@pytest.mark.parametrize(
    ("name", "idle_us", "span_us"),
    [
        ("v100_resnet50_2021_workers0", 392_919, 996_477),
        ("v100_nccl_memory_large", 732_352, 1_732_965),
        ("a100_alexnet", 12_854_103, 12_920_244),  # HTA's, without the cuda_sync events that it counts as work
    ],
)
def test_real_traces(recordings, name, idle_us, span_us):
    view = profile.load(recordings / "kineto" / f"{name}.json.gz")
    (device,) = profile.gaps(view).devices
    assert (device.idle_ns, device.span_ns) == (idle_us * US, span_us * US)
    assert {row.hidden_ns for row in profile.overlap(view).devices} == {0}
