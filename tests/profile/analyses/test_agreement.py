"""Each quantity has one definition: the commands agree with one another, on every real profile and under filters."""

import pytest

from pytest_gpuperf import profile

ALL = 10**6


def total(rows, field):
    return sum(getattr(row, field) for row in rows)


def check_kernels(view, stats):
    ranked = profile.kernels(view, ALL).kernels
    assert (total(ranked, "time_ns"), total(ranked, "launches")) == (stats.kernel_time_ns, stats.kernel_launches)
    top, detail = ranked[0], profile.inspect(view, ranked[0].kernel).summary
    assert (top.kernel, top.time_ns) == (stats.top_kernel, stats.top_kernel_time_ns)
    assert (detail.time_ns, detail.mean_ns, detail.bound) == (top.time_ns, top.mean_ns, top.bound)
    assert total(profile.small(view, ALL).kernels, "small") == profile.small(view).small_launches
    same = profile.regressions(view, view)
    assert (same.regressed, same.totals[0].baseline_ns) == (False, stats.kernel_time_ns)
    assert {row.delta_ns for row in same.totals} == {0}


def check_launches(view, stats):
    listed = profile.launches(view, stats.top_kernel, ALL).launches
    assert total(listed, "duration_ns") == stats.top_kernel_time_ns
    assert profile.timeline(view).total_launches == stats.kernel_launches
    summary = profile.inspect(view, stats.top_kernel).summary
    assert summary.max_ns == max(row.max_ns for row in profile.variance(view, stats.top_kernel, ALL).shapes)
    assert summary.median_ns == pytest.approx(profile.outliers(view, stats.top_kernel).median_ns, abs=1)


def check_timeline(view, stats):
    gaps, streams = profile.gaps(view, 1), profile.streams(view).streams
    assert stats.idle_ns == gaps.idle_ns
    assert 1 - stats.busy_share == pytest.approx(gaps.idle_ns / total(gaps.devices, "span_ns"))
    for idea in profile.suggest(view).try_next:
        assert "idle" not in idea.because or f"{1 - stats.busy_share:.0%}" in idea.because
    measures = {row.measure: row.current_ns for row in profile.diff(view, view).totals}
    assert (measures["span"], measures["idle time"]) == (stats.span_ns, stats.idle_ns)
    assert (total(streams, "gpu_ns"), total(streams, "copies")) == (stats.kernel_time_ns, stats.memcpy_count)
    assert {row.device: row.union_ns for row in profile.concurrency(view).devices} == stats.busy_ns_by_device
    assert profile.hotspot(view, 1e12).busiest.busy_ns == max(stats.busy_ns_by_device.values())
    copies = profile.transfers(view)
    assert (copies.copies, copies.time_ns) == (stats.memcpy_count, measures["copy time"])
    assert profile.overlap(view).copy_ns <= copies.time_ns
    assert profile.critical_path(view, 1e12).chains == len(streams)


def check_operators(view, stats):
    rows = profile.ops(view, ALL).operators
    assert total(rows, "self_gpu_ns") == total(profile.top_ops(view, ALL).operators, "self_gpu_ns")
    assert total(profile.callers(view, stats.top_kernel, ALL).callers, "time_ns") == stats.top_kernel_time_ns
    for row in sorted(rows, key=lambda row: -row.gpu_ns)[:3]:
        parts = profile.breakdown(view, row.operator, ALL)
        assert (parts.calls, parts.gpu_ns, total(parts.kernels, "launches")) == (row.calls, row.gpu_ns, row.launches)
        assert total(profile.trace(view, row.operator, min(row.calls or ALL, 50)).calls, "gpu_ns") <= row.gpu_ns
    if stats.span_ns:
        path = profile.hotpath(view, ALL)
        (idle,) = (row for row in profile.gaps(view, 1).devices if row.device == path.device)
        assert (path.span_ns, path.cpu_bound_ns + path.other_idle_ns) == (idle.span_ns, idle.idle_ns)
        assert total(path.operators, "path_ns") + path.outside_operators_ns + path.other_idle_ns == path.span_ns


def check_ranges(view, stats):
    rows = sorted(profile.regions(view).regions, key=lambda row: -row.gpu_ns)
    for row in () if view.filters.region else rows[:: len(rows) // 4 + 1]:
        inside = profile.stats(view.region(row.name))
        assert (inside.kernel_time_ns, inside.kernel_launches) == (row.gpu_ns, row.launches), row.name
    if rows and rows[0].name not in {row.operator for row in profile.ops(view, ALL).operators if row.calls}:
        assert profile.breakdown(view, rows[0].name).gpu_ns == rows[0].gpu_ns


def check_counters(view, stats):
    bounds = {row.kernel: row.bound for row in profile.kernels(view, ALL).kernels}
    for row in profile.roofline(view).kernels:
        assert row.bound == bounds[row.kernel] == profile.bound(view, row.kernel).bound


CHECKS = {
    "kernels": check_kernels,
    "launches": check_launches,
    "timeline": check_timeline,
    "operators": check_operators,
    "ranges": check_ranges,
    "stacks": None,
    "allocations": None,
    "counters": check_counters,
}


def check(view):
    stats = profile.stats(view)
    loaded = {layer.layer: layer.loaded for layer in profile.layers(view).layers}
    assert loaded.keys() == CHECKS.keys()
    for layer, checker in CHECKS.items():
        if checker and loaded[layer] and stats.kernel_launches:
            checker(view, stats)
    return stats


def test_the_worked_profile(worked):
    for view in worked, worked.ignore("gemm"), worked.region("forward"):
        assert check(view).kernel_launches


@pytest.mark.parametrize("folder", ["kineto", "nsys", "ncu", "proton"])
@pytest.mark.slow
def test_real_profiles(recordings, folder):
    launches = 0
    for path in sorted((recordings / folder).iterdir()):
        if "invalid" not in path.name:
            print(path.name)
            view = profile.load(path)
            stats = check(view)
            check(view.ignore(stats.top_kernel or "none"))
            launches += stats.kernel_launches
    assert launches


def test_a_limiter_is_the_grid_only_below_the_ceiling(recordings):
    paths = sorted((recordings / "ncu").glob("a10g*"))
    rows = [row for path in paths for row in profile.occupancy(profile.load(path), ALL).kernels]
    assert rows
    for row in rows:
        assert row.limiter != "grid" or row.occupancy_pct < 0.9 * row.ceiling_pct
