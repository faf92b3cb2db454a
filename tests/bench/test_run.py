"""The shape of a run: benchmarks in fresh processes, one after another, and then the ordinary tests once."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from repositories import commit
from suites import Suite

pytestmark = pytest.mark.slow

LEDGER = """
    import os
    def note(word):
        with open(os.path.join(os.path.dirname(__file__), "ledger"), "a") as file: print(word, file=file)
"""


def ledger(project):
    words = (project.path / "ledger").read_text().split()
    (project.path / "ledger").unlink()
    return words


def test_processes_follow_one_another_and_each_ends_as_pytest_does(project):
    suite = Suite(
        project,
        LEDGER
        + """
    import atexit

    @pytest.fixture(scope="session")
    def server():
        note("up"); atexit.register(note, "exit"); yield; note("down")

    def test_ordinary(server): note("ordinary")
    def test_before(gpu_bench): note("timed" if gpu_bench.timed else "called"); gpu_bench(lambda: 1e5)
    def test_a(gpu_bench, server): gpu_bench(work)
    def test_behind(gpu_bench): note("behind"); gpu_bench(lambda: 2e5)
    """,
    ).save()
    ledger(project)
    first, ordinary = ["timed", "up", "behind", "down", "exit"], ["up", "ordinary", "down", "exit"]
    project.pytest("--gpuperf", "--gpuperf-backend=scripted").assert_outcomes(passed=4)
    assert ledger(project) == first + ordinary
    project.pytest("--gpuperf", "--gpuperf-backend=scripted", env={"TIMES": "200"}).assert_outcomes(3, failed=1)
    assert ledger(project) == [*first, "called", "up", "down", "exit", *ordinary]
    assert suite.children == 1


def test_a_benchmark_between_ordinary_tests_ends_their_fixtures_in_time(project):
    test = (
        LEDGER
        + """
    import pytest
    @pytest.fixture(scope="module")
    def table():
        yield; note("down"); assert __name__ != "test_b", "cannot drop it"
    def test_ordinary(table): note(__name__)
    def test_bench(gpu_bench): gpu_bench(lambda: 1000)
    """
    )
    for name in "abc":
        project.write(f"test_{name}.py", test)
    result = project.save()
    result.assert_outcomes(passed=6, errors=1)
    assert "cannot drop it" in result.text
    assert ledger(project) == ["test_a", "down", "test_b", "down", "test_c", "down"]


def test_outcome_output_and_warnings_come_from_the_first_process(project):
    Suite(
        project,
        """
        import warnings
        def test_a(gpu_bench, record_property):
            print(f"said in {CHILD}"); warnings.warn(f"old in {CHILD}", DeprecationWarning); gpu_bench(work)
            record_property("own", 7)
        def test_wrong(gpu_bench): print("a clue"); assert 1 == 2
        def test_skipped(gpu_bench): pytest.skip("no data in " + os.fsdecode(b"caf\\xe9"))
        """,
    )
    result = project.save("--gpuperf-runs=2", "-rPs", "--junitxml=junit.xml")
    result.assert_outcomes(passed=1, failed=1, skipped=1, warnings=1)
    for phrase in ("said in 0", "DeprecationWarning: old in 0", "a clue", "assert 1 == 2", "no data in caf"):
        assert phrase in result.text
    assert "in 1" not in result.text.rpartition("= 1 failed")[0]
    assert 'name="own" value="7"' in (project.path / "junit.xml").read_text()
    assert project.save("-s", "-k", "test_a and not wrong").text.count("said in 0") == 1


def test_the_marker_selects_every_benchmark_and_none_is_left_out_in_silence(project):
    project.write(
        "test_a.py",
        """
        import pytest
        NAME = "gpu_bench"
        @pytest.fixture
        def bench(request): return request.getfixturevalue("gpu_bench")
        def test_named(gpu_bench): gpu_bench(lambda: 1000)
        def test_through_a_fixture(bench): bench(lambda: 1000)
        @pytest.mark.gpuperf
        def test_marked(request): request.getfixturevalue(NAME)(lambda: 1000)
        @pytest.mark.xfail
        def test_hidden(request): request.getfixturevalue(NAME)(lambda: 1000)
        def test_ordinary(): pass
        """,
    )
    project.save("-m", "gpuperf").assert_outcomes(passed=3, deselected=2)
    assert len(project.stored()) == 3
    result = project.gate()
    result.assert_outcomes(passed=4, failed=1)
    assert "Mark it with @pytest.mark.gpuperf" in result.text


@pytest.mark.parametrize(("trouble", "phrase"), [("os.abort()", "killed by signal 6"), ("time.sleep(99)", "timeout")])
def test_a_crash_or_a_hang_costs_one_benchmark(project, trouble, phrase):
    test = "def test_{}(gpu_bench): {}; gpu_bench(work)\n".format
    Suite(project, test("a", "pass") + test("b", trouble) + test("c", "pass"))
    result = project.save("--gpuperf-runs=2", "--gpuperf-child-timeout=10s")
    result.assert_outcomes(passed=2, failed=1)
    assert phrase in result.text
    assert [len(entry["runs"]) for entry in project.stored().values()] == [2, 2]


def test_exitfirst_stops_the_measuring_at_a_test_that_fails_by_itself(project):
    Suite(project, "def test_a(gpu_bench): assert 0\ndef test_b(gpu_bench): open('reached', 'w')")
    project.gate("-x").assert_outcomes(failed=1)
    assert not (project.path / "reached").exists()


def test_the_verdict_answers_inside_the_test(project):
    test = "def test_a(gpu_bench): gpu_bench(work); assert gpu_bench.result.verdict == os.getenv('IS', 'new')"
    suite = Suite(project, test).save()
    assert suite.gate("50", "--gpuperf-runs=2", env={"IS": "improved"}).ret == 0


def test_children_get_the_import_path_and_plugins_of_a_script(project):
    project.write("build/mylib.py", "NS = 130_000")
    project.write("build/sizes.py", "import pytest\n@pytest.fixture\ndef size(): return 1")
    project.write("test_a.py", "import mylib\ndef test_a(gpu_bench, size): gpu_bench(lambda: mylib.NS)")
    project.write(
        "run.py",
        """
        import sys, pytest
        sys.path.insert(0, "build")
        import sizes
        class Sizes: size = pytest.fixture(lambda self: 1, name="size")
        sys.exit(pytest.main(sys.argv[2:], plugins=[eval(sys.argv[1])]))
        """,
    )
    save = ("--gpuperf-backend=scripted", "--gpuperf-save=baseline", "--gpuperf-runs=1")
    assert project.python("run.py", "sizes", *save).status == 0
    refused = project.python("run.py", "Sizes()", *save)
    assert (refused.status, "cannot be given the plugin" in refused.text) == (4, True)


@pytest.mark.parametrize("workers", [(), ("-p", "xdist", "-n2")], ids=["serial", "xdist"])
def test_ctrl_c_keeps_what_was_measured_and_tears_down(project, workers):
    Suite(
        project,
        LEDGER
        + """
    @pytest.fixture
    def server(): yield; note("down")
    def test_a(gpu_bench): gpu_bench(work)
    def test_b(gpu_bench, server): note("asleep"); time.sleep(200)
    def test_ordinary(): note("ordinary")
    """,
    )
    command = [sys.executable, "-m", "pytest", "--gpuperf-backend=scripted", "--gpuperf-save=baseline", *workers]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=project.path, env=project.environment(), process_group=0, **pipes) as run:
        while run.poll() is None and not (project.path / "ledger").exists():
            time.sleep(0.05)
        os.killpg(run.pid, signal.SIGINT)
        output = run.communicate()[0]
    assert run.returncode == pytest.ExitCode.INTERRUPTED
    assert "Traceback" not in output
    assert ledger(project) == ["asleep", "down"]
    assert list(project.stored()) == ["test_a.py::test_a"]


def test_an_interrupted_save_replaces_no_entry_with_fewer_runs(project):
    suite = Suite(project, "def test_a(gpu_bench):\n    if CHILD: raise KeyboardInterrupt\n    gpu_bench(work)").save()
    before = project.stored()
    result = project.pytest("--gpuperf-backend=scripted", "--gpuperf-save=baseline")
    assert (result.ret, project.stored(), suite.children) == (2, before, 1)
    [rescued] = [word.rstrip(".") for word in result.text.split() if "gpuperf-results-" in word][:1]
    assert len(project.stored(rescued)) == 1


EXCUSES = {
    "a broken assert_faster": ("def test_a(gpu_bench): gpu_bench.assert_faster(lambda: NS, lambda: 15e4)", "", 1),
    "that under xfail": (
        "@pytest.mark.xfail\ndef test_a(gpu_bench): gpu_bench.assert_faster(lambda: 15e4, lambda: 3e5 - NS)",
        "",
        0,
    ),
    "a budget": ("def test_a(gpu_bench): gpu_bench.options(budget=f'{2e5 - NS / 2}ns')(lambda: 12e4)", "", 1),
    "a budget under xfail": (
        "@pytest.mark.xfail(strict=True)\ndef test_a(gpu_bench): gpu_bench.options(budget='1us')(lambda: 1e5)",
        "",
        0,
    ),
    "a hook's verdict": (
        "def test_a(gpu_bench): gpu_bench(lambda: NS)",
        "def pytest_gpuperf_verdict(item, result): return 'inconclusive' if item.name == 'test_a' else None",
        0,
    ),
}


@pytest.mark.parametrize(("test", "conftest", "status"), EXCUSES.values(), ids=EXCUSES)
def test_pytest_compare_and_ab_agree(project, test, conftest, status):
    project.write("pytest.ini", "[pytest]\ngpuperf_backend=scripted")
    project.write("conftest.py", conftest)
    project.write("lib.py", "NS = 100_000")
    steady = "def test_steady(gpu_bench): gpu_bench(lambda: 1000)"
    project.write("test_a.py", f"import pytest\nfrom lib import NS\n{test}\n{steady}")
    project.save()
    commit(project.path)
    project.write("lib.py", "NS = 200_000")
    gated = project.gate("--gpuperf-json=r.json").ret
    compared = project.gpuperf("compare", "baseline", "r.json").status
    assert (gated, compared, project.gpuperf("ab", "HEAD", "--pairs=2").status) == (status,) * 3
    assert json.loads((project.path / "r.json").read_text())["version"] == 3


def test_ab_refuses_another_version_of_the_plugin(project):
    project.write("test_a.py", "def test_a(gpu_bench): gpu_bench(int)")
    project.write("old/pytest_gpuperf/__init__.py", "__version__ = '0.1.0'")
    python = project.write("python", f'#!/bin/sh\nPYTHONPATH={project.path}/old exec {sys.executable} "$@"')
    python.chmod(0o755)
    done = project.gpuperf("ab", python)
    assert (done.status, "has 0.1.0. Install the same version in both environments" in done.text) == (2, True)
