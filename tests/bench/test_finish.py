"""The account of a run: each selected entry of the baseline is compared, or is listed with its reason everywhere."""

import json

import pytest

pytestmark = pytest.mark.slow

STEADY = "import os, pytest\ndef test_steady(gpu_bench): gpu_bench(lambda: 50_000)\n"
SLOW = "gpu_bench(lambda: 300_000)"
SAME = "gpu_bench(lambda: int(os.environ.get('NS', 100_000)))"
SLOWER = {"NS": "300000"}
GEMM = f"import os, pytest\ndef test_gemm(gpu_bench): {SAME}\n"
CI = {"CI": "true"}
OUTPUTS = ("--gpuperf-json=r.json", "--gpuperf-markdown=r.md", "--gpuperf-csv=r.csv")


@pytest.fixture
def saved(project, monkeypatch):
    """Without confirmation, which has tests of its own and costs processes."""
    monkeypatch.setattr("pytest_gpuperf.stats.MAX_CONFIRMATIONS", 0)
    project.write("test_a.py", STEADY)
    project.write("test_b.py", GEMM)
    assert project.save().ret == 0
    return project


def verdicts(project):
    found = json.loads((project.path / "r.json").read_text())["verdicts"]
    return {result["id"].partition("::")[2] or result["id"]: result["judgements"][0] for result in found}


@pytest.mark.parametrize(
    ("source", "reason", "status"),
    [
        ("def test_gemm(gpu_bench): raise ValueError('no')", "its test failed: ValueError: no", 1),
        ("@pytest.mark.xfail\ndef test_gemm(gpu_bench): raise ValueError('no')", "its test failed", 0),
        ("@pytest.mark.xfail(run=False)\ndef test_gemm(gpu_bench): pass", "NOTRUN", 0),
        ("@pytest.mark.skip(reason='later')\ndef test_gemm(gpu_bench): pass", "skipped: later", 0),
        ("def test_gemm(gpu_bench): pass", "no longer exists", 0),
        ("def test_gemm(): pass", "no longer exists", 0),
        ("pytest.importorskip('absent_library')", "its file was skipped", 0),
        ("def test_gemm(gpu_bench): pytest.exit('enough', returncode=0)", "did not run", 1),
        ("import absent_library", "could not be collected", 1),
    ],
)
def test_each_way_of_going_unmeasured_is_listed(saved, gpuperf, monkeypatch, source, reason, status):
    saved.write("test_b.py", f"import pytest\n{source}")
    result = saved.gate("--continue-on-collection-errors", *OUTPUTS)
    assert result.ret == status
    assert verdicts(saved)["test_gemm"]["verdict"] == "missing"
    assert reason in verdicts(saved)["test_gemm"]["reason"]
    assert reason in result.text
    assert all("test_gemm" in (saved.path / name).read_text() for name in ("r.md", "r.csv"))
    monkeypatch.chdir(saved.path)
    compared = gpuperf("compare", "baseline", "r.json")
    assert (compared.status, "1 missing" in compared.text) == (status, True)
    gpuperf("report", "r.json", "--markdown", "again.md")
    assert ("This run fails" in (saved.path / "again.md").read_text()) == bool(status)


def test_a_file_that_a_conftest_leaves_out_is_missing_and_one_that_the_user_leaves_out_is_not(saved):
    assert "1 missing" not in saved.gate("--ignore=test_b.py").text
    saved.write("conftest.py", "collect_ignore = ['test_b.py']")
    assert "did not collect its file" in saved.gate().text


def test_a_backend_whose_every_test_was_skipped_is_missing(saved):
    host = "pytestmark = pytest.mark.gpuperf(backend='host', gate=False, max_time='5ms')\n"
    saved.write("test_a.py", STEADY + host)
    saved.save("--gpuperf-prune")
    saved.write("test_b.py", "import pytest\npytest.importorskip('absent_library')")
    assert "test_gemm is missing: its file was skipped" in saved.gate("--gpuperf-fail-on=missing").text


