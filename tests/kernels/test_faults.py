"""A sticky fault is put down to the test that caused it, and costs no other benchmark its measurement."""

import pytest

SUITE = """
    import cupy, pytest
    CODE = 'extern "C" __global__ void sound() {{}} extern "C" __global__ void wild() {{}}'
    sound, wild = cupy.RawKernel(CODE, "sound"), cupy.RawKernel(CODE, "wild")

    @pytest.fixture
    def wild_inputs():
        wild((1,), (1,), ())
        cupy.cuda.runtime.deviceSynchronize()

    def test_before(gpu_bench): gpu_bench.kernel(sound, 1, 1)
    {culprit}
    def test_plain(): pass
    def test_after(gpu_bench): gpu_bench.kernel(sound, 1, 1)
"""
CULPRITS = {
    "benchmark": "def test_culprit(gpu_bench): gpu_bench.kernel(wild, 1, 1)",
    "unawaited launch": "@pytest.mark.gpuperf\n    def test_culprit(): wild((1,), (1,), ())",
    "fixture": "def test_culprit(wild_inputs, gpu_bench): gpu_bench.kernel(sound, 1, 1)",
}


@pytest.mark.parametrize(("culprit", "runs"), [("benchmark", 2), ("unawaited launch", 1), ("fixture", 1)])
@pytest.mark.slow
def test_the_culprit_is_named_and_the_rest_is_saved(project, culprit, runs):
    project.write("test_k.py", SUITE.format(culprit=CULPRITS[culprit]))
    project.use_standin(kernels={"wild": {"fault": 700}})
    result = project.pytest("--gpuperf-save=baseline", f"--gpuperf-runs={runs}", "-rs")
    assert result.ret == 1
    assert "test_k.py::test_culprit caused a sticky CUDA fault" in result.text
    assert result.parseoutcomes()["passed"] == 3
    stored = {name: len(entry["runs"]) for name, entry in project.stored().items()}
    assert stored == {"test_k.py::test_before": runs, "test_k.py::test_after": runs}


FORKS = """
    import cupy, multiprocessing

    def test_forks():
        child = multiprocessing.get_context("fork").Process(target=cupy.cuda.runtime.malloc, args=(256,))
        child.start()
        child.join()
        assert child.exitcode == 0
"""


def test_a_run_that_does_not_measure_leaves_cuda_unstarted_and_names_the_culprit_too(project):
    project.write("test_a.py", FORKS)
    project.write("test_k.py", SUITE.format(culprit="def test_culprit(): wild((1,), (1,), ())"))
    project.use_standin(kernels={"wild": {"fault": 700}})
    result = project.pytest("-k", "not before")
    assert "test_k.py::test_culprit caused a sticky CUDA fault" in result.text
    result.assert_outcomes(failed=1, passed=2, skipped=1)
