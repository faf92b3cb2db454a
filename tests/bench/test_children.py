import contextlib
import subprocess
import sys
import time

import psutil
import pytest

from suites import Suite

pytestmark = pytest.mark.slow

SAVE = ("--gpuperf-backend=scripted", "--gpuperf-save=baseline")

KERNEL = """
    import cupy
    twice = cupy.RawKernel('extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }', "twice")

    def test_a(gpu_bench):
        gpu_bench.kernel(twice, 1, 32, (cupy.empty(32, "f"),), max_time="100ms")
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_runs_are_whole_passes_over_the_selected_benchmarks(project):
    suite = Suite(
        project,
        """
        def test_a(gpu_bench): gpu_bench(work)
        def test_b(gpu_bench): gpu_bench(work)
        def test_deselected(gpu_bench): os._exit(1)
        def test_plain(pytestconfig):
            assert not pytestconfig.pluginmanager.has_plugin('gpuperf-child')
        """,
    )
    result = project.quick(*SAVE, "--gpuperf-runs=3", "-k", "not deselected", env={"TIMES": "100 101 102"})
    result.assert_outcomes(passed=3)
    assert suite.children == 2
    for test in ("test_a", "test_b"):
        assert suite.runs(test, ".gpuperf/baseline.json") == [("main", 100), ("extra", 101), ("extra", 102)]


def test_a_child_writes_none_of_its_parents_reports(project):
    suite = Suite(
        project,
        """
        def test_a(gpu_bench, tmp_path, request):
            import sys
            assert not list(tmp_path.iterdir()) and sys.gettrace() is None
            assert request.config.cache.get("runs", 0) == CHILD
            request.config.cache.set("runs", CHILD + 1)
            (tmp_path / "mine").touch()
            gpu_bench(work)
            assert not {"report.xml", "run.json", "coverage.json"} & set(os.listdir())
        """,
    )
    suite.project.write("pytest.ini", "[pytest]\naddopts = --cov=. --cov-report=json --junitxml=report.xml\n")
    options = ("-p", "pytest_cov", "--basetemp=temp", "--cache-clear", "--log-file=tests.log", "--sw-reset")
    result = project.pytest("--gpuperf-backend=scripted", "--gpuperf-json=run.json", "--gpuperf-runs=2", *options)
    result.assert_outcomes(passed=1)
    assert suite.runs() == [("main", 100), ("extra", 100)]


def test_a_child_never_saves_or_spawns_even_when_a_conftest_loads_the_plugin(project):
    suite = Suite(
        project, "def test_a(gpu_bench): gpu_bench(work); assert not os.path.exists('.gpuperf/baseline.json')"
    )
    conftest = project.path / "conftest.py"
    guard = "import psutil\nassert sum('--gpuperf-runs=2' in each.cmdline() for each in psutil.Process().parents()) < 2"
    conftest.write_text(f"{conftest.read_text()}\n{guard}\npytest_plugins = ['pytest_gpuperf.plugin', 'scripted']")
    result = project.pytest(*SAVE, "--gpuperf-runs=2", "-p", "no:cacheprovider", env={"PYTEST_PLUGINS": ""})
    result.assert_outcomes(passed=1)
    assert suite.children == 1


def test_each_way_that_a_child_can_let_a_test_down_fails_that_test_alone(project):
    suite = Suite(
        project,
        """
        @pytest.mark.parametrize("name", [f"made-up-{os.getpid()}"])
        def test_random_id(gpu_bench, name): gpu_bench(work)

        def test_crashes(gpu_bench):
            if CHILD: os.kill(os.getpid(), 9)
            gpu_bench(work)

        def test_fails(gpu_bench):
            gpu_bench(work)
            assert not CHILD, "wrong sum"

        def test_skips(gpu_bench):
            if CHILD: pytest.skip("no luck")
            gpu_bench(work)

        def test_other_name(gpu_bench): gpu_bench.options(name=str(CHILD))(work)
        def test_other_input(gpu_bench): gpu_bench(lambda data: 1e5, bytes(CHILD))

        @pytest.mark.parametrize("number", range(5))
        def test_sound(gpu_bench, number): gpu_bench(work)
        """,
    )
    result = project.quick(*SAVE, "--gpuperf-runs=2")
    result.assert_outcomes(failed=6, passed=5)
    for test, phrase in {
        "test_crashes": "its process ended before the test did",
        "test_fails": "the test failed there: AssertionError: wrong sum",
        "test_skips": "its test was skipped: no luck",
        "test_other_name::0": "the test did not make this measurement there",
        "test_other_input": "it differs from one process to the next",
    }.items():
        assert f"{test} could not be measured in another process: {phrase}" in result.text
    assert "the measuring process did not find this test" in result.text
    assert "killed by signal 9" in result.text
    assert len(project.stored()) == 5
    assert suite.children == 2


def test_a_crash_in_an_untimed_call_keeps_what_the_first_process_reported(project):
    Suite(
        project,
        """
        def test_a(gpu_bench):
            if os.path.exists("measured"): os._exit(1)
            gpu_bench(work)
            open("measured", "w").close()

        def test_b(gpu_bench): os._exit(1)
        def test_c(gpu_bench): gpu_bench(work)
        """,
    )
    result = project.pytest("--gpuperf-backend=scripted", "--gpuperf-json=run.json")
    result.assert_outcomes(failed=2, passed=1)
    assert "test_a could not be measured in another process: its process ended" in result.text
    assert [name.partition("::")[2] for name in project.stored("run.json")] == ["test_a", "test_c"]


def test_a_child_that_cannot_start_is_not_tried_again_for_each_test(project):
    tests = "assert not CHILD, 'broken import'\n@pytest.mark.parametrize('n', range(4))\n"
    suite = Suite(project, tests + "def test_a(gpu_bench, n): gpu_bench(work)")
    result = project.quick(*SAVE, "--gpuperf-runs=2", "--continue-on-collection-errors")
    result.assert_outcomes(failed=4)
    assert "broken import" in result.text
    assert suite.children == 1


def test_a_child_that_hangs_is_stopped(project):
    suite = Suite(project).save()
    suite.write("def test_a(gpu_bench): time.sleep(1000 * CHILD); gpu_bench(work)")
    result = suite.gate("200", "--gpuperf-child-timeout=8s")
    result.assert_outcomes(failed=1)
    assert "child timeout" in result.text
    assert "regressed: 100 us -> 200 us" in result.text


def test_a_child_stops_when_its_parent_is_killed(project):
    Suite(
        project,
        """
        def test_first(gpu_bench):
            parent = os.getppid()
            open("child", "w").write(str(os.getpid()))
            while os.getppid() == parent: time.sleep(0.01)

        def test_second(gpu_bench): open("went-on", "w").close()
        """,
    )
    command = [sys.executable, "-m", "pytest", *SAVE]
    note = project.path / "child"
    with subprocess.Popen(command, cwd=project.path, env=project.environment()) as parent:
        try:
            wait_until(lambda: note.exists() and note.read_text())
        finally:
            parent.kill()
    wait_until(lambda: has_ended(int(note.read_text())))
    assert not (project.path / "went-on").exists()


def test_an_exclusive_card_is_saved_and_gated(project):
    project.write("test_a.py", KERNEL)
    project.use_standin(kernels={"twice": 20_000}, devices=[{"exclusive": True}])
    project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=2").assert_outcomes(passed=1)
    project.use_standin(kernels={"twice": 40_000}, devices=[{"exclusive": True}])
    result = project.pytest("--gpuperf")
    result.assert_outcomes(failed=1)
    assert "regressed: 20 us -> 40 us" in result.text
    assert "confirmation in a fresh process" in result.text

    project.write("test_a.py", KERNEL + "\n    cupy.empty(1)")
    assert "Importing the tests puts something on the GPU" in project.pytest("--gpuperf").text
