import pytest

from profile_builder import Builder
from pytest_gpuperf import GpuperfError, profile
from pytest_gpuperf.profile.model import RangeKind
from pytest_gpuperf.profile.view import view_of

US = 1000
STEP = [("gemm", 400), ("norm", 100), ("add", 20)]


def training(steps, kernels=STEP, *, marked=True, period_us=2000, kind="kineto"):
    build, correlation = Builder(kind), 0
    build.kernel("init", 0, 900 * US)
    for step in range(steps):
        now_ns = (1000 + step * period_us) * US
        if marked:
            build.range(f"ProfilerStep#{step}", now_ns, period_us * US, kind=RangeKind.STEP)
        for name, duration_us in kernels:
            correlation += 1
            build.call("launch", now_ns, 1, correlation=correlation)
            build.kernel(name, now_ns + 1, duration_us * US, correlation=correlation)
            now_ns += duration_us * US
    return view_of(build.finish())


def names(rows):
    return [row.kernel for row in rows]


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize(("before", "after"), [(3, 3), (3, 10), (10, 3), (1, 4), (4, 1)])
def test_the_number_of_steps_is_no_change_and_hides_none(before, after, marked):
    baseline = training(before, marked=marked)
    same = profile.regressions(training(after, marked=marked), baseline)
    assert not same.regressed
    assert {row.delta_ns for row in same.totals if row.verdict} == {0}
    found = profile.regressions(training(after, [("gemm", 440), *STEP[1:]], marked=marked), baseline)
    assert found.regressed
    assert [(row.kernel, row.change) for row in found.slower] == [("gemm", pytest.approx(0.1))]


@pytest.mark.parametrize("marked", [True, False])
def test_more_launches_in_each_step_are_slower(marked):
    found = profile.regressions(training(6, [*STEP, ("norm", 100)], marked=marked), training(3, marked=marked))
    assert [(row.kernel, row.change, row.per_launch_change) for row in found.slower] == [("norm", 1, 0)]


def test_both_thresholds_must_be_passed():
    changed, baseline = training(3, [("gemm", 416), ("norm", 100), ("add", 28)]), training(3)
    assert not profile.regressions(changed, baseline).regressed
    assert names(profile.regressions(changed, baseline, pct=3.9).slower) == ["gemm"]
    assert names(profile.regressions(changed, baseline, us=7).slower) == ["add"]


def test_a_renamed_kernel_is_listed_and_passes_but_added_work_fails():
    found = profile.regressions(training(3, [("gemm", 300), ("layer_norm", 100), STEP[2]]), training(3))
    assert (names(found.faster), names(found.new), names(found.gone)) == (["gemm"], ["layer_norm"], ["norm"])
    assert not found.regressed
    assert profile.regressions(training(3, [*STEP, ("cast", 200)]), training(3)).regressed


def test_a_longer_span_fails_with_the_same_kernels():
    found = profile.regressions(training(5, period_us=3000), training(3))
    assert found.regressed
    deltas = {row.measure: row.delta_ns for row in found.totals}
    assert deltas == {"GPU time": 0, "span": 2000 * US, "idle time": 2000 * US, "copy time": 0}


def test_our_own_traces_are_compared_launch_for_launch():
    found = profile.diff(training(3, [*STEP, STEP[0]], kind="trace"), training(3, kind="trace"))
    assert {row.delta_ns for row in found.kernels} == {0}


def test_two_spellings_of_a_kernel_are_one():
    found = profile.diff(training(3, [("void ns::f<(int)1>(float *)", 50)]), training(3, [("f<1>(float*)", 40)]))
    assert found.kernels[0].change == 0.25


def test_comparing_nothing_is_refused():
    with pytest.raises(GpuperfError, match="no kernel in common"):
        profile.regressions(training(3).focus("norm"), training(3).focus("gemm"))


def test_a_grown_total_fails_though_no_kernel_is_in_common():
    assert profile.regressions(training(3).focus("gemm"), training(3).focus("norm")).regressed


def test_a_small_kernel_that_launches_more_often_does_not_scale_a_grown_total_away():
    before = training(3, [("solve", 100), ("fill", 1)], marked=False)
    found = profile.regressions(training(3, [("iterate", 1000), *[("fill", 1)] * 10], marked=False), before)
    assert (found.regressed, found.totals[0].current_ns) == (True, (900 + 3030) * US)


@pytest.mark.parametrize(("steps", "period_us", "regressed"), [(15, 2280, True), (15, 2000, False), (30, 2280, True)])
def test_less_work_in_the_same_time_is_slower(steps, period_us, regressed):
    found = profile.regressions(training(steps, marked=False, period_us=period_us), training(17, marked=False))
    assert (found.regressed, found.slower) == (regressed, ())


