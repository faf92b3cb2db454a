"""One test for each fault that users have reported in other GPU timers and gates."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKS = Path(__file__).parent / "inside" / "check_timer_pitfalls.py"
KERNEL = """
    import cupy
    work = cupy.RawKernel('extern "C" __global__ void work() {}', "work")
    def test_work(gpu_bench):
        gpu_bench.kernel(work, 1, 1)
"""
SHORT = "--gpuperf-max-time=20ms"


@pytest.fixture(scope="module")
def outputs():
    return []


@pytest.fixture
def passed(project, outputs):
    """Requires the checks whose names start so to pass, and gives the output. They all share one process."""
    if not outputs:
        project.use_standin(cupti=True)
        for source in (CHECKS, CHECKS.with_name("timer_kernels.py")):
            project.write(source.name, source.read_text())
        outputs.append(project.pytest(CHECKS.name, "-rA", "--gpuperf-json=results.json", SHORT))

    def passed(name):
        [result] = outputs
        outcomes = re.findall(rf"^([A-Z]+) {CHECKS.name}::{name}", result.stdout.str(), re.MULTILINE)
        assert set(outcomes) == {"PASSED"}, result.stdout.str()
        return result.text

    return passed


def scripted(project, *lines, **durations_ns):
    tests = [f"def test_{name}(gpu_bench): gpu_bench(abs, {ns})" for name, ns in durations_ns.items()]
    project.write("test_a.py", "\n".join(["import pytest", *lines, *tests]))


def test_identical_code_is_not_called_slower(project):
    """nvbench 316, warp 1142. Here a 10 us kernel straddles a timer step, and the second host is slower to launch."""
    project.write("test_k.py", KERNEL)
    machine = {"kernels": {"work": {"ns": 9728, "noise": 0.03}}, "timer_step_ns": 1024}
    project.use_standin(**machine, seed=1, launch_delay_ns=20_000)
    assert project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=1", "--gpuperf-cache=warm").ret == 0
    project.use_standin(**machine, seed=2, launch_delay_ns=30_000)
    result = project.pytest("--gpuperf", "--gpuperf-cache=warm")
    assert result.ret == 0
    result.stdout.re_match_lines([r"test_work .* (unchanged|inconclusive)"])


def test_a_throttled_card_still_gives_a_figure(passed):
    """nvbench 231."""
    assert "throttled (test_throttled)" in passed("test_throttled")


def test_jit_lazy_loading_and_profilers_do_not_deadlock_behind_the_hold(passed):
    """nvbench 240 and 45."""
    passed("test_stalled")


def test_the_warm_up_outlasts_slow_first_launches(passed):
    """Triton 2306."""
    passed("test_slow_start")


def test_the_hold_lasts_as_long_as_the_host_needs(passed):
    """FlashInfer 3373."""
    passed("test_slow_host")


def test_work_on_another_stream_is_never_read_as_fast(passed):
    """Helion 2994, KernelBench 82."""
    passed("test_other_stream")


def test_no_timer_falls_back_to_another(passed, project):
    """TileOPs 1792."""
    passed("test_unusable_timer")
    project.write("test_k.py", KERNEL)
    project.use_standin(cupti=False)
    result = project.pytest("--gpuperf", "--gpuperf-timer=cupti")
    result.assert_outcomes(failed=1)
    assert "install pytest-gpuperf with its cupti extra" in result.text


def test_the_profiler_timer_sees_driver_launches_and_notices_a_missed_one(passed):
    """nvFuser 3753, FlashInfer 2145."""
    passed("test_driver_launches")


def test_l2_is_cold_and_bandwidth_above_the_peak_is_flagged(passed):
    """TileGym 118, llm.c 851."""
    assert "over peak (test_l2[warm]):" in passed("test_l2")


def test_a_test_has_its_own_threshold_offline_compare_fails_and_a_new_runner_is_said(project):
    """pytest-benchmark 219, 273 and 276."""
    lenient = '@pytest.mark.gpuperf(threshold="80%")'
    scripted(project, lenient, lenient=10_000, strict=10_000)
    project.save()
    scripted(project, lenient, lenient=15_000, strict=15_000)
    result = project.gate("--gpuperf-json=slower.json")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.re_match_lines(["FAILED test_a.py::test_strict"])
    assert project.gpuperf("compare", "baseline", "slower.json").status == 1

    moved = project.gate(env={"SCRIPTED_MODEL": "Another"})
    assert moved.ret == 1
    assert "nothing was compared" in moved.text


def test_a_stale_slow_baseline_is_pointed_out(project):
    """ioc-finder 411."""
    scripted(project, a=23_000)
    project.save()
    scripted(project, a=10_000)
    assert "a slowdown back to that would pass" in project.gate().text
