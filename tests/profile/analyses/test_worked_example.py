"""Each analysis, against answers that follow from the diagram of the `worked` fixture."""

import pytest
from msgspec.structs import astuple

from pytest_gpuperf import GpuperfError, profile

US = 1000
approx = pytest.approx


def picked(rows, *names):
    """Those fields of each row, with times in microseconds."""
    return [tuple(getattr(row, n) / US if n.endswith("_ns") else getattr(row, n) for n in names) for row in rows]


def test_stats(worked):
    found = profile.stats(worked)
    assert picked([found], "kernel_time_ns", "busy_ns", "span_ns") == [(242, 230, 520)]
    assert picked([found], "kernel_launches", "streams", "steps", "memcpy_bytes") == [(4, 2, 2, 400_000)]


def test_kernels(worked):
    rows = profile.kernels(worked).kernels
    expected = [("gemm", 220, 2, "compute"), ("ncclAllReduce", 20, 1, None), ("relu_kernel", 2, 1, "latency")]
    assert picked(rows, "kernel", "time_ns", "launches", "bound") == expected
    assert (rows[0].spread, rows[1].spread) == (approx(200**0.5 / 110), None)
    assert picked(profile.kernels(worked, pattern="RELU").kernels, "share") == [(2 / 242,)]


def test_operators_own_the_kernels_that_they_launch_wherever_those_run(worked):
    rows = profile.ops(worked).operators
    assert picked(rows, "operator", "calls", "self_cpu_ns", "cpu_ns", "self_gpu_ns", "gpu_ns") == [
        ("loader", 1, 190, 190, 0, 0),
        ("linear", 2, 45, 100, 0, 222),
        ("addmm", 2, 40, 40, 220, 220),
        ("copy_", 1, 30, 30, 0, 0),
        ("relu", 1, 15, 15, 2, 2),
    ]
    top = profile.top_ops(worked)
    assert picked(top.operators, "operator", "share") == [("addmm", 220 / 242), ("relu", 2 / 242), ("linear", 0)]
    assert top.notes == ("20 us of GPU time was launched outside any operator.",)
    balance = picked(profile.compare_ops(worked).operators, "operator", "sync_ns", "gpu_per_cpu", "bound")
    assert balance == [("addmm", 0, 5.5, "GPU"), ("relu", 2, 2 / 13, "CPU")]


def test_hotpath_gives_each_moment_to_one_operator(worked):
    found = profile.hotpath(worked)
    assert picked([found], "span_ns", "gpu_bound_ns", "cpu_bound_ns", "other_idle_ns") == [(520, 240, 278, 2)]
    assert picked(found.operators, "operator", "gpu_ns", "cpu_ns", "bound") == [
        ("addmm", 220, 13, "GPU"),
        ("loader", 0, 190, "CPU"),
        ("copy_", 20, 0, "GPU"),
        ("linear", 0, 5, "CPU"),
    ]
    assert found.outside_operators_ns == 70 * US


def test_breakdown_and_trace(worked):
    assert picked(profile.breakdown(worked, "linear").kernels, "kernel", "time_ns") == [
        ("gemm", 220),
        ("relu_kernel", 2),
    ]
    assert profile.breakdown(worked, "forward").gpu_ns == 102 * US
    assert profile.breakdown(worked, "copy").copy_ns == 40 * US
    calls = profile.trace(worked, "linear").calls
    assert picked(calls, "gpu_ns", "launches", "shapes") == [(102, 2, "[[0, 8]]"), (120, 1, "[[400, 8]]")]
    assert picked(calls[0].kernels, "kernel") == [("gemm",), ("relu_kernel",)]


def test_callers_and_source(worked):
    rows = picked(profile.callers(worked, "gemm").callers, "operator", "outermost", "range", "time_ns")
    assert rows == [("addmm", "linear", None, 120), ("addmm", "linear", "forward", 100)]
    found = profile.source(worked, "gemm")
    assert picked(found.sites, "file", "line", "launches") == [("train.py", 7, 2)]
    assert picked(found.stack, "function") == [("forward",), ("train",)]


def test_inspect_and_compare(worked):
    found = profile.inspect(worked, "gemm")
    assert picked([found.summary], "median_ns", "min_ns", "grid", "limiter") == [(110, 100, (400, 1, 1), "registers")]
    assert (found.callers[0].operator, found.source[0].line, found.counters.bound) == ("addmm", 7, "compute")
    assert picked(profile.inspect(worked, "r").matches, "kernel") == [("ncclAllReduce",), ("relu_kernel",)]
    pair = profile.compare(worked, "nccl", "gemm")
    assert (pair.mean_ratio, pair.time_ratio) == (5.5, 11)


def test_roofline_bound_and_bandwidth(worked):
    found = profile.roofline(worked)
    assert astuple(found.kernels[0]) == approx(("gemm", "compute", 80, 20, 80, 1.6e13, 2e13, 20))
    assert found.notes == ("No counters are loaded for 1 other kernel.",)
    assert "both under 10%" in profile.bound(worked, "relu").reason
    rates = picked(profile.bandwidth(worked).kernels, "achieved_bytes_per_s", "of_peak_pct")
    assert rates == [approx((2e11, 20)), approx((5e10, 5))]
    with pytest.raises(profile.MissingLayerError, match="ncu --set full"):
        profile.bound(worked, "nccl")


def test_occupancy(worked):
    """8 blocks where 80 fit; and 128 registers leave room for 16 warps of 64."""
    rows = picked(profile.occupancy(worked).kernels, "kernel", "occupancy_pct", "ceiling_pct", "limiter")
    assert rows == [("relu_kernel", 10, 100, "grid"), ("gemm", 25, 25, "registers")]


