from xml.etree import ElementTree

import pytest

WORKERS = ("-p", "xdist", "-n", "2", "--gpuperf-backend=scripted")
SUITE = """
    import os, pytest

    @pytest.mark.parametrize("n", range(int(os.environ.get("COUNT", 4))))
    def test_a(gpu_bench, n): gpu_bench(abs, 20_000 if str(n) == os.environ.get("SLOW") else 10_000)
"""


@pytest.mark.slow
def test_workers_save_one_baseline_and_a_regression_fails_its_test(project):
    project.write("test_a.py", SUITE)
    project.pytest(*WORKERS, "--gpuperf-save=baseline", "--gpuperf-runs=1").assert_outcomes(passed=4)
    assert list(project.stored()) == [f"test_a.py::test_a[{n}]" for n in range(4)]

    result = project.pytest(*WORKERS, "--gpuperf", "--junitxml=junit.xml", env={"SLOW": "1", "COUNT": "3"})
    assert result.ret == 1
    assert result.text.count("1 regressed, 2 unchanged, 1 missing") == 1
    failed = ElementTree.parse(project.path / "junit.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == ["test_a[1]"]
    assert failed[0].find(".//property[@name='gpuperf.verdict']").get("value") == "regressed"


def test_a_workers_error_ends_the_run_with_one_message(project):
    project.write("test_a.py", SUITE)
    project.write(".gpuperf/baseline.json", "")
    result = project.pytest(*WORKERS, "--gpuperf")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert result.text.count("it is empty") == 1
