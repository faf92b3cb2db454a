"""Whole runs in other processes. They sort first: once this process has a context, they count it as a neighbour."""

import shutil
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"

FAULT = """
    import numpy
    from pytest_gpuperf.kernels.cuda.timers.equipment import support_kernel

    def spin(gpu_bench, address):
        gpu_bench(support_kernel("spin"), (1,), (1,), (numpy.uint64(10_000), numpy.uint64(address)))

    def test_before(gpu_bench): spin(gpu_bench, 0)
    def test_wild_store(gpu_bench): spin(gpu_bench, 8)
    def test_after(gpu_bench): spin(gpu_bench, 0)
    def test_without_gpu(): pass
"""


def test_the_examples_have_the_right_numerical_results(project):
    """Without the frameworks' examples, which take half a minute to compile. benchmarks/library covers frameworks."""
    (project.path / "examples").mkdir()
    for file in EXAMPLES.glob("test_*.py"):  # each folder needs a framework
        shutil.copy(file, project.path / "examples")
    result = project.pytest("examples", "--gpuperf", "--gpuperf-max-time=50ms")
    assert result.ret == 0
    assert result.parseoutcomes().keys() - {"warnings"} == {"passed"}


def test_a_sticky_fault_is_blamed_on_its_test_and_stops_the_other_benchmarks(project):
    project.write("test_fault.py", FAULT)
    result = project.pytest("--gpuperf", "-rfs")
    result.assert_outcomes(passed=2, failed=1, skipped=1)
    result.stdout.fnmatch_lines(["FAILED *::test_wild_store*", "SKIPPED *test_wild_store*"])
    assert "cudaErrorIllegalAddress" in result.text
