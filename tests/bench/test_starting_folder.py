"""A benchmark has one id, and finds one baseline, wherever pytest starts."""

import pytest

TEST = "def test_a(gpu_bench): gpu_bench(abs, 1000)"
STARTS = [("repo", ()), ("repo/tests", ()), ("repo/tests/gpu", ("test_k.py",)), ("elsewhere", ("../repo/tests",))]


@pytest.fixture(autouse=True)
def _tree(project):
    (project.path / "pytest.ini").unlink()
    project.write("repo/tests/gpu/test_k.py", TEST)
    (project.path / "elsewhere").mkdir()


def assert_compared(result):
    assert result.ret == 0
    assert "Against baseline: 1 unchanged" in result.text
    assert "missing" not in result.text


@pytest.mark.parametrize(
    ("marker", "text"),
    [("pytest.ini", ""), ("pyproject.toml", "[project]"), ("tox.ini", "[pytest]"), (".git/HEAD", ""), (None, None)],
)
@pytest.mark.slow
def test_with_or_without_an_ini_file(project, marker, text):
    if marker:
        project.write(f"repo/{marker}", text)
    project.save(cwd="repo/tests/gpu" if marker else "repo")
    expected = "tests/gpu/test_k.py::test_a" if marker else "test_k.py::test_a"
    assert list(project.stored("repo/.gpuperf/baseline.json")) == [expected]
    for cwd, args in STARTS:
        assert_compared(project.gate(*args, cwd=cwd))


def test_rootdir_and_a_symbolic_link_change_nothing(project):
    project.write("repo/pytest.ini", "")
    (project.path / "link").symlink_to("repo")
    project.save(cwd="repo")
    assert_compared(project.gate("--rootdir=tests", cwd="repo"))
    assert_compared(project.gate("link/tests"))


def test_a_storage_in_the_ini_file_is_relative_to_that_file(project):
    project.write("repo/pytest.ini", "[pytest]\ngpuperf_storage = perf/baselines")
    project.save(cwd="repo/tests")
    assert list(project.stored("repo/perf/baselines/baseline.json")) == ["tests/gpu/test_k.py::test_a"]
    assert_compared(project.gate("../repo", cwd="elsewhere"))


@pytest.mark.parametrize("ini", [None, "[pytest]", "[pytest]\ngpuperf_tag = pool"])
@pytest.mark.parametrize("tests", [(), ("tests",)])
def test_an_existing_path_after_a_space_changes_no_id_and_hides_no_baseline(project, ini, tests):
    if ini:
        project.write("repo/pytest.ini", ini)
    results = project.write("elsewhere/results.json", "")
    project.save(cwd="repo")
    assert_compared(project.gate("--gpuperf-json", results, *tests, cwd="repo"))

    storage = (project.path / "repo/.gpuperf").rename(project.path / "elsewhere/storage")
    assert_compared(project.gate("--gpuperf-storage", storage, *tests, cwd="repo"))


def test_a_path_that_makes_pytest_drop_its_own_settings_is_refused(project):
    project.write("repo/pytest.ini", "[pytest]\naddopts = --strict-markers")
    results = project.write("elsewhere/results.json", "")
    result = project.gate("--gpuperf-json", results, cwd="repo")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert f"--gpuperf-json={results}" in result.text


def test_benchmarks_of_two_projects_are_refused(project):
    project.write("repo/pytest.ini", "")
    project.write("elsewhere/pytest.ini", "")
    project.write("elsewhere/test_other.py", TEST)
    result = project.save("repo", "elsewhere")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "different projects" in result.text
