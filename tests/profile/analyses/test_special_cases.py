"""Analyses that need a profile of their own: statistics, repeats, nesting and several devices."""

import numpy as np
import pytest

from profile_builder import Builder
from pytest_gpuperf import profile, stats
from pytest_gpuperf.profile.analyses.overhead import repeats
from pytest_gpuperf.profile.model import Device
from pytest_gpuperf.profile.view import view_of


def series(**durations_by_grid):
    build, now_ns = Builder(), 0
    for grid, durations_ns in durations_by_grid.items():
        for duration_ns in durations_ns:
            build.kernel("k", now_ns, duration_ns, grid=(int(grid[1:]), 1, 1), block=(32, 1, 1))
            now_ns += duration_ns
    return view_of(build.finish())


def noisy(count):
    return np.random.default_rng(0).integers(99_000, 101_000, count).tolist()


def test_variance_is_the_gates_for_each_shape():
    large, little = profile.variance(series(g8=noisy(50), g1=[2_000] * 20 + [4_000] * 20), "k").shapes
    assert (large.grid, large.bimodal) == ((8, 1, 1), False)
    assert large.spread == stats.variance(np.array(noisy(50)) / 1e9).spread
    assert (little.bimodal, little.modes_ns) == (True, (2_000, 4_000))


def test_a_larger_shape_is_not_an_outlier():
    found = profile.outliers(series(g1=noisy(96) + [300_000] * 4, g9=[900_000] * 3), "k", 5)
    assert (found.slow_outliers, found.where, found.clustered) == (4, "late", True)
    assert [(row.launch, row.outlier) for row in found.slowest] == [*((n, True) for n in range(97, 101)), (101, False)]


def test_warmup():
    found = profile.warmup(series(g1=[500_000, 300_000] + [100_000] * 40, g2=[50_000] * 20))
    assert (found.shapes_judged, found.warmup_launches, found.cost_ns) == (2, 2, 600_000)


def test_the_gates_discarded_launches_count_only_as_warmup():
    build = Builder("results")
    for index, duration_ns in enumerate([900_000] + [100_000] * 30):
        build.kernel("test_a", None, duration_ns, warmup=index == 0)
    view = view_of(build.finish())
    assert profile.variance(view, "test_a").shapes[0].max_ns == 100_000
    assert profile.warmup(view).cost_ns == 800_000


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([9, *[1, 2, 3] * 4, 1, 8], [(1, 3, 4)]),
        ([1] * 5 + [2, 3] * 4, [(5, 2, 4), (0, 1, 5)]),
        (([0] + [1, 2] * 30 + [3]) * 3, [(0, 62, 3)]),
        ([1, 2, 1, 2, 5], []),
        ([], []),
    ],
)
def test_repeats(items, expected):
    assert repeats(np.array(items, np.int32)) == expected


def test_a_graphs_kernels_share_their_launch_call():
    build = Builder()
    build.call("cudaGraphLaunch", 0, 12_000, correlation=1)
    for index in range(12):
        build.kernel("ab"[index % 2], 20_000 + 3_000 * index, 2_000, correlation=1)
    view = view_of(build.finish())
    assert profile.small(view).small_launches == 0
    (found,) = profile.fuse(view).graph_candidates
    assert (found.kernels, found.repeats, found.idle_ns, found.in_graph) == (2, 6, 11_000, True)


def test_an_operator_inside_itself_is_counted_once():
    build = Builder()
    for name, start_ns, duration_ns in ("to", 0, 100), ("copy", 10, 80), ("to", 20, 50):
        build.op(name, start_ns, duration_ns)
    build.call("launch", 30, 5, correlation=1)
    build.kernel("k", 200, 7, correlation=1)
    (row,) = profile.ops(view_of(build.finish()), pattern="to").operators
    assert (row.calls, row.cpu_ns, row.self_cpu_ns, row.gpu_ns, row.launches) == (2, 100, 70, 7, 1)


def test_ranges_stand_in_for_operators():
    build = Builder("nsys")
    for call in 1, 2:
        build.range("forward", 100 * call, 50)
        build.call("launch", 100 * call + 1, 5, correlation=call)
        build.kernel("k", 1000 * call, 7, correlation=call)
    view = view_of(build.finish())
    assert [(row.operator, row.gpu_ns) for row in profile.top_ops(view).operators] == [("forward", 14)]
    assert [call.gpu_ns for call in profile.trace(view, "forward").calls] == [7, 7]


def test_devices_and_processes_are_kept_apart():
    build = Builder("nsys")
    build.kernel("a", 0, 10)
    build.kernel("a", 90, 10)
    build.kernel("b", 10, 80, device=1, process=2)
    build.copy("copy", 0, 10, device=1, process=2)
    build.kernel("c", 91, 2, process=3)
    view = view_of(build.finish())
    assert [device.idle_ns for device in profile.gaps(view).devices] == [80, 0]
    assert profile.overlap(view).hidden_ns == 0
    assert len(profile.streams(view).streams) == 3
    assert [(pair.first, pair.second) for pair in profile.fuse(view).neighbours] == [("a", "a")]


def test_measured_occupancy_and_tensor_cores():
    build = Builder("ncu")
    build.devices[0] = Device(peak_flops_per_s=1e12, peak_bytes_per_s=1e12)
    build.kernel("mma", None, 1000)
    limits = {"limit_registers": 4, "limit_shared": 2, "limit_warps": 8, "waves": 3, "achieved_occupancy_pct": 22}
    build.add("counters", name="mma", duration_ns=1000, flops=9e6, bytes=1e4, theoretical_occupancy_pct=25, **limits)
    view = view_of(build.finish())
    (row,), (roof,) = profile.occupancy(view).kernels, profile.roofline(view).kernels
    assert (row.occupancy_pct, row.limiter, row.measured) == (22, "shared memory", True)
    assert (roof.bound, roof.compute_pct, roof.roof_flops_per_s) == ("compute", None, None)


@pytest.mark.parametrize(("achieved_pct", "limiter"), [(16.65, "registers"), (8.3, "grid")])
def test_a_small_grid_is_the_limiter_only_below_the_ceiling(achieved_pct, limiter):
    build = Builder("ncu")
    build.kernel("k", None, 1000)
    occupancy = {"achieved_occupancy_pct": achieved_pct, "theoretical_occupancy_pct": 16.67}
    build.add("counters", name="k", duration_ns=1000, limit_registers=1, limit_warps=6, waves=0.8, **occupancy)
    assert profile.occupancy(view_of(build.finish())).kernels[0].limiter == limiter
