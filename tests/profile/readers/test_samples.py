"""Real files, against figures that were worked out without this package."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest

from profile_builder import load


def union_ns(kernels):
    total = reached = 0
    for start, end in sorted(zip(kernels.start_ns.tolist(), kernels.end_ns.tolist(), strict=True)):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def figures(profile):
    kernels, times, launches = profile.kernels, Counter(), Counter()
    for name, duration in zip(kernels.name.tolist(), kernels.duration_ns.tolist(), strict=True):
        times[profile.strings[name]] += duration
        launches[profile.strings[name]] += 1
    top = min(times, key=lambda name: (-times[name], name), default=None)
    found = {
        "kernel_launches": len(kernels),
        "kernel_time_ns": sum(times.values()),
        "distinct_kernels": len(times),
        "top_kernel": top,
        "top_kernel_time_ns": times.get(top),
        "top_kernel_launches": launches.get(top),
        "devices": len(set(kernels.device.tolist())),
        "streams": len(set(zip(kernels.device.tolist(), kernels.stream.tolist(), strict=True))),
    }
    if not kernels.timed.all():
        return found | dict.fromkeys(["busy_ns", "busy_ns_by_device", "span_ns", "memcpy_count", "memcpy_bytes"])
    return found | {
        "busy_ns": union_ns(kernels),
        "busy_ns_by_device": {str(d): union_ns(kernels.take(kernels.device == d)) for d in np.unique(kernels.device)},
        "span_ns": int(kernels.end_ns.max() - kernels.start_ns.min()) if len(kernels) else 0,
        "memcpy_count": len(profile.copies),
        "memcpy_bytes": int(profile.copies.bytes.clip(0).sum()),
        "memcpy_without_bytes": int((profile.copies.bytes < 0).sum()),
        "memset_count": len(profile.memsets),
        "graph_trace_rows": len(profile.graphs),
    }


@pytest.mark.parametrize("folder", ["kineto", "nsys", "ncu"])
def test_every_file_agrees_with_its_expected_figures(samples, folder):
    expected = json.loads((samples / "expected.json").read_text())["files"]
    paths = sorted((samples / folder).iterdir())
    assert paths
    for path in paths:
        wanted, profile = expected[f"{folder}/{path.name}"], load(path)
        kept = wanted.keys() - {"distinct_short_names", "nvtx_rows", "duration_units"}
        found = figures(profile)
        assert {key: found[key] for key in kept} == {key: wanted[key] for key in kept}, path.name
        assert ("no kernels" in " ".join(profile.layers[0].notes)) == (wanted["kernel_launches"] == 0)


@pytest.mark.parametrize(
    ("name", "attributed"),
    [
        ("v100_resnet50_2021_workers4", 8868),
        ("h100_bert_stack_memory", 60),
        ("mi250_rocm62", 14),
        ("mi300x_sglang_hipgraph", 8),
        ("a100_triton_driver_launch", 1),
    ],
)
def test_the_enclosing_operator_is_the_one_that_the_trace_names(samples, file, texts, name, attributed):
    """The ids are taken out of the copy that is loaded, so that only the launch call can give the answer."""
    text = gzip.decompress((samples / "kineto" / f"{name}.json.gz").read_bytes())
    trace = json.loads(text)
    events = [event for event in (trace["traceEvents"] if isinstance(trace, dict) else trace) if event["ph"] == "X"]
    ops = {e["args"]["External id"]: e["name"] for e in events if e.get("cat") in ("cpu_op", "Operator")}
    named = {
        e["args"]["correlation"]: ops.get(e["args"].get("External id", e["args"].get("external id")))
        for e in events
        if e.get("cat") in ("cuda_runtime", "cuda_driver", "Runtime")
    }
    profile = load(file(text.replace(b"xternal id", b"xternal no")))
    found = texts(profile, "kernels", "op")
    assert found == [named.get(correlation) for correlation in profile.kernels.correlation.tolist()]
    assert sum(op is not None for op in found) == attributed


def test_calls_are_matched_within_each_process(samples):
    profile = load(samples / "nsys/2gpu_before_2026.2.sqlite")
    kernels = profile.kernels.take(profile.kernels.call >= 0)
    assert len(kernels) == 3986
    assert np.array_equal(profile.calls.process[kernels.call], kernels.process)
    assert np.all(profile.calls.start_ns[kernels.call] < kernels.start_ns)


def test_proton_files(samples, refusal):
    old = load(samples / "proton/sm90_matmul_old_keys.hatchet")
    assert (old.totals.launches.sum(), old.totals.duration_ns.sum()) == (35, 2_146_935)
    assert load(samples / "proton/tritonbench.hatchet").layers[0].launches == 18
    assert "no kernels" in load(samples / "proton/empty.hatchet").layers[0].notes[0]
    assert "line 97" in refusal(samples / "proton/sm90_matmul_invalid_json.hatchet")


def test_two_pages_of_one_report_count_its_launches_once(samples):
    profile = load(samples / "ncu/a10g_sgemm_raw_exported.csv", samples / "ncu/a10g_sgemm_details_exported.csv")
    assert (len(profile.kernels), profile.kernels.duration_ns.sum(), len(profile.devices)) == (11, 15_224_128, 1)
