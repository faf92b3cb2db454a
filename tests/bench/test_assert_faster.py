import pytest

CLAIM = """
    def fused(size): return 1e4 * size
    def eager(size): return 2e4 * size

    def test_claim(gpu_bench):
        speedup = gpu_bench.assert_faster(fused, eager, (3,), times={times})
        assert speedup.low <= 2.001 and speedup.high >= 1.999 if gpu_bench.timed else speedup is None
"""


def test_a_claim_that_holds_needs_no_baseline_and_one_process(project):
    project.write("test_a.py", CLAIM.format(times=1.8))
    assert project.gate("--gpuperf-json=run.json", env={"CI": "true"}).ret == 0
    stored = project.stored("run.json")
    assert {name: len(entry["runs"]) for name, entry in stored.items()} == {
        "test_a.py::test_claim::fused()": 1,
        "test_a.py::test_claim::eager()": 1,
    }
    assert stored["test_a.py::test_claim::eager()"]["policy"]["gate"] is False


def test_a_broken_claim_is_confirmed_and_fails(project):
    project.write("test_a.py", CLAIM.format(times=4))
    result = project.gate()
    result.assert_outcomes(failed=1)
    assert "not fast enough: it is 2.00x" in result.text
    assert "as fast as eager() in 2 processes, short of times=4" in result.text


def test_a_claim_that_is_not_shown_fails(project):
    project.write("test_a.py", "def test_same(gpu_bench): gpu_bench.assert_faster(lambda: 1e5, lambda: 1e5)")
    result = project.gate()
    result.assert_outcomes(failed=1)
    assert "neither shows times=1 nor rules it out" in result.text


def test_several_claims_stand_beside_the_tests_own_measurement(project):
    project.write(
        "test_a.py",
        """
        def fused(size): return 1e4 * size
        def eager(size): return 2e4 * size

        def test_sizes(gpu_bench):
            gpu_bench.options(name="fused")(fused, 7)
            for size in (1, 3):
                gpu_bench.assert_faster(fused, eager, (size,), times=1.5)
            assert list(gpu_bench.results) == ["fused"]
        """,
    )
    result = project.gate("--gpuperf-json=run.json")
    result.assert_outcomes(passed=1)
    names = {name.rpartition("::")[2] for name in project.stored("run.json")}
    assert names == {"fused", "fused()", "eager()", "fused(2)", "eager(2)"}
    assert "Required speed-ups: 2 met" in result.text


def test_a_reference_that_runs_out_of_memory_shows_no_claim(project):
    project.write("test_a.py", "def test_a(gpu_bench): gpu_bench.assert_faster(lambda: 1, lambda: bytes(2**60))")
    result = project.gate()
    result.assert_outcomes(failed=1)
    assert "MemoryError" in result.text


def test_a_run_that_does_not_measure_claims_nothing(project):
    project.write("test_a.py", CLAIM.format(times=100))
    project.quick("--gpuperf-backend=scripted").assert_outcomes(passed=1)


@pytest.mark.parametrize("times", ["0", "'2x'", "float('nan')"])
def test_a_meaningless_factor_is_refused(project, times):
    project.write("test_a.py", CLAIM.format(times=times))
    result = project.quick("--gpuperf-backend=scripted")
    result.assert_outcomes(failed=1)
    assert "times must be a number above zero" in result.text


def test_two_kernels_on_the_stand_in(project):
    project.write(
        "test_a.py",
        """
        import cupy

        def launcher(name):
            kernel = cupy.RawKernel(f'extern "C" __global__ void {name}() {{}}', name)
            return lambda: kernel((1,), (1,), ())

        def test_claim(gpu_bench):
            speedup = gpu_bench.assert_faster(launcher("tiled"), launcher("naive"), times=2.5)
            assert 2.9 < speedup.ratio < 3.1
        """,
    )
    project.use_standin(kernels={"tiled": {"ns": 20_000, "noise": 0.01}, "naive": {"ns": 60_000, "noise": 0.01}})
    project.pytest("--gpuperf").assert_outcomes(passed=1)
