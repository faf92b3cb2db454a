"""Saving and gating, with child processes, beside the plugins that a suite is likely to have."""

import json
from xml.etree import ElementTree

import pytest

from pytest_gpuperf.store import importers

SUITE = """
    import os

    def test_a(gpu_bench):
        gpu_bench(lambda: int(os.environ.get("NS", 100_000)))

    def test_b(gpu_bench):
        gpu_bench(lambda: 50_000)

    def test_theirs(benchmark):
        benchmark.pedantic(sum, ([1, 2],), rounds=20)
"""
ONE_TEST = "def test_a(gpu_bench): gpu_bench(lambda: 100_000)"
SCRIPTED = ("--gpuperf-backend=scripted", "--assert=plain")


def plugins(*modules):
    for module in modules:
        pytest.importorskip(module.partition(".")[0])
    return [f"-p{module}" for module in modules]


@pytest.mark.slow
def test_save_and_gate_with_all_of_them_at_once(project):
    project.write("test_k.py", SUITE)
    options = [
        *plugins("pytest_benchmark.plugin", "pytest_cov.plugin", "pytest_timeout"),
        *plugins("pytest_rerunfailures", "pytest_randomly"),
        *("--cov=.", "--cov-report=json", "--timeout=200", "--reruns=1", "--benchmark-json=theirs.json"),
        *("--benchmark-autosave", "--junitxml=junit.xml", "--gpuperf-json=ours.json", *SCRIPTED),
    ]
    project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=2", "--randomly-seed=1", *options).assert_outcomes(3)
    assert {name: len(entry["runs"]) for name, entry in project.stored().items()} == {
        "test_k.py::test_a": 2,
        "test_k.py::test_b": 2,
    }

    result = project.pytest("--gpuperf", "--randomly-seed=2", *options, env={"NS": "300000"})
    assert result.parseoutcomes().items() >= {"passed": 2, "failed": 1}.items()
    assert "confirmation in a fresh process" in result.text
    assert "Against baseline: 1 regressed, 1 unchanged" in result.text
    case = [
        each
        for each in ElementTree.parse(project.path / "junit.xml").iter("testcase")
        if each.find("failure") is not None
    ]
    names = [each.get("name") for each in case[0].iter("property")]
    assert len(names) == len(set(names)) > 0

    coverage = json.loads((project.path / "coverage.json").read_text())["files"]["test_k.py"]
    assert coverage["missing_lines"] == [5, 8]  # benchmarks are not traced
    assert len(list(project.path.glob(".benchmarks/*/*.json"))) == 2
    [theirs] = importers.read(project.path / "theirs.json").benchmarks
    assert (theirs.id, len(theirs.runs[0].samples_ns)) == ("test_k.py::test_theirs", 20)


def test_a_regression_is_not_run_again_until_it_passes(project):
    project.write("test_k.py", ONE_TEST)
    project.save()
    project.write(
        "test_k.py", "def test_a(gpu_bench, request): gpu_bench(lambda: 3e5 / request.node.execution_count**2)"
    )
    result = project.gate(*plugins("pytest_rerunfailures"), "--reruns=1", "--gpuperf-json=r.json", "--assert=plain")
    assert (result.ret, result.parseoutcomes()) == (1, {"failed": 1})
    assert [each.verdict for each in importers.read(project.path / "r.json").verdicts] == ["regressed"]


def test_a_rerun_after_the_tests_own_failure_is_saved_once(project):
    project.write(
        "test_k.py",
        """
        def test_a(gpu_bench, request):
            gpu_bench(lambda: 1000 * request.node.execution_count)
            assert request.node.execution_count == 2
        """,
    )
    result = project.save(*plugins("pytest_rerunfailures"), "--reruns=1", "--gpuperf-runs=2")
    assert result.parseoutcomes() == {"passed": 1, "rerun": 1}
    _, run = project.stored()["test_k.py::test_a"]["runs"]
    assert run["summary"]["median_s"] == pytest.approx(2e-6, rel=0.01)


# The test below sends pytest-timeout's own signal at the moment that it is about, so that no clock decides it.


def test_a_timeout_while_the_stream_is_held_releases_it(project):
    project.use_standin(kernels={"work": 20_480})
    project.write(
        "test_k.py",
        """
        import signal
        import cupy
        from pytest_gpuperf.kernels.cuda.timers.equipment import Hold

        work = cupy.RawKernel('extern "C" __global__ void work() {}', "work")
        events = []

        def test_a(gpu_bench, monkeypatch):
            engage, release = Hold.engage, Hold.release
            monkeypatch.setattr(Hold, "engage", lambda *args: (engage(*args), events.append("held")))
            monkeypatch.setattr(Hold, "release", lambda *args: (release(*args), events.append("released")))

            def launch():
                work((1,), (1,), ())
                if events[-1:] == ["held"]:
                    signal.raise_signal(signal.SIGALRM)

            gpu_bench(launch)

        def test_b(gpu_bench):
            assert events[-2:] == ["held", "released"]
            gpu_bench.kernel(work, 1, 1)
        """,
    )
    options = ("--timeout=200", "--gpuperf-save=baseline", "--gpuperf-runs=1", "--gpuperf-max-time=50ms")
    result = project.pytest(*plugins("pytest_timeout"), *options)
    result.assert_outcomes(failed=1, passed=1)
    assert "Failed: Timeout" in result.text
    [(name, entry)] = project.stored().items()
    assert (name, entry["runs"][0]["summary"]["median_s"]) == ("test_k.py::test_b", pytest.approx(20.48e-6, rel=0.01))
