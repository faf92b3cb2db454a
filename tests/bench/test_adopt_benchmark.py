import pytest

ADOPT = "--gpuperf-adopt=benchmark"
SUITE = """
    import os
    import pytest

    def work(scale=1):
        return 100_000 * scale * float(os.environ.get("SLOWER", 1))

    @pytest.mark.benchmark(group="calls", min_rounds=3)
    def test_call(benchmark):
        assert benchmark.stats is None
        assert benchmark(work, scale=2) == work(2)
        benchmark.extra_info.update(size=8, kind=int)
        if benchmark.stats:
            assert benchmark.stats["median"] == benchmark.stats.stats.median == pytest.approx(work(2) * 1e-9, 0.01)

    def test_rapids(gpubenchmark):
        gpubenchmark.group = 64
        gpubenchmark.pedantic(lambda ns: ns, [50_000], rounds=5)

    def test_ordinary(): pass
"""


@pytest.mark.parametrize("plugins", [[], ["-ppytest_benchmark.plugin", "--benchmark-disable", "--assert=plain"]])
def test_a_suite_is_saved_and_gated_as_it_is(project, plugins):
    project.write("test_a.py", SUITE)
    project.save(ADOPT, "--strict-markers", *plugins).assert_outcomes(passed=3)
    call, rapids = project.stored().values()
    assert (call["group"], call["extra_info"], rapids["group"]) == ("calls", {"size": 8, "kind": "<class 'int'>"}, "64")
    assert call["method"]["cache"] == "warm"
    result = project.gate(ADOPT, *plugins, env={"SLOWER": "3"})
    result.assert_outcomes(passed=2, failed=1)
    assert "1 regressed, 1 unchanged" in result.text


def test_each_call_has_one_setup_and_one_teardown(project):
    project.write(
        "test_a.py",
        """
        import pytest

        def test_rounds(benchmark):
            log = []
            setup = lambda: (log.append("setup"), ([1000], {"extra": len(log)}))[1]
            call = lambda ns, extra: (log.append("call"), ns)[1]
            teardown = lambda ns, extra: log.append("teardown" if extra == len(log) - 1 else "of another round")
            assert benchmark.pedantic(call, setup=setup, teardown=teardown) == 1000
            assert len(log) > 3 and log == ["setup", "call", "teardown"] * (len(log) // 3)

        def test_two_sources_of_arguments(benchmark):
            with pytest.raises(TypeError, match="no args or kwargs"):
                benchmark.pedantic(abs, args=[1], setup=lambda: ([2], {}))
        """,
    )
    project.save(ADOPT).assert_outcomes(passed=2)


def test_a_fallback_is_replaced_but_not_a_wrapper_or_a_parameter(project):
    project.write(
        "test_a.py",
        """
        import pytest

        @pytest.fixture
        def gpubenchmark():
            return lambda function: function()

        @pytest.fixture
        def benchmark(benchmark):
            return lambda: benchmark(lambda: 2000)

        def test_fallback(gpubenchmark): gpubenchmark(lambda: 1000)
        def test_wrapper(benchmark): benchmark()

        @pytest.mark.parametrize("benchmark", ["mmlu"])
        def test_parameter(benchmark, request):
            assert benchmark == "mmlu" and "gpu_bench" not in request.fixturenames
        """,
    )
    project.save(ADOPT).assert_outcomes(passed=3)
    assert list(project.stored()) == ["test_a.py::test_fallback", "test_a.py::test_wrapper"]


def test_the_ini_key_leaves_a_plain_run_to_pytest_benchmark(project):
    project.write("pytest.ini", "[pytest]\ngpuperf_adopt = benchmark, do_bench\ngpuperf_backend = scripted\n")
    project.write("test_a.py", "def test_a(benchmark): benchmark(lambda: 1000); print('served by', type(benchmark))")
    theirs = ("-s", "-ppytest_benchmark.plugin", "--benchmark-disable", "--assert=plain")
    assert "served by <class 'pytest_benchmark" in project.quick(*theirs).text
    assert "served by <class 'pytest_gpuperf" in project.quick("-s").text
    project.save(*theirs)
    assert list(project.stored()) == ["test_a.py::test_a"]


def test_an_unknown_tool_is_refused(project):
    result = project.quick("--gpuperf-adopt=benchmark,asv")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "--gpuperf-adopt: expected one or more of benchmark, do_bench, got 'asv'" in result.text


def test_calls_that_synchronise_or_stay_on_the_host_are_timed_without_a_hold(project):
    project.use_standin()
    project.write(
        "test_a.py",
        """
        import time
        import cupy

        def test_waits(benchmark): benchmark(cupy.cuda.runtime.deviceSynchronize)
        def test_host(benchmark): benchmark(time.sleep, 0.002)
        """,
    )
    result = project.pytest(ADOPT, "--gpuperf-json=run.json", "--gpuperf-max-time=50ms")
    result.assert_outcomes(passed=2)
    assert result.text.count("Remove synchronize()") == 1
    host, waits = (entry["runs"][0] for entry in project.stored("run.json").values())
    assert not waits.get("discarded")
    assert host["summary"]["median_s"] >= 0.002