@pytest.mark.parametrize(
    "source",
    [
        f"@pytest.mark.xfail\ndef test_gemm(gpu_bench): {SLOW}",
        f"@pytest.mark.xfail(strict=True)\ndef test_gemm(gpu_bench): {SLOW}; assert False",
        f"def test_gemm(gpu_bench): {SLOW}; pytest.xfail('known')",
        f"def test_gemm(gpu_bench): {SLOW}; pytest.skip('enough')",
    ],
)
def test_no_marker_or_outcome_hides_a_regression(saved, source):
    saved.write("test_b.py", f"import pytest\n{source}")
    saved.gate().assert_outcomes(passed=1, failed=1)


def test_an_xfail_excuses_a_budget_in_every_output(saved):
    saved.write("test_b.py", GEMM + "pytestmark = [pytest.mark.xfail, pytest.mark.gpuperf(budget='1us')]")
    assert saved.gate(*OUTPUTS).ret == 0
    assert "without failing the run" in (saved.path / "r.md").read_text()


def test_compare_fails_on_a_test_that_failed_after_measuring(saved, gpuperf, monkeypatch):
    saved.write("test_b.py", GEMM.rstrip() + "; assert 1 == 2")
    saved.gate(*OUTPUTS)
    monkeypatch.chdir(saved.path)
    done = gpuperf("compare", "baseline", "r.json")
    assert (done.status, "FAILED test_b.py::test_gemm: assert 1 == 2" in done.text) == (1, True)


@pytest.mark.parametrize(
    ("file", "source", "new_id"),
    [
        ("test_b.py", "def test_matmul(gpu_bench): {}", "test_b.py::test_matmul"),
        ("test_c.py", "def test_gemm(gpu_bench): {}", "test_c.py::test_gemm"),
        ("test_b.py", "@pytest.mark.gpuperf(id='gemm')\ndef test_gemm(gpu_bench): {}", "gemm"),
    ],
)
def test_a_likely_rename_is_compared(saved, gpuperf, monkeypatch, file, source, new_id):
    (saved.path / "test_b.py").unlink()
    saved.write(file, "import os, pytest\n" + source.format(SAME))
    result = saved.gate()
    assert (result.ret, "Against baseline: 2 unchanged " in result.text) == (0, True)
    assert f"gpuperf rename test_b.py::test_gemm {new_id}" in result.text
    saved.gate(file, *OUTPUTS, env=SLOWER).assert_outcomes(failed=1)
    monkeypatch.chdir(saved.path)
    assert gpuperf("compare", "baseline", "r.json").status == 1


@pytest.mark.parametrize("selection", ["--lf", "test_b.py::test_matmul", "-kmatmul"])
def test_every_selection_compares_a_rename(saved, selection):
    saved.write("test_b.py", GEMM.replace("gemm", "matmul"))
    saved.gate(env=SLOWER).assert_outcomes(passed=1, failed=1)
    saved.gate(selection, env=SLOWER).assert_outcomes(failed=1)


def test_a_new_test_is_no_rename_of_a_deleted_one(project):
    project.write("test_a.py", GEMM + "def test_kept(gpu_bench): gpu_bench(lambda: 1000)")
    project.save()
    project.write("test_a.py", f"def test_kept(gpu_bench): gpu_bench(lambda: 1000)\ndef test_sort(gpu_bench): {SLOW}")
    result = project.gate()
    assert (result.ret, "1 new, 1 missing" in result.text) == (0, True)
    assert "gpuperf rename OLD NEW" in result.text


def test_a_test_that_asks_for_the_fixture_as_it_runs_is_not_gone(project):
    test = "def test_late(request): request.getfixturevalue('gpu_bench')(lambda: 1000)\n"
    project.write("test_a.py", test + GEMM)
    project.save()
    project.write("test_a.py", f"{test}{GEMM}def test_added(gpu_bench): {SLOW}")
    project.gate().assert_outcomes(passed=3)


