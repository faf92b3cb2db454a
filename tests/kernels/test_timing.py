"""The cuda backend's figures. The checks in inside/ run over the stand-in, under the plugin."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

INSIDE = Path(__file__).parent / "inside"
MEASURE = ("--gpuperf-json=results.json", "--gpuperf-max-time=30ms")


def test_held_timing(project):
    project.use_standin()
    result = project.check_inside(INSIDE / "check_hold.py", *MEASURE)
    runs = {name.partition("::")[2]: entry["runs"][0] for name, entry in project.stored("results.json").items()}
    assert runs["test_a_callable_that_synchronises_is_timed_unheld"]["unheld"] == "synchronises"
    assert runs["test_one_late_stall_times_the_hold_out_and_its_launches_are_timed_again[sync]"]["discarded"] > 0
    assert "set sync=True, which saves" in result.text
    assert "serialises launches" in result.text


def test_cold_and_warm_l2(project):
    project.use_standin()
    project.check_inside(INSIDE / "check_cache.py", *MEASURE)
    modes = [entry["method"]["cache"] for entry in project.stored("results.json").values()]
    assert sorted(modes) == ["cold", "cold", "cold", "warm"]


def test_figures(project):
    project.use_standin()
    result = project.check_inside(INSIDE / "check_figures.py", *MEASURE)
    result.stdout.re_match_lines([r"test_throughput\w+ .* (1 T|1000 G)B/s +29\.\d% +2 TFLOP/s"])


def test_a_callable_that_begins_to_synchronise_fails_and_says_so(project):
    test = """
        import cupy
        work = cupy.RawKernel('extern "C" __global__ void work() {}', "work")
        def test_step(gpu_bench): gpu_bench(lambda: (work((1,), (1,), ()), WAIT))
    """
    project.use_standin()
    project.write("test_k.py", test.replace("WAIT", "None"))
    project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=1")
    project.write("test_k.py", test.replace("WAIT", "cupy.cuda.Device().synchronize()"))
    result = project.pytest("--gpuperf", "--gpuperf-max-time=30ms")
    result.assert_outcomes(failed=1)
    assert "has begun to wait for the GPU" in result.text