def test_launches_and_timeline(worked):
    gaps_ns = [row.gap_ns for row in profile.launches(worked, "gemm").launches]
    assert gaps_ns == [None, 296 * US]
    rows = picked(profile.timeline(worked, 3).launches, "kernel", "start_ns", "stream", "operator")
    assert rows == [("gemm", 20, 7, "addmm"), ("ncclAllReduce", 110, 9, None), ("relu_kernel", 122, 7, "relu")]


def test_small_and_fuse(worked):
    assert picked(profile.small(worked).kernels, "kernel", "mean_ns", "mean_call_ns") == [("relu_kernel", 2, 6)]
    assert picked(profile.fuse(worked).neighbours, "first", "second", "gaps_ns") == [("gemm", "relu_kernel", 2)]


def test_memory(worked):
    found = profile.memory(worked)
    assert picked(found.devices, "peak_bytes", "peak_at_ns", "allocations", "frees") == [(600, 31, 3, 3)]
    assert picked(found.never_freed, "size_bytes", "operator") == [(500, "linear")]
    assert picked(found.churn, "size_bytes", "times") == [(100, 2)]


def test_transfers_and_overlap(worked):
    (copy,) = profile.transfers(worked).costliest
    assert (copy.direction, copy.rate_bytes_per_s, copy.flags) == ("host to device", approx(1e10), ("pageable",))
    rows = picked(profile.overlap(worked).devices, "work", "time_ns", "hidden_ns")
    assert rows == [("copies", 40, 30), ("collectives", 20, 12)]
    rows = picked(profile.overlap(worked, "RELU|absent").devices, "work", "time_ns", "hidden_ns")
    assert rows == [("copies", 40, 30), ("collectives", 20, 10)]
    with pytest.raises(GpuperfError, match="no kernel matches 'absent'"):
        profile.overlap(worked, "absent")


def test_gaps_and_idle_between(worked):
    rows = picked(profile.gaps(worked).gaps, "start_ns", "duration_ns", "before", "after", "host")
    assert rows == [(140, 280, "Memcpy HtoD", "gemm", "loader")]
    times = "pairs", "between_ns", "other_work_ns", "idle_ns"
    assert picked([profile.idle_between(worked, "relu", "addmm")], *times) == [(1, 296, 16, 280)]
    assert picked([profile.idle_between(worked, "addmm", "addmm")], *times) == [(1, 300, 20, 280)]
    assert picked([profile.idle_between(worked, "loader", "linear")], *times) == [(1, 30, 0, 30)]
    assert profile.idle_between(worked, "loader", "relu").pairs == 0


def test_streams_and_concurrency(worked):
    rows = picked(profile.streams(worked).streams, "stream", "launches", "copies", "busy_ns")
    assert rows == [(7, 3, 0, 222), (8, 0, 1, 40), (9, 1, 0, 20)]
    found = profile.concurrency(worked)
    assert picked(found.devices, "concurrency", "serial_ns", "most_at_once") == [(242 / 230, 218, 2)]
    assert picked(found.running_alone, "kernel", "alone_ns") == [("gemm", 210), ("ncclAllReduce", 8)]


def test_stream_graph(worked):
    lanes = [lane.timeline for lane in profile.stream_graph(worked, 13).streams]
    assert lanes == ["AAA.......AAA", "..=..........", "..B.........."]


def test_hotspot_and_critical_path(worked):
    window = profile.hotspot(worked, 115).busiest
    assert picked([window], "start_ns", "busy_ns") + picked(window.kernels, "time_ns") == [(420, 115), (115,)]
    assert picked([profile.critical_path(worked).longest], "start_ns", "span_ns") == [(420, 120)]
    assert picked([profile.critical_path(worked, 296).longest], "start_ns", "span_ns", "launches") == [(20, 520, 3)]


def test_regions_layers_and_suggestions(worked):
    rows = picked(profile.regions(worked).regions, "name", "gpu_ns")
    assert rows == [("ProfilerStep#1", 122), ("forward", 102), ("ProfilerStep#10", 120)]
    assert all(layer.loaded for layer in profile.layers(worked).layers)
    leads = profile.suggest(worked).try_next
    assert picked(leads, "commands") == [(("gaps", "hotpath"),), (("kernels", "inspect 1"),)]
    assert "54%" in leads[0].because


def test_filters(worked):
    assert profile.stats(worked.region("profilerstep#1")).kernel_time_ns == 122 * US
    assert profile.stats(worked.region("Step")).kernel_time_ns == 242 * US
    forward = worked.region("forward")  # relu_kernel runs long after this range has closed
    assert picked(profile.kernels(forward).kernels, "kernel", "time_ns") == [("gemm", 100), ("relu_kernel", 2)]
    assert profile.transfers(forward).copies == 0
    assert profile.memory(forward).devices[0].allocations == 2
    assert picked(profile.ops(worked.focus("RELU")).operators, "operator", "calls") == [("linear", 1), ("relu", 1)]
    assert "relu" not in [row.operator for row in profile.ops(worked.ignore("relu")).operators]
    assert picked(profile.roofline(worked.region("#10")).kernels, "kernel") == [("gemm",)]
    assert profile.stats(worked.ignore("gemm").ignore("nccl")).kernel_launches == 1
    assert profile.stats(forward.focus("gemm").reset()).kernel_launches == 4
    with pytest.raises(GpuperfError, match="no range"):
        worked.region("backward")