def test_a_parameter_that_is_added_makes_a_test_incomparable(saved):
    saved.write("test_b.py", f"import pytest\n@pytest.mark.parametrize('n', [1])\ndef test_gemm(gpu_bench, n): {SLOW}")
    result = saved.gate()
    result.assert_outcomes(passed=1, failed=1)
    assert "incomparable: parameter n (none) -> 1" in result.text


@pytest.mark.parametrize("strict", [False, True])
def test_a_benchmark_whose_budget_is_excused_is_saved_and_gated(project, strict):
    marks = f"pytestmark = [pytest.mark.xfail(strict={strict}), pytest.mark.gpuperf(budget='1us')]\n"
    project.write("test_b.py", GEMM + marks)
    project.save("--gpuperf-runs=2").assert_outcomes(xfailed=1)
    assert len(project.stored()["test_b.py::test_gemm"]["runs"]) == 2
    project.write("test_b.py", f"import pytest\n{marks}def test_gemm(gpu_bench): {SLOW}")
    project.gate().assert_outcomes(failed=1)


def test_a_new_benchmark_with_other_arguments_is_no_rename(saved):
    saved.write("test_b.py", "def test_other(gpu_bench): gpu_bench(lambda data: 300_000, b'abc')")
    result = saved.gate()
    assert (result.ret, "1 new, 1 missing" in result.text) == (0, True)


def test_a_shard_with_only_a_new_benchmark_passes_as_the_full_run_does(saved):
    saved.write("test_c.py", "def test_new(gpu_bench): gpu_bench(lambda: 7_000)")
    assert saved.gate("-k", "test_new", env={"CI": "true"}).ret == 0


@pytest.mark.parametrize("name", ["baseline", "other"])
def test_gpuperf_gates_a_save_unless_it_comes_from_addopts(saved, name):
    saved.write("test_b.py", f"def test_gemm(gpu_bench): {SLOW}")
    saved.save("--gpuperf", f"--gpuperf-save={name}").assert_outcomes(passed=1, failed=1)
    assert saved.save(env={"PYTEST_ADDOPTS": "--gpuperf"}).ret == 0


def test_a_gated_save_under_another_name_needs_no_baseline(project):
    project.write("test_b.py", GEMM)
    result = project.save("--gpuperf", "--gpuperf-save=main", env={"CI": "true"})
    assert (result.ret, "there is no baseline called baseline" in result.text) == (0, True)


def test_a_threshold_without_measuring_is_pointed_out(saved):
    assert (
        "--gpuperf-threshold needs --gpuperf"
        in saved.quick("--gpuperf-backend=scripted", "--gpuperf-threshold=1%").text
    )


@pytest.mark.parametrize(
    ("source", "failed_test", "status"),
    [
        ("def test_gemm(gpu_bench): pytest.skip('no extension')", 1, 1),
        ("@pytest.mark.xfail\ndef test_gemm(gpu_bench): import the_extension", 1, 1),
        ("pytest.importorskip('the_extension')", 0, 1),
        ("@pytest.mark.gpuperf(gate=False)\ndef test_gemm(gpu_bench): pytest.skip('later')", 0, 0),
        ("", 0, 0),
    ],
)
def test_in_ci_a_skipped_benchmark_fails_and_a_deleted_one_is_counted(saved, source, failed_test, status):
    saved.write("test_b.py", f"import pytest\n{source}")
    result = saved.gate(*OUTPUTS, env=CI)
    assert (result.ret, result.parseoutcomes().get("failed", 0)) == (status, failed_test)
    assert saved.gpuperf("compare", "baseline", "r.json", env=CI).status == status
    if status:
        assert saved.gate("--gpuperf-allow=skipped", env=CI).ret == 0
    else:
        assert "1 not compared" in (saved.path / "r.md").read_text().partition("\n")[0]
