import pytest

KERNEL = """
    import cupy, numpy
    twice = cupy.RawKernel('extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }', "twice")

    def test_twice(gpu_bench):
        gpu_bench.kernel(twice, (1,), (32,), (gpu_bench.xp.ones(32, "f"),))
"""


def test_a_kernel_passes_until_it_gets_slower(project):
    project.write("test_kernel.py", KERNEL)
    project.use_standin(kernels={"twice": {"ns": 20_000, "noise": 0.003}})
    project.pytest("--gpuperf-save", "baseline").assert_outcomes(passed=1)
    assert len(project.stored()["test_kernel.py::test_twice"]["runs"]) == 5

    same = project.pytest("--gpuperf")
    assert same.ret == 0
    assert "1 unchanged" in same.text

    project.use_standin(kernels={"twice": {"ns": 21_000, "noise": 0.003}})
    slower = project.pytest("--gpuperf")
    slower.assert_outcomes(failed=1)
    slower.stdout.re_match_lines([r"regressed: (19.9\d|20(.0\d)?) us -> (20.9\d|21(.0\d)?) us", r"  threshold 3%"])
    assert "pytest --gpuperf-save baseline" in slower.text


@pytest.mark.parametrize(("factor", "failed"), [(1, 0), (2, 1)])
@pytest.mark.slow
def test_any_backend_goes_through_the_same_gate(project, factor, failed):
    project.write("test_a.py", "import os\ndef test_a(gpu_bench): gpu_bench(lambda: 1e4 * int(os.environ['FACTOR']))")
    project.pytest("--gpuperf-save=baseline", "--gpuperf-backend=scripted", "--gpuperf-runs=1", env={"FACTOR": "1"})
    result = project.pytest("--gpuperf", "--gpuperf-backend=scripted", env={"FACTOR": str(factor)})
    result.assert_outcomes(passed=1 - failed, failed=failed)
