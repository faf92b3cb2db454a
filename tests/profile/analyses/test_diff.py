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
        profile.regressions(training(3).focus("gemm"), training(3).focus("norm"))
