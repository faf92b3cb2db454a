"""Choosing a backend, and the host backend's real timing."""

import pytest

pytestmark = pytest.mark.slow

ONE_TEST = "def test_a(gpu_bench): gpu_bench(int)"


@pytest.fixture
def no_cupy(project):
    project.write("hidden/cupy.py", "raise ImportError('No module named cupy')")
    return {"PYTHONPATH": str(project.path / "hidden")}


def test_with_no_gpu_a_plain_run_skips_before_any_fixture_allocates(project):
    project.write(
        "test_a.py",
        """
        import pytest

        @pytest.fixture(scope="module")
        def x(): raise RuntimeError("allocated on a GPU that is not there")

        def test_a(x, gpu_bench): gpu_bench(int)
        def test_plain(): pass
        """,
    )
    result = project.pytest("-rs")
    result.assert_outcomes(passed=1, skipped=1)
    assert "no usable GPU" in result.text


@pytest.mark.parametrize("cause", ["no usable GPU", "CuPy cannot be imported"])
def test_the_default_backend_never_falls_back(project, no_cupy, cause):
    project.write("test_a.py", ONE_TEST)
    result = project.pytest("--gpuperf", env=no_cupy if "CuPy" in cause else None)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert cause in result.text
    assert "--gpuperf-backend=auto" in result.text
    assert "Traceback" not in result.text


def test_auto_times_callables_on_the_host_and_says_so(project, no_cupy):
    project.write("test_a.py", "def test_a(gpu_bench): gpu_bench.options(budget='1ns')(sorted, range(100))")
    result = project.pytest("--gpuperf-json=r.json", "--gpuperf-backend=auto", "--gpuperf-max-time=20ms", env=no_cupy)
    assert result.ret == 0
    assert "not GPU time" in result.text
    assert "its budget is for a GPU" in result.text
    assert project.stored("r.json")["test_a.py::test_a"]["target"]["backend"] == "host"


def test_auto_takes_the_gpu_and_never_compares_it_with_the_host(project):
    project.write(
        "test_a.py",
        """
        def test_a(gpu_bench):
            x = gpu_bench.xp.empty(64)
            gpu_bench(x.fill, 1)
        """,
    )
    project.save("--gpuperf-backend=host", "--gpuperf-max-time=5ms")
    project.use_standin()
    result = project.pytest("--gpuperf", "--gpuperf-backend=auto")
    assert result.ret == 1
    assert "only other devices (host:" in result.text
    assert "this run used cuda:" in result.text


def test_auto_refuses_a_gpu_that_cupy_cannot_reach(project, no_cupy):
    project.write("test_a.py", ONE_TEST)
    project.use_standin()
    result = project.pytest("--gpuperf", "--gpuperf-backend=auto", env=no_cupy)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "this machine has a GPU, but CuPy cannot be imported" in result.text


def test_the_host_backend_gives_each_launch_a_fresh_setup(project):
    project.write(
        "test_a.py",
        """
        def test_a(gpu_bench):
            def double(x):
                x *= 2
                return x

            doubled = gpu_bench.options(setup=lambda: gpu_bench.xp.ones(4))(double)
            assert doubled.tolist() == [2] * 4
            assert len(gpu_bench.result.samples_s) > 1
        """,
    )
    project.gate("--gpuperf-backend=host", "--gpuperf-max-time=20ms").assert_outcomes(passed=1)


def test_a_callable_made_twice_as_slow_fails_its_own_test_on_the_host(project):
    """The callables spend their time on a clock of their own, so the machine's load cannot move the verdict."""
    project.write(
        "conftest.py",
        """
        import pytest
        from pytest_gpuperf import clock
        from pytest_gpuperf.device import host

        @pytest.fixture
        def spend(monkeypatch):
            now_ns = [0]
            monkeypatch.setattr(clock, "now_ns", lambda: now_ns[0])
            monkeypatch.setattr(host, "usage", lambda: None)

            def spend(ns):
                now_ns[0] += ns

            return spend
        """,
    )
    project.write(
        "test_a.py",
        """
        import os

        def test_changed(gpu_bench, spend): gpu_bench(spend, 100_000 * int(os.environ["FACTOR"]))
        def test_same(gpu_bench, spend): gpu_bench.options(setup=lambda: spend(7_000_000))(spend, 100_000)
        """,
    )
    host = ("--gpuperf-backend=host", "--gpuperf-max-time=20ms")
    project.pytest(*host, "--gpuperf-save=baseline", "--gpuperf-runs=1", env={"FACTOR": "1"})
    result = project.pytest(*host, "--gpuperf", env={"FACTOR": "2"})
    result.assert_outcomes(passed=1, failed=1)
    assert "regressed: 100 us -> 200 us" in result.text
    result.stdout.fnmatch_lines(["FAILED test_a.py::test_changed*"])
    assert "test_same 100 us" in result.text


def test_the_host_backend_reads_the_real_clock(project):
    project.write(
        "test_a.py",
        """
        import time

        def test_a(gpu_bench):
            gpu_bench(time.sleep, 0.002)
            assert gpu_bench.result.samples_s.min() >= 0.002
        """,
    )
    project.gate("--gpuperf-backend=host", "--gpuperf-max-time=10ms").assert_outcomes(passed=1)
