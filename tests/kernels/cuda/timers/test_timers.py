"""The cuda backend's timers. The checks in inside/ run over the stand-in, under the plugin."""

from pathlib import Path

import pytest

from pytest_gpuperf.kernels.cuda.cupti import ApiCall, CuptiUnavailableError, by_launch
from pytest_gpuperf.records.footprint import Activity

INSIDE = Path(__file__).parent / "inside"
MEASURE = ("--gpuperf-json=results.json", "--gpuperf-max-time=20ms")
RESTED = {"load": "rested", "revision": 2}
KERNEL = """
    import cupy, os, pytest, time
    kernel = cupy.RawKernel('extern "C" __global__ void work() {}', "work")
    def work():
        kernel((1,), (1,), ())
"""


def measured(project, name="results.json"):
    return {name.partition("::")[2]: entry for name, entry in project.stored(name).items()}


@pytest.mark.slow
def test_what_each_timer_reads_and_records(project):
    project.use_standin(cupti=True)
    result = project.check_inside(INSIDE / "check_timers.py", *MEASURE)
    entries = measured(project)
    for cache in ("cold", "warm"):
        assert entries[f"test_wall[{cache}]"]["method"] == {"timer": "wall", "cache": cache} | RESTED
        for timer in ("events", "graph", "cupti", "cupti-sum"):
            assert entries[f"test_exact[{timer}-{cache}]"]["method"] == {"timer": timer, "cache": cache} | RESTED
    idle = {name for name, entry in entries.items() if entry["runs"][0].get("idle")}
    assert idle == {name for name in entries if name.startswith("test_idle")} != set()
    assert "no GPU work" in result.text


def test_cupti(project):
    project.use_standin(cupti=True)
    result = project.check_inside(INSIDE / "check_cupti_timer.py", *MEASURE)
    assert "launch time is in the figure" not in result.text


@pytest.mark.slow
def test_escapes(project):
    project.use_standin(cupti=True, devices=[{}, {"sm_clock_mhz": 1410}])
    project.check_inside(INSIDE / "check_escapes.py", *MEASURE)


@pytest.mark.slow
def test_a_driver_with_no_events_of_a_context_still_refuses_long_escapes(project):
    project.use_standin(param_info=False)
    project.check_inside(INSIDE / "check_escapes.py", *MEASURE, "-k", "events_refuse and loose or slow_host")


def test_a_marker_overrides_the_option_and_events_report_their_floor_and_step(project):
    tests = """
    def test_option(gpu_bench): gpu_bench(work)
    @pytest.mark.gpuperf(timer="events")
    def test_marker(gpu_bench): gpu_bench(work)
    """
    project.write("test_k.py", KERNEL + tests)
    project.use_standin(event_floor_ns=3072, timer_step_ns=1024, kernels={"work": 10_240})
    result = project.pytest(*MEASURE, "--gpuperf-timer=graph", "--gpuperf-cache=warm")
    result.assert_outcomes(passed=2)
    option, marker = (measured(project)[name] for name in ("test_option", "test_marker"))
    assert (option["method"]["timer"], marker["method"]["timer"]) == ("graph", "events")
    assert (marker["runs"][0]["floor_ns"], marker["runs"][0]["step_ns"]) == (3072, 1024)
    assert "floor_ns" not in option["runs"][0]
    assert "(floor 3.072 us, step 1.024 us)" in result.text


@pytest.mark.slow
def test_a_slower_wrapper_fails_only_where_host_time_is_gated(project):
    tests = """
    def wrapper():
        until = time.perf_counter() + float(os.environ.get("EXTRA_S", 0))
        while time.perf_counter() < until:
            pass
        work()
    @pytest.mark.gpuperf(host_threshold="50%")
    def test_gated(gpu_bench): gpu_bench(wrapper)
    def test_shown(gpu_bench): gpu_bench(wrapper)
    """
    project.write("test_k.py", KERNEL + tests)
    project.use_standin(kernels={"work": 2_048_000})  # a host that took longer than the GPU would fail any test
    assert project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=1", MEASURE[1]).ret == 0
    result = project.pytest("--gpuperf", *MEASURE, env={"EXTRA_S": "500e-6"})
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.re_match_lines([r"FAILED test_k.py::test_gated"])
    assert "set host_threshold to fail on that" in result.text
    before, after = (measured(project, name)["test_gated"] for name in (".gpuperf/baseline.json", "results.json"))
    assert after["runs"][0]["summary"]["median_s"] == before["runs"][0]["summary"]["median_s"]


def test_the_host_backend_waits_for_futures(project):
    suite = """
        import time
        class Future:
            ready = False
            def block_until_ready(self):
                time.sleep(0.002)
                self.ready = True

        def test_future(gpu_bench):
            assert gpu_bench(lambda: [Future()])[0].ready
            assert not gpu_bench.timed or gpu_bench.result.samples_s.min() >= 0.002
    """
    project.write("test_f.py", suite)
    project.quick("--gpuperf-backend=host").assert_outcomes(passed=1)
    project.quick("--gpuperf-backend=host", *MEASURE).assert_outcomes(passed=1)


def kernel(correlation):
    return Activity(kind="kernel", name="work", start_ns=500, end_ns=600, correlation=correlation)


@pytest.mark.parametrize("owner", [1, 2])
def test_a_runtime_launch_and_the_driver_launch_inside_it_need_one_record(owner):
    calls = [ApiCall("cudaLaunchKernel", 10, 20, 1), ApiCall("cuLaunchKernel", 12, 18, 2)]
    assert by_launch([(0, 100)], calls, [kernel(owner)]) == [[kernel(owner)]]
    with pytest.raises(CuptiUnavailableError, match="no complete record"):
        by_launch([(0, 100)], [*calls, ApiCall("cuLaunchKernelEx", 30, 40, 3)], [kernel(owner)])


def test_work_belongs_to_the_launch_that_submitted_it():
    calls = [ApiCall("cuLaunchKernel", at, at + 1, at) for at in (5, 15, 25, 35)]
    calls.append(ApiCall("cudaLaunchHostFunc", 17, 18, 17))
    found = by_launch([(10, 20), (30, 40), (50, 60)], calls, [kernel(at) for at in (35, 25, 15)])
    assert found == [[kernel(15)], [kernel(35)], []]