def test_a_real_pair_with_less_work_in_the_same_time(recordings):
    before, after = (profile.load(recordings / f"nsys/2gpu_{side}_2026.2.sqlite") for side in ("before", "after"))
    found = profile.regressions(after.ignore("nccl"), before.ignore("nccl"))
    assert found.regressed
    assert [row.change for row in found.totals if row.measure == "span"] == [pytest.approx(0.13, abs=0.03)]


def test_slower_graphs_fail():
    def with_graph(duration_us, last_us=None):
        build = Builder("nsys")
        build.kernel("k", 0, US)
        build.span("graphs", "Graph 1", 2 * US, duration_us * US)
        build.span("graphs", "Graph 1", 900 * US, (last_us or duration_us) * US)
        return view_of(build.finish())

    assert [profile.regressions(with_graph(each), with_graph(100)).regressed for each in (100, 200)] == [False, True]
    assert not profile.regressions(with_graph(100), with_graph(100, last_us=-(10**9))).regressed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("solve_L204", "solve_L210"),
        ("__omp_offloading_32_84f584e_main_l12", "__omp_offloading_fd02_3231c15_main_l14"),
        ("nvkernel_main_F1L204_2", "nvkernel_main_F1L210_4"),
        ("laplace_41_gpu", "laplace_44_gpu"),
        ("main$_omp_fn$0", "main$_omp_fn$1"),
        ("triton_poi_fused_add_mul_3", "triton_poi_fused_add_mul_12"),
        ("triton_red_fused_sum_0_0d1d2de", "triton_red_fused_sum_1_0d1d2"),
        ("loop_add_fusion", "loop_add_fusion_2"),
        ("fusion.12", "fusion.14"),
        ("cudapy::__main__::scale$241(Array<float, 1>)", "cudapy::__main__::scale$242(Array<float, 1>)"),
        ("scale[v1,cw51cXTLSUwv1](Array<float, 1>)", "scale[v3,cw51cXTLSUwv2](Array<float, 1>)"),
        ("_ZN6cudapy8__main__5scaleB2v1B4cw51Ei", "_ZN6cudapy8__main__5scaleB2v2B4cw52Ei"),
        ("step_1a2b3c4d_cuda_kernel_forward", "step_99f0aa12_cuda_kernel_forward"),
        ("void each<main::{lambda(int)#1}>(int)", "void each<main::{lambda(int)#2}>(int)"),
    ],
)
def test_a_generated_name_that_an_edit_moved(before, after):
    (row,) = profile.regressions(training(3, [(after, 500)]), training(3, [(before, 50)])).slower
    assert (row.kernel, row.baseline_kernel, row.change) == (after, before, 9)


@pytest.mark.parametrize(("before", "after"), [("sgemm_128x64_nn", "sgemm_128x128_nn"), ("f<1>()", "f<2>()")])
def test_another_tile_or_template_argument_is_another_kernel(before, after):
    found = profile.regressions(training(3, [(after, 50)]), training(3, [(before, 50)]))
    assert (names(found.new), names(found.gone)) == ([after], [before])


def test_a_kernel_that_is_added_moves_the_counters_of_the_later_ones():
    def numbered(*times_us):
        return training(3, [(f"fusion_{n}", each) for n, each in enumerate(times_us, 8)], period_us=3000)

    before = numbered(40, 900, 100, 400)
    found = profile.regressions(numbered(40, 15, 900, 100, 400), before)
    assert (found.regressed, names(found.new)) == (False, ["fusion_9"])
    (row,) = profile.regressions(numbered(40, 15, 900, 130, 400), before).slower
    assert (row.baseline_kernel, row.kernel) == ("fusion_10", "fusion_11")
    assert names(profile.regressions(numbered(40, 100, 400), before).gone) == ["fusion_9"]


def test_fewer_launches_of_small_kernels_do_not_make_a_shorter_recording():
    small = [("add", 10), ("mul", 10)]
    old = training(10, [("gemm_a", 1000), *small * 4], marked=False)
    new = training(10, [("other_product", 900), *small * 2], marked=False)
    assert not profile.regressions(new, old).regressed


def test_fusion_that_looks_like_a_shorter_recording_is_named():
    small = [("add", 100), ("mul", 100)]
    old, new = (training(10, step, marked=False) for step in (small * 4, [*small, ("fused", 110)] * 2))
    assert "no shorter recording, and its GPU time is 7.1 ms" in " ".join(profile.regressions(new, old).notes)
